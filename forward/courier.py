"""Carrying a folder's lines to one server: at least once, in order, through any number of outages."""

import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from ..firmware_interface.errors import printable
from .ledger import Ledger
from .lines import Follower, Line, Record
from .settings import Server

POLL_S = 0.1
FIRST_RETRY_S, LONGEST_RETRY_S = 0.25, 10.0  # a car may be in reach of a network for only a minute
MAX_BURST_S = 5.0


class Sender(Protocol):
    """Each method but `close` raises OSError if the server fails or refuses."""

    server: Server
    max_burst: int  # messages between two confirmations

    def keep_alive(self) -> None: ...

    def send(self, messages: Sequence[Record]) -> None:
        """It connects if need be."""

    def confirm(self) -> None:
        """Return once the server has all that was sent."""

    def close(self, orderly: bool) -> None: ...


def _explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is refused ({error.verify_message.rstrip('.')}); "
            "check --ca-file, the host name in the URL and this machine's clock"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason or 'cut short'}); check the port, and whether the server wants --cert-file"
    if isinstance(error, ConnectionResetError):
        return "the server reset the connection; check that the URL has its protocol and port, with or without TLS"
    if error.errno or isinstance(error, TimeoutError):
        return f"{error.strerror or 'no answer'}; check the URL, the network and the server"
    return printable(str(error))


class Courier:
    def __init__(
        self,
        sender: Sender,
        ledger: Ledger,
        follower: Follower,
        to_message: Callable[[Line], Record],
        notice: Callable[[str], object],
    ) -> None:
        """`follower` starts after what the ledger holds."""
        self.server, self.follower = sender.server, follower
        self._sender, self._ledger, self._to_message, self._notice = sender, ledger, to_message, notice
        self.delivered: Counter[str] = Counter()  # by the messages' type
        self.fault = ""
        self._burst = sender.max_burst

    def _send_burst(self, follow: bool) -> bool:
        """Send some lines and have them confirmed. False if there were none."""
        sent: Counter[str] = Counter()
        due_s = time.monotonic() + MAX_BURST_S
        try:
            while time.monotonic() < due_s and (lines := self.follower.take(self._burst - sent.total())):
                messages = list(map(self._to_message, lines))
                sent.update(message["type"] for message in messages)
                self._sender.send(messages)
                if follow:
                    self.follower.look()
            if sent:
                self._sender.confirm()
        except OSError:
            self.follower.rewind(self._ledger.places)
            self._burst = max(1, sent.total() // 2)  # or a link that keeps breaking might never carry a whole burst
            raise
        if sent:
            self._burst = min(4 * self._burst, self._sender.max_burst)
            self.delivered = self.delivered + sent  # a new one, as other threads read it
        if self.follower.moved:
            self._ledger.record(self.follower.moved)
            self.follower.moved.clear()
        return bool(sent)

    def _set_fault(self, fault: str, tell: bool) -> None:
        if tell and fault != self.fault:
            self._notice(f"{self.server}: {f'{fault}. It is tried again' if fault else 'it works again'}")
        self.fault = fault

    def run(self, stop: threading.Event, once: bool) -> None:
        """With `once`, it sends what is there at the start, and gives up at a failure, which is then in `fault`."""
        retry_s = FIRST_RETRY_S
        self.follower.look()
        while not stop.is_set():
            try:
                self._sender.keep_alive()
                busy = self._send_burst(follow=not once)
            except OSError as error:
                self._sender.close(orderly=False)
                self._set_fault(_explain(error), tell=not once)
                wait_s, retry_s = retry_s, min(2 * retry_s, LONGEST_RETRY_S)
            else:
                self._set_fault("", tell=not once)
                wait_s, retry_s = 0.0 if busy else POLL_S, FIRST_RETRY_S
            if not once:
                stop.wait(wait_s)
                self.follower.look()
            elif wait_s:
                break
        self._sender.close(orderly=True)
        self._ledger.close()
