"""LightGBM support: input conversion, shared binning, tree parsing and hyperparameter search."""
