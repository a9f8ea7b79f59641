"""Generates docs/api.md from the signatures and docstrings of the public API.

The public API is `distbench.__all__`, the types that its functions return, and the import paths
that the docs show. With --check nothing is written, and the exit code is 1 if the page is stale.
"""

import argparse
import ast
import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import distbench

PAGE = Path(__file__).parents[1] / "docs/api.md"
MAX_SIGNATURE_WIDTH = 88
NAMES_BY_MODULE = {
    "distbench": distbench.__all__,
    "distbench.data.dataset": ["Rows"],
    "distbench.data.load": ["load", "LoadedDataset"],
    "distbench.data.source": ["Source"],
    "distbench.data.splits": ["outer_folds"],
    "distbench.engine.graph": ["Graph", "Outcome", "Shared", "Task"],
    "distbench.engine.runner": ["Engine"],
    "distbench.learners.conformance": ["check"],
    "distbench.learners.encoding": ["Encoding", "flags", "numbers", "split"],
    "distbench.learners.protocol": ["Choice", "Learner"],
    "distbench.model.artifact.runtime": ["Artifact"],
    "distbench.model.columns": ["Columns"],
    "distbench.model.conditions": ["Compare", "IsMissing", "OneOf"],
    "distbench.model.scorers": [
        "Linear",
        "PooledRules",
        "RuleList",
        "Split",
        "Trees",
        "WeightedRules",
    ],
    "distbench.model.thresholds": ["placed"],
}
# Members without a leading underscore that exist only for other modules of distbench.
INTERNAL_MEMBERS_BY_CLASS = {
    "Artifact": ["bands", "calibration", "compute_rule_masks", "input_reasons", "read_columns"],
    "Columns": ["from_table", "iter_blocks", "to_typed_frame"],
    "Engine": ["begin_shutdown", "get_late_modules", "warm_up"],
    "Partitions": ["to_provenance"],
    "SavedModel": ["compute_rule_masks", "read_columns"],
    "Source": ["apply_overrides", "files", "live_rules_file", "map_paths", "resolve_paths"],
}
INTRODUCTION = """\
# API reference

This page lists the signature and documentation of every public function and class.
[From Python](python.md) shows how they fit together. `python scripts/api_reference.py` generates
the page from the source code, so edit the docstrings and not this file.
"""
RETURN_TYPES_HEADING = """\
## Return types

The functions above return instances of these classes. You do not construct them, and their module
paths are not part of the public API.
"""

type Definition = ast.FunctionDef | ast.ClassDef
type Namespace = dict[str, Any]


@cache
def parse_definitions(module_name: str) -> dict[str, Definition]:
    """Return the top-level functions and classes of a module's source, by name."""
    module = AnnotatedRemover().visit(ast.parse(inspect.getsource(sys.modules[module_name])))
    return {
        node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def find_definition(value: Any) -> Definition:
    """Return the syntax tree of a function or class, which has its annotations as written."""
    return parse_definitions(value.__module__)[value.__name__]


def format_signature(name: str, function: ast.FunctionDef, namespace: Namespace) -> str:
    """Return the signature of `function` under `name`, without `self` or `cls`."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        ast.unparse(argument) + format_default(default, namespace)
        for argument, default in zip(positional, defaults, strict=True)
        if argument.arg not in ("self", "cls")
    ]
    if arguments.vararg:
        parameters.append(f"*{ast.unparse(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parameters.append("*")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(ast.unparse(argument) + format_default(default, namespace))
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    if function.returns is None or function.name == "__init__":
        return format_call(name, parameters)
    return format_call(name, parameters, f" -> {ast.unparse(function.returns)}")


def format_default(default: ast.expr | None, namespace: Namespace) -> str:
    """Return " = VALUE", with a numeric constant of `namespace` or a `field` call resolved."""
    match default:
        case None:
            return ""
        case ast.Name(id=name) if isinstance(namespace.get(name), int | float):
            return f" = {namespace[name]!r}"
        case ast.Call(func=ast.Name(id="field" | "Field"), keywords=keywords):
            options = {keyword.arg: keyword.value for keyword in keywords}
            if "default_factory" in options:
                return f" = {ast.unparse(options['default_factory'])}()"
            return format_default(options.get("default"), namespace)
    return f" = {ast.unparse(default)}"


class AnnotatedRemover(ast.NodeTransformer):
    """Replaces `Annotated[T, ...]` by `T`, since the metadata holds pydantic's validators."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(value=ast.Name(id="Annotated"), slice=ast.Tuple(elts=[inner, *_])):
                return self.visit(inner)
        return self.generic_visit(node)


def format_call(name: str, parameters: list[str], suffix: str = "") -> str:
    """Return `name(parameters)suffix` as a code block, one parameter per line if it is long."""
    text = f"{name}({', '.join(parameters)}){suffix}"
    if len(text) > MAX_SIGNATURE_WIDTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        text = f"{name}(\n{lines}){suffix}"
    return f"```python\n{text}\n```"


def format_docstring(definition: Definition) -> str:
    """Return the numpydoc docstring of `definition` as Markdown."""
    docstring = ast.get_docstring(definition) or ""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"):
            entries = re.split(r"\n(?=\S)", body.strip())
            body = "\n".join(map(format_docstring_entry, entries))
        blocks += [f"**{title}**", body.strip()]
    return "\n\n".join(blocks)


def format_docstring_entry(entry: str) -> str:
    """Return a list item for a numpydoc entry: `name : type`, then an indented description."""
    header, _, description = entry.partition("\n")
    name, _, type_name = header.partition(" : ")
    label = f"- `{name}` ({type_name})" if type_name else f"- `{name}`"
    description = " ".join(description.split())
    return f"{label}: {description}" if description else label


def list_class_statements(cls: type) -> list[tuple[ast.stmt, Namespace]]:
    """Return the statements of `cls` and its distbench bases, bases first, with their globals."""
    return [
        (statement, vars(sys.modules[base.__module__]))
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("distbench.")
        for statement in find_definition(base).body
    ]


def format_constructor(cls: type) -> str:
    """Return the signature of `__init__`, or else of the fields; empty if `cls` has neither."""
    fields, initializer = {}, ""
    for statement, namespace in list_class_statements(cls):
        match statement:
            case ast.FunctionDef(name="__init__"):
                initializer = format_signature(cls.__name__, statement, namespace)
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=default):
                type_name = ast.unparse(annotation)
                # `kind` is the constant that identifies the class in a model file.
                if not (name.startswith("_") or name == "kind" or "ClassVar" in type_name):
                    fields[name] = f"{name}: {type_name}{format_default(default, namespace)}"
    return initializer or (format_call(cls.__name__, list(fields.values())) if fields else "")


