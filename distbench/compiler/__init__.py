"""Compiles float tree ensembles and cards into calibrated integer artifacts."""
