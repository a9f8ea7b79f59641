import ast
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import distbench

SOURCE = Path(distbench.__file__)
# Each path that the docs of 0.1.0 show.
RELEASED_IMPORT_PATHS = """
    data.load.load data.source.Source data.splits.outer_folds engine.graph.Graph
    engine.graph.Shared engine.graph.Task engine.runner.Engine learners.conformance.check
    learners.encoding.flags learners.protocol.Choice model.artifact.runtime.Artifact
    model.artifact.runtime.decide model.columns.Columns model.conditions.Rule
    model.scorers.RuleSet model.scorers.RuleList model.scorers.WeightedRules
    model.scorers.PooledRules model.scorers.Trees
"""


def test_type_checking_imports_match_runtime_exports():
    (type_checking_block, *_) = (
        node for node in ast.parse(SOURCE.read_text()).body if isinstance(node, ast.If)
    )
    imported = {
        alias.asname: getattr(import_module(node.module), alias.name)
        for node in type_checking_block.body
        for alias in node.names
    }
    assert imported == {name: getattr(distbench, name) for name in distbench.__all__}


def test_python_docs_list_every_public_name():
    page = (SOURCE.parents[1] / "docs/python.md").read_text()
    assert [name for name in distbench.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("path", RELEASED_IMPORT_PATHS.split())
def test_released_import_path_defines_the_name(path):
    module, _, name = f"distbench.{path}".rpartition(".")
    assert getattr(import_module(module), name).__module__ == module


def test_no_directory_exceeds_13_modules():
    modules = (file for file in SOURCE.parent.rglob("*.py") if not file.name.startswith("__"))
    [(directory, module_count)] = Counter(file.parent for file in modules).most_common(1)
    assert module_count <= 13, directory
