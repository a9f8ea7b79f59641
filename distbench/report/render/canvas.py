"""The shared matplotlib style and helpers, and chart export as inline SVG or PDF."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from io import BytesIO, StringIO
from itertools import cycle
from typing import Any
from unicodedata import east_asian_width
from zlib import crc32

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from distbench.report.formatting import replace_control_characters

TEXT_COLOUR, GREY, BLUE, ORANGE, LIGHT_BLUE = "#1f2733", "#5d6878", "#1f5fbf", "#d9660b", "#d9e6fa"
_PALETTE = (
    *(BLUE, ORANGE, "#12855b", "#c2306c", "#7a4cc2", "#0a8fa8"),
    *("#8f5a2b", "#6f8a00", "#d12f24", "#23367a", "#b08300", "#b85fc0"),
)
# Sizes are in points, which the page renders as pixels.
WIDTH, TOP_MARGIN, BOTTOM_MARGIN = 880, 72, 60
PDF_CREATOR = "distbench"
_STYLE = {
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    # Bundled with matplotlib, so text metrics are the same on every machine.
    "font.family": "DejaVu Sans",
    "font.size": 13,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
}
# Matches only inside a tag. User text is XML-escaped, so it is never modified.
_IN_TAG = "(?=[^<>]*>)"
# The XML prologue, metadata, unreferenced ids, and clip paths that would cut a marker on the edge
# of the axes.
_UNUSED_MARKUP = (
    rf'(?s)\A.*?(?=<svg)|<metadata>.*?</metadata>|((?<=<g) id| clip-path)="[^"<>]*"{_IN_TAG}'
)

type Titles = tuple[str, str]


def assign_palette(names: Iterable[Any]) -> dict[Any, str]:
    """Map each of `names` to a colour, cycling through the palette."""
    return dict(zip(names, cycle(_PALETTE)))


def truncate_label(name: str) -> str:
    """Elide the middle of `name` until it fits 290 points, so two labels fit beside a chart."""
    candidates = (f"{name[: length - 1]}…{name[-length:]}" for length in range(20, 0, -1))
    return next(text for text in (name, *candidates) if estimate_text_width(text) <= 290)


def estimate_text_width(text: str) -> float:
    """Return an upper estimate of the width of `text` in points: the browser chooses the font."""
    return sum(
        13 if east_asian_width(character) in "WF" else 9.4 if character.isupper() else 7.2
        for character in text
    )


class Svg(str):
    """The SVG markup of a chart. `draw` redraws the chart, for export as PDF."""

    draw: Callable[[], Axes]

    def to_pdf(self) -> bytes:
        """Redraw the chart and return it as a PDF without a creation date."""
        from matplotlib.backends.backend_pdf import FigureCanvasPdf

        with _use_chart_style(), BytesIO() as buffer:
            figure = self.draw().figure
            for artist in figure.findobj():
                # As in the SVG, leader lines extend to labels outside the axes.
                artist.set_clip_on(False)
            metadata = {"Title": figure.texts[0].get_text(), "Creator": PDF_CREATOR}
            FigureCanvasPdf(figure.figure).print_pdf(
                buffer, metadata=metadata | {"CreationDate": None}
            )
            return buffer.getvalue()


@contextmanager
def _use_chart_style() -> Iterator[None]:
    """Apply the chart style, ignoring the user's matplotlibrc."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        yield


def as_svg[**P](draw: Callable[P, Axes]) -> Callable[P, Svg]:
    """Decorate `draw`, which returns axes from `create_axes`, to return the chart as `Svg`."""

    @wraps(draw)
    def render_svg(*args: P.args, **kwargs: P.kwargs) -> Svg:
        with _use_chart_style(), StringIO() as buffer:
            figure = draw(*args, **kwargs).figure
            metadata = {"Title": figure.texts[0].get_text(), "Date": None}
            FigureCanvasSVG(figure.figure).print_svg(buffer, metadata=metadata)
            svg = re.sub(_UNUSED_MARKUP, "", buffer.getvalue()).replace("<svg ", '<svg role="img" ')
        svg = re.sub(f"'DejaVu Sans'{_IN_TAG}", "Helvetica, Arial, sans-serif", svg)
        # Prefix ids with a checksum, because all charts of a page share one id namespace.
        svg = re.sub(f'( id="|href="#){_IN_TAG}', rf"\1c{crc32(svg.encode()):x}", svg)
        chart = Svg(svg.strip())
        chart.draw = partial(draw, *args, **kwargs)
        return chart

    return render_svg


def create_axes(
    titles: Titles,
    height: float,
    x_label: str = "",
    y_label: str = "",
    left: float = 76,
    right: float = 28,
) -> Axes:
    """Create a figure with `titles` (title, subtitle), and return its axes.

    `height` and the margins `left` and `right` are in points. Margins are fixed, because automatic
    layout would draw the figure twice.
    """
    figure = Figure((WIDTH / 72, height / 72), dpi=72)
    size = (WIDTH - left - right) / WIDTH, (height - TOP_MARGIN - BOTTOM_MARGIN) / height
    axes = figure.add_axes((left / WIDTH, BOTTOM_MARGIN / height, *size), frameon=False)
    draw_text(axes, 20, height - 24, titles[0], size=16, weight="bold")
    draw_text(axes, 20, height - 45, titles[1], color=GREY)
    axes.tick_params(bottom=False, left=False, labelcolor=GREY)
    draw_text(axes, (left + WIDTH - right) / 2, 22, x_label, "center", color=GREY)
    figure.supylabel(y_label, x=14 / WIDTH, size=13, color=GREY)
    return axes


def set_axis_range(axis: Axis, values: list[float], as_percent: bool = True) -> None:
    """Set the ticks and limits of `axis` to round numbers that enclose `values`."""
    factor, suffix = (100, "%") if as_percent else (1, "")
    low, high = np.nanmin(values) * factor, np.nanmax(values) * factor
    if high - low < 1e-9:
        high += 1
    locator = MaxNLocator(7, steps=[1, 2, 5, 10])
    ticks = np.array(locator.tick_values(low, high))
    axis.set_ticks(ticks / factor, [f"{round(tick, 12):z,.12g}{suffix}" for tick in ticks])
    limit_name = "xlim" if axis is axis.axes.xaxis else "ylim"
    axis.axes.set(**{limit_name: ticks[[0, -1]] / factor})


def draw_text(
    axes: Axes, x: float, y: float, text: str, ha: str = "left", **text_properties: Any
) -> None:
    """Draw `text` on one line at (`x`, `y`), in points from the figure's lower left corner.

    `y` is the vertical centre of the line, and `ha` the horizontal alignment at `x`.
    """
    line = replace_control_characters(text).replace("\n", " ")
    axes.figure.text(x, y - 4.5, line, ha=ha, transform=None, **text_properties)
