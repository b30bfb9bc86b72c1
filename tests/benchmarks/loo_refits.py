"""Compare `loo()` with a refit at every row: `python -m tests.benchmarks.loo_refits [SEEDS]`."""

import sys
import time

import numpy as np

import pymc_npdensity as npd

PRIORS = ("logistic_gp", "polya_tree", "exponential_series")


def generate_samples(seed_count):
    yield "galaxies", np.asarray(npd.datasets.galaxies())
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        yield f"Cauchy {seed}", rng.standard_cauchy(60)
        yield f"t2 {seed}", rng.standard_t(2, 60)
        yield f"lognormal {seed}", rng.lognormal(0, 2, 40)
        yield f"outliers {seed}", np.r_[rng.normal(size=47), rng.normal(12, 2, 3)]


def compute_refit_scores(y, prior):
    options = {"draws": 250, "chains": 2, "random_seed": 2, "progressbar": False}
    return [float(npd.fit(np.delete(y, i), prior, **options).logpdf(y[i])) for i in range(len(y))]


if __name__ == "__main__":
    for name, y in generate_samples(int(sys.argv[1]) if len(sys.argv) > 1 else 1):
        for prior in PRIORS:
            post = npd.fit(y, prior, random_seed=1, progressbar=False)
            start = time.process_time()
            result = post.loo()
            seconds = time.process_time() - start
            errors = result.elpd_i.values - compute_refit_scores(y, prior)
            print(
                f"{name:12} {prior:18} largest error {abs(errors).max():.2f}, "
                f"total {errors.sum():+.2f}, {seconds:.1f} CPU s",
                flush=True,
            )
