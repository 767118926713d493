"""The recovered speed: a weighted average of the trusted wheels, with weights chosen by class and by braking."""

from collections.abc import Sequence
from math import inf

from ..clamp import clamp
from .config import ALL_FOUR, CLASS_MASKS, CLASS_OF_MASK, FRONT, REAR, WheelConfig
from .turn import believed_lateral_kph, from_centre, sensed_lateral_kph, widest_lateral_kph

BRAKING_KPH_PER_S = -2.5  # more than the engine and the air take off
SMOOTHING_S = 0.02
SMOOTHED_FROM_KPH = 3.0
SPIN_RISE_KPH_PER_S = 8.0
# Between these, a leading axle's weight fades to nothing. With a switch, a small lie could move the speed far.
PULL_KPH_PER_S, LEAD_KPH = (1.5, 4.0), (1.0, 3.0)
TYRES_SHARE = 0.015  # of the speed, by which an axle may lead with no slip at all
SPIN_FADE_S = 0.3
DRIVEN_SHARE = 0.7
_DRIVEN_WHEELS = {"front": FRONT, "rear": REAR, "all": 0, "unknown": 0}


def default_weights(driven: str) -> dict[str, list[list[float]]]:
    """For each class, the four wheels' weights. In traction a driven wheel counts DRIVEN_SHARE of a free one.

    The weights stay close to equal, so that no one wheel can move the speed far before it is caught.
    """

    def table(slipping: int) -> list[list[float]]:
        shares = [
            [0.0 if mask >> wheel & 1 else DRIVEN_SHARE if slipping >> wheel & 1 else 1.0 for wheel in range(4)]
            for mask in CLASS_MASKS
        ]
        return [[share / (sum(row) or 1) for share in row] for row in shares]

    return {"traction": table(_DRIVEN_WHEELS[driven]), "braking": table(0)}


