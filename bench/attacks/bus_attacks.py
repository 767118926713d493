"""Attacks on whole frames, which need no DBC, and how each changes the frames that stream past."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ...firmware_interface.frames import EXTENDED_FLAG, Frame
from ...firmware_interface.signals import compile_decoder
from .lies import Target
from .mend import Rules, mended
from .traffic import Sample

FOLLOWS_S = 0.0003  # about one frame at 500 kbit/s
_HIGHEST_RANDOM_ID = 0x600  # below the ids of diagnostics, and of the monitor's own frame

# (the true frame's time, key and payload) -> the payload to send in its place, or None to drop it
Edit = Callable[[float, int, bytes], bytes | None]
Send = Callable[[Frame], object]


@dataclass(frozen=True, kw_only=True)
class BusAttack:
    """From `start_s` to `end_s`, both included."""

    kind: str
    start_s: float
    end_s: float
    # What is sent, for a kind that has a rate. Else the victim's key, with the bits to flip in its frames.
    samples: tuple[Sample, ...] = ()
    size: float = 0.0  # frames a second, an age in seconds (bus-replay), or km/h (dashboard-speed)
    target: Target | None = None  # the forged speed
    seed: int = 0

    @property
    def keys(self) -> tuple[int, ...]:
        """The ids that an alarm should name. An attack on many has none."""
        return () if self.kind in ("random-ids", "random-data") else tuple(sample.key for sample in self.samples)

    @property
    def added(self) -> bool:
        """Whether the true frames stay, and forged ones go between them."""
        return self.kind == "added-frames" or bool(self.size) and not self.target

    @property
    def listens_from_s(self) -> float:
        return self.start_s - self.size * (self.kind == "bus-replay")


def random_key(rng: random.Random, extended: bool) -> int:
    return rng.getrandbits(29) | EXTENDED_FLAG if extended else rng.randrange(1, _HIGHEST_RANDOM_ID)


def flipped(payload: bytes, bits: bytes) -> bytes:
    return bytes(byte ^ mask for byte, mask in zip(payload, bits.ljust(len(payload), b"\0")))


def _sender(attack: BusAttack, send: Send) -> Edit:
    """Sends at its own rate, and leaves the true frames alone."""
    rng, sent = random.Random(attack.seed), 0

    def edit(time_s: float, _: int, true: bytes) -> bytes:
        nonlocal sent
        while (at_s := round(attack.start_s + sent / attack.size, 6)) <= min(time_s, attack.end_s):
            key, payload = rng.choice(attack.samples)
            if attack.kind == "random-ids":
                key = random_key(rng, bool(key & EXTENDED_FLAG))
            send((at_s, key, rng.randbytes(len(payload)) if attack.kind.startswith("random") else payload))
            sent += 1
        return true

    return edit


def _replayer(attack: BusAttack, send: Send) -> Edit:
    def edit(time_s: float, key: int, true: bytes) -> bytes:
        if attack.start_s <= (at_s := round(time_s + attack.size, 6)) <= attack.end_s:
            send((at_s, key, true))
        return true

    return edit


def _forged_speed(target: Target, offset_kph: float) -> Callable[[float, bytes], bytes]:
    decode = compile_decoder([target.spec])

    def forge(_: float, true: bytes) -> bytes:
        if (raws := decode(true)) is None or raws[0] in target.spec.invalid_raws:
            return true
        return target.spec.with_raw(true, target.raw(target.value(raws[0]) + offset_kph))

    return forge


def _on_victim(attack: BusAttack, send: Send) -> Callable[[float, bytes], bytes | None]:
    ((key, bits),) = attack.samples
    held: dict[int, bytes] = {}

    def follow(time_s: float, true: bytes) -> bytes:
        if time_s + FOLLOWS_S <= attack.end_s:
            send((round(time_s + FOLLOWS_S, 6), key, flipped(true, bits)))
        return true

    if attack.target:
        return _forged_speed(attack.target, attack.size)
    changes: dict[str, Callable[[float, bytes], bytes | None]] = {
        "added-frames": follow,
        "wrong-length": lambda _, true: true[:-1],
        "standing-counter": lambda _, true: held.setdefault(key, true),
        "wrong-checksum": lambda _, true: flipped(true, bits),
        "silence": lambda *_: None,
    }
    return changes[attack.kind]


def _start(attack: BusAttack, send: Send) -> Edit:
    if attack.kind == "bus-replay":
        return _replayer(attack, send)
    if attack.size and not attack.target:
        return _sender(attack, send)
    change, victim = _on_victim(attack, send), attack.samples[0].key
    return lambda time_s, key, true: (
        change(time_s, true) if key == victim and attack.start_s <= time_s <= attack.end_s else true
    )


def inject_bus(frames: Iterable[Frame], attacks: Iterable[BusAttack], rules: Rules) -> Iterator[Frame]:
    """The frames with the attacks in them, still in order of time."""
    waiting = sorted(attacks, key=lambda attack: -attack.listens_from_s)
    due_s = waiting[-1].listens_from_s if waiting else math.inf
    active: list[tuple[BusAttack, Edit]] = []
    extras: list[Frame] = []
    # The last payload on the bus of each message that can be mended: a careful attacker counts on from it.
    latest = dict.fromkeys(rules, b"")
    for frame in frames:
        time_s, key, true = frame
        if time_s < due_s and not active:
            if key in latest:
                latest[key] = true
            yield frame
            continue
        while time_s >= due_s:
            attack = waiting.pop()
            due_s = waiting[-1].listens_from_s if waiting else math.inf
            active.append((attack, _start(attack, lambda extra: heapq.heappush(extras, extra))))
        payload: bytes | None = true
        for _, edit in active:
            payload = None if payload is None else edit(time_s, key, payload)
        while extras and extras[0][0] <= time_s:
            at_s, extra_key, extra = heapq.heappop(extras)
            if extra_key in latest:
                extra = latest[extra_key] = mended(rules, extra_key, extra, latest[extra_key], 1)
            yield at_s, extra_key, extra
        if payload is not None:
            if key in latest:
                payload = latest[key] = payload if payload == true else mended(rules, key, payload, true)
            yield time_s, key, payload
        if active and time_s >= active[0][0].end_s:
            active = [pair for pair in active if time_s < pair[0].end_s]
