"""A Keras model to full-integer TFLite: int8 in, int8 out, no float operator."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..edge.interpreter import Int8Model
from ..firmware_interface.errors import CanwardenError


def to_int8(model: Any, samples: dict[str, np.ndarray]) -> bytes:
    """Convert a model with dict inputs and outputs. `samples` holds typical inputs, stacked along the batch axis."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        specs = {name: tf.TensorSpec((1, *values.shape[1:]), tf.float32, name) for name, values in samples.items()}
        module = tf.Module()
        module.weights = [variable.value for variable in model.variables]
        serve = tf.function(lambda inputs: model(inputs, training=False)).get_concrete_function(specs)
        tf.saved_model.save(module, str(folder / "model"), signatures=serve)
        arrays: dict[str, Any] = {name: values.astype(np.float32) for name, values in samples.items()}
        np.savez(folder / "samples.npz", **arrays)
        # The converter can crash its process, and it prints pages of notes.
        done = subprocess.run([sys.executable, "-m", __name__, scratch], capture_output=True, text=True, cwd=scratch)
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1][:300]
            raise CanwardenError(f"the TFLite converter failed ({cause}); check the version of TensorFlow")
        content = (folder / "model.tflite").read_bytes()
    _check_integer(Int8Model(content))
    return content


def lstm_start(units: int) -> list[Any]:
    """The first state of an LSTM that is unrolled for conversion.

    An exact zero lets the converter drop the first forget gate, and it then leaves that step in float, at random.
    """
    return [tf.zeros((1, units)), tf.fill((1, units), 1e-4)]


def _check_integer(model: Int8Model) -> None:
    floats = [tensor["name"] for tensor in model.interpreter.get_tensor_details() if tensor["dtype"] == np.float32]
    if floats:
        raise CanwardenError(f"the converter left {floats[0]} in float; check the version of TensorFlow")
    state_in, state_out = model.state_in, model.state_out
    if state_in and state_out and not np.allclose(state_in[2:], state_out[2:], rtol=0.01):
        raise CanwardenError("the model's state is quantized differently going in and coming out; fix its range")


def _convert(folder: Path) -> None:
    samples = dict(np.load(folder / "samples.npz"))
    count = len(samples["x"])
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        {name: values[index : index + 1] for name, values in samples.items()} for index in range(count)
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    # tflite-runtime 2.14, the only interpreter for 32-bit ARM, has one scale for each dense layer.
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    (folder / "model.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    _convert(Path(sys.argv[1]))
