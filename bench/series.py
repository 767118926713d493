"""Signals out of a stream of frames, as arrays."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ..firmware_interface.frames import Frame
from ..firmware_interface.signals import SignalSpec, carriers, compile_decoder

Series = tuple[np.ndarray, np.ndarray]  # (times_s, values)


def read_raw_series(frames: Iterable[Frame], specs: Iterable[SignalSpec]) -> dict[str, Series]:
    """Each signal's raw values, by name, in the frames' order. A signal that never came has empty arrays."""
    groups: dict[tuple, list[SignalSpec]] = defaultdict(list)  # the signals that come and go together
    for spec in specs:
        groups[spec.key, spec.message_bytes, spec.selectors].append(spec)
    columns = [(group, array("d"), array("d")) for group in groups.values()]
    readers = defaultdict(list)
    for group, times_s, raws in columns:
        reader = (compile_decoder(group), times_s.append, raws.extend)
        for key in carriers(group):
            readers[key].append(reader)
    for time_s, key, payload in frames:
        for decode, add_time, add_raws in readers.get(key, ()):
            if (decoded := decode(payload)) is not None:
                add_time(time_s)
                add_raws(decoded)
    return {
        spec.name: (np.asarray(times_s), np.asarray(raws)[column :: len(group)])
        for group, times_s, raws in columns
        for column, spec in enumerate(group)
    }


def to_values(spec: SignalSpec, raws: np.ndarray) -> np.ndarray:
    """Raw values in the DBC's unit, with NaN where the sensor says that it has no reading."""
    return np.where(np.isin(raws, spec.invalid_raws), np.nan, raws * spec.scale + spec.offset)


def read_series(frames: Iterable[Frame], specs: Iterable[SignalSpec]) -> dict[str, Series]:
    """Each signal's values in the DBC's unit, by name. Samples that the sensor marks as invalid are left out."""
    specs = list(specs)
    raw_series = read_raw_series(frames, specs)
    series = {}
    for spec in specs:
        times_s, raws = raw_series[spec.name]
        values = to_values(spec, raws)
        valid = ~np.isnan(values)
        series[spec.name] = (times_s[valid], values[valid])
    return series


def held(series: Series, at_s: np.ndarray) -> np.ndarray:
    """The latest value at each of these times, as a listener would know it. NaN before the first."""
    times_s, values = series
    return np.concatenate([[np.nan], values])[np.searchsorted(times_s, at_s, side="right")]
