"""The benchmark and the soak test."""
