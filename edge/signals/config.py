"""The `signals` section of a bundle's manifest."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from ...firmware_interface.signals import SignalSpec
from ..detector import Row

MODEL_NAMES = ("default", "paper")
MAX_SIGNALS = 48
MAX_LAG_TICKS = 1000
# The wheel detector's recovered speed as an input, under a key that no frame has. It is never accused.
SPEED = SignalSpec(
    name="wheels.speed", key=0xFFFF_FFFF, message_bytes=2, start_bit=0, bits=16, byte_order="little", scale=0.02
)
WIDEST_SPEED_RANGE_KPH = 10.0


def trusted_speed_kph(row: Row) -> float | None:
    """The recovered speed, unless the wheel detector is in doubt about it."""
    speed_kph, low_kph, high_kph = row[3], row[8], row[9]
    if speed_kph is None or low_kph is None or high_kph is None or high_kph - low_kph > WIDEST_SPEED_RANGE_KPH:
        return None
    return abs(speed_kph)


@dataclass(frozen=True, kw_only=True)
class Jitter:
    """A limit on how often a signal makes a large step one way and then the other."""

    step: float  # what counts as large, in spans
    kept: float  # of the count, from one tick to the next
    most: float


@dataclass(frozen=True, kw_only=True)
class MessageRate:
    key: int
    period_s: float
    burst_frames: float  # how far it may run ahead of its usual rate


@dataclass(frozen=True, kw_only=True)
class FrameRule:
    """What a counter or a checksum does in every clean frame."""

    spec: SignalSpec
    fold: str = ""  # a checksum's recipe in rules.FOLDS; empty for a counter
    modulus: int = 0  # of a counter
    allowed: tuple[int, ...]  # a counter's steps, or what the recipe gives


@dataclass(frozen=True, kw_only=True)
class SignalConfig:
    signals: tuple[SignalSpec, ...]  # those that come in one frame stand together
    # The next four and the envelope have an entry for each of `inputs`. The model sees (value - origin) / span.
    origins: tuple[float, ...]
    spans: tuple[float, ...]
    seen: tuple[tuple[float, float], ...]  # each signal's least and greatest value in training
    timeouts_s: tuple[float, ...]
    rates: tuple[MessageRate, ...]
    tick_s: float
    lags: tuple[int, ...]  # the window, in ticks before now
    smoothing: float = 1.0  # the weight of the newest output in a score
    thresholds: tuple[float, ...] = ()  # one for each output of the model
    # The envelope, in spans; empty for the published model.
    most_steps: tuple[float, ...] = ()
    most_activity: tuple[float, ...] = ()
    most_leaps: tuple[float, ...] = ()
    jitter: tuple[Jitter, ...] = ()
    uses_speed: bool = False
    rules: tuple[FrameRule, ...] = ()
    ignition: SignalSpec | None = None
    ignition_on: int = 1
    model: dict[str, Any] = field(default_factory=dict)
    made: dict[str, Any] = field(default_factory=dict)

    @property
    def is_paper(self) -> bool:
        return self.model["name"] == "paper"

    @property
    def inputs(self) -> tuple[SignalSpec, ...]:
        return (*self.signals, SPEED) if self.uses_speed else self.signals

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.signals)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "SignalConfig":
        def plain(record: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}

        parts: dict[str, Any] = {
            "signals": tuple(map(SignalSpec.from_json, record["signals"])),
            "rates": tuple(MessageRate(**rate) for rate in record["rates"]),
            "jitter": tuple(Jitter(**limit) for limit in record.get("jitter", ())),
            "rules": tuple(
                FrameRule(**plain(rule | {"spec": SignalSpec.from_json(rule["spec"])})) for rule in record["rules"]
            ),
            "ignition": record["ignition"] and SignalSpec.from_json(record["ignition"]),
        }
        config = cls(**plain(record) | parts)
        config._check()
        return config

    def _check(self) -> None:
        if self.model["name"] not in MODEL_NAMES:
            raise ValueError(f"`model.name` must be {' or '.join(MODEL_NAMES)}, not {self.model['name']!r}")
        count, lists = len(self.inputs), (self.origins, self.spans, self.seen, self.timeouts_s)
        if not 0 < len(self.signals) <= MAX_SIGNALS or {*map(len, lists)} != {count}:
            raise ValueError("each signal needs an origin, a span, a seen range and a timeout")
        if len(self.thresholds) != (1 if self.is_paper else len(self.signals)):
            raise ValueError("each output of the model needs a threshold")
        if (len(self.most_steps), len(self.most_activity)) not in ((0, 0), (count, count)):
            raise ValueError("the envelope needs two limits for each signal")
        if len(self.most_leaps) not in (0, count):
            raise ValueError("each signal needs a limit on its leaps")
        if len(self.jitter) not in (0, count) or not all(0 <= limit.kept < 1 <= limit.most for limit in self.jitter):
            raise ValueError("each signal needs a limit of 1 or more on its jitter, with `kept` from 0 to under 1")
        positive = (*self.spans, *self.timeouts_s, self.smoothing, *(rate.period_s for rate in self.rates))
        if not all(map(math.isfinite, (*positive, *self.origins, *self.thresholds))) or min(positive) <= 0:
            raise ValueError("spans, periods, timeouts and smoothing must be above zero, and all numbers finite")
        if not all(rate.burst_frames > 0 for rate in self.rates):
            raise ValueError("`burst_frames` must be above zero")
        if not 0.001 <= self.tick_s <= 1 or not all(0 <= lag <= MAX_LAG_TICKS for lag in self.lags):
            raise ValueError("the tick or a lag is out of range")
