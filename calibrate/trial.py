"""Forging the user's own driving offline, so that a clean verdict later means something."""

from dataclasses import dataclass, replace

import numpy as np

from ..bench.attacks.inject import plan_attacks, wheel_targets
from ..bench.attacks.run import run_attacked, run_engine
from ..bench.scoring.score import Score, score, score_alarm
from ..edge.bundle import Bundle
from ..edge.wheels.config import WheelConfig
from .recording import Recording
from .updates import Updates
from .wheel_bundle import used_signals

KINDS = ("additive", "drift", "majority", "small", "zero", "gain", "all-four", "freeze", "random")
LENGTH_S = 60.0
MIN_LENGTH_S = 5.0
BREAK_S = 1.0


@dataclass(frozen=True)
class Trial:
    seconds: float
    unforged: Score
    forged: Score
    by_kind: dict[str, Score]

    def lines(self) -> list[str]:
        forged = self.forged
        kinds = ", ".join(f"{kind} {each.caught}/{each.attacks}" for kind, each in self.by_kind.items() if each.attacks)
        lines = [
            f"Trial on {self.seconds:.0f} s of your own driving, forged in memory only:",
            f"  caught {forged.caught} of {forged.attacks} attacks" + (f" ({kinds})" if kinds else ""),
        ]
        if forged.mean_delay_ms is not None and forged.moved_rms_kph is not None:
            lines.append(
                f"  the alarm took {forged.mean_delay_ms:.0f} ms on average, "
                f"and the attacks moved the speed by {forged.moved_rms_kph:.2f} km/h RMS"
            )
        return [*lines, f"  false alarms on the same driving, unforged: {self.unforged.false_alarms}"]


def _liveliest_span(clean: Updates) -> tuple[float, float]:
    """The unbroken span, of at most LENGTH_S, in which the car moves longest."""
    times_s = clean.times_s
    breaks = np.flatnonzero(np.diff(times_s, append=np.inf) > BREAK_S)
    firsts = np.arange(len(times_s))
    lasts = np.minimum(breaks[np.searchsorted(breaks, firsts)], np.searchsorted(times_s, times_s + LENGTH_S) - 1)
    worth = np.cumsum(0.01 + (clean.speed_kph > 5))
    first = int(np.argmax(worth[lasts] - worth))
    return float(times_s[first]), float(times_s[lasts[first]])


def run_trial(bundle: Bundle, recording: Recording, clean: Updates) -> Trial | None:
    """None if the recording has no clean stretch that is long enough."""
    begin_s, end_s = _liveliest_span(clean) if len(clean.times_s) else (0.0, 0.0)
    if end_s - begin_s < MIN_LENGTH_S:
        return None
    bundle = replace(bundle, detectors={"wheels": bundle.section("wheels")})
    config = WheelConfig.from_json(bundle.section("wheels"))
    times_s, keys, *_ = recording.columns
    used = np.isin(keys, [spec.key for spec in used_signals(config)])
    frames = recording.frames(used & (begin_s <= times_s) & (times_s <= end_s))
    attacks = plan_attacks(wheel_targets(config), KINDS, begin_s, end_s)
    unforged = run_engine(bundle, frames)
    run, truths = run_attacked(bundle, frames, attacks)
    by_kind = {
        kind: score_alarm(run.times_s, run.alarm, [truth for truth in truths if truth.label.kind == kind])
        for kind in KINDS
    }
    return Trial(end_s - begin_s, score(unforged), score(run, truths, clean=unforged), by_kind)
