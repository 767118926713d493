from pathlib import Path
from typing import TYPE_CHECKING

import click

from .forward_options import forwarding_options, vehicle_option
from .options import PATH, notice

if TYPE_CHECKING:
    from ..forward.settings import Forwarding


@click.command("forward")
@click.argument("folder", type=PATH)
@forwarding_options
@vehicle_option("The vehicle's name.  [default: the one given to run, or else this machine's]")
@click.option("--once", is_flag=True, help="Send what is new, and exit: with 1 if something is left.")
@click.option("--state", type=PATH, help="Folder for the record of deliveries.  [default: ~/.local/state/canwarden]")
def command(folder: Path, forwarding: "Forwarding | None", vehicle: str | None, once: bool, state: Path | None) -> None:
    """Send events and health to syslog, MQTT or Prometheus.

    FOLDER is what `run --out` writes, and is only read. What a server has not confirmed is sent again, in order.
    """
    from ..edge.live.notify import stop_signals
    from ..forward.forwarder import Forwarder

    if not forwarding:
        raise click.UsageError("say where to: give --syslog, --mqtt or --metrics")
    with stop_signals() as stop:
        Forwarder(folder, forwarding, vehicle=vehicle, state=state, once=once, notice=notice).run(stop)
