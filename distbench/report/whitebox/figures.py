"""The plots of the whitebox study."""

import pandas as pd
from matplotlib.axes import Axes

from distbench.report.render import canvas
from distbench.report.render.blocks import Block, Figure
from distbench.report.render.canvas import (
    BLUE,
    GREY,
    ORANGE,
    as_svg,
    create_axes,
    draw_text,
    set_axis_range,
    truncate_label,
)
from distbench.report.render.charts import DotPlotRow, draw_dot_plot
from distbench.report.whitebox.summary import format_ratio_interval
from distbench.tracking.run_directory import make_model_stem

_RATIO_FIGURES = {
    "retention_pct": ("retention", "Retention: the model's Gini as a share of the ceiling's"),
    "floor_ratio_pct": ("floor-ratio", "Floor ratio: the model's Gini as a share of the floor's"),
}
_MAX_AXIS_LABELS = 40  # per row of labels below the axis
# Limits the y range, in tie band widths: one poor configuration would otherwise compress the band
# to a line.
_MAX_TIE_BANDS = 10


def format_run_name(run: pd.Series) -> str:
    return f"{run['dataset']}, seed {run['seed']}"


def get_grid_axes(curve: pd.DataFrame) -> dict[str, str]:
    """Return the hyperparameter columns of the selection `curve`, mapped to their labels."""
    shape = {"trees": "trees", "depth": "depth"}
    return {"alpha": "α"} | (
        shape if "trees" in curve else {"max_lines": "lines", "pairs": "pairs"}
    )


def plot_ratios(results: pd.DataFrame) -> list[Block]:
    """Plot each run's retention and floor ratio, with their intervals."""
    figures: list[Block] = []
    for ratio, (name, title) in _RATIO_FIGURES.items():
        rows = [
            DotPlotRow(
                format_run_name(run),
                run[ratio],
                format_ratio_interval(run, ratio),
                BLUE,
                *run[[f"{ratio}_low", f"{ratio}_high"]],
            )
            for _, run in results.dropna(subset=[ratio]).iterrows()
        ]
        if rows:
            titles = title, "On the Report rows, with 95% intervals. The dashed line is parity."
            figures.append(
                Figure(name, draw_dot_plot(titles, "Percent", rows, reference_lines=[100]))
            )
    return figures


def plot_selection_curve(run: pd.Series, curve: pd.DataFrame, tie_se: float) -> Figure:
    """Plot each configuration's Gini, and the band within `tie_se` standard errors of the best."""
    order = dict.fromkeys(get_grid_axes(curve), True) | {"alpha": False, "monotone": False}
    curve = curve.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
    best = curve["select_gini"].max()
    tie_thresholds = best - tie_se * curve["gap_se"].fillna(0)
    y_min = curve["select_gini"].min()
    if band_width := best - tie_thresholds.median():
        y_min = max(y_min, best - _MAX_TIE_BANDS * band_width)
    caption = (
        "The curve ranks configurations; it does not describe the shipped model, which is refitted "
        "on Fit and Select together."
    )
    if tie_se:
        caption += (
            " The band's width varies because each configuration has its own standard error of "
            "the paired difference from the best."
        )
    chart = _draw_selection_chart(
        run, curve.assign(tie_threshold=tie_thresholds), min(y_min, tie_thresholds.min())
    )
    return Figure(make_model_stem(run["dataset"], "selection-curve"), chart, caption)


