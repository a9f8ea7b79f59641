import random
from pathlib import Path

import pytest
import yaml

from distbench.core import yaml_loading
from distbench.core.errors import InputError
from distbench.core.yaml_loading import read_yaml


def make_aliases(first_value, level_count, width):
    lines = [f"a0: &a0 {first_value}"]
    for level in range(1, level_count):
        lines.append(f"a{level}: &a{level} [{','.join([f'*a{level - 1}'] * width)}]")
    return "\n".join(lines)


INVALID_DOCUMENTS = {
    "date": ("labels_until: 2024-09-31", "'2024-09-31' in line 1 is not a valid timestamp"),
    "tag": ("serial: !!bool maybe", "not a valid bool"),
    "escape": (r'study: "\UFFFFFFFF"', "not valid YAML"),
    "integer": ("folds: 1" + ":1" * 1000, "over 1,000 characters"),
    "size": ("#" * 1_000_001, "1,000,000 bytes"),
    "nesting": ("budgets: " + "[" * 2000 + "]" * 2000, "50 levels"),
    "nested aliases": (make_aliases("x", 60, 1), "50 levels"),
    "repeated aliases": (make_aliases("x", 11, 10), "100,000 values"),
    "aliased text": (make_aliases("x" * 2000, 4, 10), "1,000,000 characters"),
    "recursive alias": ("budgets: &a [*a]", "contains itself"),
    "recursive merge": ("monotone: &a {<<: *a}", "contains itself"),
}


@pytest.mark.parametrize("case", INVALID_DOCUMENTS)
def test_invalid_config_is_rejected(run_cli, case):
    text, message = INVALID_DOCUMENTS[case]
    Path("study.yaml").write_text(text)
    assert message in run_cli("run", "study.yaml", "--dry-run", code=2)


def test_cluster_file_has_the_same_limits(run_cli):
    Path("cluster.yaml").write_text(make_aliases("x", 11, 10))
    Path("study.yaml").write_text("datasets: [toy_fraud]")
    assert "100,000 values" in run_cli("submit", "cluster.yaml", "study.yaml", code=2)


def measure_expanded(value):
    """Return the value count and the depth of nested lists."""
    sizes = [measure_expanded(item) for item in value] if isinstance(value, list) else []
    return 1 + sum(count for count, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)


@pytest.mark.parametrize("seed", range(10))
def test_limits_apply_exactly_to_the_expanded_document(tmp_path, monkeypatch, seed):
    rng, values = random.Random(seed), ["x"]
    for _ in range(8):
        values.append(rng.choices(values, k=rng.randrange(4)))
    rng.shuffle(values)
    (path := tmp_path / "t.yaml").write_text(yaml.safe_dump(values))
    limits = zip(("MAX_YAML_VALUES", "MAX_YAML_DEPTH"), measure_expanded(values), strict=True)
    for name, limit in limits:
        monkeypatch.setattr(yaml_loading, name, limit - 1)
        with pytest.raises(InputError, match="exceeds the limit"):
            read_yaml(path, "config")
        monkeypatch.setattr(yaml_loading, name, limit)
        assert read_yaml(path, "config") == values
