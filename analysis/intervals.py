"""Student's t intervals over the seeds of one task, where a bootstrap of so few values would be too narrow."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # t quantiles, without the slow import of scipy.stats

from mbbench.analysis.data import Array

CONFIDENCE = 0.95
STATISTICS = ("iqm", "mean", "median")


class Estimate(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan


def half_width(deviation: Array | float, count: Array | int) -> Array:
    """Of the interval of a mean, from the sample deviation. NaN for one seed."""
    return np.asarray(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * deviation / np.sqrt(count))


def seed_statistics(scores: Array) -> dict[str, Estimate]:
    """The IQM, mean and median of one task's seeds. One seed gets no interval."""
    count = len(scores)
    if count == 0:
        return dict.fromkeys(STATISTICS, Estimate(np.nan))
    ordered, cut = np.sort(scores), count // 4
    values = {"iqm": ordered[cut : count - cut].mean(), "mean": scores.mean(), "median": np.median(scores)}
    width = float(half_width(scores.std(ddof=1), count)) if count > 1 else np.nan
    # Under normal noise, the standard errors of an IQM and a median are at most these multiples of a mean's.
    widening = {"iqm": 1.093 if cut else 1.0, "mean": 1.0, "median": 1.253 if count > 2 else 1.0}
    return {
        name: Estimate(float(value), float(value - widening[name] * width), float(value + widening[name] * width))
        for name, value in values.items()
    }
