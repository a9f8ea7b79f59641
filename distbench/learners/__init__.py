"""The learners of the rules study: their protocol, catalog, input encoding and tuning."""
