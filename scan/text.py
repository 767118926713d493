"""What a scan prints."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..edge.events import Event
from .one_log import Summary

_STATES = ("ok", "suspect", "attack", "stale", "warmup")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if number else f"no {noun}s"


def _findings(summary: Summary) -> str:
    text = _count(summary.episodes["attack"], "alarm")
    if gaps := summary.episodes["stale"]:
        text += f", {_count(gaps, 'gap')}"
    states = summary.states
    if not states:
        return f"{text} on {_count(summary.signals, 'signal')}"
    shares = ", ".join(f"{states[state]:,} {state}" for state in _STATES if states[state])
    return f"{text} in {_count(states.total(), 'row')} ({shares})"


def event_text(event: Event, when: str) -> str:
    return f"  {when}  {event.kind}  {', '.join(event.signals)}: {event.reason}"


def _blamed(blamed: Counter[str]) -> Iterator[str]:
    if blamed:
        yield "Alarms by signal: " + ", ".join(f"{name} {count:,}" for name, count in blamed.most_common(8))


def headline(summary: Summary) -> str:
    return f"{summary.log}: {_findings(summary)}"


def summary_lines(summary: Summary) -> Iterator[str]:
    yield headline(summary)
    for event in summary.first_events:
        yield event_text(event, f"{event.time - summary.start_s:8.2f} s")
    if more := summary.episodes.total() - len(summary.first_events):
        yield f"  and {more:,} more; --events FILE writes them all"
    yield from _blamed(summary.blamed)


def total_lines(summaries: Sequence[Summary], failed: int, skipped: int) -> Iterator[str]:
    total = Summary(summaries[0].log, signals=max(summary.signals for summary in summaries))
    for summary in summaries:
        total.states += summary.states
        total.episodes += summary.episodes
        total.blamed += summary.blamed
    alarmed = sum(summary.episodes["attack"] > 0 for summary in summaries)
    yield f"Total of {_count(len(summaries), 'log')}, {alarmed:,} with alarms: {_findings(total)}"
    yield from _blamed(total.blamed)
    if failed or skipped:
        yield f"Not scanned: {failed:,} with errors, and {skipped:,} in no log format."
