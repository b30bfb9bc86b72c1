"""What the two papers say of a prior, before any data: its mass, its risk and its rare events.

Plots go to the directory given as an argument, by default `output`. Bars are two standard errors.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

truth, theory, decades = stats.beta(2, 2), npd.theory, np.log(10)
tree = {"prior": "polya_tree", "prior_kwargs": {"depth": 5, "concentration": lambda k: k**2}}
wiener = {"prior_kwargs": {"kernel": "wiener", "sigma": 2.0, "knots": 33}}
options = {"particles": 128, "random_seed": 1}


def plot_estimate(axes, x, value, error, label=None):
    axes.errorbar(x, value, 2 * error, marker=".", label=label)


# Conditions A and B: enough mass near the truth, and very little on wild densities.
figure, (kl_axes, wild_axes) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for name, prior in {"Pólya tree": tree, "Wiener process": wiener}.items():
    result = theory.kl_mass(truth, [0.3, 0.1, 0.03, 0.015, 0.01], **prior, **options)
    plot_estimate(
        kl_axes, result["eps"], result["log_mass"] / decades, result["log_error"] / decades, name
    )
    result = theory.wild_mass(0.6, [2, 4, 8], support=(0, 1), **prior, **options)
    plot_estimate(
        wild_axes, result["cells"], result["log_mass"] / decades, result["log_error"] / decades
    )
kl_axes.set(xscale="log", xlabel="ε", ylabel="log10 prior mass", title="K(truth, q) < ε")
wild_axes.set(xlabel="cells", title="q is 0.6 from its histogram in L1")
kl_axes.legend()
figure.savefig(output_directory / "prior_mass.png")

# Proposition 2: the posterior mass outside a fixed ball vanishes exponentially.
result = theory.decay(truth, [300, 900, 1800], 0.35, reps=2, **tree, **options)
figure, axes = plt.subplots(figsize=(5, 3.5), layout="constrained")
for _, sample in result[["log_mass", "log_error"]].groupby("rep"):
    plot_estimate(axes, result["n"], *(sample / decades).squeeze().values())
title = f"Two samples; exponent {result['exponent']:.3f} ± {result['exponent_error']:.3f}"
axes.set(xlabel="n", ylabel="log10 posterior mass beyond 0.35 in L1", title=title)
figure.savefig(output_directory / "decay.png")

# The chain rule (2) and the bound (3).
result = theory.predictive_risk(truth, 1000, reps=20, per_doubling=1, **tree, **options)
figure, axes = plt.subplots(figsize=(5, 3.5), layout="constrained")
labels = {
    "bound": "bound (3)",
    "merging": "joint divergence / n",
    "cesaro_risk": "Cesàro risk",
    "risk": "risk of the last predictive",
}
for name, label in labels.items():
    plot_estimate(axes, *(result[key][3:] for key in ("n", name, f"{name}_error")), label)
axes.set(xscale="log", yscale="log", xlabel="n", ylabel="Kullback-Leibler risk")
axes.legend()
figure.savefig(output_directory / "risk.png")
