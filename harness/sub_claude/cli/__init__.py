"""Parsing and printing. The common commands import nothing heavy: start-up is a large part of a warm turn."""
