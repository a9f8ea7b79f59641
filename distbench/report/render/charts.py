"""The chart types that all reports share. Series are labelled directly, without a legend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from distbench.report.render import canvas
from distbench.report.render.canvas import (
    Titles,
    as_svg,
    create_axes,
    draw_text,
    estimate_text_width,
    set_axis_range,
    truncate_label,
)

_LINE_HEIGHT = 16


@dataclass(frozen=True)
class ChartSeries:
    """A named series of (x, y) points."""

    name: str
    colour: str
    points: Sequence[tuple[float, float]]  # a NaN leaves a gap
    dashed: bool = False


@dataclass(frozen=True)
class DotPlotRow:
    """One row of a dot plot: `value` with an interval, or with `other` as a hollow marker."""

    name: str
    value: float
    text: str
    colour: str = canvas.BLUE
    low: float = math.nan
    high: float = math.nan
    other: float = math.nan


@as_svg
def draw_line_chart(
    titles: Titles,
    x_label: str,
    y_label: str,
    tick_labels: list[str],
    lines: list[ChartSeries],
    include_zero: bool = False,
    as_percent: bool = True,
) -> Axes:
    """Draw `lines` over x = 0, 1, 2... (labelled by `tick_labels`), each named at the right.

    With `include_zero`, the y axis includes 0.
    """
    margin = 44 + max(estimate_text_width(truncate_label(line.name)) for line in lines)
    axes = create_axes(titles, 300 + _LINE_HEIGHT * len(lines), x_label, y_label, right=margin)
    tick_stride = math.ceil(
        sum(estimate_text_width(tick_label) + 20 for tick_label in tick_labels) / axes.bbox.width
    )
    axes.set_xticks(range(0, len(tick_labels), tick_stride), tick_labels[::tick_stride])
    axes.set_xlim(-0.3, len(tick_labels) - 0.7)
    values = [value for line in lines for _, value in line.points]
    set_axis_range(axes.yaxis, [0, *values] if include_zero else values, as_percent)
    line_ends = []
    for line in reversed(lines):  # so that the first line is drawn on top
        axes.plot(*np.transpose(line.points), "o--" if line.dashed else "o-", c=line.colour)
        if finite_points := [point for point in line.points if not math.isnan(point[1])]:
            x0, y0 = axes.transData.transform(finite_points[-1])
            line_ends.append((x0, y0, line))
    line_ends.sort(key=lambda end: end[1])
    # Labels keep their order and stay near their line ends, at least _LINE_HEIGHT apart.
    _, bottom, right, top = axes.bbox.extents
    offsets = _LINE_HEIGHT * np.arange(len(line_ends))
    stack_origins = [end[1] for end in line_ends] - offsets
    stack_origins = (
        np.maximum.accumulate(stack_origins) + np.minimum.accumulate(stack_origins[::-1])[::-1]
    ) / 2
    label_heights = offsets + stack_origins.clip(bottom, top - offsets.max(initial=0))
    for (x0, y0, line), label_y in zip(line_ends, label_heights, strict=True):
        axes.plot(
            [x0, right, right + 22], [y0, y0, label_y], ":", c=line.colour, lw=0.8, transform=None
        )
        draw_text(axes, right + 26, label_y, truncate_label(line.name), color=line.colour)
    return axes


@as_svg
def draw_scatter_chart(
    titles: Titles,
    x_label: str,
    y_label: str,
    markers: list[ChartSeries],
    paths: list[ChartSeries],
    levels: list[ChartSeries],
) -> Axes:
    """Draw rates against sizes on a logarithmic x axis.

    `markers` are single labelled points, `paths` are solid lines, and `levels` are dashed
    horizontal lines.
    """
    axes = create_axes(titles, 480, x_label, y_label)
    points = np.array([point for series in (*markers, *paths) for point in series.points])
    axes.set(xscale="log", xlim=(points[:, 0].min() / 1.5, points[:, 0].max() * 2))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:,g}")
    set_axis_range(axes.yaxis, [*points[:, 1], *(level.points[0][1] for level in levels)])
    sizes, rates = points[: len(markers)].T
    axes.scatter(sizes, rates, 11**2, [marker.colour for marker in markers], zorder=3)
    to_pixels = axes.transData.transform
    occupied_boxes = [*np.hstack([to_pixels(points) - 6, to_pixels(points) + 6])]
    for path in paths:
        axes.plot(*np.transpose(path.points), "o-", c=path.colour, ms=4)
    for level in levels:
        axes.axhline(level.points[0][1], ls="--", c=level.colour)
        _, y0 = to_pixels(level.points[0])
        occupied_boxes.append((0, y0 - 1, canvas.WIDTH, y0 + 1))
    # Marker labels are positioned first, so they get the nearest free positions.
    for series in (*markers, *paths, *levels):
        x0, y0 = to_pixels(series.points[-1])
        x0 = axes.bbox.x0 if series.dashed else x0
        occupied_boxes.append(
            _find_label_box(
                axes, x0, y0, estimate_text_width(series.name), np.array(occupied_boxes)
            )
        )
        left, middle, right, _ = np.add(occupied_boxes[-1], (2, 7, -2, 0))
        edge, alignment = (left, "left") if left >= x0 else (right, "right")
        draw_text(axes, edge, middle, series.name, alignment, color=series.colour)
        if abs(middle - y0) > 12:
            axes.plot([x0, edge], [y0, middle], c=series.colour, lw=0.7, transform=None)
    return axes


def _find_label_box(
    axes: Axes, x: float, y: float, width: float, occupied_boxes: np.ndarray
) -> np.ndarray:
    """Return the label box (left, bottom, right, top) for the point (`x`, `y`), in pixels.

    It prefers boxes inside `axes`, then fewest overlaps with `occupied_boxes`, then the nearest.
    """
    # Candidates are ordered by distance, alternating above and below, right and left.
    y_offsets = np.r_[0, np.outer(range(10, 150, 8), [1, -1]).ravel()]
    x_offsets = 8 + abs(y_offsets) / 4
    lefts = np.c_[x + x_offsets, x - x_offsets - width].ravel()
    bottoms = y - 7 + y_offsets.repeat(2)
    lower_left = np.c_[lefts, bottoms]
    upper_right = np.add(lower_left, (width, 14))

    upper_limit = np.add(axes.bbox.max, (8, 18))
    is_inside = ((lower_left >= axes.bbox.min) & (upper_right <= upper_limit)).all(axis=1)
    starts_before_end = lower_left[:, None] < occupied_boxes[:, 2:]
    ends_after_start = upper_right[:, None] > occupied_boxes[:, :2]
    overlap_counts = (starts_before_end & ends_after_start).all(axis=2).sum(axis=1)
    best_index = np.lexsort([overlap_counts, ~is_inside])[0]
    return np.c_[lower_left, upper_right][best_index]


@as_svg
def draw_dot_plot(
    titles: Titles, x_label: str, rows: Sequence[DotPlotRow], reference_lines: Sequence[float] = ()
) -> Axes:
    """Draw one labelled dot per item of `rows`, and a dashed line at each of `reference_lines`.

    Without `reference_lines`, the x axis is formatted as percentages.
    """
    left = 36 + max(estimate_text_width(truncate_label(row.name)) for row in rows)
    right = 40 + max(estimate_text_width(row.text) for row in rows)
    axes = create_axes(
        titles,
        canvas.TOP_MARGIN + 24 * len(rows) + canvas.BOTTOM_MARGIN,
        x_label,
        left=left,
        right=right,
    )
    axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
    positions, colours = np.arange(len(rows)), [row.colour for row in rows]
    value, low, high, other = np.array(
        [(row.value, row.low, row.high, row.other) for row in rows], float
    ).T
    axes.hlines(positions, np.fmin(low, other), np.fmax(high, value), colours, lw=2)
    axes.scatter(other, positions, 9**2, "white", edgecolors=colours, lw=1.5, zorder=3)
    axes.scatter(value, positions, 9**2, colours, lw=1.5, zorder=3)
    set_axis_range(
        axes.xaxis, [*value, *low, *high, *other, *reference_lines], as_percent=not reference_lines
    )
    for reference_line in reference_lines:
        axes.axvline(reference_line, ls="--", c=canvas.TEXT_COLOUR, lw=1)
    for row, label_y in zip(rows, axes.bbox.y1 - 24 * (positions + 0.5), strict=True):
        draw_text(axes, left - 16, label_y, truncate_label(row.name), "right")
        draw_text(axes, canvas.WIDTH - 20, label_y, row.text, "right", color=canvas.GREY)
    return axes
