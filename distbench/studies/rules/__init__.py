"""The rules study: compares interpretable models by recall under an alert budget."""
