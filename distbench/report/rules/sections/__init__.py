"""The topic sections of the rules report: their tables, plots and summary sentences."""
