"""The recovered speed: a weighted average of the trusted wheels, with weights chosen by class and by braking."""

from collections.abc import Sequence
from math import hypot

from ..clamp import clamp
from .config import ALL_FOUR, CLASS_MASKS, CLASS_OF_MASK, DRIVEN_WHEELS, FRONT, REAR, WheelConfig
from .jumps import GAIN_KPH_PER_S, LOSS_KPH_PER_S
from .turn import TRACK_M, believed_lateral_kph, from_centre, seen_lateral_kph, sensed_lateral_kph

BRAKING_KPH_PER_S = -2.5  # more than the engine and the air take off
SMOOTHING_S = 0.02  # bumps shake the wheels faster than this, and the car cannot
LAG_S = 0.2  # of the acceleration, and of letting a spinning axle back in
UNSEEN_TURN_S = 3.0  # how long a turn is taken to last once nothing shows it
# An axle's weight fades as the car pulls and the axle leads. With a switch, a small lie could move the speed far.
PULL_KPH_PER_S, LEAD_KPH, LEAD_SHARE = 3.0, 3.0, 0.015
DRIVEN_SHARE = 0.7  # a driven wheel's weight in traction, against a free one's


def default_weights(driven: str) -> dict[str, list[list[float]]]:
    """For each class, the four wheels' weights.

    The weights stay close to equal, so that no one wheel can move the speed far before it is caught.
    """

    def table(slipping: int) -> list[list[float]]:
        shares = [
            [0.0 if mask >> wheel & 1 else DRIVEN_SHARE if slipping >> wheel & 1 else 1.0 for wheel in range(4)]
            for mask in CLASS_MASKS
        ]
        return [[share / (sum(row) or 1) for share in row] for row in shares]

    return {"traction": table(DRIVEN_WHEELS[driven]), "braking": table(0)}


