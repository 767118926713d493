"""Places in a clean log where one signal is forged, and the INT8 model's scores on any version of that lie."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import Sinks
from ...edge.signals.config import SignalConfig
from ...edge.signals.scorer import SETTLING_TICKS, SignalScorer
from ...firmware_interface.frames import Frame
from ..attacks.lies import Attack, Target, signal_target, start_lie
from ..attacks.plan import LEAST_SHARE, plan_attacks
from ..attacks.run import only, run_engine
from ..scoring.score import TAIL_S
from ..series import Series, held, read_series

KINDS = ("noise", "plateau", "drift", "playback")
LONGEST_S = 4.0
_DRAWS = 30
_BEFORE_S = 1e-7  # a tick runs before a frame of the same time is taken in


class Scene:
    """A clean log, with the values that the engine held at each of its ticks."""

    def __init__(self, bundle: Bundle, frames: Sequence[Frame], interpreter: str | None = None) -> None:
        self.bundle, self.frames, self.interpreter = only(bundle, "signals"), frames, interpreter
        clean = run_engine(self.bundle, frames, interpreter=interpreter, scores=True)
        self.config = config = SignalConfig.from_json(bundle.section("signals"))
        self.past_ticks = max(config.lags) + 1 + SETTLING_TICKS
        self.scorer = SignalScorer(bundle, config, Sinks(), interpreter)
        times_s, margins = clean.scores["signals"][:2]
        # Labels cannot tell times that come twice apart, so the scene ends where the clock first steps back.
        rising = np.logical_and.accumulate(np.diff(times_s, prepend=-np.inf) > 0)
        self.times_s, self.alarmed = times_s[rising], margins[rising] > 0
        self.series: list[Series] = []
        for at_s, values in read_series(frames, config.signals).values():
            kept = at_s >= np.maximum.accumulate(at_s)
            self.series.append((at_s[kept], values[kept]))
        if config.uses_speed:
            kept = np.isfinite(clean.speed_kph) & (clean.times_s >= np.maximum.accumulate(clean.times_s))
            self.series.append((np.append(-np.inf, clean.times_s[kept]), np.append(0, abs(clean.speed_kph[kept]))))
        self.values = np.stack([held(each, self.times_s - _BEFORE_S) for each in self.series], axis=1)
        self.scales, self.offsets = np.array([(spec.scale, spec.offset) for spec in config.inputs]).T
        self.targets = [signal_target(spec, *seen) for spec, seen in zip(config.signals, config.seen)]

    def stages(self, signals: Sequence[int], count: int, seed: int, lying: bool) -> Iterator["Stage"]:
        """Up to `count`, each after a whole window of quiet, clean driving. Lies move a tenth of the range or more."""
        config, rng, past = self.config, random.Random(seed), self.past_ticks
        length = past + round((LONGEST_S + TAIL_S) / config.tick_s)
        slots = [
            first
            for first in range(0, len(self.times_s) - length, length)
            if self.times_s[first + length] - self.times_s[first] < (length + 1) * config.tick_s
            and not self.alarmed[first : first + length].any()
        ]
        for turn, first in enumerate(sorted(rng.sample(slots, min(count, len(slots))))):
            start_s = self.times_s[first + past - 1]
            for _ in range(_DRAWS):
                signal, kinds = rng.choice(signals), [KINDS[turn % len(KINDS)]]
                plan = plan_attacks(
                    [self.targets[signal]], kinds, 0, start_s + LONGEST_S, rng.getrandbits(32), first_s=start_s
                )
                stage = Stage(self, signal, plan[0], first + past, lying)
                if not lying or abs(stage.lie - stage.true).max() >= stage.least_lie:
                    yield stage
                    break


class Stage:
    """One episode. A version of the lie is the forged signal's value at each tick, in the DBC's unit."""

    def __init__(self, scene: Scene, signal: int, plain: Attack, first: int, lying: bool) -> None:
        self.scene, self.signal, self.plain = scene, signal, plain
        self.target: Target = plain.targets[0]
        self.span = self.target.seen[1] - self.target.seen[0]
        self.least_lie = LEAST_SHARE * self.span
        last = int(np.searchsorted(scene.times_s, plain.end_s))
        self.times_s = scene.times_s[first:last]
        self.past, self.values = scene.values[first - scene.past_ticks : first], scene.values[first:last]
        self.true = self.values[:, signal]
        self.lie = self._told() if lying else self.true
        self._snapshot: tuple | None = None

    def _told(self) -> np.ndarray:
        (times_s, values), target, forge = self.scene.series[self.signal], self.target, start_lie(self.plain, 0)
        heard = slice(*np.searchsorted(times_s, (self.plain.listens_from_s, self.plain.end_s)))
        told = [target.value(target.raw(forge(*pair) or 0.0)) for pair in zip(times_s[heard], values[heard])]
        lie = held((times_s[heard], np.array(told)), self.times_s - _BEFORE_S)
        return np.where(self._last_frames_s() >= self.plain.start_s, lie, self.true)

    def _last_frames_s(self) -> np.ndarray:
        times_s = self.scene.series[self.signal][0]
        return held((times_s, times_s), self.times_s - _BEFORE_S)

    def bounds(self, budget: float) -> tuple[np.ndarray, np.ndarray]:
        """Within the budget and the DBC's range. Where the plain lie is a tenth of the seen range, it stays one."""
        low, high = (
            np.maximum(self.lie - budget, self.target.limits[0]),
            np.minimum(self.lie + budget, self.target.limits[1]),
        )
        low = np.where(self.lie - self.true >= self.least_lie, np.maximum(low, self.true + self.least_lie), low)
        high = np.where(self.true - self.lie >= self.least_lie, np.minimum(high, self.true - self.least_lie), high)
        step = abs(self.target.spec.scale)
        down, up = (np.floor(np.maximum(room, 0) / step + 1e-6) * step for room in (self.lie - low, high - self.lie))
        return self.lie - down, self.lie + up

    def realisable(self, version: np.ndarray, bounds: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """On the signal's grid, and changing only at ticks that follow a new frame."""
        step, frames_s = abs(self.target.spec.scale), self._last_frames_s()
        shaping = np.rint((version.clip(*bounds) - self.lie) / step) * step * (frames_s >= self.plain.start_s)
        return self.lie + shaping[np.searchsorted(frames_s, frames_s)]

    def margins(self, version: np.ndarray) -> np.ndarray:
        """Each tick's scores less the thresholds, from the INT8 file."""
        scene, scorer = self.scene, self.scene.scorer
        if self._snapshot is None:
            self._snapshot = scorer.after((self.past - scene.offsets) / scene.scales)
        scorer.restore(self._snapshot)
        values = self.values.copy()
        values[:, self.signal] = version
        scores = [each.copy() for each in scorer.steps((values - scene.offsets) / scene.scales)]
        return np.array(scores) - scene.config.thresholds

    def attack(self, aim: str, version: np.ndarray) -> Attack:
        """The version as frames: each carries the error that the next tick is to see."""
        times_s = self.scene.series[self.signal][0]
        start_s, end_s = self.plain.start_s, round(float(self.times_s[-1]), 6)
        ticks = np.searchsorted(self.times_s - _BEFORE_S, times_s[(times_s >= start_s) & (times_s <= end_s)])
        offsets = (version - self.true).take(ticks, mode="clip").tolist()
        return replace(
            self.plain, kind=aim, end_s=end_s, sizes=(max(offsets, key=abs, default=0.0),), offsets=(offsets,)
        )
