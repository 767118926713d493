"""slcan's text form of a frame."""

import re
from collections import Counter

from can.util import CAN_FD_DLC, len2dlc

from ..frames import EXTENDED_FLAG, key_text

FRAME = re.compile(
    rb"(?:([tdbr])([0-7][0-9A-Fa-f]{2})|([TxDBR])([01][0-9A-Fa-f]{7}))([0-9A-Fa-f])((?:[0-9A-Fa-f]{2})*)"
)
REPLY = re.compile(rb"[zZ]?|[VvNF][0-9A-Za-z]{2,4}")
NOT_TEXT = bytes([*range(0x20), *range(0x7F, 0x100)])
MAX_LINE_BYTES = 160


class SlcanParser:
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
