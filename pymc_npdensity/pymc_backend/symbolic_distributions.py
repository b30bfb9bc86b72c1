"""Distributions of tensors, with kernels in place of the formulas that most models use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution, compute_mean_weights
from pymc_npdensity.distributions.warp import WarpedDistribution
from pymc_npdensity.kernels import density_ops, prior_ops
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.grid_tables import MeanQuadrature, build_grid_tables
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.subcells import build_normalizer_statistics
from pymc_npdensity.pymc_backend.fusion import insert_fusion_barrier
from pymc_npdensity.pymc_backend.numba_ops import wrap_kernel
from pymc_npdensity.pymc_backend.symbolic_bases import to_symbolic_grid


def normalize_symbolic_tilt(grid: Grid, tilt: Tensor) -> Tensor:
    """Return `tilt` plus the constant that makes its density integrate to 1."""
    return wrap_kernel(
        (prior_ops.normalize_tilt, prior_ops.backpropagate_normalization),
        pack_buffer(statistics=build_normalizer_statistics(grid)),
        grid.size,
        lambda tilt: normalize_tilt(grid, tilt, pt),
    )(tilt)


def has_kernels(grid: Grid) -> bool:
    """Return whether the kernels can evaluate a density on `grid` at any point."""
    return (
        isinstance(grid.base, JohnsonLogisticBase)
        and grid.support == (-np.inf, np.inf)
        and not grid.is_piecewise_constant
    )


@dataclass(frozen=True, eq=False)
class SymbolicGridDensity(GridDensity):
    """A grid density whose tilt is a tensor."""

    def evaluate_tilt(self, x: Tensor) -> Tensor:
        return insert_fusion_barrier(super().evaluate_tilt(insert_fusion_barrier(x)))

    def logpdf(self, x: Tensor) -> Tensor:
        grid, x = self.grid, pt.as_tensor(x)
        if not has_kernels(grid) or x.ndim != 1:
            return insert_fusion_barrier(super().logpdf(x))

        def build_reference_graph(tilt_and_x: Tensor) -> Tensor:
            return GridDensity(grid, tilt_and_x[: grid.size], pt).logpdf(tilt_and_x[grid.size :])

        return wrap_kernel(
            (density_ops.compute_log_densities, density_ops.backpropagate_log_densities),
            pack_buffer(grid_tables=build_grid_tables(grid)),
            x.type.shape[0],
            build_reference_graph,
        )(pt.concatenate([self.tilt, x]))


@dataclass(frozen=True, eq=False)
class SymbolicDistribution(MixedDistribution):
    """A mixed distribution whose parameters are tensors."""

    @cached_property
    def shift(self) -> Tensor:
        grid, center = self.density.grid, self.center

        def build_reference_graph(tilt: Tensor) -> Tensor:
            return MixedDistribution(GridDensity(grid, tilt, pt), center=center).shift

        if center == "mean" and not grid.is_piecewise_constant:
            nodes, weights = compute_mean_weights(grid)
            cells, log_fractions, _ = grid.locate_points(nodes)
            quadrature = MeanQuadrature(cell=cells, fraction=np.exp(log_fractions), weight=weights)
            kernel, buffer = density_ops.compute_mean, pack_buffer(mean_quadrature=quadrature)
        elif has_kernels(grid) and center is not None:
            kernel = density_ops.compute_quantile
            buffer = pack_buffer(grid_tables=build_grid_tables(grid), quantile_level=float(center))
        else:
            return build_reference_graph(self.density.tilt)
        kernels = kernel, prior_ops.scale_saved_gradient
        return wrap_kernel(kernels, buffer, 1, build_reference_graph)(self.density.tilt)


@dataclass(frozen=True, eq=False)
class _SymbolicWarpedDistribution(WarpedDistribution, SymbolicDistribution):
    """A warped distribution whose parameters are tensors."""

    def _warp_values(self, x: Tensor, is_inverse: bool) -> Tensor:
        if not self._is_bounded:
            return super()._warp_values(x, is_inverse)
        return insert_fusion_barrier(super()._warp_values(insert_fusion_barrier(x), is_inverse))


def build_warped_distribution(
    grid: Grid, tilt: Tensor, warp: Tensor, center: float | str | None
) -> MixedDistribution:
    """Return the distribution of the normalized `tilt`; `warp` holds its intercept and slope."""
    density = SymbolicGridDensity(to_symbolic_grid(grid), tilt, pt)
    return _SymbolicWarpedDistribution(density, center=center, intercept=warp[0], slope=warp[1])


def build_symbolic_distribution(
    grid: Grid, tilt: Tensor, atoms: tuple[float, ...], masses: Tensor, center: float | str | None
) -> MixedDistribution:
    """Return the distribution of the normalized `tilt`, with point `masses` at `atoms`."""
    density = SymbolicGridDensity(to_symbolic_grid(grid), tilt, pt)
    return SymbolicDistribution(density, atoms, masses, center)
