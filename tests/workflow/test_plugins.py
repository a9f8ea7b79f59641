import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.config import load_config
from distbench.core.errors import InputError
from distbench.learners.conformance import make_sample_rows
from distbench.workflow.planning import make_plan
from distbench.workflow.reproduce import check_same_plugin
from tests.databases import Database

EXAMPLE = Path(__file__).parents[2] / "configs" / "my_learner.py"
BASE_CONFIG = {"datasets": ["toy_fraud"], "learners": ["mine.py"], "budgets": ["5%"], "seeds": [0]}


@pytest.fixture
def plugin_path(working_directory):
    Path("helper.py").write_text("BEST_FIRST = True")
    text = EXAMPLE.read_text().replace("reverse=True", "reverse=helper.BEST_FIRST")
    (file := Path("mine.py")).write_text(f"import helper\n{text}")
    return file


def run_serial(**keys):
    return distbench.run(BASE_CONFIG | {"folds": 2} | keys, serial=True, mlflow=False)


def test_plugin_fingerprint_covers_imported_modules(plugin_path):
    config = load_config(
        BASE_CONFIG | {"learners": ["mine.py", EXAMPLE, "sklearn.svm.SVC", "debug"]}
    )
    original_plan = make_plan(config)
    assert list(original_plan.plugins) == ["mine", "my_learner"]
    assert original_plan.plugins["my_learner"] == hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()
    check_same_plugin({"plugins": original_plan.plugins}, config, "mine")
    Path("helper.py").write_text("BEST_FIRST = False")
    assert make_plan(config).id != original_plan.id
    with pytest.raises(InputError, match="or a module that it imports, has changed"):
        check_same_plugin({"plugins": original_plan.plugins}, config, "mine")
    check_same_plugin({"plugins": original_plan.plugins}, config, "my_learner")
    file_only_hashes = {"mine": hashlib.sha256(plugin_path.read_bytes()).hexdigest()}
    check_same_plugin({"plugins": file_only_hashes}, config, "mine")


def test_editing_imported_module_invalidates_cache(plugin_path):
    first, second = run_serial().results, run_serial().results
    assert first.seconds.tolist() == second.seconds.tolist()
    Path("helper.py").write_text("BEST_FIRST = False")
    edited, uncached = run_serial().results, run_serial(cache=False).results
    assert edited.model_hash.tolist() == uncached.model_hash.tolist() != first.model_hash.tolist()


@pytest.mark.parametrize("edited", ["mine.py", "helper.py"])
def test_ship_rejects_changed_plugin(plugin_path, edited):
    run_directory, text = run_serial(), Path(edited).read_text()
    Path(edited).write_text(text.replace("= True", "= False").replace("= 10", "= 1"))
    with pytest.raises(InputError, match="has changed since the run"):
        distbench.ship(run_directory, "mine", "5%", out="model.json")
    assert not Path("model.json").exists()
    Path(edited).write_text(text)
    assert distbench.ship(run_directory, "mine", "5%", out="model.json").path.exists()


def test_ship_rejects_changed_module_imported_during_fit(working_directory):
    Path("lib").mkdir()
    (late_module := Path("lib/late.py")).write_text("BEST_FIRST = True")
    text = EXAMPLE.read_text().replace("reverse=True", "reverse=best_first()")
    lookup = "import sys; sys.path.insert(0, 'lib'); return __import__('late').BEST_FIRST"
    Path("mine.py").write_text(f"{text}\ndef best_first(): {lookup}")
    run_serial()
    run_directory = run_serial()  # from the cache
    late_module.write_text("BEST_FIRST = 1")
    with pytest.raises(InputError, match=r"late\.py, which the plug-in imports during a fit"):
        distbench.ship(run_directory, "mine", "5%", out="model.json")
    late_module.write_text("BEST_FIRST = True")
    assert distbench.ship(run_directory, "mine", "5%", out="model.json").path.exists()


def test_secret_is_redacted_in_tracebacks_and_errors(working_directory, capsys):
    Path("mine.py").write_text(
        "class Mine:\n"
        " def __init__(self, password, early=False):\n"
        "  self.given = password\n"
        "  if early: raise ValueError(f'refused {password}')\n"
        " def generate(self, rows, seed): raise ValueError(f'refused {self.given}', dict(key=1))\n"
        " def select(self, found, rows, budget): pass\n"
    )
    learner = {"name": "mine.py", "password": "opal-Fjord-71"}
    run_serial(learners=[learner])
    output = capsys.readouterr().err
    assert "refused <redacted>" in output and "dict(key=1)" in output and "opal" not in output
    with pytest.raises(InputError, match="refused <redacted>"):
        run_serial(learners=[learner | {"early": True}])


MODELS_SOURCE = """
from sklearn import ensemble, linear_model, naive_bayes, pipeline, preprocessing, tree
from helper import LEAVES, Own

small = tree.DecisionTreeClassifier(max_leaf_nodes=LEAVES)
forest = ensemble.RandomForestClassifier(3, max_depth=4)
linear = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())
bayes = naive_bayes.GaussianNB()
bayes.conditions = 9
"""
HELPER_SOURCE = """
LEAVES = 4

class Own:
    conditions = 1
    def generate(self, rows, seed): return self
    def select(self, generated, rows, budget): return self
    def score(self, frame): return frame["amount"].to_numpy()
"""


@pytest.mark.filterwarnings("ignore:Column 'channel' has")
def test_sklearn_models_are_counted_shipped_and_match_sql(working_directory, duck):
    Path("models.py").write_text(MODELS_SOURCE)
    Path("helper.py").write_text(HELPER_SOURCE)
    rows = make_sample_rows(0)
    rows.X.assign(y=rows.y).to_csv("cases.csv", index=False)
    names = ["small", "forest", "linear", "bayes", "Own"]
    run_directory = run_serial(
        datasets=[{"path": "cases.csv", "target": "y"}],
        learners=[f"models.py:{name}" for name in names],
        budgets=["30%"],
    )
    results = run_directory.results.set_index("learner")
    for name, size in {"small": 3, "bayes": 9, "Own": 1}.items():
        assert results.loc[name, "conditions"].tolist() == [size, size]
    assert results.loc["small", "model_text"].str.contains("channel = 'phone'").all()
    with pytest.raises(InputError, match="opaque"):
        distbench.ship(run_directory, "bayes", "30%")

    new_rows, database = make_sample_rows(1, 200), Database("duckdb", None, duck, ())
    frame = new_rows.X.astype({"channel": object})
    frame.loc[:5, "channel"], frame.loc[3:9, "amount"] = "pigeon", np.nan
    database.load(frame)
    for name in names[:3]:
        model = distbench.load_model(distbench.ship(run_directory, name, "30%").path)
        scored, queried = distbench.score_batch(model, frame), database.score(model)
        assert scored["alert"][new_rows.y].mean() > 0.8 > 0.3 > scored["alert"][~new_rows.y].mean()
        assert queried["distbench_alert"].tolist() == scored["alert"].tolist()
        assert pd.to_numeric(queried["distbench_score"]).tolist() == scored["score"].tolist()
