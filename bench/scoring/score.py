"""Scoring a run against what was forged.

    run, truths = run_attacked(bundle, frames, attacks)
    score(run, truths).accuracy

`score_attacks` does both for wheels, beside a clean run that shows how far the attacks moved the speed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...edge.bundle import Bundle
from ...edge.events import Event
from ...edge.registry import gives_speed
from ...edge.wheels.config import CLASS_OF_MASK
from ...firmware_interface.frames import Frame
from ..attacks.inject import GAP_S
from ..attacks.labels import UNKNOWN_KIND, Label
from ..attacks.lies import Attack
from ..attacks.plan import LEAST_SHARE, PAPER_KINDS
from ..attacks.run import TICK_S, Run, Truth, run_attacked, run_engine
from ..attacks.victims import Guarded
from ..series import Series, held
from .totals import Score

HARMLESS_KPH = 1.5  # honest wheels differ by as much
BRIEF_S = 0.25
TAIL_S = 1.0
_WHOLE_FRAME_KINDS = ("suppress", "flooding")  # they touch every signal of a message
_LONGEST_SILENCE_S = 600.0  # a longer one is a jump of the clock
_ROUNDING_S = 2e-6  # logs round their times to a microsecond

RULE = (
    "A step is under attack when its time lies in an attack's span, both ends included. "
    f"An attack is caught when the alarm is on at some step of its span, taken as at least {BRIEF_S:g} s long. "
    f"Steps more than {TAIL_S:g} s after the last attack are clean. A false alarm is one that starts on a clean step; "
    f"alarms less than {TAIL_S:g} s apart are one. Where attacks may suppress frames, `stale` is an alarm too. "
    "Precision, recall and F1 take the clean steps, and those of the attacks that count."
)
_WHEELS_RULE = (
    f"Outside the published kinds, a wheel that is off by less than {HARMLESS_KPH:g} km/h may be flagged or not, "
    f"an attack on wheels counts only if it is larger for {BRIEF_S:g} s, and its delay runs from the first such frame."
)
_SIGNALS_RULE = (
    f"An attack on another signal counts only if it adds or drops frames, or moves the signal by {LEAST_SHARE:.0%} of "
    "its range in clean driving. Its delay runs from its start."
)
_FRAMES_RULE = f"Every attack on whole frames counts. The steps are the first frame of every {1000 * TICK_S:g} ms."


def injected_rule(guarded: Guarded) -> str:
    return _WHEELS_RULE if guarded.wheels else _SIGNALS_RULE if guarded.specs else _FRAMES_RULE


def _steps(times_s: np.ndarray, start_s: float, end_s: float) -> slice:
    return slice(*np.searchsorted(times_s, (start_s - _ROUNDING_S, end_s + _ROUNDING_S)))


def within(times_s: np.ndarray, labels: Iterable[Label], tail_s: float = 0.0) -> np.ndarray:
    """Which of these rising times lie in a label's span, or in the `tail_s` after it."""
    inside = np.zeros(len(times_s), bool)
    for label in labels:
        inside[_steps(times_s, label.start_s, label.end_s + tail_s)] = True
    return inside


def scored_steps(times_s: np.ndarray, from_s: float = -np.inf, without: Sequence[Label] = ()) -> np.ndarray:
    """Which steps can be scored: after a clock restarts, labels cannot tell the times that come twice apart."""
    clock_s = np.maximum.accumulate(times_s)
    return (times_s >= clock_s) & (times_s >= from_s) & ~within(clock_s, without, TAIL_S)


def harm_begins_s(truth: Truth) -> float | None:
    """From when an attack should be caught, or None if it is too small to count."""
    label = truth.label
    if not truth.errors or truth.added:
        return label.start_s
    begins_s = []
    for target, (times_s, errors) in truth.errors.items():
        if target.wheel is None:
            if abs(errors).max() >= max(LEAST_SHARE * (target.seen[1] - target.seen[0]), abs(target.spec.scale) / 2):
                begins_s.append(label.start_s)
            continue
        harmful = (abs(errors) >= HARMLESS_KPH) | (label.kind in PAPER_KINDS)
        if harmful.mean() * (label.end_s - label.start_s) >= BRIEF_S:
            begins_s.append(times_s[harmful][0])
    return min(begins_s, default=None)


