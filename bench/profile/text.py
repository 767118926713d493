"""A profile as text and as a page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..reports.page import Histogram, Table, Text, write_page
from .measure import ALLOWED_MISSES, Profile

_MODES = {"hot": "Hot loop", "paced": "Paced"}
_HEADER = ("median", "p99", "p99.9", "worst")
_LABELS = {"trust": "trust and recovery", "whole": "whole update", "woken_late": "(woken late by)"}


def _rows(mode: dict[str, Any]) -> list[list[str]]:
    spreads = mode["stages"] | {name: mode[name] for name in ("whole", "woken_late") if name in mode}
    return [[_LABELS.get(name, name), *(f"{us:,.1f}" for us in spread.values())] for name, spread in spreads.items()]


def _title(record: dict[str, Any], mode: str) -> str:
    return f"{_MODES[mode]}, {record[mode]['updates']:,} updates, in us"


def _setting(record: dict[str, Any]) -> Iterator[str]:
    yield ("{cpu} ({architecture}, {cores} cores), governor {governor}; {interpreter}, Python {python}").format_map(
        record["machine"]
    )
    yield f"Frames: {record['log'] or 'a simulated drive, wheel messages only'}"


def _findings(record: dict[str, Any]) -> Iterator[str]:
    scored, paced, memory_mb = record["accuracy"], record["paced"], record["memory_mb"]
    share = "none" if scored["accuracy"] is None else f"{scored['accuracy']:.2%}"
    yield (
        f"Accuracy of the hot run: {share} of steps right, {scored['caught']} of {scored['attacks']} injected "
        f"{' '.join([*scored['attack_kinds'], 'attacks'])} caught, {scored['false_alarms']} false alarms"
    )
    memory = "unknown" if memory_mb is None else f"{memory_mb:.0f} MB"
    yield f"CPU {paced['cpu_share']:.1%} of one core when paced; memory {memory}; start-up {record['start_up_s']:.2f} s"
    yield (
        f"{'Keeps up' if record['passed'] else 'Does not keep up'} with a budget of {record['budget_us']:g} us: "
        f"{record['hot']['deadline_misses']:,} deadline misses hot and {paced['deadline_misses']:,} paced "
        f"({ALLOWED_MISSES:.1%} are allowed)"
    )


def profile_lines(record: dict[str, Any]) -> Iterator[str]:
    yield from _setting(record)
    for mode in _MODES:
        yield f"\n{_title(record, mode):36}" + "".join(f"{name:>10}" for name in _HEADER)
        for label, *cells in _rows(record[mode]):
            yield f"  {label:34}" + "".join(f"{cell:>10}" for cell in cells)
    yield ""
    yield from _findings(record)


def write_profile_page(path: Path, profile: Profile) -> None:
    record = profile.record
    times = {_MODES[mode]: times_us for mode, times_us in profile.updates_us.items()}
    write_page(
        path,
        "Latency profile",
        [
            Text("Result", "\n".join([*_findings(record), *_setting(record)])),
            *(Table(_title(record, mode), ("Stage", *_HEADER), _rows(record[mode])) for mode in _MODES),
            Histogram("Time of a whole update", "us", times),
        ],
    )
