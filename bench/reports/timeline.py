"""One steady time axis for a whole log, whatever its clock does."""

from bisect import bisect_right
from operator import itemgetter

import numpy as np

# A step back, or a leap beyond this, is taken for the clock being set (or a car parked), and takes no time on the axis.
LEAP_S = 3600.0
DISORDER_S = 0.5  # less far back than this is only frames out of order
HOLE_S = 1.0  # with no frame of any id for longer, the bus slept or the logger stopped
STEPS_LISTED = 100


class Timeline:
    """The axis counts seconds from the first timestamp, and never goes back."""

    def __init__(self) -> None:
        self.leap_s = LEAP_S
        self.first_s: float | None = None
        self.last_s = 0.0  # the latest timestamp
        self.offset_s = 0.0  # from a timestamp to the axis, since the last step
        self.stepped_s = 0.0  # on the axis, as are the rest
        self.end_s = 0.0
        self.holes: list[tuple[float, float]] = []
        self.step_count = 0
        self.steps: list[tuple[float, float]] = []  # the first few: (place, size in seconds)

    def steps_at(self, time_s: float) -> bool:
        return self.first_s is not None and not -DISORDER_S <= time_s - self.last_s <= self.leap_s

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

    def reach_until_step(self, times_s: np.ndarray) -> int:
        """`reach` for many timestamps at once, up to the next step of the clock. Returns how many it took."""
        self.reach(float(times_s[0]))
        latest_s = np.maximum.accumulate(np.maximum(times_s, self.last_s))
        intervals_s = times_s[1:] - latest_s[:-1]
        steps = np.flatnonzero((intervals_s < -DISORDER_S) | (intervals_s > self.leap_s))
        last = int(steps[0]) if len(steps) else len(intervals_s)
        axis_s = latest_s + self.offset_s
        self.holes += [(float(axis_s[at]), float(axis_s[at + 1])) for at in np.flatnonzero(intervals_s[:last] > HOLE_S)]
        self.last_s, self.end_s = float(latest_s[last]), max(self.end_s, float(axis_s[last]))
        return last + 1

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
