"""A look at the tyres as a trip begins, for what calibration could not know: a spare or a soft tyre.

Its size is bounded and measured once. Afterwards it can be withdrawn but never grow, so a slow lie cannot teach it.
"""

from collections.abc import Sequence
from statistics import median

SLOWEST_KPH = 12.0
SAMPLES = 24
PATIENCE_SAMPLES = 1200  # a minute of driving
STRAIGHT = 0.006
GENTLE_KPH_PER_S = 3.0
NOTICEABLE = 0.008
SPARE_FROM, SPARE_UP_TO = 0.015, 0.043
STEADY = 0.004
ENOUGH_VOTES = 20


class TyreSurvey:
    def __init__(self) -> None:
        self.open = True  # a steady ratio may yet turn out to be a tyre
        self.wants_samples = True
        self.corrections: tuple[float, ...] = (1.0,) * 4
        self.spare = 0  # mask
        self.samples: list[tuple[float, ...]] = []
        self.seen = 0
        self.twist = 0.0  # as a share of the speed
        self.votes = [0] * 4
        self.first_twists: list[float] = []
        self.largest_twist = SPARE_UP_TO

    def may_excuse(self, wheels_kph: Sequence[float], smooth_twist_kph: float) -> bool:
        """Whether the wheels differ by no more than a tyre could explain. Ask only while `open`."""
        fl, fr, rl, rr = wheels_kph
        speed_kph = (fl + fr + rl + rr) / 4
        twist_kph, axle_kph = abs(fl - fr - rl + rr), abs(fl + fr - rl - rr) / 2
        low_kph, high_kph = STRAIGHT * speed_kph, 1.15 * self.largest_twist * speed_kph
        like_a_tyre = low_kph < twist_kph < high_kph or (
            low_kph < abs(smooth_twist_kph) < high_kph and twist_kph < 2 * high_kph
        )
        return like_a_tyre and speed_kph > SLOWEST_KPH and axle_kph < 0.06 * speed_kph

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
        if self.seen <= SAMPLES:
            self.first_twists.append(shares[0] - shares[1] - shares[2] + shares[3])
            if self.seen == SAMPLES:
                # A tyre is there from the start. What grows later is no tyre, however slowly it grows.
                self.largest_twist = min(abs(median(self.first_twists)) + NOTICEABLE, SPARE_UP_TO)
                if self.largest_twist < NOTICEABLE + STRAIGHT:
                    self.open = self.wants_samples = False
                    return False
        straight = min(abs(shares[0] - shares[1]), abs(shares[2] - shares[3])) < STRAIGHT
        if straight and abs(acceleration_kph_per_s) < GENTLE_KPH_PER_S:
            self.samples.append(shares)
        if len(self.samples) < SAMPLES:
            return False
        early, late = ([median(wheel) for wheel in zip(*half)] for half in (self.samples[:12], self.samples[12:]))
        self.samples = []
        if max(abs(first - second) for first, second in zip(early, late)) > STEADY:
            return False
        return self._conclude([(first + second) / 2 for first, second in zip(early, late)])

    def _conclude(self, shares: list[float]) -> bool:
        front, rear = shares[0] - shares[1], shares[2] - shares[3]
        twist, first_look = front - rear, self.open
        pair = 0 if abs(front) > abs(rear) else 2
        odd = max(pair, pair + 1, key=lambda wheel: abs(shares[wheel] - (shares[2 - pair] + shares[3 - pair]) / 2))
        if first_look:
            self.open, self.twist = False, twist if abs(twist) <= self.largest_twist else 0.0
        elif abs(twist) < min(NOTICEABLE, abs(self.twist) / 2):
            self.twist = 0.0
        elif abs(twist - self.twist) > STEADY:
            return False
        # A gentle bend can make the wrong axle look even, so the odd wheel is the one that most looks have picked.
        self.votes[odd] += 1
        odd = max(range(4), key=self.votes.__getitem__)
        self.wants_samples = abs(self.twist) > NOTICEABLE and max(self.votes) < ENOUGH_VOTES
        excess = self.twist * (abs(self.twist) > NOTICEABLE) * (1 if odd in (0, 3) else -1)
        before, self.corrections = self.corrections, tuple(1 / (1 + excess * (wheel == odd)) for wheel in range(4))
        self.spare = (abs(excess) >= SPARE_FROM) << odd
        return self.corrections != before
