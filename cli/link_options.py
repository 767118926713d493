"""The options that name a live link, spelt as in python-can."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

RATE = click.IntRange(min=1000, max=20_000_000)
SECONDS = click.FloatRange(min=0, min_open=True)
DRIVE_SECONDS = click.FloatRange(1, 7200)


class SamplePoint(click.ParamType):
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from ..firmware_interface.links.link import parse_sample_point

        try:
            return parse_sample_point(str(value))
        except ValueError:
            self.fail(f"{value!r} is no sample point; give one from 0.5 to 0.95, such as 0.8 or 80%", param, ctx)


sample_point_option = click.option(
    "--sample-point", type=SamplePoint(), help="Where in a bit to read it, such as 0.8. [default: the driver's]"
)
data_sample_point_option = click.option(
    "--data-sample-point", type=SamplePoint(), help="The same in the data phase of CAN FD."
)
_OPTIONS = (
    click.option(
        "-i",
        "--interface",
        help="socketcan, slcan, pcan, kvaser... [default: python-can's configuration, or socketcan]",
    ),
    click.option("-c", "--channel", help="Such as can0 or /dev/ttyACM0. [default: python-can's configuration]"),
    click.option("-b", "--bitrate", type=RATE, help="Bits per second."),
    click.option("--data-bitrate", type=RATE, help="Bits per second in the data phase of CAN FD."),
    sample_point_option,
    data_sample_point_option,
    click.option("--fd", is_flag=True, help="Open a python-can interface in CAN FD mode."),
)

ack_option = click.option("--ack", is_flag=True, help="Let the adapter acknowledge frames, as a two-node bench needs.")
max_disk_option = click.option(
    "--max-disk-mb", type=click.FloatRange(min=0.01), default=1000, help="Cap on all the trips in the --out folder."
)
publish_id_option = click.option(
    "--publish-id", metavar="HEX", default="6CA", help="Id of the monitor's verdict frame."
)
attack_option = partial(click.option, "--attack", "--kind", "kinds", multiple=True, metavar="KIND")
log_channel_option = click.option("--log-channel", help="The bus to read from LOG, if it has several.")
busy_bus_option = click.option(
    "--allow-busy-bus", is_flag=True, help="Send even if other nodes are talking. Never on a car."
)


def link_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the arguments of `link_settings`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
