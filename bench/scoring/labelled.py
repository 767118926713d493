"""Evaluating a bundle, and other detectors' scores, on a log that already holds attacks."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import ignore
from ...firmware_interface.errors import CanwardenError
from ..attacks.bus_plan import BUS_KINDS
from ..attacks.labels import Label
from ..attacks.run import Truth, only, run_engine
from ..attacks.sources import Notice, Source
from ..attacks.victims import Guarded, guarded_by
from .baseline import IsClean, plain_rule
from .curves import CURVES_RULE, RIVAL_RULE, on_steps, read_scores
from .evaluate import findings_of, first_step_s
from .findings import ALL, DetectorResults, Evaluation
from .score import RULE, TAIL_S, detector_steps, score_alarm, scored_steps, within

_THRESHOLD_RULE = (
    "Its alarm is a score above its threshold. One that is not given is set so that its alarm is on in no more "
    "clean steps than ours."
)


def _rival(
    path: Path, threshold: float | None, steps_s: np.ndarray, our_alarm: np.ndarray, labels: Sequence[Label]
) -> DetectorResults:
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
    findings = DetectorResults(threshold=threshold)
    for kind, (own, others) in _by_kind(labels).items():
        kept = scored_steps(steps_s, without=others)
        findings.scores[kind] = score_alarm(steps_s, values > threshold, list(map(Truth, own)), kept=kept)
        findings.ranked[kind].append((values[kept], within(steps_s[kept], own)))
    return findings


def _by_kind(labels: Sequence[Label]) -> dict[str, tuple[list[Label], list[Label]]]:
    """All the labels, then each kind's own beside the others, if there are several kinds."""
    kinds = dict.fromkeys(label.kind for label in labels if label.kind != ALL)
    groups = {ALL: (list(labels), list[Label]())}
    for kind in kinds if len(kinds) > 1 else ():
        groups[kind] = [one for one in labels if one.kind == kind], [one for one in labels if one.kind != kind]
    return groups


def _with_full_names(labels: Sequence[Label], guarded: Mapping[str, Guarded], note: Notice) -> list[Label]:
    """A signal may be given without its message, in any case. An attack on none that is guarded names none."""
    known = [spec.name for each in guarded.values() for spec in each.specs]
    full = {short.lower(): name for name in known for short in (name.partition(".")[2], name)}
    unknown = sorted({name for label in labels for name in label.signals if name.lower() not in full})
    for name in unknown[:5] if known else ():
        nearest = "".join(f" (the nearest name is {each})" for each in get_close_matches(name, known, 1, 0.5))
        note(f"The labels name {name}, which this bundle does not guard{nearest}. Its attacks still count.")
    return [
        label._replace(signals=tuple(full[name.lower()] for name in label.signals if name.lower() in full))
        for label in labels
    ]


def _is_for(label: Label, ours: Guarded, guarded: Mapping[str, Guarded]) -> bool:
    """An attack is left out of a detector's figures only if it is another detector's to catch."""
    if not ours.specs:
        return True
    if label.signals:
        return any(spec.name in label.signals for spec in ours.specs)
    return label.kind not in BUS_KINDS or all(each.specs for each in guarded.values())


def _outside(labels: Sequence[Label]) -> IsClean:
    def is_clean(times_s: np.ndarray) -> np.ndarray:
        return ~within(np.maximum.accumulate(times_s), labels, TAIL_S)

    return is_clean


def evaluate_labelled(
    bundle: Bundle,
    source: Source,
    labels: Sequence[Label],
    labels_rule: str,
    *,
    detectors: Sequence[str] = (),
    rivals: Sequence[tuple[Path, float | None]] = (),
    skip_s: float = 0.0,
    interpreter: str | None = None,
    notice: Notice = ignore,
) -> Evaluation:
    """`rivals` are other detectors' score files, each with its threshold. They get the steps of our first detector."""
    result = Evaluation(source.name, [f"Attacks are {labels_rule}.", RULE, CURVES_RULE])
    guarded = guarded_by(bundle, interpreter)
    labels, detectors = _with_full_names(labels, guarded, result.note), detectors or list(guarded)
    for detector in detectors:
        rule, findings = plain_rule(guarded[detector]), result.detectors[detector]
        alone = only(bundle, detector)
        run = run_engine(alone, source.frames(), interpreter=interpreter, scores=True, notice=notice, read=rule.read)
        if (from_s := first_step_s(run, detector, source) + skip_s) > run.scores[detector][0].max():
            raise CanwardenError(f"{source.name}: it ends before the part to be scored; give a smaller --skip")
        rule.learn(run.readings, _outside(labels))
        ours, foreign = list[Label](), list[Label]()
        for label in labels:
            (ours if _is_for(label, guarded[detector], guarded) else foreign).append(label)
        for kind, (own, others) in _by_kind(ours).items():
            how = {"reference": source.reference, "from_s": from_s, "without": others + foreign}
            findings.add(findings_of(run, detector, kind, list(map(Truth, own)), rule, **how))
        outside = len(ours) - findings.scores[ALL].attacks
        for count, cause in (
            (len(foreign), "are another detector's to catch"),
            (outside, "lie outside the scored time"),
        ):
            if count:
                result.note(f"{detector}: {count} of the {len(labels)} labelled attacks {cause}, and are left out.")
        if not (rivals and findings.scores[ALL].steps and findings.scores[ALL].attacks >= bool(labels)):
            continue
        steps_s, alarm, _ = detector_steps(run, detector, list(map(Truth, ours)))
        kept = scored_steps(steps_s, from_s, foreign)
        for path, threshold in rivals:
            name = f"./{path}" if str(path) in bundle.detectors else str(path)
            result.detectors[name] = _rival(path, threshold, steps_s[kept], alarm[kept], ours)
        result.rules += [f"Other detectors are compared with the {detector} detector.", RIVAL_RULE, _THRESHOLD_RULE]
        rivals = ()
    if labels and not any(findings.scores[ALL].attacks for findings in result.detectors.values()):
        raise CanwardenError(
            f"{source.name}: no labelled attack lies in its scored time and is for the {' or '.join(detectors)} "
            "detector; give labels in seconds on the log's own clock"
        )
    return result
