"""Computes performance, drift and fairness metrics of a model on new rows. Writes no files."""
