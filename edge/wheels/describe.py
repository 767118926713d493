"""A car's wheel calibration in words, for `init` and `info`."""

from collections.abc import Iterator

from ...firmware_interface.frames import key_text
from ..detector import Entry
from .config import CORNERS, WHEELS, WheelConfig


def wheel_entries(config: WheelConfig) -> Iterator[Entry]:
    made = config.made if isinstance(config.made, dict) else {}
    for corner, spec in zip(CORNERS, config.wheels):
        yield corner, f"{spec.name} (id {key_text(spec.key)})"
    yield "unit", f"{made.get('unit', 'as in the DBC')}; one unit of the signal is {config.kph_per_unit:.5g} km/h"
    yield "rate", f"{1 / config.period_s:.1f} updates a second" if config.period_s else "not known"
    counters = (f"{each.spec.name} (+{each.step} modulo {each.modulus})" for each in config.counters)
    yield "counters", ", ".join(counters) or "none confirmed"
    yield "fault flags", ", ".join(spec.name for spec in config.faults if spec) or "none"
    for role, signal in config.context.items():
        yield role, f"{signal.spec.name} x {signal.gain:.4g} {round(signal.bias, 6):+.4g}"
    if not config.context:
        yield "context", "none; the wheels alone are used"
    yield "tyre ratios", ", ".join(f"{wheel} {ratio:.4f}" for wheel, ratio in zip(WHEELS, config.ratios))
    yield "wheelbase", f"{config.wheelbase_per_track:.2f} x the track"
    yield "driven axle", config.driven
    yield "locked axle", "none" if config.open_axles else "not ruled out"
    yield "recovery", config.recovery
    if made.get("reference"):
        yield "reference", f"{made['reference']}, late by {made.get('reference_lag_s')} s"
    if isinstance(made.get("fitted"), list):
        yield "fitted", f"{', '.join(map(str, made['fitted']))}; the rest are defaults" if made["fitted"] else "nothing"
