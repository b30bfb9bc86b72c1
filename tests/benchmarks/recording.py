"""Whether bands cover the truth behind rounded, censored, truncated and circular data.

python -m tests.benchmarks.recording [runs]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import pymc_npdensity as npd
from tests.benchmarks.common import check_targets, print_table, run_in_parallel
from tests.helpers import PRIORS
from tests.observations.test_recording import TRUTH, recordings

ROW_COUNT, X = 500, np.array([1.25, 1.75, 2.5, 3.5, 4.5, 5.5])
KINDS = [*recordings(np.random.default_rng(0), 10), "atom", "circular"]


def measure_coverage(job):
    prior, kind, seed = job
    rng, truth, options = np.random.default_rng(seed), TRUTH.pdf(X), {"support": (0, None)}
    if kind == "atom":
        options["y"], truth = (
            TRUTH.rvs(ROW_COUNT, random_state=rng) * (rng.random(ROW_COUNT) < 0.7),
            0.7 * truth,
        )
    elif kind == "circular":
        options, truth = (
            {"y": rng.vonmises(0.5, 1, ROW_COUNT), "period": 2 * np.pi},
            stats.vonmises.pdf(X, 1, 0.5),
        )
    else:
        options |= recordings(rng, ROW_COUNT)[kind]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        post = npd.fit(
            prior=prior, **options, draws=500, chains=2, random_seed=seed, progressbar=False
        )
    pdf = post.draws.pdf(X)
    if kind == "truncated":
        # Only the shape within the window can be learned.
        pdf, truth = (
            pdf / (post.draws.cdf(6) - post.draws.cdf(1)),
            truth / np.ptp(TRUTH.cdf([1, 6])),
        )
    lower, upper = pdf.quantile([0.05, 0.95], ["chain", "draw"]).values
    return {
        "prior": prior,
        "kind": kind,
        "covered": np.mean((lower < truth) & (truth < upper)),
        "warned": bool(post.diagnostics.problems),
    }


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 20
    results = pd.DataFrame(
        run_in_parallel(
            measure_coverage, [(p, k, seed) for p in PRIORS for k in KINDS for seed in range(runs)]
        )
    )
    coverage = results.pivot_table("covered", "kind", "prior")
    print_table("Coverage of 90% pointwise bands for the density", coverage, 2)
    print_table("Share of fits that warned", results.pivot_table("warned", "kind", "prior"), 2)
    check_targets(
        {
            f"{prior}: coverage at least 85% for every kind": coverage[prior].min() >= 0.85
            for prior in PRIORS
        }
    )
