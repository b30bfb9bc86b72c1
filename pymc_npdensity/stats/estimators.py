"""Bayes estimators of a density for losses other than KL (Barron 1988, section 5).

Each minimizes the posterior expected loss among functions that integrate to 1.
"""

from collections.abc import Callable

import numpy as np

from pymc_npdensity.distributions.draws import count_draws, select_representative_draw
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.quadrature import build_quadrature_rule
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array


def _reduce_over_draws(
    draws: MixedDistribution, x: Array, reduce: Callable[[Array], Array]
) -> Array:
    """Return `reduce` of the densities at `x`, which it receives with shape (draw, point)."""
    chunks = split_into_chunks(x, count_draws(draws))
    return np.concatenate([reduce(np.exp(draws.logpdf(chunk))) for chunk in chunks])


def _build_quadrature_nodes(draws: MixedDistribution) -> tuple[Array, Array]:
    representative = select_representative_draw(draws)
    rule = build_quadrature_rule(draws.density.grid)
    return rule.refine_panels(lambda x: np.exp(representative.logpdf(x))[0]).nodes


def _get_atom_masses(draws: MixedDistribution) -> Array:
    return draws.masses[:, :-1] if draws.atoms else np.empty((count_draws(draws), 0))


def _compute_squared_mean_root(densities: Array) -> Array:
    return np.sqrt(densities).mean(axis=0) ** 2


def compute_hellinger_estimate(draws: MixedDistribution, x: Array) -> Array:
    """Return the normalized square of the posterior mean of the root density at `x`."""
    nodes, weights = _build_quadrature_nodes(draws)
    normalizer = (
        _reduce_over_draws(draws, nodes, _compute_squared_mean_root) @ weights
        + _compute_squared_mean_root(_get_atom_masses(draws)).sum()
    )
    return _reduce_over_draws(draws, x, _compute_squared_mean_root) / normalizer


def compute_l1_estimate(draws: MixedDistribution, x: Array) -> Array:
    """Return the pointwise posterior quantile at `x`, at the level where it integrates to 1.

    Without that constraint it would be the median; a Lagrange multiplier moves the level.
    """
    nodes, weights = _build_quadrature_nodes(draws)
    draw_count = count_draws(draws)
    mass_by_rank = np.sort(_get_atom_masses(draws), axis=0).sum(axis=1)
    for chunk in split_into_chunks(np.arange(len(nodes)), draw_count):
        mass_by_rank += np.sort(np.exp(draws.logpdf(nodes[chunk])), axis=0) @ weights[chunk]
    level = np.interp(1.0, mass_by_rank, np.linspace(0, 1, draw_count))
    return _reduce_over_draws(draws, x, lambda densities: np.quantile(densities, level, axis=0))


BAYES_ESTIMATORS: dict[str, Callable[[MixedDistribution, Array], Array]] = {
    "hellinger": compute_hellinger_estimate,
    "l1": compute_l1_estimate,
}
"""The estimator for each loss. The estimator for KL loss is the predictive density."""
