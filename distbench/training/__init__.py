"""The fitters that both studies use."""
