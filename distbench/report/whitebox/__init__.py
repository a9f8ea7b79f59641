"""The view of the whitebox study."""
