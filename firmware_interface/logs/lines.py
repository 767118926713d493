"""How a format with a frame on each line is described, and how one line of it is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import mul
from typing import NamedTuple

from ..frames import EXTENDED_FLAG
from .blocks import NO_KEY

HEX = "[0-9A-Fa-f]"
FD_SIZES = (12, 16, 20, 24, 32, 48, 64)  # by length code, from 9


class Coding(NamedTuple):
    """How the bytes are written."""

    parse: Callable[[str], bytes]  # may raise ValueError
    digits: str  # finds the characters that hold them, so not a length or a separator
    base: int  # of those characters: 10, 16, or 256 for any character, which `parse` must then check


PLAIN_HEX = Coding(bytes.fromhex, HEX * 2, 16)


@dataclass(frozen=True, kw_only=True)
class LineFormat:
    """`frame` matches a whole line with a data frame. It has the groups time, id and data, and may have these:

    channel; extended, which is empty for an 11-bit id; size, a length or length code to which the data is cut; and
    any whose name starts with spare, around numbers that change from line to line and mean nothing to us.
    """

    frame: str
    harmless: str  # the start of any other line that belongs in this format
    key: Callable[[str], int]  # may raise ValueError
    coding: Coding = PLAIN_HEX
    clock: Callable[[str], float] | None = None  # for a time that is not a plain number; may raise ValueError
    ticks_per_s: float = 1
    field_ticks: tuple[int, ...] = ()  # for a time of whole numbers parted by colons, the ticks in one of each
    start_s: float = 0.0
    prepare: Callable[[str], str] = str  # rewrites the text first, line for line
    guesses: tuple[str, ...] = ()  # what the file left open and how it was settled, to tell the user

    @cached_property
    def match_frame(self) -> Callable[[str], re.Match[str] | None]:
        return re.compile(self.frame, re.ASCII).fullmatch

    @cached_property
    def is_harmless(self) -> Callable[[str], object]:
        return re.compile(rf"{self.harmless}|\s*$", re.ASCII).match

    def seconds(self, text: str) -> float:
        if self.clock:
            return self.clock(text)
        if self.field_ticks:
            return sum(map(mul, map(int, text.split(":")), self.field_ticks)) / self.ticks_per_s
        return self.start_s + float(text.replace(",", ".")) / self.ticks_per_s

    def frame_key(self, id_text: str, extended: str | None) -> int:
        key = self.key(id_text)
        return key | EXTENDED_FLAG if extended and key != NO_KEY else key

    def payload(self, data: str, size_text: str | None) -> bytes:
        payload = self.coding.parse(data)
        if len(payload) > 64:
            raise ValueError
        if size_text is None:
            return payload
        size = int(size_text, 16 if size_text.isalpha() else 10)
        if 9 <= size <= 15 and len(payload) in (8, FD_SIZES[size - 9]):  # a length code
            return payload
        if len(payload) < size:
            raise ValueError
        return payload[:size]
