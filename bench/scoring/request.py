"""From what a user asked for to the evaluation that answers it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.detector import Sinks, ignore
from ...edge.engine import Engine
from ...edge.registry import gives_speed
from ...firmware_interface.errors import CanwardenError
from ..attacks.labels import read_labels
from ..attacks.plan import SIGNAL_KINDS, WHEEL_KINDS
from ..attacks.run import only
from ..attacks.sources import (
    DRIVE_S,
    Notice,
    Source,
    bundle_specs,
    log_source,
    on_simulated_car,
    simulated_sources,
    with_wheel_settings,
)
from ..series import Series
from .evaluate import Evaluation, evaluate_injected, evaluate_labelled


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    """The options of `canwarden evaluate`."""

    detector: str | None = None
    kinds: Sequence[str] = ()
    signals: Sequence[str] = ()
    added: bool = False
    rounds: int = 1
    labels: Path | None = None
    against: Sequence[Path] = ()
    thresholds: Sequence[float] = ()
    skip_s: float = 0.0
    reference: Series | None = None
    channel: str | None = None
    minutes: float = 2.5
    clean_hours: float | None = None
    scenario: str = "mixed"
    random_cars: bool = False
    recovery: str | None = None
    seed: int = 0
    interpreter: str | None = None


def _kinds_by_detector(bundle: Bundle, request: EvaluateRequest) -> dict[str, list[str]]:
    usual = {name: WHEEL_KINDS if gives_speed(name) else SIGNAL_KINDS for name in bundle.detectors}
    if request.clean_hours or not request.kinds:
        return {name: [] if request.clean_hours else list(kinds) for name, kinds in usual.items()}
    known = [*dict.fromkeys(kind for kinds in (*usual.values(), SIGNAL_KINDS) for kind in kinds)]
    for kind in request.kinds:
        if kind not in known:
            raise CanwardenError(f"--kind {kind}: no such attack on this bundle; choose from {', '.join(known)}")
    asked = dict.fromkeys(request.kinds)
    return {name: [kind for kind in asked if kind in kinds or kind in SIGNAL_KINDS] for name, kinds in usual.items()}


def _simulated_bundle(bundle: Bundle, request: EvaluateRequest, notice: Notice) -> Bundle:
    others = [name for name in bundle.detectors if not gives_speed(name)]
    if len(others) == len(bundle.detectors):
        raise CanwardenError(f"{bundle.path}: a {others[0]} detector knows only its own car; give a LOG of that car")
    for name in others:
        notice(f"The {name} detector knows only its own car, so it is left out; give a LOG to include it.")
    simulated = on_simulated_car(only(bundle, "wheels"), calibrated=not request.random_cars)
    if simulated.section("wheels") != bundle.section("wheels"):
        notice("This tests the bundle's wheel model, not its calibration; give a LOG of your car to test both.")
    return simulated


def evaluate(bundle: Bundle, log: Path | None, request: EvaluateRequest, notice: Notice = ignore) -> Evaluation:
    """Score a labelled log, or inject attacks into a clean one or, with no log, into fresh simulated driving."""
    if request.detector:
        bundle = only(bundle, request.detector)
    if request.recovery:
        bundle = with_wheel_settings(bundle, recovery=request.recovery)
    keys = Engine(bundle, Sinks(), request.interpreter).keys
    names: list[str] = []
    sources: Iterable[Source]
    if log:
        source = log_source(log, keys, request.channel, notice)._replace(reference=request.reference)
        if request.labels:
            return evaluate_labelled(
                bundle,
                source,
                *read_labels(request.labels, log),
                rivals=list(zip_longest(request.against, request.thresholds)),
                skip_s=request.skip_s,
                interpreter=request.interpreter,
                notice=notice,
            )
        sources, trips, driving = [source], 1, str(log)
    else:
        bundle = _simulated_bundle(bundle, request, notice)
        seconds = 3600 * request.clean_hours if request.clean_hours else 60 * request.minutes
        sources = simulated_sources(seconds, request.seed, request.scenario, request.random_cars)
        trips = math.ceil(seconds / DRIVE_S)
        cars = f" in {trips} random cars" if request.random_cars else ""
        driving = f"{seconds / 60:g} minutes of simulated {request.scenario} driving{cars}, seed {request.seed}"
    if request.signals:
        detector, specs, _ = bundle_specs(bundle, None, request.signals)
        bundle, names = only(bundle, detector), [spec.name for spec in specs]
    kinds = _kinds_by_detector(bundle, request)
    passes = trips * sum(1 + request.rounds * len(each) for each in kinds.values())
    with tqdm(total=passes, desc="evaluating", unit="pass", disable=None, leave=False) as bar:
        return evaluate_injected(
            bundle,
            sources,
            driving,
            kinds,
            signals=names,
            added=request.added,
            rounds=request.rounds,
            skip_s=request.skip_s,
            seed=request.seed,
            interpreter=request.interpreter,
            notice=notice,
            progress=bar.update,
        )
