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
CONFIRM_EVERY_S = 5.0


class Sender(Protocol):
    """Each method but `close` raises OSError if the server fails or refuses."""

    server: Server
    window: int  # confirm once so many messages are under way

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
    if error.errno or isinstance(error, TimeoutError):
        return f"{error.strerror or 'no answer'}; check the URL, the network and the server"
    return printable(str(error))


class Courier:
    def __init__(
        self,
        sender: Sender,
        ledger: Ledger,
        follow: Callable[[Ledger], Follower],
        to_message: Callable[[Line], Record],
        notice: Callable[[str], object],
    ) -> None:
        """`follow` gives a follower that starts after what the ledger holds."""
        self.server, self._sender, self._ledger = sender.server, sender, ledger
        self._follow, self._to_message, self._notice = follow, to_message, notice
        self.follower = follow(ledger)
        self.delivered: Counter[str] = Counter()  # by the messages' type
        self.fault = ""

    def _deliver(self, stop: threading.Event, follow: bool) -> None:
        """Send until nothing is left. With `follow`, that includes what is written meanwhile."""
        sender, follower = self._sender, self.follower
        sender.keep_alive()
        follower.look()
        while not stop.is_set():
            sent: Counter[str] = Counter()
            due_s = time.monotonic() + CONFIRM_EVERY_S
            while sent.total() < sender.window and time.monotonic() < due_s and (lines := follower.take()):
                sender.send(messages := list(map(self._to_message, lines)))
                sent.update(message["type"] for message in messages)
                if follow:
                    follower.look()
            if sent:
                sender.confirm()
                self.delivered = self.delivered + sent  # a new one, as other threads read it
            if follower.moved:
                self._ledger.record(follower.moved)
                follower.moved.clear()
            if not sent:
                return

    def run(self, stop: threading.Event, once: bool) -> None:
        """With `once`, it gives up at the first failure, which is then in `fault`."""
        retry_s = FIRST_RETRY_S
        while not stop.is_set():
            delivered = self.delivered.total()
            try:
                self._deliver(stop, follow=not once)
            except OSError as error:
                self._sender.close(orderly=False)
                self.follower = self._follow(self._ledger)
                if (fault := _explain(error)) != self.fault and not once:
                    self._notice(f"{self.server}: {fault}. Nothing is lost, and it is tried again")
                self.fault = fault
                wait_s = FIRST_RETRY_S if self.delivered.total() > delivered else retry_s
                retry_s = min(2 * wait_s, LONGEST_RETRY_S)
            else:
                if self.fault:
                    self._notice(f"{self.server}: it works again")
                self.fault, wait_s, retry_s = "", POLL_S, FIRST_RETRY_S
            if once:
                break
            stop.wait(wait_s)
        self._sender.close(orderly=True)
        self._ledger.close()
