"""What the kernel says about a SocketCAN link. It asks over netlink, which needs no privilege and no other program."""

import errno
import shlex
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from .link import LinkSettings

# Numbers from linux/rtnetlink.h, linux/if_link.h and linux/can/netlink.h.
RTM_GETLINK, NLM_F_REQUEST, NLMSG_ERROR, IFF_UP, ARPHRD_CAN = 18, 1, 2, 1, 280
IFLA_IFNAME, IFLA_MTU, IFLA_LINKINFO, IFLA_STATS64 = 3, 4, 18, 23
INFO_KIND, INFO_DATA, INFO_XSTATS = 1, 2, 3
BITTIMING, CLOCK, STATE, CTRLMODE, RESTART_MS, BERR_COUNTER, DATA_BITTIMING = 1, 3, 4, 5, 6, 8, 9
CTRLMODE_LISTEN_ONLY = 0x02
STATES = ("error-active", "error-warning", "error-passive", "bus-off", "stopped", "sleeping")
HEADER, LINK_HEADER = struct.Struct("=IHHII"), struct.Struct("=BxHiII")
MAX_NAME_BYTES, FD_MTU = 15, 72
SLCAND_FAULT = (
    "was opened by slcand, so the kernel's listen-only flag never reached the adapter; stop slcand, and give "
    "--interface slcan with the serial port as --channel"
)
# By name in the settings and the state: its words, and its tolerance, since a controller's clock has coarse steps.
TIMING = {
    "bitrate": ("{} bit/s", 0.02),
    "data_bitrate": ("{} bit/s in the data phase", 0.02),
    "sample_point": ("a sample point of {}", 0.03),
    "data_sample_point": ("a data sample point of {}", 0.03),
}


@dataclass(frozen=True, kw_only=True)
class LinkState:
    name: str
    index: int  # changes when the interface is made again
    is_can: bool
    virtual: bool  # vcan or vxcan: no wire, so no bit rate and nothing to acknowledge
    up: bool
    fd: bool
    listen_only: bool
    state: str | None  # one of STATES; None where the driver does not say
    bitrate: int | None
    data_bitrate: int | None
    sample_point: float | None
    data_sample_point: float | None
    clock_hz: int | None
    restart_ms: int
    tx_error_counter: int  # the controller's own two counters, which fall again on a healthy bus
    rx_error_counter: int
    bus_errors: int  # this and the rest count from when the interface was made
    bus_offs: int
    rx_frames: int
    rx_errors: int
    rx_overruns: int

    @property
    def silent(self) -> bool:
        """The flag alone is not enough: slcan-core.c passes it to the adapter only if the bit rate was set here too."""
        return self.listen_only and bool(self.bitrate)

    def mismatch(self, settings: LinkSettings) -> str | None:
        """How the link's bit timing differs from what is asked for, if it does."""
        if not self.bitrate:  # it is down, or its rate is known only to slcand
            return None
        for name, (unit, tolerance) in TIMING.items():
            wanted, actual = getattr(settings, name), getattr(self, name) or 0
            if wanted and abs(actual / wanted - 1) > tolerance:
                return f"{self.name} runs at {unit.format(actual)}, not {wanted}"
        return None


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(data):
        size, kind = struct.unpack_from("=HH", data, at)
        found[kind & 0x3FFF] = data[at + 4 : at + size]
        at += max(4, (size + 3) & ~3)
    return found


def _number(attributes: dict[int, bytes], kind: int, place: int = 0, code: str = "I") -> int:
    """One field of an attribute that is an array of like numbers; 0 if the driver leaves it out."""
    return memoryview(attributes[kind]).cast(code)[place] if kind in attributes else 0  # type: ignore[call-overload]


def inspect_link(name: str) -> LinkState | None:
    """The state of a network interface, or None if there is none of that name."""
    encoded = name.encode(errors="replace")
    if not 0 < len(encoded) <= MAX_NAME_BYTES:
        return None
    body = LINK_HEADER.pack(0, 0, 0, 0, 0) + struct.pack("=HH16s", 20, IFLA_IFNAME, encoded)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(HEADER.pack(HEADER.size + len(body), RTM_GETLINK, NLM_F_REQUEST, 1, 0) + body)
        reply = netlink.recv(32768)
    if HEADER.unpack_from(reply)[1] == NLMSG_ERROR:
        code = -struct.unpack_from("=i", reply, HEADER.size)[0]
        if code == errno.ENODEV:
            return None
        raise OSError(code, errno.errorcode.get(code, "netlink error"), name)
    _, hardware, index, flags, _ = LINK_HEADER.unpack_from(reply, HEADER.size)
    link = _attributes(reply[HEADER.size + LINK_HEADER.size :])
    info = _attributes(link.get(IFLA_LINKINFO, b""))
    kind = info.get(INFO_KIND, b"").rstrip(b"\0")
    info = info if kind == b"can" else {}
    can = _attributes(info.get(INFO_DATA, b""))
    return LinkState(
        name=name,
        index=index,
        is_can=hardware == ARPHRD_CAN,
        virtual=kind in (b"vcan", b"vxcan"),
        up=bool(flags & IFF_UP),
        fd=_number(link, IFLA_MTU) >= FD_MTU,
        listen_only=bool(_number(can, CTRLMODE, 1) & CTRLMODE_LISTEN_ONLY),
        state=STATES[_number(can, STATE)] if STATE in can else None,
        bitrate=_number(can, BITTIMING, code="i") if _number(can, BITTIMING, code="i") > 0 else None,  # -1: unknown
        data_bitrate=_number(can, DATA_BITTIMING) or None,
        sample_point=_number(can, BITTIMING, 1) / 1000 or None,
        data_sample_point=_number(can, DATA_BITTIMING, 1) / 1000 or None,
        clock_hz=_number(can, CLOCK) or None,
        restart_ms=_number(can, RESTART_MS),
        tx_error_counter=_number(can, BERR_COUNTER, 0, "H"),
        rx_error_counter=_number(can, BERR_COUNTER, 1, "H"),
        bus_errors=_number(info, INFO_XSTATS, 0),
        bus_offs=_number(info, INFO_XSTATS, 3),
        rx_frames=_number(link, IFLA_STATS64, 0, "Q"),
        rx_errors=_number(link, IFLA_STATS64, 4, "Q"),
        rx_overruns=_number(link, IFLA_STATS64, 11, "Q"),
    )


def controller_words(settings: LinkSettings, listen_only: bool | None) -> list[str]:
    """The arguments of `ip link set NAME type can`. A setting that is None is left out."""
    words = {
        "bitrate": settings.bitrate,
        "sample-point": settings.bitrate and settings.sample_point,
        "dbitrate": settings.data_bitrate,
        "dsample-point": settings.data_sample_point,
        "fd": settings.data_bitrate and "on",
        "listen-only": {True: "on", False: "off", None: None}[listen_only],
    }
    return [word for name, value in words.items() if value for word in (name, str(value))]


def setup_commands(name: str, words: Sequence[str] = ()) -> list[list[str]]:
    """The `ip` commands that bring a link up, with these `controller_words` if it is to change."""
    change = ["ip", "link", "set", "dev", name]
    return [[*change, "down"], [*change, "up", "type", "can", *words]] if words else [[*change, "up"]]


def as_sudo(commands: list[list[str]]) -> str:
    return " && ".join(f"sudo {shlex.join(command)}" for command in commands)
