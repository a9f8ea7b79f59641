import json
import re
import subprocess

import numpy as np
import pytest
from scipy import stats

from distbench import InputError
from distbench.report.generation import make_report
from distbench.report.render import latex
from distbench.report.view import load_view
from tests.requirements import require_program

NAMES = [r"\input{x} & 5% $_#", "[a]*~^<|>", "\"q\" -- `b''", "Crédit naïf ß", "信用卡 да 🙂"]
PROFILES = {"best": (0.7, 8), "close": (0.69, 9), "poor": (0.4, 3), "gbm_ceiling": (0.9, 4000)}


def index_entries(paper_table):
    lines = [*paper_table.rows, *paper_table.totals]
    return {name: dict(zip(paper_table.columns, entries, strict=False)) for name, entries in lines}


def test_rows_have_mean_std_and_holm_markers(synthetic):
    profiles = {f"l{i}": (0.7 - 0.015 * i, 5) for i in range(6)}
    results = synthetic.make_results(profiles, "abcdef")
    table, only_unadjusted = (
        index_entries(*load_view(synthetic.make_run(results=results)).build_paper_tables()),
        0,
    )
    for dataset, rows in results.groupby("dataset"):
        folds = rows.pivot_table("recall_in_budget", ["seed", "fold"], "learner")
        best = folds.mean().idxmax()
        gaps = folds.drop(columns=best).sub(folds[best], axis=0)
        t = gaps.mean() / np.sqrt(gaps.var() * (1 / 9 + 1000 / 2000))
        p = (2 * t.abs().map(stats.t(8).sf)).sort_values()
        rejected = (p < 0.05 / np.arange(5, 0, -1)).cummin()
        only_unadjusted += ((p < 0.05) & ~rejected).sum()
        for name, entry in table[dataset].items():
            assert entry.text == f"{100 * folds[name].mean():.1f}"
            assert entry.spread == f"±{100 * folds[name].std():.1f}"
            assert entry.bold == (name == best)
            assert entry.markers == "↓" * bool(rejected.get(name))
    assert only_unadjusted and any(
        entry.markers for row in table.values() for entry in row.values()
    )


@pytest.mark.parametrize(("datasets", "markers"), [(7, ["", "", ""]), (8, ["↑", "", "↓"])])
def test_mean_ranks_are_marked_only_with_enough_datasets(synthetic, datasets, markers):
    results = synthetic.make_results(PROFILES, "abcdefgh"[:datasets], seeds=1)
    (paper_table,) = load_view(synthetic.make_run(results=results)).build_paper_tables()
    ranks = index_entries(paper_table)["Mean rank"]
    assert [ranks[name].markers for name in ("gbm_ceiling (ref.)", "best", "poor")] == markers
    assert ("needs 8 datasets" in paper_table.caption) == (datasets == 7)


def test_failures_and_untestable_differences_are_marked(synthetic):
    results = synthetic.make_results(PROFILES, noise=0)
    results = synthetic.set_status(
        results, "learner == 'poor' and fold == 0 and seed == 0", "failed"
    )
    (paper_table,) = load_view(synthetic.make_run(results=results)).build_paper_tables()
    row = index_entries(paper_table)["claims"]
    assert (row["close"].markers, row["poor"].markers, row["poor"].text) == ("∘", "↓†", "35.6")
    assert "∘: no test" in paper_table.caption and "† Failed" in paper_table.caption


def test_whitebox_seeds_are_tested_unless_they_repeat_one_split(synthetic):
    run_directory = synthetic.make_run("whitebox", **synthetic.make_whitebox_tables(seeds=5))
    assert (
        index_entries(*load_view(run_directory).build_paper_tables())["loans"]["Floor"].markers
        == "↓"
    )
    manifest = run_directory.manifest()
    manifest["datasets"]["loans"]["columns"] = [{"name": "day", "role": "date"}]
    (run_directory.path / "manifest.json").write_text(json.dumps(manifest))
    assert (
        index_entries(*load_view(run_directory).build_paper_tables())["loans"]["Floor"].markers
        == "∘"
    )


def test_tables_with_special_characters_compile_to_one_page_each(synthetic, working_directory):
    pdflatex = require_program("pdflatex")
    profiles = {
        name: (0.3 + 0.03 * i, 2 + i) for i, name in enumerate([*NAMES, *"abcdef", "w" * 90])
    }
    wide = synthetic.make_results(profiles, [*NAMES, *"abcdefghij"], seeds=1)
    run_directories = [
        synthetic.make_run(
            results=synthetic.set_status(wide, "learner == 'a' and fold == 0", "failed")
        ),
        synthetic.make_run(
            results=synthetic.make_results(PROFILES, [f"d{i}" for i in range(21)], seeds=1)
        ),
        synthetic.make_run("whitebox", **synthetic.make_whitebox_tables(NAMES)),
    ]
    for number, run_directory in enumerate(run_directories):
        (working_directory / f"{number}.tex").write_text(
            latex.render_paper_table(*load_view(run_directory).build_paper_tables())
        )
    (working_directory / "3.tex").write_text(
        latex.render_tables(load_view(run_directories[0]).build_summary().headline_tables)
    )
    (working_directory / "all.tex").write_text(latex.render_document("0123"))
    command = [pdflatex, "-interaction=nonstopmode", "-no-shell-escape", "all.tex"]
    process = subprocess.run(command, capture_output=True, encoding="latin-1", timeout=240)
    assert process.returncode == 0, process.stdout
    assert not re.search(
        "Overfull|too large|Missing char", (working_directory / "all.log").read_text("latin-1")
    )
    assert re.search(r"\([45] pages", process.stdout)  # the halves of 21 rows may share one


def test_paper_output_is_reproducible_and_never_overwrites_edits(synthetic, run_cli):
    run_directory = synthetic.make_run(results=synthetic.make_results({"best": (0.7, 8)}, seeds=1))
    paper = run_directory.path / "paper"
    run_cli("report", run_directory.path, "--paper")
    first = {path.name: path.read_bytes() for path in paper.glob("[!.]*")}
    charts = {f"{path.stem}.pdf" for path in run_directory.path.glob("figures/*.svg")}
    assert first.keys() == charts | {"table-5pct.tex", "preview.tex"} and len(charts) == 2
    assert all(first[n].startswith(b"%PDF") and b"/Type3" not in first[n] for n in charts)

    (paper / "preview.tex").write_text("My own paper")
    with pytest.raises(InputError, match=r"preview\.tex was edited"):
        make_report(str(run_directory.path), paper=True)
    (paper / "preview.tex").unlink()
    make_report([run_directory], paper=True)
    assert {path.name: path.read_bytes() for path in paper.glob("[!.]*")} == first
