"""Checking an INT8 model against the outputs that its float original gave, without TensorFlow.

Interpreters and CPUs round differently, so the check compares verdicts and a mean error, not bits.
"""

import io
import zipfile
from typing import NamedTuple

import numpy as np

from ..firmware_interface.errors import CanwardenError
from .bundle import Bundle
from .interpreter import Int8Model
from .registry import detector_class

QUICK_STEPS = 64


class Agreement(NamedTuple):
    steps: int
    same_verdict_share: float
    mean_error: float
    tolerance: float
    least_share: float

    @property
    def passed(self) -> bool:
        return self.mean_error <= self.tolerance and self.same_verdict_share >= self.least_share

    def __str__(self) -> str:
        return (
            f"the float model's verdict in {self.same_verdict_share:.2%} of {self.steps} steps "
            f"(at least {self.least_share:.0%} needed), mean error {self.mean_error:.4f} (at most {self.tolerance:.4f})"
        )


def pack_reference(x: np.ndarray, y: np.ndarray, threshold: float | np.ndarray, tolerance: float) -> bytes:
    """`x`: int8 inputs, step by step from a fresh state. `y`: the float outputs. A verdict is y > threshold."""
    out = io.BytesIO()
    np.savez_compressed(out, x=x.astype(np.int8), y=y.astype(np.float32), threshold=threshold, tolerance=tolerance)
    return out.getvalue()


def compare(model: Int8Model, reference: bytes, steps: int | None = None) -> Agreement:
    with np.load(io.BytesIO(reference)) as stored:
        x, expected, threshold, tolerance = (stored[name] for name in ("x", "y", "threshold", "tolerance"))
    model.reset()
    got = np.array([model.step(one) for one in x[:steps]])
    model.reset()
    expected = expected[:steps].reshape(got.shape)
    same = ((got > threshold) == (expected > threshold)).all(axis=1)
    # A few steps give a noisier figure than all of them.
    slack, least_share = (2, 0.9) if steps else (1, 0.98)
    return Agreement(
        len(got), float(same.mean()), float(abs(got - expected).mean()), slack * float(tolerance), least_share
    )


def open_model(
    bundle: Bundle, detector: str, interpreter: str | None, steps: int | None = QUICK_STEPS
) -> tuple[Int8Model, Agreement]:
    """A detector's model, checked on the first `steps` reference inputs (None for all)."""
    name = f"{detector}.tflite"
    try:
        model = Int8Model(bundle.file(name), interpreter)
        agreement = compare(model, bundle.file(f"{detector}.reference.npz"), steps)
    except (ValueError, RuntimeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).split())
        raise CanwardenError(
            f"{bundle.path / name}: the model does not run ({cause}); make the bundle again"
        ) from error
    if not agreement.passed:
        raise CanwardenError(
            f"{bundle.path / name}: the INT8 self-check failed on {model.interpreter_name}: {agreement}; "
            "try another --interpreter, or quantize again"
        )
    return model, agreement


def verify_models(bundle: Bundle, interpreter: str | None = None) -> list[str]:
    """Check each of a bundle's models on all its reference inputs. Returns a line on each."""
    names = (name for name in bundle.detectors if detector_class(name).has_model)
    checked = {name: open_model(bundle, name, interpreter, steps=None) for name in names}
    return [f"{name}: on {model.interpreter_name}, {agreement}" for name, (model, agreement) in checked.items()]