def score_alarm(
    times_s: np.ndarray,
    alarm: np.ndarray,
    truths: Sequence[Truth],
    starts: Sequence[Event] = (),
    kept: np.ndarray | slice = np.s_[:],
) -> Score:
    """Score any detector's alarm on the `kept` steps, whose times rise. `starts` are its start events."""
    raised = np.flatnonzero(alarm)
    onsets = np.zeros(len(alarm), bool)
    onsets[raised] = abs(np.diff(times_s[raised], prepend=-np.inf)) > TAIL_S
    gaps_s = abs(np.diff(times_s, prepend=times_s[:1]))
    times_s, alarm, onsets, gaps_s = times_s[kept], alarm[kept], onsets[kept], gaps_s[kept]
    labels = [truth.label for truth in truths]
    attacked, clean = within(times_s, labels), ~within(times_s, labels, TAIL_S)
    total = Score(
        steps=len(times_s),
        right_steps=(right_steps := int((alarm == attacked).sum())),
        right_alarm_steps=right_steps,
        attacked_steps=int(attacked.sum()),
        attacked_alarm_steps=int((attacked & alarm).sum()),
        clean_s=float(gaps_s[clean & (gaps_s <= GAP_S)].sum()),
        clean_steps=int(clean.sum()),
        clean_alarm_steps=int((clean & alarm).sum()),
        false_alarms=int(clean[onsets].sum()),
    )
    start_times_s = np.array([event.time for event in starts])
    harmed = np.zeros(len(times_s), bool)
    for truth in truths:
        label = truth.label
        span = (label.start_s, max(label.end_s, label.start_s + BRIEF_S))
        if not len(times_s) or span[1] < times_s[0] or span[0] > times_s[-1]:
            continue
        if (begins_s := harm_begins_s(truth)) is None:
            total.harmless += 1
            continue
        total.attacks += 1
        harmed[_steps(times_s, begins_s, label.end_s)] = True
        steps, events = _steps(times_s, *span), starts[_steps(start_times_s, *span)]
        # A detector whose frames have stopped takes no steps, so its event is all that there is.
        if alarms_s := [*times_s[steps][alarm[steps]][:1], *(event.time for event in events[:1])]:
            total.caught += 1
            total.delay_s += max(float(min(alarms_s) - begins_s), 0.0)
            # An alarm that is already on names an earlier attack's signals.
            if label.ids and events and events[0].ids and not (label.signals and events[0].signals):
                total.nameable += 1
                total.named += bool(set(label.ids) & set(events[0].ids))
            elif label.signals and events:
                names, forged = set(events[0].signals), set(label.signals)
                total.nameable += 1
                total.named += bool(names & forged) and (len(names - forged) <= 1 or label.kind in _WHOLE_FRAME_KINDS)
    total.harmed_steps, total.harmed_alarm_steps = int(harmed.sum()), int((harmed & alarm).sum())
    return total


def _episodes(events: Iterable[Event]) -> list[Label]:
    opened: dict[str, float] = {}
    spans = []
    for event in events:
        if event.event == "start":
            opened.setdefault(event.kind, event.time)
        elif event.kind in opened:
            spans.append(Label(opened.pop(event.kind), event.time - 2 * _ROUNDING_S))
    return [*spans, *(Label(start_s, np.inf) for start_s in opened.values())]


def _alarm_events(run: Run, detector: str, truths: Sequence[Truth]) -> list[Event]:
    """Silence is an alarm, true or false, only in a log where frames may have been suppressed."""
    may_suppress = any(truth.label.kind in ("suppress", UNKNOWN_KIND) for truth in truths)
    kinds = ("attack", "stale") if may_suppress else ("attack",)
    return [event for event in run.events if event.detector == detector and event.kind in kinds]


class Steps(NamedTuple):
    times_s: np.ndarray
    alarm: np.ndarray
    scores: np.ndarray


