"""Dispatches a command, and maps its result or exception to an exit code."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from distbench.cli.arguments import build_parser
from distbench.cli.flags import format_flag_hint
from distbench.core.errors import InputError, RunError, get_config_keys
from distbench.core.optional_imports import (
    LibraryUnavailableError,
    is_shared_library_error,
    require_library,
)

_CRASH_EXIT_CODE = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit code.

    The codes are 0 for success, 1 for a failure, 2 for invalid input, 3 for a crash and 130 for
    an interrupt.
    """
    arguments = build_parser().parse_args(argv)
    module, function = arguments.command.split(":")
    # For `evaluate`, 1 is a verdict on the model, so no error may exit with it.
    error_exit_code = _CRASH_EXIT_CODE if module == "evaluation" else 1
    exit_code = 0
    try:
        handler = getattr(import_module(f"distbench.cli.{module}"), function)
        exit_code = handler(arguments)
        sys.stdout.flush()  # a full disk may be detected only here
        return int(exit_code or 0)
    except (InputError, RunError) as error:
        hint = format_flag_hint(get_config_keys(error), arguments)
        _print_error(f"{error}{hint}")
        return 2 if isinstance(error, InputError) else error_exit_code
    except KeyboardInterrupt:
        _print_error("interrupted. Run the same command to resume.")
        return 130
    except BrokenPipeError:
        return int(exit_code or 0)  # the reader, such as `head`, closed the pipe
    except (MemoryError, ImportError, OSError) as error:
        _print_error(_describe_system_error(error))
        return error_exit_code
    except Exception:
        _print_error(f"crashed with an unexpected exception.\n{traceback.format_exc().rstrip()}")
        return _CRASH_EXIT_CODE


def _describe_system_error(error: MemoryError | ImportError | OSError) -> str:
    """Return a one-line message for an `error` of the environment, which any command can raise."""
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer rows, columns or workers, or a larger machine."
    if isinstance(error, OSError) and error.errno:
        filename_suffix = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{filename_suffix}."
    if is_shared_library_error(error):
        # The usual cause is LightGBM without OpenMP, for which there is installation advice.
        try:
            require_library("lightgbm")
        except LibraryUnavailableError as advice:
            return str(advice)
    return f"{type(error).__name__}: {error}"


def _print_error(message: str) -> None:
    """Print `message` to stderr without control characters, since it may quote user input."""
    if not message.replace("\n", "").isprintable():
        from distbench.report.formatting import replace_control_characters  # loads pandas

        message = replace_control_characters(message)
    print(f"distbench: {message}", file=sys.stderr)


def program() -> NoReturn:
    """The console script: configure the process, run `main` and exit with its code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Garbage collection during library imports would take a tenth of a short command's time.
    gc.set_threshold(100_000)
    exit_code = main()
    try:
        sys.stdout.flush()
    except OSError:
        # Discard the unwritten output, which would raise again at interpreter shutdown.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()
    sys.exit(exit_code)
