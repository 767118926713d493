"""The `signals` section of a bundle's manifest."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from ...firmware_interface.signals import SignalSpec

MODEL_NAMES = ("default", "paper")
MAX_SIGNALS = 48
MAX_LAG_TICKS = 1000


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
    signals: tuple[SignalSpec, ...]  # the model's inputs; those that come in one frame stand together
    # The model sees (value - origin) / span.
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
    rules: tuple[FrameRule, ...] = ()
    ignition: SignalSpec | None = None
    ignition_on: int = 1
    model: dict[str, Any] = field(default_factory=dict)
    made: dict[str, Any] = field(default_factory=dict)

    @property
    def is_paper(self) -> bool:
        return self.model["name"] == "paper"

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
        count = len(self.signals)
        if not 0 < count <= MAX_SIGNALS or {*map(len, (self.origins, self.spans, self.timeouts_s))} != {count}:
            raise ValueError("each signal needs an origin, a span and a timeout")
        if len(self.thresholds) != (1 if self.is_paper else count):
            raise ValueError("each output of the model needs a threshold")
        if (len(self.most_steps), len(self.most_activity)) not in ((0, 0), (count, count)):
            raise ValueError("the envelope needs two limits for each signal")
        positive = (*self.spans, *self.timeouts_s, self.smoothing, *(rate.period_s for rate in self.rates))
        if not all(map(math.isfinite, (*positive, *self.origins, *self.thresholds))) or min(positive) <= 0:
            raise ValueError("spans, periods, timeouts and smoothing must be above zero, and all numbers finite")
        if not all(rate.burst_frames > 0 for rate in self.rates):
            raise ValueError("`burst_frames` must be above zero")
        if not 0.001 <= self.tick_s <= 1 or not all(0 <= lag <= MAX_LAG_TICKS for lag in self.lags):
            raise ValueError("the tick or a lag is out of range")
