"""Finding out, without sending, what is on a bus and at which bit rate."""

import threading
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import EXTENDED_FLAG, Frame
from ...firmware_interface.links.clock import uptime_s
from ...firmware_interface.links.link import WIRELESS, Link, LinkRequest, LinkSettings, Mode, open_link
from ...firmware_interface.links.state import inspect_link

USUAL_BITRATES = (500_000, 250_000, 125_000, 1_000_000, 100_000, 50_000)
LISTEN_S = 1.2  # a running car sends most messages many times a second, and nearly all at least once


class Heard(NamedTuple):
    link: Link  # still open
    frames: list[Frame]


def only_diagnostics(keys: Collection[int]) -> bool:
    """Whether all of these are ids that OBD-II and UDS use."""
    normal_fixed = (0x18DA, 0x18DB)
    return all((key ^ EXTENDED_FLAG) >> 16 in normal_fixed if key & EXTENDED_FLAG else key >= 0x700 for key in keys)


def listen(link: Link, seconds: float, stop: threading.Event) -> list[Frame]:
    frames: list[Frame] = []
    end_s = uptime_s() + seconds
    while link.drained_s < end_s and not stop.is_set():  # not the time now, or a stall would pass for silence
        frames += link.read(0.02)
    return frames


class Probe:
    def __init__(
        self, settings: LinkSettings, ack: bool, stop: threading.Event, notice: Callable[[str], object]
    ) -> None:
        self.settings, self.stop, self.notice = settings, stop, notice
        self.mode: Mode = "ack" if ack else "listen"
        self.tried: dict[int | None, int] = {}  # errors seen at each bit rate
        self._obstacle = ""
        self._state = state = inspect_link(settings.channel) if self._is_socketcan else None
        # Only a listener can try a wrong rate: any other node would destroy each frame with an error flag.
        self._can_try = not (ack or settings.interface in WIRELESS or (state and state.virtual))
        own_rate = state.bitrate if state else None
        if ack and not (settings.bitrate or self._is_socketcan or settings.interface in WIRELESS):
            raise CanwardenError("with --ack a wrong bit rate would disturb the bus; give --bitrate")
        self.rates: list[int | None] = [settings.bitrate]
        if self._can_try and not (settings.bitrate or "timing" in settings.options):
            self.rates = list(dict.fromkeys(filter(None, (own_rate, *USUAL_BITRATES))))

    @property
    def _is_socketcan(self) -> bool:
        return self.settings.interface == "socketcan"

    def request(self, bitrate: int | None) -> LinkRequest:
        return LinkRequest(settings=replace(self.settings, bitrate=bitrate), mode=self.mode, notice=self.notice)

    def _kernel_errors(self) -> int:
        state = inspect_link(self.settings.channel) if self._is_socketcan else None
        return state.bus_errors + state.rx_errors + state.rx_error_counter if state else 0

    def _try(self, bitrate: int | None, until_s: float = 0.0) -> Heard | None:
        counts: Counter[str] = Counter()
        link = open_link(self.request(bitrate), counts)
        try:
            self.notice(f"listening on {link.name}" + (f" at {link.bitrate} bit/s" if link.bitrate else ""))
            before = self._kernel_errors()
            frames = listen(link, LISTEN_S, self.stop)
            while not frames and uptime_s() < until_s and not self.stop.is_set():
                frames = link.read(0.02)
            errors = counts["error_frames"] + counts["junk"] + max(0, self._kernel_errors() - before)
            self.tried[link.bitrate] = self.tried.get(link.bitrate, 0) + errors
        except BaseException:
            link.close()
            raise
        if frames:
            return Heard(link, frames)
        link.close()
        return None

    def _round(self, rates: list[int | None]) -> Heard | None:
        for bitrate in rates:
            try:
                if not self.stop.is_set() and (heard := self._try(bitrate)):
                    return heard
            except CanwardenError as error:
                if not self.tried:
                    raise
                self._obstacle = str(error)  # often no privilege to change the rate
                break
        return None

    def find(self, seconds: float) -> Heard:
        """Listen until frames come, for about `seconds`. Otherwise raise with what was found."""
        until_s = uptime_s() + seconds
        heard = self._round(self.rates) if len(self.rates) > 1 else self._try(self.rates[0], until_s)
        while not heard and uptime_s() < until_s and not self.stop.is_set():
            heard = self._try(self.rates[0], until_s) if self._obstacle else self._round(self.rates)
        if heard:
            return heard
        if self._can_try and self.settings.bitrate:
            heard = self._round([rate for rate in USUAL_BITRATES if rate not in self.tried])
            if heard:
                heard.link.close()
        if self._state and self._state.bitrate and len(self.tried) > 1:
            with suppress(CanwardenError):
                open_link(self.request(self._state.bitrate)).close()  # leave the link's rate as it was found
        raise CanwardenError(f"{self.settings.channel}: {self._finding(heard)}")

    def _finding(self, elsewhere: Heard | None) -> str:
        if elsewhere:
            rate = elsewhere.link.bitrate
            return f"wrong bit rate: nothing at {self.settings.bitrate}, but traffic at {rate}; give --bitrate {rate}"
        rates = ", ".join(str(rate) for rate in self.tried if rate)
        at = f" at {rates} bit/s" if rates else ""
        untried = f" (other rates were not tried: {self._obstacle})" if self._obstacle else ""
        if errors := sum(self.tried.values()):
            return (
                f"wrong bit rate: {errors} errors and no frame{at}; give the bus's rate with --bitrate (and "
                "for CAN FD --data-bitrate, --sample-point and --data-sample-point), and check that CAN-H and CAN-L "
                f"are not swapped{untried}"
            )
        return (
            f"silent bus: no frame and no error{at}; turn the ignition on and check the wiring. "
            f"An OBD-II port behind a gateway is silent too, so tap the bus behind it{untried}"
        )
