"""Captures user code as plain data, to send it to workers and include it in cache keys."""
