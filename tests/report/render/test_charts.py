import math
import os
import re
import subprocess
import sys
from itertools import combinations, pairwise
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from distbench.report.render import canvas
from distbench.report.render.charts import (
    ChartSeries,
    DotPlotRow,
    draw_dot_plot,
    draw_line_chart,
    draw_scatter_chart,
)
from distbench.report.render.rank_diagram import draw_rank_diagram, find_cliques

SVG = "{http://www.w3.org/2000/svg}"
HREF = "{http://www.w3.org/1999/xlink}href"
TITLES = ("title", "subtitle")
RED = "#ff0000"


def draw_every_chart_type(name):
    titles, series = (name, name), ChartSeries(name, RED, [(1, 0.2), (2, 0.5)])
    mark = ChartSeries(name, RED, [(3, 0.4)])
    return [
        draw_dot_plot(
            titles, "x", [DotPlotRow(name, 0.4, name, other=0.5), DotPlotRow("b", 0.1, "")]
        ),
        draw_line_chart(titles, "x", "y", ["a", "b", "c"], [series]),
        draw_scatter_chart(
            titles, "x", "y", [mark], [series], [ChartSeries("z", RED, [(1, 0.9)], True)]
        ),
        draw_rank_diagram(titles, {name: 1.2, "b": 1.8}, [RED, RED], 3),
    ]


def find_text_nodes(svg):
    return list(fromstring(svg).iter(f"{SVG}text"))


@settings(max_examples=30, deadline=None)
@given(st.lists(st.floats(-1e4, 1e4), min_size=1), st.booleans())
def test_axis_range_encloses_values_with_accurate_tick_labels(values, as_percent):
    axes = canvas.create_axes(TITLES, 300)
    canvas.set_axis_range(axes.xaxis, [*values, math.nan], as_percent)
    low, high = axes.get_xlim()
    assert low - 1e-4 <= min(values) and max(values) <= high + 1e-4
    assert 2 <= len(axes.get_xticks()) <= 10
    for value, label in zip(axes.get_xticks(), axes.get_xticklabels(), strict=True):
        label_value = float(label.get_text().replace(",", "").removesuffix("%"))
        assert label_value == pytest.approx(value * (100 if as_percent else 1), abs=1e-9)


@given(st.lists(st.integers(1, 12), min_size=2, max_size=9).map(sorted), st.integers(1, 12))
def test_a_bar_joins_exactly_the_pairs_within_the_critical_difference(ranks, difference):
    bars = find_cliques(ranks, difference)
    for i, j in combinations(range(len(ranks)), 2):
        assert any(a <= i and j <= b for a, b in bars) == (ranks[j] - ranks[i] < difference)
    assert all(a < c and b < d for (a, b), (c, d) in pairwise(bars))


def test_dot_aligns_with_its_tick_and_label():
    svg = draw_dot_plot(TITLES, "x", [DotPlotRow("a", 0.4, "", low=0, high=1)])
    nodes_by_text = {text.text: text for text in find_text_nodes(svg)}
    (dot,) = fromstring(svg).iter(f"{SVG}use")
    assert dot.get("x") == nodes_by_text["40%"].get("x")
    assert float(dot.get("y")) == pytest.approx(float(nodes_by_text["a"].get("y")), abs=5)


@pytest.mark.parametrize("ends", [[0] * 9, [1] * 9, [0, 0.01, 0.5, 0.5, 0.99, 1, 1]])
def test_line_labels_do_not_overlap(ends):
    lines = [ChartSeries(f"line {i}", RED, [(0, 0), (1, end)]) for i, end in enumerate(ends)]
    svg = draw_line_chart(TITLES, "x", "y", ["a", "b"], lines)
    heights = sorted(
        float(text.get("y")) for text in find_text_nodes(svg) if RED in text.get("style")
    )
    assert len(heights) == len(ends)
    assert np.diff(heights).min() > 15.9


def test_labels_of_coincident_points_do_not_overlap():
    marks = [ChartSeries(f"point {i}", RED, [(10, 0.5)]) for i in range(8)]
    svg = draw_scatter_chart(TITLES, "x", "y", marks, [], [])
    names = [text for text in find_text_nodes(svg) if RED in text.get("style")]
    assert len(names) == len(marks)
    for a, b in combinations(names, 2):
        is_opposite = a.get("style") != b.get("style")
        assert is_opposite or abs(float(a.get("y")) - float(b.get("y"))) >= 14


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [r"$\x$ \$ <g id=\"a\">&amp;", "信用卡 שלום हिन्दी 🙂", '\'DejaVu Sans\' id="a" clip-path="b"'],
)
def test_labels_are_escaped(name, caplog):
    for svg in draw_every_chart_type(name):
        assert sum(text.text.startswith(name) for text in find_text_nodes(svg)) >= 3
        assert fromstring(svg).find(f"{SVG}title").text == name
    assert not caplog.records


def test_long_labels_leave_a_minimum_plot_width():
    svg = draw_rank_diagram(TITLES, {"信" * 99: 1, "W" * 99: 2}, [RED, RED], 3)
    first, second = (float(dot.get("x")) for dot in list(fromstring(svg).iter(f"{SVG}use"))[-2:])
    assert second - first > 80


def test_svg_ids_are_unique_across_charts():
    all_ids = []
    for svg in [*draw_every_chart_type("a"), *draw_every_chart_type("c")]:
        nodes = list(fromstring(svg).iter())
        chart_ids = [node.get("id") for node in nodes if node.get("id")]
        assert {node.get(HREF)[1:] for node in nodes if node.get(HREF)} <= set(chart_ids)
        assert not re.search(r"url\(", svg)
        all_ids += chart_ids
    assert len(all_ids) == len(set(all_ids)) > 0


def test_svg_is_independent_of_process_and_matplotlibrc(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nlines.linewidth: 9\n")
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['draw_every_chart_type']('a'))"
    env = os.environ | {"MATPLOTLIBRC": str(tmp_path), "PYTHONHASHSEED": "7"}
    output = subprocess.check_output(
        [sys.executable, "-c", code, __file__], env=env, text=True, timeout=240
    )
    assert output == f"{draw_every_chart_type('a')}\n"
