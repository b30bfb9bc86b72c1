"""Countable priors, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_npdensity as npd
from pymc_npdensity.theory.countable import CountablePrior
from pymc_npdensity.theory.countable_members import Discretized
from pymc_npdensity.theory.summability import root_summability

MEANS = np.linspace(-6, 6, 601)
Y = np.random.default_rng(0).normal(0.7, 1, 25)


@pytest.mark.parametrize(
    ("family", "name"), [(stats.norm, "loc"), (stats.Normal, "mu"), (pm.Normal, "mu")]
)
def test_a_fine_grid_gives_the_conjugate_posterior(family, name):
    entry = Discretized(
        family, {name: MEANS}, lambda **parameters: stats.norm.pdf(parameters[name])
    )
    post, mean = CountablePrior(entry).posterior(Y), Y.sum() / 26
    assert post.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=np.eye(25) + 1).logpdf(Y)
    )
    assert post.summary()[name].iloc[0] == pytest.approx(mean, abs=0.01)
    x = np.array([-3, 0.5, np.nan, np.inf])
    np.testing.assert_allclose(post.pdf(x), stats.norm(mean, np.sqrt(1 + 1 / 26)).pdf(x))


def test_the_estimate_has_the_shortest_description():
    entries = {
        "formula": lambda x: np.exp(-np.abs(x)) / 2,
        "normals": Discretized(stats.norm, {"loc": [0, 0.7], "scale": [1, 3]}),
        "box": stats.uniform(0, 1),
    }
    post = CountablePrior(entries, {"box": 1, "formula": 2, "normals": 1}).posterior(Y)
    best = post.summary().iloc[0]
    assert (post.estimate.mean(), post.estimate.std()) == (0.7, 1)
    assert best["description_length"] == pytest.approx(4 - np.log2(stats.norm.pdf(Y, 0.7)).sum())
    assert post.families.index.tolist() == ["normals", "formula", "box"]
    assert post.families["box"] == 0 and post.families.sum() == pytest.approx(1)
    assert "normals" in repr(post)


def test_weights_are_repeated_rows():
    prior = CountablePrior([stats.norm(), stats.logistic()])
    weighted = prior.posterior(npd.Recorded([0.0, 2.0], weights=[3, 1]))
    assert weighted.log_evidence == prior.posterior([0, 2, 0, 0]).log_evidence


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_distances_match_closed_forms(unit):
    shifts = np.array([0, 0.01, 1, 8])
    normals = Discretized(stats.norm, {"loc": (5 + shifts) * unit, "scale": unit})
    prior = CountablePrior([normals, stats.uniform(5 * unit, unit)])
    actual = prior.distances(stats.norm(5 * unit, unit))
    expected = [
        2 * (2 * stats.norm.cdf(shifts / 2) - 1),
        np.sqrt(2 - 2 * np.exp(-(shifts**2) / 8)),
        shifts**2 / 2,
        shifts**2 + shifts**4 / 4,
    ]
    np.testing.assert_allclose(actual[:4].T, expected, rtol=1e-4, atol=1e-6)
    assert actual["l1"][4] == pytest.approx(2 - 2 * (stats.norm.cdf(1) - 0.5), abs=3e-3)
    assert actual["kl"][4] == np.inf


def test_log_mass_outside_is_exact_where_the_mass_underflows():
    y = np.random.default_rng(1).normal(size=5000)
    post = CountablePrior([stats.norm(), stats.norm(1)]).posterior(y)
    actual = post.mass_outside(stats.norm(), [0.5, 1], "l1")["log_mass"]
    assert actual.tolist() == [pytest.approx((y - 0.5).sum()), -np.inf]


def test_conditions_match_closed_forms():
    prior = CountablePrior([stats.norm(m) for m in (0, 0.1, 3, 4)], [0.25, 0.25, 0.499, 0.001])
    # K and V are at most 0.04, and H at most 0.2, for the first two members alone.
    row = prior.conditions(stats.norm(), 50, 0.2).iloc[0]
    assert row["thickness"] == pytest.approx(np.log(2) / 2)
    assert row["sieve"] == 3 and row["S"] == pytest.approx(np.log(3) / 2)
    assert row["P"] == pytest.approx(np.log(0.499**0.5 + 0.001**0.5) / 2)
    default_rows = prior.conditions(stats.norm(), [10, 10_000])
    np.testing.assert_allclose(default_rows["eps"] ** 2, [np.log(2) / 10, np.log(4) / 10_000])
    assert prior.conditions(stats.norm(9), 50, lambda n: n**-0.5)["thickness"].item() == np.inf


@pytest.mark.parametrize(
    ("weights", "sums", "least_alpha"),
    [
        (lambda k: k**-2, [np.inf, special.zeta(1.02), special.zeta(1.8)], 0.5),
        (lambda k: k**-9, special.zeta(9 * np.array([0.5, 0.51, 0.9])), 0.111),
        (lambda k: 2**-k, 1 / (2 ** np.array([0.5, 0.51, 0.9]) - 1), 0),
        (lambda k: 1 / (k * np.log(k + 1) ** 2), [np.inf] * 3, 1),
        ([0.5, 0.5], 2 * 0.5 ** np.array([0.5, 0.51, 0.9]), 0),
        (CountablePrior([stats.norm()] * 2), 2 * 0.5 ** np.array([0.5, 0.51, 0.9]), 0),
    ],
)
def test_root_sums_match_closed_forms(weights, sums, least_alpha):
    table = root_summability(weights, [0.5, 0.51, 0.9])
    np.testing.assert_allclose(table["sum"], sums, rtol=1e-6)
    assert table.attrs["least_alpha"] == least_alpha


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CountablePrior([]), "at least one entry"),
        (lambda: CountablePrior({"a": lambda x: np.exp(-(x**2))}), "Entry 'a' integrates to 1.772"),
        (lambda: CountablePrior([3]), "Entry 0 must have"),
        (lambda: CountablePrior([stats.norm]), "Entry 0 is a family"),
        (lambda: CountablePrior([stats.norm()], [1, 2]), "2 entries for 1"),
        (lambda: CountablePrior([stats.norm()], [0]), "must be finite and > 0"),
        (lambda: CountablePrior([stats.expon()]).posterior([-1]), "is zero at some value"),
        (lambda: CountablePrior(Discretized(stats.norm, {"scale": [1, -1]})).posterior(Y), "range"),
        (lambda: CountablePrior(Discretized(stats.t, dict.fromkeys("abc", MEANS))), "1,000,000"),
        (lambda: root_summability(lambda k: k**-0.5), "their sum is infinite"),
        (lambda: root_summability([1], 1), "strictly between"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
