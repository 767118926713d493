"""Trying many lies on short stretches of one clean drive, each as forged frames through a fresh engine."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks
from ...edge.engine import Engine
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.frames import Frame
from ..attacks.inject import inject, survey
from ..attacks.lies import Attack, wheel_targets
from ..attacks.run import only, run_engine
from ..series import held, read_series

LEAD_IN_S = 4.0  # of clean driving before each lie
MAX_FRAMES = 1_000_000  # are held in memory; a longer drive is cut short
_CHUNK_FRAMES = 64  # fed between looks at the alarm


class Outcome(NamedTuple):
    """What the engine said at each update of a stage, from the lie's first on."""

    alarm: np.ndarray
    masks: np.ndarray
    speed_kph: np.ndarray
    scores: np.ndarray  # [updates, 4]; zero unless they were asked for


class Scene:
    """The longest unbroken stretch of a clean drive."""

    def __init__(self, bundle: Bundle, frames: Iterable[Frame], interpreter: str | None = None) -> None:
        self.bundle, self.interpreter = only(bundle, "wheels"), interpreter
        config = WheelConfig.from_json(bundle.section("wheels"))
        self.wheelbase_per_track = config.wheelbase_per_track
        self.targets = wheel_targets(config)
        keys = Engine(self.bundle, Sinks(), interpreter).urgent_keys
        kept = list(islice((frame for frame in frames if frame[1] in keys), MAX_FRAMES))
        stretches = survey(kept, config.wheels).stretches
        self.begin_s, self.end_s = max(stretches, key=lambda ends: ends[1] - ends[0], default=(0.0, 0.0))
        clock_s = np.maximum.accumulate([time_s for time_s, _, _ in kept])
        first, last = np.searchsorted(clock_s, self.begin_s), np.searchsorted(clock_s, self.end_s, "right")
        self.frames, self.clock_s = kept[first:last], clock_s[first:last]
        series = read_series(self.frames, config.wheels)
        self.series = [(series[spec.name][0], series[spec.name][1] * config.kph_per_unit) for spec in config.wheels]
        self.times_s = run_engine(self.bundle, self.frames, interpreter=interpreter).times_s
        self.wheels_kph = np.nan_to_num(np.stack([held(wheel, self.times_s) for wheel in self.series], 1))
        self.period_s = (self.end_s - self.begin_s) / max(len(self.times_s) - 1, 1)


class Stage:
    """A span of a scene. A lie is an array [updates, 4] of km/h to add to the wheels."""

    def __init__(self, scene: Scene, start_s: float, length_s: float) -> None:
        self.scene = scene
        lead_in, first, last = np.searchsorted(scene.times_s, (start_s - LEAD_IN_S, start_s, start_s + length_s))
        self.times_s, self.wheels_kph = scene.times_s[first:last], scene.wheels_kph[first:last]
        self.lead_in_kph = scene.wheels_kph[lead_in:first]
        # The lie begins just after the update before its first, so that it covers both messages of a pair.
        self.start_s, self.end_s = round(float(scene.times_s[first - 1]) + 1e-6, 6), float(self.times_s[-1])
        ends = np.searchsorted(scene.clock_s, (scene.times_s[lead_in], self.end_s), "right")
        self._frames = scene.frames[ends[0] : ends[1]]
        # For each wheel, the update that each of its frames goes into.
        self._updates = [
            np.searchsorted(self.times_s, times_s[(times_s >= self.start_s) & (times_s <= self.end_s)])
            for times_s, _ in scene.series
        ]

    def attack(self, kind: str, wheels: Sequence[int], lie_kph: np.ndarray) -> Attack:
        return Attack(
            kind=kind,
            start_s=self.start_s,
            end_s=self.end_s,
            targets=tuple(self.scene.targets[wheel] for wheel in wheels),
            sizes=tuple(float(np.nan_to_num(lie_kph[:, wheel], posinf=0).mean()) for wheel in wheels),
            offsets=tuple(lie_kph[self._updates[wheel], wheel].tolist() for wheel in wheels),
        )

    def play(self, attacks: Sequence[Attack] = (), *, until_alarm: bool = False, scores: bool = False) -> Outcome:
        """The outcome, which with `until_alarm` ends before the first row that is in alarm."""
        rows: list[tuple[bool, int, float]] = []
        scored: list[Sequence[float]] = []
        latest: Sequence[float] = (0.0,) * 4

        def add_scores(_: float, __: str, values: Sequence[float]) -> None:
            nonlocal latest
            latest = tuple(values)

        def add_row(row: Row) -> None:
            if row[0] >= self.start_s and row[1] != "stale":
                rows.append((row[1] == "attack", row[2], math.nan if row[3] is None else row[3]))
                scored.append(latest)

        sinks = Sinks(row=add_row, scores=add_scores if scores else None)
        engine, frames = Engine(self.scene.bundle, sinks, self.scene.interpreter), inject(self._frames, attacks)
        while (chunk := list(islice(frames, _CHUNK_FRAMES))) and not (until_alarm and rows and rows[-1][0]):
            engine.feed_all(chunk)
        table = np.array(rows).reshape(-1, 3)
        count = int(np.append(table[:, 0], 1).argmax()) if until_alarm else len(table)
        alarm, masks, speed_kph = table[:count].T
        return Outcome(alarm > 0, masks.astype(int), speed_kph, np.array(scored[:count]).reshape(-1, 4))
