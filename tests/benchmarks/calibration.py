"""Simulation-based calibration (Talts et al. 2018) of each prior, with a fixed base.

    python -m tests.benchmarks.calibration [runs]

A density is drawn from the prior, a sample from the density, and the prior is fitted to the
sample. The rank of the drawn density among the posterior's draws must then be uniform. The
Gaussian priors are drawn by their PyMC graph and fitted by the compiled sampler.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.kernels import polya_tree as kernels
from pymc_npdensity.priors.polya_tree import build_markov_tree
from pymc_npdensity.priors.tree_prior import compute_cyclic_shifts
from tests.benchmarks.common import check_targets, print_table, run_in_parallel

CASES = {
    "logistic_gp": ("logistic_gp", {"knots": 17}, "nuts"),
    "logistic_gp, laplace": ("logistic_gp", {"knots": 17}, "laplace"),
    "wiener": ("logistic_gp", {"kernel": "wiener", "knots": 33}, "auto"),
    "exponential_series": ("exponential_series", {"terms": 8}, "auto"),
    "plain tree": ("polya_tree", {"concentration": [2, 8, 18, 32]}, "exact"),
    "adaptive tree": ("polya_tree", {"depth": 5, "shifts": 8}, "exact"),
}
CLASSES = {
    "logistic_gp": npd.LogisticGP,
    "exponential_series": npd.ExponentialSeries,
    "polya_tree": npd.PolyaTree,
}
X, ROW_COUNT = np.array([-1.0, 0.2, 1.3]), 100


def sample_prior_densities(case, runs):
    prior, prior_kwargs, _ = CASES[case]
    with pm.Model():
        CLASSES[prior]("f", base=pm.Normal.dist(), **prior_kwargs)
        density = npd.prior_draws(
            pm.sample_prior_predictive(runs, random_seed=0)
        ).draws.distribution.density
    if case != "adaptive tree":
        return density
    # `fit` has hidden Markov states where a model block has their smooth counterpart.
    rng, tree = np.random.default_rng(0), build_markov_tree(5)
    leaves = kernels.sample_log_masses(
        tree, kernels.compute_posterior(tree, np.zeros(63)), runs, rng
    )[0][:, -32:]
    rotated = [np.roll(row, -rng.choice(compute_cyclic_shifts(32, 8))) for row in leaves]
    return GridDensity(density.grid, np.array(rotated) - density.grid.log_base_masses)


def compute_ranks(job):
    case, truth, seed = job
    prior, prior_kwargs, method = CASES[case]
    u = np.random.default_rng(seed).random(ROW_COUNT)
    y = truth.quantile(u, 1 - u)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        prior_kwargs = {**prior_kwargs, "base": pm.Normal.dist()}
        post = npd.fit(
            y, prior, prior_kwargs, method, draws=500, chains=2, random_seed=seed, progressbar=False
        )
    drawn = [
        post.draws.logpdf(X).values,
        post.draws.logcdf(X[1:2]).values,
        post.draws.logpdf(y).values.sum(-1, keepdims=True),
    ]
    true = np.r_[truth.logpdf(X), truth.logcdf(X[1:2]), truth.logpdf(y).sum()]
    return (np.concatenate(drawn, axis=-1) < true).mean(axis=(0, 1))


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    densities = {case: sample_prior_densities(case, runs) for case in CASES}
    jobs = [
        (case, GridDensity(t.grid, t.tilt[k]), k)
        for case, t in densities.items()
        for k in range(runs)
    ]
    rank_samples = np.reshape(run_in_parallel(compute_ranks, jobs), (len(CASES), runs, -1))
    columns = [*(f"log pdf({x})" for x in X), "cdf(0.2)", "log-likelihood"]
    p_values = pd.DataFrame(
        stats.kstest(rank_samples, "uniform", axis=1).pvalue, list(CASES), columns
    )
    print_table("Kolmogorov-Smirnov p-values for uniform ranks", p_values)
    check_targets(
        {
            f"{case}: calibrated": row.min() > 0.05 / p_values.size
            for case, row in p_values.iterrows()
        }
    )
