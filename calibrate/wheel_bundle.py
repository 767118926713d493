"""From a DBC and clean logs to a car's WheelConfig, and to a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..bench.series import Series, to_values
from ..edge.bundle import SHIPPED_PATH, Bundle, open_bundle, write_bundle
from ..edge.detector import ignore
from ..edge.wheels.config import WheelConfig
from ..firmware_interface.dbc import Dbc, load_dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import key_text
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.units import LINEAR_KPH, check_options, unit_name
from ..firmware_interface.wheel_names import Wheels, choose_wheels, wheel_candidates
from . import geometry, wheel_checks
from .context import braking_rows, context_candidates, fit_context
from .recording import GAP_S, Updates, read_recording, wheel_updates
from .reference import aligned, read_reference_csv, speed_ratio
from .status_signals import find_counters, find_faults, neighbours
from .weights import fit_weights

MAX_FORGED_SHARE = 0.1  # of the driving; beyond it the rest cannot be trusted either
MAX_TYRE_GAP = 0.05  # a space-saver is about 4% smaller


class Calibration:
    """Reads the files and fits `config`. The DBC, the recording and its clean rows stay at hand for later steps."""

    def __init__(
        self,
        dbc_path: Path,
        logs: Sequence[Path] = (),
        *,
        wheels: Sequence[str] | None = None,
        unit: str | None = None,
        wheel_radius_m: float | None = None,
        reference: str | None = None,
        channel: str | None = None,
        notice: Callable[[str], object] | None = None,
    ) -> None:
        check_options(unit, wheel_radius_m)
        self._notice = notice or ignore
        self._warnings: list[str] = []
        self._fitted: list[str] = []
        self.dbc = dbc = load_dbc(dbc_path, notice)
        ruler = _open_reference(dbc, reference, logs) if reference else None
        candidates = [_named_wheels(dbc, wheels)] if wheels else wheel_candidates(dbc)
        context, speeds = context_candidates(dbc), wheel_checks.speed_signals(dbc, candidates)
        specs = [spec for four in candidates for spec in (*four, *neighbours(dbc, four))]
        specs += [spec for role in context.values() for spec in role] + speeds
        specs += [ruler] if isinstance(ruler, SignalSpec) else []
        keys = {spec.key for spec in specs}
        self.recording = read_recording(logs if candidates else (), keys, channel, self._notice)
        self._raws = self.recording.raws(specs)

        candidates = self._present(candidates)
        four = candidates[0] if wheels else choose_wheels(dbc, candidates)
        four = wheel_checks.mend_offsets(four, wheel_updates(self._raws, four), self._warn)
        updates = wheel_updates(self._raws, four)
        reference_kph, lag_s = self._reference_kph(ruler, updates)
        measured = wheel_checks.measured_factors(speeds, self._raws, updates)
        if reference and reference_kph is not None and (ratio := speed_ratio(updates, reference_kph)):
            measured = {Path(reference).name: ratio} | measured
        factor, unit_origin = wheel_checks.settle_unit(dbc, four, unit, wheel_radius_m, measured, self._warn)
        updates = updates.scaled(factor)
        wheel_checks.refuse_implausible(dbc, four, updates, bool(wheels), self._warn)

        self.config = WheelConfig(wheels=four, kph_per_unit=factor)
        clean = ~wheel_checks.forged_looking(updates, self.config.wheelbase_per_track)
        self.clean = updates.where(clean)
        self._fit_messages(updates, clean)
        if not logs:
            self._notice("No log was given, so the defaults are used. A few minutes of clean driving sharpen them.")
        elif updates.seconds(~clean) > max(2.5, MAX_FORGED_SHARE * updates.seconds(updates.kph.max(1) > 5)):
            self._warn(
                f"{updates.seconds(~clean):.0f} s of the {updates.seconds():.0f} s logged look attacked or faulty, "
                "so the defaults are kept; check the DBC, and run init again on clean driving"
            )
        else:
            self._fit_car(context, None if reference_kph is None else reference_kph[clean])
        made = {
            "dbc": dbc_path.name,
            "logs": [path.name for path in logs],
            "seconds": round(updates.seconds(), 1),
            "wheels": "named with --wheels" if wheels else "found in the DBC",
            "unit": unit_origin,
            "reference": Path(reference or "").name if "scale" in self._fitted else None,
            "reference_lag_s": round(lag_s, 2) if "scale" in self._fitted else None,
            "fitted": self._fitted,
            "warnings": self._warnings,
        }
        self.config = replace(self.config, made=made)

    def _warn(self, text: str) -> None:
        self._warnings.append(text)
        self._notice(f"Warning: {text}")

    def _present(self, candidates: list[Wheels]) -> list[Wheels]:
        """The candidates that every log carries."""
        for path, keys in self.recording.keys_by_log.items():
            wanted = ", ".join(sorted({f"{spec.name.split('.')[0]} ({key_text(spec.key)})" for spec in candidates[0]}))
            candidates = [four for four in candidates if all(spec.key in keys for spec in four)]
            candidates = [four for four in candidates if len(wheel_updates(self._raws, four).kph)]
            if not candidates:
                raise CanwardenError(
                    f"{path}: it has no whole, valid frames of {wanted}; "
                    "give this car's DBC and a log of the bus with the wheel speeds, or name others with --wheels"
                )
        return candidates

    def _reference_kph(self, ruler: SignalSpec | Series | None, updates: Updates) -> tuple[np.ndarray | None, float]:
        if ruler is None:
            return None, 0.0
        if isinstance(ruler, SignalSpec):
            times_s, raws = self._raws[ruler.name]
            kph = abs(to_values(ruler, raws)) * LINEAR_KPH[unit_name(ruler.unit) or ""]
            reference_kph, lag_s = aligned((times_s, kph), updates.times_s, updates)
            remedy = f"{ruler.name} is not in the logs; name a signal that is"
        else:
            at_s = self.recording.log_times_s(updates.times_s)
            reference_kph, lag_s = aligned(ruler, at_s, updates)
            remedy = (
                f"its times run from {ruler[0][0]:.0f} to {ruler[0][-1]:.0f} and the logs' from {at_s.min():.0f} to "
                f"{at_s.max():.0f}; give seconds on the logs' clock, with a speed at least every 1.5 s"
            )
        if np.isnan(reference_kph).all():
            raise CanwardenError(f"--reference: {remedy}")
        return reference_kph, lag_s

    def _fit_messages(self, updates: Updates, clean: np.ndarray) -> None:
        wheels = self.config.wheels
        beside = neighbours(self.dbc, wheels)
        steps_s = np.diff(updates.times_s)[clean[1:] & clean[:-1]]
        steps_s = steps_s[steps_s < GAP_S]
        timed = len(steps_s) >= 50 and steps_s.mean() > 0.001
        if len(updates.kph) >= 100 and np.median(np.diff(updates.times_s)) >= GAP_S:
            self._warn("the wheel speeds come under 4 times a second, too seldom to guard; record without thinning")
        self.config = replace(
            self.config,
            period_s=float(steps_s.mean()) if timed else None,
            counters=find_counters(beside, self._raws, self.clean),
            faults=find_faults(wheels, beside, self._raws, self.clean),
        )

    def _fit_tyres(self) -> tuple[float, ...]:
        ratios = geometry.fit_ratios(self.clean)
        if ratios is None:
            self._warn("the logs have too little straight, steady driving above 15 km/h; tyres are taken as equal")
        elif (gap := max(ratios) / min(ratios) - 1) > MAX_TYRE_GAP:
            self._warn(f"the wheels differ by {gap:.0%} on the straight, more than tyres do; they are taken as equal")
        else:
            if gap > 0.02:
                self._warn(f"the wheels differ by {gap:.1%} on the straight; if a spare is on, run init again later")
            self._fitted.append("tyre ratios")
            return ratios
        return self.config.ratios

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
        context = fit_context(candidates, self._raws, updates)
        braking = braking_rows(context, self._raws, updates)
        weights, phases = fit_weights(updates, proportion, driven, braking, reference_kph)
        self._fitted += [f"{phase} weights" for phase in phases]
        self.config = replace(
            self.config, ratios=ratios, wheelbase_per_track=proportion, driven=driven, context=context, weights=weights
        )


def _named_wheels(dbc: Dbc, names: Sequence[str]) -> Wheels:
    wheels = tuple(map(dbc.find, names))
    if len(set(wheels)) != 4:
        raise CanwardenError("--wheels needs four different signals: front left, front right, rear left, rear right")
    return wheels


def _open_reference(dbc: Dbc, reference: str, logs: Sequence[Path]) -> SignalSpec | Series:
    if not logs:
        raise CanwardenError("--reference needs a log to compare with; give one, or leave the option out")
    path = Path(reference)
    if reference not in dbc.signals and (path.exists() or path.name != reference or path.suffix.lower() == ".csv"):
        return read_reference_csv(path)
    spec = dbc.find(reference)
    if unit_name(spec.unit) not in LINEAR_KPH:
        raise CanwardenError(f"{dbc.path}: {spec.name} is not in km/h, mph or m/s; give --reference a speed that is")
    return spec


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


def write_wheel_bundle(out: Path, config: WheelConfig, dbc: Dbc, model: Bundle, *, force: bool = False) -> Bundle:
    """A bundle with this calibration, and the wheel model that `model` holds."""
    config = replace(config, model=model.section("wheels").get("model", config.model))
    files = {name: content for name, content in model.files.items() if name.startswith("wheels.")}
    files["wheels.dbc"] = dbc.subset_text(spec.name for spec in used_signals(config)).encode()
    return write_bundle(
        out, {"wheels": config.to_json()}, files, dbc.keys, replace=force, latency_budget_us=model.latency_budget_us
    )
