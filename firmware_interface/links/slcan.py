"""Serial adapters that speak slcan. Every command's answer is checked, since only that shows an adapter to be silent.

python-can's own reader takes a byte a call, wedges on a junk byte, and reads no answers.
"""

import errno
import os
import re
import select
import time
from collections import Counter
from contextlib import suppress

import serial

from ..errors import CanwardenError
from ..frames import Frame
from .clock import uptime_s
from .link import ACK_HINT, CannotListenOnly, Link, LinkDown, LinkRequest
from .slcan_firmware import Firmware, check_rates
from .slcan_lines import FRAME, SlcanParser, frame_line

ACCEPTED, REFUSED = b"\r", b"\a"
ANSWER = re.compile(rb"\a|(?:\A|(?<=\r))\n?\r")  # a bell, or an empty line
# Lawicel's V1013, or free text. The tail of a frame, which may be waiting in the port, is neither.
VERSION = re.compile(rb"(?:\A|[\r\n\a])([Vv][ -~]+|[!-~]+ [\t -~]+)\r")
OTHER_FIRMWARE = f"give it candleLight or CANable 2.5 firmware, or, {ACK_HINT}"
MAX_QUEUED_BYTES, READ_BYTES, MAX_BATCH_BYTES = 256, 4096, 1 << 18
BOOT_S = 2.0  # adapters built on an Arduino restart when the port is opened
VERSION_S, ANSWER_S, READ_S = 0.5, 1.0, 0.02
STALL_S = 0.03


def connect(request: LinkRequest, counts: Counter[str]) -> Link:
    check_rates(request.settings)
    options = request.settings.options
    name, _, baud = request.settings.channel.partition("@")
    try:
        port = serial.serial_for_url(
            name,
            baudrate=int(baud or options.get("tty_baudrate", 115_200)),
            rtscts=bool(options.get("rtscts")),
            timeout=0,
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
        link.start(float(options.get("sleep_after_open", BOOT_S)))
    except BaseException:
        link.close()
        raise
    return link


class SerialLink(Link):
    def __init__(self, request: LinkRequest, counts: Counter[str], port: serial.SerialBase) -> None:
        super().__init__(request, counts)
        self._port, self._parser = port, SlcanParser(counts)
        self._unread = self._unsent = b""
        self._descriptor = None  # Windows' COM ports have none
        with suppress(OSError):
            self._descriptor = port.fileno()

    def _receive(self, timeout_s: float = READ_S) -> bytes:
        if self._descriptor is None:
            if timeout_s != self._port.timeout:
                self._port.timeout = timeout_s
            return self._port.read(1) + self._port.read(self._port.in_waiting)
        # Not by in_waiting, which on a socket:// port is at most 1.
        select.select([self._descriptor], [], [], timeout_s)
        data = b""
        while len(data) < MAX_BATCH_BYTES and (more := self._port.read(READ_BYTES)):
            data += more
        return data

    def _ask(self, command: bytes, awaited: re.Pattern[bytes], timeout_s: float) -> bytes:
        """Send a command, and return what comes until `awaited` has, or the time is up."""
        self._unsent += command + b"\r"
        self._flush()
        deadline_s, heard, last = uptime_s() + timeout_s, b"", not timeout_s
        while not (last or awaited.search(heard)):
            last = uptime_s() > deadline_s  # after a stall, the answer may be waiting
            heard += self._receive()
        return heard

    def _close_and_identify(self, boot_s: float) -> Firmware:
        """An adapter that does not say what it is leaves its last words in `_unread`."""
        deadline_s = uptime_s() + boot_s
        while not (version := VERSION.search(heard := self._ask(b"C\rV", VERSION, VERSION_S))):
            if uptime_s() > deadline_s or (FRAME.search(heard) and self.request.mode != "listen"):
                self._unread = heard
                return Firmware("")
        self._receive()  # late answers, and frames that may be from another bit rate
        self.drained_s = uptime_s()
        return Firmware(version[1].decode())

    def _command(self, command: bytes, firmware: Firmware) -> bytes | None:
        """ACCEPTED, REFUSED, or None if there is no answer."""
        heard = self._ask(command, ANSWER, 0 if firmware.is_stock_canable else ANSWER_S)
        self._unread += heard
        answer = ANSWER.search(heard)
        return answer[0][-1:] if answer else None

    def _open_silent(self, firmware: Firmware) -> None:
        if firmware.keeps_silent_mode:
            silent = all(self._command(command, firmware) == ACCEPTED for command in (b"M1", b"O"))
        else:
            answer = self._command(b"L", firmware)
            # Some firmware answers nothing. It was closed, so frames show that it knows L.
            silent = answer == ACCEPTED or (answer is None and bool(FRAME.search(self._unread)))
            if not (silent or answer or firmware.version):
                raise CannotListenOnly(
                    f"{self.name} answers nothing, so it may not be silent; check the port and its baud rate "
                    f"(PORT@BAUD), {OTHER_FIRMWARE}"
                )
        if not silent:
            raise CannotListenOnly(f"{self.name} does not confirm listen-only mode; {OTHER_FIRMWARE}")

    def start(self, boot_s: float) -> None:
        listen = self.request.mode == "listen"
        try:
            firmware = self._close_and_identify(boot_s)
            if listen and firmware.is_stock_canable:
                raise CannotListenOnly(f"{self.name}: stock CANable firmware cannot listen only; {OTHER_FIRMWARE}")
            if listen and FRAME.search(self._unread):
                raise CannotListenOnly(f"{self.name} ignores commands, so it may acknowledge frames; {OTHER_FIRMWARE}")
            commands = firmware.rate_commands(self.request.settings)
            if not listen:
                commands += [b"M0", b"O"] if firmware.keeps_silent_mode else [b"O"]
            for command in commands:
                if self._command(command, firmware) == REFUSED:
                    raise CanwardenError(f"{self.name} refuses the command {command.decode()}; check the bit rates")
            if listen:
                self._open_silent(firmware)
        except OSError as error:
            raise self._down() from error

    def _down(self) -> LinkDown:
        return LinkDown(f"{self.name} was unplugged, or another program took the port")

    def read(self, timeout_s: float) -> list[Frame]:
        before_s, asked_s = self.drained_s, uptime_s()
        try:
            data, self._unread = self._unread + self._receive(timeout_s), b""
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
            if not self._flush() or getattr(self._port, "out_waiting", 0) > MAX_QUEUED_BYTES:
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
