"""A user's file, import path or object, packaged with the local source that it imports."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from distbench.user_code import pickling
from distbench.user_code.scope import ImportCallback, ImportScope, make_plugin_module_name
from distbench.user_code.sources import (
    SourcePackage,
    Versions,
    collect_dependencies,
    find_module_spec,
    get_top_level_name,
    hash_bytes,
    parse_imports,
)

_get_execution_scope = lru_cache(maxsize=64)(ImportScope)
# A separate cache, so that modules imported during a fit are not counted as the file's imports.
_get_discovery_scope = lru_cache(maxsize=64)(ImportScope)


@dataclass(frozen=True)
class UserCode:
    """Picklable user code, which can be loaded on a machine that does not have its files."""

    name: str  # an import path, or a generated name for a file or object
    before_import: ImportCallback  # called with top-level module names before their import
    file: Path | None = None
    source: bytes = field(default=b"", repr=False)  # the content of `file`
    payload: bytes = field(default=b"", repr=False)  # a pickled object
    packages: tuple[SourcePackage, ...] = ()
    versions: Versions = ()  # of the libraries that it imports
    executed_file_hashes: tuple[
        str, ...
    ] = ()  # SHA-256 of the files that it executes by path while it loads.

    @classmethod
    def from_file(cls, file: Path, before_import: ImportCallback) -> UserCode:
        """Package the Python `file`. This executes it, to discover its imports."""
        source = file.read_bytes()
        return cls(
            make_plugin_module_name(source), before_import, file.absolute(), source
        )._with_dependencies()

    @classmethod
    def from_import_path(cls, name: str, before_import: ImportCallback) -> UserCode:
        """Package `name`, which is `package.module` or `package.module:attribute`."""
        return cls(name, before_import)._with_dependencies()

    @classmethod
    def from_object(
        cls, value: Any, before_import: ImportCallback, by_value: bool = True
    ) -> UserCode:
        """Package `value` in its current state, even if its source file has changed.

        See `pickling.serialize_code` for `by_value`.
        """
        named = value if hasattr(value, "__name__") else type(value)
        payload, modules, deferred_imports = pickling.serialize_code(value, by_value)
        packages, versions = collect_dependencies(modules | deferred_imports, find_module_spec)
        name = f"{named.__module__}.{named.__name__}"
        return cls(name, before_import, payload=payload, packages=packages, versions=versions)

    @property
    def content(self) -> tuple[Any, ...]:
        """The parts that enter a cache key. They do not depend on where the files are."""
        files = [package.files for package in self.packages]
        return self.name, self.source, self.payload, files, self.versions, self.executed_file_hashes

    @property
    def sha256(self) -> str | None:
        """The SHA-256 of the local source, or None for an object or a library.

        For a single file without local imports, it equals the hash of that file.
        """
        if self.payload or not (self.file or self.packages):
            return None
        file_entries = [
            f"{name} {hash_bytes(text)}" for name, text in self.get_local_files().items()
        ]
        return hash_bytes(
            b"\0".join([self.source, *map(str.encode, [*file_entries, *self.executed_file_hashes])])
        )

    def get_local_files(self) -> dict[str, bytes]:
        """Return the source of the imported local modules, by path relative to `sys.path`."""
        return dict(file for package in self.packages for file in package.files)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install the code's modules. Call `load`, and use its result, inside this block."""
        with self._get_scope().activate():
            yield

    def load(self) -> Any:
        """Return the packaged object, the file's module, or the target of the import path."""
        with self.activate():
            if self.payload:
                self.before_import(dict(self.versions))
                return pickling.deserialize_code(self.payload)
            return self._import_target()

    def with_payload(self, value: object) -> UserCode:
        """Return a copy that loads as `value`, an object that this code created."""
        with self.activate():
            return replace(self, payload=pickling.serialize_code(value, by_value=False).payload)

    def _get_scope(self) -> ImportScope:
        return _get_execution_scope(self.file, self.source, self.packages, self.before_import)

    def _import_target(self) -> Any:
        self.before_import(self._get_direct_imports())
        return pkgutil.resolve_name(self.name) if ":" in self.name else import_module(self.name)

    def _get_direct_imports(self) -> frozenset[str]:
        return (
            parse_imports(self.source)
            if self.file
            else frozenset([get_top_level_name(self.name.partition(":")[0])])
        )

    def _with_dependencies(self) -> UserCode:
        """Import the code, and return a copy with the packages and versions that it uses."""
        scope = (_get_discovery_scope if self.file else ImportScope)(
            self.file, self.source, (), self.before_import
        )
        with scope.activate():
            self._import_target()
        with scope.activate():
            names = self._get_direct_imports() | scope.modules.keys() - {
                make_plugin_module_name(self.source)
            }
            packages, versions = collect_dependencies(names, find_module_spec)
        packaged_files = {
            str(package.root / name) for package in packages for name, _ in package.files
        }
        executed_file_hashes = sorted(
            file_hash
            for file, file_hash in scope.untracked_file_hashes.items()
            if file not in packaged_files
        )
        return replace(
            self,
            packages=packages,
            versions=versions,
            executed_file_hashes=tuple(executed_file_hashes),
        )
