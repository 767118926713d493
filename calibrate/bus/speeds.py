"""Which of the car's own speed signals follow the wheels closely enough to be held to them."""

from collections.abc import Iterable, Mapping

import numpy as np

from ...bench.series import Series, to_values
from ...edge.bus.config import SpeedSignal
from ...edge.bus.speeds import LAG_S, SHARE
from ...firmware_interface.signals import SignalSpec
from ..reference import speed_ratio
from ..updates import Updates, sampled

LEAST_TOLERANCE_KPH = 4.0
MOST_TOLERANCE_KPH = 10.0  # one that strays further is some other speed
LEAST_SPREAD_KPH = 5.0  # at one speed, a set speed or a limit also matches


def fit_speed_signals(specs: Iterable[SignalSpec], raws: Mapping[str, Series], updates: Updates) -> list[SpeedSignal]:
    """`updates` are the wheels in clean driving, in km/h."""
    if not len(updates.times_s) or np.ptp(updates.speed_kph) < LEAST_SPREAD_KPH:
        return []
    at_s, speeds = updates.times_s, []
    lags_s = np.linspace(0, LAG_S, 8)
    slowest, fastest = abs(updates.kph).min(1), abs(updates.kph).max(1)
    # NaN where the past is not known, which leaves those rows out.
    low = np.min([sampled((at_s, slowest), at_s - lag_s) for lag_s in lags_s], axis=0)
    high = np.max([sampled((at_s, fastest), at_s - lag_s) for lag_s in lags_s], axis=0)
    for spec in specs:
        times_s, raw = raws[spec.name]
        if not len(times_s):
            continue
        values = abs(sampled((times_s, to_values(spec, raw)), at_s, 1.0))
        # `speed_ratio` takes km/h, to leave out crawling. A signal in any linear unit is near enough for that.
        if not (ratio := speed_ratio(updates, values, min_seconds=2)):
            continue
        outside = np.maximum((1 - SHARE) * low - values / ratio, values / ratio - (1 + SHARE) * high)
        outside = outside[~np.isnan(outside)]
        if len(outside) and (tolerance := LEAST_TOLERANCE_KPH + 1.5 * max(outside.max(), 0)) <= MOST_TOLERANCE_KPH:
            speeds.append(
                SpeedSignal(spec=spec, kph_per_unit=round(1 / ratio, 6), tolerance_kph=round(float(tolerance), 1))
            )
    return speeds
