"""What each of a board's CAN channels is for, and its link settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..firmware_interface.errors import CanwardenError
from .catalog import INTERFACE_NAME, Board

ROLES = ("watch", "record", "publish", "off")
BITRATES = range(10_000, 1_000_001)
DATA_BITRATES = range(10_000, 8_000_001)


@dataclass(frozen=True, kw_only=True)
class Channel:
    name: str
    roles: frozenset[str]
    bitrate: int
    data_bitrate: int | None  # None on a classic bus
    ack: bool

    @property
    def link_settings(self) -> str:
        """The arguments of `ip link set NAME type can`, less `fd off`, which a classic controller refuses."""
        fd = f" dbitrate {self.data_bitrate} fd on" if self.data_bitrate else ""
        return f"bitrate {self.bitrate}{fd} listen-only {'off' if self.ack else 'on'}"

    def __str__(self) -> str:
        fd = f", FD data at {self.data_bitrate}" if self.data_bitrate else ""
        mode = "sends" if "publish" in self.roles else "acknowledges" if self.ack else "listen-only"
        return f"{self.name}: {' and '.join(sorted(self.roles, reverse=True))}, {self.bitrate} bit/s{fd}, {mode}"


def _parse(text: str, board: Board, bitrate: int | None, data_bitrate: int | None, ack: bool) -> Channel:
    def refuse(cause: str) -> CanwardenError:
        return CanwardenError(f"--channel {text!r}: {cause}")

    name, _, words = text.partition("=")
    if not re.fullmatch(INTERFACE_NAME, name) or (name not in board.channels and board.kind != "usb"):
        raise refuse(
            f"{board.name} has no such channel; write NAME=ROLE with a name such as {' or '.join(board.channels)}"
        )
    roles = set()
    for word in words.split(","):
        if word in ROLES:
            roles.add(word)
        elif word == "ack":
            ack = True
        elif word == "classic":
            data_bitrate = None
        elif rate := re.fullmatch(r"(data-)?bitrate=([0-9]{1,9})", word):
            bitrate, data_bitrate = (bitrate, int(rate[2])) if rate[1] else (int(rate[2]), data_bitrate)
        else:
            raise refuse(f"{word!r} is unknown; use {', '.join(ROLES)}, bitrate=N, data-bitrate=N, classic or ack")
    if len(roles) != 1 and roles != {"watch", "publish"}:
        raise refuse(f"give one role of {', '.join(ROLES)}")
    if roles == {"off"}:
        return Channel(name=name, roles=frozenset(), bitrate=0, data_bitrate=None, ack=False)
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
    return Channel(
        name=name, roles=frozenset(roles), bitrate=bitrate, data_bitrate=data_bitrate, ack=ack or "publish" in roles
    )


def plan_channels(
    board: Board, texts: Sequence[str], bitrate: int | None, data_bitrate: int | None = None, ack: bool = False
) -> list[Channel]:
    """The channels in use, from `NAME=ROLE[,SETTING...]` texts. Unless one is named, the first is watched."""
    channels = [_parse(text, board, bitrate, data_bitrate, ack) for text in texts]
    names = [channel.name for channel in channels]
    first = next(iter(board.channels))
    if len(set(names)) < len(names):
        raise CanwardenError("--channel: a channel is named twice; give each once, with its settings after commas")
    if first not in names and not with_role(channels, "watch"):
        channels.insert(0, _parse(f"{first}=watch", board, bitrate, data_bitrate, ack))
    if len(with_role(channels, "watch")) != 1 or len(with_role(channels, "publish")) > 1:
        raise CanwardenError("--channel: give exactly one channel the role watch, and at most one the role publish")
    return [channel for channel in channels if channel.roles]


def with_role(channels: Sequence[Channel], role: str) -> list[Channel]:
    return [channel for channel in channels if role in channel.roles]
