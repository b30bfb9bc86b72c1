"""Frequency weights, sampling weights, and the choice between them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import compute_l1_error, find_modes, run_short_fit

RNG = np.random.default_rng(0)
SAMPLE = RNG.lognormal(4, 0.5, 500)
SURVEY_WEIGHTS = RNG.gamma(4, 750, 500)
TABLE_VALUES, TABLE_COUNTS = np.unique_counts(SAMPLE.round())
BIN_COUNTS, BIN_EDGES = np.histogram(SAMPLE, [0, 30, 40, 55, 80, 120, 500])


def parse_rows(y=None, **kwargs):
    return npd.Recorded(y, **kwargs).parse(None, None, progressbar=False)


def test_survey_weights_give_one_mode_and_a_band_that_covers():
    post, truth = run_short_fit(SAMPLE, weights=SURVEY_WEIGHTS), stats.lognorm(0.5, scale=np.exp(4))
    x = truth.ppf(np.linspace(0.01, 0.99, 200))
    lower, upper = post.band(x, 0.9).values.T
    assert len(find_modes(post, x)) == 1
    assert compute_l1_error(post, truth) < 0.11
    assert np.mean((lower < truth.pdf(x)) & (truth.pdf(x) < upper)) > 0.8
    assert "500 rows with sampling weights" in repr(npd.posterior(post.idata))


def test_sampling_weights_correct_informative_selection_with_the_sandwich_standard_error():
    rng = np.random.default_rng(1)
    population = rng.normal(size=3000)
    probability = 0.1 + 0.4 * stats.norm.cdf(population)
    selected = rng.random(3000) < probability
    y, weights = population[selected], 1 / probability[selected]
    estimate = np.average(y, weights=weights)
    standard_error = np.linalg.norm(weights * (y - estimate)) / weights.sum()
    mean = run_short_fit(y, weights=weights).draws.mean()
    assert float(mean.mean()) == pytest.approx(estimate, abs=0.3 * standard_error)
    assert float(mean.std()) == pytest.approx(standard_error, rel=0.25)


@given(st.floats(-200, 200))
def test_sampling_weights_are_invariant_to_a_constant_factor(log_factor):
    weights = SURVEY_WEIGHTS * np.exp(log_factor)
    actual = parse_rows(SAMPLE, weights=weights, weight_type="sampling")
    assert np.array_equal(actual.weights, parse_rows(SAMPLE, weights=SURVEY_WEIGHTS).weights)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"y": TABLE_VALUES, "weights": TABLE_COUNTS}, "frequency"),
        ({"y": TABLE_VALUES, "weights": TABLE_COUNTS + 1e-6}, "frequency"),
        ({"y": np.log(TABLE_VALUES), "weights": TABLE_COUNTS}, "frequency"),
        ({"interval": (BIN_EDGES[:-1], BIN_EDGES[1:]), "weights": BIN_COUNTS}, "frequency"),
        ({"y": [1, 2, 3, 3], "event": [1, 1, 1, 0], "weights": [9, 7, 4, 30]}, "frequency"),
        ({"y": SAMPLE, "weights": SAMPLE > 40}, "frequency"),
        ({"y": SAMPLE, "weights": SURVEY_WEIGHTS / SURVEY_WEIGHTS.sum()}, "sampling"),
        ({"y": SAMPLE, "weights": SURVEY_WEIGHTS * 1e-12}, "sampling"),
        ({"y": SAMPLE.round(), "weights": SURVEY_WEIGHTS}, "sampling"),
    ],
)
def test_auto_selects_the_clear_weight_type(arguments, expected):
    assert parse_rows(**arguments).weight_type == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"y": SAMPLE, "weights": SURVEY_WEIGHTS.round()},
        {"y": SAMPLE.round(), "weights": SURVEY_WEIGHTS.round()},
        {"y": SAMPLE.round(), "weights": SURVEY_WEIGHTS.round(), "given": SURVEY_WEIGHTS},
        {"y": TABLE_VALUES, "weights": TABLE_COUNTS / 5},
        {"y": SAMPLE, "weight_type": "survey"},
    ],
)
def test_ambiguous_weights_raise_an_error_that_names_weight_type(arguments):
    with pytest.raises(ValueError, match="`weight_type"):
        npd.fit(**arguments)


def test_rounding_and_atoms_come_from_the_unweighted_rows():
    y = np.r_[np.zeros(100), SAMPLE[100:].round()]
    weighted, unweighted = parse_rows(y, weights=SURVEY_WEIGHTS), parse_rows(y)
    assert (weighted.rounding, weighted.atoms) == (unweighted.rounding, (0.0,))


def test_sampling_weights_in_chunks_match_those_in_memory():
    y = np.r_[np.zeros(100), SAMPLE[100:].round()]
    chunked = parse_rows(iter(np.split(y, 5)), weights=iter(np.split(SURVEY_WEIGHTS, 5)))
    expected = parse_rows(y, weights=SURVEY_WEIGHTS).distinct
    assert (chunked.rounding, chunked.atoms) == (expected.rounding, expected.atoms)
    np.testing.assert_allclose(chunked.weights, expected.weights, rtol=1e-7)


def test_frequencies_of_exact_values_are_not_rounding():
    rng = np.random.default_rng(0)
    y, weights = rng.gamma(5, size=500), rng.integers(1, 9, 500)
    assert not parse_rows(y, weights=weights, weight_type="frequency").describe_recording()
