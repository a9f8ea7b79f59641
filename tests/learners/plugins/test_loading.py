import importlib
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from distbench.core.errors import InputError
from distbench.engine.cache.content import compute_digest
from distbench.learners import catalog, conformance

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "configs" / "my_learner.py"
LEARNER_SOURCE = """
from dataclasses import dataclass
from distbench.model.scorers import Trees

@dataclass
class Flat:
    value: float = 1.0
    def generate(self, rows, seed): return self.value
    def select(self, generated, rows, budget): return Trees((generated,))
"""


def build_learner(name, **settings):
    return catalog.build_learner(catalog.LearnerSpec(name=name, **settings))


def fit_and_score(learner, rows, seed=0):
    return learner.select(learner.generate(rows, seed), rows, 0.3).score(rows.X)


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def import_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (EXAMPLE, {"tests": 8}),
        ("sklearn.ensemble.RandomForestClassifier", {"n_estimators": 5}),
        ("sklearn.tree:ExtraTreeClassifier", {}),
        (make_pipeline(StandardScaler(), LinearSVC()), {"linearsvc__C": 0.5}),
    ],
)
def test_plugins_pass_conformance_checks(name, settings):
    assert [
        outcome for outcome in conformance.check(build_learner(name, **settings)) if outcome[1]
    ] == []


def test_docs_contain_example_plugin():
    assert EXAMPLE.read_text() in (ROOT / "docs" / "plugins.md").read_text()


def test_plugin_unpickles_without_source_files(import_directory):
    write_file(import_directory / "own_package" / "__init__.py", "")
    write_file(import_directory / "own_package" / "inner.py", LEARNER_SOURCE)
    file = write_file(import_directory / "own_module.py", LEARNER_SOURCE)
    learners = [
        build_learner(file, value=2),
        build_learner("own_module.Flat", value=3),
        build_learner("own_package.inner:Flat", value=4),
        build_learner(importlib.import_module("own_package.inner").Flat(5)),
    ]
    shutil.rmtree(import_directory)
    code = (
        "import pickle, sys; "
        "print([plugin.build_learner().value for plugin in pickle.load(sys.stdin.buffer)])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(learners), timeout=240
    )
    assert output.strip() == b"[2, 3, 4, 5]"


def test_cache_key_depends_on_source_and_not_on_path(import_directory):
    helper = write_file(import_directory / "own_helper.py", "X = 1")
    file = write_file(import_directory / "mine.py", "import own_helper\n" + LEARNER_SOURCE)
    first_key = compute_digest(build_learner(file))
    assert (
        compute_digest(
            build_learner(write_file(import_directory / "moved" / "mine.py", file.read_text()))
        )
        == first_key
    )
    assert compute_digest(build_learner(file, value=2)) != first_key
    helper.write_text("X = 2")
    second_key = compute_digest(build_learner(file))
    assert second_key != first_key
    file.write_text(file.read_text().replace("1.0", "7.0"))
    assert compute_digest(build_learner(file)) not in (first_key, second_key)
    assert build_learner(file).build_learner().value == 7


def test_cache_key_is_stable_after_package_import(import_directory):
    write_file(import_directory / "own_package" / "__init__.py", LEARNER_SOURCE)
    first_key = compute_digest(build_learner("own_package.Flat"))
    importlib.import_module("own_package")
    assert compute_digest(build_learner("own_package.Flat")) == first_key


FORWARD_REFERENCE_SOURCE = (
    LEARNER_SOURCE
    + """
    columns: Sequence[str] = ()
    def unused(self, names: Sequence[str]) -> Missing: pass
"""
)


def test_unresolvable_annotations_are_accepted(import_directory, train_rows):
    file = write_file(import_directory / "own_module.py", FORWARD_REFERENCE_SOURCE)
    learner_class = importlib.import_module("own_module").Flat
    for name in (file, "own_module.Flat", learner_class, learner_class()):
        assert set(fit_and_score(build_learner(name, value=3), train_rows)) == {3}
    with pytest.raises(NameError):
        assert learner_class.unused.__annotations__


