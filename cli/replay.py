from pathlib import Path
from typing import Any

import click

from .link_options import (
    DRIVE_SECONDS,
    attack_option,
    busy_bus_option,
    link_options,
    log_channel_option,
    publish_id_option,
)
from .options import PATH, notice, seed_option


@click.command("replay")
@click.argument("log", type=PATH, required=False)
@link_options
@attack_option(help="Forge frames, with a kind that inject has. Repeatable.")
@click.option("--bundle", "bundle_path", type=PATH, help="The car to attack or simulate. [default: the simulated car]")
@click.option("--seconds", type=DRIVE_SECONDS, help="Length of the drive. [default: all of LOG, or 30]")
@seed_option
@log_channel_option
@publish_id_option
@busy_bus_option
def command(
    log: Path | None,
    kinds: tuple[str, ...],
    bundle_path: Path | None,
    seconds: float | None,
    seed: int,
    log_channel: str | None,
    publish_id: str,
    allow_busy_bus: bool,
    **link: Any,
) -> None:
    """Send LOG, or a simulated drive, onto a bench bus at its true pace. It refuses a bus on which others talk."""
    from ..bench.rig.replay import replay
    from ..bench.rig.replay_drive import choose_attacks, choose_drive
    from ..edge.bundle import SHIPPED_PATH, open_bundle
    from ..edge.live.notify import stop_signals
    from ..firmware_interface.links.link import link_settings
    from ..firmware_interface.verdict_frame import parse_key

    settings, bundle = link_settings(**link), open_bundle(bundle_path or SHIPPED_PATH)
    source = choose_drive(log, bundle, seconds, seed, log_channel, notice)
    attacks = choose_attacks(source, bundle, kinds, seed, notice) if kinds else []
    with stop_signals() as stop:
        played = replay(settings, source, attacks, parse_key(publish_id), allow_busy_bus, stop, notice)
    click.echo(
        f"Sent {played.frames} frames of {source.name} on {settings.channel} in {played.seconds:.1f} s, "
        f"at worst {played.worst_lag_s * 1e3:.0f} ms behind their pace.\n"
        "Next: canwarden bench sends a drive too, and judges the monitor's answers."
    )
