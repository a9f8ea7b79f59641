"""Data loading: file readers, the registry, column roles, sampling, splits and the leak guard."""
