"""Parses rules that are written as an SQL condition."""
