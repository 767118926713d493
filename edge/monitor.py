"""The Python API: open a bundle, feed frames, get verdicts."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import EXTENDED_FLAG, Frame
from .bundle import open_bundle
from .detector import Sinks, ignore
from .engine import Engine
from .events import Event
from .wheels.config import CLASS_OF_MASK, WHEELS, WHEELS_IN


class Verdict(NamedTuple):
    """One row of the CSV."""

    time: float
    state: str  # ok, suspect, attack, warmup or stale
    mask: int  # of the untrusted wheels; bit 0 is front left
    speed_kph: float | None
    fl_kph: float | None
    fr_kph: float | None
    rl_kph: float | None
    rr_kph: float | None
    low_kph: float | None  # the range that holds the speed
    high_kph: float | None

    @property
    def untrusted(self) -> tuple[str, ...]:
        return tuple(WHEELS[wheel] for wheel in WHEELS_IN[self.mask])

    @property
    def wheel_class(self) -> int:
        """The published class, or 15 for all four wheels."""
        return CLASS_OF_MASK[self.mask]


class Monitor:
    """The engine behind `scan` and `run`. One monitor watches one bus, from one thread."""

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        on_event: Callable[[Event], object] = ignore,
        on_notice: Callable[[str], object] = ignore,
        interpreter: str | None = None,
    ) -> None:
        self._verdicts: list[Verdict] = []
        keep, make = self._verdicts.append, tuple.__new__
        sinks = Sinks(row=lambda row: keep(make(Verdict, row)), event=on_event, notice=on_notice)
        self._engine = Engine(open_bundle(Path(bundle)), sinks, interpreter)
        self.keys = self._engine.keys  # pass to `read_log`, to skip other frames unparsed

    def _take(self) -> list[Verdict]:
        verdicts = self._verdicts[:]
        self._verdicts.clear()
        return verdicts

    def feed(self, time_s: float, can_id: int, data: bytes | bytearray, extended: bool = False) -> list[Verdict]:
        """Take one data frame. Gives no verdict, one, or two when it ends a gap."""
        if not isinstance(data, (bytes, bytearray)):  # bytes() would take the memory of an array of floats too
            raise CanwardenError(
                f"the payload is of type {type(data).__name__}; give bytes, or give decoded speeds to scan_speeds"
            )
        if not math.isfinite(time_s):
            raise CanwardenError(f"the time is {time_s}; give the frame's timestamp in seconds")
        self._engine.feed(time_s, can_id | EXTENDED_FLAG if extended else can_id, bytes(data))
        return self._take()

    def poll(self, time_s: float) -> list[Verdict]:
        """Call this while no frames come, with the time on their clock, to learn that the speed is stale."""
        self._engine.poll(time_s)
        return self._take()

    def scan(self, frames: Iterable[Frame]) -> Iterator[Verdict]:
        """Feed all of a log, then `finish`. A log of which nothing could be judged raises, as it is not a clean one."""
        engine, verdicts, remaining = self._engine, self._verdicts, iter(frames)
        heard = judged = False

        def until_verdict() -> Iterator[Frame]:
            nonlocal heard
            for frame in remaining:
                heard = heard or any(not each.keys or frame[1] in each.keys for each in engine.detectors.values())
                yield frame
                if verdicts:
                    return

        while True:
            engine.feed_all(until_verdict())
            if not verdicts:
                break
            judged = True
            while verdicts:
                yield verdicts.pop(0)
        self.finish()
        if not heard:
            raise engine.no_frames_error("the log")
        if engine.gives_speed and len(engine.detectors) == 1 and not judged:
            raise engine.no_speeds_error("the log")

    def finish(self) -> None:
        """Close the episodes that are still open."""
        self._engine.finish()
