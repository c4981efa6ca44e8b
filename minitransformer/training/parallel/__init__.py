"""A step in parts, shared among threads and among processes."""
