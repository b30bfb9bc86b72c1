"""Fit the galaxy velocities under all three priors, then a sample from a known density.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import arviz as az
from scipy import stats

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

# Velocities of 82 galaxies, in 1000 km/s (Postman, Huchra and Geller 1986; Roeder 1990).
velocities = npd.datasets.galaxies()
fits = {
    prior: npd.fit(velocities, prior, random_seed=1)
    for prior in ("logistic_gp", "exponential_series", "polya_tree")
}
print(fits["logistic_gp"])
comparison = az.compare({prior: post.loo() for prior, post in fits.items()}, round_to="none")
print(comparison[["elpd", "se", "elpd_diff", "dse", "weight"]].round(1).to_string())
plot = npd.plot_density(fits, visuals={"xlabel": {"text": "velocity (1000 km/s)"}})
plot.savefig(output_directory / "galaxies.png")

truth = stats.skewnorm(5)
post = npd.fit(truth.rvs(1000, random_state=1), random_seed=1)
print(npd.concentration(post, truth).round(4).to_string())
post.plot(truth=truth, kind="simultaneous").savefig(output_directory / "known_truth.png")
npd.plot_concentration(post, truth).savefig(output_directory / "concentration.png")
print(f"Plots are in {output_directory}")
