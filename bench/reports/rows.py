"""Reading back the CSV of rows that `scan` and `run` write, and drawing it with its events."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import cast

from ...edge.detector import Row
from ...edge.events import Event
from ...edge.registry import DETECTORS, gives_speed
from .drive import BLOCK_ROWS, DriveReport
from .findings import Findings
from .timeline import LEAP_S

EVENT_DISORDER_S = 5.0  # two detectors' events are not always written in order of time
EVENTS_LEAP_S = 30 * 86_400.0  # with only events to go by, hours without one are no step of the clock
STATES = {state.encode(): state for state in ("ok", "suspect", "attack", "warmup", "stale")}
MASKS = {tuple(b"%d" % (mask >> wheel & 1) for wheel in range(4)): mask for mask in range(16)}


def read_rows(path: Path) -> Iterator[Row]:
    """Every whole row. The header, and whatever a power cut tore, are passed over."""
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                break
            try:
                time, state, *cells = line.rstrip().split(b",")
                flags, speeds_kph = cells[:4], [float(cell) if cell else None for cell in cells[4:]]
                verdict = (float(time), STATES[state], MASKS[tuple(flags)])
            except (ValueError, KeyError):
                continue
            if isfinite(verdict[0]) and len(speeds_kph) in (5, 7):  # a board's older trips have no range
                yield cast(Row, (*verdict, *speeds_kph, None, None)[:10])


def redraw(
    rows: Iterable[Row], events: Iterable[Event], began_s: float | None = None, ended_s: float | None = None
) -> DriveReport:
    """The report of a drive that ran from `began_s` to `ended_s`. Each event goes where the rows' clock passes it."""
    rows = iter(rows)
    first = list(islice(rows, 1))  # a bundle with no wheels writes none, and lacks none
    source = next(filter(gives_speed, DETECTORS)) if first else None
    report, waiting, batch = DriveReport(Findings([source] if source else [], source)), deque(events), list[Row]()
    timeline = report.findings.timeline
    timeline.leap_s = LEAP_S if first else EVENTS_LEAP_S

    def take_rows() -> None:
        report.add_rows(batch)
        batch.clear()

    def reach(time_s: float) -> None:
        last_s = time_s if timeline.first_s is None else timeline.last_s
        if timeline.steps_at(time_s) or len(batch) >= BLOCK_ROWS:
            take_rows()
        timeline.reach(time_s)
        # An event from long before the last row belongs after a step back of the clock.
        while waiting and waiting[0].time <= time_s:
            if time_s >= last_s and waiting[0].time < last_s - EVENT_DISORDER_S and timeline.end_s:
                break
            take_rows()
            report.add_event(waiting.popleft())

    next_s = first[0][0] if first else waiting[0].time if waiting else began_s
    if began_s is not None and next_s is not None and 0 <= next_s - began_s < timeline.leap_s:
        timeline.reach(began_s)
    for row in chain(first, rows):
        reach(row[0])
        batch.append(row)
    take_rows()
    for event in waiting:
        if timeline.first_s is None or event.time > timeline.last_s:
            timeline.reach(event.time)
        report.add_event(event)
    if ended_s is not None and not timeline.steps_at(ended_s):
        timeline.reach(ended_s)
    if not first:
        timeline.holes.clear()  # the time between two events is no silence of the bus
    report.findings.finish()
    return report
