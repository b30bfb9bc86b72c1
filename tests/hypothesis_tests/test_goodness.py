"""`goodness_of_fit` against enumeration, quadrature and known truths."""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import preliz as pz
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.centered_tree import CenteredTree
from pymc_npdensity.hypothesis_tests.families import SCIPY_EQUIVALENTS, parse_family
from tests.helpers import evaluate_graph

NORMAL_SAMPLE = np.random.default_rng(0).normal(10, 2, 60)


def run_goodness_of_fit(y, family, seed=0, **kwargs):
    return npd.goodness_of_fit(y, family, random_seed=seed, **kwargs)


def test_bayes_factor_averages_one_over_all_counts():
    masses, mean = np.array([0.6, 0.1, 0.3]), 0.0
    for counts in product(range(6), repeat=2):
        if sum(counts) <= 5:
            counts = np.array([[*counts, 5 - sum(counts)]], dtype=float)
            evaluation = CenteredTree(
                BinnedSamples(np.array([0.0, 1.0]), counts, (-1, 2))
            ).evaluate_nulls(masses[None])
            mean += stats.multinomial(5, masses).pmf(counts[0]) * np.exp(
                evaluation.log_bayes_factors[0]
            )
    assert mean == pytest.approx(1)


@pytest.mark.parametrize("shape", [1, 2.5])
def test_integral_over_a_parameter_matches_quadrature(shape):
    y = np.random.default_rng(1).gamma(shape, 3, 120)
    result = run_goodness_of_fit(y, "exponential")
    edges, counts = result.cells["upper"].values[:-1], result.cells["observed"].values[0]
    # The prior is Student-t on the log odds of the cdf at the data's upper quartile.
    levels = counts.cumsum()[:-1] / len(y)
    anchor, z = np.abs(levels - 0.75).argmin(), np.linspace(-1.5, 1.5, 41)
    scales = edges[anchor] / np.log1p(np.exp(z) * levels[anchor] / (1 - levels[anchor]))
    masses = np.diff(stats.expon.cdf(np.r_[0, edges, np.inf], scale=scales[:, None]))
    null = stats.t(5, 0, 2).pdf(z) * stats.multinomial.pmf(counts, len(y), masses)
    factors = np.exp(
        [run_goodness_of_fit(y, stats.expon(scale=scale)).log_bayes_factor for scale in scales]
    )
    assert 0 < result.mcse < 0.11
    expected = np.log(np.average(factors, weights=null))
    assert result.log_bayes_factor == pytest.approx(expected, abs=3 * result.mcse)
    assert result.parameters["lam"].mean() == pytest.approx(1 / y.mean(), rel=0.05)


@pytest.mark.parametrize(
    "family", [stats.norm, stats.Normal, pm.Normal, pz.Normal, pz.Normal(), "norm"]
)
def test_every_form_of_a_family_gives_the_same_result(family):
    assert (
        run_goodness_of_fit(NORMAL_SAMPLE, family).log_bayes_factor
        == run_goodness_of_fit(NORMAL_SAMPLE, "normal").log_bayes_factor
    )


def test_every_form_of_a_distribution_gives_the_same_result():
    expected = run_goodness_of_fit(NORMAL_SAMPLE, "normal", known_params={"mu": 9, "sigma": 2})
    assert expected.mcse == 0 and expected.log_bayes_factor > 1
    for distribution in stats.norm(9, 2), stats.Normal(mu=9, sigma=2), pm.Normal.dist(9, 2):
        assert run_goodness_of_fit(NORMAL_SAMPLE, distribution).log_bayes_factor == pytest.approx(
            expected.log_bayes_factor
        )


def test_known_parameters_and_wrapped_families():
    wrapped = run_goodness_of_fit(
        NORMAL_SAMPLE, stats.make_distribution(stats.gamma), known_params={"loc": 0}
    )
    assert list(wrapped.parameters) == ["a", "scale"]
    assert wrapped.log_bayes_factor == run_goodness_of_fit(NORMAL_SAMPLE, pm.Gamma).log_bayes_factor
    assert list(run_goodness_of_fit(NORMAL_SAMPLE, pz.Gamma(alpha=25)).parameters) == ["beta"]


REPARAMETERIZED_FAMILIES = {
    "ExGaussian": lambda K, mu, sigma: pm.ExGaussian.dist(mu, sigma, nu=K * sigma),
    "Triangular": lambda lower, width, peak_share: pm.Triangular.dist(
        lower, lower + width, lower + width * peak_share
    ),
    "Uniform": lambda lower, width: pm.Uniform.dist(lower, lower + width),
    "Wald": lambda mu_over_lam, lam: pm.Wald.dist(mu_over_lam * lam, lam),
}
PRELIZ_ONLY_PDFS = {
    "BetaPrime": lambda x, alpha, beta: stats.beta(alpha, beta).pdf(x / (1 + x)) / (1 + x) ** 2,
    "Frechet": lambda x, alpha, sigma: stats.weibull_min(alpha, 0, 1 / sigma).pdf(1 / x) / x**2,
    "LogLogistic": lambda x, alpha, beta: (
        stats.logistic(np.log(alpha), 1 / beta).pdf(np.log(x)) / x
    ),
}


