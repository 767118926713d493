"""What each of a board's CAN channels is for, and its link settings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.links.link import LinkSettings, parse_sample_point
from ..firmware_interface.links.state import controller_words
from .catalog import INTERFACE_NAME, Board

ROLES = ("watch", "record", "publish", "off")
BITRATES = range(10_000, 1_000_001)
DATA_BITRATES = range(10_000, 8_000_001)
SETTINGS: dict[str, Callable[[str], float]] = {
    "bitrate": int,
    "data-bitrate": int,
    "sample-point": parse_sample_point,
    "data-sample-point": parse_sample_point,
}


@dataclass(frozen=True, kw_only=True)
class Channel:
    link: LinkSettings
    roles: frozenset[str]
    ack: bool

    @property
    def name(self) -> str:
        return self.link.channel

    @property
    def link_settings(self) -> str:
        """The arguments of `ip link set NAME type can`, less `fd off`, which a classic controller refuses."""
        return " ".join(controller_words(self.link, not self.ack))

    def __str__(self) -> str:
        fd = f", FD data at {self.link.data_bitrate}" if self.link.data_bitrate else ""
        mode = "sends" if "publish" in self.roles else "acknowledges" if self.ack else "listen-only"
        return f"{self.name}: {' and '.join(sorted(self.roles, reverse=True))}, {self.link.bitrate} bit/s{fd}, {mode}"


def _parse(text: str, board: Board, timing: dict[str, Any], ack: bool) -> Channel:
    def refuse(cause: str) -> CanwardenError:
        return CanwardenError(f"--channel {text!r}: {cause}")

    name, _, words = text.partition("=")
    if not re.fullmatch(INTERFACE_NAME, name) or (name not in board.channels and board.kind != "usb"):
        raise refuse(
            f"{board.name} has no such channel; write NAME=ROLE with a name such as {' or '.join(board.channels)}"
        )
    roles, timing = set(), dict(timing)
    for word in words.split(","):
        if word in ROLES:
            roles.add(word)
        elif word == "ack":
            ack = True
        elif word == "classic":
            timing |= {"data_bitrate": None, "data_sample_point": None}
        elif (setting := word.partition("="))[0] in SETTINGS:
            try:
                timing[setting[0].replace("-", "_")] = SETTINGS[setting[0]](setting[2])
            except ValueError as error:
                raise refuse(f"{word!r} is out of range; write it as bitrate=500000 or sample-point=0.8") from error
        else:
            raise refuse(f"{word!r} is unknown; use {', '.join(ROLES)}, {'=N, '.join(SETTINGS)}=N, classic or ack")
    link = LinkSettings(interface="socketcan", channel=name, **timing)
    bitrate, data_bitrate = link.bitrate, link.data_bitrate
    if len(roles) != 1 and roles != {"watch", "publish"}:
        raise refuse(f"give one role of {', '.join(ROLES)}")
    if roles == {"off"}:
        return Channel(link=link, roles=frozenset(), ack=False)
    if len(roles) == 2 and not ack:
        raise refuse("this sends on the watched bus, which is for a bench only; add --ack if that is what you mean")
    if bitrate is None or bitrate not in BITRATES:
        raise CanwardenError(f"{name} needs a bit rate from 10000 to 1000000 bit/s; give one such as --bitrate 500000")
    if data_bitrate is not None and not board.fd:
        raise CanwardenError(f"{board.name} cannot do CAN FD; leave out the data bit rate, or use an FD board")
    if data_bitrate is not None and (data_bitrate not in DATA_BITRATES or data_bitrate < bitrate):
        raise CanwardenError(
            f"{name} needs a data bit rate from its bit rate to 8000000 bit/s; give one such as 2000000"
        )
    if link.data_sample_point and not data_bitrate:
        raise CanwardenError(f"{name} has a data sample point, which is for CAN FD; give a data bit rate as well")
    return Channel(link=link, roles=frozenset(roles), ack=ack or "publish" in roles)


def plan_channels(
    board: Board,
    texts: Sequence[str],
    bitrate: int | None,
    data_bitrate: int | None = None,
    ack: bool = False,
    **sample_points: float | None,
) -> list[Channel]:
    """The channels in use, from `NAME=ROLE[,SETTING...]` texts. Unless one is named, the first is watched."""
    timing = {"bitrate": bitrate, "data_bitrate": data_bitrate, **sample_points}
    channels = [_parse(text, board, timing, ack) for text in texts]
    names = [channel.name for channel in channels]
    first = next(iter(board.channels))
    if len(set(names)) < len(names):
        raise CanwardenError("--channel: a channel is named twice; give each once, with its settings after commas")
    if first not in names and not with_role(channels, "watch"):
        channels.insert(0, _parse(f"{first}=watch", board, timing, ack))
    if len(with_role(channels, "watch")) != 1 or len(with_role(channels, "publish")) > 1:
        raise CanwardenError("--channel: give exactly one channel the role watch, and at most one the role publish")
    return [channel for channel in channels if channel.roles]


def with_role(channels: Sequence[Channel], role: str) -> list[Channel]:
    return [channel for channel in channels if role in channel.roles]
