"""Three questions: do two samples differ, does a family fit, and how many modes are there?

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import numpy as np

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

# Simulated response times in whole milliseconds: after a change, one in twelve stalls near 250.
rng = np.random.default_rng(1)
before = rng.gamma(9, 20, 1500).round()
after = np.where(rng.random(1200) < 0.08, rng.normal(250, 4, 1200), rng.gamma(9, 20, 1200)).round()
comparison = npd.compare_samples({"before": before, "after": after}, random_seed=1)
print(comparison)
comparison.plot().savefig(output_directory / "questions_samples.png")

print(npd.goodness_of_fit(before, "gamma", random_seed=1))
misfit = npd.goodness_of_fit(npd.datasets.galaxies(), "normal", random_seed=1)
print(misfit)
misfit.plot().savefig(output_directory / "questions_fit.png")

modes = npd.fit(after, draws=250, random_seed=1).modes()
print(modes[["probability", "mcse"]].to_pandas().round(3))
print("locations:", modes["place"].values.round())
