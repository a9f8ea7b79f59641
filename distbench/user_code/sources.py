"""Distinguishes local user modules from installed ones, and collects their sources."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path

_DISTBENCH_DIRECTORY = Path(__file__).parent.parent
_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")

type Versions = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class SourcePackage:
    """The Python files of a top-level module or package, as (path under `root`, content)."""

    name: str
    root: Path
    files: tuple[tuple[str, bytes], ...] = field(repr=False)

    def is_at_root(self) -> bool:
        """Return whether this machine has identical files under `root`."""
        return all(hash_file(self.root / name) == hash_bytes(text) for name, text in self.files)


def collect_dependencies(
    names: Iterable[str], find_spec: Callable[[str], ModuleSpec | None]
) -> tuple[tuple[SourcePackage, ...], Versions]:
    """Return the local packages and the library versions that the modules `names` depend on.

    Imports of local packages are followed transitively. `find_spec` locates a top-level module.
    """
    packages, versions, seen = [], {}, {"distbench", "__main__", "", *sys.stdlib_module_names}
    pending = set(map(get_top_level_name, names))
    while pending := pending - seen:
        seen.add(name := pending.pop())
        paths = get_local_paths(find_spec(name))
        if not paths:
            versions[name] = get_distribution_version(name)
            continue
        files = {
            file.relative_to(path.parent).as_posix(): file.read_bytes()
            for path in reversed(paths)
            for file in (path.rglob("*") if path.is_dir() else [path])
            if file.name.endswith((".py", *EXTENSION_SUFFIXES)) and file.is_file()
        }
        python_files = tuple(sorted(pair for pair in files.items() if pair[0].endswith(".py")))
        packages.append(SourcePackage(name, paths[0].parent, python_files))
        pending = pending.union(*(parse_imports(text) for _, text in python_files))
        # Extension modules are not sent to workers, so their hash is recorded like a version.
        versions |= {file: hash_bytes(files[file]) for file in files if not file.endswith(".py")}
    packages.sort(key=lambda package: package.name)
    return tuple(packages), tuple(sorted(versions.items()))


@cache
def parse_imports(source: bytes) -> frozenset[str]:
    """Return the top-level module names of all absolute imports in `source`, at any depth."""
    module_names = []
    with suppress(SyntaxError):  # The error is raised if the file is imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                module_names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                module_names.append(node.module)
    return frozenset(map(get_top_level_name, module_names))


def get_top_level_name(module: str) -> str:
    return module.partition(".")[0]


def find_module_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the top-level module `name` without executing it, or None."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def is_library(module: str) -> bool:
    """Return whether `module` is standard, installed or distbench, so a version identifies it."""
    name = get_top_level_name(module)
    if name == "distbench" or name in sys.stdlib_module_names:
        return True
    return (
        name not in ("", "__main__")
        and bool(spec := find_module_spec(name))
        and not get_local_paths(spec)
    )


def get_local_paths(spec: ModuleSpec | None) -> list[Path]:
    """Return the file or directories of `spec` if it is a local module, or else an empty list."""
    if spec is None:
        return []
    paths = list(spec.submodule_search_locations or [spec.origin or ""] * spec.has_location)
    return [Path(path).absolute() for path in paths] if all(map(is_local_path, paths)) else []


@cache
def is_local_path(path_text: str) -> bool:
    """Return whether `path_text` is outside Python, distbench and all installed packages."""
    path = Path(path_text).absolute()
    return not (
        {"site-packages", "dist-packages"} & set(path.parts)
        or path.is_relative_to(_STDLIB_DIRECTORY)
        or path.is_relative_to(_DISTBENCH_DIRECTORY)
        or any(part.name in _list_installed_names(part.parent) for part in (path, *path.parents))
    )


def is_data_file(file: str) -> bool:
    """Return whether the absolute path `file` is a user's file, and neither code nor a cache."""
    path = Path(file)
    return (
        path.suffix not in (".py", ".pyc")
        and not {"__pycache__", ".cache"} & set(path.parts)
        and not any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))
        and is_local_path(file)
        and os.path.isfile(file)
    )


@cache
def _list_installed_names(directory: Path) -> frozenset[str]:
    """Return the top-level names that `pip install --target` put in `directory`."""
    records = (record.read_text() for record in directory.glob("*.dist-info/RECORD"))
    return frozenset(line.split(",")[0].split("/")[0] for text in records for line in text.split())


@cache
def get_distribution_version(name: str) -> str:
    """Return the version of the distribution of the top-level module `name`; "" if it has none."""
    # A distribution is listed twice if its directory is on `sys.path` twice, as after Ray starts.
    return " ".join(sorted(map(metadata.version, set(_get_distributions().get(name, ())))))


def hash_bytes(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()


def hash_file(file: Path | str) -> str | None:
    """Return the hexadecimal SHA-256 of `file`, or None if it cannot be read."""
    try:
        return hash_bytes(Path(file).read_bytes())
    except OSError:
        return None


_get_distributions = cache(metadata.packages_distributions)
