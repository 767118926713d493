"""From the files and names that a user gave to data that is fit to train on. Quick: it loads no TensorFlow."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bench.attacks.sources import log_source
from ...edge.bundle import Bundle
from ...edge.signals.config import MAX_SIGNALS, SPEED, SignalConfig
from ...edge.signals.features import LAGS, PAPER_LAGS, PAPER_TICK_S, TICK_S
from ...firmware_interface.dbc import Dbc, load_dbc
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.logs.decoded_csv import decoded_signals, is_decoded_csv
from .choice import Choice, choose, ignition_candidates, survey
from .data import ADVISED_S, Driving, Logs, Ticks, read_driving
from .speed import read_with_speed

Notice = Callable[[str], object]
LEAST_S = {"default": 30.0, "paper": 120.0}
EDGES_S = 0.5  # of a log go by before every message has come, and after the first has come for the last time
SMOOTHING = 0.25


class Prepared(NamedTuple):
    config: SignalConfig  # without thresholds
    ticks: Ticks  # in the model's units
    car_keys: Collection[int]
    dbc_text: bytes  # the watched signals as a DBC file, if they came from one
    weights: bytes = b""  # to go on from


def _require(seconds: float, model: str, source: str) -> None:
    if seconds < LEAST_S[model] - EDGES_S:
        raise CanwardenError(
            f"{source}: too little data, {seconds:.1f} s with every signal present, and training needs "
            f"{LEAST_S[model]:.0f} s; record {ADVISED_S / 60:.0f} minutes or more of varied driving"
        )


def configure(choice: Choice, driving: Driving, model: str) -> tuple[SignalConfig, Ticks]:
    """The manifest's section so far, and the ticks in the model's units."""
    (values, starts), paper = driving.ticks, model == "paper"
    tick_s, warnings = PAPER_TICK_S if paper else TICK_S, []
    if (seconds := len(values) * tick_s) < ADVISED_S:
        warnings.append(
            f"trained on {seconds:.0f} s only, so it must be cautious and misses smaller lies; "
            "add more clean logs with --extend"
        )
    lows, highs = values.min(axis=0), values.max(axis=0)
    origins, spans = (values.mean(axis=0), values.std(axis=0)) if paper else (lows, highs - lows)
    spans = np.where(highs > lows, spans, [abs(spec.scale) for spec in choice.signals])
    config = SignalConfig(
        signals=tuple(spec for spec in choice.signals if spec != SPEED),
        uses_speed=SPEED in choice.signals,
        origins=tuple(origins.tolist()),
        spans=tuple(spans.tolist()),
        seen=tuple(zip(lows.tolist(), highs.tolist())),
        timeouts_s=driving.timeouts_s,
        rates=driving.rates,
        tick_s=tick_s,
        lags=PAPER_LAGS if paper else LAGS,
        smoothing=1.0 if paper else SMOOTHING,
        rules=tuple(choice.rules),
        ignition=choice.ignition,
        ignition_on=choice.ignition_on,
        model={"name": model},
        made={"clean_seconds": round(seconds), "warnings": warnings},
    )
    return config, Ticks(((values - origins) / spans).astype(np.float32), starts)


def _read(logs: Logs, choice: Choice, model: str, beside: Bundle | None, notice: Notice) -> tuple[Choice, Driving]:
    """With the recovered speed as one more input, if a wheel detector gives one for nearly all of the driving."""
    tick_s = PAPER_TICK_S if model == "paper" else TICK_S
    plain = read_driving(logs({spec.key for spec in choice.signals}), choice, tick_s)
    if model != "paper" and beside and "wheels" in beside.detectors:
        wider = choice._replace(signals=[*choice.signals, SPEED])
        driving = read_with_speed(logs, wider, beside)
        speeds_kph = driving.ticks.values[:, -1]
        if len(speeds_kph) > 0.8 * len(plain.ticks.values) and np.ptp(speeds_kph) > 0:
            notice("The wheel detector's recovered speed is a trusted input.")
            return wider, driving
        notice("The wheel detector gives no changing speed in most of these logs, so its speed is not an input.")
    return choice, plain


def prepare(
    dbc: Dbc,
    logs: Logs,
    names: Sequence[str],
    model: str,
    notice: Notice,
    source: str = "the logs",
    beside: Bundle | None = None,
) -> Prepared:
    """`beside` holds the detectors that the new one will run with."""
    named = list(dict.fromkeys(map(dbc.find, names)))
    if len(named) > MAX_SIGNALS:
        raise CanwardenError(f"--signals names {len(named)} signals and the limit is {MAX_SIGNALS}; name fewer")
    surveyed = list(dict.fromkeys([*(named or dbc.signals.values()), *ignition_candidates(dbc)]))
    found = survey(logs({spec.key for spec in surveyed}), surveyed)
    logged_s = max((times_s[-1] for times_s, _ in found.series.values() if len(times_s)), default=None)
    if logged_s is None:
        raise CanwardenError(f"{source}: no frame carries these signals of {dbc.path}; give logs of that car and bus")
    _require(logged_s, model, source)
    choice = choose(dbc, named, found, notice, keep_counters=model == "paper")
    if not choice.signals:
        cause = "none of the named signals is a measurement that moves" if named else "no signal predicts another"
        raise CanwardenError(f"{source}: {cause}; record the car driving, or choose others with --signals")
    if not named:
        notice(f"Proposed {len(choice.signals)} signals that move, and that others predict; --signals chooses others.")
    choice, driving = _read(logs, choice, model, beside, notice)
    _require(len(driving.ticks.values) * (PAPER_TICK_S if model == "paper" else TICK_S), model, source)
    config, ticks = configure(choice, driving, model)
    return Prepared(config, ticks, dbc.keys, dbc.subset_text(config.names).encode() if dbc.messages else b"")


def open_logs(paths: Sequence[Path], channel: str | None, notice: Notice) -> Logs:
    """The logs are read more than once, and what is wrong with them is said once."""
    once = cache(notice)
    return lambda keys: (log_source(path, keys, channel, once).frames() for path in paths)


def prepare_files(
    dbc_path: Path | None,
    paths: Sequence[Path],
    names: Sequence[str],
    model: str,
    channel: str | None,
    notice: Notice,
    beside: Bundle | None = None,
) -> Prepared:
    logs = open_logs(paths, channel, notice)
    if dbc_path:
        dbc = load_dbc(dbc_path, notice)
    elif all(path.is_file() and is_decoded_csv(path) for path in paths):
        dbc = decoded_signals(paths[0], next(iter(logs(None))))
    else:
        raise CanwardenError(f"{paths[0]}: only a CSV file in SynCAN's layout needs no DBC; give the car's with --dbc")
    return prepare(dbc, logs, names, model, notice, ", ".join(map(str, paths[:3])), beside)
