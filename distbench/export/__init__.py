"""Exporters, which translate a model into another format."""
