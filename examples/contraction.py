"""How fast three priors learn a smooth density, and what a misspecified one learns instead.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

from scipy import stats

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

truth, sizes = stats.beta(2, 4), [100, 1000, 10_000]
priors = {
    "adaptive process": "logistic_gp",
    "Wiener process": ("logistic_gp", {"kernel": "wiener", "sigma": 2.0}),
    "tree": ("polya_tree", {"concentration": lambda k: k**2}),
}
study = npd.contraction(truth, sizes, priors, reps=4, draws=200, random_seed=1)
print(study[["rate", "rate_error", "predictive_rate"]].to_dataframe().round(3))
npd.plot_contraction(study).savefig(output_directory / "contraction.png")

# Two cosines cannot hold this truth, so the posterior concentrates at its projection.
series = {"prior": "exponential_series", "prior_kwargs": {"terms": 2}}
print(npd.theory.projection(truth, **series))
study = npd.contraction(truth, sizes, reps=8, misspecified=True, **series, random_seed=1)
npd.plot_contraction(study).savefig(output_directory / "misspecified.png")
