"""`attack`, for either detector. The search loads no TensorFlow."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..bench.attacks.inject import inject
from ..bench.attacks.labels import write_labels
from ..bench.attacks.sources import log_source
from ..bench.attacks.victims import choose_guarded
from ..bench.search.signal_search import Budget, SignalAttacks, attack_signals
from ..bench.search.signal_stage import Scene
from ..bench.search.wheel_search import WheelAttacks, attack_wheels
from ..edge.bundle import Bundle
from ..edge.registry import detector_class
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.logs.reader import write_log
from .gradient_attacks import METHODS

WHEEL_RANGE_KPH = 100.0  # what a share of the range means for a wheel


@dataclass(frozen=True, kw_only=True)
class AttackRequest:
    """The options of `canwarden attack`."""

    detector: str | None
    aim: str
    method: str
    budgets: Sequence[str]
    signals: Sequence[str]
    episodes: int
    queries: int
    outages: bool
    out: Path | None
    labels: Path | None
    seed: int
    interpreter: str | None

    @property
    def gradient_methods(self) -> tuple[str, ...]:
        return {"search": (), "all": METHODS}.get(self.method, (self.method,))

    @property
    def search_queries(self) -> int:
        return self.queries if self.method in ("search", "all") else 0


def parse_budget(text: str) -> Budget:
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not amount >= 0:
        raise CanwardenError(f"--budget {text!r}: not an amount; give one in the signal's unit, or a share such as 2%")
    return Budget(amount / 100) if text.endswith("%") else Budget(amount, of_range=False)


def pick_detector(bundle: Bundle, asked: str | None) -> str:
    chosen = [name for name in ([asked] if asked else bundle.detectors) if detector_class(name).has_model]
    if not chosen:
        raise CanwardenError(
            f"{bundle.path}: only a detector with a model can be attacked so; try `canwarden evaluate`"
        )
    if len(chosen) > 1:
        raise CanwardenError(f"{bundle.path}: it has both detectors with a model; choose one with --detector")
    return chosen[0]


def _wheels(bundle: Bundle, log: Path | None, request: AttackRequest, budgets: list[Budget]) -> Iterator[WheelAttacks]:
    if request.signals:
        raise CanwardenError("--signals is for the signals detector; wheels are attacked in sets of one to three")
    proposers, found = [], None
    if request.gradient_methods:
        from .wheels.attacks import proposer

        proposers = [proposer(bundle, method, request.seed) for method in request.gradient_methods]
    for count, budget in enumerate(budgets, 1):
        found = attack_wheels(
            bundle,
            log,
            request.aim,
            budget.amount * (WHEEL_RANGE_KPH if budget.of_range else 1),
            episodes=request.episodes,
            queries=request.search_queries,
            outages=request.outages,
            seed=request.seed,
            propose=lambda problem: (shaping for propose in proposers for shaping in propose(problem)),
            start_from=found,
            out=request.out if count == len(budgets) else None,
            labels=request.labels if count == len(budgets) else None,
            interpreter=request.interpreter,
        )
        yield found


def _signals(
    bundle: Bundle, log: Path | None, request: AttackRequest, budgets: list[Budget], notice: Callable[[str], object]
) -> Iterator[SignalAttacks]:
    if not log:
        raise CanwardenError(f"{bundle.path}: a signals detector knows only its own car; give a clean LOG of that car")
    specs = choose_guarded(bundle, "signals", request.signals)[1].specs
    keys = {spec.key for spec in choose_guarded(bundle, "signals")[1].specs}
    scene = Scene(bundle, list(log_source(log, keys, notice=notice).frames()), request.interpreter)
    if request.aim == "blame" and scene.config.is_paper:
        raise CanwardenError(f"{bundle.path}: the published model names no signal; choose another --aim")
    held = [scene.config.names.index(spec.name) for spec in specs]
    if not (stages := list(scene.stages(held, request.episodes, request.seed, request.aim != "false-alarm"))):
        raise CanwardenError(f"{log}: it has no quiet stretch of this bundle's signals to attack; give a longer log")
    propose = None
    if request.gradient_methods:
        from .signals.attacks import proposer

        propose = proposer(bundle, request.gradient_methods, request.seed)
    for found in attack_signals(
        scene, stages, request.aim, budgets, queries=request.search_queries, seed=request.seed, propose=propose
    ):
        yield found
    attacks = [episode.attack for episode in found.episodes]
    if request.out:
        write_log(request.out, inject(log_source(log, None).frames(), attacks))
    if request.labels:
        write_labels(request.labels, attacks)


def attack(
    bundle: Bundle, log: Path | None, request: AttackRequest, notice: Callable[[str], object]
) -> Iterator[WheelAttacks | SignalAttacks]:
    """A result for each budget, in rising order. The log and the labels that are written are those of the last."""
    budgets = sorted({parse_budget(text) for word in request.budgets for text in word.split(",")})
    if len({budget.of_range for budget in budgets if 0 < budget.amount < math.inf}) > 1:
        raise CanwardenError("--budget mixes shares and amounts; give all with % or none")
    for path in filter(None, (request.out, request.labels)):
        if not path.parent.is_dir():
            raise CanwardenError(f"{path}: its folder does not exist; choose another path")
    if pick_detector(bundle, request.detector or ("signals" if request.signals else None)) == "wheels":
        return _wheels(bundle, log, request, budgets)
    return _signals(bundle, log, request, budgets, notice)
