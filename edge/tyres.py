"""A look at the tyres as a trip begins, for what calibration could not know: a spare, or another size on one axle.

The correction is bounded and made once. Afterwards it can only be withdrawn, so a slow lie cannot teach it.
"""

from collections.abc import Sequence
from statistics import median

SLOWEST_KPH = 12.0
SAMPLES = 24
PATIENCE_SAMPLES = 1200  # a minute of driving
STRAIGHT = 0.008
NOTICEABLE = 0.008
SPARE_FROM, SPARE_UP_TO = 0.015, 0.043
AXLE_UP_TO = 0.02


class TyreSurvey:
    def __init__(self) -> None:
        self.open = True  # a steady ratio may yet turn out to be a tyre
        self.wants_samples = True
        self.corrections = (1.0,) * 4
        self.spare = 0  # mask
        self.samples: list[tuple[float, ...]] = []
        self.seen = 0

    def may_excuse(self, wheels_kph: Sequence[float]) -> bool:
        """Whether the wheels differ by no more than a tyre that has not been looked at yet could explain."""
        if not self.open:
            return False
        fl, fr, rl, rr = wheels_kph
        limit_kph = SPARE_UP_TO * (fl + fr + rl + rr) / 4
        return max(abs(fl - rl), abs(fr - rr)) < 1.15 * limit_kph and min(abs(fl - rl), abs(fr - rr)) < limit_kph / 2

    def add(self, corrected_kph: Sequence[float], acceleration_kph_per_s: float) -> bool:
        """Take a sample. True if `corrections` changed."""
        wheels_kph = [kph / correction for kph, correction in zip(corrected_kph, self.corrections)]
        middle_kph = median(wheels_kph)
        if middle_kph < SLOWEST_KPH:
            return False
        self.seen += 1
        if self.open and self.seen > PATIENCE_SAMPLES:
            self.open = self.wants_samples = False
        shares = tuple(kph / middle_kph - 1 for kph in wheels_kph)
        straight = min(abs(shares[0] - shares[1]), abs(shares[2] - shares[3])) < STRAIGHT
        if straight and abs(acceleration_kph_per_s) < 8:
            self.samples.append(shares)
        if len(self.samples) < SAMPLES:
            return False
        early, late = ([median(wheel) for wheel in zip(*half)] for half in (self.samples[:12], self.samples[12:]))
        self.samples = []
        if max(abs(first - second) for first, second in zip(early, late)) > 0.004:
            return False
        return self._conclude(
            [(first + second) / 2 for first, second in zip(early, late)], abs(acceleration_kph_per_s) < 2
        )

    def _conclude(self, shares: list[float], coasting: bool) -> bool:
        fl, fr, rl, rr = shares
        front, rear = fl - fr, rl - rr
        pair = 0 if abs(front) > abs(rear) else 2
        odd = max(pair, pair + 1, key=lambda wheel: abs(shares[wheel] - (shares[2 - pair] + shares[3 - pair]) / 2))
        excess = ((front - rear) if pair == 0 else (rear - front)) * (-1 if odd & 1 else 1)
        axle = (fl + fr - rl - rr) / 2
        corrections, spare = [1.0] * 4, 0
        if NOTICEABLE < abs(excess) <= SPARE_UP_TO:
            corrections[odd], spare = 1 / (1 + excess), (abs(excess) >= SPARE_FROM) << odd
        elif NOTICEABLE < abs(axle) <= AXLE_UP_TO and (coasting or not self.open):
            corrections = [1 - axle / 2] * 2 + [1 + axle / 2] * 2
        needed = corrections != [1.0] * 4
        if not self.open and (needed or abs(excess) > NOTICEABLE or abs(axle) > NOTICEABLE / 2):
            return False
        changed = needed or not self.open
        self.open, self.wants_samples, self.corrections, self.spare = False, needed, tuple(corrections), spare
        return changed
