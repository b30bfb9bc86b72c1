"""Distances between conditional densities over a design (Martin and Hong, sections 6 and 7)."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from pymc_npdensity.distributions.quadrature import QuadratureRule
from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.progress import track_progress
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.covariate_rows import encode_rows
from pymc_npdensity.results.reference_density import (
    ReferenceDensity,
    get_logpdf,
    get_reference_quantiles,
    is_distribution_object,
)
from pymc_npdensity.stats.distances import compute_density_distances

MAX_POINT_COUNT = 48
"""A design with more distinct rows is represented by a stratified sample of this size."""
_MASS_TOLERANCE = 2e-3


def _compute_mean(distances: Array, weights: Array) -> Array:
    # A row with weight 0 may have an infinite distance.
    return distances[:, weights > 0] @ weights[weights > 0]


def _compute_root_mean_square(distances: Array, weights: Array) -> Array:
    return np.sqrt(_compute_mean(distances**2, weights))


def _compute_maximum(distances: Array, weights: Array) -> Array:
    return distances.max(axis=1)


_DESIGN_METRICS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "l1": ("l1", _compute_mean),
    "hellinger": ("hellinger", _compute_root_mean_square),
    "max_hellinger": ("hellinger", _compute_maximum),
    "hellinger_q": ("hellinger", _compute_mean),
    "kl": ("kl", _compute_mean),
    "kl_variation": ("kl_variation", _compute_mean),
}
"""The metric at each row of the design, and its reduction over the weighted rows."""
METRICS = tuple(_DESIGN_METRICS)


def get_conditional_truth(truth: Any, labels: tuple[Any, ...]) -> Any:
    """Return the true distribution for the row of covariates with the values `labels`."""
    if isinstance(truth, Mapping):
        key = labels[0] if len(labels) == 1 else labels
        if key not in truth:
            raise ValueError(f"`truth` has no entry for {key!r}.")
        return truth[key]
    if not callable(truth) or is_distribution_object(truth):
        return truth
    parameters = inspect.signature(truth).parameters.values()
    if sum(parameter.default is parameter.empty for parameter in parameters) > len(labels):
        return lambda y: truth(y, *labels)
    return truth(*labels)


def _select_design_rows(rows: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct rows and their weights, which sum to 1.

    More than `MAX_POINT_COUNT` are replaced by a stratified sample, plus the extreme rows.
    """
    rows, inverse = np.unique(rows, axis=0, return_inverse=True)
    weights = np.bincount(inverse, counts) / counts.sum()
    if len(rows) <= MAX_POINT_COUNT:
        return rows, weights
    sample = np.cumsum(weights).searchsorted((np.arange(MAX_POINT_COUNT) + 0.5) / MAX_POINT_COUNT)
    selected = np.unique(np.r_[sample, rows.argmin(axis=0), rows.argmax(axis=0)])
    return rows[selected], np.bincount(sample, minlength=len(rows))[selected] / MAX_POINT_COUNT


def _build_row_rule(post: ConditionalPosterior, truth: Any, row: Array) -> QuadratureRule:
    """Return a quadrature rule with edges at quantiles of both `truth` and the fit at `row`."""
    levels = special.expit(np.linspace(-12, 12, 25))
    quantiles = post.evaluator.thin_draws(5).compute_continuous_quantiles(
        levels, np.tile(row, (len(levels), 1))
    )
    support = post.evaluator.support
    edges = np.r_[np.median(quantiles, axis=0), get_reference_quantiles(truth)[::2], support]
    edges = np.unique(edges[np.isfinite(edges)])
    margins = np.ptp(edges) * 4.0 ** np.arange(-1, 3)
    rule = QuadratureRule(np.r_[edges[0] - margins[::-1], edges, edges[-1] + margins], ())
    pdf = ReferenceDensity(get_logpdf(truth), rule).pdf
    return rule.refine_panels(pdf, max_mass=0.05, tolerance=1e-5)


def _compute_row_distances(post: ConditionalPosterior, truth: Any, row: Array) -> dict[str, Array]:
    """Return the distances at `row` for every draw, followed by the predictive density."""
    labels = post.regression_spec.design.decode_row(row)
    truth = get_conditional_truth(truth, labels)
    nodes, weights = _build_row_rule(post, truth, row).nodes
    log_p = get_logpdf(truth)(nodes)
    masses = weights * np.exp(log_p)
    if abs(masses.sum() - 1) > _MASS_TOLERANCE:
        raise ValueError(f"`truth` integrates to {masses.sum():.4g}, not 1, at {labels}.")
    # Every metric is an expectation under the truth, so nodes where it has no mass are dropped.
    has_mass = masses > 1e-10
    nodes, weights = nodes[has_mass], weights[has_mass] / masses.sum()
    log_q = post.evaluator.apply_function(
        lambda distribution, i: distribution.logpdf(nodes[i]), np.tile(row, (len(nodes), 1))
    )
    log_q = np.vstack([log_q, log_mean_exp(log_q)])
    return compute_density_distances(log_p[has_mass], log_q, lambda values: values @ weights)


def compute_conditional_distances(
    post: ConditionalPosterior,
    truth: Any,
    metrics: Sequence[str],
    group: Any = None,
    given: Any = None,
) -> dict[str, Array]:
    """Return each metric for every draw, followed by its value for the predictive density.

    The design is `group` and `given`, or the fitted rows if both are None.
    """
    is_fitted_design = group is None and given is None
    rows = post.fitted_covariates if is_fitted_design else encode_rows(post, group, given)
    observations = post.observations if is_fitted_design else None
    counts = np.ones(len(rows)) if observations is None else observations.counts
    rows, weights = _select_design_rows(rows, counts)
    by_row = [_compute_row_distances(post, truth, row) for row in track_progress(rows, "Measuring")]
    distances = {}
    for metric in metrics:
        row_metric, reduce = _DESIGN_METRICS[metric]
        distances[metric] = reduce(np.column_stack([row[row_metric] for row in by_row]), weights)
    return distances
