"""A points card as a learner of the rules study, and as a scikit-learn classifier."""
