"""The tree Gibbs sampler against quadrature, importance sampling and the spread over seeds."""

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from pymc_npdensity.inference import tree_gibbs
from pymc_npdensity.kernels import polya_tree as kernels
from pymc_npdensity.priors.polya_tree import build_markov_tree
from pymc_npdensity.priors.tree_prior import compute_cyclic_shifts
from tests.helpers import run_short_fit


@pytest.fixture(params=[np.inf, 0], ids=["gibbs", "tempered"])
def _select_sampler(request, monkeypatch):
    monkeypatch.setattr(tree_gibbs, "_MAX_AUTOCORRELATION_TIME", request.param)


def compute_mcse(values):
    return array_stats.mcse(np.asarray(values, dtype=float), chain_axis=0, draw_axis=1)


def compute_coverage(lower, upper, leaf_count):
    """Return the fraction of each leaf of [0, 1] that each interval covers."""
    edges = np.arange(leaf_count + 1)[:, None]
    return np.diff(edges.clip(leaf_count * lower, leaf_count * upper), axis=0)


@pytest.mark.usefixtures("_select_sampler")
def test_shift_probabilities_match_quadrature():
    # Only the root's split is uneven, so the position of a draw's jump identifies its shift.
    markov = {"states": 1, "log10_range": (0.5, 0.5), "growth": 2e4}
    lower, upper = np.array([[0, 0.3, 0.7, 0.1], [0.3, 0.7, 1, 0.6]])
    counts = np.array([22, 14, 4, 10])
    posterior = run_short_fit(
        None, "polya_tree", prior_kwargs={"base": pm.Uniform.dist(), "depth": 3, "markov": markov},
        interval=(lower, upper), weights=counts, weight_type="frequency", draws=10_000,
    )  # fmt: skip
    log_density = posterior.draws.logpdf((np.arange(5) + 0.5) / 8).values
    is_jump = np.abs(np.diff(log_density)).argmax(axis=-1)[..., None] == np.arange(4)

    split, evidences = (np.arange(4000) + 0.5) / 4000, []
    for boundary in range(1, 5):
        masses = np.roll(np.repeat(np.c_[split, 1 - split], 4, axis=1) / 4, boundary, axis=1)
        likelihood = ((masses @ compute_coverage(lower, upper, 8)) ** counts).prod(axis=1)
        evidences.append(likelihood @ stats.beta.pdf(split, 10**0.5 / 2, 10**0.5 / 2))
    expected = evidences / np.sum(evidences)
    assert (np.abs(is_jump.mean(axis=(0, 1)) - expected) < 4 * compute_mcse(is_jump) + 1e-3).all()
    assert compute_mcse(is_jump).max() < 0.015


@pytest.mark.usefixtures("_select_sampler")
@pytest.mark.parametrize(("branches", "depth"), [(2, 6), (3, 2)])
def test_chains_match_importance_sampling_with_shifts_windows_and_an_atom(branches, depth):
    lower, upper = np.array(
        [[0.11, 0.45, 0.3, 0.62, 0.8, 0.5, 0.7], [0.11, 0.45, 1, 0.97, 1, 0.51, 0.7]]
    )
    entry, counts = np.array([0, 0.2, 0.2, 0, 0.4, 0.3, 0]), np.array([1, 2, 3, 1, 3, 1, 2])
    prior_kwargs = {"base": pm.Uniform.dist(), "depth": depth, "branches": branches, "shifts": 5}
    posterior = run_short_fit(
        None, "polya_tree", prior_kwargs=prior_kwargs,
        interval=(lower, upper), truncation=(entry, None),
        weights=counts, weight_type="frequency", resolution=0, atoms=[0.7], draws=4000,
    )  # fmt: skip

    rng, tree, leaf_count = (
        np.random.default_rng(0),
        build_markov_tree(depth, branches),
        branches**depth,
    )
    prior = kernels.compute_posterior(tree, np.zeros((branches * leaf_count - 1) // (branches - 1)))
    masses = np.exp(
        np.vstack(
            [
                np.roll(
                    kernels.sample_log_masses(tree, prior, 30_000, rng)[0][:, -leaf_count:],
                    -shift,
                    axis=1,
                )
                for shift in compute_cyclic_shifts(leaf_count, 5)
            ]
        )
    )
    atom_mass = rng.beta(0.5, 0.5, (len(masses), 1))
    masses *= 1 - atom_mass

    def compute_probability(start, stop):
        contains_atom = (start < 0.7) & (stop >= 0.7)
        return masses @ compute_coverage(start, stop, leaf_count) + atom_mass * contains_atom

    point = np.where(lower == 0.7, atom_mass, masses[:, (lower * leaf_count).astype(int)])
    rows = np.where(lower == upper, point, compute_probability(lower, upper))
    with np.errstate(divide="ignore"):
        weights = special.softmax(np.log(rows / compute_probability(entry, 1)) @ counts)
    x = np.array([0.15, 0.35, 0.55, 0.75, 0.9])
    for power in (1, 2):
        values, actual = compute_probability(x, 1) ** power, posterior.draws.sf(x).values ** power
        expected = weights @ values
        error = np.hypot(compute_mcse(actual), np.sqrt(weights**2 @ (values - expected) ** 2))
        assert (np.abs(actual.mean(axis=(0, 1)) - expected) < 4 * error).all()
        assert error.max() < 0.015


def simulate_current_status(row_count):
    rng = np.random.default_rng(0)
    time, visit = 10 * rng.weibull(1.5, row_count), rng.uniform(0, 25, row_count)
    return np.where(time < visit, 0, visit), np.where(time < visit, visit, np.inf)


def test_fractional_weights_give_the_posterior_of_their_sum(monkeypatch):
    monkeypatch.setattr(tree_gibbs, "_MAX_AUTOCORRELATION_TIME", np.inf)
    prior_kwargs, deviations = {"base": pm.Exponential.dist(0.1), "depth": 3, "shifts": 1}, []
    for copies in (1, 5):
        bounds = np.kron(simulate_current_status(60), 1 + 1e-5 * np.arange(copies))
        posterior = run_short_fit(
            None, "polya_tree", prior_kwargs=prior_kwargs, interval=tuple(bounds), draws=8000,
            weights=np.full(60 * copies, 1 / copies), weight_type="frequency",
        )  # fmt: skip
        deviations.append(posterior.draws.pdf([2.0, 5.0, 8.0, 12.0]).std(["chain", "draw"]))
    np.testing.assert_allclose(*deviations, rtol=0.06)


def compare_mcse_with_spread(seed_count, **options):
    """Return the sd of posterior means over seeds, divided by their MCSE."""
    interval, means, errors = simulate_current_status(400), [], []
    for seed in range(seed_count):
        posterior = run_short_fit(
            None, "polya_tree", interval=interval, support=(0, None), random_seed=seed, **options
        )
        x = np.arange(2.0, 20, 2)
        values = np.dstack([posterior.draws.cdf(x), posterior.draws.pdf(x)])
        means.append(values.mean(axis=(0, 1)))
        errors.append(compute_mcse(values))
    variance_ratio = np.var(means, axis=0, ddof=1) / np.mean(np.square(errors), axis=0)
    return np.sqrt(variance_ratio.mean())


def test_mcse_matches_the_spread_over_seeds_on_current_status_rows():
    assert 0.65 < compare_mcse_with_spread(8) < 1.4
