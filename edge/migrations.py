"""What changes in a bundle from an earlier release as it opens. The folder itself is left as it is."""

import hashlib
from collections.abc import Callable
from typing import Any

Detectors = dict[str, dict[str, Any]]
Files = dict[str, bytes]

# The wheel models that earlier releases shipped. Today's alarm rule needs a model that was trained for it.
EARLIER_WHEEL_MODELS = {
    "3a5d415216dd982616776d8584c3229759999965616568624ea701e2b6a7e339",
    "6244eb71aab7b66569ae7075a9fb138a277f8d8f35eb0dc419633716e941bae1",
}
WHEEL_MODEL_FILES = ("wheels.tflite", "wheels.reference.npz", "wheels.weights.npz")


def migrate(
    detectors: Detectors, files: Files, shipped: Callable[[], tuple[Detectors, Files]]
) -> tuple[Detectors, Files]:
    """A bundle with an earlier shipped wheel model keeps its calibration, and gets today's model."""
    if hashlib.sha256(files.get("wheels.tflite", b"")).hexdigest() not in EARLIER_WHEEL_MODELS:
        return detectors, files
    new_detectors, new_files = shipped()
    wheels = detectors["wheels"] | {"model": new_detectors["wheels"]["model"]}
    return detectors | {"wheels": wheels}, files | {
        name: new_files[name] for name in WHEEL_MODEL_FILES if name in new_files
    }
