import json
import subprocess
import sys
from pathlib import Path

import pytest

from distbench.config import load_config, parse_config
from distbench.core.errors import InputError

CONFIGS = Path(__file__).parents[1] / "configs"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": [0.1]}, "Unknown key 'budget'. The nearest is 'budgets'"),
        ({"datasets": [{"path": "a.csv", "taget": "y"}]}, "nearest is 'target'"),
        ({"study": "whitebox", "ceiling": {"max_dept": 3}}, "nearest is 'max_depth'"),
        ({"ceiling": {}}, "belongs to the whitebox study"),
        ({"study": "whitbox"}, "nearest is 'whitebox'"),
        ({"learners": ["rulefitt"]}, "nearest is 'rulefit'"),
        ({"datasets": ["mamography"]}, "nearest is 'mammography'"),
        ({"budgets": [5]}, r"budgets\[0\]: 5 is not a valid budget"),
        ({"seeds": [1, 1]}, "given 2 times"),
        ({"seeds": 3}, "should be a list"),
        ({"datasets": ["a/x.csv", "b/x.csv"]}, "Give one of them a `name`"),
        ({"learners": ["figs", {"name": "figs", "max_rules": 3}]}, "Give one of them a `label`"),
    ],
)
def test_invalid_config_gives_one_line_error(keys, message):
    with pytest.raises(InputError, match=message) as error:
        parse_config({"datasets": ["toy_fraud"]} | keys)
    assert "\n" not in str(error.value)


def test_duplicate_key_is_rejected_but_merged_key_can_be_overridden(working_directory):
    (working_directory / "c.yaml").write_text(
        "datasets: [toy_fraud]\nfolds: 2\ndatasets: [toy_credit]"
    )
    with pytest.raises(InputError, match="'datasets' is given again in line 3"):
        load_config("c.yaml")
    merged = ["&a {path: a.csv, target: y}", "&b {<<: *a, path: b.csv}", "{<<: *b, path: c.csv}"]
    (working_directory / "c.yaml").write_text(f"datasets: [{', '.join(merged)}]")
    assert [source.dataset_name for source in load_config("c.yaml").datasets] == ["a", "b", "c"]


def test_paths_are_relative_to_config_file_and_overrides_to_working_directory(working_directory):
    (working_directory / "sub").mkdir()
    (working_directory / "sub/c.yaml").write_text(
        "datasets: [{path: a.csv, target: y}]\nlearners: [mine.py]"
    )
    config = load_config("sub/c.yaml", out="results")
    assert config.datasets[0].path == working_directory / "sub/a.csv"
    assert config.learners[0].file == working_directory / "sub/mine.py"
    assert config.out == working_directory / "results"


@pytest.mark.parametrize("path", [p for p in CONFIGS.glob("*.yaml") if "cluster" not in p.name])
def test_example_config_round_trips_through_manifest(path):
    recorded = json.loads(json.dumps(load_config(path).to_recorded_config()))
    assert parse_config(recorded).to_recorded_config() == recorded


def test_config_validation_does_not_import_numpy_ray_or_mlflow():
    code = "import sys, distbench.cli.main, distbench.cli.runs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=240).split()
    assert not {"numpy", "ray", "mlflow"} & set(loaded)
