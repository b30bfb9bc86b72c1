"""The prior variances of a latent Gaussian model as a function of its hyperparameters."""

from typing import Any, NamedTuple

import numpy as np

from pymc_npdensity.kernels.jit import add_scaled_slice, compile_kernel, dot_slices
from pymc_npdensity.numerics.special import Array, Tensor


class PriorVarianceModel(NamedTuple):
    """The variance of each contrast, given standard normal hyperparameters h.

    It is ``min_variance + 1 / (inverse_max_variance + exp(-2 (log_sd + h @ loadings)))``.
    """

    log_sd: Array
    loadings: Array
    """Shape (hyperparameter_count, contrast_count)."""
    min_variance: Array
    inverse_max_variance: Array

    def compute_precision(self, hyperparameters: Tensor, xp: Any = np) -> Tensor:
        """Return the reciprocals of the variances, in the array namespace ``xp``."""
        raw_precision = xp.exp(-2 * (self.log_sd + xp.dot(hyperparameters, self.loadings)))
        return 1 / (self.min_variance + 1 / (self.inverse_max_variance + raw_precision))


class HyperparameterMap(NamedTuple):
    """The map from whitened hyperparameters z to ``center + z @ transposed_root``."""

    center: Array
    transposed_root: Array


@compile_kernel
def compute_precisions(model: PriorVarianceModel, hyperparameters: Array) -> tuple[Array, Array]:
    """Return the precision of each contrast, and its derivative with respect to the log sd."""
    size = len(model.log_sd)
    log_sd, precision, precision_slope = model.log_sd.copy(), np.empty(size), np.empty(size)
    for k in range(len(hyperparameters)):
        add_scaled_slice(log_sd, 0, model.loadings, k * size, size, hyperparameters[k])
    for i in range(size):
        raw_precision = np.exp(-2 * log_sd[i])
        bounded_variance = 1 / (model.inverse_max_variance[i] + raw_precision)
        precision[i] = 1 / (model.min_variance[i] + bounded_variance)
        precision_slope[i] = -2 * raw_precision * (bounded_variance * precision[i]) ** 2
    return precision, precision_slope


@compile_kernel
def backpropagate_precisions(
    model: PriorVarianceModel, precision_slope: Array, d_precision: Array, d_hyperparameters: Array
) -> None:
    """Add the vector-Jacobian product of :func:`compute_precisions` to ``d_hyperparameters``.

    Overwrites ``d_precision``.
    """
    size = len(d_precision)
    for i in range(size):
        d_precision[i] *= precision_slope[i]
    for k in range(len(d_hyperparameters)):
        d_hyperparameters[k] += dot_slices(model.loadings, k * size, d_precision, 0, size)
