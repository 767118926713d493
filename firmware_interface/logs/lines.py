"""The one reader for formats that have a frame on each line.

A stretch of text goes through one regular expression, which skips foreign frames and picks out damaged lines without
running any Python code for them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..frames import EXTENDED_FLAG
from ..memo import Memo
from .blocks import Block, Keys, Parser, if_wanted

_GROUP = re.compile(r"\(\?P<\w+>")
_ID_GROUP = "(?P<id>"
_MOST_IDS_IN_A_PATTERN = 64  # past this, a look-up after the match is quicker


@dataclass(frozen=True, kw_only=True)
class LineFormat:
    frame: str  # a whole line with a data frame, with the groups time, channel, id and data
    harmless: str  # the start of any other line that belongs in this format
    key: Callable[[str], int | None]
    payload: Callable[[str], bytes] = bytes.fromhex  # may raise ValueError
    seconds: Callable[[str], float] = float  # may raise ValueError
    decimal_ids: bool = False
    prepare: Callable[[str], str] = str  # rewrites the text first, line for line

    def parser(self, keys: Keys) -> Parser:
        return _LineParser(self, keys).parse


def _only_ids(keys: Keys, decimal: bool) -> str:
    """A look-ahead that lets through the numbers of these keys, however they are padded."""
    if keys is None or len(keys) > _MOST_IDS_IN_A_PATTERN:
        return ""
    numbers = sorted({format(key & ~EXTENDED_FLAG, "d" if decimal else "X") for key in keys})
    return f"(?=(?:0x)?0*(?i:{'|'.join(numbers)})(?![0-9A-Fa-f]))"


class _LineParser:
    def __init__(self, form: LineFormat, keys: Keys) -> None:
        self.form, self.filters = form, keys is not None
        self.key_of = Memo(lambda text: if_wanted(form.key(text), keys))
        wanted = form.frame.replace(_ID_GROUP, _only_ids(keys, form.decimal_ids) + _ID_GROUP)
        sound = rf"{_GROUP.sub('(?:', form.frame)}\n|{form.harmless}| *\n"
        self.lines = re.compile(rf"\n(?:{wanted}(?=\n)|(?!{sound})(?P<bad>.+))", re.ASCII)
        self.frame = re.compile(form.frame, re.ASCII)
        self.places = [self.lines.groupindex[name] - 1 for name in ("time", "id", "data", "channel", "bad")]

    def parse(self, text: str) -> Block:
        text = "\n" + self.form.prepare(text)
        traffic = (lambda: _LineParser(self.form, None)._frames(text).stamps()) if self.filters else None
        return self._frames(text)._replace(reached_s=self._last_time_s(text), traffic=traffic)

    def _frames(self, text: str) -> Block:
        try:
            return self._convert(self.lines.findall(text))
        except ValueError:
            return self._sift(text)

    def _convert(self, found: list[tuple[str, ...]]) -> Block:
        if not found:
            return Block()
        columns = list(zip(*found))
        times, ids, data, channels, bad = (columns[place] for place in self.places)
        if any(bad):
            raise ValueError
        keys = list(map(self.key_of.__getitem__, ids))
        block = Block(list(map(self.form.seconds, times)), keys, list(map(self.form.payload, data)), channels)
        return block.where([key is not None for key in keys]) if None in set(keys) else block

    def _sift(self, text: str) -> Block:
        """Go line by line, to part the sound lines from the damaged ones."""
        sound, bad_lines = [], []
        for number, line in enumerate(text[1:].split("\n")):
            found = self.lines.findall(f"\n{line}\n")
            try:
                self._convert(found)
                sound += found
            except ValueError:
                bad_lines.append(number)
        return self._convert(sound)._replace(bad_lines=bad_lines)

    def _last_time_s(self, text: str) -> float | None:
        for line in reversed(text.rsplit("\n", 20)[1:]):
            if match := self.frame.fullmatch(line):
                try:
                    return self.form.seconds(match["time"])
                except ValueError:
                    continue
        return None
