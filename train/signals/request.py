"""From the files and names that a user gave to data that is fit to train on. Quick: it loads no TensorFlow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bench.attacks.sources import log_source
from ...edge.signals.config import MAX_SIGNALS, SignalConfig
from ...edge.signals.features import LAGS, PAPER_LAGS, PAPER_TICK_S, TICK_S
from ...firmware_interface.dbc import Dbc, load_dbc
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.decoded_csv import decoded_signals, is_decoded_csv
from .choice import choose, ignition_candidates, survey
from .data import Ticks, read_driving

Notice = Callable[[str], object]
Logs = Callable[[Iterable[int]], Iterable[Iterable[Frame]]]  # from the wanted keys to each log's frames
LEAST_S = {"default": 30.0, "paper": 120.0}
ADVISED_S = 600.0
SMOOTHING = 0.25


class Prepared(NamedTuple):
    config: SignalConfig  # without thresholds
    ticks: Ticks  # in the model's units
    dbc: Dbc


def prepare(
    dbc: Dbc, logs: Logs, names: Sequence[str], model: str, notice: Notice, source: str = "the logs"
) -> Prepared:
    named, paper = list(dict.fromkeys(map(dbc.find, names))), model == "paper"
    if len(named) > MAX_SIGNALS:
        raise CanwardenError(f"--signals names {len(named)} signals and the limit is {MAX_SIGNALS}; name fewer")
    surveyed = list(dict.fromkeys([*(named or dbc.signals.values()), *ignition_candidates(dbc)]))
    found = survey(logs({spec.key for spec in surveyed}), surveyed)
    logged_s = max((times_s[-1] for times_s, _ in found.series.values() if len(times_s)), default=None)
    if logged_s is None:
        raise CanwardenError(f"{source}: no frame carries these signals of {dbc.path}; give logs of that car and bus")

    def require(seconds: float) -> None:
        if seconds < LEAST_S[model]:
            raise CanwardenError(
                f"{source}: too little data, {seconds:.1f} s with every signal present, and training needs "
                f"{LEAST_S[model]:.0f} s; record {ADVISED_S / 60:.0f} minutes or more of varied driving"
            )

    require(logged_s)
    choice = choose(dbc, named, found, notice, keep_counters=paper)
    if not choice.signals:
        cause = "none of the named signals is a measurement that moves" if named else "no signal predicts another"
        raise CanwardenError(f"{source}: {cause}; record the car driving, or choose others with --signals")
    if not named:
        notice(f"Proposed {len(choice.signals)} signals that move, and that others predict; --signals chooses others.")
    tick_s = PAPER_TICK_S if paper else TICK_S
    (values, starts), timeouts_s, rates = read_driving(logs({spec.key for spec in choice.signals}), choice, tick_s)
    require(seconds := len(values) * tick_s)
    warnings = []
    if seconds < ADVISED_S:
        warnings.append(
            f"trained on {seconds:.0f} s only, so driving of a kind that it has not seen can raise false alarms"
        )
    lows, highs = values.min(axis=0), values.max(axis=0)
    origins, spans = (values.mean(axis=0), values.std(axis=0)) if paper else (lows, highs - lows)
    spans = np.where(highs > lows, spans, [abs(spec.scale) for spec in choice.signals])
    config = SignalConfig(
        signals=tuple(choice.signals),
        origins=tuple(origins.tolist()),
        spans=tuple(spans.tolist()),
        seen=tuple(zip(lows.tolist(), highs.tolist())),
        timeouts_s=timeouts_s,
        rates=rates,
        tick_s=tick_s,
        lags=PAPER_LAGS if paper else LAGS,
        smoothing=1.0 if paper else SMOOTHING,
        rules=tuple(choice.rules),
        ignition=choice.ignition,
        ignition_on=choice.ignition_on,
        model={"name": model},
        made={"clean_seconds": round(seconds), "warnings": warnings},
    )
    return Prepared(config, Ticks(((values - origins) / spans).astype(np.float32), starts), dbc)


def prepare_files(
    dbc_path: Path | None, paths: Sequence[Path], names: Sequence[str], model: str, channel: str | None, notice: Notice
) -> Prepared:
    told: set[str] = set()

    def once(text: str) -> None:
        if text not in told:
            told.add(text)
            notice(text)

    def logs(keys: Iterable[int] | None) -> Iterator[Iterable[Frame]]:
        return (log_source(path, keys, channel, once).frames() for path in paths)

    if dbc_path:
        dbc = load_dbc(dbc_path, notice)
    elif all(path.is_file() and is_decoded_csv(path) for path in paths):
        dbc = decoded_signals(paths[0], next(logs(None)))
    else:
        raise CanwardenError(f"{paths[0]}: only a CSV file in SynCAN's layout needs no DBC; give the car's with --dbc")
    return prepare(dbc, logs, names, model, notice, ", ".join(map(str, paths[:3])))
