import json
import shlex
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console

from distbench.cli.arguments import build_parser
from distbench.metrics.ranking import build_rankings
from distbench.report.rules.sections.incumbent import build_overlap_tables
from distbench.report.terminal import print_summary
from distbench.tracking.run_directory import RunFolder

PROFILES = {"steered_rules": (0.7, 8), "figs": (0.6, 5), "gbm_ceiling": (0.8, 4000)}


def capture_summary(run_directory, width=200):
    console = Console(file=StringIO(), width=width)
    print_summary(run_directory, console)
    return console.file.getvalue()


def test_equal_failures_are_grouped_and_serial_is_named(synthetic):
    results = synthetic.make_results(PROFILES, "ab")
    assert "--serial" not in capture_summary(synthetic.make_run(results=results))
    results = synthetic.set_status(
        results, "learner == 'figs' and fold == 0", "failed", "KeyError: 1"
    )
    results = synthetic.set_status(
        results, "learner == 'gbm_ceiling'", "unavailable", "Install it."
    )
    text = capture_summary(synthetic.make_run(results=results))
    assert text.count("KeyError") == 1
    assert "6 results failed (figs on a and b): KeyError: 1" in text
    assert "unavailable (gbm_ceiling): Install it." in text
    assert "figs 6 of 18" in text
    assert "--serial" in text


def test_a_failed_ablation_is_reported(synthetic):
    results = synthetic.make_results(PROFILES)
    arms = synthetic.set_status(results.head(1), "seed == 0", "timeout", "Too slow.")
    text = capture_summary(synthetic.make_run(results=results, ablations=arms))
    assert "1 result timed out (the ablations on claims): Too slow." in text


def test_only_the_overshoot_is_marked(synthetic):
    results = synthetic.make_results(PROFILES)
    results.loc[results["learner"] == "figs", ["alert_rate", "within_budget"]] = [0.08, False]
    marked = [
        line
        for line in capture_summary(synthetic.make_run(results=results)).splitlines()
        if "% *" in line
    ]
    assert len(marked) == 1
    assert marked[0].startswith("figs") and "8.00% *" in marked[0]


@pytest.mark.parametrize("width", [80, 200])
def test_wide_tables_fit_without_wrapping_numbers(synthetic, working_directory, width):
    results = synthetic.make_results(PROFILES | {"x" * 150: (0.5, 2)}, "ab").assign(
        amount_recall=0.123
    )
    tables = synthetic.make_whitebox_tables(["y" * 150], seeds=2)
    tables["results"]["floor_ratio_pct_high"] = 123.4
    for run_directory, number in [
        (synthetic.make_run(results=results), "12.3%"),
        (synthetic.make_run("whitebox", **tables), "123.4]"),
    ]:
        text = capture_summary(run_directory, width)
        assert max(map(len, text.splitlines())) <= min(width, 100)
        assert number in text


def test_markup_and_escape_codes_are_not_interpreted(synthetic):
    results = synthetic.make_results({"[red]a[/x]": (0.5, 2), ":smile:": (0.4, 2)})
    text = capture_summary(
        synthetic.make_run(results=synthetic.set_status(results, "fold == 0", "failed", "\x1b[2J"))
    )
    assert "[red]a[/x]" in text and ":smile:" in text
    assert "\x1b" not in text


def test_the_overlap_is_summed_over_folds_and_averaged_over_seeds(synthetic):
    results = synthetic.make_results(PROFILES)
    counts = pd.DataFrame([{"both": 10, "only_learner": 4, "only_incumbent": 1}])
    overlap = results.assign(incumbent="incumbent").merge(counts, how="cross")
    text = " ".join(capture_summary(synthetic.make_run(results=results, overlap=overlap)).split())
    assert "steered_rules flags 12 test positives that the incumbent misses, and misses 3" in text
    (table,) = build_overlap_tables(overlap, build_rankings(results)[0])
    assert [str(cell) for cell in table.rows[0][2:]] == ["12", "30", "3", "+9.0"]


