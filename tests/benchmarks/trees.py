"""The Monte Carlo errors of a tree: of its Markov chains, and of its posterior tail mass.

The argument is the number of seeds.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import pymc_npdensity as npd
from tests.benchmarks.common import check_targets, print_table
from tests.inference.test_tree_chains import compare_mcse_with_spread
from tests.theory.test_tree_tails import compute_reference_tail, fit_step_sample


def measure_tail_errors(seed_count):
    y, post = fit_step_sample(1000, 9, 64)
    radius, expected = compute_reference_tail(y, 9, 64, tilt=750.3)
    results = [
        npd.mass_outside(post, stats.uniform(), radius, "kl", random_seed=seed)
        for seed in range(seed_count)
    ]
    table = pd.DataFrame(
        [{key: float(r[key]) for key in ("log_mass", "log_error")} for r in results]
    )
    print_table(f"Log tail mass of a tree of 512 leaves; the reference is {expected:.2f}", table, 2)
    return (table.log_mass - expected) / table.log_error


if __name__ == "__main__":
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    ratio = compare_mcse_with_spread(seed_count, draws=1000, chains=4)
    print(f"Spread over seeds divided by the MCSE, on 400 current-status rows: {ratio:.2f}")
    z_scores = measure_tail_errors(seed_count)
    check_targets(
        {
            "the spread over seeds is under 1.3 times the MCSE": ratio < 1.3,
            "the tail mass has an RMS z-score under 1.5": np.sqrt((z_scores**2).mean()) < 1.5,
        }
    )
