"""Which signals to watch: telling measurements from counters and checksums, and proposing a set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...bench.series import Series, held, read_raw_series
from ...calibrate.counters import find_cycle
from ...edge.checksums import FOLDS
from ...edge.signals.config import FrameRule
from ...edge.signals.detector import frame_of
from ...edge.signals.rules import fold
from ...firmware_interface.dbc import Dbc, words
from ...firmware_interface.frames import Frame
from ...firmware_interface.signals import SignalSpec, compile_decoder

SURVEY_FRAMES = 2_000_000  # of each log
MOST_PROPOSED = 24
LEAST_LEVELS = 16  # fewer make a state, not a measurement
LEAST_CORRELATION = 0.6
SLOWEST_PERIOD_S = 0.25
_SAMPLE_PAYLOADS = 3000
_CHECKSUM_NAME = re.compile(r"checksum|check sum|chksu?m|cksum|\bcrc|\bcs\b|parity")
_IGNITION_NAME = re.compile(r"\b(ign|igk|ignition|kl 15|terminal 15)\b")


class Choice(NamedTuple):
    signals: list[SignalSpec]
    rules: list[FrameRule]
    ignition: SignalSpec | None
    ignition_on: int


class Survey(NamedTuple):
    series: dict[str, Series]  # raw values; each log's clock goes on from the one before
    payloads: dict[int, list[bytes]]  # some of each message


def survey(logs: Iterable[Iterable[Frame]], specs: Sequence[SignalSpec]) -> Survey:
    payloads: dict[int, list[bytes]] = defaultdict(list)

    def joined() -> Iterator[Frame]:
        clock_s = last_s = 0.0
        for frames in logs:
            for index, (time_s, key, payload) in enumerate(islice(frames, SURVEY_FRAMES)):
                clock_s, last_s = clock_s + min(max(time_s - last_s, 0), 1), time_s
                if (index < 1000 or not index % 7) and len(payloads[key]) < _SAMPLE_PAYLOADS:
                    payloads[key].append(payload)
                yield clock_s, key, payload

    return Survey(read_raw_series(joined(), specs), payloads)


def _plain_name(spec: SignalSpec) -> str:
    return " ".join(words(spec.name.partition(".")[2]))


def _is_checksum(spec: SignalSpec, raws: np.ndarray) -> bool:
    if _CHECKSUM_NAME.search(_plain_name(spec)):
        return True
    changes, size = abs(np.diff(raws)), 1 << spec.bits
    return bool(spec.bits >= 4 and np.ptp(raws) >= 0.9 * (size - 1) and np.median(changes[changes > 0]) > size / 6)


def _checksum_rule(spec: SignalSpec, payloads: Sequence[bytes]) -> FrameRule | None:
    decode = compile_decoder([spec])
    pairs = [(payload, raws[0]) for payload in set(payloads) if (raws := decode(payload))]
    for name in FOLDS if len(pairs) >= 16 else ():
        if len(results := {fold(name, spec, payload, raw) for payload, raw in pairs}) == 1:
            return FrameRule(spec=spec, fold=name, allowed=tuple(results))
    return None


def why_not_a_measurement(spec: SignalSpec, found: Survey) -> tuple[str, FrameRule | None]:
    """An empty reason for a measurement. A counter or a checksum comes with its rule, if that can be found."""
    raws = found.series[spec.name][1]
    valid = raws[~np.isin(raws, spec.invalid_raws)]
    if not len(raws):
        return "absent from the logs", None
    if len(valid) < 0.95 * len(raws):
        return "often without a reading", None
    if not np.ptp(valid) or not spec.scale:
        return "constant", None
    cycle = None if _CHECKSUM_NAME.search(_plain_name(spec)) else find_cycle(valid, least_wraps=3)
    if cycle and cycle.modulus >= 3:
        steps = cycle.usual_steps
        return "a counter", FrameRule(spec=spec, modulus=cycle.modulus, allowed=steps) if steps else None
    if _is_checksum(spec, valid):
        return "a checksum", _checksum_rule(spec, found.payloads[spec.key])
    moves = np.sign(np.diff(valid))
    if abs(moves.sum()) == abs(moves).sum() > 50:
        return "a counter", None  # an odometer or a clock
    return "", None


def _propose(specs: Sequence[SignalSpec], found: Survey) -> list[SignalSpec]:
    """The continuous signals whose changes go most closely with another signal's."""
    moving = []
    for spec in specs:
        times_s, raws = found.series[spec.name]
        fast = len(raws) > LEAST_LEVELS and np.median(np.diff(times_s)) <= SLOWEST_PERIOD_S
        if fast and len(np.unique(raws)) >= LEAST_LEVELS and not why_not_a_measurement(spec, found)[0]:
            moving.append(spec)
    if len(moving) < 2:
        return []
    at_s = np.arange(0, max(found.series[spec.name][0][-1] for spec in moving), 0.1)
    levels = np.array([held(found.series[spec.name], at_s) for spec in moving])
    levels = np.where(np.isnan(levels), np.nanmedian(levels, axis=1, keepdims=True), levels)
    # Any two slow signals correlate by chance, so the comparison is of changes: over 2 s, and of rates with them.
    rates = np.diff(levels, axis=1, prepend=levels[:, :1])
    views = np.concatenate([view[:, 20:] - view[:, :-20] for view in (levels, rates, abs(rates))])
    with np.errstate(all="ignore"):
        closeness = np.nan_to_num(abs(np.corrcoef(views))).reshape(3, len(moving), 3, len(moving))[0].max(axis=1)
    np.fill_diagonal(closeness, 0)
    best = np.maximum(closeness, closeness.T).max(axis=1)
    return [moving[at] for at in np.argsort(-best, kind="stable")[:MOST_PROPOSED] if best[at] >= LEAST_CORRELATION]


def ignition_candidates(dbc: Dbc) -> list[SignalSpec]:
    return [spec for spec in dbc.signals.values() if spec.bits == 1 and _IGNITION_NAME.search(_plain_name(spec))]


def choose(
    dbc: Dbc, named: Sequence[SignalSpec], found: Survey, notice: Callable[[str], object], keep_counters: bool = False
) -> Choice:
    """Those of the named signals that can be watched, or else a proposal. The published model reads counters too."""
    signals, rules = [] if named else _propose(list(dbc.signals.values()), found), []
    skipped = []
    for spec in named:
        reason, rule = why_not_a_measurement(spec, found)
        if not reason or (keep_counters and reason in ("a counter", "a checksum")):
            signals.append(spec)
        else:
            skipped.append((spec, reason, rule))
    keys = {spec.key for spec in signals}
    for spec, reason, rule in skipped:
        checked = rule is not None and spec.key in keys
        rules += [rule] if rule and checked else []
        notice(f"{spec.name} is {reason}: skipped{' as a measurement, and checked by its own rule' * checked}.")
    order = {name: index for index, name in enumerate(dbc.signals)}
    signals.sort(key=lambda spec: (frame_of(spec), order[spec.name]))
    for spec in ignition_candidates(dbc):
        raws = found.series[spec.name][1] if spec.key in keys else ()
        if len(raws) and np.mean(raws == np.median(raws)) > 0.9:
            return Choice(signals, rules, spec, int(np.median(raws)))
    return Choice(signals, rules, None, 1)
