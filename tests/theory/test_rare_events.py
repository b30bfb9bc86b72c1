"""Rare-event probabilities, against closed forms and against direct Monte Carlo."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.inference.smc.annealing import ISLAND_COUNT, ParticlePopulation
from pymc_npdensity.results.distances import METRICS
from tests.helpers import run_short_fit, select_draws
from tests.theory import closed_forms

SEEDED = {"random_seed": 0, "progressbar": False}
ONE_SPLIT_TREE = {"prior": "polya_tree", "prior_kwargs": {"concentration": [6.0]}}


@pytest.mark.parametrize(
    "case",
    [
        closed_forms.build_tree_kl_mass_case,
        partial(closed_forms.build_wiener_mass_case, variation=True, knots=65),
        closed_forms.build_tree_tail_case,
        closed_forms.build_adaptive_tree_tail_case,
        closed_forms.build_wild_mass_case,
    ],
)
def test_rare_probabilities_match_closed_forms(case):
    compute_log_mass, estimate, bracket = case()
    radii = [closed_forms.find_radius(compute_log_mass, p, bracket) for p in (1e-5, 1e-15, 1e-30)]
    actual = estimate(radii, random_seed=0, particles=256)
    errors = actual["log_mass"] - np.log([1e-5, 1e-15, 1e-30])
    assert (np.abs(errors) < 3.5 * actual["log_error"]).all() and (actual["log_error"] < 0.7).all()
    np.testing.assert_allclose(actual["error"], actual["mass"] * actual["log_error"])


@pytest.fixture(scope="module")
def small_fit():
    y = np.r_[stats.beta(2, 3).rvs(100, random_state=0), np.zeros(8)]
    prior_kwargs = {"base": pm.Uniform.dist(), "knots": 12}
    return run_short_fit(y, prior_kwargs=prior_kwargs, atoms=[0], method="laplace", draws=2000)


@pytest.mark.parametrize("metric", METRICS)
def test_umbrella_sampling_matches_direct_monte_carlo(small_fit, metric):
    truth, short_fit = stats.beta(2, 3), select_draws(small_fit, [0], range(100))
    eps = float(npd.distance(small_fit, truth, metric).quantile(0.98))
    actual = npd.mass_outside(short_fit, truth, eps, metric, **SEEDED)
    assert actual["log_mass"] == pytest.approx(np.log(0.02), abs=0.55) and actual["log_error"] < 0.2


def test_mass_below_the_detection_limit_is_zero_with_that_error():
    y = stats.uniform().rvs(400, random_state=0)
    post = run_short_fit(y, **ONE_SPLIT_TREE, support=(0, 1))
    for rare, detection_limit in ((True, 1e-50), (False, 1 / 800)):
        actual = npd.mass_outside(post, stats.uniform(), 1.9, "l1", rare=rare, **SEEDED)
        assert (actual["mass"], actual["error"]) == (0, detection_limit)
    # No density of two steps is nearer to this truth than 0.062.
    actual = npd.theory.kl_mass(stats.beta(2, 1), [0.06, 0.07], **ONE_SPLIT_TREE, **SEEDED)
    assert actual["mass"][0] == 0 and actual["mass"][1] > 0.05


@pytest.mark.filterwarnings("ignore:.* poorly sampled")
@pytest.mark.parametrize("support", [(0, None), (0, 30)])
def test_truncated_smooth_fit_uses_the_fraction_of_draws(support):
    """Its draws are extrapolated beyond the window, so SMC would sample another posterior."""
    y = stats.gamma(3).rvs(80, random_state=0)
    post = run_short_fit(y[y > 1], truncation=(1, None), support=support, draws=50)
    actual = npd.mass_outside(post, stats.gamma(3), 1.41, **SEEDED)
    assert (actual["mass"], actual["error"]) == (0, 1 / 100)


def test_decay_exponent_is_the_minimum_divergence_outside_the_ball():
    actual = npd.theory.decay(stats.uniform(), [400, 1600], 0.3, **ONE_SPLIT_TREE, reps=3, **SEEDED)
    assert actual["log_mass"].dims == ("rep", "n") and actual["exponent_error"] < 0.01
    assert actual["exponent"] == pytest.approx(-np.log(1 - 0.3**2) / 2, abs=0.012)


def test_thickness_rate_solves_its_defining_equation():
    compute_log_mass, _, _ = closed_forms.build_wiener_mass_case(variation=True, knots=65)
    prior_kwargs = {"kernel": "wiener", "sigma": 0.1, "knots": 65}
    actual = npd.theory.thickness_rate(
        stats.uniform(), 10**5, 2.0, prior_kwargs=prior_kwargs, **SEEDED
    )
    eps, error = float(actual["eps"]), float(actual["error"])
    margins = [
        compute_log_mass(radius) + 2e5 * radius**2 for radius in (eps - 4 * error, eps + 4 * error)
    ]
    assert margins[0] < 0 < margins[1] and error < 0.01 * eps


def test_default_base_adapts_to_the_units_and_tails_of_the_truth():
    tree = {"prior": "polya_tree", "prior_kwargs": {"depth": 4}, "progressbar": False}
    truths = stats.norm(), stats.norm(7e4, 300), lambda x: np.exp(-((x - 3) ** 2) / 2) / 2.5066283
    bounds = [float(npd.theory.risk_bound(truth, 100, **tree)["bound"]) for truth in truths]
    np.testing.assert_allclose(bounds, bounds[0], rtol=1e-3)
    for heavy_tailed in (stats.cauchy(5, 1e-3), stats.lognorm(3)):
        assert npd.theory.risk_bound(heavy_tailed, 100, **tree)["bound"] < 0.2


@given(st.lists(st.floats(-30, 30), min_size=4 * ISLAND_COUNT, max_size=4 * ISLAND_COUNT))
def test_resampling_keeps_particles_on_their_island_in_proportion(log_weights):
    index, weights = np.arange(4 * ISLAND_COUNT), np.exp(log_weights).reshape(ISLAND_COUNT, 4)
    population = ParticlePopulation(
        None, index[:, None], index, np.zeros(ISLAND_COUNT), np.random.default_rng(0)
    )
    population.reweight_particles(np.array(log_weights))
    copies = np.bincount(population.labels, minlength=len(index)).reshape(ISLAND_COUNT, 4)
    assert (np.abs(copies - weights / weights.mean(axis=1, keepdims=True)) < 1 + 1e-9).all()
    assert (population.labels // 4 == index // 4).all()
    np.testing.assert_allclose(population.log_normalizers, np.log(weights.mean(axis=1)), atol=1e-9)


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        (stats.cauchy(), {"prior_kwargs": {"base": pm.Normal.dist()}}, "infinitely far"),
        (stats.norm(), {"support": (0, 1)}, "infinitely far"),
        (stats.norm(), {"eps": -1}, "`eps`"),
        (stats.norm(), {"particles": 3}, "`particles`"),
        (stats.norm(), {"prior": "dirichlet"}, "`prior`"),
    ],
)
def test_invalid_arguments_raise(truth, options, message):
    with pytest.raises(ValueError, match=message):
        npd.theory.kl_mass(truth, **{"eps": 0.1, **options})
