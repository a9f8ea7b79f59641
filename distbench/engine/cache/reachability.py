"""Finds the packages that a distbench definition can import, by reading distbench's source.

Watching a task's imports would not work: a reused worker has already imported other tasks'
libraries, and the cache key is needed before the task runs. The analysis follows names between
top-level definitions and ignores control flow, so it can only report too many packages.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_SOURCE_ROOT = Path(__file__).parents[3]


def find_reachable_packages(dotted_names: Iterable[str]) -> set[str]:
    """Return the top-level packages, other than distbench, that `dotted_names` can use.

    Each name is a module, or a module followed by attributes, such as `distbench.config.run`.
    """
    packages, seen, pending = set(), set(), set(dotted_names)
    while pending:
        seen.add(name := pending.pop())
        if (package := name.partition(".")[0]) == "distbench":
            pending |= _get_references(name) - seen
        else:
            packages.add(package)
    return packages


def is_subpackage(dotted_name: str) -> bool:
    """Return whether `dotted_name` is distbench or one of its packages."""
    is_in_distbench = dotted_name.partition(".")[0] == "distbench"
    return is_in_distbench and _SOURCE_ROOT.joinpath(*dotted_name.split(".")).is_dir()


@cache
def list_imported_names(source: bytes) -> frozenset[str]:
    """Return the dotted names that `source` imports absolutely, at any depth."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # The error is raised if the file is imported.
        return frozenset()
    return frozenset(
        name.removesuffix(".*")
        for node in nodes
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
        for _, name in _iter_import_bindings(node)
    )


class _ParsedModule:
    """The top-level statements of the module `name`, indexed by the names that they bind."""

    def __init__(self, name: str, source: bytes) -> None:
        self._name = name
        self._statements: dict[str, list[ast.stmt]] = defaultdict(list)
        self._imports: dict[str, str] = {}  # the dotted name of each imported name
        self._index_statements(ast.parse(source).body)

    def list_names(self) -> set[str]:
        return {f"{self._name}.{name}" for name in (*self._statements, *self._imports)}

    def find_references(self, name: str) -> set[str]:
        """Return the dotted names that the top-level `name` uses."""
        # The statements that bind no name are indexed under "". They run on import.
        references = {f"{self._name}."}
        if name in self._imports:
            references.add(self._imports[name])
        for statement in self._statements.get(name, ()):
            references.update(self._iter_references(statement))
        return references

    def _index_statements(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Import() | ast.ImportFrom():
                    self._imports.update(_iter_import_bindings(statement))
                case ast.If(test=ast.Name("TYPE_CHECKING")):
                    self._index_statements(statement.body + statement.orelse)
                case (
                    ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.TypeAlias(name=ast.Name(name))
                    | ast.Assign(targets=[ast.Name(name)])
                    | ast.AnnAssign(target=ast.Name(name))
                ):
                    self._statements[name].append(statement)
                case _:
                    self._statements[""].append(statement)

    def _iter_references(self, statement: ast.stmt) -> Iterator[str]:
        pending: list[ast.AST] = [statement]
        while pending:
            match node := pending.pop():
                case ast.Attribute(ast.Name(name), attribute) if name in self._imports:
                    yield f"{self._imports[name]}.{attribute}"
                case ast.Name(name):
                    if name in self._imports or name in self._statements:
                        yield f"{self._name}.{name}"
                case ast.Import() | ast.ImportFrom():
                    yield from (target for _, target in _iter_import_bindings(node))
                case ast.FunctionDef():  # The annotations of a signature are not evaluated.
                    defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
                    pending += (*node.decorator_list, *defaults, *node.body)
                case _:
                    pending += ast.iter_child_nodes(node)


def _iter_import_bindings(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Yield each name that `statement` binds, with the dotted name that it imports."""
    prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
    for alias in statement.names:
        yield alias.asname or alias.name.partition(".")[0], prefix + alias.name


@cache
def _get_references(dotted_name: str) -> set[str]:
    """Return the dotted names that `dotted_name` uses directly. A module uses all of its names."""
    if module := _parse_module(dotted_name):
        return module.list_names()
    parent_name, _, name = dotted_name.rpartition(".")
    parent = _parse_module(parent_name)
    return parent.find_references(name) if parent else {parent_name}


@cache
def _parse_module(name: str) -> _ParsedModule | None:
    if name.endswith("."):
        return None
    base_path = f"{_SOURCE_ROOT}/{name.replace('.', '/')}"
    for path in map(Path, (f"{base_path}.py", f"{base_path}/__init__.py")):
        # On a file system that ignores case, the class `Card` would match the file card.py.
        if name.islower() and path.is_file():
            return _ParsedModule(name, path.read_bytes())
    return None
