"""Runs one job in the current process. Ray workers and serial mode share this code."""

import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from distbench.core.errors import RunError
from distbench.engine.job import InputPlaceholder, JobResult, Redactor, SerializedValue
from distbench.user_code.scope import collect_untracked_files

# Libraries read these on import. Those already imported are limited through threadpoolctl.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "POLARS_MAX_THREADS",
    ),
    "1",
)
MAX_ERROR_LENGTH = 500


def load_job(call: SerializedValue, inputs: Sequence[SerializedValue]) -> Callable[[], JobResult]:
    """Deserialize `call` and `inputs`, and return a function that runs the job.

    Deserialization may import large libraries, so it is kept out of the job's timed part.
    """
    try:
        with override_environment(SINGLE_THREAD_ENVIRONMENT):
            function, args, redactor = call.deserialize(read_only=True)
            values = [serialized.deserialize(read_only=True) for serialized in inputs]
    except (Exception, SystemExit) as error:
        failed_result = _report_failure(error, 0.0, str)
        return lambda: failed_result
    return lambda: _run_function(
        function, [_substitute_inputs(arg, values) for arg in args], redactor
    )


def to_failed_result(error: BaseException, seconds: float = 0.0) -> JobResult:
    """Return the result of a job that raised `error` after running for `seconds`."""
    return JobResult(
        "failed", error=format_error_line(error), seconds=seconds, error_type=type(error).__name__
    )


def to_timeout_result(timeout: float, seconds: float) -> JobResult:
    """Return the result of a job that exceeded `timeout` by running for `seconds`."""
    return JobResult("timeout", None, f"Stopped at its time limit of {timeout:g} s", seconds)


def format_error_line(error: BaseException) -> str:
    """Format `error` as one line without memory addresses, so that equal failures compare equal."""
    message = " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", str(error)).split())
    line = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return line if len(line) <= MAX_ERROR_LENGTH else line[: MAX_ERROR_LENGTH - 3] + "..."


@contextmanager
def override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set the environment variables in `values` until the block exits. None unsets a variable."""

    def set_variables(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    original_values = {name: os.environ.get(name) for name in values}
    set_variables(values)
    try:
        yield
    finally:
        set_variables(original_values)


def _substitute_inputs(arg: Any, values: list[Any]) -> Any:
    """Return `arg` with each `InputPlaceholder` replaced by its entry in `values`."""
    if type(arg) in (list, tuple):
        return type(arg)(_substitute_inputs(item, values) for item in arg)
    return values[arg.position] if isinstance(arg, InputPlaceholder) else arg


def _run_function(function: Callable[..., Any], args: list[Any], redactor: Redactor) -> JobResult:
    """Call `function(*args)` with native thread pools limited to one thread, and time the call."""
    with (
        override_environment(SINGLE_THREAD_ENVIRONMENT),
        _get_threadpool_controller(len(sys.modules)).limit(limits=1),
    ):
        start = time.perf_counter()
        try:
            with collect_untracked_files() as untracked_file_hashes:
                value = function(*args)
            seconds = time.perf_counter() - start
            return JobResult(
                "ok",
                SerializedValue.from_value(value),
                seconds=seconds,
                untracked_file_hashes=untracked_file_hashes,
            )
        except (Exception, SystemExit) as error:
            return _report_failure(error, time.perf_counter() - start, redactor)


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller, cached until `module_count` changes: the scan takes milliseconds."""
    return ThreadpoolController()


def _report_failure(error: BaseException, seconds: float, redactor: Redactor) -> JobResult:
    """Print the redacted traceback of `error`, and return a failed `JobResult`."""
    # A worker's stderr is its log file; in serial mode it is the terminal.
    if not isinstance(error, RunError):  # its message needs no traceback
        sys.stderr.write(redactor("".join(traceback.format_exception(error))))
    return to_failed_result(error, seconds)
