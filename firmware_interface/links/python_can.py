"""Every other interface, through python-can: PCAN, Kvaser, gs_usb, the in-process virtual bus and the rest."""

import logging
import math
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import can

from ..errors import CanwardenError
from ..frames import EXTENDED_FLAG, Frame, frame_key
from .clock import uptime_s
from .link import ACK_HINT, WIRELESS, CannotListenOnly, Link, LinkDown, LinkRequest, LinkSettings
from .makers import SILENT_OPENERS
from .timing import bit_timing

# python-can swallows options that an interface lacks, so only these are known to work.
LISTEN_ONLY_OPTIONS: dict[str, dict[str, Any]] = {
    "pcan": {"state": can.BusState.PASSIVE},
    "systec": {"state": can.BusState.PASSIVE},
    # CANlib ignores the mode on a handle without init access, which only the first handle on a channel has.
    "kvaser": {
        "driver_mode": False,
        "single_handle": True,
        "exclusive": True,
        "override_exclusive": False,
        "no_init_access": False,
    },
    "vector": {"listen_only": True},
    "cantact": {"monitor": True},
    "seeedstudio": {"operation_mode": "silent"},
}
CLASSIC_ONLY = ("systec", "cantact", "seeedstudio", "gs_usb")
# The interfaces that take a bit timing, and the clock that they want it for.
CLASSIC_CLOCKS_HZ = {"pcan": 8_000_000, "kvaser": 16_000_000, "vector": 16_000_000, "cantact": 24_000_000}
FD_CLOCK_HZ = 80_000_000
DRAIN_S = 0.002  # the longest that one read goes on collecting, while its first frame waits


def _needs_timing(settings: LinkSettings, options: dict[str, Any]) -> bool:
    if settings.interface in WIRELESS:
        return False
    if settings.sample_point or settings.data_sample_point:
        return True
    if settings.interface != "pcan" or "timing" in options:
        return False
    from can.interfaces.pcan.basic import PCAN_BITRATES

    # python-can ignores a PCAN's bit rates in FD mode, and otherwise takes a rate outside its table for 500 kbit/s.
    if options.get("fd"):
        return bool(settings.data_bitrate) or "nom_brp" not in options
    return settings.bitrate not in (None, *PCAN_BITRATES)


def _rate_options(settings: LinkSettings) -> dict[str, Any]:
    options = dict(settings.options)
    if settings.bitrate:
        options["bitrate"] = settings.bitrate
        options.pop("timing", None)  # python-can would prefer one from its configuration
    if settings.data_bitrate:
        if settings.interface in CLASSIC_ONLY:
            raise CanwardenError(f"python-can's {settings.interface} interface has no CAN FD; leave out --data-bitrate")
        options |= {"fd": True, "data_bitrate": settings.data_bitrate}
    if _needs_timing(settings, options):
        if settings.interface not in CLASSIC_CLOCKS_HZ:
            raise CanwardenError(f"python-can's {settings.interface} interface takes no sample point; leave it out")
        fd = bool(options.get("fd"))
        options["timing"] = bit_timing(settings, FD_CLOCK_HZ if fd else CLASSIC_CLOCKS_HZ[settings.interface], fd)
    return options


def bus_options(request: LinkRequest) -> dict[str, Any]:
    """The arguments for `can.Bus`."""
    settings = request.settings
    options = _rate_options(settings)
    options |= {"interface": settings.interface, "channel": can.util.cast_from_string(settings.channel)}
    silent = LISTEN_ONLY_OPTIONS.get(settings.interface, {})
    if request.mode == "listen" and not silent and settings.interface not in WIRELESS:
        raise CannotListenOnly(
            f"python-can's {settings.interface} interface has no listen-only mode; use the kernel's driver "
            f"(--interface socketcan), or, {ACK_HINT}"
        )
    switch = next(iter(silent), None)
    if request.mode == "transmit" and switch and options.get(switch) == silent[switch]:
        raise CanwardenError(f"{settings.channel} is listen-only in python-can's configuration; remove {switch}")
    return options | silent if request.mode == "listen" else options


def connect(request: LinkRequest, counts: Counter[str]) -> Link:
    options, name = bus_options(request), f"{request.settings.interface} {request.settings.channel}"
    logging.getLogger("can").setLevel(logging.CRITICAL)  # it would repeat at each retry what we report once
    try:
        if request.mode == "listen" and (open_silent := SILENT_OPENERS.get(request.settings.interface)):
            return PythonCanLink(request, counts, open_silent(name, options))
        return PythonCanLink(request, counts, can.Bus(ignore_config=True, **options))
    except CanwardenError:
        raise
    except KeyError as error:
        raise CanwardenError(f"{name}: python-can does not know {error}; check --channel and --bitrate") from error
    except (
        can.CanInterfaceNotImplementedError,
        ImportError,
        NameError,
        AttributeError,
        TypeError,
        ValueError,
    ) as error:
        raise CanwardenError(f"{name}: {error}; check the options, and install the maker's driver") from error
    except Exception as error:  # the drivers share no error class
        raise LinkDown(f"{name}: {error}; check the plug and the maker's driver") from error


class PythonCanLink(Link):
    host_clock = False

    def __init__(self, request: LinkRequest, counts: Counter[str], bus: can.BusABC) -> None:
        super().__init__(request, counts)
        self._bus = bus
        self._port = bus.ser if request.settings.interface == "seeedstudio" else None  # type: ignore[attr-defined]

    def _next(self, timeout_s: float) -> can.Message | None:
        if self._port and not (timeout_s or self._port.in_waiting):  # Seeed's recv(0) would wait for the next frame
            return None
        return self._bus.recv(timeout_s)

    def read(self, timeout_s: float) -> list[Frame]:
        frames: list[Frame] = []
        self.drained_s, until_s = uptime_s(), math.inf
        while time.perf_counter() < until_s:
            asked_s = uptime_s()
            try:
                message = self._next(timeout_s)
            except Exception as error:
                if frames:
                    break
                raise LinkDown(f"{self.name} failed ({error})") from error
            if message is None:
                self.drained_s = min(uptime_s(), asked_s + timeout_s)
                break
            timeout_s, until_s = 0, min(until_s, time.perf_counter() + DRAIN_S)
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
