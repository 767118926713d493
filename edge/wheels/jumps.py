"""Changes of a wheel's speed that the car could not have made.

Real time is counted from each wheel's last valid value, so a pause or an invalid frame hides nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import dist, inf

from .config import ALL_FOUR, WHEELS_IN

GAIN_KPH_PER_S, LOSS_KPH_PER_S = 35.0, 45.0  # 1 g of traction; brakes and drag together reach a little more
NOISE_KPH = 3.0  # a bump moves a wheel by this much in one frame
QUIET_S = 1.0  # a wheel in ABS or wheelspin jumps more often
AT_ONCE_S = 0.03  # the axles may be one update apart


@dataclass
class Jump:
    """The sum of one wheel's impossible changes since `at_s`."""

    from_kph: float
    at_s: float
    abrupt: bool = False  # it began within one quick update, in a wheel that was not sliding
    sum_kph: float = 0.0
    latest_kph: float = 0.0
    latest_s: float = 0.0
    at_once: bool = False  # with two or three other wheels, which no bump can do
    sure: bool = False  # that it is a lie

    def left_kph(self, kph: float, car_change_kph: float) -> float:
        """How much of it is left at this reading: a bump goes away smoothly, and a lie on most wheels stays whole."""
        left_kph = sorted((0.0, self.sum_kph, kph - self.from_kph - car_change_kph))[1]
        return self.sum_kph if self.at_once and 3 * abs(left_kph) > abs(self.sum_kph) else left_kph


class JumpFinder:
    def __init__(self) -> None:
        self.good_kph: Sequence[float] = (0.0,) * 4  # each wheel's last value that was judged
        self.good_s: Sequence[float] = (-inf,) * 4
        self.time_s, self.rested_s = 0.0, -inf  # of the last look, and of the last with all four at zero
        self.jumped_s = [-inf] * 4
        self.open: dict[int, Jump] = {}  # by wheel, until the memory takes them

    def look(self, time_s: float, wheels_kph: Sequence[float], invalid: int = 0) -> None:
        """Updates that stay within NOISE_KPH of `good_kph` may be passed over."""
        step_s, self.time_s = time_s - self.time_s, time_s
        if not any(wheels_kph):
            self.rested_s = time_s
        if not step_s:
            return
        if not invalid and dist(wheels_kph, self.good_kph) <= GAIN_KPH_PER_S * step_s:
            self.good_kph, self.good_s = wheels_kph, (time_s,) * 4
            return
        good_kph, good_s = list(self.good_kph), list(self.good_s)
        beyond_kph = {}
        for wheel in WHEELS_IN[ALL_FOUR ^ invalid]:
            change_kph = wheels_kph[wheel] - good_kph[wheel]
            reach_kph = (GAIN_KPH_PER_S if change_kph > 0 else LOSS_KPH_PER_S) * (time_s - good_s[wheel])
            beyond_kph[wheel] = abs(change_kph) - reach_kph
        # When three wheels jump, noise may hide part of the same jump in the fourth.
        noise_kph = NOISE_KPH / 2 if sum(kph > NOISE_KPH for kph in beyond_kph.values()) == 3 else NOISE_KPH
        for wheel, kph in beyond_kph.items():
            if kph > noise_kph:
                change_kph = wheels_kph[wheel] - good_kph[wheel]
                quick = time_s - good_s[wheel] <= min(step_s, 2 * AT_ONCE_S)
                abrupt = quick and time_s - self.jumped_s[wheel] > QUIET_S
                jump = self.open.setdefault(wheel, Jump(good_kph[wheel], time_s, abrupt))
                self.jumped_s[wheel] = time_s
                jump.sum_kph, jump.latest_kph, jump.latest_s = jump.sum_kph + change_kph, change_kph, time_s
            elif kph > 0:
                continue  # noise, or the start of a steep ramp: time will tell
            good_kph[wheel], good_s[wheel] = wheels_kph[wheel], time_s
        self.good_kph, self.good_s = good_kph, good_s
        if len(fresh := [jump for jump in self.open.values() if time_s - jump.latest_s < AT_ONCE_S]) >= 3:
            for jump in fresh:
                jump.at_once = True

    def common(self) -> tuple[Jump, bool] | None:
        """The step that all four have just taken one way, and whether they took it too evenly for a slide."""
        fresh = [jump for jump in self.open.values() if self.time_s - jump.latest_s < AT_ONCE_S]
        new = [jump for jump in fresh if self.time_s - jump.at_s < AT_ONCE_S]
        if len(fresh) < 4 or len(new) < 2 or all(jump.latest_s < self.time_s for jump in fresh):
            return None  # one axle may be hopping already, but not both
        least_kph, *_, most_kph = sorted([jump.latest_kph for jump in fresh], key=abs)
        step = Jump(new[0].from_kph, new[0].at_s, sum_kph=least_kph, at_once=True)
        # A sensor that falls below its floor drops by a little over NOISE_KPH.
        even = abs(least_kph) > 1.5 * NOISE_KPH and most_kph / least_kph < 1.5 and sum(jump.abrupt for jump in new) >= 2
        return (step, even) if all(jump.latest_kph * least_kph > 0 for jump in fresh) else None
