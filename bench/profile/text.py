"""A profile as text and as a page."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..reports.page import Banner, Histogram, Table, Text, write_page
from .measure import ALLOWED_MISSES, Profile

_MODES = {"hot": "Hot loop", "paced": "Paced"}
_HEADER = ("median", "p99", "p99.9", "worst")
_LABELS = {"trust": "trust and recovery", "whole": "whole update", "woken_late": "(woken late by)"}

_MEANINGS = {
    "median": "half of the updates took no longer",
    "p99": "99% took no longer",
    "p99.9": "99.9% took no longer",
    "worst": "the slowest one",
}
_MODE_NOTES = {
    "hot": "Frames are fed as fast as they are taken, as in a scan.",
    "paced": "Frames come at their true pace, as on a bus, so the caches cool between updates. "
    "Woken late is the operating system's delay before the work begins.",
}
STAGES_NOTE = (
    "The stages are timed in a second run, as a clock on each slows it. The worst time in a run is mostly an "
    "interruption by the system, so a stage's worst can exceed the whole update's, and the stages need not add up."
)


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


def _verdict(record: dict[str, Any]) -> str:
    return (
        f"{'Keeps up' if record['passed'] else 'Does not keep up'} with a budget of {record['budget_us']:g} us: "
        f"{record['hot']['deadline_misses']:,} deadline misses hot and {record['paced']['deadline_misses']:,} paced "
        f"({ALLOWED_MISSES:.1%} are allowed)"
    )


def profile_lines(record: dict[str, Any]) -> Iterator[str]:
    yield from _setting(record)
    for mode in _MODES:
        yield f"\n{_title(record, mode):36}" + "".join(f"{name:>10}" for name in _HEADER)
        for label, *cells in _rows(record[mode]):
            yield f"  {label:34}" + "".join(f"{cell:>10}" for cell in cells)
    yield f"\n{textwrap.fill(STAGES_NOTE, 110)}\n"
    yield from _findings(record)
    yield _verdict(record)


def write_profile_page(path: Path, profile: Profile) -> None:
    record, budget_us = profile.record, profile.record["budget_us"]
    times = {_MODES[mode]: times_us for mode, times_us in profile.updates_us.items()}
    write_page(
        path,
        "Latency profile",
        [
            Banner("pass" if record["passed"] else "fail", _verdict(record), "\n".join(_findings(record))),
            Histogram("Time of a whole update", "us", times, limit=(f"budget, {budget_us:g} us", budget_us)),
            *(
                Table(
                    _title(record, mode), ("Stage", *_HEADER), _rows(record[mode]), f"{note} {STAGES_NOTE}", _MEANINGS
                )
                for mode, note in _MODE_NOTES.items()
            ),
            Text("Machine and frames", "\n".join(_setting(record))),
        ],
    )
