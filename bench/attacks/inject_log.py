"""Forging a whole log into a new one, with a labels file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...edge.detector import ignore
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from ...firmware_interface.logs.reader import write_log
from ...firmware_interface.signals import SignalSpec
from .inject import inject
from .labels import labels_text
from .lies import Attack
from .plan import LEAD_IN_S, kinds_for, plan_attacks
from .sources import Notice, find_targets, log_source


def inject_log(
    log: Path,
    out: Path,
    labels: Path,
    specs: Sequence[SignalSpec],
    wheels: WheelConfig | None,
    kinds: Sequence[str] = (),
    *,
    start_s: float | None = None,
    count: int | None = None,
    seed: int = 0,
    channel: str | None = None,
    notice: Notice = ignore,
    **shape: Any,
) -> list[Attack]:
    """Forge `specs` in a log. `start_s` counts from their first frame, and `shape` is for `plan_attacks`."""
    for option, value in (("--start", start_s), ("--length", shape.get("length_s")), ("--size", shape.get("size"))):
        if value is not None and math.isnan(value):
            raise CanwardenError(f"{option} {value}: give a number")
    source = log_source(log, {spec.key for spec in specs}, channel, ignore)
    targets, found = find_targets(source, specs, wheels)
    for spec in specs:
        if spec.name not in found.seen:
            notice(f"{log}: {spec.name} never comes, so it is not forged")
    first_s = found.stretches[0][0] + (start_s or 0)
    attacks = []
    for index, (begin_s, end_s) in enumerate(found.stretches):
        exact_s = first_s if start_s is not None and begin_s <= first_s else None
        attacks += plan_attacks(
            targets, kinds or list(kinds_for(targets)), begin_s, end_s, f"{seed} {index}", first_s=exact_s, **shape
        )
    if not (attacks := attacks[:count]):
        longest_s = max(end_s - begin_s for begin_s, end_s in found.stretches)
        raise CanwardenError(
            f"{log}: no attack fits in its {longest_s:.1f} s of unbroken driving, of which the first "
            f"{LEAD_IN_S if start_s is None else start_s:g} s stay clean; give a longer log, or --start and --length"
        )
    frames = inject(log_source(log, None, channel, notice).frames(), attacks)
    with replacing(labels) as file:  # opened first, so that a failure leaves neither file
        file.write(labels_text(attacks))
        write_log(out, tqdm(frames, "forging", unit=" frames", unit_scale=True, disable=None, leave=False, delay=1))
    return attacks