@as_svg
def _draw_selection_chart(run: pd.Series, curve: pd.DataFrame, y_min: float) -> Axes:
    """Draw the sorted `curve`, whose `tie_threshold` column is the lower edge of the tie band."""
    gini = curve["select_gini"]
    best_gini = gini.max()
    subtitle = "The highest Gini wins."
    if (curve["tie_threshold"] < best_gini).any():
        simpler = "fewer trees, less depth" if "trees" in curve else "fewer lines, no pairs"
        subtitle = f"Filled: in the tie band (shaded). Of those, α = 1 wins, then {simpler}."
    title = f"Selection curve: {truncate_label(format_run_name(run))}"
    y_label = "Gini, cross-validated" if run.get("selection") == "nested" else "Gini on Select"
    axes = create_axes((title, subtitle), 430, y_label=y_label)
    axes.set(xlim=(-0.7, len(curve) - 0.3), xticks=[])
    set_axis_range(axes.yaxis, [y_min, best_gini + (best_gini - y_min) / 12], as_percent=False)

    step_edges = [index - 0.5 for index in range(len(curve) + 1)]
    axes.stairs(
        curve["tie_threshold"], step_edges, baseline=best_gini, fill=True, color=canvas.LIGHT_BLUE
    )
    is_below_axis = gini < axes.get_ylim()[0]
    marker_size = min(8, axes.bbox.width / len(curve))
    untied_gini = gini[~curve["tied"] & ~is_below_axis]
    axes.plot(untied_gini, "o", ms=marker_size, color=GREY, mfc="white", mew=1.5)
    axes.plot(gini[curve["tied"]], "o", ms=marker_size, color=BLUE)
    axes.plot(gini[curve["selected"]], "o", ms=14, color=ORANGE)
    # Configurations below the y range are drawn at 2% of the height of the axes.
    clipped_heights = pd.Series(0.02, index=gini.index[is_below_axis])
    axes.plot(clipped_heights, "v", ms=5, color=GREY, transform=axes.get_xaxis_transform())
    legend = "▼ lies below the axis" if is_below_axis.any() else ""
    draw_text(axes, axes.bbox.x1, 385, legend, "right", color=GREY)
    for index in curve.index[curve["selected"]]:
        x, y = axes.transData.transform((index, best_gini))
        draw_text(axes, x, y + 16, "selected", "center", color=ORANGE, weight="bold")
    _draw_grid_labels(axes, curve)
    return axes


def _draw_grid_labels(axes: Axes, curve: pd.DataFrame) -> None:
    """Draw a row of labels per hyperparameter below `axes`, centred on each run of equal values."""
    grid_axes = get_grid_axes(curve)
    columns = list(grid_axes)
    best_gini = curve["select_gini"].max()
    for level, (column, label) in enumerate(grid_axes.items()):
        index_groups = curve.groupby(columns[: level + 1], sort=False).indices.values()
        if len(index_groups) > _MAX_AXIS_LABELS:
            break
        y = 13 + 15 * level
        draw_text(axes, axes.bbox.x0 - 8, y, label, "right", color=GREY)
        for indices in index_groups:
            x, _ = axes.transData.transform((indices.mean(), best_gini))
            value = curve.at[indices[0], column]
            text = "+" * int(value) if column == "pairs" else f"{value:g}"
            draw_text(axes, x, y, text, "center", size=12)
            if level == 0 and indices[0]:
                axes.axvline(indices[0] - 0.5, ymin=-0.18, color=GREY, lw=0.5)


def plot_calibration(run: pd.Series, bands: pd.DataFrame) -> Figure:
    """Plot the observed against the predicted rate of each of the risk `bands`."""
    return Figure(
        make_model_stem(run["dataset"], "calibration"), _draw_calibration_chart(run, bands)
    )


@as_svg
def _draw_calibration_chart(run: pd.Series, bands: pd.DataFrame) -> Axes:
    titles = (
        f"Calibration: {truncate_label(format_run_name(run))}",
        "A point for each risk band, on the Report rows. The dashed line is perfect calibration.",
    )
    axes = create_axes(titles, 400, "Predicted rate", "Observed rate")
    points = bands[["predicted", "observed"]].dropna().to_numpy()
    for axis in (axes.xaxis, axes.yaxis):
        set_axis_range(axis, [0, *points.flat])
    axes.axline((0, 0), slope=1, ls="--", color=GREY)
    axes.plot(*points.T, "o-", color=BLUE, ms=8)
    return axes
