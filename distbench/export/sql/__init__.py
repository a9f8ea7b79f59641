"""Exports models as SQL queries and conditions."""
