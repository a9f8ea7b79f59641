"""Loads user-defined learners, and adapts scikit-learn classifiers to the learner protocol."""
