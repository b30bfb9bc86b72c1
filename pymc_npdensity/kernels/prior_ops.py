"""The kernels of the PyTensor Ops that make up a Gaussian prior.

A forward kernel maps ``(buffer, x)`` to ``(y, saved)``. Its gradient kernel maps
``(buffer, saved, d_y)`` to ``d_x``, the vector-Jacobian product.
"""

import numpy as np

from pymc_npdensity.kernels.buffer import (
    read_basis,
    read_log_prior_constant,
    read_skyline,
    read_statistics,
    read_variance_model,
)
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.kernels.jit import add_scaled_slice, compile_kernel
from pymc_npdensity.kernels.log_posterior import apply_basis, compute_log_prior
from pymc_npdensity.kernels.prior_variances import backpropagate_precisions, compute_precisions
from pymc_npdensity.kernels.run_length import accumulate_vecmat
from pymc_npdensity.kernels.whitening import UnwhitenedPoint, backpropagate_point, unwhiten_point
from pymc_npdensity.numerics.special import Array


@compile_kernel
def scale_saved_gradient(buffer: Array, saved: Array, d_output: Array) -> Array:
    """Return the vector-Jacobian product of a scalar function that saved its gradient."""
    return d_output[0] * saved


@compile_kernel
def unwhiten(buffer: Array, point: Array) -> tuple[Array, Array]:
    """Return the coefficients, hyperparameters and log Jacobian of :func:`unwhiten_point`."""
    state = unwhiten_point(buffer, point)
    output = np.concatenate(
        (state.coefficients, state.hyperparameters, np.full(1, state.log_jacobian))
    )
    intermediates = np.concatenate((state.precision, state.precision_slope, state.whitened_mean))
    return output, np.concatenate((output, intermediates, state.cholesky))


@compile_kernel
def backpropagate_unwhiten(buffer: Array, saved: Array, d_output: Array) -> Array:
    """Return the vector-Jacobian product of :func:`unwhiten`."""
    coefficient_count, point_size = len(read_skyline(buffer).mode), len(d_output) - 1
    contrast_count = len(read_variance_model(buffer).log_sd)
    slope_start = len(d_output) + contrast_count
    mean_start = slope_start + contrast_count
    cholesky_start = mean_start + coefficient_count
    state = UnwhitenedPoint(
        coefficients=saved[:coefficient_count],
        hyperparameters=saved[coefficient_count:point_size],
        log_jacobian=saved[point_size],
        precision=saved[len(d_output) : slope_start],
        precision_slope=saved[slope_start:mean_start],
        whitened_mean=saved[mean_start:cholesky_start],
        cholesky=saved[cholesky_start:],
    )
    d_point = np.empty(point_size)
    backpropagate_point(
        buffer,
        state,
        d_output[:coefficient_count],
        d_output[coefficient_count:point_size].copy(),
        d_output[point_size],
        np.zeros(contrast_count),
        d_point,
    )
    return d_point


@compile_kernel
def evaluate_log_prior(buffer: Array, value: Array) -> tuple[Array, Array]:
    """Return the log density of ``value``: coefficients, then standard normal hyperparameters.

    Reads ``variance_model``, a square ``penalty`` and ``log_prior_constant``. Saves the gradient.
    """
    variance_model = read_variance_model(buffer)
    size = len(variance_model.log_sd)
    hyperparameters, gradient = value[size:], np.zeros(len(value))
    precision, precision_slope = compute_precisions(variance_model, hyperparameters)
    log_prior, d_precision, d_hyperparameters = compute_log_prior(
        buffer, value, hyperparameters, precision, gradient
    )
    backpropagate_precisions(variance_model, precision_slope, d_precision, d_hyperparameters)
    for k in range(len(hyperparameters)):
        gradient[size + k] = d_hyperparameters[k]
    return np.full(1, log_prior + read_log_prior_constant(buffer)), gradient


@compile_kernel
def apply_affine(buffer: Array, x: Array) -> tuple[Array, Array]:
    """Apply the section ``basis`` to the leading entries of ``x``. Saves zeros shaped like x."""
    return apply_basis(buffer, x), np.zeros(len(x))


@compile_kernel
def backpropagate_affine(buffer: Array, saved: Array, d_output: Array) -> Array:
    """Return the vector-Jacobian product of :func:`apply_affine`."""
    gradient = saved.copy()
    accumulate_vecmat(read_basis(buffer).matrix, d_output, gradient)
    return gradient


@compile_kernel
def normalize_tilt(buffer: Array, tilt: Array) -> tuple[Array, Array]:
    """Return ``tilt`` minus its log normalizer.

    The section ``statistics`` describes one observation at the first knot, whose log-likelihood is
    ``tilt[0]`` minus the log normalizer.
    """
    normalized_first, gradient = compute_log_likelihood(read_statistics(buffer), tilt)
    gradient[0] -= 1
    return tilt + (normalized_first - tilt[0]), gradient


@compile_kernel
def backpropagate_normalization(buffer: Array, saved: Array, d_output: Array) -> Array:
    """Return the vector-Jacobian product of :func:`normalize_tilt`."""
    gradient = d_output.copy()
    add_scaled_slice(gradient, 0, saved, 0, len(d_output), d_output.sum())
    return gradient
