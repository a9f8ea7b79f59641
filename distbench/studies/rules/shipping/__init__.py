"""Refits a learner on all rows, for `distbench ship`."""
