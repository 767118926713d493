"""What else a wheel message says about itself: its rate, rolling counters, and each sensor's fault flag."""

import re

import numpy as np

from ..bench.series import Series
from ..edge.wheels.config import Counter
from ..firmware_interface.dbc import Dbc
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.wheel_names import Wheels, corner_sets, own_name, phrase
from .counters import find_cycle
from .updates import GAP_S, Raws, Updates, sampled

RUN_STEPS = 6  # enough to even out jitter, and few enough to come unbroken from a lossy logger
MIN_PERIOD_S = 0.004
_COUNTER = re.compile(r"counter|\bcnt|\bctr|alive|roll|zaehler|\bbz\b|\bseq|msg count")
_NOT_A_COUNTER = re.compile(r"check|chk|crc|\bcs\b|sum|puls|tick|encoder|\bodo|\bdist")
_FAULT = re.compile(r"fault|falt|\bflt|err|fail|invalid|fehler|defe[ck]t|ef$")
_HEALTH = re.compile(r"valid|qual|\b(v|q|qf|qbit|ok)\b")
_NOT_HEALTH = re.compile(r"\bdir|richt|moving|puls")


def fit_period_s(times_s: np.ndarray, clean: np.ndarray) -> float | None:
    """The time between updates as the car sends them, which a logger that loses frames shows only at its best."""
    steps_s = np.diff(times_s)[clean[1:] & clean[:-1]]
    steps_s = steps_s[steps_s < GAP_S]
    if len(steps_s) < 50 or steps_s.mean() <= 0.001:
        return None
    runs_s = np.convolve(steps_s, np.ones(RUN_STEPS) / RUN_STEPS, "valid")
    best_s = float(np.quantile(runs_s, 0.03))
    # A driver that hands frames over in bursts gives times that are closer than any car sends them.
    return best_s if MIN_PERIOD_S < best_s < 0.8 * steps_s.mean() else float(steps_s.mean())


def neighbours(dbc: Dbc, wheels: Wheels) -> list[SignalSpec]:
    """The other narrow signals that come with the wheels."""
    beside = {(spec.key, spec.multiplexer_raws) for spec in wheels} | {(spec.key, ()) for spec in wheels}
    others = (spec for spec in dbc.signals.values() if spec not in wheels)
    return [spec for spec in others if (spec.key, spec.multiplexer_raws) in beside and spec.bits <= 8]


def _counter(spec: SignalSpec, series: Series, clean: Updates) -> Counter | None:
    name, (times_s, raws) = phrase(own_name(spec)), series
    if spec.bits < 2 or spec.signed or _NOT_A_COUNTER.search(name) or len(raws) < 100:
        return None
    trusted = ~np.isnan(sampled((clean.times_s, clean.times_s), times_s, 0.05))
    pairs = trusted[1:] & trusted[:-1] & (np.diff(times_s) < GAP_S)
    if pairs.sum() < 100:
        return None
    cycle = find_cycle(raws, pairs)
    if not cycle or not cycle.counts_every_frame or cycle.modulus < spec.raw_range[1]:
        return None
    # At one speed, a pulse count or a checksum can also step evenly.
    if np.ptp(clean.speed_kph) < 10 and not (_COUNTER.search(name) and cycle.step == 1):
        return None
    return Counter(spec=spec, step=cycle.step, modulus=cycle.modulus)


def find_counters(specs: list[SignalSpec], raws: Raws, clean: Updates) -> tuple[Counter, ...]:
    """For each wheel message, the widest signal that takes one constant step from frame to frame."""
    found = (_counter(spec, raws[spec.name], clean) for spec in sorted(specs, key=lambda spec: spec.bits))
    return tuple({counter.spec.key: counter for counter in found if counter}.values())


def _is_fault_flag(spec: SignalSpec, seen: np.ndarray) -> bool:
    """Whether any value but zero means a fault. `seen` holds the signal's values in clean driving."""
    name = phrase(own_name(spec))
    if _NOT_HEALTH.search(name) or 0 in spec.invalid_raws or (len(seen) and np.mean(seen != 0) > 0.5):
        return False
    # Makers differ on whether a validity bit is 1 or 0 when all is well, so only a log can admit one.
    confirmed = _HEALTH.search(name) and len(seen) > 100 and not seen.any()
    return bool(confirmed or spec.bits == 1 and (spec.invalid_raws or _FAULT.search(name)))


def find_faults(wheels: Wheels, specs: list[SignalSpec], raws: Raws, clean: Updates) -> tuple[SignalSpec | None, ...]:
    """Each wheel's own fault flag, if the DBC has one for all four and the logs do not contradict it."""
    named = next(iter(corner_sets(wheels)), ())  # the corners as the names have them, which --wheels may overrule
    for four in corner_sets(spec for spec in specs if spec.bits <= 3) if named else ():
        flags = []
        for wheel in wheels:
            spec = four[named.index(wheel)]
            seen = sampled(raws[spec.name], clean.times_s[clean.speed_kph > 5])
            flags.append(spec if spec.key == wheel.key and _is_fault_flag(spec, seen[~np.isnan(seen)]) else None)
        if all(flags):
            return tuple(flags)
    return (None,) * 4
