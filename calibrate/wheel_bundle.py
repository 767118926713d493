"""From a DBC and clean logs to a car's WheelConfig, and to a bundle."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..edge.bundle import SHIPPED_PATH, Bundle, open_bundle, write_bundle
from ..edge.detector import ignore
from ..edge.wheels.config import WheelConfig
from ..firmware_interface.dbc import Dbc, load_dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import key_text
from ..firmware_interface.j1939 import as_heard
from ..firmware_interface.signals import SignalSpec, carriers
from ..firmware_interface.units import check_options
from ..firmware_interface.wheel_names import Wheels, choose_wheels, option_text, wheel_candidates
from . import geometry, wheel_checks
from .context import braking_rows, context_candidates, fit_context
from .corners import order_by_turns
from .mending import mend_offsets, mend_zero, with_patterns_invalid
from .recording import MAX_S, Recording, Tap, read_recording
from .reference import OBD_KEYS, speed_ratio
from .status_signals import find_counters, find_faults, fit_period_s, neighbours
from .trucks import standard_wheels, whole_speeds
from .updates import GAP_S, Raws, Updates, wheel_updates
from .weights import fit_weights
from .witnesses import Reference, Witnesses, open_reference

MAX_FORGED_SHARE = 0.1  # of the driving; beyond it the rest cannot be trusted either
MAX_TYRE_GAP = 0.05  # beyond what the axles' sizes explain; a space-saver is about 4% smaller


class Calibration:
    """Reads the files and fits `config`. The DBC, the recording and its clean rows stay at hand for later steps."""

    def __init__(
        self,
        dbc: Path | Dbc,
        logs: Sequence[Path] = (),
        *,
        wheels: Sequence[str] | None = None,
        unit: str | None = None,
        wheel_radius_m: float | None = None,
        reference: str | Reference | None = None,
        top_speed_kph: float | None = None,
        channel: str | None = None,
        notice: Callable[[str], object] | None = None,
        recording: Recording | None = None,  # of these logs, if they have been read already
        tap: Tap | None = None,
    ) -> None:
        check_options(unit, wheel_radius_m)
        self._notice = notice or ignore
        self._warnings: list[str] = []
        self._fitted: list[str] = []
        self._insisted = bool(wheels)
        self.dbc = load_dbc(dbc, notice) if isinstance(dbc, Path) else dbc
        self._offer(wheels)
        if not self._candidates:
            choose_wheels(self.dbc, [])  # says why, before any long work
        ruler = open_reference(reference, self.dbc, logs) if isinstance(reference, str) else reference
        self.recording = recording or read_recording(logs, self._keys(ruler), channel, self._notice, tap, MAX_S)
        if (heard := as_heard(self.dbc, self.recording.frames_by_key, self._notice)) is not self.dbc:
            self.dbc = heard
            self._offer(wheels)

        four = self._choose()
        four = mend_offsets(four, self._updates(four), self._warn)
        updates = self._updates(four)
        witnesses = Witnesses(self.recording, self.dbc, four, updates, self.speeds, ruler, top_speed_kph)
        four = mend_zero(self.dbc, four, witnesses, self._warn)
        factor, unit_origin = wheel_checks.settle_unit(self.dbc, four, unit, wheel_radius_m, witnesses, self._warn)
        updates = self._updates(four).scaled(factor)
        wheel_checks.refuse_implausible(self.dbc, four, updates, witnesses, self._insisted, self._warn)
        self.config = WheelConfig(wheels=four, kph_per_unit=factor)
        self._fit(updates, witnesses.reference_kph, bool(logs))
        made = {
            "dbc": self.dbc.path.name,
            "logs": [path.name for path in logs],
            "seconds": round(updates.seconds(), 1),
            "wheels": "named with --wheels" if wheels else "found in the DBC",
            "unit": unit_origin,
            "reference": ruler.name if ruler and "scale" in self._fitted else None,
            "reference_lag_s": round(witnesses.lag_s, 2) if "scale" in self._fitted else None,
            "fitted": self._fitted,
            "warnings": self._warnings,
        }
        self.config = replace(self.config, made=made)

    def _warn(self, text: str) -> None:
        self._warnings.append(text)
        self._notice(f"Warning: {text}")

    def _offer(self, names: Sequence[str] | None) -> None:
        """What the DBC's names suggest. Only the logs admit any of it."""
        standard = [] if names else standard_wheels(self.dbc)
        named = [_named_wheels(self.dbc, names)] if names else standard or wheel_candidates(self.dbc)
        self._ranked = bool(names or standard)
        self._candidates = [whole_speeds(four) for four in named]
        self._context = context_candidates(self.dbc)
        self.speeds = wheel_checks.speed_signals(self.dbc, named)  # the car's own figures

    def _keys(self, ruler: Reference | None) -> set[int]:
        specs = chain(*self._candidates, *self._context.values(), self.speeds)
        signal = [self.dbc.signals[ruler.name]] if ruler and ruler.series is None else []
        return {*OBD_KEYS, *carriers(chain(specs, signal))}

    @property
    def raws(self) -> Raws:
        return self.recording.raws(self.dbc.signals.values())

    def _updates(self, four: Wheels) -> Updates:
        return wheel_updates(self.recording.raws(four), four)

    def _choose(self) -> Wheels:
        """Of the candidates, the one that every log carries."""
        candidates = self._candidates
        for path, keys in self.recording.keys_by_log.items():
            wanted = ", ".join(sorted({f"{spec.name.split('.')[0]} ({key_text(spec.key)})" for spec in candidates[0]}))
            present = (four for four in candidates if all(spec.key in keys for spec in four))
            marked = (with_patterns_invalid(four, self.recording) for four in present)
            candidates = [four for four in marked if len(self._updates(four).kph)]
            if not candidates:
                raise CanwardenError(
                    f"{path}: it has no whole, valid frames of {wanted}; give this car's DBC and a log of the bus with "
                    "the wheel speeds, name others with --wheels, or leave out --dbc to find them from the logs"
                )
        return candidates[0] if self._ranked else choose_wheels(self.dbc, candidates)

    def _fit(self, updates: Updates, reference_kph: np.ndarray | None, logged: bool) -> None:
        updates = self._in_order(updates)
        self._stagger = geometry.fit_stagger(updates)
        clean = ~wheel_checks.forged_looking(updates.scaled(self._stagger), self.config.wheelbase_per_track)
        self.clean = updates.where(clean)
        self._fit_messages(updates, clean)
        if not logged:
            self._notice("No log was given, so the defaults are used. A few minutes of clean driving sharpen them.")
        elif updates.seconds(~clean) > max(2.5, MAX_FORGED_SHARE * updates.seconds(updates.kph.max(1) > 5)):
            self._warn(
                f"{updates.seconds(~clean):.0f} s of the {updates.seconds():.0f} s logged look attacked or faulty, "
                "so the defaults are kept; check the DBC, and run init again on clean driving"
            )
        else:
            self._fit_car(self._context, None if reference_kph is None else reference_kph[clean])

    def _in_order(self, updates: Updates) -> Updates:
        """Where tight turns show other corners than the DBC's names, the turns are right."""
        order = None if self._insisted else order_by_turns(updates)
        if order in (None, (0, 1, 2, 3)):
            return updates
        four = tuple(self.config.wheels[column] for column in order or ())
        self._warn(f"the turns contradict the DBC's names of the corners; using {option_text(four)}")
        self.config = replace(self.config, wheels=four)
        return Updates(updates.times_s, updates.kph[:, order])

    def _fit_messages(self, updates: Updates, clean: np.ndarray) -> None:
        wheels, raws = self.config.wheels, self.raws
        beside = neighbours(self.dbc, wheels)
        if len(updates.kph) >= 100 and np.median(np.diff(updates.times_s)) >= GAP_S:
            self._warn("the wheel speeds come under 4 times a second, too seldom to guard; record without thinning")
        self.config = replace(
            self.config,
            period_s=fit_period_s(updates.times_s, clean),
            counters=find_counters(beside, raws, self.clean),
            faults=find_faults(wheels, beside, raws, self.clean),
        )

    def _fit_tyres(self) -> tuple[float, ...]:
        if (stagger := self._stagger.max() / self._stagger.min() - 1) > 0:
            self._warn(
                f"the axles' tyres differ by {stagger:.1%}; the speed is taken half way, unless --reference says more"
            )
        ratios = geometry.fit_ratios(self.clean.scaled(self._stagger))
        if ratios is None:
            self._warn("the logs have too little straight, steady driving above 15 km/h; tyres are taken as equal")
        elif (gap := max(ratios) / min(ratios) - 1) > MAX_TYRE_GAP:
            self._warn(f"the wheels differ by {gap:.0%} on the straight, more than tyres do; they are taken as equal")
        else:
            if gap > 0.02:
                self._warn(f"the wheels differ by {gap:.1%} on the straight; if a spare is on, run init again later")
            self._fitted.append("tyre ratios")
            return tuple((self._stagger * ratios).tolist())
        return tuple(self._stagger.tolist())

    def _fit_proportions(self, updates: Updates) -> float:
        squared = geometry.fit_turning(updates)
        if geometry.sides_disagree(updates):
            self._warn("the axles turn opposite ways, so left and right may be swapped on one; check --wheels")
        elif squared is not None and squared < -0.5:
            self._warn("in turns the rear wheels outrun the front, so the axles may be swapped; check --wheels")
        elif squared is not None and 1 < squared < 16:
            self._fitted.append("wheelbase")
            return squared**0.5
        return self.config.wheelbase_per_track

    def _fit_car(self, candidates: dict[str, list[SignalSpec]], reference_kph: np.ndarray | None) -> None:
        slowest_kph = self.clean.kph.min(1)
        floor_kph = float(slowest_kph[slowest_kph > 0.05].min(initial=self.config.floor_kph))
        self.config = replace(self.config, floor_kph=round(floor_kph, 2))
        ratios = self._fit_tyres()
        updates = self.clean.scaled(ratios)
        proportion = self._fit_proportions(updates)
        driven = geometry.fit_driven(updates, proportion)
        if driven == "unknown":
            self._warn("the logs have too little firm acceleration to show the driven axle; weights suit any layout")
        else:
            self._fitted.append("driven axle")
        if reference_kph is not None:
            scale = speed_ratio(updates, reference_kph)
            if scale and abs(scale - 1) < 0.15:
                ratios, updates = tuple(ratio * scale for ratio in ratios), updates.scaled(scale)
                self._fitted.append("scale")
            else:
                self._warn("--reference is not used: it does not follow the wheels within 15% for 5 s of driving")
                reference_kph = None
        context = fit_context(candidates, self.raws, updates)
        braking = braking_rows(context, self.raws, updates)
        weights, phases = fit_weights(updates, proportion, driven, braking, reference_kph)
        self._fitted += [f"{phase} weights" for phase in phases]
        self.config = replace(
            self.config,
            ratios=ratios,
            wheelbase_per_track=proportion,
            driven=driven,
            open_axles=geometry.axles_are_open(updates),
            context=context,
            weights=weights,
        )


