"""The chain from clean ticks to the signals detector of a bundle: train, harden, quantize, set thresholds, verify."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ...bench.attacks.lies import signal_target
from ...edge.bundle import DEFAULT_LATENCY_BUDGET_US, Bundle
from ...edge.detector import Sinks
from ...edge.interpreter import Int8Model
from ...edge.self_check import compare, pack_reference
from ...edge.signals.config import SignalConfig
from ...edge.signals.detector import frame_of
from ...edge.signals.features import LAGS, pack_map
from ...edge.signals.scorer import FEATURES_FILE, SCORE_LIMIT, SignalScorer, open_feature_map
from ...firmware_interface.errors import CanwardenError
from ...quantize.convert import to_int8
from ...quantize.weights import load_weights, pack_weights, unpack_weights
from ..hardening import Recipe
from ..paper.signals import EPOCHS, PaperModel, Windows, make_windows, split
from .bundle import Parts, Unverified
from .data import DRIVING_FILE, WEIGHTS_FILE, Ticks
from .examples import Examples, Layout, measure_slack
from .lessons import Lessons
from .mixture import fit_feature_map
from .model import BUDGET, DefaultModel
from .request import Prepared
from .thresholds import (
    USUAL_AIM,
    clean_scores,
    fit_envelope,
    fit_thresholds,
    held_out,
    held_out_alarms,
    wanders,
    wanted_levels,
)
from .trials import Trials

LEAST_STEPS, MOST_STEPS, TICKS_PER_STEP = 1000, 16_000, 5
TOLERANCE_LOGITS = 0.6


def as_bundle(parts: Parts) -> Bundle:
    """In memory only."""
    return Bundle(Path("signals"), "", {"signals": parts[0]}, parts[1], frozenset(), DEFAULT_LATENCY_BUDGET_US)


def float_twin(bundle: Bundle) -> DefaultModel | PaperModel:
    """The float model that the bundle's INT8 file was made from."""
    config = SignalConfig.from_json(bundle.section("signals"))
    twin: DefaultModel | PaperModel
    if config.is_paper:
        twin = PaperModel(len(config.signals), config.model["optimiser"], for_int8=True)
    else:
        trunk_units = unpack_weights(bundle.file(WEIGHTS_FILE))[0].shape[1]
        twin = DefaultModel(open_feature_map(bundle), len(config.inputs), trunk_units)
    load_weights(twin.network, bundle.file(WEIGHTS_FILE))
    return twin


def paper_windows(config: SignalConfig, ticks: Ticks, rng: np.random.Generator, victims: Any = None) -> Windows:
    limits = np.array([signal_target(spec, *seen).limits for spec, seen in zip(config.signals, config.seen)])
    scaled = (limits.T - config.origins) / config.spans
    return make_windows(ticks, scaled.T, victims or range(len(limits)), rng)


