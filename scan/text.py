"""What a scan prints."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..bench.reports.findings import OUTAGE_S
from ..bench.reports.wording import count_text, duration_text, names_text, watched_text
from ..edge.events import Event
from ..firmware_interface.errors import printable
from .summary import Summary

_STATES = ("ok", "suspect", "attack", "stale", "warmup")


def _findings(summary: Summary) -> str:
    text = count_text(summary.episodes["attack"], "alarm")
    for count, noun in (summary.episodes["fault"], "fault"), (summary.gap_count, "gap"):
        text += f", {count_text(count, noun)}" * bool(count)
    if states := summary.states:
        shares = ", ".join(f"{states[state]:,} {state}" for state in _STATES if states[state])
        text += f" in {count_text(states.total(), 'row')} ({shares})"
    return f"{text}; watched {watched_text(summary.watched_s, summary.whole_s)}"


def event_text(event: Event, when: str) -> str:
    ids = f"id {names_text(event.ids)}" * bool(event.ids)
    return printable(f"  {when}  {event.kind}  {names_text(event.signals) or ids or event.detector}: {event.reason}")


def _blamed(blamed: Counter[str]) -> Iterator[str]:
    if blamed:
        yield printable("Alarms name: " + ", ".join(f"{name} ({count:,})" for name, count in blamed.most_common(8)))


def headline(summary: Summary) -> str:
    return printable(f"{summary.log}: {_findings(summary)}")


def summary_lines(summary: Summary) -> Iterator[str]:
    yield headline(summary)
    episodes = summary.episodes
    for span in summary.first_spans:
        yield event_text(span.start, f"{span.start_s:8.2f} s")
    if more := episodes["attack"] + episodes["fault"] - len(summary.first_spans):
        yield f"  and {more:,} more; --events FILE writes them all"
    for gap in summary.longest_gaps:
        yield f"  {gap.start_s:8.2f} s  not watched for {duration_text(gap.length_s)}: {gap.cause}"
    if more := summary.gap_count - len(summary.longest_gaps):
        yield f"  and {count_text(more, 'shorter gap')}; --report FILE shows them"
    yield from _blamed(summary.blamed)
    if episodes["fault"]:
        yield "A fault is not an attack: it looks like honest trouble, such as a failed sensor or an odd tyre."


def total_lines(summaries: Sequence[Summary], failed: int, skipped: int) -> Iterator[str]:
    total = Summary(summaries[0].log)
    for summary in summaries:
        total.add(summary)
    alarmed = sum(summary.episodes["attack"] > 0 for summary in summaries)
    yield f"Total of {count_text(len(summaries), 'log')}, {alarmed:,} with alarms: {_findings(total)}"
    yield from _blamed(total.blamed)
    if failed or skipped:
        yield f"Not scanned: {failed:,} with errors, and {skipped:,} in no log format."


def failure(summaries: Sequence[Summary]) -> str | None:
    """Why --fail-on-attack fails, if it does. Silencing a message is an attack, and would hide any other."""
    alarms, outages = sum(each.episodes["attack"] for each in summaries), sum(each.outages for each in summaries)
    if alarms:
        return f"Failed: {count_text(alarms, 'alarm')}."
    if outages:
        return (
            f"Failed: a watched message was missing for over {OUTAGE_S:g} s while the bus went on "
            f"({count_text(outages, 'time')})."
        )
    return None