def _named_wheels(dbc: Dbc, names: Sequence[str]) -> Wheels:
    wheels = tuple(map(dbc.find, names))
    if len(set(wheels)) != 4:
        raise CanwardenError("--wheels needs four different signals: front left, front right, rear left, rear right")
    return wheels


def calibrate_wheels(dbc_path: Path, logs: Sequence[Path] = (), **options: Any) -> WheelConfig:
    """Find a car's wheel speeds and fit what the logs allow. The options are those of `Calibration`."""
    return Calibration(dbc_path, logs, **options).config


def used_signals(config: WheelConfig) -> list[SignalSpec]:
    extras = [entry.spec for entry in config.counters] + [entry.spec for entry in config.context.values()]
    return [*config.wheels, *filter(None, config.faults), *extras]


def open_model(path: Path | None) -> Bundle:
    """The bundle that lends its wheel model: the one at `path`, or the shipped one."""
    bundle = open_bundle(path or SHIPPED_PATH)
    bundle.section("wheels")  # refuses one that has none, before any long work
    return bundle


def write_wheel_bundle(
    out: Path,
    config: WheelConfig,
    dbc: Dbc,
    model: Bundle,
    *,
    force: bool = False,
    others: Mapping[str, Mapping[str, Any]] | None = None,
    heard_keys: Collection[int] = (),
) -> Bundle:
    """A bundle with this calibration, the wheel model that `model` holds, and the sections of `others`."""
    config = replace(config, model=model.section("wheels").get("model", config.model))
    files = {name: content for name, content in model.files.items() if name.startswith("wheels.")}
    files["wheels.dbc"] = dbc.subset_text(spec.name for spec in used_signals(config)).encode()
    detectors = {"wheels": config.to_json(), **(others or {})}
    keys = {*dbc.keys, *heard_keys}
    return write_bundle(out, detectors, files, keys, replace=force, latency_budget_us=model.latency_budget_us)
