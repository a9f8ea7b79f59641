"""Infers each column's type and role: features, labels, dates, identifiers and leaks."""