TEN_PROFILES = {f"learner_{i}": (0.3 + 0.04 * i, 2 + 3 * i) for i in range(9)} | {
    "gbm_ceiling": (0.8, 4000)
}
DATASET_NAMES = [f"dataset_{i}" for i in range(15)]


def parse_next_command(text):
    return shlex.split(text.splitlines()[-1].removeprefix("Next: distbench "))


@pytest.mark.parametrize("datasets", [["claims"], DATASET_NAMES[:3], DATASET_NAMES])
def test_rules_summary_fits_one_screen_with_all_learners(synthetic, working_directory, datasets):
    results = synthetic.make_results(
        TEN_PROFILES, datasets, 2, 2, (0.005, 0.01, 0.02, 0.05, 0.1), noise=0.1
    )
    lines = capture_summary(synthetic.make_run(results=results)).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    assert (
        sum(line.startswith(tuple(TEN_PROFILES)) and line.count("%") == 3 for line in lines) == 10
    )
    assert lines[1].startswith("On ") and lines[-2] == "Report: run0/report.html"
    assert parse_next_command(lines[-1])[0] == ("ship" if len(datasets) == 1 else "report")


def test_long_whitebox_table_is_truncated_to_screen_height(synthetic, working_directory):
    text = capture_summary(
        synthetic.make_run("whitebox", **synthetic.make_whitebox_tables(DATASET_NAMES, seeds=2))
    )
    row_count = sum(line.startswith("dataset_") for line in text.splitlines())
    assert len(text.splitlines()) == 24
    assert f"The report has {30 - row_count} more rows" in text and "failed a check" in text


def test_many_failures_are_listed_above_the_summary(synthetic, working_directory):
    results = synthetic.make_results(TEN_PROFILES)
    for i in range(8):
        results = synthetic.set_status(
            results, f"learner == 'learner_{i}' and fold == 0", "failed", f"E{i}"
        )
    lines = capture_summary(synthetic.make_run(results=results)).splitlines()
    assert sum("3 results failed" in line for line in lines) == 8
    assert "See above for 24 failures." in lines[-24:]
    assert any(line.startswith("On claims") for line in lines[-24:])


@pytest.mark.parametrize("name", ["Ann's $(own) rules; x", "-a"])
def test_next_command_quotes_special_characters(synthetic, working_directory, name):
    run_directory = synthetic.make_run(
        results=synthetic.make_results({name: (0.7, 3), "b": (0.1, 3)})
    )
    run_directory = RunFolder(run_directory.path.rename(working_directory / name))
    arguments = build_parser().parse_args(parse_next_command(capture_summary(run_directory)))
    assert (arguments.run, arguments.learner, arguments.budget) == (Path(name), name, "5%")


def test_a_comparison_prints_only_what_differs(synthetic, run_cli):
    before, after = synthetic.make_results(PROFILES), synthetic.make_results(PROFILES)
    after.loc[after["learner"] == "figs", "recall_in_budget"] += [0.09, 0.1, 0.11] * 3
    run_a, run_b = synthetic.make_run(results=before), synthetic.make_run(results=after)
    for run_directory, size, role in ((run_a, 12, "feature"), (run_b, 5, "dropped")):
        manifest = run_directory.manifest()
        manifest["config"] |= {"folds": 3, "gap_days": size}
        manifest["config"]["learners"] = [{"name": "figs", "label": "figs", "token": f"pw{size}x"}]
        manifest["learners"] = {"figs": {"max_rules": size, "max_trees": 2}}
        manifest["versions"] |= {"numpy": f"2.{size}", "scipy": "1"}
        manifest["datasets"]["claims"]["columns"] = [
            {"name": "age", "role": role, "type": "number"}
        ]
        (run_directory.path / "manifest.json").write_text(json.dumps(manifest))
    text = " ".join(run_cli("report", run_a.path, run_b.path, "--out", "both").split())
    for line in (
        "gap_days 12 5",
        "dataset claims column age feature, number dropped, number",
        "learner figs max_rules 12 5",
        "version of numpy 2.12 2.5",
        "claims figs 5%",
        "+10.0",
        "both/report.html",
    ):
        assert line in text
    assert not any(word in text for word in ("folds 3", "max_trees", "scipy", "steered", "pw5x"))
