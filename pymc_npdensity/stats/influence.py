"""Find the rows whose PSIS scores are unreliable, and score them by refitting.

PSIS reweights the draws under one prior. That prior was built from all rows, so it has mass
wherever a row is. This matters only where rows are sparse, which shows as high leverage: the drop
from a row's log predictive density to its elpd.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.progress import track_progress
from pymc_npdensity.stats.resampling import get_left_out_weights

MIN_LEVERAGE = 0.1
"""A row in a separate cluster of m rows has a leverage of about 1 / m."""
MIN_SPREADING_ERROR = 0.4
"""An error of PSIS, in nats, at which the row's neighbors are refitted too."""
MAX_EXTREME_TIES = 10
"""An extreme value with more observations than this stays the extreme without one of them."""

type Refit = Callable[[Observations, Observations], float]
"""Maps the training rows and one held-out row to its log predictive density; NaN on failure."""


def _remove_observation(rows: Observations, index: int, weight: float) -> Observations:
    weights = rows.counts.copy()
    weights[index] -= weight
    return replace(rows, weights=weights).select_rows(weights > 1e-3 * weight)


def refit_influential_rows(
    observations: Observations, scores: Array, refit: Refit, max_refits: int, good_k: float
) -> Array:
    """Return each row's elpd by `refit`, or NaN where PSIS suffices.

    `scores` are the PSIS scores. Rows are taken in order of priority: the two extremes, then
    by leverage, by Pareto k above `good_k`, or by the error at a neighbor.
    """
    if observations.weight_type == "sampling":
        rows, inverse = observations, np.arange(len(observations.lower))
    else:
        rows, inverse = observations.merge_duplicates()
    by_row = np.empty((3, len(rows.lower)))
    by_row[:, inverse] = scores
    order = np.argsort(rows.values, kind="stable")
    elpd, lppd, pareto_k = by_row[:, order]
    left_out_weights = get_left_out_weights(rows)

    priority = np.fmax(lppd - elpd, np.where(pareto_k > good_k, pareto_k, 0.0))
    for position in (0, -1):
        if rows.counts[order[position]] <= MAX_EXTREME_TIES * left_out_weights[order[position]]:
            priority[position] = np.inf
    refitted = np.full(len(order), np.nan)
    for _ in track_progress(range(max_refits), "Refitting without influential rows"):
        position = int(priority.argmax())
        if priority[position] < MIN_LEVERAGE:
            break
        index, priority[position] = order[position], -np.inf
        training = _remove_observation(rows, index, left_out_weights[index])
        refitted[index] = refit(training, rows.select_rows(np.array([index])))
        if (error := abs(refitted[index] - elpd[position])) > MIN_SPREADING_ERROR:
            neighbors = priority[max(position - 2, 0) : position + 3]
            neighbors[:] = np.where(neighbors > -np.inf, np.maximum(neighbors, error), neighbors)
    return refitted[inverse]
