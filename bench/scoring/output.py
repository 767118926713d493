"""An evaluation as text, as JSON and as a page."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...edge.registry import DETECTORS, gives_speed
from ...edge.wheels.config import CLASS_MASKS, WHEELS
from ...firmware_interface.errors import printable
from ..reports.page import Lines, Section, Table, Text, write_page
from .evaluate import ALL, CLEAN, Evaluation, Findings

LISTED_FALSE_ALARMS = 10
CLASS_NAMES = ["+".join(name for bit, name in enumerate(WHEELS) if mask >> bit & 1) or "none" for mask in CLASS_MASKS]
# The figure, its heading, the factor and the format.
_COLUMNS = (
    ("accuracy", "accuracy %", 100, ".2f"),
    ("mean_delay_ms", "delay ms", 1, ".0f"),
    ("named_share", "named %", 100, ".0f"),
    ("roc_area", "ROC", 1, ".4f"),
    ("pr_area", "PR", 1, ".4f"),
    ("false_alarms_per_hour", "false/h", 1, ".1f"),
    ("speed_share", "speed %", 100, ".1f"),
    ("moved_rms_kph", "moved km/h", 1, ".2f"),
    ("squared_error_kph2", "squared error", 1, ".3f"),
)


def _figures(detector: str, findings: Findings) -> dict[str, dict[str, Any]]:
    figures = {}
    for kind, score in findings.scores.items():
        curves = findings.curves.get(kind)
        areas = {"roc_area": curves and curves.roc_area, "pr_area": curves and curves.pr_area}
        figures[kind] = score.figures(wheels=detector in DETECTORS and gives_speed(detector)) | areas
    return figures


def _confusion(findings: Findings) -> np.ndarray:
    kinds = [ALL] if ALL in findings.scores else [kind for kind in findings.scores if kind != CLEAN]
    return sum((findings.scores[kind].confusion for kind in kinds), np.zeros((16, 16), int))


def to_json(evaluation: Evaluation) -> dict[str, Any]:
    detectors = {}
    for name, findings in evaluation.detectors.items():
        record: dict[str, Any] = {"kinds": _figures(name, findings)}
        if (confusion := _confusion(findings)).any():
            record["confusion"] = {"classes": CLASS_NAMES, "rows_by_true_class": confusion.tolist()}
        if findings.threshold is not None:
            record["threshold"] = float(np.nan_to_num(findings.threshold))
        if CLEAN in findings.scores:
            record["clean_alarms"] = [{"driving": where} | event._asdict() for where, event in findings.false_alarms]
        detectors[name] = record
    return {"driving": evaluation.driving, "labelling_rule": " ".join(evaluation.rules), "detectors": detectors}


def _tables(name: str, findings: Findings) -> Iterator[Table | Text]:
    figures = _figures(name, findings)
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
        yield Text(f"{name}: unforged driving", "\n".join(lines))
    if figures:
        columns = [column for column in _COLUMNS if any(row.get(column[0]) is not None for row in figures.values())]
        rows = [
            [kind, f"{row['caught']}/{row['attacks']}"]
            + ["-" if row[key] is None else format(factor * row[key], style) for key, _, factor, style in columns]
            for kind, row in figures.items()
        ]
        threshold = "" if findings.threshold is None else f", alarm above {findings.threshold:.6g}"
        yield Table(f"{name}: by kind of attack{threshold}", ["kind", "caught", *(each[1] for each in columns)], rows)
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


def to_text(evaluation: Evaluation) -> str:
    parts = [f"Evaluated on {evaluation.driving}."]
    for name, findings in evaluation.detectors.items():
        for part in _tables(name, findings):
            parts.append(
                f"{part.title}\n{part.text if isinstance(part, Text) else aligned(part.header, list(part.rows))}"
            )
    text = "\n\n".join([*parts, textwrap.fill(" ".join(evaluation.rules), 110)])
    return printable(text)


def write_report(path: Path, evaluation: Evaluation) -> None:
    sections: list[Section] = [table for item in evaluation.detectors.items() for table in _tables(*item)]
    curves = {
        name if kind == ALL else f"{name}, {kind}": each
        for name, findings in evaluation.detectors.items()
        for kind, each in findings.curves.items()
        if each
    }
    if curves:
        roc = {name: (each.false_rates, each.recalls) for name, each in curves.items()}
        precision = {name: (each.recalls, each.precisions) for name, each in curves.items()}
        sections.append(Lines("ROC", "share of other steps above the threshold", "recall", roc))
        sections.append(Lines("Precision and recall", "recall", "precision", precision))
    write_page(path, f"Evaluation on {evaluation.driving}", [*sections, Text("Rules", " ".join(evaluation.rules))])
