"""Runs user code with its own set of local modules.

The process may have imported an older `helper` module, or another plug-in's. While the code runs,
its local modules replace the process's in `sys.modules`, and the originals are restored afterwards.
"""

import os
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from distbench.user_code.sources import (
    SourcePackage,
    get_local_paths,
    hash_bytes,
    hash_file,
    is_data_file,
    is_local_path,
    parse_imports,
)

type ImportCallback = Callable[[Collection[str]], None]

# Modules that are neither installed nor user code. IDE debuggers load from their own directory.
_EXEMPT_MODULE_PREFIXES = ("__main__", "__mp_main__", "debugpy", "pydev", "_pydev")
_import_lock = threading.RLock()  # `sys.modules` is shared by all threads
_active_scopes: list[ImportScope] = []
_file_collectors: list[dict[str, str]] = []


@contextmanager
def collect_untracked_files() -> Iterator[dict[str, str]]:
    """Yield a dict that collects the SHA-256, by path, of files that user code uses in the block.

    These are the `untracked_file_hashes` and `data_file_hashes` of each active `ImportScope`.
    """
    file_hashes: dict[str, str] = {}
    _file_collectors.append(file_hashes)
    try:
        yield file_hashes
    finally:
        _file_collectors.pop()


def are_files_unchanged(file_hashes: Mapping[str, str]) -> bool:
    """Return whether each path in `file_hashes` still has the recorded SHA-256."""
    return all(hash_file(file) == recorded_hash for file, recorded_hash in file_hashes.items())


def describe_late_modules(file_hashes: Iterable[tuple[str, str]]) -> list[str]:
    """Return "NAME SHA-256", sorted, for each Python file in `file_hashes`.

    The directory is omitted, so the result does not depend on where the files are.
    """
    return sorted(
        {
            f"{Path(file).name} {file_hash}"
            for file, file_hash in file_hashes
            if file.endswith(".py")
        }
    )


def make_plugin_module_name(source: bytes) -> str:
    """Return a module name for a plug-in file, derived from its `source`.

    The file's own name may equal a library's, or may not be an identifier.
    """
    return f"distbench_plugin_{hash_bytes(source)[:16]}"


