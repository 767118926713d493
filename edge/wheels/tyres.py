"""Tyres that calibration could not know: a spare, a slow puncture, or a new pair on one axle.

They are there from the start of a trip, or grow no faster than air leaks. The range never uses these corrections.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import dist, exp, hypot, log

from ..clamp import clamp
from .config import CORNERS, FRONT, REAR, WheelConfig
from .features import front_excess
from .turn import stand_in_kph

SPARE_SHARE, AXLE_SHARE = 0.15, 0.05  # the smallest space-saver, and the most that a change of tyres alters
LEAK_SHARE_PER_S = 0.0013  # a tyre that goes flat within a minute
WEAR_SHARE = 0.008  # by which ordinary tyres differ; the network knows that much
MEMORY_KPH2_S = 1000.0  # a measurement's weight is its speed squared times its time: this is a second in town
AXLE_SPAN = 30  # slip also parts the axles, for as long as a hill lasts
CLOSING_S = 1.0  # of measurements that bear a ratio out, after which it may only creep
SLOWEST_KPH = 7.0  # below it even a spare is within 1 km/h of the others
ODD_S = 5.0  # before an event: wheelspin is over by then
GENTLE_KPH_PER_S = 5.0  # up to this force, tyres slip by about 1%
LOOK_S = 0.5  # between measurements, once they have settled
_DIAGONALS = (1, -1, -1, 1)


@dataclass
class _Share:
    """A ratio less one. It may grow only as far as `room`, which closes around it as measurements come in."""

    room: float
    span: float = 1  # of its memory, as a multiple of MEMORY_KPH2_S
    value: float = 0.0
    weight: float = 0.0

    def measure(self, share: float, step_s: float, speed_kph: float) -> None:
        weight = step_s * speed_kph**2
        if abs(share) < self.room + 2 * WEAR_SHARE:
            self.weight = min(self.weight + weight, self.span * max(MEMORY_KPH2_S, speed_kph**2) + weight)
            self.value += (clamp(share, -self.room, self.room) - self.value) * weight / self.weight
        if abs(share - self.value) < 2 * WEAR_SHARE:
            self.room -= max(self.room - abs(self.value) - WEAR_SHARE, 0.0) * step_s / (step_s + CLOSING_S)

    def beyond(self, usual: float) -> float:
        """The share to correct: none of it up to `usual`, and all from twice that."""
        return self.value * clamp(abs(self.value) / usual - 1, 0.0, 1.0) if usual else self.value


class Tyres:
    def __init__(self, config: WheelConfig) -> None:
        self.wheelbase_per_track = config.wheelbase_per_track
        self.diagonal, self.axle = _Share(SPARE_SHARE), _Share(AXLE_SHARE)
        self.slow_room = AXLE_SHARE  # a spare or a soft tyre runs fast. A larger one runs slow, but no tyre grows
        self.votes = [0.0] * 4
        self.wheel = 0  # the one that the diagonals' difference is put down to
        self.corrections: Sequence[float] | None = None
        self.left_out = 0  # mask
        self.due_s = self.odd_s = self.driven_kph2_s = 0.0

    def corrected(self, wheels_kph: Sequence[float]) -> list[float]:
        return [kph * by for kph, by in zip(wheels_kph, self.corrections)] if self.corrections else list(wheels_kph)

    def wait(self, step_s: float) -> None:
        self.diagonal.room = min(self.diagonal.room + LEAK_SHARE_PER_S * step_s, SPARE_SHARE)

    def follow(self, step_s: float, wheels_kph: Sequence[float], force_kph_per_s: float = 0.0) -> bool:
        """Take the four calibrated wheels. True if the corrected ones have jumped."""
        self.due_s += step_s
        # At first any measurement is better than none. Later only those with little slip are taken.
        slipping = force_kph_per_s > GENTLE_KPH_PER_S and not self.are_needless(wheels_kph)
        if self.driven_kph2_s > 3 * MEMORY_KPH2_S and (self.due_s < LOOK_S or slipping):
            return False
        step_s, self.due_s = self.due_s, 0.0
        self.wait(step_s)
        step_s = min(step_s, LOOK_S)
        if min(wheels_kph) < SLOWEST_KPH or self._is_locked(wheels_kph):
            return False
        speed_kph, before = sum(wheels_kph) / 4, self.corrected(wheels_kph)
        self.driven_kph2_s += step_s * speed_kph**2
        if abs(share := self._diagonal_share(wheels_kph)) > WEAR_SHARE and abs(share) < self.diagonal.room * 1.5:
            self._vote(step_s * speed_kph, wheels_kph, share)
        share = self._diagonal_share(wheels_kph)
        self.slow_room = min(self.slow_room, self.diagonal.room)
        if _DIAGONALS[self.wheel] * share > -self.slow_room:
            self.diagonal.measure(share, step_s, speed_kph)
        self.axle.span = AXLE_SPAN if self.driven_kph2_s > AXLE_SPAN * MEMORY_KPH2_S else 1
        if abs(share - self.diagonal.value) < 2 * WEAR_SHARE:  # or half of one wheel's lie would pass for its axle's
            self.axle.measure(self._axle_share(wheels_kph), step_s, speed_kph)
        self._correct()
        self.odd_s = clamp(self.odd_s + (step_s if self.left_out else -step_s), 0.0, 2 * ODD_S)
        return dist(before, self.corrected(wheels_kph)) > 1.0

    def are_needless(self, wheels_kph: Sequence[float]) -> bool:
        """If the wheels agree without the corrections, those came from slip, or from a lie that has ended."""
        if not self.corrections or min(wheels_kph) < SLOWEST_KPH:
            return False
        return abs(self._diagonal_share(wheels_kph)) + abs(self._front_lead(wheels_kph)) < 2 * WEAR_SHARE

    def finding(self) -> tuple[int, str] | None:
        """The wheels whose tyres are odd, and what that looks like."""
        if self.left_out and self.odd_s > ODD_S:
            percent = 100 * (exp(_DIAGONALS[self.wheel] * self.diagonal.value) - 1)
            cause = "a spare or a soft tyre" if percent > 0 else "a larger tyre"
            corner = CORNERS[self.wheel]
            return self.left_out, f"the {corner} wheel runs {percent:+.1f}% from the rest; it looks like {cause}"
        if abs(self.axle.value) > 2.5 * WEAR_SHARE and self.driven_kph2_s > AXLE_SPAN * MEMORY_KPH2_S:
            words = f"one axle runs {abs(self.axle.value):.1%} faster; it looks like other tyres, so run init again"
            return FRONT if self.axle.value > 0 else REAR, words
        return None

    def _is_locked(self, wheels_kph: Sequence[float]) -> bool:
        """A locked axle in a turn: its wheels agree and lie between the others. An odd tyre lies outside the rest."""
        fl, fr, rl, rr = wheels_kph
        (low, high), (first, second) = sorted((sorted((fl, fr)), sorted((rl, rr))), key=lambda pair: pair[0] - pair[1])
        return min(first - low, high - second) > max(WEAR_SHARE * high / 2, (second - first) / 2)

    def _diagonal_share(self, wheels_kph: Sequence[float]) -> float:
        """No turn changes it."""
        others_kph = stand_in_kph(self.wheel, wheels_kph)
        return _DIAGONALS[self.wheel] * log(wheels_kph[self.wheel] / others_kph) if others_kph else 1.0

    def _axle_share(self, wheels_kph: Sequence[float]) -> float:
        return self._front_lead([kph * by for kph, by in zip(wheels_kph, self._wheel_corrections(0.0))])

    def _front_lead(self, wheels_kph: Sequence[float]) -> float:
        return 2 * sum(front_excess(hypot, float, wheels_kph, self.wheelbase_per_track)) / sum(wheels_kph)

    def _vote(self, weight: float, wheels_kph: Sequence[float], share: float) -> None:
        """On the straight the odd wheel stands out. In a turn, guess that it is a small one, which runs fast."""
        fl, fr, rl, rr = wheels_kph
        if min(abs(fl - fr), abs(rl - rr)) < WEAR_SHARE * rr:
            axle = 0 if abs(fl - fr) > abs(rl - rr) else 2
            wheel = max(axle, axle + 1, key=lambda one: abs(wheels_kph[one] - wheels_kph[one ^ 2]))
        else:
            wheel, weight = ((2, 1), (3, 0))[share > 0][self._front_lead(wheels_kph) > 0], weight / 2
        self.votes[wheel] += weight
        self.wheel = self.votes.index(max(self.votes))

    def _wheel_corrections(self, usual: float) -> list[float]:
        corrections = [1.0] * 4
        corrections[self.wheel] = exp(-_DIAGONALS[self.wheel] * self.diagonal.beyond(usual))
        return corrections

    def _correct(self) -> None:
        half = self.axle.beyond(1.5 * WEAR_SHARE) / 2  # which axle changed is not known
        fl, fr, rl, rr = self._wheel_corrections(WEAR_SHARE)
        corrections = (fl * (1 - half), fr * (1 - half), rl * (1 + half), rr * (1 + half))
        self.corrections = None if corrections == (1, 1, 1, 1) else corrections
        # The margin keeps a tyre near the threshold from coming and going.
        odd = abs(self.diagonal.value) > WEAR_SHARE * (1.5 if self.left_out else 2.5)
        self.left_out = (odd and self.driven_kph2_s > MEMORY_KPH2_S) << self.wheel