def detector_steps(run: Run, detector: str, truths: Sequence[Truth] = ()) -> Steps:
    """A detector's verdicts over time. The run must hold scores, unless it gives the speed."""
    times_s, scores = run.scores[detector]
    if gives_speed(detector):
        return Steps(run.times_s, run.alarm, scores)
    events = _alarm_events(run, detector, truths)
    silences = _episodes(event for event in events if event.kind == "stale")
    if silences and len(times_s) > 1 and (gaps_s := np.diff(times_s)).min() > 0:
        # Some models pause while a message is missing. Those ticks must still be scored, for other detectors too.
        tick_s = np.median(gaps_s)
        unjudged_s = np.concatenate(
            [
                np.arange(span.start_s, min(span.end_s, span.start_s + _LONGEST_SILENCE_S, times_s[-1]), tick_s)
                for span in silences
            ]
        )
        before, after = (np.searchsorted(times_s, unjudged_s + side * 0.75 * tick_s) for side in (-1, 1))
        unjudged_s, scores = unjudged_s[before == after], np.where(within(times_s, silences), np.inf, scores)
        at = np.searchsorted(times_s, unjudged_s)
        times_s, scores = np.insert(times_s, at, unjudged_s), np.insert(scores, at, np.inf)
    return Steps(times_s, within(np.maximum.accumulate(times_s), _episodes(events)), scores)


def _true_masks(times_s: np.ndarray, wheels: Sequence[str], truths: Sequence[Truth]) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the mask of forged wheels, and of those among them that may be flagged or not."""
    forged, either = np.zeros((2, len(times_s) + 1), int)
    for truth in truths:
        label = truth.label
        if truth.added or not truth.errors:
            mask = sum(1 << wheel for wheel, name in enumerate(wheels) if name in label.signals)
            forged[_steps(times_s, label.start_s, label.end_s)] |= mask
            continue
        for target, (at_s, errors) in truth.errors.items():
            if target.wheel is not None and label.kind != "suppress":
                rows = np.searchsorted(times_s, at_s - _ROUNDING_S)  # a pair of messages is stamped with the later one
                forged[rows] |= 1 << target.wheel
                if label.kind not in PAPER_KINDS:
                    either[rows[abs(errors) < HARMLESS_KPH]] |= 1 << target.wheel
    return forged[:-1], either[:-1]


def _squares(errors: np.ndarray) -> tuple[int, float]:
    return int(np.isfinite(errors).sum()), float(np.nansum(errors**2))


def score(
    run: Run,
    truths: Sequence[Truth] = (),
    detector: str = "wheels",
    *,
    clean: Run | None = None,
    reference: Series | None = None,
    from_s: float = -np.inf,
    without: Sequence[Label] = (),
) -> Score:
    """`clean` is the run of the same frames unforged, and `reference` the true speed in km/h.

    Steps before `from_s` are not scored, nor those that the attacks in `without` touch.
    """
    times_s, alarm, _ = detector_steps(run, detector, truths)
    kept = scored_steps(times_s, from_s, without)
    starts = sorted(event for event in _alarm_events(run, detector, truths) if event.event == "start")
    total, times_s = score_alarm(times_s, alarm, truths, starts, kept), times_s[kept]
    if not gives_speed(detector) or not len(times_s):
        return total
    masks, speed_kph, wheels = run.masks[kept], run.speed_kph[kept], run.signals[detector]
    labels = [truth.label for truth in truths]
    if all(label.signals for label in labels):
        forged, either = _true_masks(np.maximum.accumulate(run.times_s), wheels, truths)
        expected = forged[kept] & ~either[kept] | masks & either[kept]
        total.right_steps = int((masks == expected).sum())
        np.add.at(total.confusion, (np.take(CLASS_OF_MASK, expected), np.take(CLASS_OF_MASK, masks)), 1)
    attacked = within(times_s, labels)
    total.clean_flagged_steps = int((masks[~within(times_s, labels, TAIL_S)] > 0).sum())
    total.speed_steps = int(np.isfinite(speed_kph[attacked]).sum())
    if clean:
        usable = scored_steps(clean.times_s)
        moved_kph = speed_kph - held((clean.times_s[usable], clean.speed_kph[usable]), times_s + _ROUNDING_S)
        total.moved_steps, total.moved_squares = _squares(moved_kph[attacked])
    if reference:
        true_kph = np.interp(times_s, *reference, left=np.nan, right=np.nan)
        total.error_steps, total.error_squares = _squares(speed_kph - true_kph)
    return total


def score_attacks(
    bundle: Bundle, frames: Callable[[], Iterable[Frame]], attacks: Sequence[Attack], interpreter: str | None = None
) -> Score:
    """Forge wheel speeds in clean frames and score the engine on them. `frames` is called twice."""
    run, truths = run_attacked(bundle, frames(), attacks, interpreter=interpreter)
    return score(run, truths, clean=run_engine(bundle, frames(), interpreter=interpreter))
