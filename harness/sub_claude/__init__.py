"""Run many Claude Code sessions from one caller."""

__version__ = "0.1.0"
