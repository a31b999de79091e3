"""One set of cases that run on fake-claude and on the real Claude Code, so that the fake cannot drift."""
