"""The streaming pass that reduces the rows to sufficient statistics."""
