"""Fitted models as plain data: conditions, scorers, input contracts and model files."""
