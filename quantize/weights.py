"""A model's float weights as plain arrays: no pickle, no code."""

import io
from typing import Any

import numpy as np


def pack_weights(model: Any) -> bytes:
    out = io.BytesIO()
    np.savez_compressed(out, *model.get_weights())
    return out.getvalue()


def unpack_weights(content: bytes) -> list[np.ndarray]:
    with np.load(io.BytesIO(content)) as stored:
        return [stored[f"arr_{index}"] for index in range(len(stored.files))]


def load_weights(model: Any, content: bytes) -> None:
    model.set_weights(unpack_weights(content))
