from pathlib import Path
from typing import Any

import click

from .link_options import SECONDS, ack_option, link_options, max_disk_option
from .options import PATH, notice


@click.command("record")
@click.option("--out", type=PATH, required=True, help="New log to write, in candump's format; .gz compresses it.")
@link_options
@ack_option
@click.option("--dbc", "dbc_path", type=PATH, help="The car's DBC, to say whether its wheel frames are there.")
@click.option("--seconds", type=SECONDS, help="Stop after this long. [default: at Ctrl-C or SIGTERM]")
@click.option("--trips", is_flag=True, help="For a service: --out is a folder of trips, and silence is waited out.")
@max_disk_option
def command(
    out: Path, ack: bool, dbc_path: Path | None, seconds: float | None, trips: bool, max_disk_mb: float, **link: Any
) -> None:
    """Find a bus's bit rate, say what is on it, and record it. It needs no bundle, and only listens."""
    from ..edge.live.notify import stop_signals

    with stop_signals() as stop:
        from ..bench.rig.record import Car, record
        from ..firmware_interface.links.link import link_settings

        car = None
        if dbc_path:
            from ..firmware_interface.dbc import load_dbc
            from ..firmware_interface.wheel_names import wheel_candidates

            dbc = load_dbc(dbc_path, notice)
            car = Car(dbc_path, dbc.keys, wheel_candidates(dbc))
        settings = link_settings(**link)
        record(settings, out, stop, notice, trips=trips, ack=ack, seconds=seconds, max_disk_mb=max_disk_mb, car=car)
