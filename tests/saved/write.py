"""Save small fits in the current format, with their results. Never overwrite a released one."""

import json
from pathlib import Path

import numpy as np

import pymc_npdensity as npd
from pymc_npdensity.io.schema import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent
Y = np.random.default_rng(0).gamma(3, size=60) * (np.arange(60) >= 15)
X, ROUNDED = np.random.default_rng(1).normal(size=60) + Y, np.round(Y, 1)
POINTS, COARSE_GRID, POSITIVE = [0.0, 1.5, 4.0, 30.0], {"knots": 6}, (0, None)
PAIRS = [[2.0, 1.5], [9.0, 4.0]]
CASES = {
    "logistic_gp": (
        {
            "y": np.minimum(ROUNDED, 5),
            "event": ROUNDED < 5,
            "weights": 1 + np.arange(60) % 2,
            "weight_type": "frequency",
            "truncation": POSITIVE,
            "support": POSITIVE,
            "prior_kwargs": COARSE_GRID,
        },
        {"x": POINTS},
    ),
    "polya_tree": (
        {"y": Y, "prior": "polya_tree", "support": POSITIVE, "prior_kwargs": {"depth": 4}},
        {"x": POINTS},
    ),
    "conditional": (
        {
            "y": Y,
            "by": ["a", "b"] * 30,
            "given": X,
            "support": POSITIVE,
            "prior_kwargs": COARSE_GRID,
        },
        {"x": POINTS, "group": ["a", "b", "new", "a"], "given": [0.0, 1.0, 3.0, 9.0]},
    ),
    "series": ({"y": X, "lags": 1, "prior_kwargs": COARSE_GRID}, {"x": POINTS, "given": 2.0}),
    "plane": ({"y": np.c_[X, Y][15:], "prior_kwargs": COARSE_GRID}, {"x": PAIRS}),
    "plane_tree": (
        {"y": np.c_[X, Y][15:], "prior": "polya_tree", "prior_kwargs": {"depth": 4}},
        {"x": PAIRS},
    ),
}
"""The arguments of each fit, and those of the queries whose results are stored."""


def compute_results(post, name):
    query = CASES[name][1]
    results = {
        "pdf": post.pdf(**query).values.tolist(),
        "band": post.band(**query, prob=0.8).values.ravel().tolist(),
        "data": post.observations.describe_recording(),
    }
    # Refits depend on the samplers, and not only on the stored draws.
    return results if post.spec.refit_in_loo else results | {"elpd": post.loo().elpd}


if __name__ == "__main__":
    for name, (arguments, _) in CASES.items():
        post = npd.fit(draws=15, chains=2, random_seed=0, **arguments)
        path = FIXTURE_DIRECTORY / f"v{FORMAT_VERSION}_{name}"
        post.idata.to_netcdf(path.with_suffix(".nc"))
        path.with_suffix(".json").write_text(
            json.dumps(compute_results(post, name), indent=1) + "\n"
        )