class Recovery:
    """`speed` runs at every update, so the weights and the turn's correction are worked out ahead, in `follow_spin`."""

    def __init__(self, config: WheelConfig) -> None:
        self.wheelbase_per_track = config.wheelbase_per_track
        self.driven = _DRIVEN_WHEELS[config.driven]
        self.tables = {
            name: _by_mask(table) for name, table in (config.weights or default_weights(config.driven)).items()
        }
        self.table = self.tables["traction"]
        self.braking = False
        self.acceleration_kph_per_s = 0.0
        self.turn_share = 0.0  # lateral speed over the car's: a measure of the path's bend, which changes slowly
        self.paths = (1.0, 1.0, 1.0, 1.0)  # each wheel's speed over the car's
        self.front_spin = self.rear_spin = self.pull_kph_per_s = 0.0
        self.slower_kph: float | None = None
        self.tracked_kph: float | None = None
        self.mask = -1
        self.terms = (0.0,) * 5
        self.period_s = 0.01
        self.last_kph: float | None = None
        self.gain, self.drift_kph, self.rise_kph = 1.0, 0.0, inf

    def speed(self, mask: int, fl: float, fr: float, rl: float, rr: float) -> float:
        if mask != self.mask:
            self._weigh(mask)
        w_fl, w_fr, w_rl, w_rr, turn_factor = self.terms
        kph = (w_fl * fl + w_fr * fr + w_rl * rl + w_rr * rr) * turn_factor
        if self.last_kph and kph > SMOOTHED_FROM_KPH:
            # Bumps shake the wheels and not the car. Looking ahead by the acceleration keeps the filter from lagging.
            expected_kph = self.last_kph + self.drift_kph
            step_kph = (kph - expected_kph) * self.gain
            kph = expected_kph + (step_kph if step_kph < self.rise_kph else self.rise_kph)
        self.last_kph = kph
        return kph

    def lose_track(self) -> None:
        self.last_kph = self.tracked_kph = self.slower_kph = None

    def _weigh(self, mask: int) -> None:
        w_fl, w_fr, w_rl, w_rr = self.table[mask]
        p_fl, p_fr, p_rl, p_rr = self.paths
        front, rear = 1.001 - self.front_spin, 1.001 - self.rear_spin
        w_fl, w_fr, w_rl, w_rr = w_fl * front, w_fr * front, w_rl * rear, w_rr * rear
        mean_path = w_fl * p_fl + w_fr * p_fr + w_rl * p_rl + w_rr * p_rr
        # With only wheels that may be spinning left, follow their troughs.
        lone_axle = REAR if mask & FRONT == FRONT else FRONT if mask & REAR == REAR else 0
        spinning = lone_axle and self.driven in (0, lone_axle) and self.acceleration_kph_per_s > 4
        self.rise_kph = SPIN_RISE_KPH_PER_S * self.period_s if spinning else inf
        self.mask, self.terms = mask, (w_fl, w_fr, w_rl, w_rr, 1 / mean_path)

    def track(
        self, step_s: float, mask: int, wheels_kph: Sequence[float], speed_kph: float, context: dict[str, float]
    ) -> None:
        """Follow the car's acceleration and turning."""
        if self.tracked_kph is not None:
            change_kph = speed_kph - self.tracked_kph
            self.acceleration_kph_per_s = _follow_rate(self.acceleration_kph_per_s, change_kph, step_s)
        self.tracked_kph = speed_kph
        self.braking = context["brake"] > 0 if "brake" in context else self.acceleration_kph_per_s < BRAKING_KPH_PER_S

        fl, fr, rl, rr = wheels_kph
        front, rear = fr * fr - fl * fl, rr * rr - rl * rl
        if mask & FRONT and mask & REAR:
            lateral_kph = sensed_lateral_kph(context, speed_kph)
            wanted, lag_s = (0.0, 3.0) if lateral_kph is None else (lateral_kph, 0.05)
        else:
            # Both axles give the same difference of squares in a turn. Slip mostly adds to it, so take the smaller.
            squares = rear if mask & FRONT or (not mask & REAR and abs(rear) < abs(front)) else front
            wanted, lag_s = squares / (2 * speed_kph + 0.2), 0.08
            if context and (mask or self.front_spin or self.rear_spin):  # no second axle checks this one
                wanted = believed_lateral_kph(wanted, context, speed_kph)
        if speed_kph > 1.5:
            widest = widest_lateral_kph(speed_kph)
            share = clamp(wanted, -widest, widest) / speed_kph
            self.turn_share += (share - self.turn_share) * step_s / (step_s + lag_s)
        self.paths = from_centre(1.0, self.turn_share, self.wheelbase_per_track)

        self.gain, self.drift_kph = (
            self.period_s / (self.period_s + SMOOTHING_S),
            self.acceleration_kph_per_s * self.period_s,
        )
        self.table = self.tables["braking" if self.braking else "traction"]

    def expected_kph(self, wheels_kph: Sequence[float], speed_kph: float, context: dict[str, float]) -> Sequence[float]:
        """What each wheel would read at this speed, in as much of their turn as can be believed."""
        lateral_kph = self.turn_share * speed_kph
        if self.front_spin > 0.5 or self.rear_spin > 0.5:
            left, right = wheels_kph[2:] if self.front_spin else wheels_kph[:2]
            widest = widest_lateral_kph(speed_kph)
            lateral_kph = clamp((right * right - left * left) / (2 * speed_kph + 0.2), -widest, widest)
        if context:
            lateral_kph = believed_lateral_kph(lateral_kph, context, speed_kph)
        return from_centre(speed_kph, lateral_kph, self.wheelbase_per_track)

    def follow_spin(self, step_s: float, mask: int, wheels_kph: Sequence[float]) -> None:
        """Follow wheelspin, and bring the weights up to date with that and with `track`."""
        self._measure_spin(step_s, mask, wheels_kph)
        self._weigh(mask)

    def _measure_spin(self, step_s: float, mask: int, wheels_kph: Sequence[float]) -> None:
        """An axle spins if it leads the other while that one gains speed.

        Judging by the recovered speed would chatter, since taking the axle's weight away makes that speed drop.
        """
        coasting = self.acceleration_kph_per_s < 0.5 and not (self.front_spin or self.rear_spin)
        if coasting or mask & FRONT == FRONT or mask & REAR == REAR:
            self.front_spin = self.rear_spin = 0.0
            self.slower_kph, self.pull_kph_per_s = None, self.acceleration_kph_per_s
            return
        (fl, fr, rl, rr), (p_fl, p_fr, p_rl, p_rr) = wheels_kph, self.paths
        centred = (fl / p_fl, fr / p_fr, rl / p_rl, rr / p_rr)
        # A wheel that is left out is stood in for by the other on its axle.
        fl, fr, rl, rr = [centred[wheel ^ mask >> wheel & 1] for wheel in range(4)] if mask else centred
        front_kph, rear_kph = (fl + fr) / 2, (rl + rr) / 2
        slower_kph = front_kph if front_kph < rear_kph else rear_kph
        if self.slower_kph is not None:
            self.pull_kph_per_s = _follow_rate(self.pull_kph_per_s, slower_kph - self.slower_kph, step_s)
        self.slower_kph = slower_kph
        front_spin = rear_spin = 0.0
        if self.pull_kph_per_s > PULL_KPH_PER_S[0]:
            pulling = _share(self.pull_kph_per_s, PULL_KPH_PER_S)
            rolling_kph = slower_kph * (1 + TYRES_SHARE)
            if front_kph > rear_kph and self.driven != REAR:
                front_spin = pulling * _share(front_kph + abs(fl - fr) / 2 - rolling_kph, LEAD_KPH)
            elif rear_kph > front_kph and self.driven != FRONT:
                rear_spin = pulling * _share(rear_kph + abs(rl - rr) / 2 - rolling_kph, LEAD_KPH)
        # A hopping axle touches the road's speed between hops.
        self.front_spin = 0.0 if rear_spin else clamp(self.front_spin - step_s / SPIN_FADE_S, front_spin, 1.0)
        self.rear_spin = 0.0 if front_spin else clamp(self.rear_spin - step_s / SPIN_FADE_S, rear_spin, 1.0)


def _share(value: float, ends: tuple[float, float]) -> float:
    return clamp((value - ends[0]) / (ends[1] - ends[0]), 0.0, 1.0)


def _follow_rate(kph_per_s: float, change_kph: float, step_s: float) -> float:
    return kph_per_s + (clamp(change_kph / step_s, -45.0, 22.0) - kph_per_s) * step_s / (step_s + 0.2)


def _by_mask(table: Sequence[Sequence[float]]) -> list[tuple[float, ...]]:
    """Weights by mask instead of by class, with none on an untrusted wheel whatever the manifest says."""
    rows = []
    for mask in range(ALL_FOUR):
        row = [0.0 if mask >> wheel & 1 else float(table[CLASS_OF_MASK[mask]][wheel]) for wheel in range(4)]
        if not (min(row) >= 0 and 0 < sum(row) < 2):
            raise ValueError("each class's `weights` must be positive and sum to 1")
        rows.append(tuple(weight / sum(row) for weight in row))
    return rows
