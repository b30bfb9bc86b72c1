"""Leave-one-out cross-validation by PSIS, in bounded memory."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy import special

from pymc_npdensity.distributions.draws import count_draws
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.progress import track_progress
from pymc_npdensity.stats.resampling import get_left_out_weights, split_into_terms
from pymc_npdensity.validation import warn_user

_MAX_SCORED_ROWS = 3000
"""With more distinct exact values than this, most scores are interpolated."""


def compute_psis_scores(log_likelihood: Array, r_eff: float) -> Array:
    """Return the elpd, the log predictive density and Pareto k, with shape (3, row).

    `log_likelihood` has shape (draw, row).
    """
    is_varying = np.ptp(log_likelihood, axis=0) > 1e-12
    elpd, pareto_k = log_likelihood[0].copy(), np.zeros(len(is_varying))
    if is_varying.any():
        varying = np.ascontiguousarray(log_likelihood[:, is_varying].T)
        log_weights, pareto_k[is_varying] = array_stats.psislw(varying, r_eff=r_eff)
        elpd[is_varying] = special.logsumexp(log_weights + varying, axis=1)
    return np.array([elpd, log_mean_exp(log_likelihood), pareto_k])


def _score_rows_by_psis(
    draws: MixedDistribution, rows: Observations, indices: Array, r_eff: float
) -> Array:
    chunks = track_progress(split_into_chunks(indices, count_draws(draws)), "Cross-validating")
    return np.hstack(
        [
            compute_psis_scores(compute_pointwise_logp(draws, rows.select_rows(chunk)), r_eff)
            for chunk in chunks
        ]
    )


def _score_distinct_rows(draws: MixedDistribution, rows: Observations, r_eff: float) -> Array:
    """Score sorted distinct rows, interpolating between a few exact values per cell if many."""
    grid, x = draws.grid, rows.lower
    exact_indices = np.flatnonzero(
        (x == rows.upper) & ~np.isin(x, [*rows.atoms, *rows.rounding.heaps])
    )
    has_common_window = rows.window is None or not any(
        np.ptp(end) > 0 for end in np.nan_to_num(rows.window)
    )
    if len(exact_indices) <= _MAX_SCORED_ROWS or not has_common_window or rows.model.row_parameters:
        return _score_rows_by_psis(draws, rows, np.arange(len(x)), r_eff)
    cell_starts = x[exact_indices].searchsorted(grid.knots)
    positions = (
        np.linspace(cell_starts[:-1], cell_starts[1:] - 1, 2 if grid.is_piecewise_constant else 5)
        .round()
        .astype(int)
    )
    anchors = exact_indices[np.unique(np.clip(positions, 0, len(exact_indices) - 1))]
    is_scored = np.ones(len(x), dtype=bool)
    is_scored[exact_indices], is_scored[anchors] = False, True
    by_row = np.empty((3, len(x)))
    by_row[:, is_scored] = _score_rows_by_psis(draws, rows, np.flatnonzero(is_scored), r_eff)
    log_base = np.outer([1, 1, 0], grid.base.logpdf(x[exact_indices]))
    for score, offset in zip(by_row, log_base, strict=True):
        anchor_scores = score[anchors] - offset[exact_indices.searchsorted(anchors)]
        score[exact_indices] = offset + np.interp(x[exact_indices], x[anchors], anchor_scores)
    return by_row


def compute_row_scores(draws: MixedDistribution, observations: Observations, r_eff: float) -> Array:
    """Return the PSIS scores of each row of `observations`, with shape (3, row)."""
    rows, inverse = observations.merge_duplicates()
    return _score_distinct_rows(draws, rows, r_eff)[:, inverse]


def adjust_for_weights(by_row: Array, observations: Observations) -> Array:
    """Return PSIS scores that leave out each observation's weight instead of a weight of 1.

    The drop from the log predictive density to the elpd is proportional to that weight where the
    log-likelihood is normal over the draws. Rows with a large drop are refitted afterward.
    """
    elpd, lppd, pareto_k = by_row
    return np.array(
        [elpd + (1 - get_left_out_weights(observations)) * (lppd - elpd), lppd, pareto_k]
    )


def shift_scores(by_row: Array, offsets: Array) -> Array:
    """Add `offsets` to the elpd and to the log predictive density, which has the same bias."""
    return by_row + np.outer([1, 1, 0], offsets)


def get_pareto_k_threshold(draw_count: int) -> float:
    """Return the largest Pareto k at which PSIS is reliable."""
    return float(min(1 - 1 / np.log10(max(draw_count, 2)), 0.7))


def build_elpd_result(
    variables: list[tuple[Array, Observations]], draw_count: int, dim: str, has_observed: bool
) -> Any:
    """Return ArviZ's ELPD result from the PSIS scores and the rows of each observed variable."""
    columns = []
    for by_row, observations in variables:
        indices, weights = split_into_terms(observations)
        # A sampling weight scales one observation; a frequency counts independent ones.
        variance_weights = weights**2 if observations.weight_type == "sampling" else weights
        columns.append(
            (*by_row[:, indices], weights, variance_weights, observations.values[indices])
        )
    elpd, lppd, pareto_k, weights, variance_weights, observed = (
        np.concatenate(parts) if len(parts) > 1 else parts[0]
        for parts in zip(*columns, strict=True)
    )
    good_k = get_pareto_k_threshold(draw_count)
    if bad_count := int((pareto_k > good_k).sum()):
        warn_user(
            f"Pareto k is above {good_k:.2f} for {bad_count:,} of {len(pareto_k):,} observations, "
            "whose terms may be optimistic."
        )
    return ELPDDataLOO(
        elpd=float(weights @ elpd),
        se=float(np.sqrt(variance_weights @ (elpd - weights @ elpd / weights.sum()) ** 2)),
        p=float(weights @ (lppd - elpd)),
        n_samples=draw_count,
        n_data_points=len(elpd),
        scale="log",
        warning=bad_count > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(weights * elpd, dims=dim),
        pareto_k=xr.DataArray(pareto_k, dims=dim),
        observed=xr.DataArray(observed, dims=dim) if has_observed else None,
    )
