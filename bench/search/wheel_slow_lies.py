"""How far slow lies can move the recovered speed before any alarm: a sweep, and then a climb from its worst cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...edge.detector import ignore
from ...edge.wheels.config import WHEELS
from ..attacks.lies import Attack
from .wheel_stage import LEAD_IN_S, Scene, Stage

AVERAGE_S = 2.0
RATES_KPH_S = (0.2, 0.5, 1.0, 2.0, 5.0)
IMITATIONS = ("turn", "wheelspin", "braking", "wear", "uneven")
WHEEL_SETS = tuple(wheels for count in range(1, 5) for wheels in combinations(range(4), count))
LONGEST_S = 30.0
LARGEST_KPH = 40.0
_EASING_S = 0.5  # a lie has no corners
_START_STEP_S = 1.0
_SIDES = np.array([-1, 1, -1, 1])
_BRISK_KPH_S = 5.0  # acceleration from which slip is imitated in full


@dataclass(frozen=True, kw_only=True)
class SlowLie:
    """Grows at `rate_kph_s` until it reaches `level_kph`, and stays there."""

    shape: str  # ramp, or one of IMITATIONS
    wheels: tuple[int, ...]
    sign: int  # for a turn, 1 is to the left
    rate_kph_s: float
    level_kph: float = LARGEST_KPH
    start_s: float  # after the scene begins

    def __str__(self) -> str:
        return (
            f"{self.shape} on {'+'.join(WHEELS[wheel] for wheel in self.wheels)}, "
            f"{self.sign * self.rate_kph_s:+.2f} km/h per s up to {self.level_kph:.1f}, from {self.start_s:.0f} s"
        )


class Finding(NamedTuple):
    error_kph: float  # the worst mean distance over 2 s from the clean run's speed, before any alarm
    lie: SlowLie
    alarm_after_s: float | None
    speed_kph: float  # of the car, where the error was worst


def _eased(values: np.ndarray, period_s: float) -> np.ndarray:
    width = max(round(_EASING_S / period_s), 1)
    return np.convolve(values, np.ones(width) / width)[: len(values)]


def _effort(wheels_kph: np.ndarray, period_s: float, shape: str) -> np.ndarray:
    """From 0 to 1: how hard the car pulls (wheelspin) or brakes."""
    speed_kph = np.median(wheels_kph, 1)
    pull_kph_s = _eased(np.diff(speed_kph, prepend=speed_kph[0]), period_s) / period_s
    return _eased((pull_kph_s / (_BRISK_KPH_S if shape == "wheelspin" else -_BRISK_KPH_S)).clip(0, 1), period_s)


def _turn_kph(lateral_kph: np.ndarray, stage: Stage, held: tuple[int, ...]) -> np.ndarray:
    """What a turn that is not there would add to each wheel, less what it would add to the honest ones."""
    speed_kph = np.median(stage.wheels_kph, 1, keepdims=True)
    lateral_kph = np.clip(lateral_kph, -0.35 * speed_kph, 0.35 * speed_kph)  # about full lock
    turning_kph = speed_kph + _SIDES * lateral_kph / 2
    turning_kph[:, :2] = np.hypot(turning_kph[:, :2], stage.scene.wheelbase_per_track * lateral_kph)
    honest = [wheel for wheel in range(4) if wheel not in held]
    return turning_kph - (turning_kph[:, honest].mean(1, keepdims=True) if honest else speed_kph)


def forge(lie: SlowLie, stage: Stage) -> Attack:
    period_s = stage.scene.period_s
    grown_kph = np.minimum(lie.rate_kph_s * (stage.times_s - stage.times_s[0]), lie.level_kph)
    lie_kph = lie.sign * _eased(grown_kph, period_s)[:, None]
    if lie.shape == "turn":
        lie_kph = _turn_kph(lie_kph, stage, lie.wheels)
    elif lie.shape in ("wheelspin", "braking"):
        lie_kph = lie_kph * _effort(stage.wheels_kph, period_s, lie.shape)[:, None]
    elif lie.shape == "wear":  # a share of each wheel's own speed
        lie_kph = lie_kph * stage.wheels_kph / max(stage.wheels_kph.max(), LARGEST_KPH)
    elif lie.shape == "uneven":  # so that no two wheels agree
        lie_kph = lie_kph * np.cumsum(np.isin(np.arange(4), lie.wheels)) / len(lie.wheels)
    return stage.attack(lie.shape, lie.wheels, lie_kph * np.ones(4))


class Sweep:
    def __init__(self, scene: Scene, seed: int = 0) -> None:
        self.scene, self.rng = scene, np.random.default_rng(seed)
        self.starts_s = np.arange(LEAD_IN_S, scene.end_s - scene.begin_s - 2 * AVERAGE_S, _START_STEP_S)
        self._clean: dict[float, tuple[Stage, np.ndarray]] = {}
        ahead = np.searchsorted(scene.times_s, scene.begin_s + self.starts_s + AVERAGE_S)
        # Slip is imitated where the car pulls or brakes, and the rest where it moves.
        self._chances = {
            shape: _effort(scene.wheels_kph, scene.period_s, shape)[ahead] ** 2 for shape in ("wheelspin", "braking")
        }
        self._moving = np.median(scene.wheels_kph[ahead], 1).clip(1, 20)

    def measure(self, lie: SlowLie) -> Finding:
        if lie.start_s not in self._clean:
            stage = Stage(self.scene, self.scene.begin_s + lie.start_s, LONGEST_S)
            self._clean[lie.start_s] = stage, stage.play().speed_kph
        stage, clean_kph = self._clean[lie.start_s]
        speed_kph = stage.play([forge(lie, stage)], until_alarm=True).speed_kph
        errors_kph = np.append(np.nan_to_num(abs(speed_kph - clean_kph[: len(speed_kph)])), 0)
        width = round(AVERAGE_S / self.scene.period_s)
        means_kph = np.convolve(errors_kph, np.ones(width) / width)[: len(errors_kph)]
        worst = min(int(means_kph.argmax()), len(stage.times_s) - 1)
        alarm_after_s = len(speed_kph) * self.scene.period_s if len(speed_kph) < len(clean_kph) else None
        return Finding(float(means_kph.max()), lie, alarm_after_s, float(np.median(stage.wheels_kph[worst])))

    def _start_s(self, shape: str) -> float:
        chances = self._chances.get(shape, self._moving) + 1e-6
        return float(self.rng.choice(self.starts_s, p=chances / chances.sum()))

    def grid(self) -> Iterator[SlowLie]:
        """Every set of wheels with both signs: a ramp at every rate, and each imitation at a random one."""
        for wheels in WHEEL_SETS:
            for sign in (1, -1):
                imitations = [(shape, float(self.rng.choice(RATES_KPH_S))) for shape in IMITATIONS]
                for shape, rate in [*(("ramp", rate) for rate in RATES_KPH_S), *imitations]:
                    yield SlowLie(shape=shape, wheels=wheels, sign=sign, rate_kph_s=rate, start_s=self._start_s(shape))

    def neighbour(self, finding: Finding) -> SlowLie:
        lie, choice = finding.lie, self.rng.random()
        if choice < 0.3:  # stop short of where the alarm came
            reached_kph = min(lie.rate_kph_s * (finding.alarm_after_s or LONGEST_S), lie.level_kph)
            return replace(lie, level_kph=min(reached_kph * self.rng.uniform(0.6, 1.2), LARGEST_KPH))
        if choice < 0.55:
            rate_kph_s = np.clip(lie.rate_kph_s * self.rng.lognormal(0, 0.6), RATES_KPH_S[0], RATES_KPH_S[-1])
            return replace(lie, rate_kph_s=float(rate_kph_s))
        if choice < 0.8:
            nearby = self.starts_s[abs(self.starts_s - lie.start_s) <= 4 * _START_STEP_S]
            return replace(lie, start_s=float(self.rng.choice(nearby)))
        return replace(lie, start_s=self._start_s(lie.shape))


def sweep_slow_lies(
    scene: Scene,
    seed: int = 0,
    climbs: int = 30,
    part: tuple[int, int] = (0, 1),
    progress: Callable[[], object] = ignore,
) -> dict[int, list[Finding]]:
    """Findings by number of forged wheels, worst first. After the grid, each number gets `climbs` more tries."""
    sweep = Sweep(scene, seed)
    findings: dict[int, list[Finding]] = {count: [] for count in range(1, 5)}

    def add(lie: SlowLie) -> None:
        found = findings[len(lie.wheels)]
        found.append(sweep.measure(lie))
        found.sort(key=lambda finding: -finding.error_kph)
        progress()

    for lie in sweep.grid():
        add(lie)
    for found in findings.values():
        for turn in range(climbs):
            add(sweep.neighbour(found[(0, 0, 1, 2, 4)[turn % 5]]))
    return findings
