"""Writes and reads run directories and manifests, and logs runs to MLflow."""
