"""The critical-difference diagram of Demšar (2006)."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from distbench.report.render import canvas
from distbench.report.render.canvas import (
    GREY,
    TEXT_COLOUR,
    draw_text,
    estimate_text_width,
    truncate_label,
)


def find_cliques(ranks: Sequence[float], critical_difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run of `ranks` that do not differ.

    `ranks` is sorted. Ranks do not differ if they are less than `critical_difference` apart.
    """
    runs: list[tuple[int, int]] = []
    for first, rank in enumerate(ranks):
        last = sum(other - rank < critical_difference for other in ranks) - 1
        if last > (runs[-1][1] if runs else 0) and last > first:
            runs.append((first, last))
    return runs


@canvas.as_svg
def draw_rank_diagram(
    titles: canvas.Titles,
    ranks: Mapping[str, float],
    colours: Sequence[str],
    critical_difference: float,
) -> Axes:
    """Draw `ranks` (learner → mean rank, best first), with a bar joining each clique."""
    learner_count, values, left_count = len(ranks), list(ranks.values()), math.ceil(len(ranks) / 2)
    labels = [f"{truncate_label(name)} ({rank:.2f})" for name, rank in ranks.items()]
    left, right = (
        44 + max(map(estimate_text_width, side))
        for side in (labels[:left_count], labels[left_count:])
    )
    bars = find_cliques(values, critical_difference)
    axis_y = 40 + 10 * len(bars) + 22 * left_count
    axes = canvas.create_axes(titles, axis_y + 128, left=left, right=right)
    # The y data coordinate is in points from the figure's lower edge.
    axes.set(xlim=(1, learner_count), ylim=axes.bbox.intervaly)
    axes.set_axis_off()

    end, ticks = (
        min(1 + critical_difference, learner_count),
        range(1, learner_count + 1, math.ceil(learner_count / 20)),
    )
    axes.plot([1, 1, end, end], [axis_y + offset for offset in (34, 40, 40, 34)], color=TEXT_COLOUR)
    overflow_note = ", wider than the whole axis" if critical_difference > learner_count - 1 else ""
    draw_text(
        axes, left, axis_y + 53, f"Critical difference {critical_difference:.2f}{overflow_note}"
    )
    axes.plot(
        [*ticks, learner_count],
        [axis_y] * (len(ticks) + 1),
        color=TEXT_COLOUR,
        lw=1,
        marker=2,
        ms=5,
    )
    for tick in ticks:
        x, y = axes.transData.transform((tick, axis_y + 15))
        draw_text(axes, x, y, str(tick), "center", color=GREY)
    draw_text(axes, left - 16, axis_y + 15, "← better", "right", color=GREY)

    overhang = 12 * (learner_count - 1) / axes.bbox.width
    for index, (rank, colour) in enumerate(zip(values, colours, strict=True)):
        y = 30 + 22 * (left_count - 1 - min(index, learner_count - 1 - index))
        x, side = (left - 18, "right") if index < left_count else (axes.bbox.x1 + 18, "left")
        draw_text(axes, x, y, labels[index], side, color=colour)
        edge = 1 - overhang if index < left_count else learner_count + overhang
        axes.plot([rank, rank, edge], [axis_y, y, y], "o-", c=colour, lw=1, ms=5, markevery=[0])
    for index, (first, last) in enumerate(bars):
        ends = [values[first] - overhang / 4, values[last] + overhang / 4]
        axes.plot(
            ends, [axis_y - 16 - 10 * index] * 2, color=TEXT_COLOUR, lw=4, solid_capstyle="round"
        )
    return axes
