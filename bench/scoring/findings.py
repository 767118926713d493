"""What an evaluation found. Those of several drives add up."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ...edge.events import Event
from .curves import ScoreCurves, curves
from .totals import Score

CLEAN, ALL = "clean", "all"
Ranked = tuple[np.ndarray, np.ndarray]  # the raw score at each scored step, and whether it was under attack


@dataclass
class DetectorResults:
    """One detector's results, by kind of attack."""

    gives_speed: bool = False
    scores: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    ranked: dict[str, list[Ranked]] = field(default_factory=lambda: defaultdict(list))
    plain_rule: str = ""  # in words
    plain_scores: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    false_alarms: list[tuple[str, Event]] = field(default_factory=list)  # on unforged driving, with the driving's name
    threshold: float | None = None  # of another detector

    def add(self, other: "DetectorResults") -> None:
        self.gives_speed, self.plain_rule = other.gives_speed, other.plain_rule or self.plain_rule
        for ours, theirs in ((self.scores, other.scores), (self.plain_scores, other.plain_scores)):
            for kind, score in theirs.items():
                ours[kind] += score
        for kind, parts in other.ranked.items():
            self.ranked[kind] += parts
        self.false_alarms += other.false_alarms

    def curves(self) -> dict[str, ScoreCurves]:
        found = {kind: curves(*map(np.concatenate, zip(*parts))) for kind, parts in self.ranked.items()}
        return {kind: each for kind, each in found.items() if each}


@dataclass
class Evaluation:
    driving: str
    rules: list[str] = field(default_factory=list)
    detectors: dict[str, DetectorResults] = field(default_factory=lambda: defaultdict(DetectorResults))
    notes: list[str] = field(default_factory=list)  # what was left out, and why

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, other: "Evaluation") -> None:
        self.rules = list(dict.fromkeys(self.rules + other.rules))
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        for name, findings in other.detectors.items():
            self.detectors[name].add(findings)
