"""Labels: the spans of a log that were under attack. We write a CSV, and also read those of public data sets."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from ...firmware_interface.logs.reader import read_log
from .lies import Attack

HEADER = ("start", "end", "kind", "signals", "sizes", "frames")
FLAG_GAP_S = 1.0
UNKNOWN_KIND = "attack"


class Label(NamedTuple):
    """Under attack from `start_s` to `end_s`, both included, on the log's own clock."""

    start_s: float
    end_s: float
    kind: str = UNKNOWN_KIND
    signals: tuple[str, ...] = ()  # MESSAGE.SIGNAL; empty if the source does not say


def label_of(attack: Attack) -> Label:
    return Label(attack.start_s, attack.end_s, attack.kind, attack.signals)


def labels_text(attacks: Iterable[Attack]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADER)
    for attack in attacks:
        frames = {"suppress": "dropped", "flooding": "added"}.get(attack.kind, "added" if attack.added else "replaced")
        names = " ".join(attack.signals)
        # A spreadsheet runs a cell that starts as a formula does, and names come from users' files.
        names = f" {names}" if names.startswith(tuple("=+-@")) else names
        sizes = " ".join(f"{size:.6g}" for size in attack.sizes)
        writer.writerow((f"{attack.start_s:.6f}", f"{attack.end_s:.6f}", attack.kind, names, sizes, frames))
    return text.getvalue()


def write_labels(path: Path, attacks: Iterable[Attack]) -> None:
    with replacing(path) as file:
        file.write(labels_text(attacks))


def _span(start_s: object, end_s: object, *rest: Any) -> Label:
    label = Label(float(str(start_s)), float(str(end_s)), *rest)
    if not -math.inf < label.start_s <= label.end_s < math.inf:
        raise ValueError(f"the span from {start_s} to {end_s} does not run forwards")
    return label


def _spans_of_flags(flags: Iterable[tuple[float, bool]]) -> list[Label]:
    labels: list[Label] = []
    for time_s, forged in flags:
        if forged and labels and 0 <= time_s - labels[-1].end_s <= FLAG_GAP_S:
            labels[-1] = labels[-1]._replace(end_s=time_s)
        elif forged:
            labels.append(_span(time_s, time_s))
    return labels


def _road_spans(path: Path, captures: dict[str, Any], log: Path) -> list[Label]:
    name = log.name.partition(".")[0]
    if name not in captures:
        raise CanwardenError(f"{path}: it lists no capture called {name}; give the log the name that it has there")
    if not (interval_s := captures[name]["injection_interval"]):
        raise CanwardenError(f"{path}: it gives no injection interval for {name}; write the span in a start,end CSV")
    first_s, _, _ = next(read_log(log))
    return [_span(first_s + interval_s[0], first_s + interval_s[1])]


def _parse(path: Path, lines: Iterator[str], log: Path) -> tuple[list[Label], str]:
    first = next(lines, "")
    header = [name.strip().lower() for name in next(csv.reader([first]), [])]
    if first.lstrip().startswith("{"):
        labels = _road_spans(path, json.loads(first + "".join(lines)), log)
        return labels, "ROAD's injection interval, counted from the log's first frame"
    if {"start", "end"} <= set(header):
        rows = csv.DictReader(lines, header, restval="")
        return [
            _span(row["start"], row["end"], row.get("kind") or UNKNOWN_KIND, tuple(row.get("signals", "").split()))
            for row in rows
        ], "the spans in the labels file"
    merging = f"joined into one attack where they are at most {FLAG_GAP_S:g} s apart"
    if header[:2] == ["label", "time"]:
        flags = ((float(time_ms) / 1000, int(label) != 0) for label, time_ms, *_ in filter(None, csv.reader(lines)))
        return _spans_of_flags(flags), f"SynCAN's rows with a label other than 0, {merging}"
    if header[-1:] in (["r"], ["t"]):
        records = filter(None, csv.reader(chain([first], lines)))
        flags = ((float(record[0]), record[-1].strip() == "T") for record in records)
        return _spans_of_flags(flags), f"HCRL's frames flagged T, {merging}"
    raise ValueError("its first line is of no known layout")


def read_labels(path: Path, log: Path) -> tuple[list[Label], str]:
    """The attacks on `log` in order of their start, and in words how the file was turned into spans."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            labels, source = _parse(path, iter(file), log)
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror}); check --labels") from error
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError, csv.Error) as error:
        raise CanwardenError(
            f"{path}: not a labels file ({str(error)[:80]}); give a CSV with start and end columns in seconds, "
            "an HCRL or SynCAN CSV, or ROAD's capture_metadata.json"
        ) from error
    return sorted(labels), source
