"""Where a signal lies in a frame, and decoders compiled from that, so that the runtime needs no DBC parser."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from .frames import same_pgn

# Every raw value is a whole number. That of an IEEE field counts steps of this size, and `scale` includes it.
FLOAT_STEP = 2.0**-20
FLOAT_TOP_RAW = 2**52  # stands for NaN, and for a number that is too large to count so
_FLOATS = {32: struct.Struct("<f"), 64: struct.Struct("<d")}


@dataclass(frozen=True, kw_only=True)
class SignalSpec:
    name: str  # MESSAGE.SIGNAL
    key: int
    message_bytes: int
    start_bit: int  # as the DBC counts it
    bits: int
    byte_order: Literal["little", "big"]
    signed: bool = False
    scale: float = 1.0
    offset: float = 0.0
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""
    invalid_raws: tuple[int, ...] = ()  # raw values by which the sensor says that it has no reading
    multiplexer: "SignalSpec | None" = None
    multiplexer_raws: tuple[int, ...] = ()  # the signal is present only at these values of the multiplexer
    is_float: bool = False
    # A field of the same frame that is added to this one, as J1939's EBC2 gives each wheel relative to the front axle.
    relative: "SignalSpec | None" = None
    any_source: bool = False  # J1939: frames of the same PGN count too, whatever their priority and source address

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "SignalSpec":
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in record.items()
        }
        fields |= {name: cls.from_json(record[name]) for name in ("multiplexer", "relative") if record.get(name)}
        spec = cls(**fields)
        spec._check()
        return spec

    def _check(self) -> None:
        """People edit manifests, and a bad value would otherwise surface only when a frame is decoded."""

        def within(value: object, low: float, high: float, *kinds: type) -> bool:
            return type(value) in (kinds or (int,)) and low <= value <= high  # type: ignore[operator]

        sound = {
            "name": isinstance(self.name, str),
            "key": within(self.key, 0, 0xFFFF_FFFF),
            "message_bytes": within(self.message_bytes, 1, 4096),
            "start_bit": within(self.start_bit, 0, 8 * 4096),
            "bits": self.bits in _FLOATS if self.is_float else within(self.bits, 1, 512),
            "byte_order": self.byte_order in ("little", "big"),
            "signed": isinstance(self.signed, bool),
            "scale": within(self.scale, -1e30, 1e30, int, float) and self.scale != 0,
            "offset": within(self.offset, -1e30, 1e30, int, float),
            "invalid_raws": isinstance(self.invalid_raws, tuple) and all(type(raw) is int for raw in self.invalid_raws),
        }
        for name in (name for name, good in sound.items() if not good):
            raise ValueError(f"`{name}` of {self.name!r} cannot be {getattr(self, name)!r}")
        if not 0 <= self.shift(self.message_bytes) <= 8 * self.message_bytes - self.bits:
            raise ValueError(f"{self.name!r} does not lie within its {self.message_bytes} bytes")

    @property
    def raw_range(self) -> tuple[int, int]:
        if self.is_float:
            return -FLOAT_TOP_RAW, FLOAT_TOP_RAW
        return (-(1 << self.bits - 1), (1 << self.bits - 1) - 1) if self.signed else (0, (1 << self.bits) - 1)

    @property
    def selectors(self) -> tuple[tuple["SignalSpec", tuple[int, ...]], ...]:
        """Each multiplexer above this signal, with its values. Signals of one key and equal selectors come together."""
        return (*self.multiplexer.selectors, (self.multiplexer, self.multiplexer_raws)) if self.multiplexer else ()

    def shift(self, payload_bytes: int) -> int:
        """The place of the lowest bit, in a payload read as one integer in this signal's byte order."""
        if self.byte_order == "little":
            return self.start_bit
        return 8 * (payload_bytes - 1 - self.start_bit // 8) + self.start_bit % 8 - self.bits + 1

    def to_raw(self, value: float) -> int:
        """The nearest raw value that the field can hold."""
        low, high = self.raw_range
        return min(max(round((value - self.offset) / self.scale), low), high)

    def with_raw(self, payload: bytes, raw: int) -> bytes:
        """The payload with this signal set to `raw`. With a `relative` field, only that moves, as far as it can."""
        if self.relative:
            own = int.from_bytes(payload, self.byte_order) >> self.shift(len(payload)) & (1 << self.bits) - 1
            step = self.relative.to_raw((raw - own) * self.scale)
            while step in self.relative.invalid_raws:
                step -= 1
            return self.relative.with_raw(payload, step)
        if self.is_float:
            number = math.nan if raw == FLOAT_TOP_RAW else raw * FLOAT_STEP
            raw = int.from_bytes(_FLOATS[self.bits].pack(number), "little")
        shift, mask = self.shift(len(payload)), (1 << self.bits) - 1
        number = int.from_bytes(payload, self.byte_order) & ~(mask << shift) | (raw & mask) << shift
        return number.to_bytes(len(payload), self.byte_order)


def carriers(specs: Iterable[SignalSpec]) -> dict[int, int]:
    """The key of every frame that carries one of these signals, with the key by which the signal knows that frame.

    Receivers take a J1939 broadcast by its PGN, whichever node sends it and at whatever priority.
    """
    any_source = {spec.key: spec.any_source for spec in specs}
    others = {other: key for key, is_open in any_source.items() if is_open for other in same_pgn(key)}
    return others | {key: key for key in any_source}


def _float_raw(field: int, bits: int) -> int:
    steps = _FLOATS[bits].unpack(field.to_bytes(bits // 8, "little"))[0] / FLOAT_STEP
    return round(steps) if abs(steps) < FLOAT_TOP_RAW else FLOAT_TOP_RAW


def _raw_source(spec: SignalSpec) -> str:
    # Only numbers are formatted into the source, so nothing in a DBC or a manifest can become code.
    word = "little" if spec.byte_order == "little" else "big"
    source = f"({word} >> {spec.shift(spec.message_bytes):d} & {(1 << spec.bits) - 1:d})"
    if spec.is_float:
        return f"float_raw({source}, {spec.bits:d})"
    if spec.signed:
        source = f"(({source} ^ {1 << spec.bits - 1:d}) - {1 << spec.bits - 1:d})"
    if not (part := spec.relative):
        return source
    step = _raw_source(part)
    total = f"{source} + round({step} * {part.scale / spec.scale:.17g} + {part.offset / spec.scale:.17g})"
    valid = f"{source} not in {_set_source(spec.invalid_raws)} and {step} not in {_set_source(part.invalid_raws)}"
    return f"({total} if {valid} else {spec.raw_range[1]:d})"


def _set_source(raws: Sequence[int]) -> str:
    return str(set(map(int, raws)) or ())


def compile_decoder(specs: Sequence[SignalSpec]) -> Callable[[bytes], tuple[int, ...] | None]:
    """A function from a payload to the raw values of `specs`, which share one message.

    It returns None for a frame that is shorter than the message, or whose multiplexer selects other signals.
    """
    size = specs[0].message_bytes
    multiplexers = dict(selector for spec in specs for selector in spec.selectors)
    relatives = [spec.relative for spec in specs if spec.relative]
    lines = [
        "def decode(payload):",
        f" if len(payload) != {size:d}:",
        f"  if len(payload) < {size:d}: return None",
        f"  payload = payload[:{size:d}]",
    ]
    for order in ("little", "big"):
        if any(spec.byte_order == order for spec in (*specs, *multiplexers, *relatives)):
            lines.append(f" {order} = from_bytes(payload, '{order}')")
    for multiplexer, raws in multiplexers.items():
        lines.append(f" if {_raw_source(multiplexer)} not in {_set_source(raws)}: return None")
    lines.append(f" return ({', '.join(map(_raw_source, specs))},)")
    namespace: dict[str, Any] = {"from_bytes": int.from_bytes, "float_raw": _float_raw}
    exec("\n".join(lines), namespace)
    return namespace["decode"]
