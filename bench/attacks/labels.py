"""Labels: the spans of a log that were under attack. We write a CSV, and also read those of public data sets."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from ...firmware_interface.frames import key_text
from ...firmware_interface.logs.reader import read_log
from ...firmware_interface.user_csv import CsvRows, open_lines
from ...firmware_interface.verdict_frame import parse_key
from .inject import AnyAttack
from .lies import Attack

HEADER = ("start", "end", "kind", "signals", "sizes", "frames", "ids")
FLAG_GAP_S = 1.0
UNKNOWN_KIND = "attack"
MAX_BYTES = 1_000_000_000  # the labels of a public data set are a column of its log
_REMEDY = (
    "give --labels a CSV with start and end columns in seconds, an HCRL or SynCAN CSV, or ROAD's capture_metadata.json"
)


class Label(NamedTuple):
    """Under attack from `start_s` to `end_s`, both included, on the log's own clock."""

    start_s: float
    end_s: float
    kind: str = UNKNOWN_KIND
    signals: tuple[str, ...] = ()  # MESSAGE.SIGNAL; empty if the source does not say
    ids: tuple[str, ...] = ()  # of the forged frames, as candump writes them; likewise


def label_of(attack: AnyAttack) -> Label:
    if isinstance(attack, Attack):
        signals, keys = attack.signals, tuple(target.spec.key for target in attack.targets)
    else:
        signals, keys = (), attack.keys
    return Label(attack.start_s, attack.end_s, attack.kind, signals, tuple(dict.fromkeys(map(key_text, keys))))


def labels_text(attacks: Iterable[AnyAttack]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADER)
    for attack in attacks:
        start_s, end_s, kind, signals, ids = label_of(attack)
        if isinstance(attack, Attack):
            sizes, added = attack.sizes, attack.added or kind == "flooding"
        else:
            sizes, added = (attack.size,) * bool(attack.size), attack.added
        names = " ".join(signals)
        writer.writerow(
            (
                f"{start_s:.6f}",
                f"{end_s:.6f}",
                kind,
                # A spreadsheet runs a cell that starts as a formula does, and names come from users' files.
                f" {names}" if names.startswith(tuple("=+-@")) else names,
                " ".join(f"{size:.6g}" for size in sizes),
                "dropped" if kind in ("suppress", "silence") else "added" if added else "replaced",
                " ".join(f"0x{can_id}" for can_id in ids),  # it would take a bare 1E0 for a number
            )
        )
    return text.getvalue()


def write_labels(path: Path, attacks: Iterable[AnyAttack]) -> None:
    with replacing(path) as file:
        file.write(labels_text(attacks))


def _span(start_s: float, end_s: float) -> Label:
    if not -math.inf < start_s <= end_s < math.inf:
        raise ValueError(f"the span from {start_s} to {end_s} does not run forwards")
    return Label(start_s, end_s)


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


def _is_header(cells: list[str]) -> bool:
    names = [cell.lower() for cell in cells]
    return {"start", "end"} <= set(names) or names[:2] == ["label", "time"]


def _listed_spans(rows: CsvRows, names: list[str]) -> Iterator[Label]:
    for name in HEADER:
        if names.count(name) > 1:
            raise CanwardenError(f"{rows.path}: it has two columns called {name}; delete or rename one")
    for row in rows:
        cells = dict(zip(names, row))
        signals, ids = (re.findall(r"[^\s,;|]+", cells.get(name, "")) for name in ("signals", "ids"))
        kind = " ".join(cells.get("kind", "").lower().split()) or UNKNOWN_KIND
        try:
            span = _span(rows.number(cells["start"]), rows.number(cells["end"]))
        except ValueError as error:
            raise CanwardenError(f"{rows.where}: {error}; mend or delete the line") from error
        try:
            yield span._replace(kind=kind, signals=tuple(signals), ids=tuple(map(key_text, map(parse_key, ids))))
        except CanwardenError as error:
            raise CanwardenError(f"{rows.where}: {error}") from error


def _parse(path: Path, lines: Iterator[str], log: Path) -> tuple[list[Label], str]:
    first = next(lines, "")
    lines = chain([first], lines)
    merging = f"joined into one attack where they are at most {FLAG_GAP_S:g} s apart"
    if first.lstrip().startswith("{"):
        labels = _road_spans(path, json.loads("".join(lines)), log)
        return labels, "ROAD's injection interval, counted from the log's first frame"
    if re.fullmatch(r"[\d.]+,.*,\s*[RT]\s*", first):
        flags = ((float(record[0]), record[-1].strip() == "T") for record in filter(None, csv.reader(lines)))
        return _spans_of_flags(flags), f"HCRL's frames flagged T, {merging}"
    rows = CsvRows(path, lines, _is_header, _REMEDY)
    names = [name.lower() for name in rows.header]
    if "start" in names and "end" in names:
        return list(_listed_spans(rows, names)), "the spans in the labels file"
    flags = ((rows.number(time_ms) / 1000, rows.number(label) != 0) for label, time_ms, *_ in rows)
    return _spans_of_flags(flags), f"SynCAN's rows with a label other than 0, {merging}"


def read_labels(path: Path, log: Path) -> tuple[list[Label], str]:
    """The attacks on `log` in order of their start, and in words how the file was turned into spans."""
    try:
        with open_lines(path, _REMEDY, MAX_BYTES) as lines:
            labels, source = _parse(path, lines, log)
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError) as error:
        raise CanwardenError(f"{path}: not a labels file ({str(error)[:80]}); {_REMEDY}") from error
    return sorted(labels), source
