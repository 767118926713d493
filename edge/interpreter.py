"""An INT8 TFLite model, called through buffers that are looked up once.

Every model has an input `x` and an output `y`. One that remembers also has an input and an output named `state`,
quantized alike, so that the output can be copied to the input.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ..firmware_interface.errors import CanwardenError

INTERPRETERS = {"litert": "ai_edge_litert", "tflite-runtime": "tflite_runtime", "litert-exact": "ai_edge_litert"}


class Tensor(NamedTuple):
    """The interpreter's own memory for one tensor. real value = (int8 value - zero_point) * scale."""

    buffer: memoryview  # flat, signed bytes
    array: np.ndarray  # the same memory, shaped as in the model
    scale: float
    zero_point: int

    def quantize(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(values / self.scale) + self.zero_point, -128, 127).astype(np.int8)

    def real(self) -> np.ndarray:
        return (self.array.astype(np.float32) - self.zero_point) * self.scale


def pick_interpreter(name: str | None) -> str:
    """The named interpreter, or else the first that is installed."""
    for candidate in [name] if name else INTERPRETERS:
        if candidate in INTERPRETERS and find_spec(INTERPRETERS[candidate]):
            return candidate
    raise CanwardenError(
        f"the interpreter {name or 'litert'} is not installed; litert comes with canwarden, "
        "and tflite-runtime with its [tflite] extra"
    )


@contextmanager
def _muted_stderr() -> Iterator[None]:
    # The interpreter announces its delegate from C++, which would spoil one-line errors and the live panel.
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


class Int8Model:
    def __init__(self, content: bytes, interpreter: str | None = None) -> None:
        self.interpreter_name = pick_interpreter(interpreter)
        with _muted_stderr():
            module = import_module(f"{INTERPRETERS[self.interpreter_name]}.interpreter")
            # The fast kernels round differently on each kind of CPU. The reference ones are slower, and all agree.
            exact = self.interpreter_name == "litert-exact"
            kernels = module.OpResolverType.BUILTIN_REF if exact else module.OpResolverType.AUTO
            self.interpreter = module.Interpreter(
                model_content=content, num_threads=1, experimental_op_resolver_type=kernels
            )
            runner = self.interpreter.get_signature_runner()
            inputs, outputs = runner.get_input_details(), runner.get_output_details()
            del runner  # the interpreter refuses to run while anything else refers to it
            self.interpreter.allocate_tensors()
        self.invoke = self.interpreter.invoke
        self.x, self.y = self._tensor(inputs["x"]), self._tensor(outputs["y"])
        self.state_in = self._tensor(inputs["state"]) if "state" in inputs else None
        self.state_out = self._tensor(outputs["state"]) if "state" in inputs else None
        self.reset()

    def _tensor(self, details: dict[str, Any]) -> Tensor:
        view = self.interpreter.tensor(details["index"])()
        if view.dtype != np.int8:
            raise ValueError(f"tensor {details['name']} is {view.dtype}, not int8")
        # Tensors never move after allocate_tensors, so their addresses can be kept. This saves a copy and a call each.
        memory = (ctypes.c_int8 * view.size).from_address(view.ctypes.data)
        memory.owner = self.interpreter  # type: ignore[attr-defined]
        buffer = memoryview(memory).cast("B").cast("b")
        return Tensor(buffer, np.frombuffer(buffer, np.int8).reshape(view.shape), *details["quantization"])

    def reset(self) -> None:
        """Forget the past."""
        if self.state_in:
            self.state_in.array[:] = self.state_in.zero_point

    def step(self, x: np.ndarray) -> np.ndarray:
        """Run one int8 input, carry the state over, and return `y` as real values."""
        self.x.array[:] = x.reshape(self.x.array.shape)
        self.invoke()
        if self.state_in and self.state_out:
            self.state_in.buffer[:] = self.state_out.buffer
        return self.y.real().ravel()
