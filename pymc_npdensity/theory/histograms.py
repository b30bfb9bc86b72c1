"""Theoretical histograms, and the prior mass far from them (Barron 1988, condition B)."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse, special

from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.distributions.grid_density import normalize_tilt
from pymc_npdensity.distributions.quadrature import QuadratureRule
from pymc_npdensity.inference.smc.annealing import run_smc
from pymc_npdensity.inference.smc.umbrella_sampling import (
    MIN_PROBABILITY,
    estimate_log_tail_probabilities,
)
from pymc_npdensity.numerics.special import TINY, Array, log_exprel
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target
from pymc_npdensity.results.distances import DistanceCalculator
from pymc_npdensity.stats.distances import compute_l1_norm
from pymc_npdensity.theory.common import (
    build_mass_dataset,
    track_items,
    validate_particle_count,
    validate_radii,
    validate_sample_sizes,
)
from pymc_npdensity.theory.fixed_prior import (
    build_fixed_prior,
    build_standalone_reference,
    resolve_support,
)
from pymc_npdensity.theory.reaction_coordinates import SubdividedGrid

MAX_CELL_COUNT = 4096


def histogram(truth: Any, partition: Any = 20, *, support: Any = None) -> xr.Dataset:
    """Return the theoretical histogram p^T, the mean on each cell (Barron 1988, section 1).

    Parameters
    ----------
    truth : distribution, callable or DensityPosterior
        For a fit this is the estimator of proposition 3, the histogram of the predictive.
    partition : int or array_like
        T, as a number of equally likely cells, or as its cut points.
    support : (float or None, float or None), optional
        Where the outermost cells end; by default where the density does.

    Returns
    -------
    xarray.Dataset
        The ``mass`` and ``height`` of each ``cell``, which runs from ``lower`` to ``upper``, and
        ``l1``, the distance from the density to its histogram. An unbounded cell has no height.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.histogram(stats.beta(2, 3), [0.25, 0.5, 0.75])
    """
    reference = build_standalone_reference(truth, support)
    bounds = resolve_support(truth, support, None).support
    edges = np.unique(
        np.clip(np.r_[bounds, DistanceCalculator(reference, partition).cut_points], *bounds)
    )
    mass = np.diff(np.r_[0, reference.compute_tail_probabilities(edges[1:-1])[0], 1]).clip(0)
    height, finite_edges = mass / np.diff(edges), edges[np.isfinite(edges)]
    # The density crosses its mean within each cell, so each needs several panels.
    panels = np.linspace(finite_edges[:-1], finite_edges[1:], 9).ravel()
    x, weights = QuadratureRule(np.unique(np.r_[reference.rule.edges, panels]), ()).nodes
    shortfall = np.maximum(height[edges[1:-1].searchsorted(x)] - reference.pdf(x), 0)
    l1 = 2 * shortfall @ (weights * ((x > bounds[0]) & (x < bounds[1]))) + mass[height == 0].sum()
    return xr.Dataset(
        {"mass": ("cell", mass), "height": ("cell", height), "l1": l1},
        {"lower": ("cell", edges[:-1]), "upper": ("cell", edges[1:])},
    )


def partition_variation(
    truth: Any, other: Any, partition: Any = 20, *, support: Any = None
) -> float:
    """Return the T-variation, the sum of abs(P(A) - Q(A)) over cells (Barron 1988, section 1).

    The arguments are as for :func:`histogram`, and a number of cells are equally likely under
    ``truth``. For each draw of a fit, use :func:`distance` with ``metric="partition"``.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.partition_variation(stats.norm(), stats.t(3), 10)
    """
    first = build_standalone_reference(truth, support)
    second = build_standalone_reference(other, support)
    cuts = DistanceCalculator(first, partition).cut_points
    cdf_difference = (
        first.compute_tail_probabilities(cuts)[0] - second.compute_tail_probabilities(cuts)[0]
    )
    return float(np.abs(np.diff(cdf_difference, prepend=0, append=0)).sum())


class _HistogramDistance:
    """The L1 distance from a density to its histogram, on cells of equal base probability."""

    def __init__(self, grid: Grid, cell_count: int) -> None:
        cuts = compute_quantile_knots(
            grid.base, grid.support, np.linspace(0, 1, 4 * cell_count + 1)
        )
        self.subdivided = SubdividedGrid(grid, cuts[:: 4 if grid.is_piecewise_constant else 1])
        self._cell_indices = cuts[4:-1:4].searchsorted(
            self.subdivided.fine_grid.knots[:-1], side="right"
        )
        self._base_masses = np.exp(self.subdivided.fine_grid.log_base_masses)

    @cached_property
    def _membership(self) -> sparse.csr_array:
        return sparse.csr_array(
            (
                np.ones(len(self._cell_indices)),
                (np.arange(len(self._cell_indices)), self._cell_indices),
            )
        )

    def _sum_within_cells(self, values: Array) -> Array:
        """Return, for each subcell, the sum of ``values`` over the cell that contains it."""
        return (values @ self._membership)[..., self._cell_indices]

    def evaluate_surrogate(self, log_masses: Array) -> tuple[Array, Array]:
        """Return the distance computed from the subcell masses alone, and its gradient."""
        mass = np.exp(log_masses)
        base_fraction = self._base_masses / self._sum_within_cells(self._base_masses)
        value, sign = compute_l1_norm(mass - base_fraction * self._sum_within_cells(mass))
        return value, mass * (sign - self._sum_within_cells(sign * base_fraction))

    def compute_exact(self, vectors: Array) -> Array:
        """Return twice the mass above the histogram, integrated in closed form on each subcell."""
        tilt = normalize_tilt(self.subdivided.grid, vectors)
        low, high = np.sort(
            [tilt @ matrix.T for matrix in self.subdivided.endpoint_matrices], axis=0
        )
        mass = self._base_masses * np.exp(low + log_exprel(high - low))
        height = np.maximum(
            self._sum_within_cells(mass) / self._sum_within_cells(self._base_masses), TINY
        )
        log_crossing = np.clip(np.log(height), low, high)
        fraction_above = np.where(
            high > low, (high - log_crossing) / np.maximum(high - low, TINY), 1.0
        )
        excess = np.maximum(np.exp(high) * special.exprel(log_crossing - high) - height, 0)
        return 2 * (fraction_above * excess) @ self._base_masses


def wild_mass(
    eps: Any,
    cells: Any,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the prior mass of densities at L1 distance ``eps`` or more from their histogram.

    Barron's (1988) condition B asks that it be exponentially small in the number of cells. As in
    his examples, the cells are equally likely under the base, and a histogram is the base times a
    step function. No truth is involved.

    Parameters
    ----------
    eps : float or array_like
    cells : int or list of int
        The size of the partition T_n. Draws have no detail below the prior's resolution.
    prior, prior_kwargs, support, period
        As for :func:`fit`, with no data.
    particles : int
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        The variables of :func:`mass_outside`, by ``cells`` and ``eps``.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd

        wiener = {"kernel": "wiener", "sigma": 2.0}
        npd.theory.wild_mass(0.4, [4, 8, 16], prior_kwargs=wiener, support=(0, 1))
    """
    radii = validate_radii(eps)
    cell_counts = validate_sample_sizes(cells, "cells", MAX_CELL_COUNT)
    particles = validate_particle_count(particles)
    rng = np.random.default_rng(random_seed)
    target = build_smc_target(build_fixed_prior(prior, prior_kwargs, support, period))
    flat_radii, estimates = radii.values.ravel(), []
    for cell_count in track_items(cell_counts.values.ravel(), "Partitions", progressbar):
        distance = _HistogramDistance(target.grid, cell_count)
        population = run_smc(target, particles, rng).rejuvenate_particles()
        if target.grid.is_piecewise_constant and cell_count % target.grid.cell_count == 0:
            # Every draw equals its histogram.
            estimates.append(
                (np.where(flat_radii > 0, -np.inf, 0.0), np.where(flat_radii > 0, np.nan, 0.0))
            )
            continue
        reaction_coordinate = distance.subdivided.build_reaction_coordinate(
            distance.evaluate_surrogate
        )
        estimates.append(
            estimate_log_tail_probabilities(
                population, reaction_coordinate, distance.compute_exact, flat_radii
            )
        )
    log_mass, log_error = np.swapaxes(estimates, 0, 1)
    return build_mass_dataset(cell_counts + radii, log_mass, log_error, MIN_PROBABILITY)
