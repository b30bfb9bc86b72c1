"""Map weighted rows to the unweighted observations that ArviZ expects."""

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations

MAX_LOO_TERMS = 20_000_000


def get_left_out_weights(observations: Observations) -> Array:
    """Return the weight that one observation of each row contributes to the likelihood."""
    return (
        observations.counts
        if observations.weight_type == "sampling"
        else np.minimum(observations.counts, 1.0)
    )


def split_into_terms(observations: Observations) -> tuple[Array, Array]:
    """Return the row index and the weight of each LOO term. The terms sum to the row's weight.

    A row with a frequency has that many terms, to the nearest integer. A row with a sampling
    weight has one, and so has every row if there would be more than `MAX_LOO_TERMS`.
    """
    indices, weights = np.arange(len(observations.lower)), observations.counts
    if (
        observations.weights is None
        or observations.weight_type == "sampling"
        or weights.sum() > MAX_LOO_TERMS
    ):
        return indices, weights
    term_counts = np.maximum(weights.round(), 1).astype(int)
    return indices.repeat(term_counts), (weights / term_counts).repeat(term_counts)


def count_observations(observations: Observations) -> int:
    """Return the length of the result of `resample_rows`, without allocating it."""
    return round(float(observations.counts.sum()))


def resample_rows(observations: Observations) -> Array:
    """Return the row indices of an unweighted sample that is equivalent to `observations`.

    Integer weights repeat their rows. Other weights are resampled systematically in order of
    value, which keeps the empirical cdf within half an observation of the weighted one. The result
    is deterministic, so all fits to the same data get the same observations.
    """
    if observations.weights is None:
        return np.arange(len(observations.lower))
    order = np.argsort(observations.values, kind="stable")
    cumulative = np.cumsum(observations.weights[order])
    cumulative *= count_observations(observations) / cumulative[-1]
    return np.sort(order.repeat(np.diff(cumulative.round(), prepend=0).astype(int)))
