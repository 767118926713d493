"""A model's float weights as plain arrays: no pickle, no code."""

import io
from typing import Any

import numpy as np


def pack_weights(model: Any) -> bytes:
    out = io.BytesIO()
    np.savez_compressed(out, *model.get_weights())
    return out.getvalue()


def load_weights(model: Any, content: bytes) -> None:
    with np.load(io.BytesIO(content)) as stored:
        model.set_weights([stored[f"arr_{index}"] for index in range(len(stored.files))])
