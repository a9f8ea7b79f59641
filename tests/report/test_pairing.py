import json

import pytest

from distbench.report.pairing import LabelledRun, compare_runs

PROFILES = {"frontier": (0.7, 8), "figs": (0.5, 5)}


def compare_two_runs(run_a, run_b):
    summary = compare_runs([LabelledRun("A", run_a), LabelledRun("B", run_b)])
    return " ".join(summary.sentences), summary.headline_tables


def test_runs_on_equal_data_and_splits_are_paired_fold_by_fold(synthetic):
    before = synthetic.make_results(PROFILES)
    after = synthetic.make_results(PROFILES).assign(dataset="renamed")
    after.loc[after["learner"] == "figs", "recall_in_budget"] += [0.09, 0.1, 0.11] * 3
    text, (table,) = compare_two_runs(
        synthetic.make_run(results=before), synthetic.make_run(results=after[::-1])
    )
    assert "changed in 1 of the 2 results compared: B is significantly better in 1" in text
    assert [str(row[5])[:5] for row in table.rows] == ["+10.0", "same"]


def test_a_new_learner_is_compared_with_the_earlier_best(synthetic):
    run_a = synthetic.make_run(results=synthetic.make_results(PROFILES))
    text, (table,) = compare_two_runs(
        run_a, synthetic.make_run(results=synthetic.make_results({"mine": (0.2, 3)}, noise=0))
    )
    assert table.rows[0][1] == "frontier → mine"
    assert "better in 0 and worse in 1" in text


def test_different_data_is_not_paired(synthetic):
    results = synthetic.make_results(PROFILES)
    text, tables = compare_two_runs(
        synthetic.make_run(results=results), synthetic.make_run(results=results, sha256="1")
    )
    assert "cannot be paired: claims has other data" in text
    assert not tables


def test_another_target_in_the_same_file_is_not_paired(synthetic):
    run_a, run_b = (synthetic.make_run(results=synthetic.make_results(PROFILES)) for _ in "ab")
    manifest = run_b.manifest()
    manifest["datasets"]["claims"]["columns"] = [{"name": "late", "role": "target"}]
    (run_b.path / "manifest.json").write_text(json.dumps(manifest))
    assert "has other data" in compare_two_runs(run_a, run_b)[0]


@pytest.mark.parametrize(
    ("changed_seeds", "expected"), [([0], "is the same"), ([0, 1, 2], "no equal splits")]
)
def test_only_seeds_with_equal_splits_are_paired(synthetic, changed_seeds, expected):
    results = synthetic.make_results(PROFILES)
    run_a = synthetic.make_run(results=results)
    splits = run_a.table("splits")
    changed = splits["seed"].isin(changed_seeds) & (splits["fold"] == 1)
    splits.loc[changed, "row"] = 1 - splits.loc[changed, "row"]
    results.loc[results["seed"].isin(changed_seeds), "recall_in_budget"] = 0
    assert (
        expected in compare_two_runs(run_a, synthetic.make_run(results=results, splits=splits))[0]
    )


def test_whitebox_runs_are_paired_by_seed_and_never_with_rules(synthetic):
    run_a = synthetic.make_run("whitebox", **synthetic.make_whitebox_tables(seeds=3))
    results = synthetic.make_whitebox_tables(seeds=2)["results"].eval("gini = gini + 0.01")
    text, _ = compare_two_runs(run_a, synthetic.make_run("whitebox", results=results))
    assert "Over 2 paired runs" in text and "+0.0100" in text
    assert (
        "different studies"
        in compare_two_runs(run_a, synthetic.make_run(results=synthetic.make_results(PROFILES)))[0]
    )
