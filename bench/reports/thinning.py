"""Keeping a drive of any length in a fixed number of rows, without losing a spike.

A block is an array with one column for each row of the drive, and these lines.
"""

import numpy as np

AXIS, UNTRUSTED, SPEED = 0, 1, 2
WHEEL_SPEEDS = slice(3, 7)  # and then the two ends of the range
LINES = 9

KEPT_ROWS = 60_000  # ten minutes at 100 Hz stay whole
DETAIL_ROWS = 60_000
DETAIL_MARGIN_S = 5.0
PART_ROWS = 8192  # searched at once, which takes ten times their own memory


def extremes(block: np.ndarray, bucket_s: float) -> np.ndarray:
    """The columns to keep so that each bucket of time still shows its ends, extremes, holes and doubts.

    Whole rows are kept, never a made-up mix, so wheels that agreed still agree in the plot.
    """
    count = block.shape[1]
    speeds, wheels = block[SPEED:], block[WHEEL_SPEEDS]
    # A small lie during hard braking is no wheel's extreme, but it is where they differ most.
    keys = np.vstack((speeds, -speeds, np.ptp(wheels, axis=0), np.isnan(block[SPEED]), block[UNTRUSTED]))
    starts = np.flatnonzero(np.diff(np.floor(block[AXIS] / bucket_s), prepend=-np.inf))
    sizes = np.diff(starts, append=count)
    peaks = np.repeat(np.fmax.reduceat(keys, starts, axis=1), sizes, axis=1)
    firsts = np.minimum.reduceat(np.where(keys == peaks, np.arange(count), count - 1), starts, axis=1)
    return np.unique(np.concatenate((firsts.ravel(), starts, starts + sizes - 1)))


def overview(block: np.ndarray, most_rows: int, bucket_s: float = 0.0) -> tuple[np.ndarray, float]:
    """The columns that fit in `most_rows`, and the bucket that it took: zero if they all fit."""
    columns = np.arange(block.shape[1])
    while len(columns) > most_rows:
        # Powers of two, so that each bucket is two earlier ones and their extremes hold its own.
        bucket_s = 2 * bucket_s or 2.0 ** np.ceil(np.log2(max(np.ptp(block[AXIS]) / most_rows, 1e-3)))
        parts = np.array_split(columns, len(columns) // PART_ROWS + 1)
        columns = np.concatenate([part[extremes(block[:, part], bucket_s)] for part in parts])
    return columns, bucket_s


class Thinned:
    """All of a drive thinned, and every row near a marked time. Both get coarser as they fill."""

    def __init__(self) -> None:
        self.bucket_s = 0.0
        self.margin_s = DETAIL_MARGIN_S
        self._kept = [np.empty((LINES, 0))]
        self._kept_rows = 0
        self._recent = np.empty((LINES, 0))  # a mark may yet fall near these
        self._detail = [np.empty((LINES, 0))]
        self._detail_rows = 0
        self._marks_s = np.array([np.inf])  # in order

    def mark(self, axis_s: float) -> None:
        self._marks_s = np.insert(self._marks_s, np.searchsorted(self._marks_s, axis_s), axis_s)

    def add(self, block: np.ndarray) -> None:
        self._add_thinned(block)
        self._add_detail(block)

    def _add_thinned(self, block: np.ndarray) -> None:
        self._kept.append(block[:, extremes(block, self.bucket_s)] if self.bucket_s else block)
        self._kept_rows += self._kept[-1].shape[1]
        if self._kept_rows > KEPT_ROWS:
            kept = np.hstack(self._kept)
            columns, self.bucket_s = overview(kept, KEPT_ROWS, self.bucket_s)
            self._kept, self._kept_rows = [kept[:, columns]], len(columns)

    def _add_detail(self, block: np.ndarray) -> None:
        recent = np.hstack((self._recent, block))
        settled = int(np.searchsorted(recent[AXIS], recent[AXIS, -1] - self.margin_s))
        settled = max(settled, recent.shape[1] - DETAIL_ROWS // 10)  # a stuck clock would settle nothing
        self._recent = recent[:, settled:]
        near = self._near_marks(recent[:, :settled])
        if near.size:
            self._detail.append(near)
            self._detail_rows += near.shape[1]
        while self._detail_rows > DETAIL_ROWS:
            self.margin_s *= 0.7  # the last event gets as much as the first
            near = self._near_marks(np.hstack(self._detail))
            if self.margin_s < 1e-3:  # rows that share one time stay near at any margin
                near = near[:, : DETAIL_ROWS // 2]
            self._detail, self._detail_rows = [near], near.shape[1]

    def _near_marks(self, block: np.ndarray) -> np.ndarray:
        following_s = self._marks_s[np.searchsorted(self._marks_s, block[AXIS] - self.margin_s)]
        return block[:, following_s <= block[AXIS] + self.margin_s]

    def block(self) -> np.ndarray:
        """What is kept, in order of time."""
        kept = np.hstack(self._kept)
        if not self.bucket_s:
            return kept
        detail = np.hstack((*self._detail, self._near_marks(self._recent)))
        merged = np.hstack((kept[:, ~np.isin(kept[AXIS], detail[AXIS])], detail))
        return merged[:, np.argsort(merged[AXIS], kind="stable")]
