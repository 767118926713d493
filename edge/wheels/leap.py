"""A quiet wheel that leaps away from the others in one update and stays away. Nothing here depends on the network.

A bump swings back within a tenth of a second, and wheelspin and ABS build up over several updates.
"""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from math import dist

from .config import ALL_FOUR, WHEELS_IN

LEAP_KPH, SPIN_KPH_PER_S2 = 3.2, 4000.0  # the longer the step, the further a wheel that starts to spin can get
QUIET_UPDATES, QUIET_SHARE = 12, 0.25  # in these updates the wheel has not changed by more than this share of the leap
AWAY_KPH = 3.0
STAY_S, LONGEST_S = 0.35, 1.5  # by then the envelope has taken over


class Leap:
    def __init__(self) -> None:
        self.earlier: deque[Sequence[float]] = deque(maxlen=QUIET_UPDATES)  # the caller adds each update, once judged
        self.mask = self.witness = 0
        self.age_s = 0.0
        self.before_kph: Sequence[float] = ()
        self.leaps_kph: Sequence[float] = ()

    def begin(self, now: Sequence[float], step_s: float) -> None:
        if len(self.earlier) < QUIET_UPDATES:
            return
        last = self.earlier[-1]
        if last == self.earlier[-2] and any(last):
            step_s *= 2  # the logger repeated a sample
        least_kph = LEAP_KPH + SPIN_KPH_PER_S2 * step_s**2
        if dist(now, last) <= least_kph:
            return
        sizes_kph = [abs(new - old) for new, old in zip(now, last)]
        rough_kph = [max([abs(new - old) for old, new in pairwise(wheel)]) for wheel in zip(*self.earlier)]
        leapt = sum(1 << w for w in range(4) if sizes_kph[w] > least_kph and rough_kph[w] < QUIET_SHARE * sizes_kph[w])
        if leapt in (0, ALL_FOUR):
            return
        witness = min(WHEELS_IN[ALL_FOUR ^ leapt], key=lambda wheel: max(rough_kph[wheel], sizes_kph[wheel]))
        self.witness, self.age_s = witness, 0.0
        self.before_kph = [kph - last[witness] for kph in last]
        self.leaps_kph = [kph - now[witness] - before for kph, before in zip(now, self.before_kph)]
        for wheel in WHEELS_IN[leapt]:
            # A leap towards the others is the end of something.
            away = abs(now[wheel] - now[witness]) > abs(self.before_kph[wheel])
            if away and sizes_kph[wheel] > 2 * sizes_kph[witness]:
                self.mask |= 1 << wheel

    def follow(self, now: Sequence[float], step_s: float) -> int:
        """The mask of the wheels that leapt, once they have stayed away for long enough."""
        self.age_s += step_s
        for wheel in WHEELS_IN[self.mask]:
            moved_kph = now[wheel] - now[self.witness] - self.before_kph[wheel]
            if self.age_s > LONGEST_S or (moved_kph if self.leaps_kph[wheel] > 0 else -moved_kph) < AWAY_KPH:
                self.mask ^= 1 << wheel
        return self.mask if self.age_s > STAY_S else 0
