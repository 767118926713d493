"""What `init` does: from logs, a DBC or both to a bundle with every detector that they allow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..edge.bundle import Bundle, check_destination, open_bundle, write_bundle
from ..edge.bus.config import BusConfig
from ..edge.bus.describe import bus_summary
from ..edge.detector import ignore
from ..edge.wheels.describe import wheel_entries
from ..firmware_interface.dbc import Dbc, load_dbcs
from ..firmware_interface.errors import CanwardenError, printable
from ..firmware_interface.files import claimed, refuse_overwriting_inputs
from ..firmware_interface.frames import key_text
from ..firmware_interface.logs.reader import read_log, table_dbc
from ..firmware_interface.logs.signal_table import signal_name
from ..firmware_interface.wheel_names import option_text
from . import trucks
from .bus.learner import BusLearner
from .bus.speeds import fit_speed_signals
from .describe import table
from .discover.car import FoundCar, find_car
from .discover.fields import quick_messages
from .discover.page import write_found_page
from .discover.scale import Ruler, Unsettled
from .discover.wheel_sets import wheel_sets
from .recording import MAX_S, Tap, read_recording
from .trial import run_trial
from .wheel_bundle import Calibration, open_model, write_wheel_bundle
from .witnesses import open_reference

PAGE = "found.html"
STANDING_KPH = 1.0
Notice = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `init`."""

    logs: Sequence[Path]
    out: Path
    dbc_paths: Sequence[Path] = ()
    wheels: Sequence[str] | None = None
    unit: str | None = None
    wheel_radius_m: float | None = None
    reference: str | None = None
    top_speed_kph: float | None = None
    mirror: bool = False
    recovery: str = "weighted"
    model: Path | None = None
    channel: str | None = None
    bus: bool = True
    force: bool = False


def _refuse_if_others_move(request: Request, car: Calibration) -> None:
    """Wheels that stand throughout are a parked car's, or bits that mean something else on this one."""
    if request.wheels or not request.logs or car.clean.top_kph > STANDING_KPH:
        return
    sign = "--top-speed says that the car drives" if request.top_speed_kph else None
    if not sign and all(path.is_file() for path in request.logs):  # a pipe gives its frames only once
        recording = read_recording(request.logs, None, request.channel, ignore, max_s=MAX_S)
        own = {spec.key for spec in car.config.wheels}
        moving = [one for one in wheel_sets(quick_messages(recording)) if one.fields[0].message.key not in own]
        sign = f"four fields of id {key_text(moving[0].fields[0].message.key)} move as wheels do" if moving else None
    if sign:
        raise CanwardenError(
            f"{car.dbc.path}: its wheel speeds stand still in the logs, but {sign}; leave out --dbc to find the wheels "
            f"from the logs, or insist with {option_text(car.config.wheels)}"
        )


def _from_dbc(request: Request, dbc: Dbc, tap: Tap | None, notice: Notice) -> Calibration:
    if request.mirror:
        raise CanwardenError("--mirror is for wheels that are found with no DBC; name the corners with --wheels")
    car = Calibration(
        dbc,
        request.logs,
        wheels=request.wheels,
        unit=request.unit,
        wheel_radius_m=request.wheel_radius_m,
        reference=request.reference,
        top_speed_kph=request.top_speed_kph,
        channel=request.channel,
        notice=notice,
        tap=tap,
    )
    _refuse_if_others_move(request, car)
    return car


def _ruler(request: Request) -> Ruler:
    if not request.logs:
        raise CanwardenError("give a log of clean driving, the car's DBC with --dbc, or both")
    if request.wheels or request.wheel_radius_m:
        raise CanwardenError("--wheels and --wheel-radius speak of a DBC's signals; give --dbc, or leave them out")
    try:
        kph_per_step = float(request.unit) if request.unit else None
    except ValueError:
        kph_per_step = 0.0
    if kph_per_step is not None and not 1e-4 < kph_per_step <= 1:
        raise CanwardenError("with no DBC, --unit is the km/h in one step of a wheel's field, such as 0.01")
    reference = open_reference(request.reference, None, request.logs) if request.reference else None
    return Ruler(kph_per_step=kph_per_step, reference=reference, top_speed_kph=request.top_speed_kph)


def _from_logs(request: Request, tap: Tap | None, notice: Notice) -> tuple[Calibration, FoundCar | None]:
    ruler = _ruler(request)
    recording = read_recording(request.logs, None, request.channel, notice, tap, MAX_S)
    found = None if trucks.sends_wheels(recording.frames_by_key) else find_car(recording, ruler, request.mirror)
    dbc = found.dbc if found else trucks.standard_dbc()
    try:
        car = Calibration(dbc, request.logs, reference=ruler.reference, notice=notice, recording=recording)
    except CanwardenError as error:
        if ruler.reference:
            raise
        cause = str(error).removeprefix(f"{dbc.path}: ").partition(";")[0]
        raise Unsettled(f"{cause}; give logs of one vehicle, with driving in each") from error
    made = {"dbc": None, "wheels": "found in the logs", "unit": f"from {found.unit}"} if found else {}
    car.config = replace(car.config, made=car.config.made | made)
    return car, found


