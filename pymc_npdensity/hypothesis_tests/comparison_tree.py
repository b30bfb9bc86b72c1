"""The posterior of the departure tree for several samples, conditional on their pooled counts."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.departure_tree import (
    ChildValues,
    DeparturePrior,
    TreeMessages,
    build_centered_betas,
    compute_sequence_logp,
    sample_leaf_masses,
    sum_children,
)
from pymc_npdensity.numerics.special import Array, log_mean_exp

_MAX_CONVOLUTION_TERMS = 48


def _compute_log_binomial(left: Array, right: Array) -> Array:
    """Return the log of (left + right) choose left."""
    return -special.betaln(left + 1, right + 1) - np.log1p(left + right)


def _compute_beta_binomial_logp(count: Array, size: Array, a: Array, b: Array) -> Array:
    remainder = size - count
    return _compute_log_binomial(count, remainder) + compute_sequence_logp(a, b, count, remainder)


def compute_pooled_count_logp(a: Array, b: Array, sizes: Array, pooled_left: Array) -> Array:
    """Return the log probability that independent beta-binomial counts sum to `pooled_left`.

    `sizes` has shape (sample, node). All samples but the largest are approximated by one
    beta-binomial with the same variance, which is exact for two samples. A long convolution has
    smooth terms, and is evaluated by the midpoint rule.
    """
    largest_size = sizes.max(axis=0)
    other_size = sizes.sum(axis=0) - largest_size
    pair_count = (sizes * (sizes - 1)).sum(axis=0) - largest_size * (largest_size - 1)
    pair_fraction = pair_count / np.maximum(other_size * (other_size - 1), 1)
    correlation = np.maximum(pair_fraction / (a + b + 1), 1e-7)
    mean, concentration = a / (a + b), 1 / correlation - 1
    min_variance = np.minimum(
        largest_size * (1 + (largest_size - 1) / (a + b + 1)),
        other_size * (1 + (other_size - 1) * correlation),
    )
    radius = 8 + 8 * np.sqrt(mean * (1 - mean) * min_variance)
    first = np.maximum(
        np.maximum(pooled_left - largest_size, 0), np.floor(other_size * mean - radius)
    )
    last = np.minimum(np.minimum(pooled_left, other_size), np.ceil(other_size * mean + radius))
    length = last - first + 1
    stride = np.maximum(length / _MAX_CONVOLUTION_TERMS, 1)
    offsets = np.multiply.outer(np.arange(_MAX_CONVOLUTION_TERMS) + 0.5, stride)
    other_left = first + np.minimum(offsets, length - 0.5) - 0.5
    log_terms = _compute_beta_binomial_logp(pooled_left - other_left, largest_size, a, b)
    log_terms += _compute_beta_binomial_logp(
        other_left, other_size, concentration * mean, concentration * (1 - mean)
    )
    return special.logsumexp(log_terms, b=stride * (offsets < length), axis=0)


def _compute_node_log_factors(left: Array, right: Array, a: Array, b: Array) -> Array:
    """Return log Bayes factors with shape (Beta prior, node), from counts by (sample, node).

    They are conditional on the pooled counts, given which the null permutes the labels uniformly.
    """
    logp = compute_sequence_logp(a[:, None], b[:, None], left[None], right[None]).sum(axis=1)
    pooled_left, pooled_right = left.sum(axis=0), right.sum(axis=0)
    conditional_logp = logp - compute_pooled_count_logp(a, b, left + right, pooled_left)
    return conditional_logp + _compute_log_binomial(pooled_left, pooled_right)


def _round_counts(counts: Array) -> Array:
    """Return integer counts whose cumulative sums are nearest to those of `counts`."""
    return np.diff(np.floor(counts.cumsum(axis=-1) + 0.5 + 1e-6), prepend=0.0)


@dataclass(frozen=True, eq=False)
class ComparisonPosterior:
    """The posterior over departures of the samples in `cells` from their pooled distribution."""

    cells: BinnedSamples
    prior: DeparturePrior
    counts: ChildValues
    pooled_counts: ChildValues
    betas: ChildValues
    log_factors: Array
    messages: TreeMessages

    @property
    def log_bayes_factor(self) -> float:
        """The log Bayes factor for a difference between the samples."""
        return float(self.prior.compute_log_bayes_factor(self.messages)[0])

    def sample_masses(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Sample the population's cell probabilities, with shape (draw, sample, cell)."""
        null_indices = np.zeros(draw_count, dtype=int)
        departures = self.prior.sample_departures(self.messages, null_indices, rng)
        masses = sample_leaf_masses(
            departures,
            null_indices,
            self.pooled_counts,
            self.betas,
            self.log_factors,
            self.counts,
            rng,
        )
        return self.cells.convert_to_population(masses[..., self.cells.leaf_indices])


def compute_comparison_posterior(cells: BinnedSamples) -> ComparisonPosterior:
    """Return the exact posterior given the effective counts of `cells`."""
    prior = DeparturePrior(cells.leaf_mask)
    left, right = sum_children(cells.pad_to_leaves(_round_counts(cells.effective_counts)))
    # Unrounded counts leave no cell of the null empty.
    pooled = sum_children(cells.pad_to_leaves(cells.effective_counts.sum(axis=0, keepdims=True)))
    a, b = build_centered_betas(*pooled)
    has_rows = prior.is_splittable & (left.sum(axis=0) > 0) & (right.sum(axis=0) > 0)
    log_factors = np.zeros_like(a)
    log_factors[:, 0, has_rows] = _compute_node_log_factors(
        left[:, has_rows], right[:, has_rows], a[:, 0, has_rows], b[:, 0, has_rows]
    )
    messages = prior.run_upward_pass(log_mean_exp(log_factors))
    return ComparisonPosterior(cells, prior, (left, right), pooled, (a, b), log_factors, messages)
