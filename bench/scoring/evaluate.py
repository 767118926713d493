"""Evaluating a bundle through the real engine: under attacks that we inject, on a labelled log, or on clean driving."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import ignore
from ...edge.events import Event
from ...edge.registry import gives_speed
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ..attacks.labels import Label
from ..attacks.lies import Target
from ..attacks.plan import plan_attacks
from ..attacks.run import Run, Truth, only, run_attacked, run_engine
from ..attacks.sources import Notice, Source, find_targets, guarded_specs
from ..cores import on_all_cores
from .curves import CURVES_RULE, RIVAL_RULE, Curves, curves, on_steps, read_scores
from .score import RULE, TAIL_S, Score, detector_steps, injected_rule, score, score_alarm, scored_steps, within

CLEAN, ALL = "clean", "all"


@dataclass
class Findings:
    """One detector's results, by kind of attack."""

    scores: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    curves: dict[str, Curves | None] = field(default_factory=dict)
    false_alarms: list[tuple[str, Event]] = field(default_factory=list)  # on unforged driving, with the driving's name
    threshold: float | None = None  # of another detector


@dataclass
class Evaluation:
    driving: str
    rules: list[str]
    detectors: dict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))


def _ranked(
    run: Run, detector: str, truths: Sequence[Truth], from_s: float, without: Sequence[Label] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The raw score at each scored step, and whether it was under attack."""
    times_s, _, values = detector_steps(run, detector, truths)
    kept = scored_steps(times_s, from_s, without)
    return values[kept], within(times_s[kept], (truth.label for truth in truths))


def _chosen(targets: list[Target], names: Sequence[str]) -> list[Target]:
    """Those that were named, or that move if none was: a constant has no range to size a lie by."""
    if names:
        return [target for target in targets if target.spec.name in names]
    return [target for target in targets if target.seen[0] < target.seen[1]]


def _scored_from_s(run: Run, detector: str, source: Source, skip_s: float) -> float:
    if not len(times_s := run.scores[detector][0]):
        raise CanwardenError(
            f"{source.name}: it has too few of the frames that the {detector} detector watches; "
            "give a log of the bundle's car and bus"
        )
    if not times_s[0] + skip_s <= times_s.max():
        raise CanwardenError(f"{source.name}: it lasts {times_s.max() - times_s[0]:.1f} s; give a smaller --skip")
    return float(times_s[0] + skip_s)


class _Trial(NamedTuple):
    """One detector on one stretch of clean driving, ready to be attacked in any process."""

    bundle: Bundle
    source: Source
    clean: Run
    targets: list[Target]
    stretches: Sequence[Sequence[float]]
    from_s: float
    added: bool
    interpreter: str | None

    def run(self, plan: tuple[str, str]) -> tuple[Score, tuple[np.ndarray, np.ndarray]]:
        (kind, seed), (detector,), from_s = plan, self.bundle.detectors, self.from_s
        attacks = [
            attack
            for index, (begin_s, end_s) in enumerate(self.stretches)
            for attack in plan_attacks(
                self.targets, [kind], max(begin_s, from_s), end_s, f"{seed} {index}", added=self.added
            )
        ]
        run, truths = run_attacked(
            self.bundle, self.source.frames(), attacks, interpreter=self.interpreter, scores=True
        )
        scored = score(run, truths, detector, clean=self.clean, reference=self.source.reference, from_s=from_s)
        return scored, _ranked(run, detector, truths, from_s)


def evaluate_injected(
    bundle: Bundle,
    sources: Iterable[Source],
    driving: str,
    kinds: Mapping[str, Sequence[str]],
    *,
    signals: Sequence[str] = (),
    added: bool = False,
    rounds: int = 1,
    skip_s: float = 0.0,
    seed: int = 0,
    interpreter: str | None = None,
    notice: Notice = ignore,
    progress: Callable[[], object] = ignore,
) -> Evaluation:
    """Run clean driving as it is, then `rounds` times with each of a detector's `kinds` of attack in it."""
    result = Evaluation(driving, [RULE])
    if any(kinds.values()):
        result.rules += [*(injected_rule(name) for name in bundle.detectors), CURVES_RULE]
    specs = {detector: guarded_specs(bundle, detector, interpreter) for detector in bundle.detectors}
    ranked = defaultdict(list)
    for trip, source in enumerate(sources):
        for detector in bundle.detectors:
            alone, findings = only(bundle, detector), result.detectors[detector]
            clean = run_engine(alone, source.frames(), interpreter=interpreter, scores=True, notice=notice)
            from_s = _scored_from_s(clean, detector, source, skip_s)
            findings.scores[CLEAN] += score(clean, (), detector, reference=source.reference, from_s=from_s)
            alarms = (event for event in clean.events if (event.event, event.kind) == ("start", "attack"))
            findings.false_alarms += [(source.name, event) for event in alarms if event.time >= from_s]
            progress()
            if not kinds[detector]:
                continue
            wheels = WheelConfig.from_json(bundle.section(detector)) if gives_speed(detector) else None
            targets, found = find_targets(source, specs[detector], wheels)
            if not (targets := _chosen(targets, signals)):
                continue
            trial = _Trial(alone, source, clean, targets, found.stretches, from_s, added, interpreter)
            plans = [(kind, f"{seed} {trip} {turn}") for kind in kinds[detector] for turn in range(rounds)]
            for (kind, _), (scored, ranks) in zip(plans, on_all_cores(trial.run, plans)):
                findings.scores[kind] += scored
                ranked[detector, kind].append(ranks)
                progress()
    for (detector, kind), parts in ranked.items():
        result.detectors[detector].curves[kind] = curves(*map(np.concatenate, zip(*parts)))
    return result


def _rival(
    path: Path, threshold: float | None, steps_s: np.ndarray, our_alarm: np.ndarray, labels: Sequence[Label]
) -> Findings:
    series = read_scores(path)
    if not ((series[0] >= steps_s[0]) & (series[0] <= steps_s[-1])).any():
        raise CanwardenError(
            f"{path}: none of its times lies between {steps_s[0]:.3f} and {steps_s[-1]:.3f}; "
            "give times in seconds on the log's own clock"
        )
    values, clean = on_steps(series, steps_s), ~within(steps_s, labels, TAIL_S)
    if threshold is None:
        if not clean.any():
            raise CanwardenError(f"{path}: the log has no clean step to set its threshold on; give --threshold")
        threshold = float(np.sort(values[clean])[::-1][min(our_alarm[clean].sum(), clean.sum() - 1)])
    findings = Findings(threshold=threshold)
    for kind, (own, others) in _by_kind(labels).items():
        kept = scored_steps(steps_s, without=others)
        findings.scores[kind] = score_alarm(steps_s, values > threshold, list(map(Truth, own)), kept=kept)
        findings.curves[kind] = curves(values[kept], within(steps_s[kept], own))
    return findings


def _by_kind(labels: Sequence[Label]) -> dict[str, tuple[list[Label], list[Label]]]:
    """All the labels, then each kind's own beside the others, if there are several kinds."""
    kinds = dict.fromkeys(label.kind for label in labels if label.kind != ALL)
    groups = {ALL: (list(labels), list[Label]())}
    for kind in kinds if len(kinds) > 1 else ():
        groups[kind] = [one for one in labels if one.kind == kind], [one for one in labels if one.kind != kind]
    return groups


def evaluate_labelled(
    bundle: Bundle,
    source: Source,
    labels: Sequence[Label],
    labels_rule: str,
    *,
    rivals: Sequence[tuple[Path, float | None]] = (),
    skip_s: float = 0.0,
    interpreter: str | None = None,
    notice: Notice = ignore,
) -> Evaluation:
    """Score a log that already holds attacks. `rivals` are other detectors' score files, each with its threshold."""
    rules = [
        f"Attacks are {labels_rule}.",
        RULE,
        "A step is right when the alarm is on under attack and off otherwise; where the labels name the wheels, when "
        "all four flags are right. Attacks on signals that a detector does not guard are left out of its figures.",
        CURVES_RULE,
    ]
    result = Evaluation(source.name, rules)
    run = run_engine(bundle, source.frames(), interpreter=interpreter, scores=True, notice=notice)
    for detector, guarded in run.signals.items():
        from_s, findings = _scored_from_s(run, detector, source, skip_s), result.detectors[detector]
        ours, foreign = list[Label](), list[Label]()
        for label in labels:
            (ours if not label.signals or set(label.signals) & set(guarded) else foreign).append(label)
        for kind, (own, others) in _by_kind(ours).items():
            truths, without = list(map(Truth, own)), others + foreign
            findings.scores[kind] = score(
                run, truths, detector, reference=source.reference, from_s=from_s, without=without
            )
            findings.curves[kind] = curves(*_ranked(run, detector, truths, from_s, without))
        if not findings.scores[ALL].steps:
            continue
        if rivals and len(bundle.detectors) > 1:
            raise CanwardenError(f"{bundle.path}: it has two detectors; choose with --detector which one to compare")
        steps_s, alarm, _ = detector_steps(run, detector, list(map(Truth, ours)))
        kept = scored_steps(steps_s, from_s, foreign)
        for path, threshold in rivals:
            name = f"./{path}" if str(path) in bundle.detectors else str(path)
            result.detectors[name] = _rival(path, threshold, steps_s[kept], alarm[kept], ours)
    if labels and not any(findings.scores[ALL].attacks for findings in result.detectors.values()):
        raise CanwardenError(
            f"{source.name}: no labelled attack lies in its scored time and on a guarded signal; "
            "give labels in seconds on the log's own clock, with signals as MESSAGE.SIGNAL"
        )
    if rivals:
        rules += [
            RIVAL_RULE,
            "Its alarm is a score above its threshold. One that is not given is set so that its alarm is on in no more "
            "clean steps than ours.",
        ]
    return result
