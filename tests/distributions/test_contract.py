"""The contract of the `Distribution` protocol, checked for every implementation."""

import numpy as np
import pytest

from pymc_npdensity.distributions.bases import (
    JohnsonLogisticBase,
    LomaxBase,
    ParametricBase,
    UniformBase,
)
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.distributions.grid_density import GridDensity, TabulatedBase, normalize_tilt
from pymc_npdensity.distributions.hazard import (
    HazardRatio,
    HazardRescaledMixture,
    rescale_grid_hazard,
)
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.mixture import LocationScaleMixture, RowwiseDistribution
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.distributions.truncation import reweight_draws, reweight_rows
from pymc_npdensity.distributions.warp import WarpedDistribution
from pymc_npdensity.results.predictive import PredictiveDistribution

REAL_LINE, HALF_LINE = JohnsonLogisticBase(0.5, 1, 4), LomaxBase(-1, 2, 4)
ATOM = 0.25
MASSES = np.array([[0.1, 0.9], [0.3, 0.7], [0.2, 0.8]])
RATIOS = np.array([0.5, 1.3, 2.0])
WINDOW, FACTORS = np.array([-0.5, 1.5]), np.array([RATIOS, RATIOS[::-1]])
DRAW_COUNT = len(RATIOS)


def build_density(base=REAL_LINE, is_piecewise_constant=False):
    knots = compute_quantile_knots(base, base.support, np.array([0, 0.05, 0.3, 0.6, 0.9, 1]))
    grid = Grid(base, knots, is_piecewise_constant)
    tilt = np.random.default_rng(0).normal(0, 0.7, (DRAW_COUNT, grid.size))
    return GridDensity(grid, normalize_tilt(grid, tilt))


def build_tabulated_base():
    density = build_density()
    return TabulatedBase(density.grid, density.tilt[0])


def build_mixed(**kwargs):
    return MixedDistribution(build_density(**kwargs), (ATOM,), MASSES)


def build_warped(base, center=None):
    column = RATIOS[:, None]
    return WarpedDistribution(
        build_density(base), center=center, intercept=column - 1, slope=column
    )


def build_mixture(lower=-np.inf, mixture_type=LocationScaleMixture, **kwargs):
    """Return draws of a two-component mixture for one row, which broadcasts against the points."""
    indices = np.array([[0, 1, 2], [1, 2, 0]])[..., None]
    loc, log_scale = RATIOS[:, None] - 1, np.log(RATIOS[:, None]) / 2
    weights, transform = MASSES.T[..., None], SupportTransform(lower)
    # Power tails would put mass within rounding error of a finite bound.
    components = build_density(
        ParametricBase("Normal", (0.5, 1.0)) if lower > -np.inf else REAL_LINE
    )
    return mixture_type(components, indices, weights, loc, log_scale, transform, 0.5, **kwargs)


def build_rescaled_mixture():
    tails = tuple(
        HazardRatio(bool(side), WINDOW[[side]], FACTORS[side, :, None]) for side in range(2)
    )
    return build_mixture(mixture_type=HazardRescaledMixture, tails=tails)


def build_rowwise():
    return RowwiseDistribution(build_mixture(), (ATOM,), MASSES.T[..., None])


IMPLEMENTATIONS = {
    "grid": build_density(),
    "grid_piecewise_constant": build_density(is_piecewise_constant=True),
    "grid_half_line": build_density(HALF_LINE),
    "grid_interval": build_density(UniformBase(-1, 3)),
    "grid_tabulated_base": build_density(build_tabulated_base()),
    "grid_hazard_rescaled": rescale_grid_hazard(build_density(), 1.0, True, RATIOS),
    "mixed": build_mixed(),
    "mixed_reweighted": reweight_draws(build_mixed(), WINDOW, FACTORS),
    "centered_mean": MixedDistribution(build_density(), center="mean"),
    "centered_quantile": MixedDistribution(build_density(), center=0.3),
    "warped_centered": build_warped(REAL_LINE, center=0.5),
    "warped_half_line": build_warped(HALF_LINE),
    "mixture": build_mixture(),
    "mixture_half_line": build_mixture(lower=-1.0),
    "mixture_hazard_rescaled": build_rescaled_mixture(),
    "rowwise": build_rowwise(),
    "rowwise_reweighted": reweight_rows(build_rowwise(), WINDOW, FACTORS[..., None]),
    "predictive": PredictiveDistribution(build_mixed()),
    "predictive_piecewise_constant": PredictiveDistribution(
        build_mixed(is_piecewise_constant=True)
    ),
    "predictive_centered": PredictiveDistribution(MixedDistribution(build_density(), center=0.5)),
}

