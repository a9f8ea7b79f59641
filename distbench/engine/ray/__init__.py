"""The Ray backend of the engine. No other package imports Ray."""
