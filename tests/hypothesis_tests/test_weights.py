"""Frequency and sampling weights in the Bayes factors."""

import numpy as np
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.hypothesis_tests.design_effects import estimate_design_effects
from pymc_npdensity.hypothesis_tests.inputs import parse_rows


def draw_biased_sample(rng, row_count):
    """Return values from N(0.8, 1.1), and the weights that make them represent N(0, 1)."""
    y = rng.normal(0.8, 1.1, row_count)
    return y, stats.norm.pdf(y) / stats.norm.pdf(y, 0.8, 1.1)


def run_both_tests(y, other, **kwargs):
    weights = kwargs.pop("weights", None)
    return (
        npd.goodness_of_fit(y, stats.norm(), weights=weights, **kwargs).log_bayes_factor,
        npd.compare_samples(y, other, weights=[weights, None], **kwargs).log_bayes_factor,
    )


@pytest.mark.parametrize("constant", [1e-9, 3.7, 1e9])
def test_sampling_weights_have_no_scale(constant):
    rng = np.random.default_rng(0)
    (y, weights), other = draw_biased_sample(rng, 800), rng.normal(size=500)
    expected = run_both_tests(y, other, weights=weights)
    assert max(expected) < 1 and min(run_both_tests(y, other)) > 20
    actual = run_both_tests(y, other, weights=constant * weights, weight_type="sampling")
    assert actual == pytest.approx(expected, abs=1e-6)


def test_equal_sampling_weights_change_nothing():
    y, other = np.random.default_rng(1).normal(0.2, 1, (2, 300))
    actual = run_both_tests(y, other, weights=np.full(300, 40), weight_type="sampling")
    assert actual == pytest.approx(run_both_tests(y, other))


def test_frequency_weights_repeat_rows():
    y, other = np.random.default_rng(2).normal(0.1, 1, (2, 900)).round(1)
    values, counts = np.unique(y, return_counts=True)
    assert run_both_tests(values, other, weights=counts) == pytest.approx(run_both_tests(y, other))


def test_design_effects_match_the_variance_of_weighted_counts():
    rng, edges = np.random.default_rng(3), np.array([-1.5, -1.0, 0.0, 1.0])
    counts, effects = [], []
    for _ in range(300):
        y, weights = draw_biased_sample(rng, 2000)
        observations = parse_rows(y, "y", 0, weights, "sampling")
        counts.append(observations.counts[(y > -1.5) & (y <= -1)].sum() / observations.counts.sum())
        effects.append(estimate_design_effects(observations, edges)[1] / observations.counts.sum())
    probability = stats.norm.cdf(-1) - stats.norm.cdf(-1.5)
    assert np.mean(effects) > 1.5 / observations.counts.sum()
    assert 0.6 < np.var(counts) / (probability * np.mean(effects)) < 1.1


def test_informative_weights_keep_the_null_calibrated():
    rng, factors = np.random.default_rng(4), []
    for _ in range(25):
        y, weights = draw_biased_sample(rng, 3000)
        factors.append(run_both_tests(y, rng.normal(size=3000), weights=weights))
    assert np.max(factors) < np.log(10)


def test_weighted_differences_are_detected_and_reported_on_the_population_scale():
    y, weights = draw_biased_sample(np.random.default_rng(5), 20_000)
    result = npd.goodness_of_fit(y, stats.norm(0.3), weights=weights, random_seed=0)
    assert result.log_bayes_factor > 50 and "sampling weights" in result.data
    row = result.summary().iloc[0]
    assert row["ratio"] == pytest.approx(row["observed"] / row["expected"], rel=0.1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([np.arange(1, 41), None], "weight_type"),
        (np.ones(40), "for each of the 2 samples"),
        ({"c": np.ones(40)}, "must be one of 'a', 'b'"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    a, b = np.random.default_rng(6).normal(size=(2, 40))
    with pytest.raises(ValueError, match=message):
        npd.compare_samples({"a": a, "b": b}, weights=weights)
