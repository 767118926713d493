"""Frames in a scratch file, from which any process reads them several times as fast as from a log."""

import marshal
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame

BLOCK_FRAMES = 256
_LONGEST_BLOCK_S = 30.0  # a longer one holds a gap or a jump of the clock


def in_blocks(frames: Iterable[Frame], size: int = BLOCK_FRAMES) -> Iterator[list[Frame]]:
    stream = iter(frames)
    return iter(lambda: list(islice(stream, size)), [])


class _Block(NamedTuple):
    offset: int
    size: int
    seconds: float


@dataclass(frozen=True)
class Spool:
    path: Path
    blocks: Sequence[_Block]

    def _read(self) -> Iterator[list[Frame]]:
        with self.path.open("rb") as file:
            for offset, size, _ in self.blocks:
                file.seek(offset)
                yield marshal.loads(file.read(size))

    def frames(self) -> Iterator[Frame]:
        return chain.from_iterable(self._read())

    def sample(self, total_s: float, piece_s: float) -> list["Spool"]:
        """Pieces of up to `piece_s`, spread evenly, that last `total_s` together; or itself, if it is no longer."""
        ends_s = np.cumsum([block.seconds for block in self.blocks])
        if ends_s[-1] <= total_s:
            return [self]
        count = math.ceil(total_s / piece_s)
        middles_s, half_s = (np.arange(count) + 0.5) * ends_s[-1] / count, total_s / count / 2
        bounds = zip(np.searchsorted(ends_s, middles_s - half_s), np.searchsorted(ends_s, middles_s + half_s))
        return [Spool(self.path, self.blocks[first : max(last, first + 1)]) for first, last in bounds]


def write_spool(frames: Iterable[Frame], path: Path) -> Spool:
    blocks = []
    try:
        with path.open("wb") as file:
            for block in in_blocks(frames):
                seconds = min(max(block[-1][0] - block[0][0], 0.0), _LONGEST_BLOCK_S)
                blocks.append(_Block(file.tell(), file.write(marshal.dumps(block)), seconds))
    except OSError as error:
        raise CanwardenError(f"{path}: cannot write it ({error.strerror}); set TMPDIR to a folder with room") from error
    return Spool(path, blocks)
