"""Constraints on the built-in learners' rules: monotonicity, special codes and minimum support."""
