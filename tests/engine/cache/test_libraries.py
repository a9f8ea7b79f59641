from importlib import metadata

import pytest
from packaging.requirements import Requirement

from distbench.config import load_config
from distbench.engine.cache import keys, libraries, reachability
from distbench.engine.cache.content import HashContext, compute_digest
from distbench.engine.environment import TASK_LIBRARIES, get_task_software
from distbench.engine.graph import Task
from distbench.learners import catalog
from distbench.user_code.code import UserCode
from distbench.workflow.planning import make_plan


def find_libraries(value):
    compute_digest(value, context := HashContext())
    return context.libraries


def list_tasks(**config):
    plan = make_plan(load_config({"datasets": ["toy_fraud"], **config}), lambda *_: None)
    return [task for _, graph in plan.iter_graphs() for task in graph.tasks]


def find_invalidated_tasks(tasks, library, monkeypatch):
    """Return the names of the `tasks` whose key depends on the version of `library`."""
    keys_by_version = [{}, {}]
    for version, task_keys in enumerate(keys_by_version):
        software = get_task_software() | {library: str(version)}
        monkeypatch.setattr(keys, "get_task_software", software.copy)
        key_builder = keys.CacheKeyBuilder()
        for task in tasks:
            task_keys[task] = key_builder.compute_key(task, task_keys)
            assert task_keys[task]
    return [task.name for task in tasks if keys_by_version[0][task] != keys_by_version[1][task]]


def test_library_version_changes_only_the_keys_of_its_learners(monkeypatch):
    tasks = list_tasks(learners=["gbm_ceiling", "figs", "ripper"], ablations=False)
    for library, expected_learners in {
        "xgboost": set(),
        "lightgbm": {"gbm_ceiling"},
        "imodels": {"figs"},
        "wittgenstein": {"ripper"},
        "numpy": {"gbm_ceiling", "figs", "ripper"},
    }.items():
        names = find_invalidated_tasks(tasks, library, monkeypatch)
        assert {name.split()[0] for name in names} == expected_learners


def test_whitebox_keys_depend_on_lightgbm_but_not_on_rule_learners(monkeypatch):
    tasks = list_tasks(study="whitebox")
    assert find_invalidated_tasks(tasks, "imodels", monkeypatch) == []
    assert find_invalidated_tasks(tasks, "lightgbm", monkeypatch)


@pytest.mark.parametrize("name", catalog.ALL_LEARNERS)
def test_learner_depends_on_the_libraries_in_its_catalog_entry(name):
    modules = catalog._BUILT_IN_LEARNERS[name].libraries
    expected_libraries = set().union(*map(libraries.find_definition_libraries, modules))
    assert find_libraries(catalog.import_learner_class(name)) >= expected_libraries


def test_no_task_imports_a_learner_by_name(monkeypatch):
    """The analysis cannot follow a computed name, so a task must receive its learner's object."""
    visited_names, get_references = set(), reachability._get_references
    monkeypatch.setattr(
        reachability,
        "_get_references",
        lambda name: visited_names.add(name) or get_references(name),
    )
    reachability.find_reachable_packages(
        [
            *(
                f"distbench.studies.rules.fold_tasks.run_{name}"
                for name in ("learner", "ablations")
            ),
            *(f"distbench.studies.rules.tuning.run_{name}" for name in ("trials", "tuned")),
            *map(catalog._get_class_path, catalog.ALL_LEARNERS),
        ]
    )
    assert "distbench.learners.catalog.load_libraries" in visited_names
    assert "distbench.learners.catalog.import_learner_class" not in visited_names


@pytest.mark.parametrize("library", sorted(get_task_software().keys() & TASK_LIBRARIES))
def test_dependency_table_covers_the_declared_requirements(library):
    requirements = map(Requirement, metadata.requires(library) or ())
    required_names = {r.name for r in requirements if not r.marker or r.marker.evaluate()}
    package = next(key for key, value in libraries._LIBRARY_BY_PACKAGE.items() if value == library)
    assert libraries.find_definition_libraries(package) >= required_names & set(TASK_LIBRARIES)


@pytest.mark.parametrize(
    ("statement", "uses_lightgbm", "uses_wittgenstein"),
    [
        ("import math", False, False),
        ("from distbench.model.scorers import WeightedRules", False, False),
        ("import lightgbm", True, False),
        ("from distbench.learners.frontier.learner import Frontier", True, False),
        ("from distbench.learners.baselines.ripper import Ripper", False, True),
        ("from distbench.learners import catalog", True, True),
        ("import distbench", True, True),
        ("__import__('light' + 'gbm')", True, True),
        ("import yaml", True, True),
    ],
)
def test_lazy_imports_of_user_code_are_followed(
    tmp_path, statement, uses_lightgbm, uses_wittgenstein
):
    source = f"def fit():\n    {statement}\n"
    (file := tmp_path / "plugin.py").write_text(source)
    exec(source, namespace := {"__name__": "__main__"})
    for code in (UserCode.from_file(file, len), namespace["fit"]):
        used_libraries = find_libraries(code)
        assert ("lightgbm" in used_libraries) == uses_lightgbm
        assert ("wittgenstein" in used_libraries) == uses_wittgenstein


def test_definition_memo_does_not_change_the_key():
    task, key_builder, memo = Task("task", find_libraries, (1,)), keys.CacheKeyBuilder(), {}
    expected_key = key_builder.compute_key(task, {})
    assert [key_builder.compute_key(task, {}, memo) for _ in range(2)] == [expected_key] * 2
    assert list(memo) == [find_libraries]
