"""Survival times with censoring and late entry, simulated so that the truth is known.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
from scipy import stats

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

# The hazard rises and then falls. Half of the patients join late, and only if still alive.
rng, truth = np.random.default_rng(1), stats.lognorm(0.8, scale=4)
death = truth.rvs(800, random_state=rng)
entry = rng.uniform(0, 3, 800) * (rng.random(800) < 0.5)
last_visit = np.minimum(entry + rng.uniform(1, 12, 800), 8)
joined = death > entry

post = npd.fit(
    np.minimum(death, last_visit)[joined],
    event=(death < last_visit)[joined],
    truncation=(entry[joined], None),
    support=(0, None),
    random_seed=1,
)
print(post)

# The study ends at 8 years with patients still alive, so the mean is undefined. This one is not.
years = post.restricted_mean(5)
interval = az.eti(years).values.round(2)
print(f"Mean years alive of the first 5: {float(years.mean()):.2f}, interval {interval}")
print("Survival at 2 and 5 years, with bands:")
print(post.band([2, 5], of="survival").to_pandas().assign(estimate=post.sf([2, 5])).round(3))

labels = {"xlabel": {"text": "years"}}
post.plot(of="survival", truth=truth, kind="simultaneous", visuals=labels).savefig(
    output_directory / "survival.png"
)
post.plot(of="hazard", truth=truth, visuals=labels).savefig(output_directory / "hazard.png")
