"""SMC targets whose initial distribution is standard normal."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_npdensity.inference.smc.annealing import (
    BiasPotential,
    LogDensityEvaluation,
    SMCTarget,
    TemperedTarget,
)
from pymc_npdensity.inference.tree_mixture import compute_log_multivariate_beta
from pymc_npdensity.kernels.particles import compute_particle_log_posteriors, compute_particle_tilts
from pymc_npdensity.numerics.special import Array, log_normal_density
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.compiled_target import CompiledTarget
from pymc_npdensity.priors.gaussian import GaussianPrior


class WhitenedSMCTarget(SMCTarget):
    """A parameterization in which the posterior is approximately standard normal."""

    def __init__(self, prior: DensityPrior, size: int) -> None:
        self.grid, self.atoms, self.size = prior.grid, prior.context.atoms, size
        self.log_scale = -float(
            compute_log_multivariate_beta(np.full(len(self.atoms) + 1, ATOM_PRIOR))
        )

    @abstractmethod
    def _compute_vectors(self, points: Array) -> Array:
        """Return the vector of each point."""

    @abstractmethod
    def _evaluate_log_posterior(self, points: Array, d_vectors: Array) -> tuple[Array, Array]:
        """Return the log posterior, and its gradient plus the backpropagated ``d_vectors``."""

    def _evaluate_tempered(
        self, points: Array, beta: float, bias: BiasPotential | None
    ) -> LogDensityEvaluation:
        zero_bias = 0.0, np.zeros((len(points), self.grid.size + len(self.atoms)))
        bias_value, d_vectors = zero_bias if bias is None else bias(self._compute_vectors(points))
        value, gradient = self._evaluate_log_posterior(points, d_vectors / beta)
        log_weight = value - log_normal_density(points)
        return LogDensityEvaluation(
            value - (1 - beta) * log_weight + bias_value,
            beta * gradient - (1 - beta) * points,
            log_weight,
        )

    def sample_initial(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return rng.standard_normal((count, self.size)), np.zeros(count, dtype=int)

    def build_tempered_target(
        self, points: Array, labels: Array, rng: np.random.Generator
    ) -> TemperedTarget:
        return TemperedTarget(points, 0.0, 1.0, self._evaluate_tempered)

    def compute_vectors(self, points: Array, labels: Array) -> Array:
        return self._compute_vectors(points)


class GaussianPosteriorTarget(WhitenedSMCTarget):
    """The posterior of a Gaussian prior, in the parameterization of the compiled samplers."""

    def __init__(self, prior: GaussianPrior) -> None:
        target, aggregated = CompiledTarget(prior), prior.context.aggregated
        super().__init__(prior, target.size)
        assert aggregated is not None
        self._buffer = target.buffer
        atom_count = len(self.atoms)
        null_vector = prior.latent_model.null_vector
        # Restore the constants that the kernels omit. The prior is a density of the penalty rows,
        # the null-space coordinate, and the log odds of each atom against the continuous part.
        log_odds_rows = np.c_[
            np.tile(-null_vector / (null_vector @ null_vector), (atom_count, 1)), np.eye(atom_count)
        ]
        self.log_scale += (
            aggregated.compute_grid_statistics(self.grid)[1]
            + np.linalg.slogdet(np.vstack([target.penalty_rows, log_odds_rows]))[1]
            + np.linalg.slogdet(target.pilot.compute_hyperparameter_root())[1]
            - (self.size - atom_count) * np.log(2 * np.pi) / 2
        )

    def _compute_vectors(self, points: Array) -> Array:
        return compute_particle_tilts(self._buffer, points, self.grid.size + len(self.atoms))

    def _evaluate_log_posterior(self, points: Array, d_vectors: Array) -> tuple[Array, Array]:
        return compute_particle_log_posteriors(
            self._buffer, points, np.ascontiguousarray(d_vectors)
        )


class GaussianPriorTarget(WhitenedSMCTarget):
    """A Gaussian prior without data. A point is the whitened rows, then the hyperparameters."""

    is_exact = True

    def __init__(self, prior: GaussianPrior) -> None:
        self._latent_model = prior.latent_model
        super().__init__(
            prior, len(prior.latent_model.penalty_rows) + len(prior.latent_model.hyperparameters)
        )

    @cached_property
    def _tilt_loadings(self) -> Array:
        """The change in the tilt per unit of each penalty row, with shape (row, knot)."""
        latent_model = self._latent_model
        return (
            latent_model.basis
            @ np.linalg.inv(np.vstack([latent_model.penalty_rows, latent_model.null_vector]))
        )[:, :-1].T

    def _compute_vectors(self, points: Array) -> Array:
        whitened, hyperparameters = np.hsplit(points, [len(self._tilt_loadings)])
        return (
            self._latent_model.offset
            + whitened
            / np.sqrt(self._latent_model.compute_precision(hyperparameters))
            @ self._tilt_loadings
        )

    def _evaluate_log_posterior(self, points: Array, d_vectors: Array) -> tuple[Array, Array]:
        latent_model = self._latent_model
        (whitened, hyperparameters) = np.hsplit(points, [len(self._tilt_loadings)])
        variance = 1 / latent_model.compute_precision(hyperparameters)
        d_whitened = d_vectors @ self._tilt_loadings.T * np.sqrt(variance)
        # `min_sd` and `max_sd` each reduce the sensitivity of a row's sd to the hyperparameters.
        capped_variance = 1 / replace(
            latent_model, min_sd=0 * latent_model.min_sd
        ).compute_precision(hyperparameters)
        sensitivity = capped_variance / variance * (1 - capped_variance / latent_model.max_sd**2)
        d_hyperparameters = (d_whitened * whitened * sensitivity) @ latent_model.scales.loadings.T
        return log_normal_density(points), np.c_[d_whitened, d_hyperparameters] - points
