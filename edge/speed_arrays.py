"""The Python API for decoded speeds: arrays or a DataFrame in, and the same out."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.logs.blocks import Block, Unreadable
from ..firmware_interface.logs.signal_table import Messages, SignalTable, named_column, row_frames, with_beats
from ..firmware_interface.logs.time_column import is_time_name, time_unit
from ..firmware_interface.wheel_names import own_name
from .bundle import SHIPPED_PATH, open_bundle
from .detector import Row, Sinks, ignore
from .engine import Engine
from .events import Event
from .rows import CSV_HEADER
from .speeds import bundle_for_table
from .wheels.config import ALL_FOUR, WHEELS

_NAME = Path("the table")
_ROWS_PER_BLOCK = 20_000
_SHARED_S = 0.05
_SPEED_COLUMNS = CSV_HEADER.strip().split(",")[6:]


def _columns(speeds: Any) -> dict[str, Any]:
    if isinstance(speeds, Mapping) or hasattr(speeds, "columns"):
        names = list(getattr(speeds, "columns", speeds))
        if len(set(map(str, names))) < len(names):
            raise CanwardenError(f"{_NAME}: two columns have the same name; drop one")
        return {str(name): speeds[name] for name in names}
    if (matrix := np.asarray(speeds)).dtype.names:
        return {name: matrix[name] for name in matrix.dtype.names}
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise CanwardenError(f"{_NAME}: its shape is {matrix.shape}; give a row for each time, of {', '.join(WHEELS)}")
    return dict(zip(WHEELS, matrix.T))


def _numbers(column: Any) -> np.ndarray | None:
    try:
        if hasattr(column, "isna"):  # pandas has missing values that numpy does not know
            return column.to_numpy(float, na_value=np.nan)
        return np.asarray(column, float)
    except (TypeError, ValueError):
        return None


def _seconds(name: str, column: Any, notice: Callable[[str], object]) -> np.ndarray:
    zoned = hasattr(getattr(column, "dtype", None), "tz")  # pandas' dates, which numpy would take as objects
    times = np.asarray(column, "datetime64[ns]" if zoned else None)
    if times.dtype.kind in "mM":
        times_s = (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    elif (ticks := _numbers(column)) is not None and ticks.ndim == 1:
        try:
            ticks_per_s, guess = time_unit(name, ticks[:400].tolist())
        except Unreadable as error:
            raise CanwardenError(f"{_NAME}: {error}") from error
        times_s = ticks / ticks_per_s
        if guess:
            notice(f"{_NAME}: {guess}")
    else:
        raise CanwardenError(f"{_NAME}: {name} holds text; give seconds, or dates as pandas.to_datetime makes them")
    if not np.isfinite(times_s).all():
        raise CanwardenError(f"{_NAME}: row {np.isfinite(times_s).argmin()} has no time; drop it")
    steps_s = np.diff(times_s)
    if np.count_nonzero(steps_s < 0) > 1 + len(steps_s) // 10:
        raise CanwardenError(f"{_NAME}: its rows are not in the order of time; sort them")
    if not len(times_s):
        raise CanwardenError(f"{_NAME}: it has no rows")
    if len(steps_s) and not ((steps_s > 0) & (steps_s < 0.25)).any():
        raise CanwardenError(f"{_NAME}: no two rows lie between 0 and 0.25 s apart; give a finer time, in seconds")
    return times_s


def _find_time(speeds: Any, columns: dict[str, Any], time: Any) -> tuple[str, Any]:
    if time is not None and not isinstance(time, str):
        return "time_s", time
    if name := time or next(filter(is_time_name, columns), None):
        if name not in columns:
            raise CanwardenError(f"{_NAME}: it has no column {name!r}; give `time` as a column's name, or as seconds")
        return name, columns.pop(name)
    index = getattr(speeds, "index", None)
    if index is not None and hasattr(index, "dtype") and (index.dtype.kind in "fmM" or is_time_name(str(index.name))):
        return str(index.name), index
    raise CanwardenError(f"{_NAME}: it has no time column; give `time` as a column's name, or as seconds")


def scan_speeds(
    speeds: Any,
    bundle: str | os.PathLike[str] | None = None,
    *,
    time: Any = None,
    wheels: Sequence[str] | None = None,
    unit: str | None = None,
    on_event: Callable[[Event], object] = ignore,
    on_notice: Callable[[str], object] = ignore,
    interpreter: str | None = None,
) -> Any:
    """Judge decoded wheel speeds as `scan` does, with a car's bundle or else with the defaults.

    `speeds` is a DataFrame, a mapping of names to arrays, or an array of [row, wheel]. The result has the columns of
    `scan --csv` and a row for each row given: a DataFrame with the same index, or else a dict of arrays.
    """
    columns = _columns(speeds)
    times_s = _seconds(*_find_time(speeds, columns, time), on_notice)
    numeric = {name: values for name, column in columns.items() if (values := _numbers(column)) is not None}
    for name, values in numeric.items():
        if values.shape != times_s.shape:
            raise CanwardenError(f"{_NAME}: {name} has the shape {values.shape} and the time {times_s.shape}")
    arrays, sources = list(numeric.values()), list[np.ndarray]()

    def read(messages: Messages) -> Iterator[Block]:
        for start in range(0, len(times_s), _ROWS_PER_BLOCK):
            part = slice(start, start + _ROWS_PER_BLOCK)
            block, rows = row_frames(messages, times_s[part], {at: each[part] for at, each in enumerate(arrays)})
            sources.append(rows + start)
            yield block

    present = ~np.isnan(np.array([values[:400] for values in arrays]).reshape(len(arrays), len(times_s[:400])).T)
    table = SignalTable(_NAME, with_beats(list(map(named_column, numeric)), present), read)
    opened = open_bundle(Path(bundle or SHIPPED_PATH))
    if bundle is None:  # the simulated car's signals say nothing of this table's unit
        section = opened.section("wheels")
        unnamed = [spec | {"name": f"_._{corner}"} for corner, spec in enumerate(section["wheels"])]
        opened = replace(opened, detectors={"wheels": section | {"wheels": unnamed, "context": {}}})
    fitted = bundle_for_table(opened, table.dbc, wheels, unit, on_notice, "`{}`".format)

    fresh: list[Row] = []
    # A table has no frames, so the ids that the engine would name are made up.
    sinks = Sinks(row=fresh.append, event=lambda event: on_event(event._replace(ids=())), notice=on_notice)
    engine = Engine(fitted, sinks, interpreter)
    states, masks = np.full(len(times_s), "stale", object), np.full(len(times_s), ALL_FOUR)
    kph, latest = np.full((len(times_s), len(_SPEED_COLUMNS)), np.nan), np.zeros(len(times_s), int)
    for block in table.blocks(engine.keys):
        judged = {}
        for row, *frame in zip(sources.pop().tolist(), *(column.tolist() for column in block[:3])):
            engine.feed(*frame)
            if fresh:  # after a gap there are two, of which the first marks the gap
                judged[row] = fresh[-1]
                fresh.clear()
        if rows := list(judged):
            _, states[rows], masks[rows], *figures = zip(*judged.values())
            kph[rows], latest[rows] = np.array(figures, float).T, rows
    engine.finish()

    # A row with speeds that made no update, as in a table at 1 kHz, shares the verdict just before it.
    latest = np.maximum.accumulate(latest)
    received = [arrays[table.names.index(own_name(spec))] for spec in engine.detectors["wheels"].specs]
    shares = ~np.isnan(received).all(0) & (abs(times_s - times_s[latest]) < _SHARED_S)
    for column in (states, masks, kph):
        column[shares] = column[latest[shares]]

    flags = {name: (masks >> wheel & 1).astype(bool) for wheel, name in enumerate(WHEELS)}
    result = {"time": times_s, "state": states.astype(str), **flags, **dict(zip(_SPEED_COLUMNS, kph.T))}
    if (pandas := sys.modules.get("pandas")) and isinstance(speeds, pandas.DataFrame):
        return pandas.DataFrame(result, index=speeds.index)
    return result
