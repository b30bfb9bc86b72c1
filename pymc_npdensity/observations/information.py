"""Compute the curvature of the grid log-likelihood, for the Laplace approximation."""

import numpy as np
from scipy import sparse

from pymc_npdensity.kernels.grid_likelihood import (
    MAX_DIRECT_SUM_LENGTH,
    GridStatistics,
    compute_expected_counts,
    compute_interval_masses,
    integrate_subcells,
)
from pymc_npdensity.numerics.special import Array


def _build_span_matrix(starts: Array, lengths: Array, subcell_count: int) -> sparse.csr_array:
    """Return the 0/1 matrix of shape (span, subcell) that marks the subcells of each span."""
    row_pointers = np.r_[0, np.cumsum(lengths)]
    columns = np.arange(row_pointers[-1]) + np.repeat(starts - row_pointers[:-1], lengths)
    return sparse.csr_array(
        (np.ones(len(columns)), columns, row_pointers), (len(starts), subcell_count)
    )


def _compute_set_means(
    statistics: GridStatistics, mass: Array, set_mass: Array, design: Array
) -> Array:
    """Return the conditional mean of the rows of `design` on each set."""
    starts, stops, sets = statistics.span_start, statistics.span_stop, statistics.span_set
    weighted = mass[:, None] * design
    span_weights = sparse.csr_array(
        (statistics.span_coefficient / set_mass[sets], (sets, np.arange(len(sets))))
    )
    if (statistics.span_coefficient != 1).any():
        # Such sets have many short spans, so one row of sums for each span would be too large.
        return (span_weights @ _build_span_matrix(starts, stops - starts, len(mass))) @ weighted
    zeros = np.zeros(design.shape[1])
    prefix = np.vstack([zeros, np.cumsum(weighted, axis=0)])
    suffix = np.vstack([np.cumsum(weighted[::-1], axis=0)[::-1], zeros])
    is_lower_half = np.cumsum(mass)[stops - 1] < mass.sum() / 2
    sums = np.where(
        is_lower_half[:, None], prefix[stops] - prefix[starts], suffix[starts] - suffix[stops]
    )
    is_short = stops - starts <= MAX_DIRECT_SUM_LENGTH
    direct_sums = _build_span_matrix(starts, (stops - starts) * is_short, len(mass)) @ weighted
    return span_weights @ np.where(is_short[:, None], direct_sums, sums)


def compute_information(
    statistics: GridStatistics, basis: Array, tilt: Array
) -> tuple[Array, Array]:
    """Return the information matrix of the coefficients of `basis` at `tilt`, and the anchor row.

    The likelihood does not identify the tilt's additive constant. The matrix is the negative
    Hessian plus ``outer(anchor, anchor)``, which makes it that of Poisson counts, and is projected
    to be positive semi-definite.
    """
    mass, centroid, _ = integrate_subcells(statistics, tilt)
    set_mass = compute_interval_masses(statistics, mass)
    design = basis[statistics.left]
    design += (basis[statistics.right] - design) * centroid[:, None]
    observed, normalizers = statistics.observed_weight, statistics.normalizer_weight
    expected = np.maximum(compute_expected_counts(statistics, mass, set_mass, normalizers), 0)
    net = np.maximum(expected - compute_expected_counts(statistics, mass, set_mass, observed), 0)
    anchor = expected @ design / np.sqrt(expected.sum())
    information = design.T @ (net[:, None] * design)
    if len(set_mass) == 1:
        return information, anchor

    means = _compute_set_means(statistics, mass, set_mass, design)
    information += means.T @ (observed[:, None] * means)
    is_full_support = (normalizers > 0) & (set_mass > (1 - 1e-12) * mass.sum())
    # With one distinct normalizer, its term cancels the anchor's.
    if (normalizers[~is_full_support] > 0).sum() + is_full_support.any() > 1:
        information += np.outer(anchor, anchor) - means.T @ (normalizers[:, None] * means)
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        information = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
    return information, anchor
