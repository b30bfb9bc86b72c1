"""Index the draw axis of a batch of distributions on one grid."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import get_chunk_size
from pymc_npdensity.numerics.special import Array

_CENTERED_BLOCK_FACTOR = 10
"""Each block of centered draws recomputes its shifts, so such blocks are larger."""


def count_draws(distribution: MixedDistribution) -> int:
    """Return the length of the draw axis."""
    return len(distribution.density.tilt)


def select_draws(distribution: MixedDistribution, indices: Array | slice) -> MixedDistribution:
    """Return the draws at `indices`."""
    density = GridDensity(distribution.density.grid, distribution.density.tilt[indices])
    masses = None if distribution.masses is None else distribution.masses[indices]
    return replace(distribution, density=density, masses=masses)


def iterate_draw_blocks(
    distribution: MixedDistribution, point_count: int
) -> Iterator[MixedDistribution]:
    """Yield blocks of draws whose values at `point_count` points fit in the memory budget."""
    block_size = get_chunk_size(point_count)
    if distribution.center is not None:
        block_size *= _CENTERED_BLOCK_FACTOR
    for start in range(0, count_draws(distribution), block_size):
        yield select_draws(distribution, slice(start, start + block_size))


def select_representative_draw(distribution: MixedDistribution) -> MixedDistribution:
    """Return the draw whose tilt is nearest the mean tilt in L1, as a batch of one."""
    tilt = distribution.density.tilt
    index = np.abs(tilt - tilt.mean(axis=0)).sum(axis=1).argmin(keepdims=True)
    return select_draws(distribution, index)
