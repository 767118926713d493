"""Every other interface, through python-can: PCAN, Kvaser, gs_usb, the in-process virtual bus and the rest."""

import logging
from collections import Counter
from contextlib import suppress
from typing import Any

import can

from ..errors import CanwardenError
from ..frames import EXTENDED_FLAG, Frame, frame_key
from .clock import uptime_s
from .link import ACK_HINT, WIRELESS, CannotListenOnly, Link, LinkDown, LinkRequest

# python-can swallows options that an interface lacks, so only these are known to work.
LISTEN_ONLY_OPTIONS: dict[str, dict[str, Any]] = {
    "pcan": {"state": can.BusState.PASSIVE},
    "systec": {"state": can.BusState.PASSIVE},
    "kvaser": {"driver_mode": False},
    "vector": {"listen_only": True},
    "cantact": {"monitor": True},
    "seeedstudio": {"operation_mode": "silent"},
}
MAX_BATCH = 20_000


def bus_options(request: LinkRequest) -> dict[str, Any]:
    """The arguments for `can.Bus`."""
    settings = request.settings
    options = {
        **settings.options,
        "interface": settings.interface,
        "channel": can.util.cast_from_string(settings.channel),
    }
    options |= {"bitrate": settings.bitrate} if settings.bitrate else {}
    options |= {"fd": True, "data_bitrate": settings.data_bitrate} if settings.data_bitrate else {}
    silent = LISTEN_ONLY_OPTIONS.get(settings.interface, {})
    if request.mode == "listen" and not silent and settings.interface not in WIRELESS:
        raise CannotListenOnly(
            f"python-can's {settings.interface} interface has no listen-only mode; use the kernel's driver "
            f"(--interface socketcan), or, {ACK_HINT}"
        )
    if request.mode == "transmit" and silent and silent.items() <= options.items():
        raise CanwardenError(f"{settings.channel} is listen-only in python-can's configuration; remove {[*silent][0]}")
    return options | silent if request.mode == "listen" else options


def connect(request: LinkRequest, counts: Counter[str]) -> Link:
    options, name = bus_options(request), f"{request.settings.interface} {request.settings.channel}"
    logging.getLogger("can").setLevel(logging.CRITICAL)  # it would repeat at each retry what we report once
    try:
        return PythonCanLink(request, counts, can.Bus(ignore_config=True, **options))
    except (can.CanInterfaceNotImplementedError, ImportError, NameError, TypeError, ValueError) as error:
        raise CanwardenError(f"{name}: {error}; check the options, and install the maker's driver") from error
    except Exception as error:  # the drivers share no error class
        raise LinkDown(f"{name}: {error}; check the plug and the maker's driver") from error


class PythonCanLink(Link):
    host_clock = False

    def __init__(self, request: LinkRequest, counts: Counter[str], bus: can.BusABC) -> None:
        super().__init__(request, counts)
        self._bus = bus

    def read(self, timeout_s: float) -> list[Frame]:
        frames: list[Frame] = []
        for _ in range(MAX_BATCH):
            asked_s = uptime_s()
            try:
                message = self._bus.recv(timeout_s)
            except Exception as error:
                if frames:
                    break
                raise LinkDown(f"{self.name} failed ({error})") from error
            if message is None:
                self.drained_s = min(uptime_s(), asked_s + timeout_s)
                break
            timeout_s = 0
            if message.is_error_frame or message.is_remote_frame:
                self.counts["error_frames" if message.is_error_frame else "remote_frames"] += 1
                continue
            if message.is_fd:
                self.counts["fd_frames"] += 1
            key = frame_key(message.arbitration_id, message.is_extended_id)
            frames.append((message.timestamp, key, bytes(message.data)))
        return frames

    def send(self, key: int, payload: bytes) -> bool:
        fd = len(payload) > 8
        message = can.Message(
            arbitration_id=key & ~EXTENDED_FLAG,
            is_extended_id=bool(key & EXTENDED_FLAG),
            data=payload,
            is_fd=fd,
            bitrate_switch=fd,
        )
        try:
            self._bus.send(message, timeout=0)
        except (can.CanError, OSError):  # the drivers do not tell a full queue from a dead link; reading does
            return False
        return True

    def close(self) -> None:
        with suppress(Exception):
            self._bus.shutdown()
