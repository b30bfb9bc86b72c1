"""Coverage of 90% intervals beyond censoring and truncation.

Usage: python -m tests.benchmarks.extrapolation [REPLICATES] [PRIOR ...]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

from tests.helpers import PRIORS, run_short_fit

TRUTHS = {
    "normal": (stats.norm(), None),
    "Weibull(1.5)": (stats.weibull_min(1.5), (0, None)),
    "exponential": (stats.expon(), (0, None)),
    "lognormal": (stats.lognorm(0.7), (0, None)),
}


def build_cases(truth, sample):
    """Return, by name, the arguments of a fit and the level at which its cdf is checked."""
    lower, upper = truth.ppf([0.3, 0.65])
    interval = np.where(sample < lower, -np.inf, sample), np.maximum(sample, lower)
    return {
        "right-censored": ({"y": sample.clip(max=upper), "event": sample < upper}, 0.92),
        "left-censored": ({"interval": interval}, 0.08),
        "left-truncated": ({"y": sample[sample > lower], "truncation": (lower, None)}, 0.3),
        "right-truncated": ({"y": sample[sample < upper], "truncation": (None, upper)}, 0.65),
    }


def measure_coverage(replicate_count, priors):
    """Return the coverage by prior, kind of data and truth."""
    rows = []
    for name, (truth, support) in TRUTHS.items():
        for seed in range(replicate_count):
            cases = build_cases(truth, truth.rvs(400, random_state=seed))
            for kind, (arguments, level) in cases.items():
                for prior in priors:
                    post = run_short_fit(
                        prior=prior, support=support, random_seed=seed, **arguments
                    )
                    lower, upper = post.band(truth.ppf(level), 0.9, of="cdf").values
                    rows.append((prior, kind, name, lower < level < upper))
    table = pd.DataFrame(rows, columns=["prior", "data", "truth", "covered"])
    return table.pivot_table("covered", ["prior", "data"], "truth")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The density may be poorly sampled")
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    print(measure_coverage(count, sys.argv[2:] or PRIORS).round(2))
