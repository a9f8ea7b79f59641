"""Disables garbage collection. It is the first module that a private Ray's worker imports."""

import gc

# Collection passes during library imports take longer than a short task.
gc.disable()
