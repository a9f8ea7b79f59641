"""The operations behind the commands: run, submit, reproduce, ship, score, evaluate, validate."""
