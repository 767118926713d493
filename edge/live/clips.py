"""Clips: the whole bus around each alarm, as a candump log that `scan` turns into the same alarm."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import candump_line
from ..trips import CLIP

BEFORE_S, AFTER_S = 30.0, 10.0
LONGEST_S = 120.0  # alarms in quick succession share a clip, up to this length
MAX_RING_BYTES = 20 << 20  # 30 s of a saturated classic bus is 6 MB at 500 kbit/s; this bounds CAN FD


class Chunk(NamedTuple):
    end_s: float  # on the steady clock
    shift_s: float  # what was added to the steady clock in its lines
    text: str


def _restamped(text: str, by_s: float) -> str:
    parts = (line[1:].partition(")") for line in text.splitlines())
    return "".join(f"({float(time) + by_s:.6f}){rest}\n" for time, _, rest in parts)


class Clips:
    """Frames are kept as text, which takes a third of the memory and leaves nothing to format when an alarm comes."""

    def __init__(self, channel: str, put: Callable[[str, str | Callable[[], str]], object]) -> None:
        self._channel, self._put = channel, put
        self._lines: list[str] = []
        self._end_s = self._shift_s = 0.0
        self._ring: deque[Chunk] = deque()
        self._ring_bytes = self._count = 0
        self._name: str | None = None
        self._started_s = self._until_s = self._clip_shift_s = 0.0

    def add(self, frames: list[Frame], shift_s: float) -> None:
        """`frames` are on the steady clock."""
        if shift_s != self._shift_s:
            self.flush()
            self._shift_s = shift_s
        self._end_s, channel = frames[-1][0], self._channel
        if shift_s:
            frames = [(time_s + shift_s, key, payload) for time_s, key, payload in frames]
        self._lines += [candump_line(frame, channel) for frame in frames]

    def flush(self) -> None:
        if not self._lines:
            return
        chunk = Chunk(self._end_s, self._shift_s, "".join(self._lines))
        self._lines = []
        self._ring.append(chunk)
        self._ring_bytes += len(chunk.text)
        # The margin covers an alarm that is stamped a little before the frame that raised it.
        while self._ring[0].end_s < chunk.end_s - BEFORE_S - 1 or self._ring_bytes > MAX_RING_BYTES:
            self._ring_bytes -= len(self._ring.popleft().text)
        if self._name:
            self._write(self._name, chunk)
            if chunk.end_s > self._until_s:
                self._name = None

    def _write(self, name: str, chunk: Chunk) -> None:
        # One clock for the whole clip, even if the computer's was set meanwhile.
        by_s = self._clip_shift_s - chunk.shift_s
        self._put(name, partial(_restamped, chunk.text, by_s) if by_s else chunk.text)

    def alarm(self, time_s: float) -> str:
        """Start a clip, or lengthen the one under way. Returns its name."""
        if self._name is None or time_s > min(self._until_s, self._started_s + LONGEST_S):
            self._count += 1
            self._name, self._started_s, self._clip_shift_s = f"{CLIP}-{self._count:06d}.log", time_s, self._shift_s
            for chunk in self._ring:
                if chunk.end_s >= time_s - BEFORE_S:
                    self._write(self._name, chunk)
        self._until_s = time_s + AFTER_S
        return self._name
