"""The page on which a user confirms the signals that were found with no DBC."""

from pathlib import Path

import numpy as np

from ...bench.reports.page import Banner, Lines, Section, Table, write_page
from ...firmware_interface.frames import key_text
from ..context import context_values
from ..wheel_bundle import Calibration, used_signals
from .car import FoundCar
from .sensors import ROLES, measures

POINTS = 3000
CORNERS = ("front left", "front right", "rear left", "rear right")
_TIME = "seconds of driving, with the logs joined"


def write_found_page(path: Path, found: FoundCar, car: Calibration) -> None:
    config, updates = car.config, car.clean.scaled(car.config.ratios)
    rows = slice(None, None, len(updates.times_s) // POINTS + 1)
    times_s = np.cumsum(updates.steps_s)[rows].round(2)

    def lines(title: str, unit: str, series: dict[str, np.ndarray], note: str) -> Lines:
        return Lines(title, _TIME, unit, {name: (times_s, own[rows].round(2)) for name, own in series.items()}, note)

    fields = [
        (spec.name, key_text(spec.key), spec.start_bit, spec.bits, spec.byte_order, spec.scale, spec.offset, spec.unit)
        for spec in used_signals(config)
    ]
    gaps_kph = updates.smooth_kph - updates.smooth_kph.mean(1, keepdims=True)
    sections: list[Section] = [
        Banner(
            "warn",
            "Found from the logs: check it against your drive",
            f"The unit comes from {found.unit}. The axles are told apart because {found.axles}. Left and right come "
            f"from {found.sides}; the logs cannot rule out a mirror image, which changes only the wheels' names.",
        ),
        lines(
            "Wheel speeds",
            "km/h",
            dict(zip(CORNERS, car.clean.kph.T)),
            "They should be zero where you stood, and reach the speeds that you drove.",
        ),
        lines(
            "Each wheel's lead over the mean",
            "km/h",
            dict(zip(CORNERS, gaps_kph.T)),
            "In a turn to the left, the right wheels lead. If you turned the other way, run init again with --mirror.",
        ),
    ]
    for role, signal in config.context.items():
        if role in ROLES:
            sensor = {signal.spec.name: context_values(signal.spec, car.raws, updates)}
            measure = "acceleration" if role == "brake" else role
            wheels = np.where(updates.speed_kph > 3, measures(updates)[measure] / ROLES[measure].per_unit, np.nan)
            note = "The brake should be on where the car slows hard." if role == "brake" else "The two should agree."
            series = {f"{measure}, from the wheels": wheels, **sensor}
            sections.append(lines(role.capitalize(), ROLES[measure].unit, series, note))
    header = ("signal", "id", "start bit", "bits", "byte order", "factor", "offset", "unit")
    write_page(path, "What init found", [*sections, Table("Signals", header, fields, "They are in wheels.dbc.")])
