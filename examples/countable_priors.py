"""A prior on a list of densities, which is consistent, and Barron's counterexample, which is not.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(1)

# Section 6: the truth is in one of the families, but not on its grid.
grid = {"loc": np.linspace(-1, 1, 11), "scale": np.geomspace(0.5, 2, 9)}
families = {"normal": stats.norm, "logistic": stats.logistic, "Laplace": stats.laplace}
prior = npd.theory.CountablePrior(
    {name: npd.theory.Discretized(family, grid) for name, family in families.items()}
)
truth = stats.laplace(0.32, 0.93)
y, sizes = truth.rvs(2000, rng), [10, 250, 500, 1000, 1500, 2000]
posteriors = [prior.posterior(y[:n]) for n in sizes]
print(posteriors[-1])
print(prior.conditions(truth, [100, 1000, 10_000]).round(3))
print(npd.theory.root_summability(lambda k: 6 / (np.pi * k) ** 2))

radii = [0.15, 0.25, 0.4]
outside = [post.mass_outside(truth, radii, "l1")["log_mass"] / np.log(10) for post in posteriors]
figure, axes = plt.subplots(layout="constrained")
axes.plot(sizes, outside, marker="o", label=[f"L1 radius {eps}" for eps in radii])
axes.set(xlabel="n", ylabel="log10 posterior mass outside", title="A countable prior")
axes.legend()
figure.savefig(output_directory / "countable_decay.png")

# Section 7: every Kullback-Leibler ball has prior mass, and yet the posterior is inconsistent.
counterexample = npd.theory.Counterexample()
path = counterexample.posterior(
    rng.normal(size=30_000), n=[1, 3, 10, 30, 100, 300, 1000, 3000, 30_000]
)
print("log prior mass of KL balls:", counterexample.log_kl_mass([0.1, 0.01, 0.001]).round(1))
print(path.round(4))

figure, axes = plt.subplots(layout="constrained")
axes.loglog(path["posterior_l1"], marker="o", label="a draw from the posterior, on average")
axes.loglog(path["predictive_l1"], marker="o", label="the predictive density")
axes.set(xlabel="n", ylabel="L1 distance from the truth", title="Barron's counterexample")
axes.legend()
figure.savefig(output_directory / "countable_counterexample.png")