@pytest.mark.parametrize("name", ["imodels.FIGSClassifier", "mine.py"])
def test_imodels_plugin_runs_in_subprocess(tmp_path, train_rows, name):
    write_file(tmp_path / "helper.py", "from imodels import RuleFitClassifier")
    write_file(
        tmp_path / "mine.py", "import helper\nlearner = helper.RuleFitClassifier(5, cv=False)"
    )
    learner = build_learner(tmp_path / name if name.endswith(".py") else name, max_rules=5)
    code = (
        "import pickle, sys; learner, rows = pickle.load(sys.stdin.buffer); "
        "print(learner.select(learner.generate(rows, 0), rows, 0.3).score(rows.X).std() > 0)"
    )
    payload = pickle.dumps((learner, train_rows))
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=payload, timeout=240).strip()
        == b"True"
    )


def test_instance_in_file_is_discovered_and_configured(tmp_path):
    text = "from sklearn.svm import SVC\nmodel = SVC(C=3)"
    learner = build_learner(write_file(tmp_path / "svm.py", text), gamma=2)
    assert (learner.build_learner().estimator.C, learner.build_learner().estimator.gamma) == (3, 2)
    assert dict(learner.code.versions)["sklearn"] == sys.modules["sklearn"].__version__


def test_estimator_is_seeded_unless_random_state_is_set(train_rows):
    forest = RandomForestClassifier(3)
    unseeded, seeded = build_learner(forest), build_learner(forest, random_state=1)
    assert not np.array_equal(
        fit_and_score(unseeded, train_rows, 0), fit_and_score(unseeded, train_rows, 1)
    )
    assert np.array_equal(
        fit_and_score(seeded, train_rows, 0), fit_and_score(seeded, train_rows, 1)
    )
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


def test_weights_are_passed_to_last_pipeline_step(train_rows):
    rows = replace(train_rows, weight=np.where(train_rows.y, 1.0, 9.0))
    scores = fit_and_score(build_learner(make_pipeline(StandardScaler(), DummyClassifier())), rows)
    assert scores[0] == pytest.approx(np.average(rows.y, weights=rows.weight))


def test_column_transformer_receives_unencoded_frame(train_rows):
    columns = make_column_transformer((OneHotEncoder(), ["channel"]))
    scores = fit_and_score(build_learner(make_pipeline(columns, LinearSVC())), train_rows)
    assert set(train_rows.X["channel"][scores == scores.max()]) == {"phone"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "defines no learner"),
        ("def broken(:", "SyntaxError"),
        ("import not_installed_anywhere", "install what it imports"),
        ("raise SystemExit(3)", "SystemExit"),
        (LEARNER_SOURCE + "class Other(Flat): pass", "defines Flat, Other. Name one"),
    ],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        build_learner(write_file(tmp_path / "bad.py", text))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("absent.py", {}, "No such file"),
        ("sklearn.svm.SVCC", {}, "nearest is 'SVC'"),
        ("sklearn.svm.SVR", {}, "nor a scikit-learn classifier"),
        ("sklearn.svm.SVC", {"kernal": "rbf"}, "nearest is 'kernel'"),
    ],
)
def test_invalid_name_is_rejected_with_cause(name, settings, message):
    with pytest.raises(InputError, match=message):
        build_learner(name, **settings)


def test_serialized_spec_of_object_is_rejected():
    dumped = catalog.LearnerSpec.model_validate(RandomForestClassifier(3)).model_dump()
    assert dumped["label"] == "RandomForestClassifier"
    with pytest.raises(InputError, match="object given from Python"):
        build_learner(**dumped)


TREE_SOURCE = (
    "from sklearn.tree import DecisionTreeClassifier\nlearner = DecisionTreeClassifier()\n"
)


@pytest.mark.parametrize(
    ("text", "space"),
    [
        (LEARNER_SOURCE, {}),
        (LEARNER_SOURCE + "    space = {'value': (1, 2)}", {"value": [1, 2]}),
        (
            LEARNER_SOURCE + "learner = Flat(3)\nlearner.space = {'value': range(2, 4)}",
            {"value": [2, 3]},
        ),
        (TREE_SOURCE + "learner.space = {'max_depth': [3, None]}", {"max_depth": [3, None]}),
    ],
)
def test_plugin_declares_search_space(tmp_path, text, space):
    assert build_learner(write_file(tmp_path / "mine.py", text)).space == space


@pytest.mark.parametrize(
    ("space", "message"),
    [({"max_depth": [3]}, "add None"), ({"depth": [3]}, "depth"), ({"max_depth": 3}, "a list")],
)
def test_invalid_space_is_rejected_with_cause(tmp_path, space, message):
    learner = build_learner(
        write_file(tmp_path / "mine.py", f"{TREE_SOURCE}learner.space = {space}")
    )
    with pytest.raises(InputError, match=message):
        assert learner.space
