"""The verdict, HTML report and MLflow runs of a model evaluation."""
