"""Whether default fits show one mode behind generated recording pipelines, and how quickly.

python -m tests.benchmarks.pipelines [pipeline_count [first_seed]]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import pymc_npdensity as npd
from tests.benchmarks.common import check_targets, print_table
from tests.pipelines import generate_pipeline, sample_row_count

DEFAULT_FIRST_SEED = 11_000
"""The detector's constants were tuned on lower seeds."""


def fit_pipeline(seed):
    """Return the measurements of one default fit."""
    pipeline, row_count = generate_pipeline(seed), sample_row_count(seed)
    y = pipeline.simulate(row_count, np.random.default_rng(seed))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        post = npd.fit(y, random_seed=seed, progressbar=False)
    cpu_seconds = time.process_time() - start
    edges = np.linspace(*np.quantile(y, [0.001, 0.999]), 201)
    errors = np.diff(post.cdf(edges).values - pipeline.compute_true_cdf(edges))
    return {
        "seed": seed,
        "rows": row_count,
        "modes": int(post.modes()["probability"].values.argmax()),
        "atoms": len(post.observations.atoms),
        "l1": np.abs(errors).sum(),
        "cpu_seconds": cpu_seconds,
        "warned": bool(post.diagnostics.problems),
        "pipeline": str(pipeline),
    }


def run_benchmark(pipeline_count=200, first_seed=DEFAULT_FIRST_SEED):
    """Fit `pipeline_count` pipelines in this process, and report on the targets."""
    fit_pipeline(0)  # The first fit loads the compiled kernels.
    seeds = range(first_seed, first_seed + pipeline_count)
    results = pd.DataFrame(map(fit_pipeline, seeds)).set_index("seed")
    is_unimodal = (results.modes == 1) & (results.atoms == 0)
    print_table(
        "Failed or slow fits", results[~is_unimodal | results.warned | (results.cpu_seconds > 5)]
    )
    print_table("All fits", results[["l1", "cpu_seconds"]].describe(percentiles=[0.5, 0.9]))
    print(f"\nOne mode and no atom: {is_unimodal.sum()} of {pipeline_count}")
    check_targets(
        {
            "at least 97% of fits show one mode": is_unimodal.mean() >= 0.97,
            "no fit takes over 10 CPU seconds": results.cpu_seconds.max() <= 10,
        }
    )


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
