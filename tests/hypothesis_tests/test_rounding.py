"""The Bayes factors when values were rounded in an unknown direction, or more than once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.hypothesis_tests.inputs import parse_sample
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution
from tests.pipelines import generate_pipeline, round_to_significant_figures

STRONG_EVIDENCE = np.log(10)


def compute_fit_factor(y, family, **kwargs):
    return npd.goodness_of_fit(y, family, random_seed=0, **kwargs).log_bayes_factor


def compute_difference_factor(*samples, **kwargs):
    return npd.compare_samples(*samples, random_seed=0, **kwargs).log_bayes_factor


@pytest.mark.parametrize("direction", [np.floor, np.round, np.ceil])
def test_true_family_fits_in_any_direction_of_rounding(direction):
    y = direction(stats.expon(scale=4).rvs(2000, random_state=0))
    result = npd.goodness_of_fit(y, "exponential", random_seed=0)
    assert -2.5 < result.log_bayes_factor < 0
    assert result.parameters["lam"].mean() == pytest.approx(0.25, rel=0.05)
    assert compute_fit_factor(y, stats.expon(scale=4)) < 0


def test_direction_of_rounding_does_not_hide_a_false_family():
    y = np.floor(np.random.default_rng(0).gamma(2, 2, 2000))
    assert compute_fit_factor(y, "exponential") > 30
    assert compute_fit_factor(np.r_[y, -1], "gamma") == np.inf


def test_difference_of_rounded_values_fits_its_family():
    rng = np.random.default_rng(0)
    before, change = rng.uniform(0, 100, 1000).round(1), rng.normal(1.7, 0.25, 1000).round(1)
    actual = compute_fit_factor((before + change).round(1) - before, "normal")
    assert actual == pytest.approx(compute_fit_factor(change, "normal"), abs=0.05)
    assert actual == pytest.approx(-1.7, abs=0.3)


@pytest.mark.parametrize(
    "round_values",
    [lambda y: (y.round() * 2.54).round(), lambda y: np.where(y % 0.1 < 0.05, y, y.round())],
)
def test_uneven_rounding_distinguishes_true_and_false_families(round_values):
    rng = np.random.default_rng(0)
    assert compute_fit_factor(round_values(rng.normal(67, 4, 5000)), "normal") < 0
    assert compute_fit_factor(round_values(55 + rng.gamma(6, 2, 5000)), "normal") > 30


def test_logs_of_floored_values_fit_their_family():
    y = np.log(np.floor(np.random.default_rng(0).lognormal(2.5, 0.5, 20_000)))
    assert compute_fit_factor(y, "normal") < 0


@pytest.mark.parametrize("direction", [np.floor, np.ceil])
@pytest.mark.parametrize("population", [stats.expon(scale=4), stats.norm(50, 2)])
@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_direction_of_rounding_is_no_difference(direction, population, decimals):
    pairs = population.rvs((3, 2, 10_000), random_state=1)
    factors = [compute_difference_factor(direction(a), b.round(decimals)) for a, b in pairs]
    assert np.median(factors) < 0 and max(factors) < np.log(3)


def test_one_floored_sample_among_several_is_no_difference():
    a, b, c = np.random.default_rng(0).normal(50, 3, (3, 5000))
    result = npd.compare_samples(a.round(), np.floor(b), c.round(), random_seed=0)
    assert result.log_bayes_factor < 0 and "allowing for differences in rounding" in result.data
    assert compute_difference_factor(a.round(), np.floor(b), c.round(), resolution=0) > 20


def test_converted_and_rounded_again_is_no_difference():
    a, b = np.random.default_rng(0).normal(67, 4, (2, 1000))
    assert compute_difference_factor((a * 2.54).round(), (b.round() * 2.54).round()) < 0
    assert (
        compute_difference_factor((a * 2.54 + 4).round(), (b.round() * 2.54).round())
        > STRONG_EVIDENCE
    )


def test_one_significant_figure_is_no_difference():
    a, b = np.random.default_rng(0).normal(75, 15, (2, 3000))
    assert compute_difference_factor(round_to_significant_figures(a, 1), b) < STRONG_EVIDENCE


@pytest.mark.parametrize(("shift", "scale"), [(1, 1), (0, 1.1)])
def test_real_differences_of_rounded_samples_are_detected(shift, scale):
    a, b = np.random.default_rng(0).normal(0, 4, (2, 10_000))
    a, b = a.round(), (shift + scale * b).round()
    result = npd.compare_samples(a, b, random_seed=0)
    assert result.log_bayes_factor > 10


def test_ratings_are_compared_without_alignment():
    a, b = np.random.default_rng(0).binomial(4, [[0.4], [0.52]], (2, 1000))
    assert compute_difference_factor(a, b) == compute_difference_factor(a, b, resolution=0) > 30


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_cumulative_counts_rise_from_zero_to_the_row_count(seed):
    y = generate_pipeline(seed).simulate(400, np.random.default_rng(seed))
    x = np.linspace(y.min() - np.ptp(y), y.max() + np.ptp(y), 500)
    cumulative = SampleResolution(parse_sample(y, "y", "auto")).count_below(x)
    assert np.diff(cumulative).min() > -1e-6
    assert cumulative[[0, -1]] == pytest.approx([0, len(y)], abs=1e-6)


def test_shift_beyond_half_a_step_keeps_its_evidence():
    levels = (np.arange(400) + 0.5) / 400
    a, b = stats.norm.ppf(levels, [[0], [1.3]], 4).round()
    expected = compute_difference_factor(a, b, resolution=0)
    assert expected > STRONG_EVIDENCE
    assert compute_difference_factor(a, b) == pytest.approx(expected, abs=0.5)
