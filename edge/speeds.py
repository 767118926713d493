"""Fitting a bundle to a table of decoded speeds, whose columns take the place of the car's frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..firmware_interface.dbc import Dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.logs.reader import NotALog
from ..firmware_interface.logs.signal_table import identifier, is_table_wheel, signal_name
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.units import kph_per_unit, unit_name
from ..firmware_interface.wheel_names import Wheels, own_name, wheel_candidates
from .bundle import Bundle
from .wheels.config import WheelConfig


def _column_of(table: Dbc, spec: SignalSpec) -> SignalSpec | None:
    """The one column that bears this signal's name, perhaps after that of its message."""
    for ending in (identifier(spec.name), own_name(spec)):
        found = [each for each in table.signals.values() if f"_{own_name(each)}".lower().endswith(f"_{ending}".lower())]
        exact = [each for each in found if own_name(each).lower() == ending.lower()]
        # A bare name such as FL ends the names of other quantities too.
        if len(found := exact or (found if len(ending) > 8 else [])) == 1:
            return found[0]
    return None


def _same_unit(column: SignalSpec, spec: SignalSpec) -> bool:
    return not column.unit or (unit_name(column.unit) or column.unit) == (unit_name(spec.unit) or spec.unit)


def _find_wheels(table: Dbc, option: Callable[[str], str]) -> Wheels:
    candidates = wheel_candidates(table)
    with_unit = [four for four in candidates if any(unit_name(spec.unit) for spec in four)]
    if len(candidates := with_unit or candidates) == 1:
        return candidates[0]
    remedy = f"name four with {option('wheels')}, from front left to rear right"
    if candidates:
        sets = " or ".join(" ".join(map(own_name, four)) for four in candidates[:4])
        raise CanwardenError(f"{table.path}: the wheel speeds may be {sets}; {remedy}")
    names = ", ".join(map(own_name, list(table.signals.values())[:12]))
    raise NotALog(
        f"{table.path}: it has no id and data, nor four wheel speeds among {names or 'its columns'}; {remedy}"
    )


def _factor(table: Dbc, wheels: Wheels, unit: str | None, usual: float | None, option: Callable[[str], str]) -> float:
    stated = {unit_name(spec.unit) or spec.unit for spec in wheels} - {""}
    if len(stated) > 1:
        raise CanwardenError(f"{table.path}: its wheels are in {' and '.join(sorted(stated))}; give all in one unit")
    if not unit and usual:
        return usual
    if (unit := unit or unit_name("".join(stated))) and (factor := kph_per_unit(unit, None)):
        return factor
    cause = "not that of a speed" if stated or unit else "not given"
    raise CanwardenError(
        f"{table.path}: the unit of {own_name(wheels[0])} is {cause}; "
        f"give {option('unit')} as km/h, mph, m/s, or the km/h in one unit"
    )


def check_fits_a_bus(bundle: Bundle) -> None:
    """A bundle that was made from a table waits for frames that no car sends."""
    if "wheels" in bundle.detectors and is_table_wheel(WheelConfig.from_json(bundle.section("wheels")).wheels[0].name):
        raise CanwardenError(
            f"{bundle.path}: it was made from decoded speeds, so it does not know the car's frames; "
            "make one with `canwarden init` from a log of the bus"
        )


def bundle_for_table(
    bundle: Bundle,
    table: Dbc,
    names: Sequence[str] | None,
    unit: str | None,
    notice: Callable[[str], object],
    option: Callable[[str], str] = "--{}".format,
) -> Bundle:
    """The bundle's wheel detector, reading the table's columns. `option` spells an option's name for messages."""
    config = WheelConfig.from_json(bundle.section("wheels"))
    # A column that is named after a wheel's offset from its axle holds only that offset.
    own = [None if spec.relative else _column_of(table, spec) for spec in config.wheels]
    if names:
        wheels = tuple(table.find(signal_name(str(name))) for name in names)
    else:
        wheels = tuple(filter(None, own)) if all(own) else _find_wheels(table, option)
    if len(set(wheels)) != 4 or len(wheels) != 4:
        raise CanwardenError(f"{option('wheels')} needs four different columns, from front left to rear right")
    # The bundle's own signals keep its factor, which calibration may have had to correct.
    as_calibrated = list(wheels) == own and all(map(_same_unit, wheels, config.wheels))
    factor = _factor(table, wheels, unit, config.kph_per_unit if as_calibrated else None, option)

    columns = {role: _column_of(table, signal.spec) for role, signal in config.context.items()}
    context = {
        role: replace(signal, spec=column)
        for role, signal in config.context.items()
        if (column := columns[role]) and _same_unit(column, signal.spec)
    }
    if missing := [own_name(signal.spec) for role, signal in config.context.items() if role not in context]:
        notice(f"{table.path}: it has no column {', '.join(missing)} in the bundle's unit; judging without")
    if others := sorted(bundle.detectors.keys() - {"wheels"}):
        notice(f"{table.path}: it holds decoded speeds, so the {' and '.join(others)} detector is not run")
    # A table may have been resampled, so its rate is learnt as it goes.
    config = replace(
        config, wheels=wheels, kph_per_unit=factor, period_s=None, faults=(None,) * 4, counters=(), context=context
    )
    return replace(bundle, detectors={"wheels": config.to_json()})
