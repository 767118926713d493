"""Drawing an attack on whole frames: its victim and its size."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...edge.bus.config import MessageRule
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import EXTENDED_FLAG
from .bus_attacks import BusAttack, random_key
from .lies import Target
from .mend import Rules
from .plan import AttackRanges
from .traffic import Sample, Traffic

_LENGTHS_S = (1.2, 2.5)
_ONE_FRAME = AttackRanges((0.5, 0.5), (1, 1))
# Sizes are frames a second, but seconds for bus-replay and km/h for dashboard-speed.
BUS_KINDS = {
    "flood": AttackRanges(_LENGTHS_S, (1000, 3000)),
    "random-ids": AttackRanges(_LENGTHS_S, (50, 1000)),
    "random-data": AttackRanges(_LENGTHS_S, (50, 300)),
    "unknown-id": AttackRanges(_LENGTHS_S, (20, 100)),
    "added-frames": AttackRanges(_LENGTHS_S),
    "bus-replay": AttackRanges(_LENGTHS_S, (2, 2)),
    "wrong-length": AttackRanges(_LENGTHS_S),
    "standing-counter": AttackRanges(_LENGTHS_S),
    "wrong-checksum": AttackRanges(_LENGTHS_S),
    "silence": AttackRanges(_LENGTHS_S),
    "diagnostics": _ONE_FRAME,
    "address-claim": _ONE_FRAME,
    "dashboard-speed": AttackRanges(_LENGTHS_S, (20, 60)),
}
# What the log must hold for a kind, if more than a message at a steady rate.
_NEEDS = {
    "standing-counter": "a steady message with a rolling counter",
    "wrong-checksum": "a steady message with a checksum",
    "address-claim": "J1939 messages",
    "dashboard-speed": "a speed signal that the bundle compares with the wheels",
}
NEED_RULES = frozenset(("standing-counter", "wrong-checksum"))
MOST_FRAMES_HZ = 20_000  # more than a bus at 1 Mbit/s can carry
# UDS in single frames: a programming session, security access, a reset, and switching off normal messages.
_REQUESTS = [bytes.fromhex(request.ljust(16, "0")) for request in ("021002", "022701", "021101", "03280301")]
_TESTER_KEYS = {False: (0x7DF, 0x7E0, 0x7E1), True: (EXTENDED_FLAG | 0x18DB33F1, EXTENDED_FLAG | 0x18DA00F1)}
_ADDRESS_CLAIMED = EXTENDED_FLAG | 0x18EEFF00  # J1939-81; the lowest NAME keeps the address


def _is_j1939_broadcast(key: int) -> bool:
    return bool(key & EXTENDED_FLAG) and key >> 16 & 0x3FF >= 0xF0 and not key >> 24 & 3


def _data_bits(sample: Sample, rule: MessageRule) -> Iterator[Sample]:
    """The lowest bit of each byte that holds no part of the counter or the checksum."""
    fields = filter(None, (rule.counter, rule.checksum))
    taken = {byte for field in fields for byte in range(field.byte, field.byte + (field.bits + 7) // 8)}
    return (Sample(sample.key, bytes(byte) + b"\1") for byte in range(len(sample.payload)) if byte not in taken)


class BusVictims(NamedTuple):
    traffic: Traffic
    rules: Rules
    speeds: Sequence[Target] = ()

    def _choices(self, kind: str, rng: random.Random) -> list[Sample]:
        keys, steady = self.traffic.keys, self.traffic.steady
        ruled = [(sample, self.rules[sample.key]) for sample in steady if sample.key in self.rules]
        extended = 2 * sum(bool(key & EXTENDED_FLAG) for key in keys) > len(keys)
        match kind:
            case "flood" | "random-ids" | "bus-replay":
                return [Sample(EXTENDED_FLAG * extended, bytes(8))]
            case "unknown-id":
                drawn = (random_key(rng, extended) for _ in range(100))
                return [Sample(key, rng.randbytes(8)) for key in drawn if key not in keys]
            case "diagnostics":
                return [Sample(key, request) for key in _TESTER_KEYS[extended] for request in _REQUESTS]
            case "address-claim":
                senders = {key & 0xFF for key, _ in steady if extended and _is_j1939_broadcast(key)}
                return [Sample(_ADDRESS_CLAIMED | address, bytes(8)) for address in sorted(senders)]
            case "added-frames":
                return [Sample(key, bytes([rng.randrange(1, 256)])) for key, _ in steady]
            case "standing-counter":
                return [sample for sample, rule in ruled if rule.counter]
            case "wrong-checksum":
                return [bit for sample, rule in ruled if rule.checksum for bit in _data_bits(sample, rule)]
            case "dashboard-speed":
                return [Sample(speed.spec.key, b"") for speed in self.speeds]
        return steady

    def lack(self, kind: str) -> str | None:
        """What the log would need for this kind, in words."""
        return None if self._choices(kind, random.Random(0)) else _NEEDS.get(kind, "a message at a steady rate")

    def draw(self, kind: str, start_s: float, end_s: float, rng: random.Random, size: float | None) -> BusAttack:
        choices, sizes = self._choices(kind, rng), BUS_KINDS[kind].sizes
        if size is None or not any(sizes):
            size = rng.uniform(*sizes)
        elif kind != "dashboard-speed" and not 0 < size <= MOST_FRAMES_HZ:
            raise CanwardenError(f"--size {size:g}: for {kind}, give a number above 0 and up to {MOST_FRAMES_HZ}")
        at = rng.randrange(len(choices))
        return BusAttack(
            kind=kind,
            start_s=start_s,
            end_s=end_s,
            samples=tuple({"random-data": choices, "bus-replay": []}.get(kind, [choices[at]])),
            size=size,
            target=self.speeds[at] if kind == "dashboard-speed" else None,
            seed=rng.getrandbits(32),
        )
