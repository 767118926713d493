"""canwarden init"""

import math
from typing import Any

import click

from .options import PATH, force_option, notice


def _top_speed(_context: click.Context, _option: click.Parameter, kph: float | None) -> float | None:
    if kph is not None and (math.isnan(kph) or not 5 <= kph <= 400):
        raise click.BadParameter("give km/h, from 5 to 400")
    return kph


@click.command("init")
@click.argument("logs", metavar="[LOG]...", type=PATH, nargs=-1)
@click.option("--out", type=PATH, required=True, help="Folder for the bundle.")
@click.option(
    "--top-speed",
    "top_speed_kph",
    type=float,
    metavar="KPH",
    callback=_top_speed,
    help="The highest speed in the logs, which gives the wheels' unit.",
)
@click.option("--reference", metavar="SIGNAL|CSV", help="A true speed to fit to: a signal, or a time,speed_kph file.")
@click.option("--mirror", is_flag=True, help="Swap left and right of the wheels that are found with no DBC.")
@click.option(
    "--dbc", "dbc_paths", type=PATH, multiple=True, help="The car's DBC, ARXML, KCD or SYM file. May be repeated."
)
@click.option("--wheels", nargs=4, metavar="FL FR RL RR", help="The wheel speeds, each as MESSAGE.SIGNAL.")
@click.option("--unit", help="km/h, mph, m/s, rad/s, rpm, or the km/h in one unit.  [default: the DBC's]")
@click.option("--wheel-radius", "wheel_radius_m", type=float, metavar="METRES", help="For rad/s and rpm.")
@click.option(
    "--recovery",
    type=click.Choice(["weighted", "paper", "recursive", "voting"]),
    default="weighted",
    help="How the speed is recovered: with this car's weights, or by a published rule.",
)
@click.option(
    "--model", type=PATH, metavar="BUNDLE", help="Take the wheel model from here.  [default: the shipped one]"
)
@click.option("--channel", help="The channel to read, in a log that has several.")
@click.option("--bus/--no-bus", default=True, help="Learn the bus detector from the logs.")
@click.option("--add", is_flag=True, help="Teach the bus detector of the bundle at --out these clean logs too.")
@force_option
def command(add: bool, **options: Any) -> None:
    """Make a bundle for a car from logs of clean driving, its DBC, or both. Needs no training."""
    import shlex

    from ..calibrate.new_bundle import Request, add_logs, make_bundle

    request = Request(**options)
    for line in (add_logs if add else make_bundle)(request, notice):
        click.echo(line)
    click.echo(f"Next: canwarden scan LOG --bundle {shlex.quote(str(request.out))}")
