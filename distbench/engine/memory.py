"""Returns freed memory to the operating system."""

import ctypes
import gc

# glibc retains freed blocks of up to 32 MB, such as table columns, for reuse.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


def release_memory() -> None:
    """Collect garbage and trim glibc's heap. Without glibc, only collect garbage."""
    # Skip the oldest generation, which holds the imported libraries and is slow to scan.
    gc.collect(1)
    _malloc_trim(0)
