"""The posterior of a distributional regression, as a target for the compiled sampler."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pymc_npdensity.io.spec import EFFECTS, SIZES
from pymc_npdensity.io.trace_writer import SamplerOutput
from pymc_npdensity.kernels.prior_variances import HyperparameterMap, PriorVarianceModel
from pymc_npdensity.kernels.skyline import append_diagonal_block
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.priors.compiled_target import (
    CompiledTarget,
    PreconditionedPrior,
    unwhiten_draws,
)
from pymc_npdensity.regression.effects_prior import EffectsPrior
from pymc_npdensity.regression.initialization import RegressionInitialization
from pymc_npdensity.regression.likelihood_inputs import build_regression_inputs


def _join_blocks(first: Array, second: Array) -> Array:
    """Concatenate two vectors, or return the block diagonal matrix of two matrices."""
    return linalg.block_diag(first, second) if first.ndim == 2 else np.r_[first, second]


def _append_effects(baseline: PreconditionedPrior, effects: EffectsPrior) -> PreconditionedPrior:
    """Return the joint prior of the baseline density and the effects, which are independent."""
    identity = sparse.eye_array(len(effects.term_indices))
    return PreconditionedPrior(
        skyline=append_diagonal_block(baseline.skyline, effects.linear_term, effects.curvature),
        variance_model=PriorVarianceModel(
            *map(_join_blocks, baseline.variance_model, effects.variance_model, strict=True)
        ),
        hyperparameter_map=HyperparameterMap(
            center=np.r_[baseline.hyperparameter_map.center, effects.hyperparameter_mean],
            transposed_root=linalg.block_diag(
                baseline.hyperparameter_map.transposed_root, np.diag(effects.hyperparameter_sd)
            ),
        ),
        penalty_rows=sparse.block_diag([sparse.csr_array(baseline.penalty_rows), identity]),
        basis=sparse.block_diag([sparse.csr_array(baseline.basis), effects.basis]),
        offset=np.r_[baseline.offset, effects.offset.ravel()],
    )


@dataclass(frozen=True, eq=False)
class RegressionTarget:
    """The target of the baseline density, extended by the effects' coefficients and scales."""

    baseline: CompiledTarget
    initialization: RegressionInitialization

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.baseline.size + self.initialization.effects_prior.size

    @property
    def log_density_callback(self) -> Any:
        """The log posterior as a C callback. The first access compiles it."""
        from pymc_npdensity.kernels.regression_callback import log_density_callback

        return log_density_callback

    @cached_property
    def buffer(self) -> Array:
        """The constants of the compiled log posterior."""
        pilot, grid = self.initialization.pilot, self.baseline.pilot.latent_model.grid
        prior = _append_effects(
            self.baseline.build_preconditioned_prior(), self.initialization.effects_prior
        )
        inputs = build_regression_inputs(
            pilot.transformed_data,
            grid,
            pilot.pivot,
            pilot.build_spec(grid).shapes,
            pilot.location_scale,
        )
        return prior.build_buffer(regression=inputs)

    def build_output(self, points: Array, statistics: dict[str, Array]) -> SamplerOutput:
        """Return the trace variables for whitened ``points`` of shape (chain, draw, size)."""
        laplace, prior = self.baseline.pilot, self.initialization.effects_prior
        sizes = len(laplace.mode), len(prior.term_indices), len(laplace.hyperparameter_mode)
        baseline_coefficients, coefficients, baseline_hyperparameters, hyperparameters = np.split(
            unwhiten_draws(self.buffer, points), np.cumsum(sizes), axis=-1
        )
        output = self.baseline.convert_coefficients(
            np.concatenate([baseline_coefficients, baseline_hyperparameters], axis=-1), statistics
        )
        effects = coefficients.reshape(-1, coefficients.shape[-1]) @ prior.basis.T
        output.variables[EFFECTS] = (
            effects.reshape(*points.shape[:2], *prior.offset.shape) + prior.offset
        )
        output.variables[SIZES] = np.exp(prior.compute_log_scales(hyperparameters))
        return output
