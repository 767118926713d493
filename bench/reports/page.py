"""One self-contained HTML page of tables, text and plots. It works offline, and every name in it stays text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from ...firmware_interface.files import replacing

DATA = Path(__file__).parent / "data"
# The browser itself then refuses any request that the page might make.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
PLOT_MARK = '<div class="plot"'
HISTOGRAM_BINS = 60
ROWS_IN_VIEW = 10


class Section(Protocol):
    def html(self) -> str: ...


class Hyperlink(NamedTuple):
    """A table cell that opens a file, whose path is relative to the page."""

    text: str
    path: str


class ZoomCell(NamedTuple):
    """A table cell that makes a click on its row zoom the page's drive plot to a span of the time axis."""

    text: str
    start_s: float
    end_s: float


class Tag(NamedTuple):
    """A word in colour. The style sheet knows the event kinds, and `ok`, `pass` and `fail`."""

    text: str
    style: str


class Points(NamedTuple):
    """A table cell with a list of sentences."""

    texts: tuple[str, ...]


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case Hyperlink(text, path):
            return f'<a href="{quote(path, errors="surrogateescape")}">{escape(text)}</a>'
        case ZoomCell(text, start_s, end_s):
            return f'<button data-start="{start_s:.6f}" data-end="{end_s:.6f}">{escape(text)}</button>'
        case Tag(text, style):
            return f'<span class="tag {escape(style)}">{escape(text)}</span>'
        case Points(texts):
            return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>" if texts else ""
        case list():
            return " ".join(map(_cell, value))
        case float() | np.floating():
            return f"{value:.6g}" if abs(float(value)) < 1e5 else f"{value:.1f}"
    return escape(str(value))


def _section(title: str, body: str, note: str = "") -> str:
    below = f'<p class="note">{escape(note)}</p>' if note else ""
    return f"<section><h2>{escape(title)}</h2>{body}{below}</section>\n"


def plot_html(title: str, draw: str, figure: Mapping[str, Any], note: str = "") -> str:
    """A section that the function named `draw` in report.js fills in from `figure`."""
    content = json.dumps(figure, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    plot = f'{PLOT_MARK} data-draw="{draw}"></div><script type="application/json">{content}</script>'
    return _section(title, plot, note)


def plot_text(text: str) -> str:
    """Plotly reads tags and entities in its labels."""
    return escape(str(text), quote=False)


def _points(values: ArrayLike) -> list[float | None]:
    array = np.asarray(values, dtype=float)
    return [value if finite else None for value, finite in zip(array.tolist(), np.isfinite(array))]


def _axis(label: str, **more: object) -> dict[str, object]:
    return {"title": {"text": plot_text(label)}, **more}


def _plain_plot(
    title: str, traces: object, layout: object, note: str, limited_axis: str, limit: tuple[str, float] | None
) -> str:
    line = {"axis": limited_axis, "name": plot_text(limit[0]), "at": float(limit[1])} if limit else None
    return plot_html(title, "plain", {"traces": traces, "layout": layout, "limit": line}, note)


@dataclass(frozen=True)
class Text:
    title: str
    text: str

    def html(self) -> str:
        return _section(self.title, f'<p class="text">{escape(self.text)}</p>')


@dataclass(frozen=True)
class KeyFigures:
    """The few numbers that a reader wants first, by label."""

    values: Mapping[str, object]

    def html(self) -> str:
        cards = (f"<div><dt>{escape(label)}</dt><dd>{_cell(value)}</dd></div>" for label, value in self.values.items())
        return f"<dl>{''.join(cards)}</dl>\n"


@dataclass(frozen=True)
class Banner:
    """The result that a reader must not miss. `style` is `pass`, `fail`, or `warn` for one that is neither."""

    style: str
    headline: str
    text: str = ""

    def html(self) -> str:
        below = f'<p class="text">{escape(self.text)}</p>' if self.text else ""
        return f'<section class="banner {escape(self.style)}"><h2>{escape(self.headline)}</h2>{below}</section>\n'


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    note: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)  # by header; those that the table has are explained
    stacked: bool = False  # on a phone each row becomes a card, so that no column is out of sight

    def html(self) -> str:
        meanings = {name: escape(self.meanings[name]) for name in self.header if name in self.meanings}
        head = "".join(
            f'<th><abbr title="{meanings[name]}">{_cell(name)}</abbr></th>'
            if name in meanings
            else f"<th>{_cell(name)}</th>"
            for name in self.header
        )
        starts = [f'<td data-label="{escape(name)}">' for name in self.header] if self.stacked else repeat("<td>")
        lines = [
            f"<tr>{''.join(f'{td}{_cell(cell)}</td>' for td, cell in zip(starts, row))}</tr>\n" for row in self.rows
        ]
        body = "".join(lines)
        table = f"<table{' class=stacked' * self.stacked}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        table = f'<div class="scroll">{table}</div>'
        if meanings:  # also spelt out, as a phone and a printout show no tooltip
            items = "".join(f"<li><em>{escape(name)}</em>: {text}</li>" for name, text in meanings.items())
            table += f'<ul class="note">{items}</ul>'
        # A long table scrolls, and some browsers show no bar.
        count = f"{len(lines):,} rows. " if len(lines) > ROWS_IN_VIEW else ""
        return _section(self.title, table if body else "<p>None.</p>", count + self.note)


@dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]
    note: str = ""
    limit: tuple[str, float] | None = None  # the label and height of a line across the plot

    def html(self) -> str:
        traces = [
            {
                "name": plot_text(name),
                "x": _points(xs),
                "y": _points(ys),
                "mode": "lines" if np.size(xs) > 50 else "lines+markers",
            }
            for name, (xs, ys) in self.series.items()
        ]
        layout = {"xaxis": _axis(self.x_label), "yaxis": _axis(self.y_label)}
        return _plain_plot(self.title, traces, layout, self.note, "y", self.limit)


@dataclass(frozen=True)
class Histogram:
    """Binned here, so that the page does not grow with the number of values."""

    title: str
    x_label: str
    series: Mapping[str, ArrayLike]
    note: str = ""
    limit: tuple[str, float] | None = None  # the label and place of an upright line, such as a budget

    def html(self) -> str:
        arrays = {name: np.asarray(values, dtype=float) for name, values in self.series.items()}
        arrays = {name: array[np.isfinite(array)] for name, array in arrays.items()}
        pooled = np.concatenate([np.empty(0), *arrays.values()])
        if not pooled.size:
            return Text(self.title, "No values.").html()
        # On even bins, one slow outlier would squeeze all other latencies into the first.
        long_tail = pooled.min() > 0 and max(pooled.max(), self.limit[1] if self.limit else 0) > 10 * np.median(pooled)
        if long_tail and pooled.max() > pooled.min():
            edges = np.geomspace(pooled.min(), pooled.max(), HISTOGRAM_BINS + 1)
        else:
            edges = np.histogram_bin_edges(pooled, HISTOGRAM_BINS)
        step = {"mode": "lines", "line": {"shape": "hv", "width": 1.5}, "fill": "tozeroy"}
        traces = [
            {"name": plot_text(name), "x": _points([edges[0], *edges]), **step}
            | {"y": _points([0, *np.histogram(array, edges)[0], 0])}
            for name, array in arrays.items()
        ]
        layout = {"xaxis": _axis(self.x_label, type="log" if long_tail else "linear"), "yaxis": _axis("count")}
        return _plain_plot(self.title, traces, layout, self.note, "x", self.limit)


def write_page(path: Path, title: str, sections: Iterable[Section]) -> None:
    """Write the whole page, or nothing. Only a page with a plot carries the plotting library."""
    head = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title><style>{(DATA / 'report.css').read_text('utf-8')}</style></head>\n"
        f"<body><header><span>canwarden</span><h1>{escape(title)}</h1></header>\n<main>"
    )
    with replacing(path, "wb") as file:
        plotted = False
        for text in chain([head], (section.html() for section in sections), ["</main>\n"]):
            plotted |= PLOT_MARK in text
            file.write(text.encode("utf-8", "replace"))
        # As text, through plotly's own function, the script would take 40 MB.
        scripts = (files("plotly") / "package_data" / "plotly.min.js", DATA / "report.js") if plotted else ()
        for script in scripts:
            file.writelines((b"<script>", script.read_bytes(), b"</script>\n"))
        file.write(b"</body></html>\n")
