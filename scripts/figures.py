"""Renders the measurements in docs/results into the README and the docs, and draws a chart.

Each text goes between `<!-- figure: NAME -->` and `<!-- /figure -->`, which must occur exactly once
in its page. With --check nothing is written, and the exit code is 1 if a page is out of date.
"""

import argparse
import sys
from collections.abc import Sequence

from figure_renderers import quality, speed
from figure_renderers.markdown import ROOT, fill_placeholder, format_table

from distbench.learners.catalog import ALL_LEARNERS, LearnerSpec, build_learner
from distbench.learners.spaces import get_search_space

SEARCH_SPACE_ORDER = ("frontier", "steered_rules", "iguanas", "corels", "card")


def render_search_spaces() -> str:
    """Return the table of each built-in learner's search space, with the defaults in bold."""
    unlisted = [name for name in ALL_LEARNERS if name not in SEARCH_SPACE_ORDER]
    rows = []
    for name in [*SEARCH_SPACE_ORDER, *unlisted]:
        learner = build_learner(LearnerSpec.model_validate(name))
        entries = [
            f"`{setting}` {format_setting_values(values, getattr(learner, setting))}"
            for setting, values in get_search_space(name).items()
        ]
        if entries:
            rows.append((f"`{name}`", "; ".join(entries)))
    return format_table(["Learner", "Settings"], rows)


def format_setting_values(values: Sequence[object], default: object) -> str:
    texts = (f"**{value}**" if value == default else str(value) for value in values)
    return ", ".join(texts).lower()


RENDERERS_BY_PAGE = {
    "README.md": {"speed": speed.render_speed_headline, "quality": quality.render_quality_headline},
    "docs/speed.md": {
        "races": speed.render_speed_table,
        "machine": speed.render_machine_table,
        "frontier": speed.render_frontier_speed,
        "cards": speed.render_card_speed,
        "growth": speed.render_growth_table,
        "commands": speed.render_command_table,
        "functions": speed.render_function_table,
    },
    "docs/tuning.md": {"spaces": render_search_spaces},
    "docs/engine.md": {"scale": speed.render_scale_summary},
    "docs/results.md": {
        "tuned": lambda: quality.render_comparison("tuned"),
        "defaults": lambda: quality.render_learner_table("defaults"),
        "by_table": quality.render_dataset_table,
        "frontier": quality.render_frontier_table,
        "mammography": lambda: quality.render_learner_table("mammography", "recall"),
        "whitebox": quality.render_whitebox_summary,
        "cards": quality.render_card_table,
    },
}
CHARTS = {"docs/results/cards.svg": quality.draw_card_chart}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check, stale_pages = parser.parse_args().check, {}
    for page, renderers in RENDERERS_BY_PAGE.items():
        text = original = (ROOT / page).read_text()
        for name, render_content in renderers.items():
            text = fill_placeholder(text, name, render_content())
        if text != original:
            stale_pages[page] = text
    # A chart's bytes vary with matplotlib's version, so it is drawn whenever pages are written.
    if not check:
        stale_pages |= {path: f"{draw()}\n" for path, draw in CHARTS.items()}
    for page, text in stale_pages.items():
        print(f"{page} is stale: run scripts/figures.py" if check else f"Updated {page}")
        if not check:
            (ROOT / page).write_text(text)
    return int(check and bool(stale_pages))


if __name__ == "__main__":
    sys.exit(main())
