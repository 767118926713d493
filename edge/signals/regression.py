"""Linear forecasts of each signal from the whole window of the others, and from its own earlier values.

They know which signal leads which, as the pedal leads the torque, and so show a jump that nothing else went with.
"""

from typing import Any

import numpy as np

from .mixture import LONG_VIEW, SHORT_ROW, UNKNOWN_VARIANCE

# Each forecast reads the signal's own past from this row of the window on. The last reads none of it.
OWN_PAST_ROWS = (1, 3, 6, 9)
MOTION_ROWS = slice(2, 6, 3)  # unsigned changes up to these rows join the window
RIDGE = 3e-4


def regressors(xp: Any, windows: Any) -> Any:
    """[batch, lags, signals] to [batch, rows * signals]."""
    rows = xp.concatenate([windows, abs(windows[:, MOTION_ROWS] - windows[:, :1])], axis=1)
    return xp.reshape(rows, (-1, rows.shape[1] * rows.shape[2]))


def error_weights(covariance: np.ndarray, known: np.ndarray, finest: np.ndarray) -> np.ndarray:
    """[regressors, forecasts, signals]: from centred regressors to each error, in units of its spread in training."""
    count, lags = known.shape[1], OWN_PAST_ROWS[-1]
    at = np.arange(len(covariance)).reshape(-1, count)
    unknown = np.tile(~known[0], (len(at), 1))
    unknown[SHORT_ROW + 1 : lags] |= ~known[LONG_VIEW]
    precision = np.linalg.inv(covariance + np.diag(RIDGE + UNKNOWN_VARIANCE * unknown.ravel()))
    forecasts = []
    for first_row in OWN_PAST_ROWS:
        unread = np.concatenate([at[:first_row], at[lags:]]).T  # [signals, rows], beginning with the present value
        given_rest = np.linalg.inv(precision[unread[:, :, None], unread[:, None]])
        weights = np.einsum("rsu,su->rs", precision[:, unread], given_rest[:, 0])
        spread = np.sqrt(abs(np.sum(covariance @ weights * weights, axis=0)))
        forecasts.append(weights / np.maximum(spread, finest))
    return np.stack(forecasts, axis=1)
