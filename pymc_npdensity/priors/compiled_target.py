"""The posterior under a Gaussian prior, as a target for the compiled samplers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from pymc_npdensity.io.spec import ATOMS, LOG_PRIOR, TILT
from pymc_npdensity.io.trace_writer import SamplerOutput
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.grid_likelihood import compute_log_normalizers
from pymc_npdensity.kernels.prior_variances import HyperparameterMap, PriorVarianceModel
from pymc_npdensity.kernels.run_length import build_affine_map
from pymc_npdensity.kernels.skyline import SkylineSystem
from pymc_npdensity.kernels.whitening import expand_points
from pymc_npdensity.latent_gaussian.laplace import LaplaceApproximation
from pymc_npdensity.numerics.special import Array, log_normal_density
from pymc_npdensity.priors.gaussian import GaussianPrior


class PreconditionedPrior(NamedTuple):
    """A Gaussian prior with its whitening transform: the part of a target before its likelihood.

    The argument of the likelihood is ``offset + basis @ coefficients``.
    """

    skyline: SkylineSystem
    variance_model: PriorVarianceModel
    hyperparameter_map: HyperparameterMap
    penalty_rows: Array | sparse.sparray
    basis: Array | sparse.sparray
    offset: Array

    def build_buffer(self, **likelihood_sections: Any) -> Array:
        """Return the kernel buffer of this prior and a likelihood."""
        return pack_buffer(
            skyline=self.skyline,
            variance_model=self.variance_model,
            hyperparameter_map=self.hyperparameter_map,
            penalty=build_affine_map(self.penalty_rows),
            basis=build_affine_map(self.basis, self.offset),
            **likelihood_sections,
        )


def unwhiten_draws(buffer: Array, points: Array) -> Array:
    """Return the coefficients and hyperparameters of whitened ``points``, along the last axis."""
    rows = np.array(points.reshape(-1, points.shape[-1]), order="C")
    return expand_points(buffer, rows).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class CompiledTarget:
    """The exact posterior, in whitened coordinates in which it is nearly standard normal."""

    prior: GaussianPrior

    @property
    def pilot(self) -> LaplaceApproximation:
        """The Laplace approximation that defines the whitening transform."""
        assert self.prior.pilot is not None
        return self.prior.pilot

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.pilot.mode) + len(self.pilot.hyperparameter_mode)

    @property
    def penalty_rows(self) -> Array:
        """The prior's penalty rows, followed by the anchor, whose contrast has unit variance."""
        return np.vstack([self.pilot.latent_model.penalty_rows, self.pilot.anchor])

    @property
    def log_density_callback(self) -> Any:
        """The log posterior as a C callback. The first access compiles it."""
        from pymc_npdensity.kernels.callbacks import log_density_callback

        return log_density_callback

    @cached_property
    def buffer(self) -> Array:
        """The constants of the compiled log posterior."""
        return self.build_preconditioned_prior().build_buffer(statistics=self.pilot.statistics)

    def build_preconditioned_prior(self) -> PreconditionedPrior:
        """Return the prior and its whitening transform."""
        pilot, latent_model = self.pilot, self.pilot.latent_model
        return PreconditionedPrior(
            skyline=pilot.skyline,
            variance_model=latent_model.anchored_scales,
            hyperparameter_map=HyperparameterMap(
                center=pilot.hyperparameter_mode,
                # The root is symmetric.
                transposed_root=pilot.compute_hyperparameter_root(),
            ),
            penalty_rows=self.penalty_rows,
            basis=latent_model.basis,
            offset=latent_model.offset,
        )

    def build_output(self, points: Array, statistics: dict[str, Array]) -> SamplerOutput:
        """Return the trace variables for whitened ``points`` of shape (chain, draw, size)."""
        return self.convert_coefficients(unwhiten_draws(self.buffer, points), statistics)

    def convert_coefficients(self, values: Array, statistics: dict[str, Array]) -> SamplerOutput:
        """Return the trace variables for draws of the coefficients and the hyperparameters."""
        latent_model, atom_count = self.prior.latent_model, len(self.prior.context.atoms)
        boundaries = len(latent_model.null_vector) + np.array([0, atom_count])
        coefficients, log_atom_weights, hyperparameters = np.split(values, boundaries, axis=-1)
        raw_tilt = latent_model.offset + coefficients @ latent_model.basis.T
        log_normalizers = compute_log_normalizers(
            self.pilot.statistics, raw_tilt.reshape(-1, raw_tilt.shape[-1]), atom_count
        )
        tilt = raw_tilt - log_normalizers.reshape(*raw_tilt.shape[:-1], 1)
        vector = np.concatenate([coefficients, hyperparameters], axis=-1)
        if hyperparameters.size:
            top_level_values = hyperparameters
        else:
            precision = latent_model.compute_precision(np.empty(0))
            top_level_values = coefficients @ latent_model.penalty_rows.T * np.sqrt(precision)
        variables = {"": vector, TILT: tilt, LOG_PRIOR: log_normal_density(top_level_values)}
        variables |= {
            f"_{name}": value
            for name, value in self.prior.get_named_hyperparameters(vector, np).items()
        }
        if atom_count:
            log_continuous_weight = raw_tilt[..., :1] - tilt[..., :1]
            log_weights = np.concatenate([log_atom_weights, log_continuous_weight], axis=-1)
            variables[ATOMS] = special.softmax(log_weights, axis=-1)
        return SamplerOutput(self.prior.build_spec(), variables, statistics)
