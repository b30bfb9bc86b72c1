"""The tree of departures, against enumeration."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from pymc_npdensity.hypothesis_tests.comparison_tree import compute_pooled_count_logp
from pymc_npdensity.hypothesis_tests.departure_tree import DeparturePrior


def enumerate_states(prior, log_factors):
    """Yield the departing nodes, prior and joint probability of each rotation and state."""
    nodes = [(level, position) for level in range(3) for position in range(2**level)]
    for rotation, states in product(range(8), product((0, 1), repeat=7)):
        probability, factor, departing = prior._rotation_probabilities[rotation], 1.0, []
        for index, (level, position) in enumerate(nodes):
            first = (rotation + position * (8 >> level)) % 8
            null_probability = np.exp(
                -prior._hazards[0][index and states[(index - 1) // 2], level, first]
            )
            probability *= 1 - null_probability if states[index] else null_probability
            factor *= np.exp(log_factors[level, first] * states[index])
            departing += [(level, first)] * states[index]
        yield departing, probability, probability * factor


@pytest.mark.parametrize("leaf_mask", [[1] * 8, [1, 0, 1, 1, 0, 1, 1, 0]])
def test_upward_pass_and_draws_match_enumeration(leaf_mask):
    rng, prior = np.random.default_rng(0), DeparturePrior(np.array(leaf_mask, dtype=bool))
    log_factors = rng.normal(0, 1.5, (3, 8))
    departing, probabilities, joints = zip(*enumerate_states(prior, log_factors), strict=True)
    has_departure = np.array([bool(nodes) for nodes in departing])
    assert np.array(probabilities) @ has_departure == pytest.approx(0.5)
    messages = prior.run_upward_pass(log_factors[None])
    assert prior.compute_log_bayes_factor(messages)[0] == pytest.approx(
        np.log(2 * np.array(joints) @ has_departure)
    )

    expected, actual = np.zeros((2, 3, 8))
    for nodes, joint in zip(departing, joints, strict=True):
        for node in nodes:
            expected[node] += joint / sum(joints)
    for level, (first, is_departing) in enumerate(
        prior.sample_departures(messages, np.zeros(20_000, int), rng)
    ):
        actual[level] = np.bincount(first[is_departing], minlength=8) / 20_000
    np.testing.assert_allclose(actual, expected, atol=0.012)


def test_strong_evidence_for_the_null_keeps_precision():
    prior = DeparturePrior(np.ones(8, dtype=bool))
    first, second = (
        prior.compute_log_bayes_factor(prior.run_upward_pass(np.full((3, 8), value)))
        for value in (-100.0, -200.0)
    )
    assert first - second == pytest.approx(100)


@pytest.mark.parametrize(
    ("sizes", "left", "tolerance"),
    [
        ((7, 30), 12, 1e-6),
        ((1, 5000), 2500, 1e-5),
        ((3000, 2000), 2500, 0.005),
        ((3000, 2000), 3, 1e-6),
        ((400, 5000), 600, 0.005),
        ((3, 4, 2), 4, 0.02),
        ((300, 280, 5, 40, 200), 250, 0.02),
    ],
)
@pytest.mark.parametrize("precision", [1, 24])
def test_pooled_count_probability_matches_convolution(sizes, left, tolerance, precision):
    mean, total = left / sum(sizes), np.ones(1)
    a, b = precision / (1 - mean), precision / mean
    for size in sizes:
        total = np.convolve(total, stats.betabinom(size, a, b).pmf(np.arange(size + 1)))
    actual = compute_pooled_count_logp(
        np.array([a]), np.array([b]), np.c_[list(sizes)], np.array([left])
    )
    assert actual[0] == pytest.approx(np.log(total[left]), abs=tolerance)
