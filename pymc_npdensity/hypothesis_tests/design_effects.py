"""The variance that sampling weights add to the count of each cell.

Weights that sum to Kish's effective sample size give a cell's count its Poisson variance only if
they are independent of the values. In general the variance is the sum of the squared weights. A
count divided by its design effect, the ratio of variance to mean, has Poisson variance again.
"""

import numpy as np

from pymc_npdensity.hypothesis_tests.defaults import BINNING
from pymc_npdensity.numerics.special import TINY, Array
from pymc_npdensity.observations.observations import Observations


def estimate_design_effects(observations: Observations, edges: Array) -> Array:
    """Return the design effect of each cell between `edges`; 1 unless weights are sampling weights.

    A cell that misses its rare heavy rows has both a low count and a low estimate. So the estimate
    is at least that of the neighboring cells, and at least that of the full sample, which is 1.
    """
    cell_count = len(edges) + 1
    if observations.weight_type != "sampling":
        return np.ones(cell_count)
    cell = edges.searchsorted(observations.values)
    sums = np.array([np.bincount(cell, observations.counts**power, cell_count) for power in (1, 2)])
    index = np.arange(cell_count)
    radius = max(int(cell_count * BINNING.design_effect_window_fraction), 1)
    pooled = sums @ (np.abs(index - index[:, None]) <= radius)
    estimates = [squares / np.maximum(total, TINY) for total, squares in (sums, pooled)]
    return np.maximum(np.maximum(*estimates), 1)


def pool_design_effects(effects: Array, sizes: Array) -> Array:
    """Return one design effect per cell, from `effects` by sample and cell.

    For two samples it gives the difference of their proportions its variance. For more, the
    largest is conservative for every contrast.
    """
    return sizes[::-1] @ effects / sizes.sum() if len(sizes) == 2 else effects.max(axis=0)
