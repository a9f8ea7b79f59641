"""The view of the rules study."""
