"""One pass of frames through the engine, kept as arrays, and the record of what was forged in it."""

import math
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks, ignore
from ...edge.engine import Engine
from ...edge.events import Event
from ...edge.registry import detector_class, gives_speed
from ...firmware_interface.frames import Frame
from ..series import Series
from .inject import AnyAttack, inject
from .labels import Label, label_of
from .lies import Attack, Target
from .mend import Rules
from .spool import in_blocks

TICK_S = 0.01  # a detector that has no steps of its own is scored at the first frame of each


@dataclass(frozen=True)
class Run:
    """What the engine said. The arrays have one entry for each update of the wheels; `stale` rows are left out."""

    times_s: np.ndarray
    alarm: np.ndarray  # the state is `attack`
    masks: np.ndarray  # of untrusted wheels; bit 0 is the front left
    speed_kph: np.ndarray  # NaN where there is none
    events: list[Event]
    scores: dict[str, Series]  # by detector: its highest score (or NaN) at each step, if they were asked for
    signals: dict[str, tuple[str, ...]]  # by detector
    readings: Any = None  # what `read` made of the frames


def only(bundle: Bundle, detector: str) -> Bundle:
    """The bundle without the detectors that this one does not need, whose work would be wasted."""
    section = bundle.section(detector)
    needs_speed = detector_class(detector).needs_speed(section)
    helpers = {name: each for name, each in bundle.detectors.items() if needs_speed and gives_speed(name)}
    return replace(bundle, detectors=helpers | {detector: section})


def _first_in_each_tick(block: list[Frame], last_s: float) -> list[float]:
    times_s = np.fromiter(map(itemgetter(0), block), float, len(block))
    return times_s[np.diff(np.floor(times_s / TICK_S), prepend=np.floor(last_s / TICK_S)) != 0].tolist()


def run_engine(
    bundle: Bundle,
    frames: Iterable[Frame],
    *,
    interpreter: str | None = None,
    scores: bool = False,
    notice: Callable[[str], object] = ignore,
    read: Callable[[Iterable[Frame]], Any] | None = None,
) -> Run:
    """Feed frames to a fresh engine. `read` is given the same frames, in the same pass."""
    rows, events = array("d"), list[Event]()
    scored = {name: array("d") for name in bundle.detectors}

    def add_row(row: Row) -> None:
        if row[1] != "stale":
            rows.extend((row[0], row[1] == "attack", row[2], math.nan if row[3] is None else row[3]))

    def add_scores(time_s: float, detector: str, values: Sequence[float]) -> None:
        scored[detector].extend((time_s, max(values)))

    sinks = Sinks(row=add_row, event=events.append, notice=notice, scores=add_scores if scores else None)
    engine = Engine(bundle, sinks, interpreter)
    stepless = [name for name, detector in engine.detectors.items() if scores and not detector.has_model]
    ticks_s = array("d")

    def fed() -> Iterator[list[Frame]]:
        for block in in_blocks(frames, 4096):
            engine.feed_all(block)
            if stepless:
                ticks_s.extend(_first_in_each_tick(block, ticks_s[-1] if ticks_s else math.nan))
            yield block

    blocks = fed()
    readings = read(chain.from_iterable(blocks)) if read else None
    deque(blocks, maxlen=0)
    engine.finish()
    steps = {name: (np.asarray(pairs)[::2], np.asarray(pairs)[1::2]) for name, pairs in scored.items()}
    steps |= {name: (np.asarray(ticks_s), np.full(len(ticks_s), np.nan)) for name in stepless if not scored[name]}
    times_s, alarm, masks, speed_kph = np.asarray(rows).reshape(-1, 4).T
    return Run(
        times_s,
        alarm > 0,
        masks.astype(int),
        speed_kph,
        events,
        steps,
        {name: detector.signals for name, detector in engine.detectors.items()},
        readings,
    )


@dataclass(frozen=True)
class Truth:
    """An attack as it was carried out. Labels that a user brings have no `errors`."""

    label: Label
    added: bool = False
    # For each forged signal: its forged frames' times, and sent less true value (infinite for a dropped frame).
    errors: dict[Target, Series] = field(default_factory=dict)


def run_attacked(
    bundle: Bundle,
    frames: Iterable[Frame],
    attacks: Sequence[AnyAttack],
    *,
    rules: Rules | None = None,
    **how: Any,
) -> tuple[Run, list[Truth]]:
    """Forge clean frames, and feed them to a fresh engine. `how` is for `run_engine`.

    Lies that met no frame are left out of the truth.
    """
    heard: dict[int, dict[str, array]] = defaultdict(lambda: defaultdict(lambda: array("d")))

    def witness(time_s: float, attack: Attack, target: Target, true: float, sent: float | None) -> None:
        heard[id(attack)][target.spec.name].extend((time_s, math.inf if sent is None else sent - true))

    run = run_engine(bundle, inject(frames, attacks, witness, rules), **how)
    truths = []
    for attack in attacks:
        if not isinstance(attack, Attack):
            truths.append(Truth(label_of(attack), attack.added))
            continue
        pairs = {target: np.asarray(heard[id(attack)][target.spec.name]) for target in attack.targets}
        if errors := {target: (both[::2], both[1::2]) for target, both in pairs.items() if both.size}:
            truths.append(Truth(label_of(attack), attack.added or attack.kind == "flooding", errors))
    return run, truths
