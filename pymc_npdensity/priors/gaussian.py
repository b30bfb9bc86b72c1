"""A :class:`LatentGaussianModel` as a prior for PyMC and for the compiled samplers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy import linalg

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.prior_variances import PriorVarianceModel
from pymc_npdensity.latent_gaussian.identifiability import apply_constraints
from pymc_npdensity.latent_gaussian.laplace import LaplaceApproximation, fit_laplace_approximation
from pymc_npdensity.latent_gaussian.model import Hyperparameter, LatentGaussianModel
from pymc_npdensity.numerics.special import Array, Tensor, log_normal_density
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.pymc_backend import preconditioning
from pymc_npdensity.pymc_backend.numba_ops import ReferenceGraph


@dataclass(frozen=True)
class CoefficientDistribution:
    """A distribution that replaces the standard normal in the first ``count`` penalty rows."""

    op: Any
    parameters: tuple[Tensor, ...]
    count: int

    def build_node(
        self, parameters: tuple[Tensor, ...], shape: tuple[Tensor, ...] = (), rng: Any = None
    ) -> Any:
        """Return the node whose outputs are the next state and ``(*shape, count)`` draws."""
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        return self.op.make_node(
            rng, pt.as_tensor((*shape, self.count), dtype="int64"), *parameters
        )


@dataclass(frozen=True, eq=False)
class GaussianPrior(DensityPrior):
    """The vector is the coefficients, then the standardized free hyperparameters."""

    context: PriorContext
    label: str
    latent_model: LatentGaussianModel
    variables: dict[str, Tensor] = field(default_factory=dict)
    """The named hyperparameters that are PyMC variables; the others are free."""
    coefficient_distribution: CoefficientDistribution | None = None
    initial_pilot: LaplaceApproximation | None = None
    """An earlier fit of ``latent_model``, from which the pilot fit starts."""
    has_data_range: bool = False
    """Whether the grid covers the range of the data even if a base is given."""

    @property
    def gaussian_form(self) -> GaussianPrior:
        return self

    @property
    def compiled_form(self) -> GaussianPrior | None:
        return None if self.parameters or self.coefficient_distribution else self

    def build_gaussian_surrogate(self) -> LatentGaussianModel:
        return self.latent_model

    @property
    def is_grid_data_dependent(self) -> bool:
        return self.has_data_range or super().is_grid_data_dependent

    @property
    def is_constrained(self) -> bool:
        return bool((self._constrained_rows_and_means[0] != self.latent_model.penalty_rows).any())

    @property
    def parameters(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        distribution = self.coefficient_distribution
        return (*self.variables.values(), *(distribution.parameters if distribution else ()))

    @property
    def grid(self) -> Grid:
        return self.latent_model.grid

    @property
    def size(self) -> int:
        return self._coefficient_count + self.hyperparameter_count

    @property
    def hyperparameter_count(self) -> int:
        return len(self._free_indices)

    @cached_property
    def pilot(self) -> LaplaceApproximation | None:
        """The Laplace approximation, in which any PyMC variables have the default hyperpriors."""
        if self.context.aggregated is None:
            return None
        return fit_laplace_approximation(
            self.latent_model, self.context.aggregated, self.initial_pilot
        )

    @cached_property
    def _continuous_pilot(self) -> LaplaceApproximation | None:
        return None if self.pilot is None else self.pilot.drop_atoms(self.latent_model)

    @property
    def _coefficient_count(self) -> int:
        return len(self.latent_model.null_vector)

    @cached_property
    def _free_indices(self) -> list[int]:
        hyperparameters = enumerate(self.latent_model.hyperparameters)
        return [
            index for index, parameter in hyperparameters if parameter.name not in self.variables
        ]

    @cached_property
    def _variable_indices(self) -> list[int]:
        names = [parameter.name for parameter in self.latent_model.hyperparameters]
        return [names.index(name) for name in self.variables]

    @cached_property
    def _constrained_rows_and_means(self) -> tuple[Array, Array]:
        if self._continuous_pilot is None or not self.context.constraints:
            return self.latent_model.penalty_rows, np.zeros(len(self.latent_model.penalty_rows))
        return apply_constraints(self._continuous_pilot, self.context)

    @cached_property
    def _rows(self) -> Array:
        """The penalty rows and one for the tilt's level: an invertible square matrix."""
        pilot, null_vector = self._continuous_pilot, self.latent_model.null_vector
        level_row = pilot.anchor if pilot else null_vector / (null_vector @ null_vector)
        return np.vstack([self._constrained_rows_and_means[0], level_row])

    @property
    def _row_means(self) -> Array:
        return np.r_[self._constrained_rows_and_means[1], 0.0]

    @cached_property
    def _log_row_determinant(self) -> float:
        return np.linalg.slogdet(self._rows)[1]

    @cached_property
    def _hyperparameter_mode_and_root(self) -> tuple[Array, Array]:
        """The free hyperparameters' posterior mode, and the Cholesky factor of their covariance."""
        if self.pilot is None:
            return np.zeros(self.hyperparameter_count), np.eye(self.hyperparameter_count)
        root = self.pilot.compute_hyperparameter_root()[self._free_indices]
        return self.pilot.hyperparameter_mode[self._free_indices], np.linalg.cholesky(root @ root.T)

    @cached_property
    def _variance_model(self) -> PriorVarianceModel:
        """The variances of :attr:`_rows`, given the free hyperparameters and then the variables."""
        scales = self.latent_model.anchored_scales
        return scales._replace(
            loadings=scales.loadings[self._free_indices + self._variable_indices]
        )

    def _pair_variables(
        self, parameters: tuple[Tensor, ...]
    ) -> list[tuple[Hyperparameter, Tensor]]:
        """Pair each hyperparameter that is a PyMC variable with its value in ``parameters``."""
        return [
            (self.latent_model.hyperparameters[index], value)
            for index, value in zip(self._variable_indices, parameters, strict=False)
        ]

    def _append_variables(self, vector: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        """Return ``vector`` followed by the standardized hyperparameters that are variables."""
        parts = [vector]
        for hyperparameter, value in self._pair_variables(parameters):
            deviation = (
                pt.log(value) if hyperparameter.is_positive else value
            ) - hyperparameter.mean
            parts.append(pt.ones_like(vector[..., :1]) * deviation / hyperparameter.sd)
        return pt.concatenate(parts, axis=-1) if self.variables else vector

    def _split_vector(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        return vector[..., : self._coefficient_count], vector[..., self._coefficient_count :]

    def _compute_precision(self, hyperparameters: Tensor) -> Tensor:
        """Return the precisions of :attr:`_rows`, given all standardized hyperparameters."""
        if not self.latent_model.hyperparameters:
            return pt.as_tensor(self._variance_model.compute_precision(np.empty(0)))
        return self._variance_model.compute_precision(hyperparameters, pt)

    def _compute_precision_at(self, vector: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        return self._compute_precision(
            self._split_vector(self._append_variables(vector, parameters))[1]
        )

    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        rng, noise = pt.random.normal(size=(*shape, self.size), rng=rng, return_next_rng=True)
        innovations, hyperparameters = self._split_vector(noise)
        if distribution := self.coefficient_distribution:
            rng, draws = distribution.build_node(
                parameters[len(self.variables) :], shape, rng
            ).outputs
            innovations = pt.concatenate([draws, innovations[..., distribution.count :]], axis=-1)
        precision = self._compute_precision_at(noise, parameters)
        coefficients = (self._row_means + innovations / pt.sqrt(precision)) @ np.linalg.inv(
            self._rows
        ).T
        return rng, pt.concatenate([coefficients, hyperparameters], axis=-1)

    def _compute_joint_logp(
        self, extended_vector: Tensor, *distribution_parameters: Tensor
    ) -> Tensor:
        """Return the log density as if the appended variables were standard normal too."""
        coefficients, hyperparameters = self._split_vector(extended_vector)
        precision = self._compute_precision(hyperparameters)
        innovations = (coefficients @ self._rows.T - self._row_means) * pt.sqrt(precision)
        logp = pt.log(precision).sum(axis=-1) / 2 + self._log_row_determinant
        if distribution := self.coefficient_distribution:
            variable = distribution.build_node(distribution_parameters).outputs[-1]
            logp += pm.logp(variable, innovations[..., : distribution.count], warn_rvs=False).sum(
                axis=-1
            )
            innovations = innovations[..., distribution.count :]
        logp += log_normal_density(innovations)
        return (
            logp + log_normal_density(hyperparameters)
            if self.latent_model.hyperparameters
            else logp
        )

    @cached_property
    def _compiled_joint_logp(self) -> ReferenceGraph:
        return preconditioning.compile_logp(
            self._variance_model,
            self._rows,
            self._row_means,
            self._log_row_determinant,
            self._compute_joint_logp,
        )

    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        extended_vector = self._append_variables(value, parameters)
        if self.coefficient_distribution or value.ndim > 1:
            logp = self._compute_joint_logp(extended_vector, *parameters[len(self.variables) :])
        else:
            logp = self._compiled_joint_logp(extended_vector)
        if not self.variables:
            return logp
        logp -= log_normal_density(extended_vector[..., self.size :])
        for hyperparameter, variable in self._pair_variables(parameters):
            if hyperparameter.is_positive:
                logp = check_parameters(logp, variable > 0, msg=f"{hyperparameter.name} > 0")
        return logp

    @cached_property
    def _compiled_tilt(self) -> ReferenceGraph:
        basis, offset = self.latent_model.basis, self.latent_model.offset
        return preconditioning.compile_affine(
            basis, offset, lambda vector: offset + basis @ vector[: basis.shape[1]]
        )

    def compute_tilt(self, value: Tensor, *parameters: Tensor) -> Tensor:
        return self._compiled_tilt(value)

    @cached_property
    def _compiled_unwhiten(self) -> ReferenceGraph:
        pilot, (mode, root) = self._continuous_pilot, self._hyperparameter_mode_and_root
        assert pilot is not None
        return preconditioning.compile_unwhiten(
            pilot.skyline,
            self._variance_model,
            np.pad(mode, (0, len(self.variables))),
            linalg.block_diag(root, np.eye(len(self.variables))),
            lambda whitened, hyperparameters: preconditioning.unwhiten_coefficients(
                pilot, self._compute_precision(hyperparameters)[:-1], whitened
            ),
        )

    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        if self.pilot is not None:
            output = self._compiled_unwhiten(self._append_variables(whitened, parameters))
            log_root_determinant = np.log(np.diag(self._hyperparameter_mode_and_root[1])).sum()
            return output[: self.size], output[-1] + log_root_determinant
        precision = self._compute_precision_at(whitened, parameters)
        innovations, hyperparameters = self._split_vector(whitened)
        coefficients = np.linalg.inv(self._rows) @ (innovations / pt.sqrt(precision))
        log_jacobian = -pt.log(precision).sum() / 2 - self._log_row_determinant
        return pt.concatenate([coefficients, hyperparameters]), log_jacobian

    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        coefficients, hyperparameters = self._split_vector(value)
        pilot, precision = self._continuous_pilot, self._compute_precision_at(value, parameters)
        if pilot is None:
            whitened = (self._rows @ coefficients) * pt.sqrt(precision)
        else:
            whitened = preconditioning.whiten_coefficients(pilot, precision[:-1], coefficients)
        if not self.hyperparameter_count:
            return whitened
        mode, root = self._hyperparameter_mode_and_root
        return pt.concatenate([whitened, np.linalg.inv(root) @ (hyperparameters - mode)])

    def get_named_hyperparameters(self, value: Tensor, xp: Any = pt) -> dict[str, Tensor]:
        values = {}
        for position, index in enumerate(self._free_indices, self._coefficient_count):
            if (hyperparameter := self.latent_model.hyperparameters[index]).name:
                linear = hyperparameter.mean + hyperparameter.sd * value[..., position]
                values[hyperparameter.name] = (
                    xp.exp(linear) if hyperparameter.is_positive else linear
                )
        return values
