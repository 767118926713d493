"""When a message comes: whether its rate is steady, how far it runs ahead, and for how long it stays away."""

from math import inf

import numpy as np

from ...edge.bus.config import MessageRule
from ...edge.bus.message import LATE_PERIODS
from ...edge.frame_checks import RATE_SLACK, most_ahead

LEAST_GAPS = 10
RUN_GAPS = 32
LEAST_FIT = 0.5  # the mean cosine of the gaps' phase: jitter of a fifth of the period
SHORTEST_PERIOD_S = 0.0005
LEAST_HZ = 25.0  # the limit for an id that is sent on change, however quiet it was
FAST_BURST, SLOW_BURST = 6.0, 20.0  # slow messages are often also sent on change, a few times over
SLOW_PERIOD_S = 0.15
LONGEST_GAP_S, LONGEST_GAP_PERIODS = 2.0, 8  # a message that stayed away for longer than both may stop
LOSSY_SHARE, LOSSY_MARGIN = 0.05, 4.0  # a logger that loses many frames will lose longer runs than it has yet


def _period_under_jitter_s(gaps_s: np.ndarray) -> float | None:
    """Jitter moves a frame and not those after it, so any run of frames takes the same time, give or take a few."""
    run = min(RUN_GAPS, len(gaps_s) // 2)
    times_s = np.concatenate([[0], gaps_s.cumsum()])
    least_s, usual_s, most_s = np.quantile(times_s[run:] - times_s[:-run], [0.03, 0.5, 0.9])
    period_s = usual_s / run
    in_batches = np.quantile(gaps_s, 0.3) < 0.2 * period_s and period_s < 0.05
    if in_batches:  # the jitter is then a whole batch
        seconds = np.bincount(times_s.astype(int))[:-1]
        return float(1 / seconds.mean()) if len(seconds) >= 5 and seconds.std() < 0.06 * seconds.mean() else None
    return float(period_s) if most_s - least_s < min(3, 0.2 * run) * period_s else None


def _period_under_losses_s(gaps_s: np.ndarray) -> float | None:
    """With lost frames, the gaps are whole numbers of one period."""
    shortest_s, sample_s = np.quantile(gaps_s, 0.05), gaps_s[:: len(gaps_s) // 500 + 1]
    if shortest_s < SHORTEST_PERIOD_S:
        return None
    trials_s = shortest_s * np.geomspace(0.95, 1.6, 100)
    periods = sample_s / trials_s[:, None]
    fits = np.where(periods < 4.5, np.cos(2 * np.pi * periods), 0).sum(1) / np.maximum((periods < 4.5).sum(1), 1)
    best = fits.argmax()
    return float(trials_s[best]) if fits[best] > LEAST_FIT and np.mean(periods[best] < 1.5) > 0.2 else None


def steady_period_s(gaps_s: np.ndarray) -> float | None:
    gaps_s = gaps_s[gaps_s < max(1.0, 10 * np.median(gaps_s))]  # a pause is no part of the rate
    if len(gaps_s) < LEAST_GAPS:
        return None
    period_s = _period_under_jitter_s(gaps_s) or _period_under_losses_s(gaps_s)
    return period_s if period_s and period_s >= SHORTEST_PERIOD_S else None


class IdTiming:
    """What the stretches of log so far say of one id."""

    def __init__(self, earlier: MessageRule | None) -> None:
        self.period_s, self.ahead, self.busiest_hz, self.longest_gap_s = inf, 0.0, 0.0, 0.0
        self._steady = self._unsteady = 0  # stretches
        self._unsteady_hz = 0.0
        self._earlier = earlier
        if earlier:
            self.period_s = earlier.period_s or inf
            self._steady, self._unsteady = (1, 0) if earlier.period_s else (0, 1 << 30)

    def add(self, times_s: np.ndarray, absences_s: np.ndarray) -> float | None:
        """Take a stretch, and give its period. `absences_s` are its gaps and ends while the bus was running."""
        gaps_s = np.diff(times_s)
        busiest_hz = int((np.searchsorted(times_s, times_s + 1) - np.arange(len(times_s))).max(initial=0))
        self.busiest_hz = max(self.busiest_hz, busiest_hz)
        period_s = steady_period_s(gaps_s) if len(gaps_s) >= LEAST_GAPS else None
        longest_s = float(absences_s.max(initial=0))
        if period_s:
            self._steady += 1
            self.period_s = min(self.period_s, period_s)
        else:
            self._unsteady += len(gaps_s) >= LEAST_GAPS
            self._unsteady_hz = max(self._unsteady_hz, busiest_hz)
        if self.period_s < inf and len(gaps_s):
            if gaps_s.min() * RATE_SLACK < self.period_s:
                self.ahead = max(self.ahead, most_ahead([self.period_s, *gaps_s.tolist()], self.period_s))
            if np.mean(gaps_s > LATE_PERIODS * self.period_s) > LOSSY_SHARE:
                longest_s *= LOSSY_MARGIN
        self.longest_gap_s = max(self.longest_gap_s, longest_s)
        return period_s

    def fields(self) -> dict[str, float | None]:
        """Those of a MessageRule. They are never tighter than the earlier rule's."""
        earlier = self._earlier or MessageRule(burst_frames=0, most_hz=LEAST_HZ, longest_gap_s=0)
        steady = self._steady >= max(self._unsteady, 1) and self._unsteady_hz <= RATE_SLACK / self.period_s + FAST_BURST
        fields: dict[str, float | None] = {"burst_frames": max(FAST_BURST, 1.5 * self.ahead + 3)}
        if steady:
            longest_s = max(self.longest_gap_s, inf if earlier.longest_gap_s is None else earlier.longest_gap_s)
            may_stop = self.longest_gap_s > max(LONGEST_GAP_S, LONGEST_GAP_PERIODS * self.period_s) or longest_s == inf
            fields["period_s"] = float(f"{self.period_s:.3g}")
            fields["longest_gap_s"] = None if may_stop else round(longest_s, 3)
        if not steady or self.period_s > SLOW_PERIOD_S or (self._earlier and earlier.most_hz):
            most_hz = max(3 * self.busiest_hz, earlier.most_hz or LEAST_HZ, 3 / self.period_s)
            fields["most_hz"] = round(most_hz) if earlier.period_s or earlier.most_hz else None
            fields["burst_frames"] = max(SLOW_BURST, self.busiest_hz)
        return fields | {"burst_frames": round(max(fields["burst_frames"] or 0, earlier.burst_frames), 1)}