class Recovery:
    """`speed` runs at every update. What changes more slowly is worked out for it in `follow`."""

    def __init__(self, config: WheelConfig) -> None:
        self.wheelbase_per_track, self.driven = config.wheelbase_per_track, DRIVEN_WHEELS[config.driven]
        tables = config.weights or default_weights(config.driven)
        self.tables = (_by_mask(tables["traction"]), _by_mask(tables["braking"]))
        self.braking = False
        self.period_s = 0.01
        self.acceleration_kph_per_s = self.front_spin = self.rear_spin = 0.0
        self.turn_share = 0.0  # lateral speed over the car's: a measure of the path's bend, which changes slowly
        self.paths = (1.0, 1.0, 1.0, 1.0)  # each wheel's speed over the car's
        self.last_kph: float | None = None
        self.rolling_kph: float | None = None
        self.rolled_kph = 0.0  # the latest `rolling_kph`, kept when the track is lost
        self.mask = 0
        self._weigh(0)

    def speed(self, mask: int, fl: float, fr: float, rl: float, rr: float) -> float:
        if mask != self.mask:
            if self.mask & ~mask:
                self.lose_track()  # a wheel that is let back in may show that the last speed was wrong
            self._weigh(mask)
        w_fl, w_fr, w_rl, w_rr, drift_kph, gain, reach_kph = self.terms
        kph = w_fl * fl + w_fr * fr + w_rl * rl + w_rr * rr
        if kph and self.last_kph is not None:
            # Looking ahead by the acceleration keeps the filter from lagging.
            step_kph = drift_kph + gain * (kph - self.last_kph - drift_kph)
            kph = self.last_kph + (
                step_kph if -reach_kph < step_kph < reach_kph else clamp(step_kph, -reach_kph, reach_kph)
            )
        self.last_kph = kph
        return kph

    @property
    def force_kph_per_s(self) -> float:
        """The car's acceleration, along and across."""
        return hypot(self.acceleration_kph_per_s, self.turn_share * self.rolled_kph**2 / (3.6 * TRACK_M))

    def lose_track(self) -> None:
        self.last_kph = self.rolling_kph = None

    def _weigh(self, mask: int) -> None:
        w_fl, w_fr, w_rl, w_rr = self.tables[self.braking][mask]
        p_fl, p_fr, p_rl, p_rr = self.paths
        front, rear = 1.001 - self.front_spin, 1.001 - self.rear_spin
        path = front * (w_fl * p_fl + w_fr * p_fr) + rear * (w_rl * p_rl + w_rr * p_rr)
        front, rear, period_s = front / path, rear / path, self.period_s
        self.mask, self.weights = mask, (w_fl * front, w_fr * front, w_rl * rear, w_rr * rear)
        smoothing = (self.acceleration_kph_per_s * period_s, period_s / (period_s + SMOOTHING_S))
        self.terms = (*self.weights, *smoothing, LOSS_KPH_PER_S * period_s)

    def follow_turn(self, step_s: float, wheels_kph: Sequence[float], context: dict[str, float]) -> None:
        mask, speed_kph, lag_s = self.mask, self.last_kph or self.rolling_kph, step_s
        if not speed_kph:
            return
        if mask & FRONT and mask & REAR:
            lateral_kph = sensed_lateral_kph(context, speed_kph)
            if lateral_kph is None:
                lateral_kph, lag_s = 0.0, UNSEEN_TURN_S
        else:
            lateral_kph = seen_lateral_kph(wheels_kph, mask, speed_kph)
            if context and (mask or self.front_spin or self.rear_spin):  # no second axle checks this one
                lateral_kph = believed_lateral_kph(lateral_kph, context, speed_kph)
        share = clamp(lateral_kph / (speed_kph + 0.1), -0.5, 0.5)
        self.turn_share += (share - self.turn_share) * step_s / (step_s + lag_s)
        self.paths = from_centre(1.0, self.turn_share, self.wheelbase_per_track)

    def follow_force(self, step_s: float, wheels_kph: Sequence[float], context: dict[str, float]) -> None:
        """The acceleration is the slower axle's. The other spins if it leads while that one gains speed."""
        mask, (fl, fr, rl, rr), (p_fl, p_fr, p_rl, p_rr) = self.mask, wheels_kph, self.paths
        centred = fl, fr, rl, rr = fl / p_fl, fr / p_fr, rl / p_rl, rr / p_rr
        if mask:  # a wheel that is left out is stood in for by the nearest that is not
            fl, fr, rl, rr = [next(centred[w ^ by] for by in range(4) if not mask >> (w ^ by) & 1) for w in range(4)]
        front_kph, rear_kph = (fl + fr) / 2, (rl + rr) / 2
        rolling_kph, blend = front_kph if front_kph < rear_kph else rear_kph, step_s / (step_s + LAG_S)
        if self.rolling_kph is not None:
            rate = clamp((rolling_kph - self.rolling_kph) / step_s, -LOSS_KPH_PER_S, GAIN_KPH_PER_S)
            self.acceleration_kph_per_s += blend * (rate - self.acceleration_kph_per_s)
        self.rolling_kph, self.rolled_kph, pull = rolling_kph, rolling_kph, self.acceleration_kph_per_s
        self.braking = context["brake"] > 0 if "brake" in context else pull < BRAKING_KPH_PER_S
        lead_kph = (max(fl, fr) if front_kph > rear_kph else max(rl, rr)) - rolling_kph * (1 + LEAD_SHARE)
        spin = _fade(pull, PULL_KPH_PER_S) * _fade(lead_kph, LEAD_KPH) if lead_kph > LEAD_KPH / 3 else 0.0
        if spin or self.front_spin or self.rear_spin:
            # A hopping axle touches the road's speed between hops, so its weight comes back slowly.
            self.front_spin = max(spin * (front_kph > rear_kph and self.driven != REAR), self.front_spin - blend)
            self.rear_spin = max(spin * (rear_kph > front_kph and self.driven != FRONT), self.rear_spin - blend)
        self._weigh(mask)


def _fade(value: float, full: float) -> float:
    """From 0 at a third of `full`, to 1."""
    return clamp(1.5 * value / full - 0.5, 0.0, 1.0)


def _by_mask(table: Sequence[Sequence[float]]) -> list[tuple[float, ...]]:
    """Weights by mask instead of by class, with none on an untrusted wheel whatever the manifest says."""
    rows = []
    for mask in range(ALL_FOUR):
        row = [0.0 if mask >> wheel & 1 else float(table[CLASS_OF_MASK[mask]][wheel]) for wheel in range(4)]
        if not (min(row) >= 0 and 0 < sum(row) < 2):
            raise ValueError("each class's `weights` must be positive and sum to 1")
        rows.append(tuple(weight / sum(row) for weight in row))
    return rows
