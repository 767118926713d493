"""The table of what bundles cover and what they do not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...edge.registry import DETECTORS, detector_class
from ...edge.scope import Scope
from .page import Points, Table, Tag

DIGEST_SHOWN = 8


def _rows(scope: Scope) -> Iterator[tuple[object, ...]]:
    for name, covers in scope.covers.items():
        yield name, Points(tuple(covers)), Points(tuple(scope.misses[name]))
    for name in DETECTORS:
        if name not in scope.covers:
            absent = f"Not in the bundle. It would catch {detector_class(name).purpose}."
            yield name, Tag("nothing", "stale"), Points((absent,))


def scope_table(digests: Iterable[str], scopes: Mapping[str, Scope]) -> Table:
    """Bundles that cover the same share their rows."""
    alike: defaultdict[tuple[tuple[object, ...], ...], list[str]] = defaultdict(list)
    unknown = ("unknown", "Its trips do not say. Give the bundle to `report` with --bundle.", None)
    for digest in dict.fromkeys(digests):
        alike[tuple(_rows(scopes[digest])) if digest in scopes else (unknown,)].append(digest[:DIGEST_SHOWN])
    rows: list[Sequence[object]] = [
        (None if at else names, *row) for group, names in alike.items() for at, row in enumerate(group)
    ]
    note = "The monitor only listens. It raises alarms, and blocks nothing."
    return Table("What is covered", ("Bundle", "Detector", "Covers", "Does not cover"), rows, note, stacked=True)
