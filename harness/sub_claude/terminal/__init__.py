"""Ptys, screens and processes. Knows nothing of Claude."""
