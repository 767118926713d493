"""`train wheels`: checks what was asked for, before TensorFlow loads, and writes the bundle."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bench.sim.drive import DBC_PATH
from ...calibrate.recording import read_recording
from ...calibrate.updates import GAP_S, wheel_updates
from ...calibrate.wheel_bundle import Calibration, used_signals
from ...calibrate.wheel_checks import forged_looking
from ...edge.bundle import DEFAULT_LATENCY_BUDGET_US, SHIPPED_PATH, Bundle, check_destination, open_bundle, write_bundle
from ...edge.self_check import Agreement, open_model
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import refuse_overwriting_inputs
from ..hardening import Recipe
from .data import DRIVE_UPDATES, Car, Clean

SHORTEST_STRETCH_S = 10.0


class TrainingRequest(NamedTuple):
    model: str  # default or paper
    cell: str
    search: int
    steps: int | None
    harden: bool
    seed: int


def _own_drives(config: WheelConfig, logs: Sequence[Path], notice: Callable[[str], object]) -> list[Clean]:
    """The unbroken stretches of clean driving in the logs."""
    recording = read_recording(logs, {spec.key for spec in config.wheels}, None, notice)
    updates = (
        wheel_updates(recording.raws(config.wheels), config.wheels).scaled(config.kph_per_unit).scaled(config.ratios)
    )
    updates = updates.where(~forged_looking(updates, config.wheelbase_per_track))
    breaks, drives = np.flatnonzero(np.diff(updates.times_s) > GAP_S) + 1, []
    for times_s, wheels_kph in zip(np.split(updates.times_s, breaks), np.split(abs(updates.kph), breaks)):
        if len(times_s) and times_s[-1] - times_s[0] >= SHORTEST_STRETCH_S:
            padded_kph = np.pad(wheels_kph, ((0, max(DRIVE_UPDATES - len(times_s), 0)), (0, 0)), "reflect")
            drives.append(Clean(padded_kph, float(np.diff(times_s).mean()), Car.of(config), 0.01))
    if not drives:
        raise CanwardenError(
            f"{logs[0]}: the logs hold no {SHORTEST_STRETCH_S:g} s of unbroken, clean driving; record a longer drive"
        )
    return drives


def _car(
    bundle_path: Path | None, dbc_path: Path | None, logs: Sequence[Path], notice: Callable[[str], object]
) -> Bundle:
    """The bundle that the new model goes into, in memory only."""
    if bundle_path:
        return open_bundle(bundle_path)
    car = Calibration(dbc_path or DBC_PATH, logs, notice=notice if dbc_path else None)
    files = {"wheels.dbc": car.dbc.subset_text(spec.name for spec in used_signals(car.config)).encode()}
    return Bundle(
        car.dbc.path, "", {"wheels": car.config.to_json()}, files, frozenset(car.dbc.keys), DEFAULT_LATENCY_BUDGET_US
    )


def train_bundle(
    out: Path,
    request: TrainingRequest,
    bundle_path: Path | None,
    dbc_path: Path | None,
    logs: Sequence[Path],
    checkpoints: Path | None,
    force: bool,
    notice: Callable[[str], object],
) -> Agreement:
    paper = request.model == "paper"
    if (bundle_path and dbc_path) or (logs and not (bundle_path or dbc_path)):
        raise CanwardenError("say which car the logs are from with one of --bundle and --dbc")
    if not paper and (request.search or request.cell != "rnn"):
        raise CanwardenError("--cell and --search are for the published model; add --model paper")
    if paper and logs:
        raise CanwardenError("the published model trains on its own manoeuvre; leave out --logs")
    check_destination(out, force)
    refuse_overwriting_inputs([out / "wheels.dbc"], [dbc_path, *logs])
    car = _car(bundle_path, dbc_path, logs, notice)
    own = _own_drives(WheelConfig.from_json(car.section("wheels")), logs, notice) if logs else []
    folder = checkpoints or out.resolve().with_name(f"{out.resolve().name}.checkpoints")

    from ..paper import wheels as paper_wheels
    from . import chain as wheel_chain

    folder.mkdir(parents=True, exist_ok=True)
    if paper:
        record, files = paper_wheels.train_paper(
            request.seed, request.cell, request.search, request.steps or 30, folder
        )
    else:
        start = (car if bundle_path else open_bundle(SHIPPED_PATH)) if logs else None
        recipe = Recipe(examples=48, seed=request.seed) if request.harden else None
        record, files = wheel_chain.train(request.seed, request.steps, recipe, folder, start, own)
    made = replace(car, path=out, files=car.files | files)
    _, agreement = open_model(made, "wheels", None, steps=None)
    detectors = car.detectors | {"wheels": car.section("wheels") | {"model": record}}
    write_bundle(out, detectors, made.files, car.car_keys, replace=force, latency_budget_us=car.latency_budget_us)
    if not checkpoints:
        for checkpoint in (*folder.glob("wheels-*.npz"), *folder.glob("paper-*.npz")):
            checkpoint.unlink()
        with suppress(OSError):  # the user keeps something else there
            folder.rmdir()
    return agreement
