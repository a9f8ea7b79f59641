"""Runs graphs of pure functions with timeouts, retries and caching. Independent of any learner."""
