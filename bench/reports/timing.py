"""What a drive's timestamps say: one steady time axis, and the rate, gaps and losses of the updates."""

import numpy as np

# A step back, or a leap beyond this, is taken for the clock being set (or a car parked), and closed up on the axis.
LEAP_S = 3600.0
DISORDER_S = 0.5  # less far back than this is only frames out of order
CLOSED_UP_S = 1.0  # what a step takes up on the axis
STEPS_LISTED = 100
INTERVAL_EDGES_S = np.geomspace(1e-4, 10, 1001)


class Timeline:
    """Turns timestamps into seconds since the first, which never go back."""

    def __init__(self) -> None:
        self.first_s: float | None = None
        self.last_s = 0.0
        self.end_s = 0.0  # on the axis
        self.step_count = 0
        self.steps: list[tuple[float, float]] = []  # the first few: (place on the axis, size in seconds)
        self._axis_s = 0.0  # of `last_s`

    def place(self, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's place on the axis, and whether a step came just before it."""
        if self.first_s is None:
            self.first_s = self.last_s = float(times_s[0])
        intervals_s = np.diff(times_s, prepend=self.last_s)
        stepped = ~((intervals_s >= -DISORDER_S) & (intervals_s <= LEAP_S))
        axis_s = self._axis_s + np.cumsum(np.where(stepped, CLOSED_UP_S, intervals_s))
        self.last_s, self._axis_s = float(times_s[-1]), float(axis_s[-1])
        axis_s = np.maximum.accumulate(np.maximum(axis_s, self.end_s))
        self.end_s = float(axis_s[-1])
        self.step_count += int(stepped.sum())
        self.steps += zip(axis_s[stepped].tolist(), intervals_s[stepped].tolist())
        del self.steps[STEPS_LISTED:]
        return axis_s, stepped

    def locate(self, time_s: float) -> float:
        """The place of a time near the last one, which leaves the axis as it is."""
        ahead_s = time_s - self.last_s
        return self._axis_s + ahead_s if -self._axis_s <= ahead_s <= LEAP_S else self.end_s


class Quality:
    """Counts the intervals between updates in fine bins, from which the rate and the losses follow."""

    def __init__(self) -> None:
        self.updates = 0
        self.gaps = 0
        self.gaps_s = 0.0
        self.longest_gap_s = 0.0
        self._counts = np.zeros(len(INTERVAL_EDGES_S) + 1)
        self._sums_s = np.zeros_like(self._counts)
        self._last_s = np.nan  # of the last update
        self._stale_rows = 0  # since the last update

    def add(self, axis_s: np.ndarray, stale: np.ndarray, stepped: np.ndarray) -> None:
        self.gaps += int(stale.sum())
        stale_so_far = self._stale_rows + np.cumsum(stale)
        fresh = ~stale
        if not fresh.any():
            self._stale_rows = int(stale_so_far[-1])
            return
        intervals_s = np.diff(axis_s[fresh], prepend=self._last_s)
        across_gap = np.diff(stale_so_far[fresh], prepend=0) > 0
        known = ~stepped[fresh] & ~np.isnan(intervals_s)
        self.updates += len(intervals_s)
        self._last_s, self._stale_rows = axis_s[fresh][-1], int(stale_so_far[-1] - stale_so_far[fresh][-1])
        gaps_s, usual_s = intervals_s[known & across_gap], intervals_s[known & ~across_gap]
        self.gaps_s += float(gaps_s.sum())
        self.longest_gap_s = float(gaps_s.max(initial=self.longest_gap_s))
        bins = np.searchsorted(INTERVAL_EDGES_S, usual_s)
        self._counts += np.bincount(bins, minlength=len(self._counts))
        self._sums_s += np.bincount(bins, usual_s, len(self._counts))

    @property
    def watched_s(self) -> float:
        return float(self._sums_s.sum())

    @property
    def rate_hz(self) -> float | None:
        return float(self._counts.sum()) / self.watched_s if self.watched_s else None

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
        return max(0, round(self.watched_s / period_s - total))
