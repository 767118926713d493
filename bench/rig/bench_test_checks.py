"""Judging what a monitor answered in a bench test."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...firmware_interface.verdict_frame import VerdictFrame
from ..attacks.inject import AnyAttack
from ..attacks.run import Truth
from ..scoring.score import harm_begins_s, score_alarm
from .replay import Played
from .replay_drive import attack_text

LATEST_S = 1.0  # a verdict that takes longer counts as lost
STALL_S = 0.05  # the frames that then go at once can look like those of a second sender


class Limits(NamedTuple):
    lost: int = 0
    latency_ms: float = 50.0  # at the 99th percentile


class Update(NamedTuple):
    """A frame as it was sent. Of wheels in two messages, either may be the one that gets the verdict."""

    time_s: float  # on the drive's clock
    sent_s: float
    tag: int


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class BenchResult:
    checks: list[Check]
    played: Played
    answered: list[tuple[Update, float, VerdictFrame]]  # with when the verdict came
    start_s: float
    times_s: np.ndarray  # on the drive's clock, at which the state of the alarm is known
    alarm: np.ndarray
    limits: Limits

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def latencies_ms(self) -> np.ndarray:
        return np.array([1e3 * (came_s - update.sent_s) for update, came_s, _ in self.answered])


def match(
    updates: Sequence[Update], verdicts: Sequence[tuple[float, VerdictFrame]]
) -> list[tuple[Update, float, VerdictFrame]]:
    """Pair each verdict with the earliest unanswered update that has its tag. Both keep their order."""
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for place, update in enumerate(updates):
        waiting[update.tag].append(place)
    pairs, last = [], -1
    for came_s, verdict in verdicts:
        places = waiting[verdict.source_tag]
        while places and (places[0] <= last or updates[places[0]].sent_s < came_s - LATEST_S):
            places.popleft()
        if verdict.state != "stale" and places and updates[places[0]].sent_s <= came_s:
            last = places.popleft()
            pairs.append((updates[last], came_s, verdict))
    return pairs


def detection_checks(result: BenchResult, truths: Sequence[Truth], attacks: Sequence[AnyAttack]) -> list[Check]:
    times_s, alarm = result.times_s, result.alarm
    texts, checks = {attack.start_s: attack_text(attack) for attack in attacks}, []
    for truth in truths:
        if harm_begins_s(truth) is not None:
            score = score_alarm(times_s, alarm, [truth])
            name = f"attack at {truth.label.start_s - result.start_s:.1f} s: {texts[truth.label.start_s]}"
            checks.append(
                Check(name, score.caught > 0, f"caught in {score.mean_delay_ms:.0f} ms" if score.caught else "missed")
            )
    if not checks:
        checks.append(
            Check("attacks", False, "none was large enough to count; give a drive that moves, or another --seed")
        )
    score = score_alarm(times_s, alarm, truths)
    detail = f"{score.false_alarms} in {score.clean_s:.0f} s of clean driving"
    if score.false_alarms and (lag_s := result.played.worst_lag_s) > STALL_S:
        detail += f"; the sender stalled for {1e3 * lag_s:.0f} ms, which can raise them, so try on an idle computer"
    return [*checks, Check("false alarms", not score.false_alarms, detail)]


def frames_check(result: BenchResult, heard: int) -> Check:
    """For a monitor that gives no verdict on each update, but counts what it hears."""
    sent, most = result.played.frames, result.limits.lost
    return Check(
        "lost frames", sent - heard <= most, f"{max(sent - heard, 0)} of {sent} were not heard (at most {most})"
    )


def link_checks(result: BenchResult, updates: int) -> list[Check]:
    limits = result.limits
    lost = max(0, updates - len(result.answered))
    losses = Check(
        "lost frames", lost <= limits.lost, f"{lost} of {updates} updates had no verdict (at most {limits.lost})"
    )
    if not result.answered:
        return [
            losses,
            Check("latency", False, "no verdict came; check the monitor's bundle, --publish and the wiring"),
        ]
    median, high, worst = np.percentile(result.latencies_ms, (50, 99, 100))
    detail = f"median {median:.2f} ms, 99% within {high:.2f} ms (at most {limits.latency_ms:g}), worst {worst:.2f} ms"
    return [losses, Check("latency", bool(high <= limits.latency_ms), detail)]
