import pytest
from sklearn.neighbors import KNeighborsClassifier

import distbench

WHITEBOX = {
    "study": "whitebox",
    "ceiling": {"factory": lambda X, y: KNeighborsClassifier(30)},
    "grid": {"alpha": 1, "trees": 8, "depth": 1},
    "min_select_events": 0,
    "allow_below_floor": True,
}


@pytest.mark.parametrize("keys", [{"learners": [KNeighborsClassifier(30)], "folds": 2}, WHITEBOX])
def test_run_warns_if_classifier_ignores_sample_weight(working_directory, keys):
    table = distbench.smoke_table("toy_fraud")[["amount", "hour", "fraud"]]
    table.assign(w=1 + table.index % 3).to_csv("weighted.csv", index=False)
    dataset = {"path": "weighted.csv", "target": "fraud", "weight": "w"}
    run = distbench.run({"datasets": [dataset], "seeds": [0]} | keys, serial=True, mlflow=False)
    assert set(run.results["status"]) == {"ok"}
    (warning,) = [line for line in run.manifest()["warnings"] if "sample_weight" in line]
    assert "KNeighborsClassifier" in warning
