"""Syslog messages (RFC 5424) over UDP (RFC 5426), TCP (RFC 6587) or TLS (RFC 5425).

Syslog has no acknowledgement, and a write succeeds even if the server has just died. So lines go in bursts, each on a
connection of its own, and count as delivered only when the server has outlived them by a moment and then answered our
close with its own. A server that closes with data unread resets the connection instead.
"""

import re
import select
import socket
import ssl
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone

from .lines import Record
from .messages import to_json
from .settings import TIMEOUT_S, Server

FACILITY = 16  # local0
LEVELS = {"critical": 2, "error": 3, "warning": 4, "info": 6}
MAX_DATAGRAM_BYTES = 2048  # what RFC 5426 asks receivers to take
MAX_STREAM_BYTES = 8000  # rsyslog cuts a message at 8096
DATAGRAM_GAP_S = 0.001  # a backlog at full speed would overflow the receiver's queue
SEND_BUFFER_BYTES = 2**16  # so that a burst on a slow link ends soon after its last write
SETTLE_S = 0.25  # for the server to pass on what it has read
# An adapter's own clock starts at zero. With no timestamp, the server uses the time of arrival.
EARLIEST_S, LATEST_S = 1e9, 1e10


def syslog_message(message: Record, max_bytes: int) -> bytes:
    time_s, stamp = message.get("time"), "-"
    if isinstance(time_s, int | float) and EARLIEST_S < time_s < LATEST_S:
        stamp = datetime.fromtimestamp(time_s, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    priority = FACILITY * 8 + LEVELS.get(str(message.get("severity")), LEVELS["info"])
    kind = message["kind"] if message["type"] == "event" else "health"
    message_id = kind if re.fullmatch("[a-z_]{1,32}", kind) else "-"
    header = f"<{priority}>1 {stamp} {message['vehicle']} canwarden - {message_id} - ".encode()
    return header + to_json(message, max_bytes - len(header))


def _unacknowledged_bytes(connection: socket.socket) -> int:
    """Only Linux tells."""
    if sys.platform != "linux":
        return 0
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


class StreamSender:
    max_burst = 5000

    def __init__(self, server: Server, tls: ssl.SSLContext | None) -> None:
        self.server, self._tls = server, tls
        self._socket: socket.socket | None = None

    def keep_alive(self) -> None:
        pass

    def send(self, messages: Sequence[Record]) -> None:
        if not self._socket:
            self._socket = socket.create_connection(self.server.address, TIMEOUT_S)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
            if self._tls:
                self._socket = self._tls.wrap_socket(self._socket, server_hostname=self.server.address.host)
        texts = [syslog_message(message, MAX_STREAM_BYTES) for message in messages]
        # TLS requires a length in front. On plain TCP, a newline is what every receiver understands.
        self._socket.sendall(b"".join(b"%d %b" % (len(text), text) if self._tls else text + b"\n" for text in texts))

    def _expect_open(self, connection: socket.socket, seconds: float) -> None:
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0 and select.select([connection], [], [], left_s)[0]:
            with suppress(ssl.SSLWantReadError, BlockingIOError):  # TLS has messages of its own
                if not connection.recv(4096):
                    raise ConnectionError("the server closed the connection; check its log, and whether it wants TLS")

    def confirm(self) -> None:
        connection = self._socket
        assert connection
        connection.setblocking(False)
        least_bytes, progress_s = sys.maxsize, time.monotonic()
        while waiting_bytes := _unacknowledged_bytes(connection):
            if waiting_bytes < least_bytes:
                least_bytes, progress_s = waiting_bytes, time.monotonic()
            elif time.monotonic() - progress_s > TIMEOUT_S:
                raise TimeoutError
            self._expect_open(connection, 0.01)
        self._expect_open(connection, SETTLE_S)
        if isinstance(connection, ssl.SSLSocket):
            # This only sends TLS's own close. The answer is read below TLS, which would hide a reset.
            with suppress(ssl.SSLWantReadError, ssl.SSLEOFError):
                connection.unwrap()
        with suppress(OSError):  # the server may have answered already, and a reset still shows in the read
            connection.shutdown(socket.SHUT_WR)
        connection.settimeout(TIMEOUT_S)
        while connection.recv(4096):
            pass
        self.close()

    def close(self, orderly: bool = True) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class DatagramSender:
    """It learns of a missing network and of a closed port, but not of a datagram lost on the way."""

    max_burst = 1000

    def __init__(self, server: Server) -> None:
        self.server = server
        self._socket: socket.socket | None = None

    def keep_alive(self) -> None:
        pass

    def send(self, messages: Sequence[Record]) -> None:
        if not self._socket:
            # With no handshake to show which address is served, IPv4 is the likelier.
            family, kind, _, _, address = min(socket.getaddrinfo(*self.server.address, type=socket.SOCK_DGRAM))
            self._socket = socket.socket(family, kind)
            self._socket.connect(address)
        for message in messages:
            self._socket.send(syslog_message(message, MAX_DATAGRAM_BYTES))
            time.sleep(DATAGRAM_GAP_S)

    def confirm(self) -> None:
        assert self._socket
        if select.select([self._socket], [], [], SETTLE_S)[0]:
            self._socket.recv(MAX_DATAGRAM_BYTES)  # raises what ICMP has reported
        self.close()

    def close(self, orderly: bool = True) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
