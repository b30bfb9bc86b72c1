"""Measured rates of contraction, against those that theory gives.

python -m tests.benchmarks.rates
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_npdensity as npd
from tests.benchmarks.common import print_table, run_selected_parts

SIZES = [1000, 3000, 10_000, 30_000, 100_000]


def evaluate_cosine_density(x):
    """Return the density of an exponential series with one cosine term."""
    return np.exp(0.8 * np.cos(np.pi * x)) / special.i0(0.8)


def measure_rates():
    uniform_base = {"base": pm.Uniform.dist(0, 1)}
    wiener = {**uniform_base, "kernel": "wiener", "sigma": 2.0, "knots": 1000}
    cases = {
        "well-specified series": (
            0.5,
            evaluate_cosine_density,
            "exponential_series",
            {**uniform_base, "terms": 4},
        ),
        "Wiener process": (0.25, evaluate_cosine_density, "logistic_gp", wiener),
        "misspecified series": (
            0.5,
            stats.beta(2, 5),
            "exponential_series",
            {**uniform_base, "terms": 2},
        ),
    }
    rows = {}
    for name, (theory, truth, prior, prior_kwargs) in cases.items():
        study = npd.contraction(
            truth, SIZES, prior, prior_kwargs=prior_kwargs, support=(0, 1), random_seed=1,
            misspecified=name.startswith("misspecified"),
        )  # fmt: skip
        rows[name] = [
            theory,
            *(float(study[key]) for key in ("rate", "rate_error", "predictive_rate")),
        ]
    table = pd.DataFrame(rows, ["theory", "rate", "error", "predictive"]).T
    print_table("The rate of the Hellinger radius", table)
    errors = (table["rate"] - table["theory"]).abs()
    return {f"{name}: within 0.05 of theory": error <= 0.05 for name, error in errors.items()}


if __name__ == "__main__":
    run_selected_parts(rates=measure_rates)
