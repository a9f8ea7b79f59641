"""Imports third-party libraries with actionable errors, and patches their attributes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES

from distbench.core.errors import RunError

# The first error message of each package. It is reused, because a second import of a broken package
# can partially succeed.
_import_errors: dict[str, str] = {}


class LibraryUnavailableError(RunError):
    """A library cannot be imported. The message says what to install."""


def require_library(module: str, importer: Callable[[str], object] = import_module) -> None:
    """Import `module` by calling `importer`, or raise `LibraryUnavailableError`."""
    package = module.partition(".")[0]
    if package not in _import_errors:
        try:
            importer(module)
            return
        except Exception as error:  # an import runs the library's code, which can raise anything
            _import_errors[package] = _describe_import_error(package, error)
    raise LibraryUnavailableError(_import_errors[package])


def is_shared_library_error(error: BaseException) -> bool:
    """Return whether `error` has the form of a failure to load a native library.

    ctypes raises an OSError without `errno`, and Python an ImportError whose `path` is an
    extension module.
    """
    if isinstance(error, ImportError):
        return (error.path or "").endswith(tuple(EXTENSION_SUFFIXES))
    return isinstance(error, OSError) and error.errno is None


def _describe_import_error(package: str, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0]
    # XGBoost wraps the loader's OSError in an exception class of its own.
    if is_shared_library_error(error) or type(error).__name__ == "XGBoostError":
        return (
            f"The package {package} cannot load a native library. If that is OpenMP, install it "
            "with `apt-get install libgomp1`, `dnf install libgomp` or `brew install libomp`. "
            "Otherwise install distbench again, in a new environment. "
            f"The import raised {type(error).__name__}: {cause}"
        )
    return (
        f"The package {package} cannot be loaded. Install distbench again, in a new environment. "
        f"The import raised {type(error).__name__}: {cause}"
    )


@contextmanager
def patch_attributes(target: object, **attributes: object) -> Iterator[None]:
    """Set `attributes` on the module or class `target`, and restore the originals on exit."""
    original_attributes = dict(vars(target))
    for name, value in attributes.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name in attributes:
            if name in original_attributes:
                setattr(target, name, original_attributes[name])
            else:
                delattr(target, name)
