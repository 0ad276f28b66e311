"""The interquartile mean over seeds, with bootstrap intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
_MAX_POINTS = 200


class Estimate(NamedTuple):
    """A statistic and its 95% interval, which one seed alone does not have."""

    value: float
    low: float | None
    high: float | None


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def estimate(values: Sequence[float]) -> Estimate:
    middle, low, high = (float(each[0]) for each in _with_interval(np.array(values)[:, None]))
    return Estimate(middle, low, high) if len(values) > 1 else Estimate(middle, None, None)


def band(curves: Sequence[Curve], end: float) -> Band:
    """Seeds are evaluated at moments of their own, so each is interpolated at those of all the others."""
    start = min(end, max(curve.x[0] for curve in curves))
    x = np.unique(np.clip(np.concatenate([curve.x for curve in curves]), start, end))
    if len(x) > _MAX_POINTS:
        x = np.linspace(start, end, _MAX_POINTS)
    return Band(x, *_with_interval(np.array([np.interp(x, *curve) for curve in curves])))


def _with_interval(values_SX: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    middle = interquartile_mean(values_SX)
    if len(values_SX) == 1:
        return middle, middle, middle
    # Percentiles, because the default BCa is undefined wherever all seeds agree, as on a solved task.
    low, high = stats.bootstrap(
        (values_SX,),
        interquartile_mean,
        n_resamples=RESAMPLES,
        batch=250,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return middle, low, high
