"""The counts of one or more samples in common cells."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_npdensity.hypothesis_tests.defaults import BINNING
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution
from pymc_npdensity.numerics.special import TINY, Array

SMOOTHING_KERNEL = np.array(BINNING.smoothing_kernel)


def _normalize_masses(masses: Array) -> Array:
    return np.maximum(masses / masses.sum(axis=-1, keepdims=True), TINY)


@dataclass(frozen=True, eq=False)
class BinnedSamples:
    """The `counts`, with shape (sample, cell), between `edges`. The outer cells are unbounded."""

    edges: Array
    counts: Array
    value_range: tuple[float, float]
    """The minimum and the maximum of all samples."""
    design_effects: Array | float = 1.0
    """By cell, the ratio of a count's variance to its mean."""
    stencils: Array | None = None
    """For smoothed counts, the three boundaries around each edge, with shape (3, edge)."""

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return len(self.edges) + 1

    @property
    def cdf_points(self) -> Array:
        """The points at which a distribution's cdf determines its cell probabilities."""
        return self.edges if self.stencils is None else self.stencils.ravel()

    def compute_masses(self, cdf: Array, sf: Array) -> Array:
        """Return cell probabilities from `cdf` and `sf`, with shape (distribution, cdf point).

        They are smoothed as the counts were, and taken from the smaller tail for precision.
        """
        if self.stencils is not None:
            shape = (len(cdf), *self.stencils.shape)
            cdf, sf = SMOOTHING_KERNEL @ cdf.reshape(shape), SMOOTHING_KERNEL @ sf.reshape(shape)
        from_cdf = np.diff(cdf, prepend=0.0, append=1.0)
        from_sf = -np.diff(sf, prepend=1.0, append=0.0)
        is_lower_half = np.c_[cdf, np.ones(len(cdf))] < 0.5
        # The floor decreases toward the tails as a density does. A constant floor would resemble
        # cells of equal counts, and give the alternative a spurious mode where all cells underflow.
        index = np.arange(self.cell_count)
        floor = TINY * 10.0 ** np.minimum(index, index[::-1])
        return np.maximum(np.where(is_lower_half, from_cdf, from_sf), floor)

    def shift_edges(self, resolution: SampleResolution, offset: float) -> BinnedSamples:
        """Return the cells with every edge moved by `offset` local steps."""

        def shift_points(x: Array) -> Array:
            return x + offset * resolution.get_steps(x)

        stencils = None if self.stencils is None else shift_points(self.stencils)
        return replace(self, edges=shift_points(self.edges), stencils=stencils)

    @property
    def effective_counts(self) -> Array:
        """The counts on the scale at which their variance is multinomial."""
        return self.counts / self.design_effects

    def convert_to_effective(self, masses: Array) -> Array:
        """Return the cell probabilities of `effective_counts`, given those of the population."""
        return _normalize_masses(masses / self.design_effects)

    def convert_to_population(self, masses: Array) -> Array:
        """Invert `convert_to_effective`."""
        return _normalize_masses(masses * self.design_effects)

    @property
    def _leaf_count(self) -> int:
        return 1 << len(self.edges).bit_length()

    @property
    def leaf_indices(self) -> Array:
        """The index of each cell among the leaves of a complete binary tree, evenly spaced."""
        return ((np.arange(self.cell_count) + 0.5) / self.cell_count * self._leaf_count).astype(int)

    @property
    def leaf_mask(self) -> Array:
        """Whether each leaf is a cell, not padding."""
        return self.pad_to_leaves(np.ones(self.cell_count)) > 0

    def pad_to_leaves(self, values: Array) -> Array:
        """Return `values` by leaf instead of by cell, with zeros as padding."""
        padded = np.zeros((*values.shape[:-1], self._leaf_count))
        padded[..., self.leaf_indices] = values
        return padded
