"""Logs runs to MLflow. The only package that imports `mlflow`."""
