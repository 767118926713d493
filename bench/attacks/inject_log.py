"""Forging a whole log into a new one, with a labels file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...edge.detector import ignore
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from ...firmware_interface.logs.reader import write_log
from ...firmware_interface.signals import carriers
from .bus_plan import BUS_KINDS
from .inject import AnyAttack, inject
from .labels import labels_text
from .plan import LEAD_IN_S
from .sources import Notice, log_source
from .victims import Guarded, check_kinds, find_victims


def inject_log(
    log: Path,
    out: Path,
    labels: Path,
    guarded: Guarded,
    kinds: Sequence[str] = (),
    *,
    mend: bool = False,
    start_s: float | None = None,
    count: int | None = None,
    seed: int = 0,
    channel: str | None = None,
    notice: Notice = ignore,
    **shape: Any,
) -> list[AnyAttack]:
    """`start_s` counts from the first frame that could be attacked, and `shape` is for `plan_attacks`."""
    for option, value in (("--start", start_s), ("--length", shape.get("length_s")), ("--size", shape.get("size"))):
        if value is not None and math.isnan(value):
            raise CanwardenError(f"{option} {value}: give a number")
    check_kinds(kinds, [*guarded.possible_kinds, *BUS_KINDS])
    if mend and not guarded.rules:
        notice(f"{log}: no counter or checksum of a known kind was found, so --mend changes nothing")
    wanted = kinds or guarded.usual_kinds
    keys = None if BUS_KINDS.keys() & wanted else carriers(guarded.specs)
    victims = find_victims(log_source(log, keys, channel), guarded, wanted)
    possible = victims.possible(wanted, str(log), None if kinds else notice)
    if victims.targets:
        for name in sorted({spec.name for spec in guarded.specs} - {target.spec.name for target in victims.targets}):
            notice(f"{log}: {name} never comes, so it is not forged")
    first_s = None if start_s is None else victims.stretches[0][0] + start_s
    if not (attacks := victims.plan(possible, seed, first_s, **shape)[:count]):
        longest_s = max(end_s - begin_s for begin_s, end_s in victims.stretches)
        raise CanwardenError(
            f"{log}: no attack fits in its {longest_s:.1f} s of unbroken driving, of which the first "
            f"{LEAD_IN_S if start_s is None else start_s:g} s stay clean; give a longer log, or --start and --length"
        )
    frames = inject(log_source(log, None, channel, notice).frames(), attacks, rules=guarded.rules if mend else None)
    with replacing(labels) as file:  # opened first, so that a failure leaves neither file
        file.write(labels_text(attacks))
        write_log(out, tqdm(frames, "forging", unit=" frames", unit_scale=True, disable=None, leave=False, delay=1))
    return attacks
