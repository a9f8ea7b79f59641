"""Computes content digests of arbitrary values.

Hashing a pickle is not sufficient. Its bytes depend on object identity, set order and the memory
layout of arrays and DataFrames, and it refers to a function by name without its code.
"""

import copyreg
import sys
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import xxhash

from distbench.engine.cache.libraries import find_definition_libraries, find_user_code_libraries
from distbench.engine.environment import TASK_LIBRARIES
from distbench.user_code import pickling, sources
from distbench.user_code.code import UserCode

CHUNK_ITEMS = 1 << 16
# A cache key includes distbench's source, Python's version and the versions of the libraries in
# `HashContext.libraries`, so a digest needs no version for these packages.
_VERSIONED_PACKAGES = {
    "distbench",
    "sklearn",
    "pydantic_core",
    *TASK_LIBRARIES,
    *sys.stdlib_module_names,
}


class UnhashableValueError(Exception):
    """The content of a value, or of a part of it, cannot be determined."""


class HashedDefinition(NamedTuple):
    """The digest of a function, class or module, and the `TASK_LIBRARIES` that it can use."""

    digest: bytes
    libraries: frozenset[str]


@dataclass(frozen=True)
class HashContext:
    """State that `compute_digest` updates."""

    # A memo of user definitions. It is valid while their code and globals do not change.
    definition_digests: dict[Any, HashedDefinition] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)  # the `TASK_LIBRARIES` that the value can use


_library_definitions: dict[Any, HashedDefinition] = {}


def compute_digest(value: Any, context: HashContext | None = None) -> bytes:
    """Return a 16-byte digest of the content of `value`, or raise `UnhashableValueError`."""
    try:
        return _ContentHasher([], context or HashContext()).hash_value(value)
    except Exception as error:  # Reducing an object runs its own code, which may raise anything.
        raise UnhashableValueError(str(error)) from error