def _bus_lines(bundle: Bundle) -> Iterator[str]:
    if "bus" in bundle.detectors:
        yield "Detector bus"
        yield table(list(bus_summary(BusConfig.from_json(bundle.section("bus")))))


def _wheel_lines(bundle: Bundle, car: Calibration, found: FoundCar | None) -> Iterator[str]:
    entries = list(wheel_entries(car.config))
    if found:
        entries += [("axles", found.axles), ("sides", f"by {found.sides}; a mirror image cannot be ruled out")]
    yield "Detector wheels"
    yield table(entries)
    if trial := run_trial(bundle, car.recording, car.clean):
        yield from trial.lines()
    else:
        yield "No trial attack was run: it needs a log with 5 s of unbroken, clean driving."
    if found:
        yield printable(f"Check what was found in {bundle.path / PAGE}. As a DBC, it is {bundle.path / 'wheels.dbc'}.")


def _write_page(request: Request, car: Calibration | None, found: FoundCar | None) -> None:
    page = request.out / PAGE
    if car and found:
        with claimed("init", [page], force=request.force):
            write_found_page(page, found, car)
    elif page.is_file():
        with suppress(CanwardenError), claimed("init", [page]):  # only our own, which shows an earlier bundle
            page.unlink()


def make_bundle(request: Request, notice: Notice) -> Iterator[str]:
    """Writes the bundle, and then gives the lines that describe it."""
    out = request.out
    check_destination(out, request.force)
    refuse_overwriting_inputs([out / "wheels.dbc", out / PAGE], [*request.dbc_paths, *request.logs])
    model = open_model(request.model)
    columns = table_dbc(request.logs[0]) if request.logs else None  # of decoded speeds, which show nothing of the bus
    learner = BusLearner() if request.bus and request.logs and not columns else None
    tap = learner.tap if learner else None
    car = found = doubt = None
    if columns:
        if request.dbc_paths:
            notice(f"{request.logs[0]}: it holds decoded signals, so --dbc is not used")
        names = request.wheels and list(map(signal_name, request.wheels))
        car = _from_dbc(replace(request, wheels=names), columns, None, notice)
    elif request.dbc_paths:
        car = _from_dbc(request, load_dbcs(request.dbc_paths, notice), tap, notice)
    else:
        try:
            car, found = _from_logs(request, tap, notice)
        except Unsettled as error:
            if not learner:
                raise CanwardenError(str(error)) from error
            doubt = str(error)
    sections: dict[str, Any] = {}
    if learner and car:
        speeds = fit_speed_signals(car.speeds, car.raws, car.clean.scaled(car.config.ratios))
        sections["bus"] = learner.section(None if found else car.dbc, speeds)
    elif learner:
        sections["bus"] = learner.section()
    heard = learner.keys if learner else ()
    if car:
        car.config = replace(car.config, recovery=request.recovery)
        bundle = write_wheel_bundle(
            out, car.config, car.dbc, model, force=request.force, others=sections, heard_keys=heard
        )
    else:
        bundle = write_bundle(out, sections, {}, heard, replace=request.force)
    _write_page(request, car, found)
    yield printable(f"Wrote {out}")
    yield from _bus_lines(bundle)
    yield from _wheel_lines(bundle, car, found) if car else [printable(f"No wheel detector: {doubt}.")]


def add_logs(request: Request, notice: Notice) -> Iterator[str]:
    """Teaches the bus detector of the bundle at `out` more clean logs. The other detectors stay as they are."""
    plain = Request(logs=request.logs, out=request.out, dbc_paths=request.dbc_paths, channel=request.channel)
    if not request.logs or replace(request, force=False) != plain:
        raise CanwardenError("--add takes logs, --out, and perhaps --dbc and --channel; for the rest, run init afresh")
    for path in filter(table_dbc, request.logs):
        raise CanwardenError(f"{path}: it holds decoded signals, and --add learns from frames; give a log of the bus")
    earlier = open_bundle(request.out)
    dbc = load_dbcs(request.dbc_paths, notice) if request.dbc_paths else None
    learner = BusLearner(earlier.detectors.get("bus"))
    for path in request.logs:
        learner.add_log(read_log(path, None, channel=request.channel, notice=notice))
    detectors, keys = earlier.detectors | {"bus": learner.section(dbc)}, earlier.car_keys | learner.keys
    budget_us = earlier.latency_budget_us
    bundle = write_bundle(request.out, detectors, earlier.files, keys, replace=True, latency_budget_us=budget_us)
    yield printable(f"Added {', '.join(path.name for path in request.logs)} to {request.out}")
    yield from _bus_lines(bundle)
