"""A link that outlives its faults: it says what is wrong, and opens the adapter again when it is back."""

import threading
import time
from collections import Counter

from ..frames import Frame
from .clock import uptime_s
from .link import Link, LinkDown, LinkRequest, open_link

RETRY_S = 0.2


class KeptLink(Link):
    """Never raises LinkDown. At the start it does raise for a setup that only the user can mend."""

    def __init__(self, request: LinkRequest, opened: Link | None = None) -> None:
        super().__init__(request, opened.counts if opened else Counter())
        self._link: Link | None = None
        self._cause = ""
        self._closed = threading.Event()
        self._opener: threading.Thread | None = None
        try:
            self._adopt(opened or open_link(request, self.counts))
        except LinkDown as error:
            self._lose(error)

    @property
    def fault(self) -> str | None:
        if self._link is None:
            return self._cause
        return f"{self.name} is bus-off; check the wiring and the bit rate" if self._link.bus_off else None

    def _adopt(self, link: Link) -> None:
        self.host_clock, self.bitrate, self._link = link.host_clock, link.bitrate, link

    def _lose(self, error: LinkDown) -> None:
        link, self._link, self._cause = self._link, None, str(error)
        # Opening can take seconds, and the caller has a watchdog to feed meanwhile.
        self._opener = threading.Thread(target=self._reopen, args=(link,), daemon=True)
        self._opener.start()

    def _reopen(self, broken: Link | None) -> None:
        if broken:
            broken.close()
        while not self._closed.wait(RETRY_S):
            try:
                return self._adopt(open_link(self.request, self.counts))
            except Exception as error:  # whatever a half-plugged adapter raises, the retries must go on
                if not isinstance(error, LinkDown) and str(error) != self._cause:  # waiting will not mend this
                    self.request.notice(str(error))
                self._cause = str(error)

    def read(self, timeout_s: float) -> list[Frame]:
        link = self._link
        if link is None:
            self.drained_s = uptime_s()
            time.sleep(timeout_s)
            return []
        try:
            frames = link.read(timeout_s)
        except LinkDown as error:
            self._lose(error)
            return []
        self.drained_s = link.drained_s
        return frames

    def send(self, key: int, payload: bytes) -> bool:
        try:
            return self._link is not None and self._link.send(key, payload)
        except LinkDown as error:
            self._lose(error)
            return False

    def check(self) -> None:
        try:
            if self._link:
                self._link.check()
        except LinkDown as error:
            self._lose(error)

    def close(self) -> None:
        self._closed.set()
        if self._opener:
            self._opener.join(5)
        link, self._link = self._link, None
        if link:
            link.close()
