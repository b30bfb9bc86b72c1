"""Multiply the mass on each side of a window by a factor, and renormalize.

The distribution given the window does not change. `factors` has one entry for the region below the
window and one for the region above it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.hazard import refine_at_cutoff
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.mixture import LocationScaleMixture, RowwiseDistribution
from pymc_npdensity.numerics.special import Array, logsumexp


def _renormalize_masses(masses: Array | None, normalizer: Array, axis: int) -> Array | None:
    """Multiply the continuous mass, the last along `axis`, by `normalizer` and renormalize."""
    if masses is None:
        return None
    masses = masses.copy()
    np.moveaxis(masses, axis, 0)[-1] *= normalizer
    return masses / masses.sum(axis=axis, keepdims=True)


def reweight_draws(
    distribution: MixedDistribution, window: Array, factors: Array
) -> MixedDistribution:
    """Return the draws in `distribution` reweighted by `factors`, which has shape (2, draw)."""
    density = distribution.density
    for side in np.flatnonzero(np.isfinite(window)):
        density, _, is_beyond = refine_at_cutoff(density, window[side], bool(side))
        density.tilt[:, is_beyond] += np.log(factors[side])[:, None]
    log_normalizer = logsumexp(density.log_masses)
    return replace(
        distribution,
        density=GridDensity(density.grid, np.asfortranarray(density.tilt - log_normalizer)),
        masses=_renormalize_masses(distribution.masses, np.exp(log_normalizer[:, 0]), axis=1),
    )


def reweight_rows(
    distribution: RowwiseDistribution, window: Array, factors: Array
) -> RowwiseDistribution:
    """Return `distribution` reweighted by `factors`, whose last axis indexes rows."""
    mixture = ReweightedMixture.wrap_mixture(distribution.density, window, factors)
    return replace(
        distribution,
        density=mixture,
        masses=_renormalize_masses(distribution.masses, mixture.normalizer, 0),
    )


@dataclass(frozen=True, eq=False)
class ReweightedMixture(LocationScaleMixture):
    """The NumPy mixture `source`, reweighted in closed form."""

    source: Any = None
    window: Any = None
    factors: Any = None

    @classmethod
    def wrap_mixture(
        cls, source: LocationScaleMixture, window: Array, factors: Array
    ) -> ReweightedMixture:
        """Return the reweighted mixture, with the components, location and scale of `source`."""
        fields = {name: getattr(source, name) for name in LocationScaleMixture.__dataclass_fields__}
        return cls(**fields, source=source, window=window, factors=factors)

    def select_rows(self, rows: Array) -> LocationScaleMixture:
        return self.wrap_mixture(
            self.source.select_rows(rows), self.window, self.factors[..., rows]
        )

    @cached_property
    def _outer_masses(self) -> Array:
        """The reweighted mass below and above the window, before normalization."""
        log_masses = self.source.logcdf(self.window[:1]), self.source.logsf(self.window[1:])
        return self.factors * np.exp(log_masses)

    @cached_property
    def normalizer(self) -> Array:
        """The total mass after reweighting."""
        return 1 + (self._outer_masses * (1 - 1 / self.factors)).sum(axis=0)

    def logpdf(self, y: Array) -> Array:
        factor = np.select([y < self.window[0], y > self.window[1]], list(self.factors), 1.0)
        return self.source.logpdf(y) + np.log(factor / self.normalizer)

    def compute_interval_logp(self, lower: Array, upper: Array) -> Array:
        edges, total = [-np.inf, *self.window, np.inf], np.array(-np.inf)
        for index, factor in enumerate([self.factors[0], 1.0, self.factors[1]]):
            start, stop = (np.clip(y, edges[index], edges[index + 1]) for y in (lower, upper))
            if (has_overlap := start < stop).any():
                log_mass = self.source.compute_interval_logp(start, stop) + np.log(factor)
                total = np.logaddexp(total, np.where(has_overlap, log_mass, -np.inf))
        return np.minimum(total - np.log(self.normalizer), 0.0)

    def logcdf(self, y: Array) -> Array:
        return self._fill_outside_support(
            y, self.compute_interval_logp(np.full(np.shape(y), -np.inf), y), -np.inf, 0.0
        )

    def logsf(self, y: Array) -> Array:
        return self._fill_outside_support(
            y, self.compute_interval_logp(y, np.full(np.shape(y), np.inf)), 0.0, -np.inf
        )

    def quantile(self, p: Array, q: Array) -> Array:
        def restore_level(level: Array, side: int) -> Array:
            mass = level * self.normalizer
            near_tail = np.minimum(mass, self._outer_masses[side])
            far_tail = np.maximum(mass - self.normalizer + self._outer_masses[1 - side], 0)
            return (
                near_tail / self.factors[side]
                + (mass - near_tail - far_tail)
                + far_tail / self.factors[1 - side]
            )

        return self.source.quantile(restore_level(p, 0), restore_level(q, 1))
