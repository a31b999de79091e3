"""The MCP server, and the Claude Code plugin that carries it and the skill."""