def iter_member_blocks(cls: type) -> Iterator[str]:
    """Yield the Markdown blocks of the documented public methods and properties of `cls`."""
    internal_members = INTERNAL_MEMBERS_BY_CLASS.get(cls.__name__, [])
    members = {
        statement.name: (statement, namespace)
        for statement, namespace in list_class_statements(cls)
        if isinstance(statement, ast.FunctionDef) and ast.get_docstring(statement)
    }
    for name, (member, namespace) in sorted(members.items()):
        if name.startswith("_") or name in internal_members:
            continue
        yield f"#### `{cls.__name__}.{name}`"
        decorators = {ast.unparse(decorator) for decorator in member.decorator_list}
        if decorators.isdisjoint({"property", "cached_property"}):
            yield format_signature(name, member, namespace)
        yield format_docstring(member)


def iter_entry_blocks(name: str, value: Any, show_constructor: bool = True) -> Iterator[str]:
    """Yield the Markdown blocks that document one function or class."""
    yield f"### `{name}`"
    definition = find_definition(value)
    if isinstance(definition, ast.FunctionDef):
        yield format_signature(name, definition, vars(sys.modules[value.__module__]))
    elif show_constructor:
        yield format_constructor(value)
    yield format_docstring(definition)
    if isinstance(definition, ast.ClassDef):
        yield from iter_member_blocks(value)


def load_public_objects() -> dict[str, dict[str, Any]]:
    """Return the functions and classes of `NAMES_BY_MODULE`, by module and then by name."""
    return {
        module_name: {
            name: getattr(import_module(module_name), name) for name in sorted(names, key=str.lower)
        }
        for module_name, names in NAMES_BY_MODULE.items()
    }


def find_return_types(documented: list[Any]) -> dict[str, type]:
    """Return the classes of distbench that a function of `documented` returns, unless listed."""
    classes = {}
    for value in documented:
        definition = find_definition(value)
        if not isinstance(definition, ast.FunctionDef) or definition.returns is None:
            continue
        for name in re.findall(r"\w+", ast.unparse(definition.returns)):
            cls = getattr(sys.modules[value.__module__], name, None)
            if inspect.isclass(cls) and cls.__module__.startswith("distbench."):
                classes[name] = cls
    return {name: cls for name, cls in sorted(classes.items()) if cls not in documented}


def format_index(objects_by_section: dict[str, dict[str, Any]]) -> str:
    """Return a table that links to the entry of each name."""
    lines, anchor_counts = ["| Section | Names |", "|---|---|"], Counter[str]()
    for section, objects in objects_by_section.items():
        links = []
        for name in objects:
            anchor = name.lower()
            # GitHub numbers repeated anchors, such as those of `split` and `Split`.
            suffix = f"-{anchor_counts[anchor]}" if anchor_counts[anchor] else ""
            anchor_counts[anchor] += 1
            links.append(f"[`{name}`](#{anchor}{suffix})")
        lines.append(f"| {section} | {', '.join(links)} |")
    return "\n".join(lines)


def render_page() -> str:
    """Return the text of docs/api.md."""
    sections = {f"`{module}`": objects for module, objects in load_public_objects().items()}
    documented = [value for objects in sections.values() for value in objects.values()]
    return_types = find_return_types(documented)
    blocks = [INTRODUCTION, format_index(sections | {"Return types": return_types})]
    for heading, objects in sections.items():
        blocks.append(f"## {heading}")
        for name, value in objects.items():
            blocks += iter_entry_blocks(name, value)
    blocks.append(RETURN_TYPES_HEADING)
    for name, cls in return_types.items():
        blocks += iter_entry_blocks(name, cls, show_constructor=False)
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; exit with 1 if stale")
    check = parser.parse_args(argv).check
    text = render_page()
    if PAGE.exists() and PAGE.read_text() == text:
        return 0
    if check:
        print("docs/api.md is stale: run scripts/api_reference.py")
        return 1
    PAGE.write_text(text)
    print("Updated docs/api.md")
    return 0


if __name__ == "__main__":
    sys.exit(main())
