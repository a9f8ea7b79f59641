"""The terminal summary, plots and HTML report, built from a run directory alone."""
