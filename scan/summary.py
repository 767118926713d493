"""What a scan found, small enough to keep for each of many logs."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import nlargest
from pathlib import Path

from ..bench.reports.findings import Findings, Gap, Span

LISTED = 5  # of the episodes, and of the gaps


@dataclass
class Summary:
    log: Path
    whole_s: float = 0.0
    watched_s: Counter[str] = field(default_factory=Counter)  # by detector
    states: Counter[str] = field(default_factory=Counter)  # of the rows
    episodes: Counter[str] = field(default_factory=Counter)  # by kind
    blamed: Counter[str] = field(default_factory=Counter)  # alarms, by signal, or else by id
    gap_count: int = 0
    outages: int = 0  # gaps in which a watched message stopped while the bus went on
    first_spans: list[Span] = field(default_factory=list)  # alarms, and faults if there is room
    longest_gaps: list[Gap] = field(default_factory=list)

    @classmethod
    def of(cls, log: Path, findings: Findings) -> "Summary":
        spans = [span for kind in ("attack", "fault") for span in findings.spans if span.start.kind == kind]
        return cls(
            log,
            findings.timeline.end_s,
            Counter(findings.watched_s),
            findings.states,
            findings.episodes,
            findings.blamed,
            len(findings.gaps),
            findings.outages,
            sorted(spans[:LISTED], key=lambda span: span.start_s),
            sorted(nlargest(LISTED, findings.gaps, key=lambda gap: gap.length_s)),
        )

    def add(self, other: "Summary") -> None:
        """Sum the figures."""
        self.whole_s += other.whole_s
        self.gap_count += other.gap_count
        self.outages += other.outages
        for name in ("watched_s", "states", "episodes", "blamed"):
            getattr(self, name).update(getattr(other, name))
