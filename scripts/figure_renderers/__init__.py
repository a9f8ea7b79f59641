"""The functions that render each measurement for scripts/figures.py."""
