"""canwarden init"""

from pathlib import Path

import click

from .options import PATH, force_option, notice


@click.command("init")
@click.argument("logs", metavar="[LOG]...", type=PATH, nargs=-1)
@click.option("--dbc", "dbc_path", type=PATH, required=True, help="The car's DBC, ARXML, KCD or SYM file.")
@click.option("--out", type=PATH, required=True, help="Folder for the bundle.")
@click.option("--wheels", nargs=4, metavar="FL FR RL RR", help="The wheel speeds, each as MESSAGE.SIGNAL.")
@click.option("--unit", help="km/h, mph, m/s, rad/s, rpm, or the km/h in one unit.  [default: the DBC's]")
@click.option("--wheel-radius", type=float, metavar="METRES", help="Rolling radius, for rad/s and rpm.")
@click.option("--reference", metavar="SIGNAL|CSV", help="A true speed to fit to: a signal, or a time,speed_kph file.")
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
@force_option
def command(
    logs: tuple[Path, ...],
    dbc_path: Path,
    out: Path,
    wheels: tuple[str, ...] | None,
    unit: str | None,
    wheel_radius: float | None,
    reference: str | None,
    recovery: str,
    model: Path | None,
    channel: str | None,
    force: bool,
) -> None:
    """Make a bundle for a car from its DBC, calibrated on clean logs if you give some. Needs no training."""
    import shlex
    from dataclasses import replace

    from ..calibrate.describe import table
    from ..calibrate.trial import run_trial
    from ..calibrate.wheel_bundle import Calibration, open_model, write_wheel_bundle
    from ..edge.bundle import check_destination
    from ..edge.wheels.describe import wheel_entries
    from ..firmware_interface.files import refuse_overwriting_inputs

    check_destination(out, force)
    refuse_overwriting_inputs([out / "wheels.dbc"], [dbc_path, *logs])
    source = open_model(model)
    car = Calibration(
        dbc_path,
        logs,
        wheels=wheels,
        unit=unit,
        wheel_radius_m=wheel_radius,
        reference=reference,
        channel=channel,
        notice=notice,
    )
    config = replace(car.config, recovery=recovery)
    bundle = write_wheel_bundle(out, config, car.dbc, source, force=force)
    click.echo(f"Wrote {out}\n{table(list(wheel_entries(config)))}")
    if trial := run_trial(bundle, car.recording, car.clean):
        click.echo("\n".join(trial.lines()))
    else:
        click.echo("No trial attack was run: it needs a log with 5 s of unbroken, clean driving.")
    click.echo(f"Next: canwarden scan LOG --bundle {shlex.quote(str(out))}")
