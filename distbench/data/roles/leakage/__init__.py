"""Detects leakage: undeclared dates and entities, and features known only after the outcome."""
