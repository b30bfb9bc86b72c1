"""Time every other feature, at a typical size and at ten times that.

    python -m tests.benchmarks.scaling [recorded] [blocks] [structure] [studies]

Times are wall-clock seconds at default settings, with the kernels compiled. A model block's time
includes its compilation. A feature misses if ten times the size takes over 15 times as long.
"""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
from scipy import signal, stats

import pymc_npdensity as npd
from tests.benchmarks.common import print_table, run_selected_parts, time_call

QUIET = {"progressbar": False, "random_seed": 1}


def time_at_two_sizes(cases):
    """Time each ``name: (typical size, function of a size and a generator)``."""
    rows = {}
    for name, (size, function) in cases.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seconds = [
                time_call(function, n, np.random.default_rng(n))[0] for n in (size, 10 * size)
            ]
        rows[name] = [size, *seconds, sum("poorly sampled" in str(w.message) for w in caught)]
        print(name, np.round(seconds, 1), flush=True)
    table = pd.DataFrame(rows, ["size", "seconds", "at ten times", "warnings"]).T
    print_table("Seconds", table, 1)
    ratios = table["at ten times"] / table["seconds"]
    return {f"{name} grows no faster than its job": ratio < 15 for name, ratio in ratios.items()}


def simulate_censored(n, rng):
    time, limit = rng.weibull(1.5, n), rng.exponential(2, n)
    return {"y": np.minimum(time, limit), "event": time < limit}


def time_recorded_data():
    kinds = {
        "censored": simulate_censored,
        "rounded": lambda n, rng: {"y": rng.gamma(5, 3, n).round()},
        "weighted": lambda n, rng: {
            "y": rng.gamma(5, size=n),
            "weights": rng.integers(1, 9, n),
            "weight_type": "frequency",
        },
        "in intervals": lambda n, rng: {"interval": ((y := rng.gamma(5, size=n)) * 0.8, y * 1.1)},
    }

    def build_case(kind, prior):
        return lambda n, rng: npd.fit(**kind(n, rng), prior=prior, support=(0, None), **QUIET)

    cases = {
        f"{name}, {prior}": (2000, build_case(kind, prior))
        for prior in ("logistic_gp", "polya_tree")
        for name, kind in kinds.items()
    }
    for _, function in cases.values():
        function(30, np.random.default_rng(0))
    return time_at_two_sizes(cases)


def time_model_blocks():
    def fit_shared_data(n, rng):
        with pm.Model():
            y = pm.Data("values", rng.gamma(5, size=n))
            npd.Density("y", npd.LogisticGP("f", data=y), observed=y)
            npd.posterior(pm.sample(cores=2, **QUIET))

    def fit_censored_wrapper(n, rng):
        y = np.minimum(rng.gamma(5, size=n), 7.0)
        with pm.Model():
            f = npd.LogisticGP("f", data=npd.Recorded(y, event=y < 7))
            pm.Censored("y", npd.Density.dist(f), None, 7.0, observed=y)
            npd.posterior(pm.sample(cores=2, **QUIET))

    def fit_regression_errors(n, rng):
        x = rng.normal(size=n)
        y = 3 + 2 * x + rng.standard_t(5, n)
        with pm.Model():
            a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
            npd.Density("y", npd.LogisticGP("f", center="median"), loc=a + b * x, observed=y)
            npd.posterior(pm.sample(500, chains=2, cores=2, **QUIET))

    return time_at_two_sizes(
        {
            "rows in pm.Data": (2000, fit_shared_data),
            "Censored(Density)": (2000, fit_censored_wrapper),
            "regression errors, 2 x 500 draws": (5000, fit_regression_errors),
        }
    )


def time_structured_fits():
    def fit_groups(n, rng):
        y = rng.normal(size=(n, 1)) + rng.logistic(size=(n, 15))
        npd.fit(y.ravel(), by=np.arange(n).repeat(15), draws=300, chains=2, **QUIET)

    def fit_regression(n, rng):
        x = rng.random(n)
        npd.fit(np.sin(5 * x) + (0.2 + x) * rng.logistic(size=n), given=x, **QUIET)

    def fit_series(n, rng):
        npd.fit(signal.lfilter([1], [1, -0.6], rng.standard_t(6, n)), lags=1, **QUIET)

    def build_bivariate_case(prior):
        return lambda n, rng: npd.fit(rng.gamma(6, size=(n, 2)).cumsum(axis=1), prior, **QUIET)

    fit_regression(50, np.random.default_rng(0))
    return time_at_two_sizes(
        {
            "groups of 15, 2 x 300 draws": (100, fit_groups),
            "density regression": (500, fit_regression),
            "Markov series": (500, fit_series),
            "2-D": (500, build_bivariate_case("logistic_gp")),
            "2-D tree": (500, build_bivariate_case("polya_tree")),
        }
    )


def time_studies():
    sizes, rows = [100, 500, 3000, 20_000, 100_000], {}
    npd.contraction(stats.gamma(5), sizes[:2], ["logistic_gp", "polya_tree"], 1, **QUIET)
    for prior in ("logistic_gp", "polya_tree"):
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            rows[prior], _ = time_call(
                npd.contraction, stats.gamma(5), sizes, prior, 20, pool, **QUIET
            )
    print_table("Seconds for 5 sizes and 20 replications, on two processes", pd.Series(rows), 1)
    return {f"a study of {prior} within 60 s": seconds <= 60 for prior, seconds in rows.items()}


if __name__ == "__main__":
    run_selected_parts(
        recorded=time_recorded_data,
        blocks=time_model_blocks,
        structure=time_structured_fits,
        studies=time_studies,
    )
