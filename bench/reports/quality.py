"""The rate and the losses of a drive's updates, from their timestamps."""

import numpy as np

INTERVAL_EDGES_S = np.geomspace(1e-4, 10, 1001)


class Quality:
    """Counts the intervals between updates in fine bins, from which the rate and the losses follow."""

    def __init__(self) -> None:
        self.updates = 0
        self._counts = np.zeros(len(INTERVAL_EDGES_S) + 1)
        self._sums_s = np.zeros_like(self._counts)
        self._last_s = np.nan

    def add(self, times_s: np.ndarray) -> None:
        """The times of rows, with NaN for a stale one, so that the interval across a gap does not count."""
        intervals_s = np.diff(times_s, prepend=self._last_s)
        self.updates += int(np.count_nonzero(~np.isnan(times_s)))
        self._last_s, usual_s = times_s[-1], intervals_s[~np.isnan(intervals_s)]
        bins = np.searchsorted(INTERVAL_EDGES_S, usual_s)
        self._counts += np.bincount(bins, minlength=len(self._counts))
        self._sums_s += np.bincount(bins, usual_s, len(self._counts))

    @property
    def rate_hz(self) -> float | None:
        return float(self._counts.sum() / self._sums_s.sum()) if self._sums_s.any() else None

    @property
    def lost(self) -> int | None:
        """Updates missing outside the gaps, or None where the timestamps are too uneven to tell."""
        total = self._counts.sum()
        means_s = self._sums_s / np.maximum(self._counts, 1)
        median_s = means_s[np.searchsorted(np.cumsum(self._counts), total / 2)]
        if not median_s:
            return None
        # Losses leave intervals of whole periods. A logger's jitter fills the space between them.
        periods = means_s / median_s
        whole = np.abs(periods - np.maximum(periods.round(), 1)) < 0.25
        if self._counts[whole].sum() < 0.9 * total:
            return None
        on_time = np.abs(periods - 1) < 0.5
        period_s = self._sums_s[on_time].sum() / self._counts[on_time].sum()
        # By totals, so that a late frame and the early one after it cancel.
        return max(0, round(self._sums_s.sum() / period_s - total))
