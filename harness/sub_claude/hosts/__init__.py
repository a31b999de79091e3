"""Other machines, over OpenSSH. See docs/hosts.md.

client ── Unix socket ── link ── ssh ── relay ── Unix socket ── that host's daemon
"""
