"""`train signals --extend`: more clean logs for a trained detector, whose bundle holds the driving so far."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...edge.bundle import open_bundle
from ...edge.signals.config import MessageRate, SignalConfig
from ...edge.signals.scorer import open_feature_map
from ...firmware_interface.errors import CanwardenError
from .choice import Choice
from .data import DRIVING_FILE, MAX_HOURS, WEIGHTS_FILE, Driving, Logs, Ticks, read_driving
from .mixture import is_current
from .request import Prepared, configure
from .speed import read_with_speed


def _stretches(values: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.unique(starts)[1:]) if len(values) else []


def _is_repeat(new: np.ndarray, old: np.ndarray, config: SignalConfig) -> bool:
    """The same driving twice would be trained on and also held out. Ticks may fall a little otherwise each time."""
    length = min(len(new), len(old))
    return abs(len(new) - len(old)) <= 2 and bool(np.mean(abs(new[:length] - old[:length]) / config.spans) < 2e-3)


def _wider_rate(old: MessageRate, new: MessageRate) -> MessageRate:
    return replace(old, period_s=min(old.period_s, new.period_s), burst_frames=max(old.burst_frames, new.burst_frames))


def prepare_extension(path: Path, logs: Logs, source: str) -> Prepared:
    bundle = open_bundle(path)
    before = SignalConfig.from_json(bundle.section("signals"))
    stored = Ticks.unpack(bundle.file(DRIVING_FILE))
    choice = Choice(list(before.inputs), list(before.rules), before.ignition, before.ignition_on)
    if before.uses_speed:
        more = read_with_speed(logs, choice, bundle)
    else:
        more = read_driving(logs({spec.key for spec in before.signals}), choice, before.tick_s)
    if not len(more.ticks.values):
        raise CanwardenError(f"{source}: at no time are all the signals of {path} there; give logs of that car and bus")

    # Float32 has moved the stored values a little off their grid, which would pass for a finer resolution.
    scales, offsets = np.array([(spec.scale, spec.offset) for spec in before.inputs]).T
    values = np.rint((stored.values * before.spans + before.origins - offsets) / scales) * scales + offsets
    old = _stretches(values, stored.starts)
    new = [each for each in _stretches(*more.ticks) if not any(_is_repeat(each, known, before) for known in old)]
    # A model that reads other features is trained afresh, which is worth doing with no new driving.
    is_outdated = not before.is_paper and not is_current(open_feature_map(bundle))
    if not new and not is_outdated:
        raise CanwardenError(f"{source}: {path} has been trained on this driving already; give other logs")
    lengths = [len(each) for each in old + new]
    if sum(lengths) * before.tick_s > 3600 * MAX_HOURS:
        raise CanwardenError(f"{source}: with the driving in {path}, that is over {MAX_HOURS} hours; give fewer logs")

    driving = Driving(
        Ticks(np.concatenate(old + new), np.repeat(np.cumsum([0, *lengths[:-1]]), lengths).astype(np.int32)),
        tuple(map(max, before.timeouts_s, more.timeouts_s)),
        tuple(map(_wider_rate, before.rates, more.rates)),
    )
    config, ticks = configure(choice, driving, before.model["name"])
    config = replace(
        config,
        model={name: before.model[name] for name in ("name", "optimiser") if name in before.model},
        made=config.made | {name: value for name, value in before.made.items() if name == "false_alarms_per_hour"},
    )
    weights = b"" if is_outdated else bundle.file(WEIGHTS_FILE)
    return Prepared(config, ticks, bundle.car_keys, bundle.files.get("signals.dbc", b""), weights)
