"""An evaluation as text, as JSON and as a page."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...edge.wheels.config import CLASS_MASKS, WHEELS
from ...firmware_interface.errors import printable
from ..reports.page import Banner, Lines, Section, Table, Text, write_page
from .columns import MEANINGS, OF_ALARMS, OF_SPEED, Metric
from .curves import ScoreCurves
from .findings import ALL, CLEAN, DetectorResults, Evaluation

LISTED_FALSE_ALARMS = 10
WIDTH = 110
CLASS_NAMES = ["+".join(name for bit, name in enumerate(WHEELS) if mask >> bit & 1) or "none" for mask in CLASS_MASKS]
Figures = dict[str, dict[str, Any]]  # by kind


def _figures(findings: DetectorResults, curves: Mapping[str, ScoreCurves]) -> Figures:
    figures = {}
    for kind, score in findings.scores.items():
        areas = {name: getattr(curves.get(kind), name, None) for name in ("roc_area", "pr_area")}
        figures[kind] = score.figures(wheels=findings.gives_speed) | areas
    return figures


def _plain_figures(findings: DetectorResults) -> Figures:
    return {kind: score.figures(wheels=False) for kind, score in findings.plain_scores.items()}


def _confusion(findings: DetectorResults) -> np.ndarray:
    kinds = [ALL] if ALL in findings.scores else [kind for kind in findings.scores if kind != CLEAN]
    return sum((findings.scores[kind].confusion for kind in kinds), np.zeros((16, 16), int))


def to_json(evaluation: Evaluation) -> dict[str, Any]:
    detectors = {}
    for name, findings in evaluation.detectors.items():
        record: dict[str, Any] = {"kinds": _figures(findings, findings.curves())}
        if findings.plain_rule:
            record["baseline"] = {"rule": findings.plain_rule, "kinds": _plain_figures(findings)}
        if (confusion := _confusion(findings)).any():
            record["confusion"] = {"classes": CLASS_NAMES, "rows_by_true_class": confusion.tolist()}
        if findings.threshold is not None:
            record["threshold"] = float(np.nan_to_num(findings.threshold))
        if CLEAN in findings.scores:
            record["clean_alarms"] = [{"driving": where} | event._asdict() for where, event in findings.false_alarms]
        detectors[name] = record
    return {
        "driving": evaluation.driving,
        "labelling_rule": " ".join(evaluation.rules),
        "notes": evaluation.notes,
        "detectors": detectors,
    }


def _table(title: str, figures: Figures, columns: Sequence[Metric], note: str = "", caught: bool = True) -> Table:
    shown = [column for column in columns if any(row.get(column.figure) is not None for row in figures.values())]
    rows = [
        [kind, *[f"{row['caught']}/{row['attacks']}"] * caught, *(each.cell(row.get(each.figure)) for each in shown)]
        for kind, row in figures.items()
    ]
    return Table(title, ["kind", *["caught"] * caught, *(column.heading for column in shown)], rows, note, MEANINGS)


def _tables(name: str, findings: DetectorResults, curves: Mapping[str, ScoreCurves]) -> Iterator[Table | Text]:
    figures, plain = _figures(findings, curves), _plain_figures(findings)
    if clean := figures.pop(CLEAN, None):
        lines = [
            f"{clean['false_alarms']} false alarms in {60 * clean['clean_hours']:.1f} minutes "
            f"({clean['false_alarms_per_hour'] or 0:.2f} an hour)"
        ]
        if clean.get("clean_flagged_share") is not None:
            lines[0] += f", {clean['clean_flagged_share']:.3%} of rows with a wheel left out"
        if clean.get("squared_error_kph2") is not None:
            lines[0] += f", squared speed error {clean['squared_error_kph2']:.3f} (km/h)^2"
        listed = findings.false_alarms[:LISTED_FALSE_ALARMS]
        lines += [f"  {where} at {event.time:.2f}: {event.reason}" for where, event in listed]
        if CLEAN in plain:
            lines.append(f"The plain rule raises {plain.pop(CLEAN)['false_alarms']}.")
        yield Text(f"{name}: unforged driving", "\n".join(lines))
    if figures:
        for kind, row in figures.items():
            row["plain_f1"] = plain[kind]["f1"] if kind in plain else None
        threshold = "" if findings.threshold is None else f", alarm above {findings.threshold:.6g}"
        yield _table(f"{name}: alarms by kind of attack{threshold}", figures, OF_ALARMS)
        if plain:
            yield _table(f"{name}: a plain rule on the same steps", plain, OF_ALARMS, findings.plain_rule)
        if findings.gives_speed:
            yield _table(f"{name}: flags and speed", figures, OF_SPEED, caught=False)
    if (confusion := _confusion(findings)).any():
        used = np.flatnonzero(confusion.any(0) | confusion.any(1))
        rows = [
            [f"{true} {CLASS_NAMES[true]}", *(str(count or ".") for count in confusion[true, used])] for true in used
        ]
        yield Table(f"{name}: rows by true class (down) and class given (across)", ["forged", *map(str, used)], rows)


def aligned(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A plain table: the first column to the left, the others to the right."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ")


def to_text(evaluation: Evaluation) -> str:
    parts, headings = [f"Evaluated on {evaluation.driving}."], set[str]()
    for name, findings in evaluation.detectors.items():
        for part in _tables(name, findings, findings.curves()):
            if isinstance(part, Text):
                parts.append(f"{part.title}\n{part.text}")
                continue
            headings.update(part.header)
            parts.append(
                "\n".join(filter(None, (part.title, _wrapped(part.note), aligned(part.header, list(part.rows)))))
            )
    parts.append("\n".join(f"{heading}: {text}" for heading, text in MEANINGS.items() if heading in headings))
    parts += [textwrap.fill(" ".join(evaluation.rules), WIDTH), "\n".join(map(_wrapped, evaluation.notes))]
    return printable("\n\n".join(filter(None, parts)))


def _plots(name: str, curves: Mapping[str, ScoreCurves]) -> Iterator[Lines]:
    yield Lines(
        f"{name}: ROC",
        "share of other steps above the threshold",
        "recall",
        {kind: (each.false_rates, each.recalls) for kind, each in curves.items()},
        "Each curve follows the raw score through every threshold. Nearer the top left is better.",
    )
    yield Lines(
        f"{name}: Precision and recall",
        "recall",
        "precision",
        {kind: (each.recalls, each.precisions) for kind, each in curves.items()},
        "Nearer the top right is better.",
    )


def write_report(path: Path, evaluation: Evaluation) -> None:
    sections: list[Section] = (
        [Banner("warn", "Not everything was scored", "\n".join(evaluation.notes))] if evaluation.notes else []
    )
    overall = {}
    for name, findings in evaluation.detectors.items():
        curves = findings.curves()
        sections += _tables(name, findings, curves)
        if ALL in curves:
            overall[name] = curves.pop(ALL)
        sections += _plots(name, curves) if curves else ()
    sections += _plots("All attacks", overall) if overall else ()
    sections += [Text("Driving", evaluation.driving), Text("Rules", " ".join(evaluation.rules))]
    write_page(path, textwrap.shorten(f"Evaluation on {evaluation.driving}", 150, placeholder=" ..."), sections)
