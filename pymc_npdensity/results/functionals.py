"""Moments and other expectations of each draw of a density, by quadrature."""

from collections.abc import Callable

import numpy as np

from pymc_npdensity.distributions.draws import iterate_draw_blocks, select_representative_draw
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.quadrature import QuadratureRule, build_quadrature_rule
from pymc_npdensity.numerics.special import Array


def _build_rule(draws: MixedDistribution, *breakpoints: float) -> QuadratureRule:
    """Return a quadrature rule that resolves a representative draw and the `breakpoints`."""
    density = select_representative_draw(draws).density
    rule = build_quadrature_rule(density.grid, np.array(breakpoints))
    return rule.refine_panels(lambda x: np.exp(density.logpdf(x))[0])


def _compute_expectations(
    draws: MixedDistribution, integrands: Callable[[Array], Array], rule: QuadratureRule
) -> Array:
    """Return expectations before centering, with shape (draw, integrand).

    `integrands(x)` has shape (integrand, point).
    """
    (x, weights), grid = rule.nodes, draws.grid
    weighted = (integrands(x) * weights).T
    if grid.is_piecewise_constant:
        # Within a cell every draw is a multiple of the base.
        integrals = np.zeros((grid.cell_count, weighted.shape[1]), weighted.dtype)
        np.add.at(integrals, grid.find_cells(x), weighted * np.exp(grid.base.logpdf(x))[:, None])
        means = np.exp(draws.density.tilt) @ integrals
    else:
        chunks = iterate_draw_blocks(draws, len(x))
        means = np.concatenate([np.exp(chunk.density.logpdf(x)) @ weighted for chunk in chunks])
    if not draws.atoms:
        return means
    atom_values = integrands(np.array(draws.atoms)).T
    return means * draws.masses[:, -1:] + draws.masses[:, :-1] @ atom_values


def compute_moments(draws: MixedDistribution) -> Array:
    """Return the mean and the central moments 2 to 4, with shape (4, draw); NaN if undefined."""
    if draws.grid.is_circular:
        raise ValueError("Angles have no ordinary moments: use `mean()`, `std()` or `resultant()`.")
    rule, reference = _build_rule(draws), select_representative_draw(draws).density
    origin = reference.quantile(*np.full((2, 1), 0.5)).item()
    scale = float(np.ptp(reference.quantile(np.array([0.1, 0.9]), np.array([0.9, 0.1]))))
    powers, nodes = np.arange(1, 5)[:, None], rule.nodes[0]
    is_defined = np.isfinite(
        rule.integrate(np.abs((nodes - origin) / scale) ** powers * np.exp(reference.logpdf(nodes)))
    )
    raw_moments = _compute_expectations(draws, lambda x: ((x - origin) / scale) ** powers, rule).T
    m1, m2, m3, m4 = np.where(is_defined[:, None], raw_moments, np.nan)
    scaled_moments = [
        m1,
        m2 - m1**2,
        m3 - 3 * m1 * m2 + 2 * m1**3,
        m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4,
    ]
    moments = np.array(scaled_moments) * scale**powers
    moments[0] += origin - (0 if draws.center is None else draws.shift[:, 0])
    return moments


def compute_circular_moment(draws: MixedDistribution) -> Array:
    """Return the first trigonometric moment of each draw, E[exp(2 pi i X / period)]."""
    period = draws.grid.period
    if period is None:
        raise ValueError("Only circular data have a resultant: fit them with `period`.")
    return _compute_expectations(
        draws, lambda x: np.exp(2j * np.pi * x / period)[None], _build_rule(draws)
    )[:, 0]


def compute_restricted_means(draws: MixedDistribution, limits: Array) -> Array:
    """Return E[min(X, limit)], with shape (draw, limit); NaN if the left tail has no mean."""
    rule = _build_rule(draws, *limits)
    nodes = rule.nodes[0]
    shortfall = np.maximum(limits.min(initial=0) - nodes, 0)
    reference_pdf = np.exp(select_representative_draw(draws).logpdf(nodes))
    is_defined = np.isfinite(rule.integrate(shortfall * reference_pdf))
    means = _compute_expectations(draws, lambda x: np.minimum(x - limits[:, None], 0), rule)
    return np.where(is_defined, means + limits, np.nan)
