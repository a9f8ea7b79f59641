"""Points cards (sparse logistic scorecards) and their fitter.

- `card` defines the fitted model.
- `axes` discretizes each feature into fine bins.
- `terms` defines the indicator variables over those bins, and which sets of them are valid.
- `fitting` runs the search. In each round, `proposals` suggests new terms, `exchange` selects
  among them on a quadratic approximation of the loss, and `logistic` refits the weights.
"""
