"""A wheel that leaps away from the others in one update and stays away. Nothing here depends on the network.

A bump or an ABS cycle is over within a third of a second, and wheelspin builds up over several updates.
"""

from collections.abc import Sequence

from .wheel_config import WHEELS_IN

LEAP_KPH, SPIN_KPH_PER_S = 2.8, 110.0
AWAY_KPH = 3.0
STAY_S, LONGEST_S = 0.4, 1.5  # by then the envelope has taken over


class Leap:
    def __init__(self) -> None:
        self.mask = self.witness = 0
        self.age_s = 0.0
        self.before_kph: Sequence[float] = ()

    def begin(self, now: Sequence[float], last: Sequence[float], step_s: float) -> None:
        changes = [abs(new - old) for new, old in zip(now, last)]
        witness, least_kph = changes.index(min(changes)), LEAP_KPH + SPIN_KPH_PER_S * step_s
        if changes[witness] < 1 and max(changes) > least_kph and all(last):
            self.witness, self.age_s = witness, 0.0
            self.before_kph = [kph - last[witness] for kph in last]
            for wheel in range(4):
                if (
                    changes[wheel] > least_kph
                    and abs(now[wheel] - now[witness]) > abs(self.before_kph[wheel]) + AWAY_KPH
                ):
                    self.mask |= 1 << wheel

    def follow(self, now: Sequence[float], step_s: float) -> int:
        """The mask of the wheels that leapt, once they have stayed away for long enough."""
        self.age_s += step_s
        moved_kph = (abs(now[wheel] - now[self.witness] - self.before_kph[wheel]) for wheel in WHEELS_IN[self.mask])
        if self.age_s > LONGEST_S or min(moved_kph) < AWAY_KPH:
            self.mask = 0
        return self.mask if self.age_s > STAY_S else 0
