import re
import socket
import subprocess
import sys
from xml.etree.ElementTree import parse

import pandas as pd
import pytest

from distbench.report.page import write_report

PROFILES = {"frontier": (0.7, 8), "figs": (0.5, 12), "gbm_ceiling": (0.8, 4000)}
NAMES = ["<script>alert(1)</script>", "=cmd()", "$x$", "a|b", "[red]", "_a", '"&\x01', "../é"]


def write_and_check_report(*run_directories):
    """Write the report and return its HTML, asserting valid SVG and no NaN in any output."""
    output_directory = run_directories[0].path
    write_report(list(run_directories), output_directory)
    for path in output_directory.rglob("*.svg"):
        assert path.parent == output_directory / "figures"
        values = [value for node in parse(path).iter() for value in node.attrib.values()]
        assert not re.search(r"\b(nan|inf)\b", " ".join(values))
    html = (output_directory / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"\bnan\b|<NA>|&lt;NA&gt;", html)
    return html


def list_figure_names(run_directory):
    return {path.stem for path in run_directory.path.glob("figures/*.svg")}


def make_all_tables(results):
    def cross_join(fold_results, **columns):
        keys = fold_results[["dataset", "learner", "seed", "fold", "budget"]]
        return keys.merge(pd.DataFrame(columns), how="cross")

    first = results[results["learner"] == results["learner"].iloc[0]]
    dates = pd.to_datetime(["2024-01-01", "2024-02-01"])
    worse = first.assign(recall_in_budget=first["recall"] - 0.1 - first["fold"] / 100)
    arms = pd.concat([first.assign(arm="greedy"), worse.assign(arm="greedy_f1")], ignore_index=True)
    return {
        "results": results,
        "curves": cross_join(first, conditions=[1, 2, 4], recall_in_budget=[0.2, 0.4, 0.5]),
        "periods": cross_join(
            results, period=dates, rows=99, positives=[9, 0], alerts=5, caught=[3, 0]
        ),
        "overlap": cross_join(
            first, incumbent=["incumbent"], both=5, only_learner=2, only_incumbent=1
        ),
        "ablations": arms.assign(study="composition", nodes_expanded=1234),
    }


def test_rules_page_has_all_sections(synthetic):
    run_directory = synthetic.make_run(
        **make_all_tables(synthetic.make_results(PROFILES, budgets=(0.01, 0.05)))
    )
    html = write_and_check_report(run_directory)
    kinds = "recall-by-conditions differences select-and-test claims--recall-over-time"
    per_budget = [*kinds.split(), "claims--alert-rate-over-time"]
    expected = {f"{kind}-{budget}pct" for kind in per_budget for budget in (1, 5)}
    assert list_figure_names(run_directory) == {*expected, "recall-by-budget"}
    for fragment in [
        "-11.0 [",
        "1,234",
        "Only the incumbent",
        "x &gt; 1 AND",
        "Equal trees",
        "c" * 40,
    ]:
        assert fragment in html
    assert "| **frontier** |" in (run_directory.path / "headline.md").read_text(encoding="utf-8")
    assert r"gbm\_ceiling" in (run_directory.path / "headline.tex").read_text(encoding="utf-8")


def test_whitebox_page_has_all_sections(synthetic):
    run_directory = synthetic.make_run("whitebox", **synthetic.make_whitebox_tables())
    html = write_and_check_report(run_directory)
    expected = {"retention", "floor-ratio", "loans--selection-curve", "loans--calibration"}
    assert list_figure_names(run_directory) == expected
    for fragment in ["9 passed, 1 failed, 1 skipped", "11. check 11", "a range of 80 points"]:
        assert fragment in html


@pytest.mark.parametrize("datasets", ["a", "ab"])
@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("seed >= 0", "failed"),
        ("seed >= 0", "unavailable"),
        ("learner != 'gbm_ceiling'", "timeout"),
        ("learner != 'figs'", "unavailable"),
        ("dataset == 'a'", "excluded"),
        ("dataset == 'a'", "failed"),
    ],
)
def test_missing_rules_results_are_reported_with_reason(synthetic, datasets, query, status):
    tables = make_all_tables(synthetic.make_results(PROFILES, datasets, seeds=1, folds=1))
    for name, table in tables.items():
        missing = synthetic.set_status(table, query, status, "Because.")
        tables[name] = missing if name == "results" else table.query(f"not ({query})")
    assert "Because." in write_and_check_report(synthetic.make_run(**tables))


@pytest.mark.parametrize("status", ["below_floor", "excluded", "failed"])
@pytest.mark.parametrize("seed_count", [0, 2])
def test_missing_whitebox_model_is_reported_with_reason(synthetic, status, seed_count):
    tables = synthetic.make_whitebox_tables(seeds=seed_count)
    missing = pd.DataFrame([{"dataset": "thin", "seed": 0, "status": status, "error": "Because."}])
    tables["results"] = pd.concat([tables["results"], missing], ignore_index=True)
    html = write_and_check_report(synthetic.make_run("whitebox", **tables))
    assert "Because." in html and f"thin ({status.replace('_', ' ')})" in html


def test_one_dataset_needs_no_slow_import(synthetic):
    run_directory = synthetic.make_run(results=synthetic.make_results(PROFILES))
    code = """
import sys
from rich.console import Console
from distbench.tracking.run_directory import RunFolder
from distbench.report.page import write_report
from distbench.report.terminal import print_summary
folder = RunFolder(sys.argv[1])
write_report([folder], folder.path)
print_summary(folder, Console())
assert not {"scipy.stats", "matplotlib.pyplot", "sklearn"} & set(sys.modules)
assert "matplotlib.backends.backend_pdf" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", code, run_directory.path],
        check=True,
        capture_output=True,
        timeout=240,
    )


def test_pages_load_offline_and_escape_names(synthetic, browser_page):
    profiles = {name: (0.3 + 0.05 * i, 2 + i) for i, name in enumerate(NAMES)}
    results = synthetic.make_results(profiles, NAMES[:2], seeds=1, budgets=(0.01, 0.05))
    tables = make_all_tables(results.assign(model_text=NAMES[0]))
    tables["results"] = synthetic.set_status(
        tables["results"], "learner == '_a'", "failed", NAMES[0]
    )
    rules = synthetic.make_run(**tables)
    whitebox = synthetic.make_run("whitebox", **synthetic.make_whitebox_tables(NAMES[::7]))
    page = browser_page.page
    for run_directories in [(whitebox,), (whitebox, rules, rules), (rules,)]:
        write_and_check_report(*run_directories)
        page.goto((run_directories[0].path / "report.html").as_uri())
        assert page.locator("script").count() == 1
        assert NAMES[0] in page.locator("main").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert set(NAMES[:6]) <= set(page.locator("td").all_text_contents())
    assert set(NAMES[:5]) <= set(page.locator("svg text").all_text_contents())

    diagram = page.locator("svg text", has_text="Mean rank over 2 datasets at a budget of 1%")
    assert not diagram.is_visible()
    page.get_by_role("button", name="Budget 1%").first.click()
    assert diagram.is_visible()
    assert (browser_page.errors, browser_page.blocked_urls) == ([], [])


def test_browser_fixture_records_errors_and_external_requests(browser_page, monkeypatch):
    monkeypatch.setattr("tests.browser.LOCAL_HOSTS", ())
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        browser_page.page.set_content(f"<img src='{address}'><script>throw 'bad'</script>")
    assert browser_page.blocked_urls == [address]
    assert any("bad" in error for error in browser_page.errors)
