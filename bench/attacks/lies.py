"""What an attack is, and the value that each kind of lie puts in place of the true one."""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...edge.wheels.config import WheelConfig
from ...firmware_interface.signals import SignalSpec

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
        limits = (low if spec.signed else max(low, 0.0), high)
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
    offsets: tuple[Sequence[float], ...] = ()  # a lie that a search shaped: for each target, what to add to each frame

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(target.spec.name for target in self.targets)

    @property
    def listens_from_s(self) -> float:
        """A replay must hear the values before it can repeat them."""
        return self.start_s - (max(self.sizes) if self.kind in ("replay", "playback") else 0.0)


def _freeze() -> Forge:
    held: list[float] = []

    def forge(_: float, true: float) -> float:
        if not held:
            held.append(true)
        return held[0]

    return forge


def _replay(age_s: float) -> Forge:
    heard: deque[tuple[float, float]] = deque()

    def forge(time_s: float, true: float) -> float:
        heard.append((time_s, true))
        while len(heard) > 1 and heard[1][0] <= time_s - age_s:
            heard.popleft()
        return heard[0][1]

    return forge


def start_lie(attack: Attack, index: int) -> Forge:
    """The lie about one of an attack's targets. Call it with each true value in turn, from `listens_from_s` on."""
    target, size, start_s = attack.targets[index], attack.sizes[index], attack.start_s
    if attack.offsets:
        offsets = iter(attack.offsets[index])
        return lambda _, true: true + next(offsets, 0.0)
    uniform = random.Random(f"{attack.seed} {index}").uniform
    ramp_s = attack.end_s - start_s if target.wheel is None else PAPER_LENGTH_S
    match attack.kind:
        case "additive" | "offset" | "majority" | "held" | "small" | "all-four":
            return lambda _, true: true + size
        case "random":
            return lambda _, true: true + uniform(0, size)
        case "drift":
            return lambda time_s, true: true + size * min((time_s - start_s) / ramp_s, 1)
        case "creep":
            return lambda time_s, true: true + size * (time_s - start_s)
        case "wave":
            return lambda time_s, true: true + size * math.sin(math.tau * (time_s - start_s) / WAVE_PERIOD_S)
        case "gain":
            return lambda _, true: true * (1 + size)
        case "zero":
            return lambda *_: 0.0
        case "plateau" | "flooding":
            return lambda *_: size
        case "noise":
            return lambda *_: uniform(*target.seen)
        case "full-noise":
            return lambda *_: uniform(*target.limits)
        case "freeze":
            return _freeze()
        case "replay" | "playback":
            return _replay(size)
        case "suppress":
            return lambda *_: None
    raise ValueError(f"no lie is called {attack.kind!r}")
