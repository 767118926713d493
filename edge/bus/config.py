"""The `bus` section of a bundle's manifest. People read and edit it, so ids are in hex and every value is checked."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import key_text
from ...firmware_interface.signals import SignalSpec
from ...firmware_interface.verdict_frame import parse_key
from ..checksums import CRCS, FOLDS

MAX_PAYLOAD_BYTES = 64


def _require(owner: object, **sound: object) -> None:
    for name, good in sound.items():
        if not good:
            raise ValueError(f"`{name}` cannot be {getattr(owner, name)!r}")


def _whole(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _number(value: Any, low: float, high: float = 1e6) -> bool:
    return type(value) in (int, float) and low <= value <= high


def _key(text: object) -> int:
    if not isinstance(text, str):
        raise ValueError(f'{text!r} is not an id; write it in hex and in quotes, such as "7E0"')
    try:
        return parse_key(text.strip())
    except CanwardenError as error:
        raise ValueError(error) from None


def _list(record: Mapping[str, Any], name: str) -> list[Any]:
    if not isinstance(value := record.get(name, []), (list, tuple)):
        raise ValueError(f"`{name}` must be a list in square brackets")
    return list(value)


def _hex_list(keys: Iterable[int]) -> list[str]:
    return list(map(key_text, sorted(keys)))


@dataclass(frozen=True, kw_only=True)
class PayloadField:
    byte: int
    low_bit: int
    bits: int

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.low_bit

    @property
    def place(self) -> str:
        if self.bits >= 8:
            return f"byte {self.byte}" if self.bits == 8 else f"bytes {self.byte}-{self.byte + 1}"
        last = f"-{self.low_bit + self.bits - 1}" * (self.bits > 1)
        return f"byte {self.byte} bit{'s' * (self.bits > 1)} {self.low_bit}{last}"

    def read(self, payload: bytes) -> int:
        return payload[self.byte] >> self.low_bit & (1 << self.bits) - 1

    def written(self, payload: bytes, value: int) -> bytes:
        changed = bytearray(payload)
        changed[self.byte] = changed[self.byte] & ~self.mask | value << self.low_bit & self.mask
        return bytes(changed)


@dataclass(frozen=True, kw_only=True)
class CounterField(PayloadField):
    lowest: int = 0
    modulus: int
    step: int = 1
    sure: bool = True  # else it may be a checksum that follows the counter, and only a repeated payload is wrong

    def following(self, value: int) -> int:
        return (value - self.lowest + self.step) % self.modulus + self.lowest

    def check(self, length: int) -> None:
        _require(self, byte=_whole(self.byte, 0, length - 1), low_bit=_whole(self.low_bit, 0, 7))
        _require(self, bits=_whole(self.bits, 1, 8 - self.low_bit), lowest=_whole(self.lowest, 0, 254))
        _require(self, modulus=_whole(self.modulus, 2, (1 << self.bits)))
        _require(self, step=_whole(self.step, 1, self.modulus - 1), sure=type(self.sure) is bool)


@dataclass(frozen=True, kw_only=True)
class Checksum(PayloadField):
    kind: str  # in FOLDS or CRCS
    constants: tuple[int, ...] = ()  # what the kind gives: one number, or one for each value of `counter`
    counter: PayloadField | None = None  # where the data id changes with it

    def fold(self, payload: bytes) -> int:
        if self.kind in FOLDS:
            return FOLDS[self.kind](self.written(payload, 0), self.read(payload)) % (1 << self.bits)
        start, end = self.byte, self.byte + self.bits // 8
        return CRCS[self.kind][1](payload[:start] + payload[end:], int.from_bytes(payload[start:end], "little"))

    def _constant(self, payload: bytes) -> int:
        return self.constants[self.counter.read(payload) if self.counter else 0]

    def fits(self, payload: bytes) -> bool:
        return self.fold(payload) == self._constant(payload)

    def mended(self, payload: bytes) -> bytes:
        """The payload with a checksum that fits, as a careful attacker would send it."""
        if self.kind in FOLDS:
            return next(filter(self.fits, (self.written(payload, value) for value in range(1 << self.bits))))
        start, end = self.byte, self.byte + self.bits // 8
        error = (self.fold(payload) ^ self._constant(payload)).to_bytes(end - start, "little")
        tries = (bytes(map(int.__xor__, payload[start:end], order)) for order in (error, error[::-1]))
        return next(filter(self.fits, (payload[:start] + crc + payload[end:] for crc in tries)))

    def check(self, length: int) -> None:
        _require(self, kind=self.kind in FOLDS or self.kind in CRCS)
        _require(self, bits=self.bits == CRCS[self.kind][0] if self.kind in CRCS else _whole(self.bits, 1, 8))
        _require(self, low_bit=_whole(self.low_bit, 0, -self.bits % 8))
        _require(self, byte=_whole(self.byte, 0, length - (self.bits + 7) // 8))
        if counter := self.counter:
            _require(counter, byte=_whole(counter.byte, 0, length - 1), bits=_whole(counter.bits, 1, 8))
            _require(counter, low_bit=_whole(counter.low_bit, 0, 7))
        whole = all(_whole(constant, 0, (1 << self.bits) - 1) for constant in self.constants)
        _require(self, constants=whole and len(self.constants) == (1 << counter.bits if counter else 1))


@dataclass(frozen=True, kw_only=True)
class MessageRule:
    """What one id does on a clean bus. A check is off where its value is None or empty."""

    name: str = ""  # the DBC's
    frames: int = 0  # in the logs that it was learnt from
    lengths: tuple[int, ...] = ()
    period_s: float | None = None  # if its rate is steady
    most_hz: float | None = None  # the limit for an id that is, or may be, also sent on change
    burst_frames: float = 25.0  # how far it may run ahead of that limit, or else of its period
    longest_gap_s: float | None = None  # None if it may stop
    most_changed_bits: int | None = None  # from one frame to the next
    counter: CounterField | None = None
    checksum: Checksum | None = None

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "MessageRule":
        parts: dict[str, Any] = {"lengths": tuple(_list(record, "lengths") if record.get("lengths") else ())}
        if counter := record.get("counter"):
            parts["counter"] = CounterField(**counter)
        if checksum := record.get("checksum"):
            keyed_by = PayloadField(**checksum["counter"]) if checksum.get("counter") else None
            parts["checksum"] = Checksum(**checksum | {"constants": tuple(checksum["constants"]), "counter": keyed_by})
        rule = cls(**{**record, **parts})
        _require(
            rule,
            name=isinstance(rule.name, str),
            frames=_whole(rule.frames, 0, 1 << 62),
            lengths=all(_whole(length, 0, MAX_PAYLOAD_BYTES) for length in rule.lengths),
            period_s=rule.period_s is None or _number(rule.period_s, 1e-5),
            most_hz=rule.most_hz is None or _number(rule.most_hz, 1e-3),
            burst_frames=_number(rule.burst_frames, 2),
            longest_gap_s=rule.longest_gap_s is None or _number(rule.longest_gap_s, 0),
            most_changed_bits=rule.most_changed_bits is None or _whole(rule.most_changed_bits, 0, 512),
        )
        for part in [part for part in (rule.counter, rule.checksum) if part]:
            if len(rule.lengths) != 1:
                raise ValueError("a `counter` or a `checksum` needs exactly one of `lengths`; set it to null")
            part.check(rule.lengths[0])
        return rule


@dataclass(frozen=True, kw_only=True)
class SpeedSignal:
    """The car's own figure for its speed, such as the dashboard's."""

    spec: SignalSpec
    kph_per_unit: float  # fitted to the wheels, so it takes in a speedometer's over-reading
    tolerance_kph: float

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "SpeedSignal":
        speed = cls(**{**record, "spec": SignalSpec.from_json(record["spec"])})
        _require(speed, kph_per_unit=_number(speed.kph_per_unit, 1e-9), tolerance_kph=_number(speed.tolerance_kph, 0))
        return speed


@dataclass(frozen=True, kw_only=True)
class BusConfig:
    messages: dict[int, MessageRule]
    allow_ids: frozenset[int] = frozenset()  # not checked, except for diagnostic services
    allow_testers: frozenset[int] = frozenset()  # request ids that may use any diagnostic service
    allow_requests: frozenset[tuple[int, bytes]] = frozenset()  # an id, and how its request begins
    address_names: dict[int, frozenset[bytes]] = field(default_factory=dict)  # the J1939 NAMEs of each address
    speeds: tuple[SpeedSignal, ...] = ()
    made: dict[str, Any] = field(default_factory=dict)

    def label(self, key: int) -> str:
        name = self.messages[key].name if key in self.messages else ""
        return f"{key_text(key)} ({name})" if name else key_text(key)

    def to_json(self) -> dict[str, Any]:
        return {
            "allow_ids": _hex_list(self.allow_ids),
            "allow_testers": _hex_list(self.allow_testers),
            "allow_requests": [f"{key_text(key)} {start.hex().upper()}" for key, start in sorted(self.allow_requests)],
            "address_names": {
                f"{address:02X}": sorted(name.hex().upper() for name in names)
                for address, names in sorted(self.address_names.items())
            },
            "speeds": list(map(asdict, self.speeds)),
            "made": self.made,
            "messages": {key_text(key): asdict(rule) for key, rule in sorted(self.messages.items())},
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "BusConfig":
        if unknown := record.keys() - cls.__dataclass_fields__.keys():
            raise ValueError(f"`{min(unknown)}` is not one of {', '.join(cls.__dataclass_fields__)}")
        messages = {}
        for name, rule in record["messages"].items():
            try:
                messages[_key(name)] = MessageRule.from_json(rule)
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(f"message {name}: {error}") from error
        requests = [str(text).strip().partition(" ") for text in _list(record, "allow_requests")]
        if not messages or not all(start.strip() for _, _, start in requests):
            raise ValueError('it needs `messages`, and each of `allow_requests` must be like "7E0 1003"')
        return cls(
            messages=messages,
            allow_ids=frozenset(map(_key, _list(record, "allow_ids"))),
            allow_testers=frozenset(map(_key, _list(record, "allow_testers"))),
            allow_requests=frozenset((_key(name), bytes.fromhex(start)) for name, _, start in requests),
            address_names={
                int(address, 16): frozenset(map(bytes.fromhex, names))
                for address, names in record.get("address_names", {}).items()
            },
            speeds=tuple(map(SpeedSignal.from_json, _list(record, "speeds"))),
            made=dict(record.get("made", {})),
        )
