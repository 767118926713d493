"""What an attack is, and which shape of lie each kind tells."""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...edge.wheels.config import WheelConfig
from ...firmware_interface.signals import SignalSpec
from .shapes import SHAPES, Moment

PAPER_OFFSET_KPH = (7.875, 8.625, 7.75, 7.75)
PAPER_LENGTH_S = 0.73
WAVE_PERIOD_S = 1.0
_LEAST_TOP_SPEED_KPH = 100  # a DBC that gives a wheel less than this has a placeholder for its range

# (the frame's time in seconds, the true value) -> the forged value, or None to drop the frame
Forge = Callable[[float, float], float | None]


@dataclass(frozen=True, kw_only=True)
class Target:
    """A signal that can be forged. Its values and sizes are in km/h for a wheel, else in the DBC's unit."""

    spec: SignalSpec
    limits: tuple[float, float]  # what the signal can carry
    seen: tuple[float, float]  # what it carries in ordinary driving
    per_unit: float = 1.0
    wheel: int | None = None  # 0 for the front left up to 3 for the rear right

    def value(self, raw: int) -> float:
        return (raw * self.spec.scale + self.spec.offset) * self.per_unit

    def raw(self, value: float) -> int:
        """The nearest raw value within the limits that does not mean "no reading"."""
        if value == math.inf:  # asked for on purpose: what a failed sensor sends
            return max(self.spec.invalid_raws, default=self.spec.raw_range[1])
        raw = self.spec.to_raw(min(max(value, self.limits[0]), self.limits[1]) / self.per_unit)
        inwards = -1 if 2 * raw > sum(self.spec.raw_range) else 1
        while raw in self.spec.invalid_raws:
            raw += inwards
        return raw


def _limits(spec: SignalSpec, needed: tuple[float, float]) -> tuple[float, float]:
    """The DBC's range if it holds `needed`, else all that the field can hold. Many DBC files give a false range."""
    low, high = sorted(raw * spec.scale + spec.offset for raw in spec.raw_range)
    if spec.minimum is None or spec.maximum is None or spec.minimum >= spec.maximum:
        return low, high
    step = abs(spec.scale)
    if spec.minimum - step <= needed[0] and needed[1] <= spec.maximum + step:
        return max(low, spec.minimum), min(high, spec.maximum)
    return low, high


def signal_target(spec: SignalSpec, seen_low: float, seen_high: float) -> Target:
    return Target(spec=spec, limits=_limits(spec, (seen_low, seen_high)), seen=(seen_low, seen_high))


def wheel_targets(config: WheelConfig) -> list[Target]:
    targets = []
    for wheel, spec in enumerate(config.wheels):
        low, high = (
            end * config.kph_per_unit for end in _limits(spec, (0, _LEAST_TOP_SPEED_KPH / config.kph_per_unit))
        )
        lowest, highest = config.valid_range(wheel)  # beyond it a value is a sensor's fault, and no lie
        limits = (max(low, lowest if spec.signed else 0.0), min(high, highest))
        seen = (0.0, float(_LEAST_TOP_SPEED_KPH))
        targets.append(Target(spec=spec, limits=limits, seen=seen, per_unit=config.kph_per_unit, wheel=wheel))
    return targets


@dataclass(frozen=True, kw_only=True)
class Attack:
    """One lie, told in every frame of `targets` from `start_s` to `end_s`, both included."""

    kind: str
    start_s: float
    end_s: float
    targets: tuple[Target, ...]
    # One for each target: an offset, a level, a gain less one, a rate per second (creep) or an age in seconds (replay).
    sizes: tuple[float, ...]
    added: bool = False  # the true frames stay, and forged ones go between them
    seed: int = 0
    # A lie that a search shaped: what to add to each frame of each target. NaN drops it; infinity makes it invalid.
    offsets: tuple[Sequence[float], ...] = ()

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(target.spec.name for target in self.targets)

    @property
    def listens_from_s(self) -> float:
        """A replay must hear the values before it can repeat them."""
        return self.start_s - (max(self.sizes) if self.kind in ("replay", "playback") else 0.0)


# The kinds that users name, by their shape.
_SHAPE_OF_KIND = {
    **dict.fromkeys(("additive", "offset", "majority", "held", "small", "all-four"), "offset"),
    **dict.fromkeys(("zero", "plateau", "flooding", "noise", "full-noise"), "constant"),
    **{kind: kind for kind in ("creep", "wave", "gain", "freeze", "replay")},
    **{"random": "noisy offset", "drift": "ramp", "playback": "replay"},
}


def start_lie(attack: Attack, index: int) -> Forge:
    """The lie about one of an attack's targets. Call it with each true value in turn, from `listens_from_s` on."""
    kind, target, start_s = attack.kind, attack.targets[index], attack.start_s
    if attack.offsets:
        offsets = iter(attack.offsets[index])
        return lambda _, true: None if math.isnan(offset := next(offsets, 0.0)) else true + offset
    if kind == "suppress":
        return lambda *_: None
    shape, size = SHAPES[_SHAPE_OF_KIND[kind]], attack.sizes[index]
    low, high = {"zero": (0.0, 0.0), "noise": target.seen, "full-noise": target.limits}.get(kind, (size, size))
    span_s = WAVE_PERIOD_S if kind == "wave" else attack.end_s - start_s if target.wheel is None else PAPER_LENGTH_S
    draw, replays = random.Random(f"{attack.seed} {index}").random, _SHAPE_OF_KIND[kind] == "replay"
    heard: deque[tuple[float, float]] = deque(maxlen=None if replays else 1)
    first: list[float] = []

    def forge(time_s: float, true: float) -> float:
        heard.append((time_s, true))
        while len(heard) > 1 and heard[1][0] <= time_s - size:
            heard.popleft()
        first[:] = first or [true]
        moment = Moment(true, time_s - start_s, first[0], heard[0][1], chance := draw())
        return float(shape(moment, low + (high - low) * chance, span_s))

    return forge
