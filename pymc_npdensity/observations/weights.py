"""Decide whether weights are frequencies or sampling weights, and normalize sampling weights."""

from dataclasses import replace

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.intervals import find_unique_columns
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.validation import validate_option

WEIGHT_TYPES = ("auto", "frequency", "sampling")

INTEGER_TOLERANCE = 1e-3
"""A weight this close to an integer is a count with numerical error."""
MIN_ADJACENT_PAIR_COUNT = 14
"""Independent rows have one tie for every two pairs at adjacent lattice sites. With this many
adjacent pairs, the probability of no tie is below 0.001."""
MIN_SMOOTH_GAP_COUNT = 10
"""With fewer ratios of successive gaps, a random sample can look like a transformed lattice."""


def are_integers(weights: Array) -> bool:
    """Return whether every weight is an integer, up to `INTEGER_TOLERANCE`."""
    return bool((np.abs(weights - weights.round()) <= INTEGER_TOLERANCE).all())


def is_frequency_table(observations: Observations, covariates: Array | None = None) -> bool:
    """Return whether the rows list bins or rounded values once each, as no random sample would.

    Rows are compared within strata of equal `covariates`, censoring type and truncation window.
    """
    is_interval = np.isfinite(observations.upper - observations.lower) & (
        observations.lower < observations.upper
    )
    keys = [
        is_interval,
        np.isinf(observations.lower),
        np.isinf(observations.upper),
        *(observations.window or ()),
    ]
    keys += [] if covariates is None else list(covariates.T)
    stratum = find_unique_columns(np.array(keys, dtype=float))[1]
    rows = find_unique_columns(np.array([stratum, observations.lower, observations.upper]))[0]
    if rows.shape[1] < len(stratum):
        return False
    if is_interval.any():
        edge_count = len(
            np.unique([observations.lower[is_interval], observations.upper[is_interval]])
        )
        # Bins share their edges, and the intervals of a random sample have two edges each.
        return bool(edge_count <= 1.5 * is_interval.sum())

    values = np.where(np.isfinite(rows[1]), rows[1], rows[2])
    gaps = np.diff(values)[np.diff(rows[0]) == 0]
    if not len(gaps):
        return False
    adjacent_count = int((gaps < 1.01 * gaps.min()).sum())
    if adjacent_count >= min(MIN_ADJACENT_PAIR_COUNT, len(gaps) // 2 + 1):
        return True
    # In a random sample, successive gaps differ by a median factor of 3.
    log_ratios = np.abs(np.diff(np.log(gaps)))
    return len(log_ratios) >= MIN_SMOOTH_GAP_COUNT and np.median(log_ratios) < np.log(1.3)


def infer_weight_type(has_counts: bool, is_table: bool) -> str:
    """Return the `weight_type` that the data imply, or raise `ValueError`."""
    if has_counts == is_table:
        return "frequency" if is_table else "sampling"
    cause = (
        "they are integers, but the rows are not a table that lists each bin or rounded value once"
        if has_counts
        else "the rows are a table of bins or rounded values, but the weights are not integers"
    )
    raise ValueError(
        f'The meaning of `weights` is ambiguous: {cause}. Give `weight_type="frequency"` if each '
        'weight is a number of observations, or `weight_type="sampling"` if each row is one '
        "observation, as in a survey."
    )


def scale_sampling_weights(weights: Array, total: float, sum_of_squares: float) -> Array:
    """Scale `weights` so that they sum to Kish's effective sample size.

    `total` and `sum_of_squares` are those of the individual rows' weights. The result is rounded
    to 30 bits, so that weights that differ by a constant factor give identical draws.
    """
    mantissa, exponent = np.frexp(weights * (total / sum_of_squares))
    return np.ldexp(np.round(mantissa * 2**30), exponent - 30)


def apply_weight_type(
    observations: Observations, weight_type: str, covariates: Array | None = None
) -> Observations:
    """Return `observations` with its `weight_type` resolved, and any sampling weights scaled."""
    weight_type, weights = (
        validate_option(weight_type, "weight_type", WEIGHT_TYPES),
        observations.weights,
    )
    # A single row is rejected later, with a more specific message.
    if weights is None or len(weights) < 2:
        return observations
    if weight_type == "auto":
        has_counts = are_integers(weights) and weights.max() > 0.5
        if has_counts and weights.max() < 1.5:
            return observations
        weight_type = infer_weight_type(has_counts, is_frequency_table(observations, covariates))
    if weight_type == "frequency":
        return observations
    weights = weights / weights.max()
    weights = scale_sampling_weights(weights, weights.sum(), weights @ weights)
    return replace(observations, weights=weights, weight_type="sampling")
