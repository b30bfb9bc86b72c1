"""Closed forms of a grid density against quadrature, for arbitrary tilts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from pymc_npdensity.distributions.bases import (
    JohnsonLogisticBase,
    LomaxBase,
    ParametricBase,
    UniformBase,
)
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.special import log_exprel
from tests.helpers import integrate_between_knots

BASES = [
    JohnsonLogisticBase(1, 2, 3),
    LomaxBase(1, 2, 3),
    LomaxBase(1, -2, 0.7),
    UniformBase(-1, 4),
    ParametricBase("Normal", (1, 2)),
]


@st.composite
def generate_densities(draw):
    base, is_piecewise_constant = draw(st.sampled_from(BASES)), draw(st.booleans())
    grid = Grid(
        base,
        compute_quantile_knots(base, base.support, np.array([0, 0.01, 0.3, 0.8, 1])),
        is_piecewise_constant,
    )
    tilt = draw(st.lists(st.floats(-8, 8), min_size=grid.size, max_size=grid.size))
    return GridDensity(grid, normalize_tilt(grid, np.array(tilt)))


@given(generate_densities(), st.floats(0.001, 0.999))
def test_cdf_is_the_integral_of_the_density(density, level):
    x, knots = density.quantile(np.array([level]), np.array([1 - level])), density.grid.knots
    for breakpoints, compute_log_tail, expected in (
        (knots[knots < x], density.logcdf, level),
        (knots[knots > x], density.logsf, 1 - level),
    ):
        assert integrate_between_knots(
            lambda x: np.exp(density.logpdf(x)), np.r_[breakpoints, x]
        ) == pytest.approx(expected, rel=1e-5)
        assert np.exp(compute_log_tail(x)) == pytest.approx(expected, rel=1e-7)


@given(generate_densities(), st.floats(-80, -3))
def test_infinite_tails_keep_relative_precision(density, log_tail):
    tail, (lower, upper) = np.exp([log_tail]), density.grid.support
    if np.isinf(upper):
        assert density.logsf(density.quantile(1 - tail, tail)) == pytest.approx(log_tail, rel=1e-7)
    if np.isinf(lower):
        assert density.logcdf(density.quantile(tail, 1 - tail)) == pytest.approx(log_tail, rel=1e-7)


@given(st.floats(-700, 700))
def test_log_exprel_matches_scipy(a):
    assert log_exprel(np.array(a)) == pytest.approx(np.log(special.exprel(a)), abs=1e-12, rel=1e-12)


def test_atoms_are_jumps_of_the_cdf():
    grid = Grid(UniformBase(0, 10), np.array([0.0, 10.0]))
    distribution = MixedDistribution(
        GridDensity(grid, np.zeros(2)), (0.0, 4.0), np.array([0.2, 0.3, 0.5])
    )
    np.testing.assert_allclose(
        np.exp(distribution.logcdf(np.array([-1, 0, 2, 4, 10]))), [0, 0.2, 0.3, 0.7, 1]
    )
    levels = np.array([0.1, 0.3, 0.45, 0.69, 0.8])
    np.testing.assert_allclose(distribution.quantile(levels, 1 - levels), [0, 2, 4, 4, 6])
    assert np.exp(
        distribution.compute_interval_logp(np.array([0.0]), np.array([4.0]))
    ) == pytest.approx(0.5)
