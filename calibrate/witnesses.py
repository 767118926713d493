"""Other words on the car's speed, against which a DBC's wheels are held."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..bench.series import Series
from ..firmware_interface.dbc import Dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.units import LINEAR_KPH, unit_name
from ..firmware_interface.wheel_names import Wheels
from .geometry import fit_stagger
from .recording import Recording
from .reference import (
    MAX_BIAS_KPH,
    MIN_SECONDS,
    OBD,
    SpeedFit,
    aligned,
    file_kph,
    obd_kph,
    read_reference_csv,
    speed_line,
)
from .updates import Updates, sampled, signal_values, wheel_updates

TOP_SPEED = "--top-speed"


@dataclass(frozen=True)
class Reference:
    name: str
    series: Series | None  # None if it is a signal of the DBC


def open_reference(text: str, dbc: Dbc | None, logs: Sequence[Path]) -> Reference:
    if not logs:
        raise CanwardenError("--reference needs a log to compare with; give one, or leave the option out")
    path = Path(text)
    if not dbc or text not in dbc.signals and (path.exists() or path.name != text or path.suffix.lower() == ".csv"):
        return Reference(path.name, read_reference_csv(path))
    spec = dbc.find(text)
    if unit_name(spec.unit) not in LINEAR_KPH:
        raise CanwardenError(f"{dbc.path}: {spec.name} is not in km/h, mph or m/s; give --reference a speed that is")
    return Reference(spec.name, None)


def _signal_kph(spec: SignalSpec, recording: Recording) -> Series:
    times_s, values = signal_values(spec, recording.raws([spec]))
    return times_s, abs(values) * LINEAR_KPH[unit_name(spec.unit) or ""]


def top_speed(recording: Recording, wheels: Wheels) -> float:
    """In the wheels' own unit, and over the whole logs."""
    parts = recording.in_full({spec.key for spec in wheels})
    return max(wheel_updates(part.raws(wheels), wheels).top_kph for part in parts)


class Witnesses:
    """For each speed that rises and falls with the wheels, the line from the DBC's values to it.

    Those in `outside` owe nothing to the DBC, so they overrule it. Those in `own` are the car's figures as the DBC
    decodes them, so they can only show that it contradicts itself. In each, the best comes first.
    """

    def __init__(
        self,
        recording: Recording,
        dbc: Dbc,
        wheels: Wheels,
        updates: Updates,
        own_speeds: Sequence[SignalSpec],
        reference: Reference | None,
        top_speed_kph: float | None,
    ) -> None:
        self.outside: dict[str, SpeedFit] = {}
        self.own: dict[str, SpeedFit] = {}
        self.reference_kph: np.ndarray | None = None
        self.lag_s = 0.0
        self._driving: dict[str, np.ndarray] = {}
        self._updates = updates = updates.scaled(fit_stagger(updates))
        self._zero_is_seen = updates.seconds((abs(updates.kph) < abs(wheels[0].scale)).all(1)) > 0.5
        if not len(updates.kph):
            return
        if reference:
            self._hear_reference(reference, recording, dbc)
        if line := self._line(obd_kph(recording, updates)):
            self.outside[OBD] = line
        for spec in sorted(own_speeds, key=lambda spec: abs(spec.scale)):
            if spec.key in recording.frames_by_key:
                self._hear_own(spec.name, sampled(_signal_kph(spec, recording), updates.times_s))
        if top_speed_kph and not self.outside:
            zero = next((line.zero for line in self.own.values()), 0.0)
            if (top := top_speed(recording, wheels)) > zero:
                self.outside[TOP_SPEED] = SpeedFit(top_speed_kph / (top - zero), zero)

    def _line(self, kph: np.ndarray) -> SpeedFit | None:
        return speed_line(self._updates, kph, np.inf if self._zero_is_seen else MAX_BIAS_KPH)

    def _hear_reference(self, reference: Reference, recording: Recording, dbc: Dbc) -> None:
        updates = self._updates
        if reference.series is None:
            kph, self.lag_s = aligned(_signal_kph(dbc.signals[reference.name], recording), updates.times_s, updates)
            if np.isnan(kph).all():
                raise CanwardenError(f"--reference: {reference.name} is not in the logs; name a signal that is")
        else:
            kph, self.lag_s = file_kph(reference.series, recording, updates)
        self.reference_kph = kph
        if line := self._line(kph):
            self.outside[reference.name] = line
        elif updates.seconds(kph > 3) >= MIN_SECONDS:
            raise CanwardenError(
                f"--reference: {reference.name} does not rise and fall with the wheels of {dbc.path.name}; check that "
                "it is of this drive and on the logs' clock, and that the DBC is this car's"
            )

    def _hear_own(self, name: str, kph: np.ndarray) -> None:
        if line := self._line(kph):
            self.own[name] = line
            return
        driving = (kph > 15) & (kph < 250)
        # Other bits that a borrowed DBC reads as a speed stand still, or jump about.
        smooth = driving.any() and len(np.unique(kph[driving])) > 20 and np.mean(abs(np.diff(kph[driving])) > 3) < 0.01
        if smooth and self._updates.seconds(driving) > MIN_SECONDS:
            self._driving[name] = np.where(driving, kph, np.nan)

    def left_behind(self, updates: Updates) -> str | None:
        """A sign that the car drives while these wheels, in km/h, all but stand."""
        for name, kph in () if self.outside or self.own else self._driving.items():
            if np.nanmedian(abs(updates.speed_kph) / kph) < 0.2:
                return f"they stay near zero while {name} gives up to {np.nanmax(kph):.0f} km/h"
        return None
