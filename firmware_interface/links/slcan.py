"""Serial adapters that speak slcan: Lawicel's protocol, and the CANable's dialect of it.

python-can's own reader takes a byte a call, wedges on a junk byte, and cannot make a stock CANable listen-only.
"""

import errno
import os
import re
import select
import time
from collections import Counter
from contextlib import suppress

import serial
from can.util import CAN_FD_DLC, len2dlc

from ..errors import CanwardenError
from ..frames import EXTENDED_FLAG, Frame, key_text
from .clock import uptime_s
from .link import ACK_HINT, CannotListenOnly, Link, LinkDown, LinkRequest

BITRATES = (10_000, 20_000, 50_000, 100_000, 125_000, 250_000, 500_000, 750_000, 1_000_000, 83_300)  # S0 to S9
DATA_BITRATES = {2_000_000: b"Y2", 5_000_000: b"Y5"}
REFUSED, DONE = b"\a", re.compile(rb"[\r\a]")
FRAME = re.compile(
    rb"(?:([tdbr])([0-7][0-9A-Fa-f]{2})|([TxDBR])([01][0-9A-Fa-f]{7}))([0-9A-Fa-f])((?:[0-9A-Fa-f]{2})*)"
)
REPLY = re.compile(rb"[zZ]?|[VvNF][0-9A-Za-z]{2,4}|.*canable.*", re.IGNORECASE)
VERSION = re.compile(rb"(?i)canable.*\r|V\w{4}\r")
NOT_TEXT = bytes([*range(0x20), *range(0x7F, 0x100)])
MAX_LINE_BYTES, MAX_QUEUED_BYTES, MAX_BATCH_BYTES = 160, 256, 1 << 18
BOOT_S = 2.0  # adapters built on an Arduino restart when the port is opened
ANSWER_S, READ_S = 0.5, 0.02
STALL_S = 0.03


