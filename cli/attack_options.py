"""What `inject` and `evaluate` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ..bench.attacks.mend import Rules

mend_option = click.option("--mend", is_flag=True, help="Give forged frames a right counter and checksum.")


def learn_rules(log: Path, channel: str | None) -> "Rules":
    """The counters and checksums that an attacker finds by listening."""
    from ..bench.attacks.mend import rules_of
    from ..bench.attacks.sources import log_source
    from ..calibrate.bus.learner import BusLearner
    from ..edge.bus.config import BusConfig

    learner = BusLearner()
    learner.add_log(log_source(log, None, channel).frames())
    return rules_of(BusConfig.from_json(learner.section()))
