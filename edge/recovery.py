"""The recovered speed: a weighted average of the trusted wheels, with weights chosen by class and by braking."""

from collections.abc import Sequence
from math import hypot, inf
from typing import Any

from .wheel_config import ALL_FOUR, CLASS_MASKS, CLASS_OF_MASK, FRONT, REAR, WHEELS_IN, WheelConfig

BRAKING_KPH_PER_S = -2.5  # more than the engine and the air take off
TRACK_M = 1.6
SMOOTHING_S = 0.02
SMOOTHED_FROM_KPH = 3.0
SPIN_RISE_KPH_PER_S = 8.0
_DRIVEN_WHEELS = {"front": FRONT, "rear": REAR, "all": 0, "unknown": 0}


def default_weights(driven: str, driven_share: float = 0.7) -> dict[str, list[list[float]]]:
    """For each class, the four wheels' weights. In traction a driven wheel counts `driven_share` of a free one.

    The weights stay close to equal, so that no one wheel can move the speed far before it is caught.
    """

    def table(slipping: int) -> list[list[float]]:
        shares = [
            [0.0 if mask >> wheel & 1 else driven_share if slipping >> wheel & 1 else 1.0 for wheel in range(4)]
            for mask in CLASS_MASKS
        ]
        return [[share / (sum(row) or 1) for share in row] for row in shares]

    return {"traction": table(_DRIVEN_WHEELS[driven]), "braking": table(0)}


def to_centre(wheel: int, kph: Any, lateral_kph: Any, wheelbase_per_track: float) -> Any:
    """The speed at the middle of the rear axle, from one wheel's. `lateral_kph` is rear right less rear left."""
    if wheel < 2:
        squared = kph * kph - (wheelbase_per_track * lateral_kph) ** 2
        kph = ((squared + abs(squared)) / 2) ** 0.5
    return kph - lateral_kph / 2 if wheel & 1 else kph + lateral_kph / 2


def widest_lateral_kph(speed_kph: float) -> float:
    """The most by which a turn can part the two sides: full lock when slow, and 1.1 g of grip when fast."""
    return min(0.5 * speed_kph, 3.6**2 * TRACK_M * 10.8 / (speed_kph + 0.1))


class Recovery:
    """`speed` runs at every update, so the weights and the turn's correction are worked out ahead, in `track`."""

    def __init__(self, config: WheelConfig) -> None:
        self.wheelbase_per_track = config.wheelbase_per_track
        self.driven = _DRIVEN_WHEELS[config.driven]
        self.tables = {
            name: _by_mask(table) for name, table in (config.weights or default_weights(config.driven)).items()
        }
        self.tables |= {axle: _by_mask(default_weights(axle, 0.001)["traction"]) for axle in ("front", "rear")}
        self.table = self.tables["traction"]
        self.braking = False
        self.acceleration_kph_per_s = 0.0
        self.turn_share = 0.0  # lateral speed over the car's: a measure of the path's bend, which changes slowly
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
        self.last_kph = self.tracked_kph = None

    def _weigh(self, mask: int) -> None:
        w_fl, w_fr, w_rl, w_rr = self.table[mask]
        half, sideways = self.turn_share / 2, self.turn_share * self.wheelbase_per_track
        mean_path = (
            w_fl * hypot(1 - half, sideways) + w_fr * hypot(1 + half, sideways) + w_rl * (1 - half) + w_rr * (1 + half)
        )
        # With only wheels that may be spinning left, follow their troughs.
        lone_axle = REAR if mask & FRONT == FRONT else FRONT if mask & REAR == REAR else 0
        spinning = lone_axle and self.driven in (0, lone_axle) and self.acceleration_kph_per_s > 4
        self.rise_kph = SPIN_RISE_KPH_PER_S * self.period_s if spinning else inf
        self.mask, self.terms = mask, (w_fl, w_fr, w_rl, w_rr, 1 / mean_path)

    def track(
        self,
        step_s: float,
        mask: int,
        wheels_kph: Sequence[float],
        speed_kph: float,
        braking: bool | None,
        lateral_kph: float | None,
    ) -> None:
        """Follow the car's acceleration and turning. `braking` and `lateral_kph` come from context signals, if any."""
        if self.tracked_kph is not None:
            rate = min(max((speed_kph - self.tracked_kph) / step_s, -45), 22)
            self.acceleration_kph_per_s += (rate - self.acceleration_kph_per_s) * step_s / (step_s + 0.2)
        self.tracked_kph = speed_kph
        self.braking = self.acceleration_kph_per_s < BRAKING_KPH_PER_S if braking is None else braking

        # Both axles give the same difference of squares in a turn. Slip adds to it, so take the smaller.
        fl, fr, rl, rr = wheels_kph
        front, rear = fr * fr - fl * fl, rr * rr - rl * rl
        if mask & FRONT and mask & REAR:
            wanted, lag_s = (0.0, 3.0) if lateral_kph is None else (lateral_kph, 0.05)
        else:
            squares = rear if mask & FRONT or (not mask & REAR and abs(rear) < abs(front)) else front
            wanted, lag_s = squares / (2 * speed_kph + 0.2), 0.08
        if speed_kph > 1.5:
            widest = widest_lateral_kph(speed_kph)
            share = min(max(wanted, -widest), widest) / speed_kph
            self.turn_share += (share - self.turn_share) * step_s / (step_s + lag_s)

        self.gain, self.drift_kph = (
            self.period_s / (self.period_s + SMOOTHING_S),
            self.acceleration_kph_per_s * self.period_s,
        )
        table = "braking" if self.braking else "traction"
        if self.acceleration_kph_per_s > 4:
            table = self._spinning_axle(mask, wheels_kph, speed_kph) or table
        self.table, self.mask = self.tables[table], -1

    def _spinning_axle(self, mask: int, wheels_kph: Sequence[float], speed_kph: float) -> str | None:
        if mask & FRONT == FRONT or mask & REAR == REAR:
            return None
        lateral_kph = self.turn_share * speed_kph
        front, rear = (
            max(
                to_centre(wheel, wheels_kph[wheel], lateral_kph, self.wheelbase_per_track)
                for wheel in WHEELS_IN[axle & ~mask]
            )
            for axle in (FRONT, REAR)
        )
        if front - rear > 2 and self.driven != REAR:
            return "front"
        return "rear" if rear - front > 2 and self.driven != FRONT else None


def _by_mask(table: Sequence[Sequence[float]]) -> list[tuple[float, ...]]:
    """Weights by mask instead of by class, with none on an untrusted wheel whatever the manifest says."""
    rows = []
    for mask in range(ALL_FOUR):
        row = [0.0 if mask >> wheel & 1 else float(table[CLASS_OF_MASK[mask]][wheel]) for wheel in range(4)]
        if not (min(row) >= 0 and 0 < sum(row) < 2):
            raise ValueError("each class's `weights` must be positive and sum to 1")
        rows.append(tuple(weight / sum(row) for weight in row))
    return rows
