"""The recovered speed may not stray from any wheel for long. Nothing here depends on the network.

So one honest wheel is enough to bound the error, whichever it is. A wheel's slip is judged from that wheel's own past,
which whoever holds the other three cannot change.
"""

from collections import deque
from collections.abc import Sequence
from itertools import islice
from math import dist

from .config import ALL_FOUR
from .envelope import BRAKING_SLIP, FLOOR_KPH, PULLING_SLIP, Breach

AVERAGE_S = 2.0
LIMIT_KPH, LIMIT_SHARE, LIMIT_PER_TURN = 1.7, 0.006, 0.0025
NEAR_KPH = 1.0  # up to here, slip is not worth working out
OWN_LOOKS, SLIP_FADE_S = 10, 0.7
SPINNING_FROM_KPH_PER_S, SPIN_S = 7.0, 0.25
NOISE_KPH, NOISE_SHARE = 0.25, 0.004
SLIDING_KPH_PER_S, SLIP_PER_SHAKE = 4.0, 15.0
_NO_SLIP = (0.0,) * 4


def _slip_kph(own_kph: Sequence[float], step_s: float, ahead: bool, free: bool) -> float:
    """How far a wheel with this past may be ahead of the car, or behind it. A `free` wheel is not driven."""
    kph, steps = own_kph[-1], len(own_kph) - 1
    rate = (kph - own_kph[0]) / (steps * step_s)
    # Pulling puts a wheel ahead, and braking behind. The others slip too, and take the speed a little past this one.
    if rate <= 0:
        slip_kph = BRAKING_SLIP * kph * -rate * (1 / 2 if ahead else 1)
    elif ahead and not free:
        drag_kph_per_s = (kph / 100) ** 2  # which the driven wheels also pull against
        slip_kph = PULLING_SLIP * kph * (rate + drag_kph_per_s) + SPIN_S * max(rate - SPINNING_FROM_KPH_PER_S, 0.0)
    else:
        slip_kph = PULLING_SLIP * kph * rate / 6
    # A wheel that spins or locks shakes, and is under force. One that only shakes is on a rough road.
    shake_kph = sum([abs(a - 2 * b + c) for a, b, c in zip(own_kph, own_kph[1:], own_kph[2:])]) / steps
    shake_kph -= NOISE_KPH + NOISE_SHARE * kph
    return (
        slip_kph + shake_kph * min(1 + (rate / SLIDING_KPH_PER_S) ** 4, SLIP_PER_SHAKE) if shake_kph > 0 else slip_kph
    )


class Tether:
    def __init__(self, driven: int) -> None:
        self.free = [bool(driven) and not driven >> wheel & 1 for wheel in range(4)]
        self.earlier: deque[Sequence[float]] = deque(maxlen=OWN_LOOKS + 1)
        self.strays_kph: deque[float] = deque(maxlen=64)  # the latest first; enough for AVERAGE_S at any rate
        self.slips_kph: Sequence[float] = _NO_SLIP  # above zero where the wheel is ahead
        self.breach: Breach | None = None

    def rest(self, wheels_kph: Sequence[float]) -> None:
        """Take a look during an alarm. A breach stands until the caller lifts it."""
        self.earlier.append(wheels_kph)
        self.strays_kph.clear()
        self.slips_kph = _NO_SLIP

    def check(self, step_s: float, wheels_kph: Sequence[float], expected_kph: Sequence[float]) -> Breach | None:
        """`expected_kph` is what each wheel would read at the recovered speed."""
        self.earlier.append(wheels_kph)
        self.breach = None
        stray_kph = dist(wheels_kph, expected_kph)  # no less than any one wheel's gap
        if stray_kph <= NEAR_KPH:
            self.slips_kph = _NO_SLIP
            self.strays_kph.appendleft(stray_kph)
            return None
        (fl, fr, rl, rr), (e_fl, e_fr, e_rl, e_rr) = wheels_kph, expected_kph
        gaps_kph = (fl - e_fl, fr - e_fr, rl - e_rl, rr - e_rr)
        stray_kph = self._beyond_slip_kph(step_s, wheels_kph, gaps_kph)
        self.strays_kph.appendleft(stray_kph)
        # Tyres differ by a share of the speed, and more so in a hard turn.
        limit_kph = LIMIT_KPH + (LIMIT_SHARE + LIMIT_PER_TURN * abs(e_rr - e_rl)) * (e_rl + e_rr) / 2
        looks = round(AVERAGE_S / step_s) or 1
        if stray_kph > limit_kph and (mean_kph := sum(islice(self.strays_kph, looks)) / looks) > limit_kph:
            middle_kph = (max(gaps_kph) + min(gaps_kph)) / 2
            fast = sum(1 << wheel for wheel in range(4) if gaps_kph[wheel] > middle_kph)
            self.breach = Breach("tether", mean_kph, limit_kph, (fast, ALL_FOUR ^ fast) if fast else (ALL_FOUR,))
        return self.breach

    def _beyond_slip_kph(self, step_s: float, wheels_kph: Sequence[float], gaps_kph: Sequence[float]) -> float:
        if len(self.earlier) < 3 or (0.0 in wheels_kph and max(wheels_kph) < 1.5 * FLOOR_KPH):
            return NEAR_KPH
        stray_kph, slips_kph = 0.0, []
        for gap_kph, own_kph, free, held_kph in zip(gaps_kph, zip(*self.earlier), self.free, self.slips_kph):
            sign, slip_kph = 1 if gap_kph > 0 else -1, 0.0
            if sign * gap_kph > NEAR_KPH:
                # A spinning wheel is smooth for a moment now and then, so what was allowed fades slowly.
                held_kph *= sign * SLIP_FADE_S / (SLIP_FADE_S + step_s)
                slip_kph = min(max(_slip_kph(own_kph, step_s, sign > 0, free), held_kph), sign * gap_kph)
            slips_kph.append(sign * slip_kph)
            stray_kph = max(stray_kph, sign * gap_kph - slip_kph)
        self.slips_kph = slips_kph
        return stray_kph
