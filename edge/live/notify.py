"""Living under a service manager: systemd's readiness and watchdog messages, and a clean stop on a signal."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def notify(*assignments: str) -> None:
    """Send lines such as READY=1 to systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            manager.sendto("\n".join(assignments).encode(), "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    def __init__(self) -> None:
        self._period_s = min(1.0, int(os.environ.get("WATCHDOG_USEC", 4e6)) / 4e6)
        self._due_s = 0.0

    def feed(self, now_s: float, status: str) -> None:
        if now_s >= self._due_s:
            self._due_s = now_s + self._period_s
            notify("WATCHDOG=1", f"STATUS={status}")


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set, so that a loop can finish its writing."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
