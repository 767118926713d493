"""One steady time axis for a whole log, whatever its clock does."""

from bisect import bisect_right
from operator import itemgetter

import numpy as np
from numpy.typing import ArrayLike

# A step back, or a leap beyond this, is taken for the clock being set (or a car parked), and takes no time on the axis.
LEAP_S = 3600.0
DISORDER_S = 0.5  # less far back than this is only frames out of order
HOLE_S = 1.0  # with no frame of any id for longer, the bus slept or the logger stopped
STEPS_LISTED = 100


class Timeline:
    """The axis counts seconds from the first timestamp, and never goes back."""

    def __init__(self) -> None:
        self.first_s: float | None = None
        self.last_s = 0.0  # the latest timestamp
        self.offset_s = 0.0  # from a timestamp to the axis, since the last step
        self.stepped_s = 0.0  # on the axis, as are the rest
        self.end_s = 0.0
        self.holes: list[tuple[float, float]] = []
        self.step_count = 0
        self.steps: list[tuple[float, float]] = []  # the first few: (place, size in seconds)

    def steps_at(self, time_s: float) -> bool:
        return self.first_s is not None and not -DISORDER_S <= time_s - self.last_s <= LEAP_S

    def reach(self, time_s: float) -> None:
        """Take the next timestamp."""
        if self.first_s is None:
            self.first_s, self.last_s, self.offset_s = time_s, time_s, -time_s
        elif self.steps_at(time_s):
            self.step_count += 1
            if self.step_count <= STEPS_LISTED:
                self.steps.append((self.end_s, time_s - self.last_s))
            self.last_s, self.offset_s, self.stepped_s = time_s, self.end_s - time_s, self.end_s
        elif time_s > self.last_s:
            if time_s - self.last_s > HOLE_S:
                self.holes.append((self.end_s, time_s + self.offset_s))
            self.last_s, self.end_s = time_s, time_s + self.offset_s

    def reach_steadily(self, times_s: ArrayLike) -> bool:
        """Take these timestamps all at once and return True, if they go on from the last with no hole and no step."""
        if self.first_s is None:
            return False
        latest_s = np.maximum.accumulate(times_s := np.append(self.last_s, times_s))
        if np.diff(latest_s).max(initial=0) > HOLE_S or (latest_s - times_s).max() > DISORDER_S:
            return False
        self.last_s = float(latest_s[-1])
        self.end_s = max(self.end_s, self.last_s + self.offset_s)
        return True

    def locate(self, time_s: float) -> float:
        """The place of a time that has been reached. One from before the last step is put at the step."""
        axis_s = time_s + self.offset_s
        return min(axis_s, self.end_s) if self.stepped_s <= axis_s <= self.end_s + DISORDER_S else self.stepped_s

    def traffic_s(self, start_s: float, end_s: float) -> float:
        """For how much of this span frames were coming."""
        first, last = (
            bisect_right(self.holes, at_s, key=itemgetter(edge)) for at_s, edge in ((start_s, 1), (end_s, 0))
        )
        return end_s - start_s - sum(min(to_s, end_s) - max(from_s, start_s) for from_s, to_s in self.holes[first:last])