class Workshop:
    """A float model with its data, and the steps that turn it into a bundle's parts."""

    def __init__(self, config: SignalConfig, ticks: Ticks, seed: int, model: DefaultModel | PaperModel | None = None):
        keras.utils.set_random_seed(seed)
        self.config, self.ticks, rng = config, ticks, np.random.default_rng(seed)
        if config.is_paper:
            self.model = model or PaperModel(len(config.signals), config.model["optimiser"], for_int8=True)
            self.training, *others = split(paper_windows(config, ticks, rng), rng)
            self.validation = Windows(*map(np.concatenate, zip(*others)))
            return
        held = held_out(ticks, config.tick_s)
        self.held_at, self.training_at = np.flatnonzero(held), np.flatnonzero(~held)
        numbers = {frame: number for number, frame in enumerate(dict.fromkeys(map(frame_of, config.inputs)))}
        layout = Layout(np.array([numbers[frame_of(spec)] for spec in config.inputs]), len(config.signals))
        feature_map = fit_feature_map(ticks, self.training_at, rng)
        self.model = model or DefaultModel(feature_map, len(config.inputs))
        assert isinstance(self.model, DefaultModel)
        slack = measure_slack(feature_map, ticks.windows(rng.choice(self.training_at, 1000), LAGS), layout)
        self.lessons = Lessons(ticks, self.training_at, self.model.feature_map, slack, layout, rng)
        self.examples, self.held_examples = (
            Examples(ticks, at, slack, layout, rng) for at in (self.training_at, self.held_at)
        )

    def _note(self, **entries: Any) -> None:
        self.config = replace(self.config, model=self.config.model | entries)

    def fit(self, steps: int | None) -> None:
        if isinstance(self.model, PaperModel):
            self.model.fit(self.training, self.validation, steps or EPOCHS)
            self._note(epochs=steps or EPOCHS)
        else:
            # A short drive is learnt by heart if it is gone over too often.
            steps = steps or min(max(len(self.ticks.values) // TICKS_PER_STEP, LEAST_STEPS), MOST_STEPS)
            self.model.fit(self.lessons, steps)
            self._note(steps=steps)

    def harden(self, recipe: Recipe) -> None:
        budget = BUDGET if recipe.budget is None else recipe.budget
        if isinstance(self.model, PaperModel):
            epsilon = (budget * np.ptp(self.config.seen, axis=1) / self.config.spans).astype(np.float32)
            history = self.model.harden(self.training, self.validation, recipe, epsilon)
        else:
            history = self.model.harden(self.examples, self.held_examples, self.lessons, recipe)
        done = {
            "budget": budget,
            "rounds": len(history) - 1,
            "before": round(history[0], 4),
            "after": round(history[-1], 4),
        }
        self._note(hardened=asdict(recipe) | done)

    def _quantize(self) -> dict[str, bytes]:
        model = self.model
        if isinstance(model, PaperModel):
            typical, checks = self.training.x[:200], np.concatenate([self.validation.x, self.training.x])[:2000]
        else:
            typical, checks = self.lessons.sample(500)[0], model.features(self.held_examples.sample(1000)[0])
        content = to_int8(model.deployed(), {"x": typical})
        x = Int8Model(content).x
        inputs = x.quantize(checks)
        logits = model.network((inputs.astype(np.float32) - x.zero_point) * x.scale).numpy()
        # Many examples are lies at the edge of sight, where rounding decides. They say nothing about an interpreter.
        sureness = abs(logits).min(axis=1)
        clear = np.flatnonzero(sureness > 2 * TOLERANCE_LOGITS)
        if len(clear) < 10:  # a model with little training is sure of nothing, so it is checked where it is surest
            clear = np.flatnonzero(sureness >= np.quantile(sureness, 0.75))
        kept = clear[: 400 if self.config.is_paper else None]
        reference = pack_reference(inputs[kept], logits[kept].clip(-SCORE_LIMIT, SCORE_LIMIT), 0.0, TOLERANCE_LOGITS)
        return {"signals.tflite": content, "signals.reference.npz": reference}

    def export(self, other_files: dict[str, bytes]) -> Parts:
        """Raises Unverified, which holds the float model, if no INT8 model can be made that agrees with it."""
        config = replace(self.config, thresholds=(0.0,) * (1 if self.config.is_paper else len(self.config.signals)))
        config = replace(config, most_steps=(), most_activity=(), most_leaps=(), jitter=())
        floats = other_files | {
            DRIVING_FILE: self.ticks.pack(),
            WEIGHTS_FILE: pack_weights(self.model.network),
        }
        if isinstance(self.model, DefaultModel):
            floats[FEATURES_FILE] = pack_map(self.model.feature_map)
        try:
            files = floats | self._quantize()
        except CanwardenError as error:
            raise Unverified(str(error), (config.to_json(), floats)) from error
        agreement = compare(Int8Model(files["signals.tflite"]), files["signals.reference.npz"])
        if not agreement.passed:
            raise Unverified(f"the INT8 model failed its check: it gives {agreement}", (config.to_json(), floats))
        bundle = as_bundle((config.to_json(), files))
        made = dict(config.made)
        if isinstance(self.model, PaperModel):
            made["held_out_accuracy"] = round(self.model.accuracy(*self.validation[:2]), 4)
        else:
            scorer = SignalScorer(bundle, config, Sinks(), None)
            trained, held = (clean_scores(scorer, self.ticks, at) for at in (self.training_at, self.held_at))
            # A free message, such as steering, wanders too, but its examples were already varied far beyond that.
            wandering = wanders(self.model.feature_map, self.ticks, self.training_at) & (self.examples.freedom < 0.3)
            lies = Trials(scorer, self.ticks, self.held_at).ramp_peaks()
            wanted = wanted_levels(lies, wandering[: len(lies)])
            thresholds = fit_thresholds(config, trained + held, wanted)
            config = replace(config, thresholds=thresholds, **fit_envelope(config, self.ticks))
            made["held_out_seconds"] = round(sum(map(len, held)) * config.tick_s)
            made["held_out_alarms"] = held_out_alarms(config, trained, held, wanted)
            made |= Trials(SignalScorer(bundle, config, Sinks(), None), self.ticks, self.held_at).what_is_seen()
        return replace(config, made=made).to_json(), files


def train(
    prepared: Prepared,
    *,
    recipe: Recipe | None,
    false_alarms_per_hour: float | None = None,
    steps: int | None = None,
    optimiser: str | None = None,
    seed: int = 0,
) -> Parts:
    """`steps` are epochs for the published model. With no `recipe` the model is not hardened."""
    config, ticks, dbc_text = prepared.config, prepared.ticks, prepared.dbc_text
    if config.is_paper:
        optimiser = optimiser or config.model.get("optimiser", "adam")
        config = replace(config, model=config.model | {"optimiser": optimiser}, made=config.made | {"seed": seed})
    else:
        aim = false_alarms_per_hour or config.made.get("false_alarms_per_hour", USUAL_AIM)
        config = replace(config, made=config.made | {"false_alarms_per_hour": aim, "seed": seed})
    workshop = Workshop(config, ticks, seed)
    if prepared.weights:
        load_weights(workshop.model.network, prepared.weights)
    workshop.fit(steps)
    if recipe:
        workshop.harden(recipe)
    return workshop.export({"signals.dbc": dbc_text} if dbc_text else {})


def _rework(bundle: Bundle, recipe: Recipe | None) -> Parts:
    config = SignalConfig.from_json(bundle.section("signals"))
    workshop = Workshop(config, Ticks.unpack(bundle.file(DRIVING_FILE)), config.made["seed"], float_twin(bundle))
    if recipe:
        workshop.harden(recipe)
    return workshop.export({name: content for name, content in bundle.files.items() if name == "signals.dbc"})


def harden(bundle: Bundle, recipe: Recipe) -> Parts:
    return _rework(bundle, recipe)


def requantize(bundle: Bundle) -> Parts:
    return _rework(bundle, None)
