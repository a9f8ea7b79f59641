"""Fits the ceiling, the floor and the candidate models, and selects a candidate."""
