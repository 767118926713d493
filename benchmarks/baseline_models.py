"""Builds the published models: writes the wheel RNN as float TFLite, and times one call of each in Keras.

    python benchmarks/baseline_models.py MODEL.tflite TIMES.json

The weights are untrained, which does not change the time of a call.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from canwarden.train.paper.wheels import Settings, build_model


def median_us(call, calls: int) -> float:
    times_us = []
    for _ in range(calls + 2):
        start_s = time.perf_counter()
        call()
        times_us.append(1e6 * (time.perf_counter() - start_s))
    return statistics.median(times_us[2:])


def keras_times_us(model: keras.Model) -> dict[str, float]:
    window = {"x": np.random.default_rng(0).random((1, *model.input["x"].shape[1:]), np.float32)}
    graph = tf.function(lambda inputs: model(inputs, training=False))
    return {
        "predict": median_us(lambda: model.predict(window, verbose=0), 15),
        "tf.function": median_us(lambda: graph(window)["y"].numpy(), 100),
    }


def float_tflite() -> bytes:
    model = build_model(Settings(), for_export=True)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def signal_lstm() -> keras.Model:
    x = keras.Input((100, 20), name="x")
    return keras.Model({"x": x}, {"y": keras.layers.Dense(1, activation="sigmoid")(keras.layers.LSTM(128)(x))})


def main(model_path: str, times_path: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(0)
    Path(model_path).write_bytes(float_tflite())
    models = {"wheel RNN, 90 x 4": build_model(Settings()), "signal LSTM, 100 x 20": signal_lstm()}
    Path(times_path).write_text(json.dumps({name: keras_times_us(model) for name, model in models.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
