"""Optimal rule lists."""
