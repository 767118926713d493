from pathlib import Path

import click

from .options import PATH, claim_outputs, overwrite_option, seed_option


@click.command()
@click.option("--out", type=PATH, required=True, help="Log to write, in candump's format.")
@click.option("--dbc-out", type=PATH, help="Also write the simulated car's DBC here.")
@click.option("--seconds", type=click.FloatRange(1, 7200), default=120.0, help="Length of the drive.")
@click.option(
    "--scenario",
    type=click.Choice(["mixed", "parking", "town", "motorway", "hard", "straight", "dynamometer"]),
    default="mixed",
    help="hard drives at the limit of grip; straight is the published manoeuvre.",
)
@click.option("--random-car", is_flag=True, help="Draw the chassis and the sensors from the seed.")
@click.option("--driven", type=click.Choice(["front", "rear", "all"]), help="[default: front]")
@click.option("--rate", "rate_hz", type=click.FloatRange(10, 100), help="Wheel updates a second.  [default: 100]")
@click.option("--split/--no-split", default=None, help="Send each axle in its own message.  [default: no-split]")
@seed_option
@overwrite_option
def command(
    out: Path,
    dbc_out: Path | None,
    seconds: float,
    scenario: str,
    random_car: bool,
    driven: str | None,
    rate_hz: float | None,
    split: bool | None,
    seed: int,
    force: bool,
) -> None:
    """Write a simulated drive as a CAN log."""
    from contextlib import ExitStack
    from dataclasses import replace

    from ..bench.sim import drive as simulator
    from ..firmware_interface.files import replacing
    from ..firmware_interface.logs.reader import write_log

    claim_outputs([out, dbc_out], [], force)
    chassis, sensors = simulator.random_car(seed) if random_car else (simulator.Chassis(), simulator.Sensors())
    chassis = replace(chassis, driven=driven or chassis.driven)
    sensors = replace(sensors, rate_hz=rate_hz or sensors.rate_hz, split=sensors.split if split is None else split)
    drive = simulator.simulate_drive(seed, seconds, scenario, chassis, sensors)
    with ExitStack() as stack:  # both files, or neither
        if dbc_out:
            stack.enter_context(replacing(dbc_out)).write(drive.dbc_path.read_text())
        write_log(out, drive.frames())
    click.echo(
        f"Simulated {seconds:g} s of {scenario} driving to {out}: {chassis.driven}-wheel drive, "
        f"{len(drive.times_s):,} wheel updates, up to {drive.speed_kph.max():.0f} km/h.\n"
        f"Next: canwarden init --dbc {dbc_out or drive.dbc_path} {out} --out car.bundle"
    )
