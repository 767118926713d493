"""Labels: the spans of a log that were under attack. We write a CSV, and also read HCRL's flags and ROAD's spans."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..firmware_interface.files import replacing
from .lies import Attack

HEADER = ("start", "end", "kind", "signals", "sizes", "frames")


class Label(NamedTuple):
    """Under attack from `start_s` to `end_s`, both included, on the log's own clock."""

    start_s: float
    end_s: float
    kind: str = "attack"
    signals: tuple[str, ...] = ()  # MESSAGE.SIGNAL; empty if the source does not say


def label_of(attack: Attack) -> Label:
    return Label(attack.start_s, attack.end_s, attack.kind, attack.signals)


def write_labels(path: Path, attacks: Iterable[Attack]) -> None:
    with replacing(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        for attack in attacks:
            frames = "dropped" if attack.kind == "suppress" else "replaced"
            writer.writerow(
                (
                    *(f"{attack.start_s:.6f}", f"{attack.end_s:.6f}", attack.kind, " ".join(attack.signals)),
                    " ".join(f"{size:.6g}" for size in attack.sizes),
                    "added" if frames == "replaced" and (attack.added or attack.kind == "flooding") else frames,
                )
            )
