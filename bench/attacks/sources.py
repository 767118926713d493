"""Clean driving to attack, from a log or from the simulator, and the signals in it that a bundle guards."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...edge.bundle import SHIPPED_PATH, Bundle, open_bundle
from ...edge.detector import Sinks, ignore
from ...edge.engine import Engine
from ...edge.registry import gives_speed
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import read_log
from ...firmware_interface.signals import SignalSpec
from ..series import Series
from ..sim.drive import random_car, simulate_drive
from .inject import Survey, survey
from .lies import Target, signal_target, wheel_targets
from .run import only

Notice = Callable[[str], object]
DRIVE_S = 150.0  # simulated driving is made of trips no longer than this
_FRESH_SEEDS = 1 << 48  # far from the seeds that training draws


class Source(NamedTuple):
    """Driving that can be played again and again."""

    name: str
    frames: Callable[[], Iterable[Frame]]
    reference: Series | None = None  # the true speed in km/h


class _ToldOnce:
    def __init__(self, notice: Notice = ignore) -> None:
        self.notice, self.told = notice, set[str]()

    def __call__(self, text: str) -> None:
        if text not in self.told:
            self.told.add(text)
            self.notice(text)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _ToldOnce, ()  # another process reads the log only after this one has, and stays silent


def log_source(log: Path, keys: Iterable[int] | None, channel: str | None = None, notice: Notice = ignore) -> Source:
    """Warnings about the log are given once, however often it is read."""
    require_file(log)
    wanted = None if keys is None else frozenset(keys)
    return Source(str(log), partial(read_log, log, wanted, channel=channel, notice=_ToldOnce(notice)))


def simulated_sources(seconds: float, seed: int, scenario: str, random_cars: bool = False) -> Iterator[Source]:
    trips = math.ceil(seconds / DRIVE_S)
    for trip in range(trips):
        trip_seed = _FRESH_SEEDS + (seed << 24) + trip
        chassis, sensors = random_car(trip_seed) if random_cars else (None, None)
        drive = simulate_drive(trip_seed, seconds / trips, scenario, chassis, sensors and replace(sensors, split=False))
        yield Source(f"simulated trip {trip_seed}", list(drive.frames()).copy, (drive.times_s, drive.speed_kph))


def guarded_specs(bundle: Bundle, detector: str, interpreter: str | None = None) -> list[SignalSpec]:
    """The signals that one of a bundle's detectors guards."""
    return list(Engine(only(bundle, detector), Sinks(), interpreter).detectors[detector].specs)


def bundle_specs(
    bundle: Bundle, detector: str | None, names: Sequence[str]
) -> tuple[str, list[SignalSpec], WheelConfig | None]:
    """The detector that guards the named signals; those, or else all its own; and its settings, for wheels."""
    known = []
    for candidate in [detector] if detector else sorted(bundle.detectors, key=gives_speed, reverse=True):
        specs = guarded_specs(bundle, candidate)
        wheels = WheelConfig.from_json(bundle.section(candidate)) if gives_speed(candidate) else None
        known += [spec.name for spec in specs]
        matches = [[spec for spec in specs if name in (spec.name, spec.name.partition(".")[2])] for name in names]
        for name, found in zip(names, matches):
            if len(found) > 1:
                options = ", ".join(spec.name for spec in found)
                raise CanwardenError(f"{bundle.path}: {name} is in several messages; give one of {options}")
        if all(matches):
            return candidate, list(dict.fromkeys(found[0] for found in matches)) or specs, wheels
    nearest = dict.fromkeys(match for name in names for match in get_close_matches(name, known, cutoff=0.3))
    raise CanwardenError(
        f"{bundle.path}: no one detector in it guards {', '.join(names)}; "
        f"the nearest names are {', '.join(nearest or known)}"
    )


def find_targets(
    source: Source, specs: Sequence[SignalSpec], wheels: WheelConfig | None = None
) -> tuple[list[Target], Survey]:
    """Those of `specs` that the driving holds, as wheels if `wheels` is given."""
    found = survey(source.frames(), specs)
    if not found.seen:
        raise CanwardenError(f"{source.name}: it has no frame of {specs[0].name}; give a log of the same car and bus")
    if wheels:
        return [target for target in wheel_targets(wheels) if target.spec in specs], found
    return [signal_target(spec, *found.seen[spec.name]) for spec in specs if spec.name in found.seen], found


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
