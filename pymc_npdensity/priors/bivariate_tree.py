"""A bivariate Polya tree: a univariate tree along the Hilbert curve of a Gaussian copula base."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_npdensity.defaults import Defaults, get_defaults
from pymc_npdensity.discretization.context import build_prior_context
from pymc_npdensity.distributions.hilbert import GaussianCopulaBase, compute_normal_scores
from pymc_npdensity.latent_gaussian.selection import fit_parametric_base
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.bivariate import BivariateObservations
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations

_INVERSE_GOLDEN_RATIO = 0.618034


def validate_bivariate_arguments(prior_kwargs: dict[str, Any]) -> None:
    """Raise ValueError for an argument that applies only to a univariate density."""
    for key in ("base", "center"):
        if prior_kwargs.get(key) is not None:
            raise ValueError(f"In two dimensions the data choose the base: leave out `{key}`.")


def fit_copula_base(
    observations: BivariateObservations, defaults: Defaults | None = None
) -> GaussianCopulaBase:
    """Fit parametric margins, and the correlation of their normal scores."""
    constants, columns = (defaults or get_defaults()).bivariate_tree, observations.columns
    first, second = (
        fit_parametric_base(build_prior_context(None, column, defaults=defaults))
        for column in columns
    )
    scores = [
        compute_normal_scores(margin, column.values)
        for margin, column in zip((first, second), columns, strict=True)
    ]
    limit = constants.max_normal_score
    covariance = np.cov(np.clip(scores, -limit, limit), aweights=columns[0].counts)
    shrunk_covariance = constants.correlation_shrinkage * covariance[0, 1]
    correlation = float(shrunk_covariance / np.sqrt(np.diag(covariance).prod()))
    return GaussianCopulaBase((first, second), correlation)


def _compute_row_quantiles(column: Observations, levels: Array) -> Array:
    """Return the (row, level) quantiles of each row's uniform distribution on its intervals."""
    intervals = column.compute_intervals()
    # A heaped row has two intervals, which divide the range of levels by their shares.
    is_first = np.zeros(len(intervals.row), dtype=bool)
    is_first[np.unique(intervals.row, return_index=True)[1]] = True
    offsets = np.where(is_first, 0.0, 1 - intervals.share)
    fractions = (levels - offsets[:, None]) / intervals.share[:, None]
    indices, level_indices = np.nonzero((fractions >= 0) & (fractions <= 1))
    points = np.repeat(column.values[:, None], len(levels), axis=1)
    widths = intervals.upper - intervals.lower
    points[intervals.row[indices], level_indices] = (
        intervals.lower[indices] + fractions[indices, level_indices] * widths[indices]
    )
    return points


def map_to_curve(
    copula_base: GaussianCopulaBase,
    observations: BivariateObservations,
    defaults: Defaults | None = None,
) -> Observations:
    """Return the rows' positions on the curve. A rounded row becomes a lattice in its rectangle."""
    constants, columns = (defaults or get_defaults()).bivariate_tree, observations.columns
    _, row_indices, inverse = np.unique(
        observations.weighted_points[:, :2], axis=0, return_index=True, return_inverse=True
    )
    weights = np.bincount(inverse, observations.weighted_points[:, 2])
    point_count = 1
    if not all(column.rounding.is_exact for column in columns):
        max_count = max(constants.max_point_count // len(row_indices), 1)
        point_count = min(constants.points_per_rounded_row, max_count)
    indices = np.arange(point_count)
    lattice = (indices + 0.5) / point_count, (0.5 + indices * _INVERSE_GOLDEN_RATIO) % 1
    points = [
        _compute_row_quantiles(column.select_rows(row_indices), levels)
        for column, levels in zip(columns, lattice, strict=True)
    ]
    positions = copula_base.to_curve(np.stack(points, axis=-1).reshape(-1, 2))
    return Observations(
        positions,
        positions,
        np.repeat(weights / point_count, point_count),
        domain=Domain(0.0, 1.0),
        weight_type=columns[0].weight_type,
    ).distinct


def build_tree_arguments(
    prior_kwargs: dict[str, Any],
    observations: BivariateObservations,
    is_conjugate: bool,
    defaults: Defaults | None = None,
) -> dict[str, Any]:
    """Return ``prior_kwargs`` with a uniform base and the defaults for a tree along the curve."""
    constants = (defaults or get_defaults()).bivariate_tree
    sample_size = observations.weighted_points[:, 2].sum()
    binary_depth = (
        constants.conjugate_depth.evaluate(sample_size) if is_conjugate else constants.nuts_depth
    )
    arguments = {**prior_kwargs, "base": pm.Uniform.dist(0.0, 1.0)}
    if arguments.get("depth") is None and np.ndim(arguments.get("concentration", 0)) == 0:
        branches = max(arguments.get("branches", 2), 2)
        arguments["depth"] = max(round(binary_depth / np.log2(branches)), 1)
    if is_conjugate and arguments.get("concentration") is None:
        arguments["markov"] = {"growth": constants.growth, **(arguments.get("markov") or {})}
    return arguments