class ImportScope:
    """The local modules of one piece of user code, and the meta path finder that imports them.

    `file` and `source` are the plug-in file, if there is one, and `packages` are its local imports.
    `before_import` is called with the top-level names that a module imports, before it runs.
    """

    def __init__(
        self,
        file: Path | None,
        source: bytes,
        packages: Sequence[SourcePackage],
        before_import: ImportCallback,
    ) -> None:
        self._file, self._source, self._packages, self._before_import = (
            file,
            source,
            packages,
            before_import,
        )
        self._copy_directory = Path(tempfile.gettempdir(), f"distbench-code-{uuid.uuid4().hex}")
        self._roots: dict[str, Path] = {}
        self._outer_path: list[str] = []
        self._added_path_entries: list[str] = []  # entries that the code added to `sys.path`
        self._compiled_files: set[str] = set()
        self.modules: dict[str, ModuleType] = {}
        # SHA-256 by path of the local files that were executed but not packaged.
        self.untracked_file_hashes: dict[str, str] = {}
        self.data_file_hashes: dict[str, str] = {}  # the same for data files that were read
        self._read_files: set[str] = set()
        self._written_files: set[str] = set()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install this scope's modules and `sys.path` until the block exits. It is reentrant."""
        with _import_lock:
            if self in _active_scopes:
                yield
                return
            _install_audit_hook()
            if not are_files_unchanged(self.untracked_file_hashes | self.data_file_hashes):
                self.modules, self._added_path_entries = {}, []
                self.untracked_file_hashes, self.data_file_hashes = {}, {}
            with self._stage_files(), self._swap_modules():
                yield

    @contextmanager
    def _stage_files(self) -> Iterator[None]:
        """Copy the sources that are absent or different here to a temporary directory.

        The directory is put on `sys.path`, so that child processes can import them too.
        """
        self._copy_directory.mkdir(0o700)
        original_path = sys.path.copy()
        try:
            self._roots = {
                package.name: package.root
                if package.is_at_root()
                else self._write_copies(package.files)
                for package in self._packages
            }
            if self._file:
                self._write_copies([(f"{make_plugin_module_name(self._source)}.py", self._source)])
            PathFinder.invalidate_caches()
            roots = [*map(str, self._roots.values()), *self._get_plugin_directories()]
            self._outer_path = [str(self._copy_directory), *original_path, *roots]
            sys.path[:] = [*self._added_path_entries, *self._outer_path]
            yield
        finally:
            self._added_path_entries = self._find_added_path_entries()
            # Keep the directories that a library added, since it still needs them.
            library_entries = [
                entry
                for entry in sys.path
                if entry not in original_path and not is_local_path(entry)
            ]
            sys.path[:] = [*original_path, *library_entries]
            shutil.rmtree(self._copy_directory, ignore_errors=True)

    @contextmanager
    def _swap_modules(self) -> Iterator[None]:
        """Replace the process's local modules with this scope's until the block exits."""
        outer_modules = _pop_local_modules()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        _active_scopes.append(self)
        try:
            yield
        finally:
            _active_scopes.pop()
            sys.meta_path.remove(self)
            self.modules = _pop_local_modules()
            sys.modules.update(outer_modules)
            self._hash_data_files()
            for collector in _file_collectors:
                collector.update(self.untracked_file_hashes | self.data_file_hashes)

    def _hash_data_files(self) -> None:
        """Hash the data files that the code read, except those that it wrote itself."""
        read_files = self._read_files - self._written_files - self.data_file_hashes.keys()
        self._read_files = set()
        self.data_file_hashes = {
            file: recorded_hash
            for file, recorded_hash in self.data_file_hashes.items()
            if file not in self._written_files
        }
        self.data_file_hashes |= {
            file: file_hash
            for file in filter(is_data_file, read_files)
            if (file_hash := hash_file(file))
        }

    def _write_copies(self, files: Sequence[tuple[str, bytes]]) -> Path:
        """Write `files`, as (relative path, content), to the temporary directory, and return it."""
        for name, text in files:
            (self._copy_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self._copy_directory / name).write_bytes(text)
        return self._copy_directory

    def _get_plugin_directories(self) -> list[str]:
        return [str(self._file.parent)] if self._file else []

    def _find_added_path_entries(self) -> list[str]:
        return [
            entry for entry in sys.path if entry not in self._outer_path and is_local_path(entry)
        ]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find the module `name`, preferring the plug-in's directory to other local directories.

        A local file never shadows an installed library.
        """
        if self._file and name == make_plugin_module_name(self._source):
            loader = _ScopedLoader(name, str(self._file), self, self._source)
            return spec_from_file_location(name, self._file, loader=loader)
        other_finders = (finder for finder in sys.meta_path if not isinstance(finder, ImportScope))
        specs = (finder.find_spec(name, path, target) for finder in other_finders)
        spec = next(filter(None, specs), None)
        if path is None and (name in self._roots or spec is None or get_local_paths(spec)):
            spec = self._find_local_spec(name, spec)
        if spec is None or not spec.origin:
            return spec
        if type(spec.loader) is SourceFileLoader and is_local_path(spec.origin):
            spec.loader = _ScopedLoader(name, spec.origin, self, Path(spec.origin).read_bytes())
        return spec

    def _find_local_spec(self, name: str, fallback: ModuleSpec | None) -> ModuleSpec | None:
        """Return the spec of the top-level `name` in this scope's directories, or `fallback`."""
        packaged = [str(self._roots[name])] if name in self._roots else []
        directories = [*self._find_added_path_entries(), *packaged, *self._get_plugin_directories()]
        spec = PathFinder.find_spec(name, directories)
        if spec is None:
            return fallback
        if spec.loader is None:
            # A directory without __init__.py does not shadow a module, unless it was packaged.
            if fallback is not None and not packaged:
                return fallback
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec

    def compile_source(self, source: bytes, file: str) -> CodeType:
        """Compile the `source` of `file`, and record its hash if it is not a packaged file."""
        self._before_import(parse_imports(source))
        self._compiled_files.add(file)
        packaged = (
            (self._roots[package.name] / name, text)
            for package in self._packages
            for name, text in package.files
        )
        if (Path(file), source) not in (*packaged, (self._file, self._source)):
            self.untracked_file_hashes[os.path.abspath(file)] = hash_bytes(source)
        return compile(source, file, "exec", dont_inherit=True)

    def record_execution(self, file: str) -> None:
        """Record the hash of a local `file` that runs through `runpy` or a custom loader."""
        if (
            file not in self._compiled_files
            and is_local_path(file)
            and (file_hash := hash_file(file))
        ):
            self.untracked_file_hashes[os.path.abspath(file)] = file_hash

    def record_open(self, file: str, flags: int) -> None:
        """Record that `file` was opened for reading or writing, according to `flags`."""
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written_files.add(file)
        else:
            self._read_files.add(file)


class _ScopedLoader(SourceFileLoader):
    """Loads `source` without a bytecode cache.

    A .pyc file stays valid after an edit that keeps the file's size within the same second.
    """

    def __init__(self, name: str, file: str, scope: ImportScope, source: bytes) -> None:
        super().__init__(name, file)
        self._scope, self._source = scope, source

    def get_code(self, fullname: str) -> CodeType:
        return self._scope.compile_source(self._source, self.path)

    def get_source(self, fullname: str) -> str:
        return decode_source(self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)


def _pop_local_modules() -> dict[str, ModuleType]:
    """Remove the local modules from `sys.modules`, and return them by name.

    Extension modules stay, since they cannot be loaded twice.
    """
    loaded = sys.modules.copy()
    local_packages = {
        name
        for name, module in loaded.items()
        if "." not in name
        and not name.startswith(_EXEMPT_MODULE_PREFIXES)
        and get_local_paths(_get_module_spec(module))
    }
    return {
        name: sys.modules.pop(name)
        for name, module in loaded.items()
        if name.partition(".")[0] in local_packages
        and (getattr(_get_module_spec(module), "origin", None) or ".py").endswith(".py")
    }


def _get_module_spec(module: object) -> ModuleSpec | None:
    return getattr(module, "__spec__", None)


@cache
def _install_audit_hook() -> None:
    """Report `exec` and `open` audit events to the innermost active scope. Installs once."""

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and _active_scopes and isinstance(arguments[0], CodeType):
            _active_scopes[-1].record_execution(arguments[0].co_filename)
        elif event == "open" and _active_scopes and not isinstance(arguments[0], int):
            _active_scopes[-1].record_open(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])

    sys.addaudithook(handle_audit_event)
