"""Coverage of the spread of latent effects, against a normal hierarchical model.

Usage: python -m tests.benchmarks.random_effects [replicates per case]
"""

import argparse
import itertools

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_npdensity as npd
from tests.benchmarks.common import check_targets, print_table, run_in_parallel

EFFECT_COUNTS = (5, 26, 100)
TRUE_SDS = (0.0, 0.5, 1.0, 3.0)
"""In units of the typical standard error."""
LEVELS = (0.05, 0.5, 0.95)


def simulate_estimates(effect_count, true_sd, seed):
    """Return estimates and their standard errors, which have a median of 1."""
    rng = np.random.default_rng([effect_count, round(100 * true_sd), seed])
    standard_errors = rng.lognormal(0, 0.4, effect_count)
    return rng.normal(2, np.hypot(true_sd, standard_errors)), standard_errors


def build_model(estimates, standard_errors):
    """Return the random-effects model of docs/errors.md."""
    with pm.Model() as model:
        intercept = pm.Normal("a", 0, 5)
        f = npd.LogisticGP("f", data=estimates - estimates.mean(), center="mean")
        effects = npd.Density("u", f, loc=intercept, shape=len(estimates))
        pm.Normal("y", effects, standard_errors, observed=estimates)
    return model


def compute_normal_quantiles(estimates, standard_errors):
    """Return quantiles of the sd of normal effects by quadrature, under a half-t prior."""
    sd = np.linspace(0, 30 * estimates.std(), 30_001)
    weights = 1 / (sd[:, None] ** 2 + standard_errors**2)
    mean = weights @ estimates / weights.sum(axis=1)
    log_terms = np.log(weights) - weights * (estimates - mean[:, None]) ** 2
    log_posterior = (log_terms.sum(axis=1) - np.log(weights.sum(axis=1))) / 2
    log_posterior += stats.t(3, scale=estimates.std()).logpdf(sd)
    cdf = np.cumsum(np.exp(log_posterior - log_posterior.max()))
    return np.interp(LEVELS, cdf / cdf[-1], sd)


def run_case(case):
    effect_count, true_sd, seed = case
    data = simulate_estimates(*case)
    with build_model(*data):
        idata = pm.sample(500, chains=2, cores=1, random_seed=seed, quiet=True)
    lower, median, upper = np.quantile(npd.DensityPosterior(idata).draws.std(), LEVELS)
    normal_lower, normal_median, normal_upper = compute_normal_quantiles(*data)
    return {
        "effects": effect_count,
        "true sd": true_sd,
        "coverage": lower <= true_sd <= upper if true_sd else np.nan,
        "normal coverage": normal_lower <= true_sd <= normal_upper if true_sd else np.nan,
        "lower": lower,
        "normal lower": normal_lower,
        "median": median,
        "normal median": normal_median,
        "upper": upper,
        "normal upper": normal_upper,
        "divergences": int(idata["sample_stats"]["diverging"].sum()),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("replicates", nargs="?", type=int, default=50)
    cases = itertools.product(EFFECT_COUNTS, TRUE_SDS, range(parser.parse_args().replicates))
    results = pd.DataFrame(run_in_parallel(run_case, list(cases))).astype(float)
    print_table("Means over replicates", results.groupby(["effects", "true sd"]).mean())
    homogeneous = results[results["true sd"] == 0]
    check_targets(
        {
            "90% intervals cover at least 85% of the time": results["coverage"].mean() >= 0.85,
            "intervals reach near 0 when the sd is 0": homogeneous["lower"].median() < 0.1,
            "under 1 divergence per 1,000 draws": results["divergences"].mean() < 1,
        }
    )


if __name__ == "__main__":
    main()
