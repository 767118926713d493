"""Evaluating a bundle through the real engine, on clean driving as it is and with attacks injected into it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import Sinks, ignore
from ...edge.engine import Engine
from ...firmware_interface.errors import CanwardenError
from ..attacks.mend import Rules
from ..attacks.run import Run, Truth, only, run_attacked, run_engine
from ..attacks.sources import DRIVE_S, Notice, Source
from ..attacks.spool import Spool, write_spool
from ..attacks.victims import Guarded, Victims, find_victims, guarded_by
from ..cores import on_all_cores
from .baseline import PlainRule, plain_rule
from .curves import CURVES_RULE
from .findings import CLEAN, DetectorResults, Evaluation
from .score import RULE, detector_steps, injected_rule, score, score_alarm, scored_steps, within

# Driving for each kind, at about 12 attacks a minute. Those on whole frames depend little on how the car is driven.
FOR_SIGNALS_S, FOR_FRAMES_S = 600.0, 150.0


@dataclass(frozen=True, kw_only=True)
class Injection:
    """How attacks are put into the driving."""

    signals: Sequence[str] = ()  # only these are attacked
    added: bool = False
    mend: bool = False
    context: bool = True  # if not, a detector gets only the frames that it guards
    rounds: int = 1
    most_s: float | None = None  # of each source, for each kind
    seed: int | str = 0


def first_step_s(run: Run, detector: str, source: Source) -> float:
    if not len(times_s := run.scores[detector][0]):
        raise CanwardenError(
            f"{source.name}: it has too few of the frames that the {detector} detector watches; "
            "give a log of the bundle's car and bus"
        )
    return float(times_s[0])


def findings_of(
    run: Run, detector: str, kind: str, truths: Sequence[Truth], rule: PlainRule, **how: Any
) -> DetectorResults:
    """A detector and its plain rule on the same steps of one run. `how` is for `score`."""
    findings = DetectorResults(gives_speed=bool(rule.guarded.wheels), plain_rule=rule.text)
    findings.scores[kind] = score(run, truths, detector, **how)
    times_s, _, values = detector_steps(run, detector, truths)
    kept = scored_steps(times_s, how.get("from_s", -math.inf), how.get("without", ()))
    findings.plain_scores[kind] = score_alarm(times_s, rule.alarm(run.readings, times_s), truths, kept=kept)
    if truths and np.isfinite(values).any():
        findings.ranked[kind].append((values[kept], within(times_s[kept], (truth.label for truth in truths))))
    return findings


class _Trial(NamedTuple):
    """One detector on one piece of clean driving, ready to be attacked in any process."""

    bundle: Bundle
    detector: str
    source: Source
    clean: Run | None  # for how far the speed moves
    victims: Victims
    rule: PlainRule
    mend_by: Rules | None
    added: bool
    interpreter: str | None

    def run(self, plan: tuple[str, str]) -> DetectorResults:
        kind, seed = plan
        attacks = self.victims.plan([kind], seed, added=self.added)
        run, truths = run_attacked(
            self.bundle,
            self.source.frames(),
            attacks,
            rules=self.mend_by,
            interpreter=self.interpreter,
            scores=True,
            read=self.rule.read,
        )
        return findings_of(
            run, self.detector, kind, truths, self.rule, clean=self.clean, reference=self.source.reference
        )


def _victims(source: Source, guarded: Guarded, kinds: Sequence[str], names: Sequence[str]) -> Victims:
    """The signals that were named, or that move if none was: a constant has no range to size a lie by."""
    victims = find_victims(source, guarded, kinds)
    chosen = [each for each in victims.targets if (each.spec.name in names if names else each.seen[0] < each.seen[1])]
    return replace(victims, targets=chosen)


def _own_frames(whole: Spool, engine: Engine, detector: str, context: bool, path: Path) -> Spool:
    keys = engine.keys if context or engine.keys is None else engine.detectors[detector].keys
    return whole if keys is None else write_spool((frame for frame in whole.frames() if frame[1] in keys), path)


def evaluate_injected(
    bundle: Bundle,
    sources: Iterable[Source],
    driving: str,
    kinds: Mapping[str, Sequence[str]],
    how: Injection = Injection(),
    *,
    guarded: Mapping[str, Guarded] | None = None,
    interpreter: str | None = None,
    notice: Notice = ignore,
    progress: Callable[[float], object] = ignore,
) -> Evaluation:
    """Run the detectors in `kinds` on clean driving as it is, and then with each of their kinds of attack in it.

    `progress` is told of each share of a source's work.
    """
    result, guarded = Evaluation(driving, [RULE]), guarded or guarded_by(bundle, interpreter)
    if any(kinds.values()):
        result.rules += [*(injected_rule(guarded[name]) for name in kinds), CURVES_RULE]

    def one_detector(detector: str, source: Source, spool: Spool, seed: str) -> None:
        alone, findings, rule = only(bundle, detector), result.detectors[detector], plain_rule(guarded[detector])
        clean = run_engine(alone, spool.frames(), interpreter=interpreter, scores=True, notice=notice, read=rule.read)
        first_step_s(clean, detector, source)
        rule.learn(clean.readings, np.isfinite)
        findings.add(findings_of(clean, detector, CLEAN, (), rule, reference=source.reference))
        alarms = (
            each for each in clean.events if (each.detector, each.event, each.kind) == (detector, "start", "attack")
        )
        findings.false_alarms += [(source.name, event) for event in alarms]
        most_s = how.most_s or (FOR_SIGNALS_S if guarded[detector].specs else FOR_FRAMES_S)
        pieces = spool.sample(most_s, DRIVE_S) if kinds[detector] else []
        if pieces and pieces[0] is not spool:
            result.note(f"{detector}: each kind was put into {most_s / 60:g} minutes of a longer log; see --minutes.")
        for index, piece in enumerate(pieces):
            part, unforged = source._replace(frames=piece.frames), None
            victims = _victims(part, guarded[detector], kinds[detector], how.signals)
            if findings.gives_speed:
                whole = piece is spool
                unforged = (
                    replace(clean, readings=None)
                    if whole
                    else run_engine(alone, part.frames(), interpreter=interpreter)
                )
            mend_by = guarded[detector].rules if how.mend else None
            trial = _Trial(alone, detector, part, unforged, victims, rule, mend_by, how.added, interpreter)
            possible = victims.possible(kinds[detector], source.name, result.note)
            plans = [
                (kind, f"{seed} {turn}" + f" {index}" * bool(index)) for kind in possible for turn in range(how.rounds)
            ]
            for found in on_all_cores(trial.run, plans):
                findings.add(found)
                progress(1 / (len(kinds) * len(pieces) * len(plans)))

    engines = {name: Engine(only(bundle, name), Sinks(), interpreter) for name in kinds}
    with TemporaryDirectory(prefix="canwarden-") as scratch:
        for trip, source in enumerate(sources):
            whole = write_spool(source.frames(), Path(scratch, "all"))
            for detector, engine in engines.items():
                spool = _own_frames(whole, engine, detector, how.context, Path(scratch, "own"))
                one_detector(detector, source, spool, f"{how.seed} {trip}")
    return result
