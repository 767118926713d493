from pathlib import Path
from typing import Any

import click

from .forward_options import forwarding_options, vehicle_option
from .link_options import data_sample_point_option, sample_point_option
from .options import PATH, bundle_option, notice


@click.command("flash")
@click.argument("target", type=PATH)
@click.option("--board", "board_name", required=True, help="A name from `canwarden boards`, or a record's .toml file.")
@bundle_option
@click.option("--bitrate", type=int, help="The bus's bit rate in bit/s, such as 500000.")
@click.option("--data-bitrate", type=int, help="Turn CAN FD on, with this bit rate in the data phase.")
@sample_point_option
@data_sample_point_option
@click.option(
    "--channel",
    "channel_texts",
    multiple=True,
    metavar="NAME=ROLE[,SETTING...]",
    help="Roles: watch, record, publish, off. Settings: bitrate=N, data-bitrate=N, sample-point=N, "
    "data-sample-point=N, classic, ack. Once for each channel.  [default: the first is watched, the rest are off]",
)
@click.option("--ack", is_flag=True, help="Acknowledge frames, as a two-node bench needs. Not for a car.")
@click.option("--installer", is_flag=True, help="Make an installer folder for a Pi that is already running.")
@click.option("--cpu", type=click.Choice(["aarch64", "x86_64"]), help="The board's CPU.  [default: by the board]")
@click.option("--python", "pythons", multiple=True, metavar="3.N", help="Its Python.  [default: by its system]")
@click.option(
    "--first-boot",
    type=click.Choice(["firstrun", "cloud-init"]),
    help="What starts the install.  [default: by the card]",
)
@click.option("--max-disk-mb", type=click.IntRange(min=10), default=2000, help="Cap on trips, and on each recording.")
@vehicle_option("A name for this vehicle, written into its events. --syslog and --mqtt need it.")
@forwarding_options
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
def command(
    target: Path,
    board_name: str,
    bundle_path: Path,
    bitrate: int | None,
    data_bitrate: int | None,
    channel_texts: tuple[str, ...],
    ack: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Prepare a card or image that boots into a running monitor.

    TARGET is the mounted boot partition of a card with 64-bit Raspberry Pi OS, or its .img file. For a Jetson, a USB
    adapter or --installer, it is a new folder, which gets an offline installer.
    """
    from ..boards.catalog import find_board
    from ..boards.channels import plan_channels
    from ..boards.flash import plan_flash

    board = find_board(board_name)
    sample_points = {name: options.pop(name) for name in ("sample_point", "data_sample_point")}
    channels = plan_channels(board, channel_texts, bitrate, data_bitrate, ack, **sample_points)
    plan = plan_flash(target, board, channels, bundle_path, notice=notice, **options)
    if dry_run:
        click.echo("\n".join([*plan.changes(), plan.summary]))
        click.echo(f"Dry run: {len(plan.writes)} files to write and {len(plan.removals)} to remove; nothing changed.")
    else:
        plan.apply()
        done = f"Wrote {len(plan.writes)} files and removed {len(plan.removals)}."
        click.echo(f"{plan.summary}\n{done if plan.writes or plan.removals else 'Already up to date.'}")
        click.echo(f"Next: {plan.next_step}")
