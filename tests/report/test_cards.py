import json
import re

import pandas as pd
import pytest

from distbench.report.page import write_report
from distbench.report.view import load_view
from distbench.report.whitebox.summary import build_summary


@pytest.fixture
def tables(synthetic):
    """A run of one card of 40 lines, half of them pairs."""
    run_tables = synthetic.make_whitebox_tables()
    first = run_tables["results"].iloc[0]
    key = {"dataset": first["dataset"], "seed": first["seed"]}
    run_tables = {name: rows.merge(pd.DataFrame([key])) for name, rows in run_tables.items()}
    run_tables["results"] = run_tables["results"].assign(
        trees=None, depth=None, lines=40, floor_lines=90, floor_model="woe_floor--seed0"
    )
    evidence = {"rows": 1234, "bad_rate": 0.1, "woe": -0.5, "iv": 0.2}
    lines = [{"feature": "(base)", "points": 500}] + [
        {"feature": f"<b>months since inquiry {n // 4}", "bin": f"({n}, {n + 1}]", "points": n - 30}
        | ({"feature_2": "share of the limit in use", "bin_2": "(0.5, inf]"} if n > 18 else {})
        for n in range(39)
    ]
    run_tables["scorecard"] = run_tables["floor_scorecard"] = pd.DataFrame(lines).assign(
        **key, **evidence
    )
    return run_tables


def build_sentences(tables, **changes):
    return build_summary(tables["results"].assign(**changes), pd.DataFrame()).sentences


def test_the_card_prints_on_one_page_with_points_from_zero(
    tables, synthetic, browser_page, tmp_path
):
    write_report([synthetic.make_run("whitebox", **tables)], tmp_path)
    page = browser_page.page
    page.set_viewport_size({"width": 718, "height": 900})  # A4, less a centimetre each side
    page.goto((tmp_path / "report.html").as_uri())
    page.emulate_media(media="print")
    sheet = page.locator(".sheet").first
    assert sheet.locator("tbody tr").count() == 40
    assert sheet.bounding_box()["height"] < 900  # a Letter page has room for 980
    assert "<b>months since inquiry 0" in sheet.inner_text()
    bars = [
        re.findall(r"[\d.]+", bar.get_attribute("style"))
        for bar in sheet.locator(".from-zero").all()
    ]
    assert (bars[0], bars[-1]) == (["0.0", "50"], ["50", "63.3"])
    assert not browser_page.errors


def test_summary_gives_line_count_and_suggests_max_lines(tables):
    assert "a card of 40 lines" in build_sentences(tables)[0]
    assert "max_lines" not in " ".join(build_sentences(tables, lines=80))
    long_card = build_sentences(tables, trees=160, depth=2, lines=1783)
    assert "1,783 lines" in long_card[0]
    assert "`max_lines: 40`" in long_card[-1]


def test_summary_starts_with_a_winning_baseline(tables):
    assert build_sentences(tables, incumbent="live", incumbent_gini=0.7)[0].startswith(
        "The incumbent live wins"
    )
    assert build_sentences(tables, incumbent="live", incumbent_gini=0.3)[-1].endswith(
        "a Gini of 0.300."
    )
    assert build_sentences(tables, floor_gini=0.7)[0].startswith("The floor wins")
    below_floor = build_sentences(
        tables, status="below_floor", gini=None, select_gini=0.5, select_floor_gini=0.6
    )
    assert re.match(r"The floor wins .* 90 lines .* models/.*woe_floor--seed0.json", below_floor[0])


def test_a_floor_over_max_lines_does_not_win(tables, synthetic):
    tables["results"] = tables["results"].assign(floor_gini=0.7)
    run_directory = synthetic.make_run("whitebox", **tables)
    manifest = run_directory.manifest()
    for max_lines, wins in ((90, True), (40, False)):
        manifest["config"]["max_lines"] = max_lines
        (run_directory.path / "manifest.json").write_text(json.dumps(manifest))
        sentences = " ".join(load_view(run_directory).build_summary().sentences)
        assert ("The floor wins" in sentences) == wins
        assert ("cannot win: it has 90 lines, and `max_lines` is 40" in sentences) != wins


def test_nearly_equal_ginis_are_formatted_distinctly(tables):
    ginis = {"select_gini": 0.58446, "select_floor_gini": 0.58449}
    sentences = build_sentences(tables, status="below_floor", gini=None, **ginis)
    assert "0.58449 against 0.58446" in sentences[0]
