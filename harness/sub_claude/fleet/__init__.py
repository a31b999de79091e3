"""Profiles, keys, worktrees and checks."""
