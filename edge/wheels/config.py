"""The `wheels` section of a manifest: where a car's wheel speeds are, and what calibration found."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ...firmware_interface.signals import SignalSpec

WHEELS = ("fl", "fr", "rl", "rr")
CORNERS = ("front left", "front right", "rear left", "rear right")
FRONT, REAR, LEFT, RIGHT, ALL_FOUR = 0b0011, 0b1100, 0b0101, 0b1010, 0b1111
WHEELS_IN = tuple(tuple(wheel for wheel in range(4) if mask >> wheel & 1) for mask in range(16))
# The untrusted wheels (bit 0 is front left) of the 15 published classes, then of class 15.
CLASS_MASKS = (0, 1, 2, 4, 8, 3, 5, 9, 6, 10, 12, 7, 11, 13, 14, ALL_FOUR)
DRIVEN_WHEELS = {"front": FRONT, "rear": REAR, "all": 0, "unknown": 0}
MODEL_KINDS = ("default", "paper")
HIGHEST_FLOOR_KPH = 3.3
LOWEST_KPH, HIGHEST_KPH = -60.0, 399.0  # no car reverses faster, and no road car goes faster
CLASS_OF_MASK = tuple(CLASS_MASKS.index(mask) for mask in range(16))


@dataclass(frozen=True, kw_only=True)
class ContextSignal:
    """A signal that does not come from the wheels. value = gain * the DBC's value + bias, in its role's unit:

    brake: pressed above zero. acceleration: km/h per second, forwards. yaw: km/h by which the right rear wheel
    outruns the left. rough_yaw: the same, with a gain that may be out by a factor of two. steering: that difference as
    a share of the rear axle's speed, in a gentle turn.
    """

    spec: SignalSpec
    gain: float
    bias: float
    error: float = 0.0  # RMS left by the fit, in the role's unit


@dataclass(frozen=True, kw_only=True)
class Counter:
    """A rolling counter in a wheel message, whose step the clean logs confirm."""

    spec: SignalSpec
    step: int
    modulus: int


@dataclass(frozen=True, kw_only=True)
class WheelConfig:
    wheels: tuple[SignalSpec, ...]  # front left, front right, rear left, rear right
    kph_per_unit: float
    period_s: float | None = None  # mean time between updates; None if no log showed it
    faults: tuple[SignalSpec | None, ...] = (None,) * 4  # each wheel's own fault flag, in that wheel's message
    counters: tuple[Counter, ...] = ()
    context: dict[str, ContextSignal] = field(default_factory=dict)  # by role
    ratios: tuple[float, ...] = (1.0,) * 4  # received speed * ratio = speed on a common tyre
    wheelbase_per_track: float = 1.75
    floor_kph: float = HIGHEST_FLOOR_KPH  # the sensors may read zero below this
    driven: str = "unknown"  # front, rear, all or unknown
    open_axles: bool = False  # True if both axles were seen to follow a turn, so that neither is locked
    # {"traction": ..., "braking": ...}: for each class, the four wheels' weights. None: the defaults.
    weights: dict[str, list[list[float]]] | None = None
    recovery: str = "weighted"  # or a published rule: paper, recursive, voting
    model: dict[str, Any] = field(default_factory=lambda: {"kind": "default"})  # its kind, and how it was trained
    made: dict[str, Any] = field(default_factory=dict)  # how the calibration was made, for `info`

    def __post_init__(self) -> None:
        if self.model["kind"] not in MODEL_KINDS:
            raise ValueError(f"`model.kind` must be {' or '.join(MODEL_KINDS)}, not {self.model['kind']!r}")
        if not all(0 < counter.step < counter.modulus <= 1 << 64 for counter in self.counters):
            raise ValueError("a counter's `step` must lie between 0 and its `modulus`")
        if not all(abs(one.gain) + abs(one.bias) + abs(one.error) < 1e30 for one in self.context.values()):
            raise ValueError("a context signal's `gain`, `bias` and `error` must be finite")
        if not len(self.wheels) == len(self.faults) == len(self.ratios) == 4:
            raise ValueError("`wheels`, `faults` and `ratios` must each have four entries")
        if not 0 <= self.floor_kph <= 10:
            raise ValueError("`floor_kph` must lie between 0 and 10")
        if not all(0.5 < ratio < 2 for ratio in self.ratios):
            raise ValueError("`ratios` must lie between 0.5 and 2")
        if not (
            0 < self.kph_per_unit < 1e6 and 0.5 < self.wheelbase_per_track < 5 and 1e-4 <= (self.period_s or 1) <= 1
        ):
            raise ValueError("`kph_per_unit`, `wheelbase_per_track` or `period_s` is out of range")

    def valid_range(self, wheel: int) -> tuple[float, float]:
        """The lowest and the highest km/h that this wheel's signal can state. Anything else is a sensor's fault."""
        spec, (lowest, highest) = self.wheels[wheel], self.wheels[wheel].raw_range
        low_kph, high_kph = ((raw * spec.scale + spec.offset) * self.kph_per_unit for raw in (lowest, highest))
        if high_kph > 250:  # by convention the top two values then mean "not available", whatever the DBC says
            high_kph -= 2 * spec.scale * self.kph_per_unit
        return max(min(low_kph, high_kph), LOWEST_KPH), min(max(low_kph, high_kph), HIGHEST_KPH)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "WheelConfig":
        def with_spec(entry: dict[str, Any]) -> dict[str, Any]:
            return entry | {"spec": SignalSpec.from_json(entry["spec"])}

        parsed: dict[str, Any] = {
            "wheels": tuple(map(SignalSpec.from_json, record["wheels"])),
            "faults": tuple(fault and SignalSpec.from_json(fault) for fault in record["faults"]),
            "counters": tuple(Counter(**with_spec(counter)) for counter in record["counters"]),
            "context": {role: ContextSignal(**with_spec(entry)) for role, entry in record["context"].items()},
            "ratios": tuple(record["ratios"]),
        }
        return cls(**record | parsed)
