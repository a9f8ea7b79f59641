"""Selects the libraries whose versions enter the cache key of a definition or of user code."""

import re
import sys
from collections.abc import Iterable
from functools import cache, lru_cache

from distbench.engine.cache.reachability import (
    find_reachable_packages,
    is_subpackage,
    list_imported_names,
)
from distbench.engine.environment import TASK_LIBRARIES
from distbench.user_code.sources import SourcePackage, Versions

# The distribution of each top-level module of `TASK_LIBRARIES`.
_LIBRARY_BY_PACKAGE = {name: name for name in TASK_LIBRARIES if name.isidentifier()} | {
    "interpret": "interpret-core",
    "pydantic_core": "pydantic",
    "sklearn": "scikit-learn",
}
# The other `TASK_LIBRARIES` that each one requires, or computes with if they are installed.
_LIBRARY_DEPENDENCIES = {
    "iguanas": ("pandas", "polars", "pydantic", "scikit-learn", "xgboost"),
    "imodels": ("mlxtend", "numba", "pandas", "scikit-learn"),
    "interpret-core": ("pandas", "scikit-learn"),
    "lightgbm": ("scikit-learn",),
    "mlxtend": ("pandas", "scikit-learn"),
    "numba": ("numpy",),
    "pandas": ("numpy", "pyarrow"),
    "polars": ("pyarrow",),
    "pyarrow": ("numpy",),
    "scikit-learn": ("scipy",),
    "scipy": ("numpy",),
    "wittgenstein": ("pandas",),
    "xgboost": ("scikit-learn",),
}
# With these, user code can import a module whose name is not in an import statement.
_DYNAMIC_IMPORT = re.compile(rb"importlib|__import__|pkgutil|runpy|\bexec\b")
# In a pickle, a MEMOIZE opcode follows each string.
_PICKLED_MODULE_NAME = re.compile(rb"(distbench(?:\.\w+)*)\x94")


@cache
def find_definition_libraries(dotted_name: str) -> frozenset[str]:
    """Return the `TASK_LIBRARIES` that the function, class or module `dotted_name` can use.

    It is part of distbench, of the standard library or of an installed library.
    """
    package = dotted_name.partition(".")[0]
    if package == "distbench":
        return _to_libraries(find_reachable_packages([dotted_name]))
    if package in _LIBRARY_BY_PACKAGE or package in sys.stdlib_module_names:
        return _to_libraries([package])
    return frozenset(TASK_LIBRARIES)  # Its optional imports are unknown.


def find_user_code_libraries(
    source: bytes, payload: bytes, packages: Iterable[SourcePackage], versions: Versions
) -> frozenset[str]:
    """Return the `TASK_LIBRARIES` that user code can use. The parameters are those of `UserCode`.

    That is all of them if it can import by a computed name, or imports a module that is neither
    local, standard nor one of them.
    """
    sources = (source, *(text for package in packages for _, text in package.files))
    return _find_user_code_libraries(sources, payload, tuple(name for name, _ in versions))


@lru_cache(maxsize=64)
def _find_user_code_libraries(
    sources: tuple[bytes, ...], payload: bytes, imported_packages: tuple[str, ...]
) -> frozenset[str]:
    names = {name for source in sources for name in list_imported_names(source)}
    names.update(name.decode() for name in _PICKLED_MODULE_NAME.findall(payload))
    if (
        any(map(_DYNAMIC_IMPORT.search, (*sources, payload)))
        or not _LIBRARY_BY_PACKAGE.keys() >= set(imported_packages)
        or any(map(is_subpackage, names))  # It may use any module of the package.
        # For example, it chooses a built-in learner by name.
        or "importlib" in (reachable_packages := find_reachable_packages(names))
    ):
        return frozenset(TASK_LIBRARIES)
    return _to_libraries([*reachable_packages, *imported_packages])


def _to_libraries(packages: Iterable[str]) -> frozenset[str]:
    """Return the `TASK_LIBRARIES` of the top-level modules `packages`, with their dependencies."""
    libraries: set[str] = set()
    pending = {_LIBRARY_BY_PACKAGE[name] for name in packages if name in _LIBRARY_BY_PACKAGE}
    while pending:
        libraries.add(library := pending.pop())
        pending |= set(_LIBRARY_DEPENDENCIES.get(library, ())) - libraries
    return frozenset(libraries)
