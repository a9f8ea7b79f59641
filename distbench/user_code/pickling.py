"""Deterministic pickles that contain user functions and classes by value."""

import dis
import io
import pickle
import sys
from annotationlib import Format, ForwardRef, get_annotations
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from distbench.user_code.sources import is_library

_CACHED_FUNCTION = type(lru_cache(len))
# Python adds these attributes to a class on first access.
_LAZY_CLASS_ATTRIBUTES = ("__slotnames__", "__annotations_cache__")


class PickledCode(NamedTuple):
    payload: bytes
    modules: set[str]  # the modules that define its functions and classes
    imports: set[str]  # the modules that its functions import when called


def serialize_code(value: object, by_value: bool = True) -> PickledCode:
    """Pickle `value`, and return the payload with the names of the modules that it depends on.

    Without `by_value`, definitions that can be imported from a user module are pickled by name.
    """
    pickler = _Pickler(stream := io.BytesIO(), by_value)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.registered_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return PickledCode(stream.getvalue(), pickler.modules, pickler.imports)


def deserialize_code(payload: bytes) -> Any:
    """Return the value in a `payload` from `serialize_code`."""
    return _Unpickler(io.BytesIO(payload)).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, by_value: bool) -> None:
        super().__init__(stream)
        self.modules: set[str] = set()
        self.imports: set[str] = set()
        self.registered_modules: list[ModuleType] = []
        self._by_value = by_value
        self._interned_strings: dict[str, str] = {}
        self._class_indices: dict[str, int] = {}  # a stable index for each class address
        self._sets: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> Any:
        """Remove the dependence on string identity, class addresses and set order."""
        if type(value) is str:
            name, _, address = value.rpartition(":")  # how pydantic's schemas refer to a class
            normalized = (
                f"{name}:{self._class_indices[address]}"
                if address in self._class_indices
                else value
            )
            return self._interned_strings.setdefault(value, normalized)
        if type(value) in (set, frozenset):
            set_index, _ = self._sets.setdefault(id(value), (len(self._sets), value))
            return set_index, type(value), sorted(value, key=repr)
        return None

    def reducer_override(self, value: Any) -> Any:
        match value:
            case ForwardRef():
                return str, (value.__forward_arg__,)
            case TypeVar():  # cloudpickle would give it a random id
                return TypeVar, (value.__name__,)
            case CodeType():
                instructions = dis.get_instructions(value)
                self.imports |= {
                    instruction.argval
                    for instruction in instructions
                    if instruction.opname == "IMPORT_NAME"
                }
            case ModuleType():
                self._register_module(value.__name__)
            case FunctionType():
                self._register_module(value.__module__)
                return self._reduce_function(value)
            case type():
                return self._reduce_class(value)
            case _ if type(value) is _CACHED_FUNCTION and not is_library(value.__module__):
                return _rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
        return NotImplemented

    def _register_module(self, name: str | None) -> None:
        """Record the module `name`, and have cloudpickle embed it if it is user code."""
        if name not in sys.modules or name in self.modules:
            return
        self.modules.add(name)
        should_embed = self._by_value and not is_library(name)
        if should_embed and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.registered_modules.append(sys.modules[name])

    def _reduce_function(self, function: FunctionType) -> Any:
        try:
            return super().reducer_override(function)
        except NameError:  # cloudpickle evaluates annotations, which may use undefined names.
            annotate = function.__annotate__
            function.__annotations__ = get_annotations(function, format=Format.STRING)
            try:
                return super().reducer_override(function)
            finally:
                function.__annotate__ = annotate

    def _reduce_class(self, class_type: type) -> Any:
        self._register_module(class_type.__module__)
        self._class_indices.setdefault(str(id(class_type)), len(self._class_indices))
        file = getattr(sys.modules.get(class_type.__module__), "__file__", None) or ""
        if file.endswith(tuple(EXTENSION_SUFFIXES)):
            return NotImplemented
        match reduced := super().reducer_override(class_type):
            case constructor, (*arguments, str(), extra), (dict(members), slots), *rest:
                # The str argument is a random class id, which would change every cache key.
                stable_members = {
                    name: members[name] for name in members if name not in _LAZY_CLASS_ATTRIBUTES
                }
                return constructor, (*arguments, None, extra), (stable_members, slots), *rest
        return reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._sets: dict[int, Any] = {}

    def persistent_load(self, saved: Any) -> Any:
        if isinstance(saved, str):
            return saved
        set_index, set_type, members = saved
        return self._sets.setdefault(set_index, set_type(members))


def _rebuild_cached_function(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
