"""Checks a batch of new rows against the training profile of each input."""
