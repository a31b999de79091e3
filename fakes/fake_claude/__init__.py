"""A fake Claude Code and a fake Messages API, for testing offline."""