@pytest.mark.parametrize("name", SCIPY_EQUIVALENTS)
def test_scipy_equivalent_has_the_same_density(name):
    parameters = dict(zip(parse_family(name, None).unknown, [0.6, 0.8, 0.3, 2.0], strict=False))
    if name in PRELIZ_ONLY_PDFS:
        expected = np.log(PRELIZ_ONLY_PDFS[name](0.9, **parameters))
    else:
        expected = evaluate_graph(
            pm.logp(REPARAMETERIZED_FAMILIES.get(name, getattr(pm, name).dist)(**parameters), 0.9)
        )
    assert parse_family(name, parameters).distribution.logpdf(0.9) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize(
    ("family", "scale", "shift", "digits"),
    [(stats.t, 1e-9, 0, 9), ("normal", 2.54, 1e9, 0), ("lognormal", 1e12, 0, 9)],
)
def test_bayes_factor_is_invariant_to_units(family, scale, shift, digits):
    y = np.random.default_rng(2).gamma(9, 2, 150).round(digits)
    rescaled = run_goodness_of_fit(y * scale + shift, family).log_bayes_factor
    assert rescaled == pytest.approx(run_goodness_of_fit(y, family).log_bayes_factor, abs=1e-3)


def generate_heaped_sample(rng):
    latent = rng.normal(170, 12, 3000)
    return np.where(rng.random(3000) < 0.4, latent.round(-1), latent.round())


@pytest.mark.parametrize(
    ("generate_sample", "family"),
    [
        (lambda rng: rng.normal(0, 0.8, 20_000).round(), "normal"),
        (generate_heaped_sample, "normal"),
        (lambda rng: rng.exponential(3, 2000).round(), "exponential"),
        (lambda rng: rng.uniform(3, 8, 2000), "uniform"),
        (lambda rng: rng.pareto(1, 1000) + 1, "pareto"),
        (lambda rng: rng.lognormal(0, 3, 1000) - 1, stats.lognorm),
        (lambda rng: rng.standard_cauchy(500), "cauchy"),
    ],
)
def test_true_family_fits(generate_sample, family):
    result = run_goodness_of_fit(generate_sample(np.random.default_rng(3)), family)
    assert result.log_bayes_factor < 1 and result.mcse < 0.1 and result.summary().empty


def test_summary_and_plot_locate_the_misfit():
    rng = np.random.default_rng(4)
    result = run_goodness_of_fit(np.r_[rng.normal(size=1900), rng.normal(-1, 0.02, 100)], "normal")
    table = result.summary()
    largest = table.loc[table["ratio"].idxmax()]
    assert result.log_bayes_factor > 10 and -1.2 < largest["lower"] < -1 < largest["upper"] < -0.8
    x, ratio = result.plot().viz["estimate"]["ratio"].item().get_data()
    assert x[ratio.argmax()] == pytest.approx(-1, abs=0.15)
    plt.close("all")


def test_outlier_or_atom_is_a_misfit():
    y = np.random.default_rng(5).normal(size=20_000)
    assert run_goodness_of_fit(np.r_[y, 15], "normal").summary().iloc[-1]["upper"] == np.inf
    assert run_goodness_of_fit(np.r_[y[:300], np.zeros(40)], "normal").log_bayes_factor > 10


def test_only_a_value_outside_every_support_is_impossible():
    y = np.r_[np.random.default_rng(6).exponential(size=50), -1e-6]
    assert run_goodness_of_fit(y, "exponential").log_bayes_factor == np.inf
    assert run_goodness_of_fit(y, stats.expon()).log_bayes_factor == np.inf
    assert run_goodness_of_fit(y - 5, "lognormal").log_bayes_factor == np.inf
    assert run_goodness_of_fit(y, stats.expon).log_bayes_factor < 1
    assert 100 < run_goodness_of_fit(np.r_[y, 200], stats.norm()).log_bayes_factor < np.inf


@pytest.mark.parametrize(
    ("y", "family", "known_params", "message"),
    [
        (NORMAL_SAMPLE, "normall", None, "not one of the continuous families"),
        (NORMAL_SAMPLE, stats.poisson, None, "not one of the continuous families"),
        (NORMAL_SAMPLE, pm.Poisson, None, "not one of the continuous families"),
        (NORMAL_SAMPLE, stats.vonmises, None, "vonmises_line"),
        (NORMAL_SAMPLE, np.exp, None, "must be a continuous family or distribution"),
        (NORMAL_SAMPLE, "normal", {"loc": 0}, "must be one of 'mu', 'sigma'"),
        (NORMAL_SAMPLE, "normal", {"sigma": -1}, "outside the range"),
        (NORMAL_SAMPLE, stats.norm(), {"loc": 0}, "has them all"),
        (NORMAL_SAMPLE, stats.norm(0, -1), None, "valid parameters"),
        ([2, 2, 2], "normal", None, "Every value"),
        ([0, 1, 1, 0], "normal", None, "at least 3 distinct"),
    ],
)
def test_invalid_arguments_are_rejected(y, family, known_params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run_goodness_of_fit(y, family, known_params=known_params)
