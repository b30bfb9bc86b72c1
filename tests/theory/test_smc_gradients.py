"""The gradients of the SMC targets and reaction coordinates, against finite differences."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_npdensity.inference.smc.gaussian_targets import (
    GaussianPosteriorTarget,
    GaussianPriorTarget,
)
from pymc_npdensity.inference.smc.graph_target import GraphSMCTarget
from pymc_npdensity.inference.smc.tree_target import TreeSMCTarget
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target, reconstruct_prior
from pymc_npdensity.results.distances import METRICS, DistanceCalculator
from pymc_npdensity.theory.fixed_prior import build_fixed_prior, build_study_context
from pymc_npdensity.theory.reaction_coordinates import build_distance_coordinate
from tests.helpers import run_short_fit

UNIFORM_BASE = {"base": pm.Uniform.dist()}
Y = np.r_[stats.beta(2, 3).rvs(30, random_state=0), np.zeros(3)]
EXACT_DATA = {"y": Y, "atoms": [0]}
CENSORED_DATA = {"y": Y.clip(max=0.6), "event": Y < 0.6, "atoms": [0]}
CASES = {
    "gaussian prior": (GaussianPriorTarget, "logistic_gp", {"knots": 8}, None),
    "gaussian posterior": (GaussianPosteriorTarget, "logistic_gp", {"knots": 8}, CENSORED_DATA),
    "series posterior": (GaussianPosteriorTarget, "exponential_series", {"terms": 3}, EXACT_DATA),
    "tree prior": (TreeSMCTarget, "polya_tree", {"depth": 2, "branches": 3}, None),
    "exact tree": (TreeSMCTarget, "polya_tree", {"depth": 3, "shifts": 4}, EXACT_DATA),
    "censored tree": (TreeSMCTarget, "polya_tree", {"depth": 3, "shifts": 4}, CENSORED_DATA),
}


def differentiate_numerically(function, points, step=1e-5):
    """Return the central differences of a function that maps each row of `points` to a scalar."""
    offsets = step * np.eye(points.shape[1])
    differences = [function(points + offset) - function(points - offset) for offset in offsets]
    return np.transpose(differences) / (2 * step)


def evaluate_sine_bias(vectors):
    frequencies = np.linspace(0.2, 1.0, vectors.shape[1])
    return np.sin(frequencies * vectors).sum(axis=1), frequencies * np.cos(frequencies * vectors)


def assert_target_gradients_match(target):
    rng = np.random.default_rng(0)
    tempered = target.build_tempered_target(*target.sample_initial(4, rng), rng)
    points = tempered.center + tempered.scale * 0.5 * rng.normal(size=tempered.points.shape)
    for beta, bias in [(1.0, None), (0.3, None), (0.3, evaluate_sine_bias)]:
        expected = differentiate_numerically(
            lambda x, beta=beta, bias=bias: tempered.evaluate(x, beta, bias).value, points
        )
        actual = tempered.evaluate(points, beta, bias).gradient
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.* poorly sampled")
@pytest.mark.parametrize("name", CASES)
def test_target_gradient_matches_finite_differences(name):
    expected_type, prior_name, prior_kwargs, data = CASES[name]
    prior_kwargs = prior_kwargs | UNIFORM_BASE
    if data is None:
        prior = build_fixed_prior(prior_name, prior_kwargs, None, None)
    else:
        post = run_short_fit(prior=prior_name, prior_kwargs=prior_kwargs, draws=10, **data)
        prior = reconstruct_prior(post)
    target = build_smc_target(prior)
    assert type(target) is expected_type
    assert_target_gradients_match(target)


def test_graph_target_gradient_matches_finite_differences():
    prior_kwargs = {"terms": 2, "sigma": pm.HalfNormal.dist(1.0), "decay": 1.0}
    context = build_study_context(stats.beta(2, 3), "exponential_series", prior_kwargs, None, None)
    target = context.build_tilted_target(30)
    assert type(target) is GraphSMCTarget
    assert_target_gradients_match(target)


@pytest.mark.parametrize("metric", METRICS)
def test_reaction_coordinate_gradient_matches_finite_differences(metric):
    context = build_study_context(stats.beta(2, 3), "logistic_gp", {"knots": 6}, None, None)
    grid, calculator = context.prior.grid, DistanceCalculator(context.truth, 5)
    coordinate = build_distance_coordinate(calculator, metric, grid, atom_count=1)
    vectors = np.random.default_rng(0).normal(size=(3, grid.size + 1))
    expected = differentiate_numerically(lambda x: coordinate(x)[0], vectors, step=1e-7)
    np.testing.assert_allclose(coordinate(vectors)[1], expected, rtol=1e-4, atol=1e-6)
