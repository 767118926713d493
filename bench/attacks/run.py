"""One pass of frames through the engine, kept as arrays, and the record of what was forged in it."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks, ignore
from ...edge.engine import Engine
from ...edge.events import Event
from ...firmware_interface.frames import Frame
from ..series import Series
from .inject import inject
from .labels import Label, label_of
from .lies import Attack, Target


@dataclass(frozen=True)
class Run:
    """What the engine said. The arrays have one entry for each update of the wheels; `stale` rows are left out."""

    times_s: np.ndarray
    alarm: np.ndarray  # the state is `attack`
    masks: np.ndarray  # of untrusted wheels; bit 0 is the front left
    speed_kph: np.ndarray  # NaN where there is none
    events: list[Event]
    scores: dict[str, Series]  # by detector: its highest score at each step, if they were asked for
    signals: dict[str, tuple[str, ...]]  # by detector


def only(bundle: Bundle, detector: str) -> Bundle:
    """The bundle without its other detector, whose work would be wasted."""
    return replace(bundle, detectors={detector: bundle.section(detector)})


def run_engine(
    bundle: Bundle,
    frames: Iterable[Frame],
    *,
    interpreter: str | None = None,
    scores: bool = False,
    notice: Callable[[str], object] = ignore,
) -> Run:
    """Feed frames to a fresh engine."""
    rows, events = array("d"), list[Event]()
    scored = {name: array("d") for name in bundle.detectors}

    def add_row(row: Row) -> None:
        if row[1] != "stale":
            rows.extend((row[0], row[1] == "attack", row[2], math.nan if row[3] is None else row[3]))

    def add_scores(time_s: float, detector: str, values: Sequence[float]) -> None:
        scored[detector].extend((time_s, max(values)))

    sinks = Sinks(row=add_row, event=events.append, notice=notice, scores=add_scores if scores else None)
    engine = Engine(bundle, sinks, interpreter)
    engine.feed_all(frames)
    engine.finish()
    times_s, alarm, masks, speed_kph = np.asarray(rows).reshape(-1, 4).T
    return Run(
        times_s,
        alarm > 0,
        masks.astype(int),
        speed_kph,
        events,
        {name: (np.asarray(pairs)[::2], np.asarray(pairs)[1::2]) for name, pairs in scored.items()},
        {name: detector.signals for name, detector in engine.detectors.items()},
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
    attacks: Sequence[Attack],
    *,
    interpreter: str | None = None,
    scores: bool = False,
) -> tuple[Run, list[Truth]]:
    """Forge clean frames, and feed them to a fresh engine. Attacks that met no frame are left out of the truth."""
    heard: dict[int, dict[str, array]] = defaultdict(lambda: defaultdict(lambda: array("d")))

    def witness(time_s: float, attack: Attack, target: Target, true: float, sent: float | None) -> None:
        heard[id(attack)][target.spec.name].extend((time_s, math.inf if sent is None else sent - true))

    run = run_engine(bundle, inject(frames, attacks, witness), interpreter=interpreter, scores=scores)
    truths = []
    for attack in attacks:
        pairs = {target: np.asarray(heard[id(attack)][target.spec.name]) for target in attack.targets}
        if errors := {target: (both[::2], both[1::2]) for target, both in pairs.items() if both.size}:
            truths.append(Truth(label_of(attack), attack.added or attack.kind == "flooding", errors))
    return run, truths
