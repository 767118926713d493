"""The chain from the simulator to an INT8 bundle, at a few steps, and gradient attacks on the shipped model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from canwarden.bench.search.wheel_search import attack_wheels
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.interpreter import Int8Model
from canwarden.edge.wheels import features
from canwarden.edge.wheels.config import WheelConfig
from canwarden.edge.wheels.scorer import make_scorer

pytest.importorskip("tensorflow")

from canwarden.train.wheels import training as wheel_training
from canwarden.train.wheels.attacks import float_twin, proposer
from canwarden.train.wheels.data import Car, forged_drives, stack
from canwarden.train.wheels.model import STATE_SIZE, WheelModel, feature_sequence


def test_the_runtimes_tables_give_the_features_that_training_sees():
    bundle, batch = open_bundle(SHIPPED_PATH), stack([next(forged_drives(np.random.default_rng(3)))])
    config = replace(WheelConfig.from_json(bundle.section("wheels")), driven="rear", open_axles=True)
    batch.cars[0] = Car.of(config)
    expected = features.to_int8(feature_sequence(batch.ticks, batch.periods_s, batch.cars).numpy())[:, 0]
    model = Int8Model(bundle.file("wheels.tflite"))
    scorer, got = make_scorer(model, config), []
    ticks = [tuple(row) for row in batch.ticks[0].astype(int).tolist()]
    scorer.restart(ticks[0])
    for now, period_s in zip(ticks[features.WINDOW :], batch.periods_s[0].tolist()):
        scorer.set_period(period_s)
        scorer.observe(now)
        got.append(model.x.array[0].astype(int))
    assert abs(np.array(got) - expected).max() <= 1


def test_a_stored_model_with_fewer_features_has_a_twin_that_ignores_the_rest():
    stored = Path(__file__).parents[2] / "data" / "format-1" / "bundle"
    files = {name: (stored / name).read_bytes() for name in ("wheels.tflite", "wheels.weights.npz")}
    x = np.random.default_rng(0).integers(-40, 40, (16, 1, features.FEATURE_COUNT))
    twin, model = float_twin(replace(open_bundle(stored), files=files)), Int8Model(files["wheels.tflite"])
    logits, _ = twin.sequence(x.astype(np.float32) * features.FEATURE_SCALE, np.zeros((1, STATE_SIZE), np.float32))
    assert abs(logits[:, 0] - [model.step(step[:, :26]) for step in x]).numpy().mean() < 0.3


def test_an_interrupted_run_resumes_and_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(wheel_training, "CHECKPOINT_STEPS", 20)
    losses, step = [], wheel_training.Trainer.step

    def interrupted_once(trainer):
        losses.append(step(trainer))
        if len(losses) == 25:
            raise KeyboardInterrupt
        return losses[-1]

    monkeypatch.setattr(wheel_training.Trainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        wheel_training.fit(WheelModel(), 0, 60, 6e-3, tmp_path / "run.npz")
    wheel_training.fit(WheelModel(), 0, 60, 6e-3, tmp_path / "run.npz")
    assert len(losses) == 25 + 40
    assert np.mean(losses[-20:]) < np.mean(losses[:20])


def test_fine_tuning_on_a_users_log_keeps_the_calibration_and_verifies(canwarden, tmp_path):
    log, dbc, car, tuned = (tmp_path / name for name in ("d.log", "car.dbc", "car", "tuned"))
    canwarden(
        "simulate", "--seconds", 40, "--scenario", "town", "--split", "--rate", 50, "--out", log, "--dbc-out", dbc
    )
    canwarden("init", "--dbc", dbc, log, "--out", car)
    canwarden("train", "wheels", "--bundle", car, "--logs", log, "--steps", 5, "--no-harden", "--out", tuned)
    before, after = open_bundle(car), open_bundle(tuned)
    assert after.section("wheels") | {"model": 0} == before.section("wheels") | {"model": 0}
    assert after.file("wheels.weights.npz") != before.file("wheels.weights.npz")
    assert not list(tmp_path.glob("*.checkpoints"))
    assert "already there" in canwarden("train", "wheels", "--out", tuned, exit_code=1).stderr


def test_hardening_changes_the_model_and_says_how(canwarden, tmp_path):
    canwarden("harden", SHIPPED_PATH, "--recipe", "repository", "--rounds", 2, "-N", 8, "--out", tmp_path / "hard")
    hard = open_bundle(tmp_path / "hard")
    assert hard.section("wheels")["model"]["hardening"]["name"] == "repository"
    assert hard.file("wheels.weights.npz") != open_bundle(SHIPPED_PATH).file("wheels.weights.npz")


def test_the_search_does_not_beat_the_gradient_attack_by_much():
    bundle = open_bundle(SHIPPED_PATH)
    searched = attack_wheels(bundle, None, "hide", 6.0, episodes=9, queries=60, outages=False)  # as the gradients
    climbed = attack_wheels(bundle, None, "hide", 6.0, episodes=9, queries=0, propose=proposer(bundle, "pgd"))
    assert climbed.success_share > 0
    assert searched.success_share <= climbed.success_share + 0.25
