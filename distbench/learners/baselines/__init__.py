"""Third-party learners, whose fitted models are converted to distbench's model types."""
