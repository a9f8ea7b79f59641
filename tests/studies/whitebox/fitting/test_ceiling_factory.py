import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.dataset import Dataset
from distbench.engine.cache.content import compute_digest
from distbench.studies.whitebox.config import Ceiling
from distbench.studies.whitebox.fitting.ceiling import search_ceiling

FACTORY = """
from dataclasses import dataclass
from sklearn.tree import DecisionTreeClassifier

@dataclass
class Settings:
    depth: int = 1

class Tree(DecisionTreeClassifier):
    def predict_proba(self, X: Frame):
        import own_late
        return super().predict_proba(X) * own_late.SHARE

def make(X: Frame, y, seed: int):
    return Tree(max_depth=Settings().depth)
"""


@pytest.fixture
def rows():
    X = pd.DataFrame({"x": np.arange(40.0)})
    return Dataset(X, X.x.to_numpy() >= 30, np.arange(40)).rows(np.arange(40))


@pytest.fixture
def code_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "code").mkdir()
    (directory / "own_ceiling.py").write_text(FACTORY)
    (directory / "own_late.py").write_text("SHARE = 0.5")
    monkeypatch.syspath_prepend(directory)
    yield directory
    sys.modules.pop("own_ceiling", None)


@pytest.mark.parametrize("by_name", [True, False])
def test_factory_digest_tracks_modules_and_model_runs_without_source_files(
    code_directory, rows, by_name
):
    import own_ceiling

    factory = "own_ceiling:make" if by_name else own_ceiling.make
    before = Ceiling(factory=factory)
    assert compute_digest(before) == compute_digest(Ceiling(factory=factory))
    assert before.model_dump(mode="json")["factory"] == "own_ceiling.make"
    (code_directory / "own_late.py").write_text("SHARE = 0.2")
    after = Ceiling(factory=factory)
    assert compute_digest(after) != compute_digest(before)
    shutil.rmtree(code_directory)
    fitted = [search_ceiling(ceiling, rows, 0).fit(rows, None) for ceiling in (before, after)]
    code = (
        "import pickle, sys; models, X = pickle.load(sys.stdin.buffer); "
        "print(*(model.predict_probabilities(X)[-1] for model in models))"
    )
    payload = pickle.dumps((fitted, rows.X))
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=payload, timeout=240).strip()
        == b"0.5 0.2"
    )


def test_a_factory_whose_module_holds_a_lock_is_run_from_its_source(code_directory, rows):
    locked = "import threading\nLOCK = threading.Lock()\ndef locked(X, y):\n"
    (code_directory / "own_ceiling.py").write_text(f"{FACTORY}{locked} with LOCK: return Tree()")
    import own_ceiling

    assert search_ceiling(Ceiling(factory=own_ceiling.locked), rows, 0).record["model"] == "Tree"


def test_classifier_without_sample_weight_records_weights_ignored(rows):
    ceiling = Ceiling(factory=lambda X, y: KNeighborsClassifier(40))
    assert "weights_ignored" not in search_ceiling(ceiling, rows, 0).record
    rows = replace(rows, weight=np.where(rows.y, 9.0, 1.0))
    tuned_ceiling = search_ceiling(ceiling, rows, 0)
    assert tuned_ceiling.record["weights_ignored"]
    assert tuned_ceiling.fit(rows, None).predict_probabilities(rows.X) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("own_absent:make", "No module named 'own_absent'"),
        ("math.pi", "not callable"),
        (3, "not callable"),
    ],
)
def test_invalid_factory_is_rejected_with_cause(factory, message):
    with pytest.raises(InputError, match=message):
        validate_settings(Ceiling, {"factory": factory})
