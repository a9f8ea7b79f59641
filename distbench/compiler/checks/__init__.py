"""The validation checks of an integer artifact."""
