from pathlib import Path
from typing import Any

import click

from .forward_options import vehicle_option
from .link_options import RATE, SECONDS, ack_option, link_options, max_disk_option, publish_id_option
from .options import PATH, bundle_option, interpreter_option, notice, output_options


@click.command("run")
@bundle_option
@link_options
@ack_option
@output_options
@click.option("--out", type=PATH, help="Folder of trips: each start adds one, with events, health, rows and clips.")
@max_disk_option
@click.option("--summary-dir", type=PATH, help="Keep a small, rarely written copy of events and health here.")
@vehicle_option("A name for this vehicle, written into each event and health line.")
@click.option("--publish", metavar="CHANNEL", help="Send the speed, class and state as a CAN frame on this channel.")
@click.option("--publish-interface", help="[default: the same as --interface]")
@click.option("--publish-bitrate", type=RATE, help="[default: a SocketCAN link's own, or else --bitrate]")
@publish_id_option
@click.option("--allow-watched-bus", is_flag=True, help="Allow --publish to send on the bus that is watched.")
@click.option("--seconds", type=SECONDS, help="Stop after this long. [default: at Ctrl-C or SIGTERM]")
@click.option("--panel/--no-panel", default=None, help="The live panel. [default: on a terminal]")
@interpreter_option
def command(
    bundle_path: Path,
    ack: bool,
    outputs: dict[str, Path],
    out: Path | None,
    max_disk_mb: float,
    summary_dir: Path | None,
    vehicle: str | None,
    publish: str | None,
    publish_interface: str | None,
    publish_bitrate: int | None,
    publish_id: str,
    allow_watched_bus: bool,
    seconds: float | None,
    panel: bool | None,
    interpreter: str | None,
    **link: Any,
) -> None:
    """Watch a live bus. It only listens, unless you pass --ack or --publish. Outputs are added to."""
    from ..edge.live.notify import stop_signals

    with stop_signals() as stop:
        import sys
        from contextlib import nullcontext

        from ..edge.bundle import open_bundle
        from ..edge.live.destinations import OutputOptions
        from ..edge.live.publish import PublishOptions
        from ..edge.live.service import Service, favour_latency
        from ..edge.speeds import check_fits_a_bus
        from ..firmware_interface.files import refuse_overwriting_inputs
        from ..firmware_interface.links.link import link_settings
        from ..firmware_interface.verdict_frame import parse_key

        refuse_overwriting_inputs([*outputs.values(), out, summary_dir], [bundle_path])
        settings = link_settings(**link)
        publishing = None
        if publish:
            publishing = PublishOptions(
                link=settings.sibling(publish_interface, publish, publish_bitrate),
                key=parse_key(publish_id),
                on_watched_bus=allow_watched_bus,
            )
        if panel is None:
            panel = sys.stderr.isatty() and not (Path("-") in outputs.values() and sys.stdout.isatty())
        if panel:
            from ..edge.live.panel import live_panel, print_line
        check_fits_a_bus(bundle := open_bundle(bundle_path))
        service = Service(
            bundle,
            settings,
            ack=ack,
            outputs=OutputOptions(
                streams=outputs, out=out, summary_dir=summary_dir, max_disk_mb=max_disk_mb, vehicle=vehicle
            ),
            publish=publishing,
            interpreter=interpreter,
            log=print_line if panel else notice,
        )
        favour_latency()
        with live_panel(service) if panel else nullcontext():
            service.run(stop, seconds)
