"""Turns accumulated sums into tables, checks and notes, for each kind of model."""