class LineParser:
    """Turns the adapter's bytes into (key, payload) pairs. A damaged line is counted and costs only itself."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts, self._rest = counts, b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        *lines, rest = (self._rest + data).split(b"\r")
        if len(rest) > MAX_LINE_BYTES:
            self.counts["junk"] += 1
            rest = b""
        self._rest = rest
        return [frame for line in lines if (frame := self._parse(line))]

    def _parse(self, line: bytes) -> tuple[int, bytes] | None:
        match = FRAME.fullmatch(line)
        if not match:
            text = line.lstrip(NOT_TEXT)
            match = FRAME.fullmatch(text)
            if line.lstrip(b"\n\a") != text or not (match or REPLY.fullmatch(text)):
                self.counts["junk"] += 1
            if not match:
                return None
        short_kind, short_id, long_kind, long_id, code, digits = match.groups()
        kind, size = short_kind or long_kind, CAN_FD_DLC[int(code, 16)]
        if kind in b"rR":
            self.counts["remote_frames"] += 1
            return None
        classic = kind in b"tTx"
        size = min(size, 8) if classic else size
        if len(digits) - 2 * size not in (0, 4):  # four more digits are the adapter's optional timestamp
            self.counts["junk"] += 1
            return None
        if not classic:
            self.counts["fd_frames"] += 1
        key = int(short_id, 16) if short_id else int(long_id, 16) | EXTENDED_FLAG
        return key, bytes.fromhex(digits[: 2 * size].decode())


def frame_line(key: int, payload: bytes) -> bytes:
    kind = ("bB" if len(payload) > 8 else "tT")[bool(key & EXTENDED_FLAG)]
    return f"{kind}{key_text(key)}{len2dlc(len(payload)):X}{payload.hex().upper()}\r".encode()


def _rate_commands(request: LinkRequest) -> list[bytes]:
    settings = request.settings
    if settings.bitrate not in (None, *BITRATES) or settings.data_bitrate not in (None, *DATA_BITRATES):
        raise CanwardenError(
            f"{settings.channel}: slcan has no such rate; give --bitrate one of {', '.join(map(str, sorted(BITRATES)))}"
            f", and for CAN FD --data-bitrate {' or '.join(map(str, DATA_BITRATES))}"
        )
    commands = [b"S%d" % BITRATES.index(settings.bitrate)] if settings.bitrate else []
    if timing := settings.options.get("timing"):
        commands = commands or [b"s%02X%02X" % (timing.btr0, timing.btr1)]
    return commands + ([DATA_BITRATES[settings.data_bitrate]] if settings.data_bitrate else [])


def connect(request: LinkRequest, counts: Counter[str]) -> Link:
    options, commands = request.settings.options, _rate_commands(request)
    name, _, baud = request.settings.channel.partition("@")
    try:
        port = serial.serial_for_url(
            name,
            baudrate=int(baud or options.get("tty_baudrate", 115_200)),
            rtscts=bool(options.get("rtscts")),
            timeout=READ_S,
            write_timeout=0,
            exclusive=True,
        )
    except ValueError as error:
        raise CanwardenError(f"{request.settings.channel}: {error}; give --channel as PORT or PORT@BAUD") from error
    except OSError as error:
        cause = (
            "another program has it open" if error.errno == errno.EAGAIN else error.errno and os.strerror(error.errno)
        )
        raise LinkDown(f"{name}: {cause or error}; check the plug, and that you may use the port") from error
    link = SerialLink(request, counts, port)
    try:
        link.start(commands, float(options.get("sleep_after_open", BOOT_S)))
    except BaseException:
        link.close()
        raise
    return link


class SerialLink(Link):
    def __init__(self, request: LinkRequest, counts: Counter[str], port: serial.SerialBase) -> None:
        super().__init__(request, counts)
        self._port, self._parser = port, LineParser(counts)
        self._unread = self._unsent = b""
        self._descriptor = getattr(port, "fd", None)

    def _receive(self) -> bytes:
        data = self._port.read(1)
        while data and len(data) < MAX_BATCH_BYTES and (waiting := self._port.in_waiting):
            data += self._port.read(waiting)
        return data

    def _ask(self, command: bytes, answer: re.Pattern[bytes], timeout_s: float) -> bytes:
        self._unsent += command + b"\r"
        self._flush()
        deadline_s, heard, last = uptime_s() + timeout_s, b"", not timeout_s
        while not (last or answer.search(heard)):
            last = uptime_s() > deadline_s  # after a stall, the answer may be waiting
            heard += self._receive()
        return heard

    def start(self, rate_commands: list[bytes], boot_s: float) -> None:
        listen = self.request.mode == "listen"
        try:
            deadline_s = uptime_s() + boot_s
            while not (known := VERSION.search(heard := self._ask(b"C\rV", VERSION, ANSWER_S))):
                if FRAME.search(heard) or uptime_s() > deadline_s:
                    break
            if known:
                self._receive()  # frames from before now may be from another bit rate
                self.drained_s = uptime_s()
            else:
                self._unread = heard
            if b"canable" in heard.lower():  # it has no L, answers no command, and remembers its mode
                self._ask(b"\r".join([*rate_commands, b"M1" if listen else b"M0", b"O"]), DONE, 0)
                return
            for command in (*rate_commands, b"L" if listen else b"O"):
                answer = self._ask(command, DONE, 2 * ANSWER_S if known else 0)
                self._unread += answer
                if answer.startswith(REFUSED) and command == b"L":
                    raise CannotListenOnly(f"{self.name} has no listen-only mode; use other firmware, or, {ACK_HINT}")
                if answer.startswith(REFUSED):
                    raise CanwardenError(f"{self.name} refuses the command {command.decode()}; check --bitrate")
        except OSError as error:
            raise self._down() from error

    def _down(self) -> LinkDown:
        return LinkDown(f"{self.name} was unplugged, or another program took the port")

    def read(self, timeout_s: float) -> list[Frame]:
        before_s, asked_s = self.drained_s, uptime_s()
        try:
            if timeout_s != self._port.timeout:
                self._port.timeout = timeout_s
            data, self._unread = self._unread + self._receive(), b""
        except OSError as error:
            raise self._down() from error
        now_s, wall_s = uptime_s(), time.time()
        self.drained_s = min(now_s, asked_s + timeout_s)
        pairs = self._parser.feed(data)
        # The line carries no time. What piled up while we were not running is spread over that while.
        step_s = (now_s - before_s) / len(pairs) if pairs and now_s - before_s > timeout_s + STALL_S else 0
        if pairs:
            self.drained_s = now_s
        return [(wall_s - step_s * (len(pairs) - place), *pair) for place, pair in enumerate(pairs, 1)]

    def _flush(self) -> bool:
        """Write what is left of the last line, if the port has room. pyserial's own write would wait for room."""
        if self._unsent and (self._descriptor is None or select.select([], [self._descriptor], [], 0)[1]):
            self._unsent = self._unsent[self._port.write(self._unsent) :]
        return not self._unsent

    def send(self, key: int, payload: bytes) -> bool:
        try:
            if not self._flush() or self._port.out_waiting > MAX_QUEUED_BYTES:
                return False
            self._unsent = frame_line(key, payload)
            self._flush()
        except OSError as error:
            raise self._down() from error
        return True

    def close(self) -> None:
        with suppress(OSError):
            self._unsent += b"C\r"
            self._flush()
        with suppress(OSError):
            self._port.close()
