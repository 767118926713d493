"""A steady clock for live frames.

A frame's timestamp jumps when the computer's clock is set or the adapter restarts. The detectors must not see that:
a jump forwards would look like silence, and either jump would make them forget a lie that they are holding.
"""

import sys
import time
from collections.abc import Callable, Iterator

from ..frames import Frame

HOST_TOLERANCE_S = 0.05
ADAPTER_TOLERANCE_S = 1.0  # an adapter's own clock is seen only through USB and its driver


def uptime_s() -> float:
    """Seconds since boot. Unlike Linux's monotonic clock it counts a laptop's sleep, which is a real gap in frames."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()


class SteadyClock:
    """steady time + `shift_s` = a frame's own timestamp. `on_step` is told each jump, in seconds."""

    def __init__(self, on_step: Callable[[float], object]) -> None:
        self.on_step, self.shift_s = on_step, 0.0
        self._last_s, self._had_frame = time.time(), False
        # The newest frame arrived between these two uptimes.
        self._earliest_s = self._latest_s = uptime_s()

    def at(self, when_s: float) -> float:
        """The steady time at an uptime. It errs early, so that silence is never overstated."""
        return self._last_s + max(0.0, when_s - self._latest_s)

    def latest_possible(self) -> float:
        """The steady time now, erring late."""
        return self._last_s + uptime_s() - self._earliest_s

    def runs(self, frames: list[Frame], earliest_s: float, latest_s: float, host_clock: bool) -> Iterator[list[Frame]]:
        """Put frames that arrived between two uptimes on the steady clock, in runs that share a `shift_s`."""
        tolerance_s = HOST_TOLERANCE_S if host_clock else ADAPTER_TOLERANCE_S
        if frames and host_clock and not self._had_frame:  # these may have been waiting since before we began
            self._last_s, self._earliest_s, self._latest_s = frames[0][0], earliest_s, latest_s
        least_s, most_s = max(0.0, earliest_s - self._latest_s), latest_s - self._earliest_s + tolerance_s
        run: list[Frame] = []
        for own_s, key, payload in frames:
            time_s = own_s - self.shift_s
            if not least_s - tolerance_s <= time_s - self._last_s <= most_s:
                if run:
                    self._earliest_s, self._latest_s = earliest_s, latest_s
                    yield run
                    run = []
                step_s = time_s - self._last_s - least_s
                self.shift_s += step_s
                time_s = self._last_s = self._last_s + least_s
                if self._had_frame:
                    self.on_step(step_s)
            self._last_s, self._had_frame, least_s = max(time_s, self._last_s), True, 0.0
            run.append((self._last_s, key, payload))
        if run:
            self._earliest_s, self._latest_s = earliest_s, latest_s
            yield run
