"""From what a user asked for to the evaluation that answers it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.detector import Sinks, ignore
from ...edge.engine import Engine
from ...edge.registry import gives_speed
from ...firmware_interface.errors import CanwardenError
from ..attacks.labels import read_labels
from ..attacks.mend import Rules
from ..attacks.run import only
from ..attacks.sources import (
    DRIVE_S,
    Notice,
    Opener,
    Source,
    log_source,
    on_simulated_car,
    part_of,
    simulated_trips,
    with_wheel_settings,
)
from ..attacks.victims import Guarded, check_kinds, choose_guarded, guarded_by
from ..cores import on_all_cores
from ..series import Series
from .evaluate import Injection, evaluate_injected
from .findings import Evaluation
from .labelled import evaluate_labelled

_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    """The options of `canwarden evaluate`."""

    detector: str | None = None
    kinds: Sequence[str] = ()
    signals: Sequence[str] = ()
    added: bool = False
    mend: bool = False
    learn_rules: Callable[[Path, str | None], Rules] | None = None  # for `mend`, if the bundle has no such rules
    context: bool = True
    rounds: int = 1
    labels: Path | None = None
    against: Sequence[Path] = ()
    thresholds: Sequence[float] = ()
    skip_s: float = 0.0
    until_s: float | None = None
    reference: Series | None = None
    channel: str | None = None
    minutes: float | None = None
    clean_hours: float | None = None
    scenario: str = "mixed"
    random_cars: bool = False
    recovery: str | None = None
    seed: int = 0
    interpreter: str | None = None


def _prepared(bundle: Bundle, request: EvaluateRequest) -> Bundle:
    return with_wheel_settings(bundle, recovery=request.recovery) if request.recovery else bundle


def _plan(bundle: Bundle, request: EvaluateRequest) -> tuple[dict[str, Guarded], dict[str, list[str]], Injection]:
    """What each detector guards, the kinds of attack for those that are to be measured, and how to inject them."""
    guarded = chosen = guarded_by(bundle, request.interpreter)
    names: list[str] = []
    if request.detector or request.signals:
        detector, narrowed = choose_guarded(bundle, request.detector, request.signals, request.interpreter)
        chosen, names = {detector: narrowed}, [spec.name for spec in narrowed.specs if request.signals]
    check_kinds(request.kinds, [kind for each in chosen.values() for kind in each.possible_kinds])
    kinds = {name: [] if request.clean_hours else each.usual_kinds for name, each in chosen.items()}
    if asked := dict.fromkeys(request.kinds):
        kinds = {
            name: own for name, each in chosen.items() if (own := [*filter(each.possible_kinds.__contains__, asked)])
        }
    how = Injection(
        signals=names, added=request.added, mend=request.mend, context=request.context, rounds=request.rounds
    )
    return guarded, kinds, how


def _source(bundle: Bundle, log: Path, request: EvaluateRequest, notice: Notice) -> Source:
    keys = Engine(only(bundle, request.detector) if request.detector else bundle, Sinks(), request.interpreter).keys
    source = log_source(log, keys, request.channel, notice)._replace(reference=request.reference)
    # With labels, the engine still hears the part that is not scored: an attack may begin just after it.
    return part_of(source, 0.0 if request.labels else request.skip_s, request.until_s or math.inf)


def evaluate_logs(
    drives: Sequence[tuple[Path, Bundle]], request: EvaluateRequest, notice: Notice = ignore
) -> Evaluation:
    """Inject attacks into clean logs, each watched by its own bundle, and pool the figures."""
    result = Evaluation(", ".join(str(log) for log, _ in drives))
    with tqdm(total=len(drives), desc="evaluating", bar_format=_BAR, disable=None, leave=False) as bar:
        for index, (log, bundle) in enumerate(drives):
            guarded, kinds, how = _plan(bundle := _prepared(bundle, request), request)
            if request.mend and request.learn_rules and not any(each.rules for each in guarded.values()):
                rules = request.learn_rules(log, request.channel)
                guarded = {name: replace(each, rules=rules) for name, each in guarded.items()}
            seed = f"{request.seed} log {index}" if index else request.seed
            found = evaluate_injected(
                bundle,
                [_source(bundle, log, request, notice)],
                "",
                kinds,
                replace(how, seed=seed, most_s=request.minutes and 60 * request.minutes),
                guarded=guarded,
                interpreter=request.interpreter,
                notice=notice,
                progress=lambda share: bar.update(min(share, bar.total - bar.n)),
            )
            result.add(found)
    return result


def _simulated_bundle(bundle: Bundle, request: EvaluateRequest, notice: Notice) -> Bundle:
    asked = [request.detector] if request.detector else list(bundle.detectors)
    if not (name := next(filter(gives_speed, asked), None)):
        raise CanwardenError(f"{bundle.path}: a {asked[0]} detector knows only its own car; give a LOG of that car")
    for other in asked:
        if other != name:
            notice(f"The {other} detector knows only its own car, so it is left out; give a LOG to include it.")
    simulated = on_simulated_car(only(bundle, name), calibrated=not request.random_cars)
    if simulated.section(name) != bundle.section(name):
        notice("This tests the bundle's wheel model, not its calibration; give a LOG of your car to test both.")
    return simulated


def _clean_trip(
    bundle: Bundle, kinds: Mapping[str, Sequence[str]], interpreter: str | None, trip: Opener
) -> Evaluation:
    return evaluate_injected(bundle, [trip()], "", kinds, interpreter=interpreter)


def _evaluate_simulated(bundle: Bundle, request: EvaluateRequest, notice: Notice) -> Evaluation:
    guarded, kinds, how = _plan(bundle := _simulated_bundle(_prepared(bundle, request), request, notice), request)
    seconds = 3600 * request.clean_hours if request.clean_hours else 60 * (request.minutes or DRIVE_S / 60)
    trips = simulated_trips(seconds, request.seed, request.scenario, request.random_cars)
    cars = f" in {len(trips)} random cars" if request.random_cars else ""
    result = Evaluation(f"{seconds / 60:g} minutes of simulated {request.scenario} driving{cars}, seed {request.seed}")
    with tqdm(total=len(trips), desc="evaluating", bar_format=_BAR, disable=None, leave=False) as bar:
        if request.clean_hours:  # with no kinds to spread over the cores, the trips are
            for found in on_all_cores(partial(_clean_trip, bundle, kinds, request.interpreter), trips):
                result.add(found)
                bar.update()
            return result
        return evaluate_injected(
            bundle,
            (trip() for trip in trips),
            result.driving,
            kinds,
            replace(how, seed=request.seed, most_s=math.inf),
            guarded=guarded,
            interpreter=request.interpreter,
            notice=notice,
            progress=lambda share: bar.update(min(share, bar.total - bar.n)),
        )


def evaluate(bundle: Bundle, log: Path | None, request: EvaluateRequest, notice: Notice = ignore) -> Evaluation:
    """Score a labelled log, or inject attacks into a clean one or, with no log, into fresh simulated driving."""
    if not log:
        return _evaluate_simulated(bundle, request, notice)
    if not request.labels:
        return evaluate_logs([(log, bundle)], request, notice)
    return evaluate_labelled(
        bundle := _prepared(bundle, request),
        _source(bundle, log, request, notice),
        *read_labels(request.labels, log),
        detectors=[request.detector] if request.detector else (),
        rivals=list(zip_longest(request.against, request.thresholds)),
        skip_s=request.skip_s,
        interpreter=request.interpreter,
        notice=notice,
    )
