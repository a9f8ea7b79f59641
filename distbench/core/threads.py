"""Thread-level parallelism whose results do not depend on the number of cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from distbench.core.resource_limits import count_usable_cores

_MAX_THREADS = 8  # each thread allocates its own temporary arrays
_MIN_ROWS_FOR_THREADS = 100_000  # below this, threads give no speedup


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` applied to each of `items`, in order, using up to `_MAX_THREADS` threads.

    It runs sequentially if OMP_NUM_THREADS is 1, as it is inside an engine task: other tasks
    occupy the remaining cores.
    """
    thread_count = min(count_usable_cores(), _MAX_THREADS)
    if thread_count == 1 or os.environ.get("OMP_NUM_THREADS") == "1":
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items, buffersize=2 * thread_count))


def process_row_blocks(
    function: Callable[[slice], object], row_count: int, max_block_rows: int
) -> None:
    """Call `function` on near-equal slices of at most `max_block_rows` that cover `row_count`.

    The calls may run concurrently, and their return values are discarded.
    """
    block_count = -(-row_count // max_block_rows)
    blocks = [
        slice(row_count * index // block_count, row_count * (index + 1) // block_count)
        for index in range(block_count)
    ]
    if row_count >= _MIN_ROWS_FOR_THREADS:
        map_in_threads(function, blocks)
    else:
        for block in blocks:
            function(block)
