"""ROC and precision-recall curves, and other detectors' scores brought onto our steps."""

from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...firmware_interface.user_csv import CsvRows, open_lines
from ..series import Series, held

CURVE_POINTS = 400
CURVES_RULE = (
    "ROC and PR areas take every scored step: positive under attack, negative otherwise. PR area is average precision."
)
RIVAL_RULE = (
    "Another detector is scored on our steps. At each it has its highest score since the step before, or else its "
    "latest one, or its lowest before it has any."
)


class ScoreCurves(NamedTuple):
    roc_area: float
    pr_area: float
    false_rates: np.ndarray  # thinned, for a plot
    recalls: np.ndarray
    precisions: np.ndarray


def curves(scores: np.ndarray, attacked: np.ndarray) -> ScoreCurves | None:
    """None unless there are both attacked and clean steps. Equal scores share one threshold."""
    if attacked.all() or not attacked.any():
        return None
    _, ranks = np.unique(-scores, return_inverse=True)
    hits, raised = np.bincount(ranks, attacked).cumsum(), np.bincount(ranks).cumsum()
    recalls, false_rates = np.append(0, hits / hits[-1]), np.append(0, (raised - hits) / (raised - hits)[-1])
    precisions = np.append(1, hits / raised)
    roc_area = np.diff(false_rates) @ (recalls[1:] + recalls[:-1]) / 2
    kept = np.unique(np.searchsorted(recalls + false_rates, np.linspace(0, 2, CURVE_POINTS)))
    return ScoreCurves(
        float(roc_area), float(np.diff(recalls) @ precisions[1:]), false_rates[kept], recalls[kept], precisions[kept]
    )


def read_scores(path: Path) -> Series:
    """A CSV with `time` and `score` columns, in order of time. Higher is more suspicious."""
    numbers, remedy = array("d"), "give --against a CSV with the columns time and score"
    with open_lines(path, remedy) as lines:
        rows = CsvRows(path, lines, lambda cells: {"time", "score"} <= set(map(str.lower, cells)), remedy)
        time_at, score_at = map([name.lower() for name in rows.header].index, ("time", "score"))
        for row in rows:
            numbers.extend((rows.number(row[time_at]), rows.number(row[score_at])))
    pairs = np.asarray(numbers).reshape(-1, 2)
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    return pairs[:, 0], pairs[:, 1]


def on_steps(series: Series, steps_s: np.ndarray) -> np.ndarray:
    """Another detector's scores at our steps, by RIVAL_RULE."""
    times_s, scores = series[0] - 1e-6, series[1]  # a time that was rounded up still belongs to its step
    result = held((times_s, scores), steps_s)
    result[np.isnan(result)] = scores.min()
    inside = (times_s > steps_s[0]) & (times_s <= steps_s[-1])
    np.maximum.at(result, np.searchsorted(steps_s, times_s[inside]), scores[inside])
    return result
