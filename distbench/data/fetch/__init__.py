"""Obtains the tables of registry datasets: generated, mirrored, cached or downloaded."""
