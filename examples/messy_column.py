"""A survey column with zeros, two precisions and missing answers, fitted as it comes.

Plots go to the directory given as an argument, by default `output`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_npdensity as npd

output_directory = Path(sys.argv[1] if sys.argv[1:] else "output")
output_directory.mkdir(parents=True, exist_ok=True)

# Simulated weekly spending: a fifth spend nothing, and many answer to the nearest ten.
rng = np.random.default_rng(1)
true = rng.gamma(4, 15, 3000) * (rng.random(3000) > 0.2)
answers = np.where(rng.random(3000) < 0.4, true.round(-1), true.round())
spending = pd.Series(answers, dtype="Int64", name="weekly spending").mask(rng.random(3000) < 0.02)

post = npd.fit(spending, support=(0, None), random_seed=1)
print(post)
print(post.summary().round(2).to_string())
post.plot().savefig(output_directory / "messy_density.png")
post.plot(of="cdf").savefig(output_directory / "messy_cdf.png")
