"""What the signal models see, defined once for numpy and for TensorFlow.

A window is [lags, signals], in units of each signal's span. The default model's features are companded linear maps of
it, a block for each signal: the level, the changes over each lag, and the errors of forecasts from the other signals.
"""

import io
from typing import Any, NamedTuple

import numpy as np

TICK_S = 0.02
LAGS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
# Unsigned changes up to these rows of the window join it, since a rate such as steering speed often has no sign.
MOTION_ROWS = slice(2, 6, 3)
PAPER_TICK_S = 0.1
PAPER_LAGS = tuple(range(99, -1, -1))
FEATURE_LIMIT = 5.0
CAUTION, STRANGEST = 3.0, 5.0
WINDOW_LIMITS = (-2.0, 3.0)  # a wilder lie is no more of a lie, and would swamp the forecasts of honest signals
PAPER_LIMITS = (-16.0, 16.0)  # standard deviations


def with_motion(xp: Any, windows: Any) -> Any:
    """[batch, lags, signals] to [batch, inputs]."""
    rows = xp.concatenate([windows, abs(windows[:, MOTION_ROWS] - windows[:, :1])], axis=1)
    return xp.reshape(rows, (-1, rows.shape[1] * rows.shape[2]))


class FeatureMap(NamedTuple):
    matrix: np.ndarray  # [inputs, features]
    bias: np.ndarray
    resting: np.ndarray  # each signal's median
    others: np.ndarray  # [signals, signals]: one over each other signal's usual distance from rest; zero for itself

    def __call__(self, xp: Any, windows: Any) -> Any:
        """Unclipped: past FEATURE_LIMIT, the INT8 input saturates."""
        return xp.arcsinh(with_motion(xp, windows) @ self.matrix + self.bias)

    def caution(self, xp: Any, windows: Any) -> Any:
        """What to take off each signal's logit while another signal is further from rest than it usually gets.

        Training saw little of such driving, so the network is surer there than it should be. A signal cannot earn
        this for itself.
        """
        strangeness = xp.max(xp.max(abs(windows - self.resting), axis=1)[:, None] * self.others, axis=2)
        return CAUTION * xp.log(xp.minimum(xp.maximum(strangeness, 1.0), STRANGEST))

    def expected(self, window: np.ndarray, signal: int) -> float:
        """What the other signals and this one's earlier values forecast for it. That error ends the signal's block."""
        column = (signal + 1) * len(self.bias) // window.shape[1] - 1
        error = np.sinh(self(np, window[None])[0, column]) / self.matrix[signal, column]
        return float(window[0, signal] - error)

    def pack(self) -> bytes:
        out = io.BytesIO()
        np.savez_compressed(out, **self._asdict())
        return out.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> "FeatureMap":
        with np.load(io.BytesIO(content)) as stored:
            return cls(*(stored[name] for name in cls._fields))
