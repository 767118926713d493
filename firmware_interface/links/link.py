"""A live link to a bus: what every kind of adapter offers, and how one is chosen and opened."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from configparser import Error as ConfigError
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from ..errors import CanwardenError
from ..frames import Frame
from .clock import uptime_s

# listen: not even acknowledgements leave the adapter. ack: it acknowledges. transmit: it may also send.
Mode = Literal["listen", "ack", "transmit"]
ACK_HINT = "on a two-node bench, where someone must acknowledge, pass --ack"
WIRELESS = ("virtual", "udp_multicast")  # no wire, so nothing to acknowledge
# Each has `connect(request, counts)`. Any other interface goes through python-can.
OWN_MODULES = {"socketcan": ".socketcan", "slcan": ".slcan"}


class LinkDown(CanwardenError):
    """The link does not work now, and may later."""


class CannotListenOnly(CanwardenError):
    """The adapter cannot be shown to be silent, so it may acknowledge frames, and nobody has allowed that."""


@dataclass(frozen=True, kw_only=True)
class LinkSettings:
    interface: str
    channel: str
    bitrate: int | None = None
    data_bitrate: int | None = None  # given for a CAN FD bus
    sample_point: float | None = None  # as a share of the bit
    data_sample_point: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the rest of python-can's configuration

    @property
    def log_name(self) -> str:
        """The channel as one word, for a candump log."""
        return re.sub(r"\W", "_", os.path.basename(self.channel), flags=re.ASCII)[:15] or "can0"

    def sibling(self, interface: str | None, channel: str, bitrate: int | None = None) -> "LinkSettings":
        """Another link, like this one where nothing else is said. A SocketCAN link keeps its own bit rate."""
        interface = interface or self.interface
        bitrate = bitrate or (None if interface == "socketcan" else self.bitrate)
        options = self.options if interface == self.interface else {}
        return LinkSettings(interface=interface, channel=channel, bitrate=bitrate, options=options)

    def same_channel(self, other: "LinkSettings") -> bool:
        def place(settings: LinkSettings) -> tuple[str, str]:
            name = settings.channel.partition("@")[0]
            return settings.interface, os.path.realpath(name) if name.startswith("/") else name

        return place(self) == place(other)


@dataclass(kw_only=True)
class LinkRequest:
    settings: LinkSettings
    mode: Mode = "listen"
    keys: Collection[int] = ()  # no filter: `read` delivers these at once, and the rest may wait for its timeout
    notice: Callable[[str], object] = lambda _: None
    seen_index: int | None = None  # of the SocketCAN interface when it was last open


class Link(ABC):
    """An open link. `counts` gains: dropped, dropped_ours, error_frames, remote_frames, fd_frames, junk."""

    host_clock = True  # whether frames carry this computer's wall time

    def __init__(self, request: LinkRequest, counts: Counter[str]) -> None:
        self.request, self.counts, self.name = request, counts, request.settings.channel
        self.bitrate = request.settings.bitrate
        self.drained_s = uptime_s()  # every frame that arrived before this uptime has been returned
        self.bus_off = False

    @abstractmethod
    def read(self, timeout_s: float) -> list[Frame]:
        """The data frames that have arrived, waiting up to `timeout_s` for some. Raises LinkDown."""

    @abstractmethod
    def send(self, key: int, payload: bytes) -> bool:
        """Queue one frame without waiting; False if the queue is full. Raises LinkDown."""

    @abstractmethod
    def close(self) -> None: ...

    def check(self) -> None:  # noqa: B027
        """Look for faults that reading does not show. Raises LinkDown."""

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def link_settings(
    interface: str | None,
    channel: str | None,
    bitrate: int | None = None,
    data_bitrate: int | None = None,
    fd: bool = False,
    sample_point: float | None = None,
    data_sample_point: float | None = None,
) -> LinkSettings:
    """These values, completed from python-can's environment variables and configuration file."""
    import can

    given: dict[str, Any] = {
        "interface": interface,
        "channel": channel,
        "bitrate": bitrate,
        "data_bitrate": data_bitrate,
    }
    given = {name: value for name, value in given.items() if value is not None} | ({"fd": True} if fd else {})
    try:
        configured = can.util.load_file_config() | can.util.load_environment_config() | can.rc
        if not {"interface", "bustype"} & {*given, *configured}:
            given["interface"] = "socketcan"
        options = dict(can.util.load_config(config=given))
        rates = {name: int(options.pop(name, 0)) or None for name in ("bitrate", "data_bitrate")}
    except can.CanInterfaceNotImplementedError as error:
        raise CanwardenError(f"{error}; give --interface one of {', '.join(sorted(can.VALID_INTERFACES))}") from error
    except (ValueError, TypeError, ConfigError) as error:
        cause = " ".join(str(error).split())
        raise CanwardenError(f"python-can's configuration is not valid ({cause}); mend ~/.canrc or CAN_*") from error
    name = options.pop("channel")
    if name is None:
        raise CanwardenError(
            "no channel is named; give --channel, such as can0, or /dev/ttyACM0 with --interface slcan"
        )
    if data_sample_point and not rates["data_bitrate"]:
        raise CanwardenError("--data-sample-point is for CAN FD; give --data-bitrate as well")
    return LinkSettings(
        interface=options.pop("interface"),
        channel=channel or str(name),
        sample_point=sample_point,
        data_sample_point=data_sample_point,
        options=options,
        **rates,
    )


def parse_sample_point(text: str) -> float:
    """A share of the bit, from `ip`'s 0.8 or a data sheet's 80 or 80%. Raises ValueError."""
    number = float(text.removesuffix("%"))
    share = round(number / 100 if number > 1 else number, 3)
    if not 0.5 <= share <= 0.95:
        raise ValueError("a sample point lies between 50% and 95% of the bit")
    return share


def open_link(request: LinkRequest, counts: Counter[str] | None = None) -> Link:
    """Open a link once. Raises LinkDown if it may work later, and another CanwardenError if the user must act."""
    module = import_module(OWN_MODULES.get(request.settings.interface, ".python_can"), __package__)
    return module.connect(request, Counter() if counts is None else counts)
