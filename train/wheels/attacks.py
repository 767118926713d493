"""Gradient attacks on the wheel model, through its features, for `attack` and for hardening."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import tensorflow as tf

from ...bench.search.wheel_search import Problem, Propose
from ...edge.bundle import Bundle
from ...edge.wheels.config import WheelConfig
from ...edge.wheels.features import TICKS_PER_KPH, TOP_TICKS, WINDOW
from ...firmware_interface.errors import CanwardenError
from ...quantize.weights import unpack_weights
from ..gradient_attacks import differentiate, pgd, run_attack
from ..hardening import Recipe, retrain
from .data import Batch, Car, stack, with_window
from .model import STATE_SIZE, WheelModel, feature_sequence, wheel_loss
from .training import STRETCH_UPDATES, Trainer

DEFAULT_BUDGET_KPH = 2.0
HARDENING_PGD_STEPS = 4
ADVERSARIAL_WEIGHT = 0.25  # attackers with the model are the rare case, and clean accuracy may not pay for them


def float_twin(bundle: Bundle) -> WheelModel:
    """The float model that the bundle's INT8 file was made from."""
    if bundle.section("wheels")["model"]["kind"] != "default":
        raise CanwardenError(f"{bundle.path}: this needs the default wheel model, not the published one; train that")
    model, (sight, *others) = WheelModel(), unpack_weights(bundle.file("wheels.weights.npz"))
    # A stored bundle's model may lack the last features of each wheel's view.
    views = sight.reshape(4, -1, sight.shape[1])
    views = np.pad(views, ((0, 0), (0, model.views.shape[1] // 4 - views.shape[1]), (0, 0)))
    model.set_weights([views.reshape(-1, sight.shape[1]), *others])
    return model


def _possible(ticks: np.ndarray) -> np.ndarray:
    return np.rint(ticks).clip(0, TOP_TICKS - 1)


def proposer(bundle: Bundle, method: str, seed: int = 0) -> Propose:
    """Shapings by FGSM, BIM or PGD, for `attack_wheels` to write out and score in the real engine."""
    model, config = float_twin(bundle), WheelConfig.from_json(bundle.section("wheels"))
    ticks_per_kph, rng = TICKS_PER_KPH * np.array(config.ratios), np.random.default_rng(seed)
    cars = np.array([Car.of(config)], np.float32)
    sequence = tf.function(model.sequence, reduce_retracing=True)

    @differentiate
    def gain(ticks: tf.Tensor, periods_s: tf.Tensor, state: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        logits = model.sequence(feature_sequence(ticks, periods_s, cars), state)[0]
        # Logits far on the attacker's side are worth no more, and those far on ours still give a gradient.
        return -tf.reduce_sum(tf.nn.softplus(2 - wanted * logits) * abs(wanted), (0, 2))

    def propose(problem: Problem) -> Iterator[np.ndarray]:
        before_s, periods_s = (
            np.full((1, len(kph)), problem.period_s, np.float32) for kph in (problem.lead_in_kph, problem.wheels_kph)
        )
        lead_in = with_window(_possible(problem.lead_in_kph * ticks_per_kph))[None].astype(np.float32)
        _, state = sequence(feature_sequence(lead_in, before_s, cars), tf.zeros((1, STATE_SIZE)))
        told = _possible((problem.wheels_kph + problem.lie_kph) * ticks_per_kph)
        ticks = np.concatenate([lead_in[0, -WINDOW:], told])[None].astype(np.float32)
        held = np.isin(np.arange(4), problem.held)
        budget = np.zeros_like(ticks)
        budget[:, WINDOW:] = held * min(problem.budget_kph, 100) * ticks_per_kph
        wanted = {"hide": [*(-0.25 * held), -1], "blame": [*(1.0 * ~held), 1], "false-alarm": [*(0.25 * held), 1]}

        def objective(moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return gain(moved, periods_s, state, np.array(wanted[problem.aim], np.float32))

        yield (run_attack(method, objective, ticks, budget, _possible, rng=rng) - ticks)[0, WINDOW:] / ticks_per_kph

    return propose


def harden_model(trainer: Trainer, recipe: Recipe, steps_per_round: int) -> list[float]:
    """Retrain in place. Returns the share of forged updates that still look forged under attack, round by round."""
    rng, model, lanes = np.random.default_rng(recipe.seed), trainer.model, trainer.lanes
    budget_kph = DEFAULT_BUDGET_KPH if recipe.budget is None else recipe.budget

    @partial(differentiate, jit_compile=True)
    def loss(ticks: tf.Tensor, batch: Batch, states: tf.Tensor) -> tf.Tensor:
        return wheel_loss(
            model.sequence(feature_sequence(ticks, batch.periods_s, batch.cars), states)[0],
            batch.forged,
            batch.weights,
        )

    read: list[np.ndarray] = []

    def sample(count: int) -> tuple[np.ndarray, ...]:
        taken, stretches = lanes.take(count, STRETCH_UPDATES)
        read[:] = [taken]
        return (*stack(stretches), lanes.states[taken])

    def attack(examples: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        batch, states = Batch(*examples[:-1]), examples[-1]
        # The attacker shapes only forged wheels, and never so far that the lie is gone and the label wrong.
        budget = np.zeros_like(batch.ticks)
        budget[:, WINDOW:] = TICKS_PER_KPH * np.minimum(budget_kph, batch.lies_kph / 3)
        start = batch.ticks + budget * rng.uniform(-1, 1, budget.shape)
        ticks = pgd(
            lambda moved: loss(moved, batch, states),
            batch.ticks,
            budget,
            _possible,
            rng=rng,
            steps=HARDENING_PGD_STEPS,
            restarts=1,
            start=start,
        )
        return (*batch._replace(ticks=ticks), states)

    def train(examples: tuple[np.ndarray, ...]) -> None:
        shares = np.array([1, ADVERSARIAL_WEIGHT], np.float32).repeat(recipe.examples)
        _, states, _ = trainer.learn(Batch(*examples[:-1]), examples[-1], shares)
        lanes.states[read[0]] = states[: recipe.examples]
        for _ in range(2):  # or the model pays for its wariness in false alarms
            trainer.step()

    for _ in range(50):  # so that the lanes are in the middle of their drives, with a state
        *batch, states = sample(len(lanes.drives) // 4)
        lanes.states[read[0]] = trainer.run(Batch(*batch), states)[1]
    held_out = sample(recipe.examples)

    def validate() -> float:
        *batch, states = attack(held_out)
        harmful = Batch(*batch).lies_kph.max(-1) > 3
        alarmed = trainer.run(Batch(*batch), states)[0].numpy()[..., 4].T > 0
        return float(alarmed[harmful].mean()) if harmful.any() else 1.0

    return retrain(recipe, sample, attack, train, validate, steps_per_round=steps_per_round)
