"""Modules that every layer may import: errors, settings, statuses, threads and value parsing."""
