"""Clean driving to attack, from a log or from the simulator."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple

from ...edge.bundle import SHIPPED_PATH, Bundle, open_bundle
from ...edge.detector import ignore
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import read_log
from ..series import Series
from ..sim.drive import random_car as draw_car
from ..sim.drive import simulate_drive

Notice = Callable[[str], object]
DRIVE_S = 150.0  # simulated driving is made of trips no longer than this
_FRESH_SEEDS = 1 << 48  # far from the seeds that training draws


class Source(NamedTuple):
    """Driving that can be played again and again."""

    name: str
    frames: Callable[[], Iterable[Frame]]
    reference: Series | None = None  # the true speed in km/h


Opener = Callable[[], Source]  # for the process that will read it


class _ToldOnce:
    def __init__(self, notice: Notice = ignore) -> None:
        self.notice, self.told = notice, set[str]()

    def __call__(self, text: str) -> None:
        if text not in self.told:
            self.told.add(text)
            self.notice(text)


def log_source(log: Path, keys: Iterable[int] | None, channel: str | None = None, notice: Notice = ignore) -> Source:
    """Warnings about the log are given once, however often it is read."""
    require_file(log)
    wanted = None if keys is None else frozenset(keys)
    return Source(str(log), partial(read_log, log, wanted, channel=channel, notice=_ToldOnce(notice)))


def _between(source: Source, from_s: float, until_s: float) -> Iterator[Frame]:
    frames = iter(source.frames())
    if (first := next(frames, None)) is None:
        return frames
    from_s, until_s = first[0] + from_s, first[0] + until_s
    frames = dropwhile(lambda frame: frame[0] < from_s, chain([first], frames))
    if (first := next(frames, None)) is None:
        raise CanwardenError(f"{source.name}: it ends before the part to be scored; give a smaller --skip")
    frames = chain([first], frames)
    return takewhile(lambda frame: frame[0] <= until_s, frames) if until_s < math.inf else frames


def part_of(source: Source, from_s: float, until_s: float) -> Source:
    """Both times count from its first frame."""
    return source._replace(frames=partial(_between, source, from_s, until_s))


def simulated_trip(number: int, seconds: float, scenario: str, random_car: bool) -> Source:
    seed = _FRESH_SEEDS + number
    chassis, sensors = draw_car(seed) if random_car else (None, None)
    drive = simulate_drive(seed, seconds, scenario, chassis, sensors and replace(sensors, split=False))
    return Source(f"simulated trip {seed}", list(drive.frames()).copy, (drive.times_s, drive.speed_kph))


def simulated_trips(seconds: float, seed: int, scenario: str, random_cars: bool = False) -> list[Opener]:
    trips = math.ceil(seconds / DRIVE_S)
    return [
        partial(simulated_trip, (seed << 24) + trip, seconds / trips, scenario, random_cars) for trip in range(trips)
    ]


def simulated_sources(seconds: float, seed: int, scenario: str, random_cars: bool = False) -> Iterator[Source]:
    return (trip() for trip in simulated_trips(seconds, seed, scenario, random_cars))


def require_file(log: Path) -> None:
    if log == Path("-") or (log.exists() and not (log.is_file() or log.is_dir())):
        raise CanwardenError(f"{log}: the log is read more than once, which a pipe cannot be; save it to a file first")


def with_wheel_settings(bundle: Bundle, **settings: object) -> Bundle:
    """The bundle with entries of its `wheels` section changed, in memory only."""
    return replace(bundle, detectors=bundle.detectors | {"wheels": bundle.section("wheels") | settings})


def on_simulated_car(bundle: Bundle, calibrated: bool = True) -> Bundle:
    """A bundle that reads the simulator's frames: this one, or else its wheel model on the simulated car.

    Unless `calibrated`, it knows no more of the car than `init` does with no log.
    """
    section, simulated = bundle.section("wheels"), open_bundle(SHIPPED_PATH).section("wheels")
    if calibrated and section.get("wheels") == simulated["wheels"]:
        return bundle
    if not calibrated:
        config = WheelConfig.from_json(simulated)
        simulated = WheelConfig(wheels=config.wheels, kph_per_unit=config.kph_per_unit).to_json()
    kept = {name: section[name] for name in ("model", "recovery") if name in section}
    return replace(bundle, detectors={"wheels": simulated | kept})