class _ContentHasher:
    """Feeds a value to a hash in a tagged encoding that differs for different values.

    `ancestors` holds the ids of the enclosing containers, to detect cycles.
    """

    def __init__(self, ancestors: list[int], context: HashContext) -> None:
        self._hash = xxhash.xxh3_128()
        self._ancestors = ancestors
        self._context = context

    def hash_value(self, value: Any) -> bytes:
        self._add_value(value)
        return self._hash.digest()

    def _add_bytes(self, tag: str, content: bytes | bytearray = b"") -> None:
        self._hash.update(f"{tag}:{len(content)}:".encode())
        self._hash.update(content)

    def _add_parts(self, tag: str, *parts: Any) -> None:
        self._add_bytes(f"{tag}/{len(parts)}")
        for part in parts:
            self._add_value(part)

    def _add_value(self, value: Any) -> None:
        value_type = type(value)
        if value is None or value_type in (bool, int, float, complex):
            self._add_bytes(repr(value))
        elif value_type is str:
            self._add_bytes("str", value.encode(errors="surrogatepass"))
        elif value_type in (bytes, bytearray):
            self._add_bytes(value_type.__name__, value)
        elif isinstance(value, FunctionType | type | ModuleType):
            self._add_definition(value)
        elif id(value) in self._ancestors:
            self._add_parts("cycle", self._ancestors[::-1].index(id(value)))
        else:
            self._ancestors.append(id(value))
            self._add_compound(value)
            self._ancestors.pop()

    def _add_definition(self, value: Any) -> None:
        memo = self._context.definition_digests
        definition = _library_definitions.get(value) or memo.get(value)
        if definition is None:
            if definition := _hash_library_definition(value):
                _library_definitions[value] = definition
            else:
                definition = memo[value] = _hash_user_definition(value)
        self._context.libraries.update(definition.libraries)
        self._add_bytes("definition", definition.digest)

    def _add_compound(self, value: Any) -> None:
        value_type = type(value)
        if value_type in (list, tuple):
            self._add_parts(value_type.__name__, *value)
        elif value_type in (dict, MappingProxyType):
            self._add_parts("dict", *value, *value.values())
        elif value_type in (set, frozenset):
            members = (
                _ContentHasher(self._ancestors, self._context).hash_value(member)
                for member in value
            )
            self._add_parts(value_type.__name__, *sorted(members))
        elif value_type is UserCode:
            self._add_parts("code", *value.content)
            self._context.libraries.update(
                find_user_code_libraries(
                    value.source, value.payload, value.packages, value.versions
                ),
                # The name may be an import path in distbench, which `versions` omits.
                find_definition_libraries(value.name.replace(":", "."))
                if value.name.startswith("distbench.")
                else (),
            )
        elif not (self._add_numpy_array(value) or self._add_pandas_object(value)):
            self._add_reduced_object(value)

    def _add_numpy_array(self, value: Any) -> bool:
        """Hash `value` if it is a NumPy array, and return whether it is."""
        np = sys.modules.get("numpy")
        if np is None or type(value) is not np.ndarray:
            return False
        self._context.libraries.update(find_definition_libraries("numpy"))
        self._add_parts("array", repr(value.dtype), value.shape)
        if value.dtype.hasobject:
            self._add_value(value.tolist())
            return True
        flags = ["external_loop", "buffered", "zerosize_ok"]
        for chunk in np.nditer(value, flags, order="C", buffersize=CHUNK_ITEMS):
            self._hash.update(np.ascontiguousarray(chunk).view(np.uint8))
        return True

    def _add_pandas_object(self, value: Any) -> bool:
        """Hash `value` if it has a supported pandas type, and return whether it has."""
        if (pd := sys.modules.get("pandas")) is None:
            return False
        value_type = type(value)
        if value_type is pd.DataFrame:
            columns = (column.array for _, column in value.items())
            self._add_parts("frame", value.columns, value.index, value.attrs, *columns)
        elif value_type is pd.Series:
            self._add_parts("series", value.name, value.index, value.attrs, value.array)
        elif value_type is pd.Index:
            self._add_parts("index", value.name, value.array)
        elif value_type is pd.Categorical:
            self._add_parts("categorical", value.ordered, value.categories, value.codes)
        elif value_type is pd.arrays.NumpyExtensionArray:
            self._add_value(sys.modules["numpy"].asarray(value))
        elif isinstance(value, pd.arrays.StringArray | pd.arrays.ArrowStringArray):
            self._add_parts("strings", str(value.dtype), value.to_numpy(object, na_value=None))
        else:
            return False
        self._context.libraries.update(find_definition_libraries("pandas"))
        return True

    def _add_reduced_object(self, value: Any) -> None:
        """Hash `value` through the pickle protocol: its constructor, arguments and state."""
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            if hasattr(value, "__wrapped__"):  # such as a function under functools.cache
                self._add_parts("wrapper", type(value), value.__wrapped__)
            elif library_id := _get_library_id(
                module := getattr(value, "__module__", None) or type(value).__module__
            ):
                self._context.libraries.update(find_definition_libraries(f"{module}.{reduced}"))
                self._add_parts("global", library_id, reduced)
            else:
                raise TypeError(f"{reduced} is known only by its name")
            return
        constructor, args, state, items, pairs = (*reduced, None, None, None)[:5]
        if isinstance(state, dict):
            state = {
                name: part
                for name, part in state.items()
                if not isinstance(getattr(type(value), str(name), None), cached_property)
                and name != "__pydantic_fields_set__"
            }
        self._add_parts("object", constructor, args, state, list(items or ()), list(pairs or ()))


def _hash_library_definition(value: Any) -> HashedDefinition | None:
    """Hash the function, class or module `value` by name and version; None if it is user code."""
    is_module = isinstance(value, ModuleType)
    module, name = (value.__name__, "") if is_module else (value.__module__, value.__qualname__)
    library_id = _get_library_id(module)
    if not library_id or not (is_module or _resolve_qualified_name(value) is value):
        return None
    libraries = find_definition_libraries(module if is_module else f"{module}.{name}")
    return HashedDefinition(compute_digest((library_id, name)), libraries)


def _hash_user_definition(value: Any) -> HashedDefinition:
    """Hash the function, class or module `value` by all the code that it can reach."""
    payload, modules, deferred_imports = pickling.serialize_code(value)
    # The content of such a module depends on the worker process that imports it.
    if local_imports := sorted(name for name in deferred_imports if not sources.is_library(name)):
        raise TypeError(f"it imports {local_imports[0] or 'its own package'} only when it runs")
    packages, versions = sources.collect_dependencies(
        modules | deferred_imports, sources.find_module_spec
    )
    return HashedDefinition(
        compute_digest((payload, [package.files for package in packages], versions)),
        find_user_code_libraries(b"", payload, packages, versions),
    )


def _resolve_qualified_name(value: Any) -> Any:
    resolved = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        resolved = getattr(resolved, part, None)
    return resolved


def _get_library_id(module: str | None) -> str | None:
    """Return the name of `module` with its version, or None if it is user code."""
    package_name = sources.get_top_level_name(module or "")
    if package_name in _VERSIONED_PACKAGES:
        return module
    return (
        f"{module} {sources.get_distribution_version(package_name)}"
        if sources.is_library(package_name)
        else None
    )