pytestmark = pytest.mark.parametrize("distribution", IMPLEMENTATIONS.values(), ids=IMPLEMENTATIONS)

POINTS = np.array([-30, -2.1, -0.9, -0.2, 0.1, 0.6, 1.2, 2.4, 7, 90])


def compute_atom_mass(distribution):
    """Return the jump of the cdf at `ATOM`, with a trailing axis of length 1."""
    return np.diff(np.exp(distribution.logcdf(np.array([ATOM - 1e-12, ATOM]))))


def test_density_integrates_to_the_cdf_and_to_one(distribution):
    # The midpoint rule in asinh(x + 1), which has an edge at the bound -1 of the half-lines.
    edges = np.sinh(np.linspace(-9, 9, 200_001)) - 1
    nodes = (edges[1:] + edges[:-1]) / 2
    pdf = np.hstack([np.exp(distribution.logpdf(block)) for block in np.split(nodes, 20)])
    cumulative = (pdf * np.diff(edges)).cumsum(axis=-1)
    cumulative += compute_atom_mass(distribution) * (edges[1:] >= ATOM)
    np.testing.assert_allclose(cumulative[..., -1], 1, atol=5e-4)
    cdf = np.exp(distribution.logcdf(edges[1::1000]))
    np.testing.assert_allclose(cumulative[..., ::1000], cdf, atol=5e-4)


def test_density_is_the_derivative_of_the_cdf(distribution):
    step = 1e-5
    upper, lower = (np.exp(distribution.logcdf(POINTS + sign * step)) for sign in (1, -1))
    pdf = np.exp(distribution.logpdf(POINTS))
    np.testing.assert_allclose((upper - lower) / (2 * step), pdf, rtol=1e-5, atol=1e-10)


def test_cdf_and_survival_function_sum_to_one(distribution):
    x = np.r_[-np.inf, POINTS, ATOM, np.inf]
    cdf, sf = np.exp(distribution.logcdf(x)), np.exp(distribution.logsf(x))
    np.testing.assert_allclose(cdf + sf, 1, atol=1e-12)
    np.testing.assert_allclose(cdf[..., 0], 0, atol=1e-12)
    np.testing.assert_allclose(cdf[..., -1], 1, atol=1e-12)


def test_interval_probability_is_a_difference_of_the_cdf(distribution):
    x = np.sort(np.r_[-np.inf, POINTS, ATOM, np.inf])
    lower, upper = (x[indices] for indices in np.triu_indices(len(x), 1))
    expected = np.exp(distribution.logcdf(upper)) - np.exp(distribution.logcdf(lower))
    np.testing.assert_allclose(
        np.exp(distribution.compute_interval_logp(lower, upper)), expected, atol=1e-12
    )


def test_quantile_inverts_the_cdf(distribution):
    p = np.r_[1e-6, np.linspace(0.01, 0.99, 50), 1 - 1e-6]
    x = distribution.quantile(p, 1 - p)
    cdf = np.exp(distribution.logcdf(x))
    # At an atom, `p` may be anywhere within the jump of the cdf.
    left_limit = cdf - compute_atom_mass(distribution) * (x == ATOM)
    # A predictive quantile is approximate: it takes one Newton step from a tabulated one.
    is_approximate = isinstance(distribution, PredictiveDistribution)
    tolerance = (2e-3 if is_approximate else 1e-6) * np.minimum(p, 1 - p)
    assert (left_limit <= p + tolerance).all() and (p - tolerance <= cdf).all()


def test_draw_axis_is_leading_and_pairs_with_rows_of_points(distribution):
    has_draw_axis = not isinstance(distribution, PredictiveDistribution)
    for method in distribution.logpdf, distribution.logcdf, distribution.logsf:
        assert method(POINTS).shape == (DRAW_COUNT,) * has_draw_axis + POINTS.shape
        if has_draw_axis:
            points = POINTS * RATIOS[:, None]
            expected = [method(row)[draw] for draw, row in enumerate(points)]
            np.testing.assert_allclose(method(points), expected, rtol=1e-12)
