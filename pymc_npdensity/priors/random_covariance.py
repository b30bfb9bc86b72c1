"""A Gaussian process whose covariance at the knots is itself random."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.embedding import GridEmbedding
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.latent_gaussian.laplace import fit_laplace_approximation
from pymc_npdensity.latent_gaussian.model import LatentGaussianModel, build_segment_indicators
from pymc_npdensity.numerics.special import Array, Tensor, log_normal_density
from pymc_npdensity.observations.information import compute_information
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.pymc_backend.preconditioning import unwhiten_dense, whiten_dense


@dataclass(frozen=True, eq=False)
class RandomCovariancePrior(DensityPrior):
    """The vector is white noise, then the standardized logs of the free hyperparameters."""

    context: PriorContext
    label: str
    embedding: GridEmbedding
    build_covariance_root: Callable[..., Tensor]
    """Maps a dict of free hyperparameters, then the parameters, to a root at the segment knots."""
    parameters: tuple[Tensor, ...]
    free_hyperpriors: dict[str, tuple[float, float]]
    """The mean and sd of the log of each free hyperparameter."""
    surrogate: LatentGaussianModel
    """A model on the same embedding with a fixed covariance, for the pilot fit."""

    def build_gaussian_surrogate(self) -> LatentGaussianModel:
        return self.surrogate

    @property
    def grid(self) -> Grid:
        return self.embedding.grid

    @property
    def size(self) -> int:
        return self._coefficient_count + self.hyperparameter_count

    @property
    def hyperparameter_count(self) -> int:
        return len(self.free_hyperpriors)

    @property
    def _segment_knot_count(self) -> int:
        return sum(len(segment.x) for segment in self.embedding.segments)

    @property
    def _coefficient_count(self) -> int:
        return self._basis.shape[1]

    @cached_property
    def _basis(self) -> Array:
        """The tilt's columns for the process at each knot, the segments' levels and the tails."""
        curves = np.c_[np.eye(self._segment_knot_count), build_segment_indicators(self.embedding)]
        return np.hstack([self.embedding.embed_curve(curves), self.embedding.tail_basis])

    @cached_property
    def _quadratic_likelihood(self) -> tuple[Array, Array]:
        """H and b of the approximate log-likelihood b'c - c'Hc / 2 of the coefficients c."""
        assert self.context.aggregated is not None
        pilot = fit_laplace_approximation(self.surrogate, self.context.aggregated.compress())
        basis = np.pad(self._basis, ((0, len(self.context.atoms)), (0, 0)))
        curvature, anchor = compute_information(pilot.statistics, basis, pilot.tilt)
        curvature = curvature - np.outer(anchor, anchor)
        deviation = pilot.tilt[: self.grid.size] - self.embedding.compute_mean_tilt()
        mode = np.linalg.lstsq(self._basis, deviation)[0]
        gradient = compute_log_likelihood(pilot.statistics, pilot.tilt)[1] @ basis
        return curvature, curvature @ mode + gradient

    def _build_coefficient_root(self, value: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        """Return a square root of the prior covariance of all coefficients."""
        root = self.build_covariance_root(self.get_named_hyperparameters(value), *parameters)
        knot_count, identity = self._segment_knot_count, np.eye(self._coefficient_count)
        return pt.as_tensor(identity)[:knot_count, :knot_count].set(root)

    def _approximate_posterior(
        self, value: Tensor, parameters: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        """Return the precision and linear term of the white noise, given the hyperparameters."""
        root = self._build_coefficient_root(value, parameters)
        curvature, linear_term = self._quadratic_likelihood
        return np.eye(len(linear_term)) + root.T @ curvature @ root, linear_term @ root

    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        return pt.random.normal(size=(*shape, self.size), rng=rng, return_next_rng=True)

    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        return log_normal_density(value)

    def compute_tilt(self, value: Tensor, *parameters: Tensor) -> Tensor:
        coefficients = (
            self._build_coefficient_root(value, parameters) @ value[: self._coefficient_count]
        )
        return self.embedding.compute_mean_tilt() + self._basis @ coefficients

    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        if self.context.observations is None:
            return whitened, pt.zeros(())
        posterior, count = (
            self._approximate_posterior(whitened, parameters),
            self._coefficient_count,
        )
        noise, log_jacobian = unwhiten_dense(*posterior, whitened[:count])
        return pt.concatenate([noise, whitened[count:]]), log_jacobian

    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        if self.context.observations is None:
            return value
        posterior, count = self._approximate_posterior(value, parameters), self._coefficient_count
        return pt.concatenate([whiten_dense(*posterior, value[:count]), value[count:]])

    def get_named_hyperparameters(self, value: Tensor) -> dict[str, Tensor]:
        hyperpriors = enumerate(self.free_hyperpriors.items(), self._coefficient_count)
        return {name: pt.exp(mean + sd * value[index]) for index, (name, (mean, sd)) in hyperpriors}
