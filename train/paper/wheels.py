"""Training the published wheel classifier: one recurrent layer, batch normalisation and a softmax over 15 classes."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.interpreter import Int8Model
from ...edge.self_check import pack_reference
from ...edge.wheels.paper_model import CLASSES, INPUT_LIMIT, WINDOW_STEPS
from ...firmware_interface.files import replacing
from ...quantize.convert import lstm_start, to_int8
from ...quantize.weights import load_weights, pack_weights
from .wheels_data import Windows, paper_windows

CALIBRATION_WINDOWS = 1000
REFERENCE_WINDOWS = 400
TOLERANCE = 0.01  # of the mean probability


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the ones that the paper's search chose."""

    cell: str = "rnn"
    units: int = 50
    batch: int = 64
    learning_rate: float = 1e-3
    dropout: float = 0.5

    @classmethod
    def draw(cls, cell: str, rng: np.random.Generator) -> "Settings":
        return cls(
            cell=cell,
            units=int(rng.integers(1, 91)),
            batch=int(rng.integers(16, 257)),
            learning_rate=float(10 ** rng.uniform(-5, -1)),
            dropout=float(rng.uniform(0, 1)),
        )


def build_model(settings: Settings, for_export: bool = False) -> keras.Model:
    x = keras.Input((WINDOW_STEPS, 4), batch_size=1 if for_export else None, name="x")
    layer = {"rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}[settings.cell]
    hidden = layer(settings.units, activation="relu" if settings.cell == "rnn" else "tanh", unroll=for_export)(
        x, initial_state=lstm_start(settings.units) if for_export and settings.cell == "lstm" else None
    )
    hidden = keras.layers.Dropout(settings.dropout)(keras.layers.BatchNormalization()(hidden))
    return keras.Model({"x": x}, {"y": keras.layers.Dense(CLASSES, activation="softmax")(hidden)})


def _accuracy(predict: Any, windows: Windows) -> float:
    guesses = [np.argmax(predict(part), 1) for part in np.split(windows.x, range(1024, len(windows.x), 1024))]
    return float((np.concatenate(guesses) == windows.classes).mean())


def _fit(
    settings: Settings, data: tuple[Windows, Windows], seed: int, epochs: int, checkpoints: Path | None, bar: tqdm
) -> tuple[float, list[np.ndarray]]:
    """The validation accuracy and the weights of the best epoch."""
    training, validation = data
    keras.utils.set_random_seed(seed)
    model, optimizer = build_model(settings), keras.optimizers.Adam(settings.learning_rate)
    optimizer.build(model.trainable_variables)
    predict = tf.function(lambda x: model({"x": x}, training=False)["y"], reduce_retracing=True)

    @tf.function(jit_compile=True)
    def step(x: Any, classes: Any) -> None:
        with tf.GradientTape() as tape:
            y = model({"x": x}, training=True)["y"]
            loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(classes, y))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    variables = [*model.variables, *optimizer.variables]
    done, best_accuracy, best_weights = 0, 0.0, model.get_weights()
    name = f"paper-{hashlib.sha256(repr((settings, seed)).encode()).hexdigest()[:12]}.npz"
    if checkpoints and (checkpoints / name).is_file():
        with np.load(checkpoints / name) as stored:
            saved_epochs, saved_accuracy, *arrays = stored.values()
        if saved_epochs <= epochs:
            done, best_accuracy, best_weights = int(saved_epochs), float(saved_accuracy), arrays[len(variables) :]
            for variable, array in zip(variables, arrays):
                variable.assign(array)
    bar.update(done)
    for epoch in range(done, epochs):
        order = np.random.default_rng([seed, epoch]).permutation(len(training.x))
        for batch in order[: len(order) - len(order) % settings.batch].reshape(-1, settings.batch):
            step(training.x[batch], training.classes[batch])
        if not all(np.isfinite(weights).all() for weights in model.get_weights()):
            bar.update(epochs - epoch)  # a ReLU recurrence can blow up at the search's higher rates
            break
        accuracy = _accuracy(predict, validation)
        if accuracy > best_accuracy:
            best_accuracy, best_weights = accuracy, model.get_weights()
        if checkpoints:
            checkpoints.mkdir(parents=True, exist_ok=True)
            with replacing(checkpoints / name, "wb") as file:
                np.savez(file, epoch + 1, best_accuracy, *(variable.numpy() for variable in variables), *best_weights)
        bar.set_postfix_str(f"validation {best_accuracy:.2%}", refresh=False)
        bar.update()
    return best_accuracy, best_weights


def _quantized_files(model: keras.Model, data: tuple[Windows, Windows], seed: int) -> dict[str, bytes]:
    training, validation = data
    rng = np.random.default_rng(seed)
    samples = rng.choice(training.x, CALIBRATION_WINDOWS)
    samples[0, -1, :2] = INPUT_LIMIT, -INPUT_LIMIT  # fixes the input's range, whatever the runs reached
    content = to_int8(model, {"x": samples})
    tensor = Int8Model(content).x
    x = tensor.quantize(rng.choice(validation.x, REFERENCE_WINDOWS))
    predict = tf.function(lambda window: model({"x": window}, training=False)["y"])
    y = np.concatenate([predict((window[None].astype(np.float32) - tensor.zero_point) * tensor.scale) for window in x])
    return {
        "wheels.tflite": content,
        "wheels.reference.npz": pack_reference(x, y, 0.5, TOLERANCE),
        "wheels.weights.npz": pack_weights(model),
    }


def train_paper(
    seed: int, cell: str = "rnn", search: int = 0, epochs: int = 30, checkpoints: Path | None = None
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest's `model` record and the model's files. With `search`, the best of that many random settings."""
    data, rng = paper_windows(seed), np.random.default_rng([seed, 1])
    candidates = [Settings.draw(cell, rng) for _ in range(search)] or [Settings(cell=cell)]
    with tqdm(total=len(candidates) * epochs, desc="training", unit="epoch", disable=None) as bar:
        trials = [(settings, *_fit(settings, data, seed, epochs, checkpoints, bar)) for settings in candidates]
    settings, accuracy, weights = max(trials, key=lambda trial: trial[1])
    model = build_model(settings, for_export=True)
    model.set_weights(weights)
    files = _quantized_files(model, data, seed)
    int8 = Int8Model(files["wheels.tflite"])
    int8_accuracy = _accuracy(lambda part: [int8.step(window) for window in int8.x.quantize(part)], data[1])
    record = {
        "kind": "paper",
        "seed": seed,
        "epochs": epochs,
        "settings": asdict(settings),
        "validation_accuracy": round(accuracy, 6),
        "int8_validation_accuracy": round(int8_accuracy, 6),
        "search": [asdict(tried) | {"validation_accuracy": round(score, 6)} for tried, score, _ in trials if search],
    }
    return record, files


def requantize(bundle: Bundle) -> dict[str, bytes]:
    """The model's files, made afresh from the float weights in a bundle."""
    record = bundle.section("wheels")["model"]
    model = build_model(Settings(**record["settings"]), for_export=True)
    load_weights(model, bundle.file("wheels.weights.npz"))
    return _quantized_files(model, paper_windows(record["seed"]), record["seed"])
