"""Forging frames as they stream past.

    attacks = plan_attacks(wheel_targets(config), ["additive"], begin_s, end_s, seed)
    forged = inject(frames, attacks)

A lie changes only its signals. Counters and checksums stay as they were in the true frame, unless `rules` mend them.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...firmware_interface.frames import Frame
from ...firmware_interface.signals import SignalSpec, carriers, compile_decoder
from .bus_attacks import BusAttack, inject_bus
from .lies import Attack, Forge, Target, signal_target, start_lie, wheel_targets
from .mend import Rules, mended
from .plan import PAPER_KINDS, SIGNAL_KINDS, WHEEL_KINDS, plan_attacks

__all__ = ["PAPER_KINDS", "SIGNAL_KINDS", "WHEEL_KINDS", "Attack", "LogSurvey", "Target"]
__all__ += ["inject", "plan_attacks", "signal_target", "survey", "wheel_targets"]

FLOOD_FRAMES = 4  # after each true frame
GAP_S = 1.0  # a longer silence ends a stretch of driving
_FASTEST_PERIOD_S = 0.01

AnyAttack = Attack | BusAttack
# Told of each forged value: (the frame's time, attack, target, true value, value sent or None if the frame is dropped)
Witness = Callable[[float, Attack, Target, float, float | None], object]


class LogSurvey(NamedTuple):
    stretches: list[tuple[float, float]]  # (begin_s, end_s) of unbroken driving, in rising order
    seen: dict[str, tuple[float, float]]  # each signal's least and greatest value; absent if it never came


def survey(frames: Iterable[Frame], specs: Sequence[SignalSpec]) -> LogSurvey:
    """What planning needs to know of a log. Times that come a second time cannot be labelled, so are left out."""
    readers: dict[int, list[tuple[SignalSpec, Callable, set[int]]]] = {}
    for spec in specs:
        readers.setdefault(spec.key, []).append((spec, compile_decoder([spec]), set()))
    stretches: list[list[float]] = []
    last_s, keys = -math.inf, carriers(specs)
    for time_s, key, payload in frames:
        if key not in keys:
            continue
        if time_s > last_s:
            if time_s > last_s + GAP_S:
                stretches.append([time_s, time_s])
            stretches[-1][1] = last_s = time_s
        for spec, decode, raws in readers[keys[key]]:
            if (raw := decode(payload)) and raw[0] not in raws and raw[0] not in spec.invalid_raws:
                raws.add(raw[0])
                if len(raws) > 4096:  # keeps memory flat for a wide field
                    raws.intersection_update((min(raws), max(raws)))
    seen = {}
    for spec, _, raws in (reader for group in readers.values() for reader in group):
        if raws:
            low, high = sorted(raw * spec.scale + spec.offset for raw in (min(raws), max(raws)))
            seen[spec.name] = (low, high)
    return LogSurvey([(begin_s, end_s) for begin_s, end_s in stretches], seen)


class _Lie(NamedTuple):
    attack: Attack
    target: Target
    decode: Callable[[bytes], tuple[int, ...] | None]
    forge: Forge


def _forge_frame(
    time_s: float, payload: bytes, lies: list[_Lie], period_s: float, witness: Witness | None
) -> tuple[bytes | None, bytes, list[float]]:
    """The payload that replaces the true one (None to drop it), the payload to add, and the times to add it at."""
    replaced, extra, dropped = payload, payload, False
    extra_times_s: list[float] = []
    for attack, target, decode, forge in lies:
        spec = target.spec
        if time_s > attack.end_s or (raws := decode(payload)) is None or raws[0] in spec.invalid_raws:
            continue
        true = target.value(raws[0])
        if time_s < attack.start_s:
            if attack.listens_from_s <= time_s:
                forge(time_s, true)
            continue
        value, at_s = forge(time_s, true), time_s
        if value is None:
            dropped = True
        else:
            raw = target.raw(value)
            value, extra = target.value(raw), spec.with_raw(extra, raw)
            if attack.added or attack.kind == "flooding":
                count = max(FLOOD_FRAMES if attack.kind == "flooding" else 1, len(extra_times_s))
                extra_times_s = [round(time_s + period_s * (i + 1) / (count + 1), 6) for i in range(count)]
                extra_times_s = [extra_s for extra_s in extra_times_s if extra_s <= attack.end_s]
                if not extra_times_s:
                    continue
                at_s = extra_times_s[0]
            else:
                replaced = spec.with_raw(replaced, raw)
        if witness:
            witness(at_s, attack, target, true, value)
    return None if dropped else replaced, extra, extra_times_s


def _inject_lies(
    frames: Iterable[Frame], attacks: Iterable[Attack], witness: Witness | None, rules: Rules
) -> Iterator[Frame]:
    waiting = sorted(attacks, key=lambda attack: -attack.listens_from_s)
    specs = {target.spec for attack in waiting for target in attack.targets}
    decoders = {spec.name: compile_decoder([spec]) for spec in specs}
    keys = carriers(specs)
    last_s = dict.fromkeys(keys, -math.inf)
    active: dict[int, list[_Lie]] = {spec.key: [] for spec in specs}
    due_s = waiting[-1].listens_from_s if waiting else math.inf
    extras: list[Frame] = []
    for frame in frames:
        time_s, key, payload = frame
        while extras and not extras[0][0] - GAP_S < time_s < extras[0][0]:
            yield heapq.heappop(extras)
        if key not in keys:
            yield frame
            continue
        while time_s >= due_s:
            attack = waiting.pop()
            due_s = waiting[-1].listens_from_s if waiting else math.inf
            for index, target in enumerate(attack.targets):
                active[target.spec.key].append(
                    _Lie(attack, target, decoders[target.spec.name], start_lie(attack, index))
                )
        gap_s, last_s[key] = time_s - last_s[key], time_s
        if not (lies := active[keys[key]]):
            yield frame
            continue
        period_s = gap_s if 0 < gap_s < GAP_S else _FASTEST_PERIOD_S
        replaced, extra, extra_times_s = _forge_frame(time_s, payload, lies, period_s, witness)
        active[keys[key]] = [lie for lie in lies if time_s < lie.attack.end_s]
        if replaced is not None:
            yield time_s, key, replaced if replaced == payload else mended(rules, key, replaced, payload)
        for steps, extra_s in enumerate(extra_times_s, 1):
            heapq.heappush(extras, (extra_s, key, mended(rules, key, extra, payload, steps)))
    yield from sorted(extras)


def inject(
    frames: Iterable[Frame], attacks: Iterable[AnyAttack], witness: Witness | None = None, rules: Rules | None = None
) -> Iterator[Frame]:
    """The frames with the attacks in them, still in order of time."""
    attacks = list(attacks)
    if on_frames := [attack for attack in attacks if isinstance(attack, BusAttack)]:
        frames = inject_bus(frames, on_frames, rules or {})
    lies = [attack for attack in attacks if isinstance(attack, Attack)]
    return _inject_lies(frames, lies, witness, rules or {}) if lies else iter(frames)
