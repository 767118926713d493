"""Wheels on one rigid car cannot stay far from its speed. Nothing here depends on the network.

A wheel's allowance for slip comes from that wheel's own past, which whoever holds the other three cannot change. So one
honest wheel limits how far the speed can be moved without an alarm.
"""

from collections import deque
from collections.abc import Sequence

from ..clamp import clamp
from .config import ALL_FOUR, DRIVEN_WHEELS, FRONT, REAR, WHEELS_IN, WheelConfig
from .recovery import Recovery
from .turn import believed_lateral_kph, from_centre, seen_lateral_kph

LIMIT_KPH, LIMIT_SHARE, LIMIT_PER_TURN = 1.7, 0.006, 0.0025  # noise; tyres differ; and more so under side load
PATIENCE_S = 1.2  # a handbrake turn or a lifted wheel is over by then
PAST_LOOKS = 6  # half a second, which holds a few cycles of ABS or of a hopping axle
PULLING_SLIP, BRAKING_SLIP = 0.003, 0.001  # shares of the speed, for each km/h a second
SMOOTH_KPH, SMOOTH_SHARE = 0.25, 0.004  # the shake of a wheel that rolls
SLIDING_KPH_PER_S, SLIP_PER_SHAKE = 4.0, 15.0  # the force from which shake means sliding, and what it then excuses


def _slip_kph(own_kph: Sequence[float], step_s: float, pulling: bool) -> float:
    """How far from the car's speed a wheel with this past may be. `pulling`: it is ahead, and may be driven."""
    kph, steps = own_kph[-1], len(own_kph) - 1
    rate, drag = (kph - own_kph[0]) / (steps * step_s), (kph / 100) ** 2  # both in km/h a second
    slip_kph = kph * (PULLING_SLIP * (rate + drag) if pulling and rate > -drag else BRAKING_SLIP * abs(rate))
    # A wheel that spins or locks shakes, and is under force. One that only shakes is on a rough road.
    shake_kph = sum([abs(a - 2 * b + c) for a, b, c in zip(own_kph, own_kph[1:], own_kph[2:])]) / steps
    shake_kph = max(shake_kph - SMOOTH_KPH - SMOOTH_SHARE * kph, 0.0)
    return slip_kph + shake_kph * min(1 + (rate / SLIDING_KPH_PER_S) ** 4, SLIP_PER_SHAKE)


def _locked_axle_kph(wheels_kph: Sequence[float], kph: float, least_kph: float, most_kph: float) -> float:
    """A locked or limited-slip axle shows less of the turn than the other, which puts its wheels off by this much."""
    # Unlike one odd wheel, it leaves the axle's mean where it was: the front's is higher only by the turn's geometry.
    fl, fr, rl, rr = wheels_kph
    lead_kph = (fl + fr - rl - rr) / 2
    odd_kph = abs(lead_kph - clamp(lead_kph, 0.0, 2 * most_kph**2 / (kph + 1)))
    return max((most_kph - least_kph) / 2 - 2 * odd_kph, 0.0)


class RigidCheck:
    def __init__(self, config: WheelConfig, recovery: Recovery) -> None:
        self.config, self.recovery, self.driven = config, recovery, DRIVEN_WHEELS[config.driven] or ALL_FOUR
        self.past: deque[Sequence[float]] = deque(maxlen=PAST_LOOKS)
        self.slips_kph = [0.0] * 4
        self.away_s = 0.0  # one clock for all, since which wheel is away depends on whom the speed follows

    def beyond_kph(self, wheels_kph: Sequence[float], invalid: int, context: dict[str, float]) -> list[float]:
        """By how much each wheel is over its limit, from what it would read at the recovered speed."""
        (fl, fr, rl, rr), (w_fl, w_fr, w_rl, w_rr) = wheels_kph, self.recovery.weights
        kph = w_fl * fl + w_fr * fr + w_rl * rl + w_rr * rr
        lateral_kph = believed_lateral_kph(seen_lateral_kph(wheels_kph, invalid, kph), context, kph)
        a, b, c, d = from_centre(1.0, lateral_kph / (kph + 1), self.config.wheelbase_per_track)
        kph /= w_fl * a + w_fr * b + w_rl * c + w_rr * d
        least, most = sorted([seen_lateral_kph(wheels_kph, invalid | axle, kph) for axle in (FRONT, REAR)], key=abs)
        believed = believed_lateral_kph(most, context, kph)
        turn_kph = min(abs(most), abs(believed))
        limit_kph = LIMIT_KPH + (LIMIT_SHARE + LIMIT_PER_TURN * turn_kph) * kph
        # An axle that was seen to follow turns may still be a limited-slip one.
        limit_kph += _locked_axle_kph(wheels_kph, kph, abs(least), turn_kph) / (1 + self.config.open_axles)
        if 0.0 in wheels_kph and max(wheels_kph) < 2 * self.config.floor_kph:
            limit_kph += self.config.floor_kph
        # A turn that neither axle shares with the other sensors counts in full against every wheel.
        off_kph = min(abs(most - believed), abs(least - believed_lateral_kph(least, context, kph)))
        if invalid & FRONT and invalid & REAR:
            off_kph = 0.0  # no axle shows a turn at all
        return [max(abs(gap), off_kph) - limit_kph for gap in (fl - a * kph, fr - b * kph, rl - c * kph, rr - d * kph)]

    def away(self, mask: int, wheels_kph: Sequence[float], invalid: int, context: dict[str, float]) -> int:
        """Those of the wheels in `mask` that are over their limit now."""
        beyond_kph = self.beyond_kph(wheels_kph, invalid, context)
        return sum([1 << wheel for wheel in WHEELS_IN[mask & ~invalid] if beyond_kph[wheel] > 0])

    def check(self, step_s: float, wheels_kph: Sequence[float], invalid: int, context: dict[str, float]) -> int:
        """The mask of wheels that are over their limit by more than slip explains, once some have been for too long."""
        self.past.append(wheels_kph)
        straight = max(wheels_kph) - min(wheels_kph) < LIMIT_KPH and not self.away_s
        if len(self.past) < 3 or (straight and abs(believed_lateral_kph(0.0, context, wheels_kph[2])) < LIMIT_KPH):
            self.slips_kph = [0.0] * 4
            return 0
        astray, beyond = 0, self.beyond_kph(wheels_kph, invalid, context)
        for wheel in WHEELS_IN[ALL_FOUR ^ invalid]:
            slip_kph = 0.0
            if beyond[wheel] > 0:
                pulling = bool(self.driven >> wheel & 1) and 4 * wheels_kph[wheel] > sum(wheels_kph)
                slip_kph = _slip_kph([kph[wheel] for kph in self.past], step_s, pulling)
            # A spinning wheel is smooth for a moment now and then, so what was allowed fades slowly.
            slip_kph = max(slip_kph, self.slips_kph[wheel] * (1 - 1 / PAST_LOOKS))
            self.slips_kph[wheel] = clamp(beyond[wheel], 0.0, slip_kph)
            astray |= (beyond[wheel] > slip_kph) << wheel
        self.away_s = clamp(self.away_s + (step_s if astray else -step_s), 0.0, PATIENCE_S)
        return astray if self.away_s >= PATIENCE_S else 0
