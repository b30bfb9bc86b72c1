"""A regression whose errors have two modes, simulated so that the truth is known.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(1)
x = rng.normal(size=300)
y = 3 + 2 * x + rng.normal(rng.choice([-2, 1], 300, p=[1 / 3, 2 / 3]), 0.5)

with pm.Model():
    a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
    f = npd.LogisticGP("f", center="mean")
    npd.Density("y", f, loc=a + b * x, observed=y)
    idata = pm.sample(500, chains=2, target_accept=0.9, random_seed=1)
    check = npd.check_errors(idata, x)

print(az.summary(idata, ["a", "b"]))
line, covariance = np.polyfit(x, y, 1, cov=True)
print(f"Least squares: slope {line[0]:.2f}, standard error {covariance[0, 0] ** 0.5:.3f}")
npd.posterior(idata).plot(visuals={"xlabel": {"text": "error"}}).savefig(
    output_directory / "errors.png"
)
npd.plot_errors(check).savefig(output_directory / "errors_check.png")
