"""The log posterior of a latent Gaussian model in whitened coordinates, and its gradient.

Beside the sections of :mod:`.whitening`, these kernels read ``penalty``, ``basis`` and
``statistics``.
"""

import numpy as np

from pymc_npdensity.kernels.buffer import (
    read_basis,
    read_penalty,
    read_skyline,
    read_statistics,
    read_variance_model,
)
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.kernels.jit import add_scaled_slice, compile_inline, compile_kernel, dot_slices
from pymc_npdensity.kernels.prior_variances import backpropagate_precisions, compute_precisions
from pymc_npdensity.kernels.run_length import accumulate_matvec, accumulate_vecmat
from pymc_npdensity.kernels.skyline import backpropagate_coefficients, unwhiten_coefficients
from pymc_npdensity.kernels.whitening import UnwhitenedPoint, backpropagate_point, unwhiten_point
from pymc_npdensity.numerics.special import Array


@compile_kernel
def compute_log_prior(
    buffer: Array,
    coefficients: Array,
    hyperparameters: Array,
    precision: Array,
    d_coefficients: Array,
) -> tuple[float, Array, Array]:
    """Return the log prior, up to a constant, and add its gradient to ``d_coefficients``.

    The contrasts are independent normals with this ``precision``, and the hyperparameters are
    standard normal. Also returns the partial derivatives in the precisions and the hyperparameters.
    """
    penalty = read_penalty(buffer)
    contrasts = accumulate_matvec(penalty.matrix, coefficients, penalty.offset.copy())
    value, d_contrasts, d_precision = 0.0, np.empty(len(contrasts)), np.empty(len(contrasts))
    for i in range(len(contrasts)):
        value += (np.log(precision[i]) - precision[i] * contrasts[i] ** 2) / 2
        d_precision[i] = (1 / precision[i] - contrasts[i] ** 2) / 2
    for i in range(len(contrasts)):
        d_contrasts[i] = -precision[i] * contrasts[i]
    accumulate_vecmat(penalty.matrix, d_contrasts, d_coefficients)
    d_hyperparameters = np.empty(len(hyperparameters))
    for k, hyperparameter in enumerate(hyperparameters):
        value -= hyperparameter**2 / 2
        d_hyperparameters[k] = -hyperparameter
    return value, d_precision, d_hyperparameters


@compile_kernel
def evaluate_hyperparameter_marginal(buffer: Array, hyperparameters: Array) -> tuple[float, Array]:
    """Return the Laplace approximation of the hyperparameters' log posterior, and its gradient.

    Reads only the sections ``skyline``, ``variance_model`` and ``penalty``.
    """
    skyline, variance_model = read_skyline(buffer), read_variance_model(buffer)
    precision, precision_slope = compute_precisions(variance_model, hyperparameters)
    zeros = np.zeros(len(skyline.mode))
    mode, log_jacobian, cholesky, whitened_mean = unwhiten_coefficients(skyline, precision, zeros)
    value, d_precision, gradient = compute_log_prior(
        buffer, mode, hyperparameters, precision, zeros.copy()
    )
    # At the conditional mode, the gradients of the prior and the likelihood in the coefficients
    # cancel, so only the log Jacobian is backpropagated.
    backpropagate_coefficients(skyline, cholesky, whitened_mean, mode, zeros, 1.0, d_precision)
    backpropagate_precisions(variance_model, precision_slope, d_precision, gradient)
    step = mode.copy()
    add_scaled_slice(step, 0, skyline.mode, 0, len(step), -1.0)
    for i in range(len(step)):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        off_diagonal = dot_slices(skyline.curvature, row + first, step, first, i - first)
        diagonal = skyline.curvature[row + i] * step[i] / 2
        value += step[i] * (skyline.gradient[i] - off_diagonal - diagonal)
    return value + log_jacobian, gradient


@compile_inline
def apply_basis(buffer: Array, coefficients: Array) -> Array:
    """Return the argument of the likelihood: a tilt, followed by any atoms or effects."""
    basis = read_basis(buffer)
    return accumulate_matvec(basis.matrix, coefficients, basis.offset.copy())


@compile_kernel
def backpropagate_posterior(
    buffer: Array, state: UnwhitenedPoint, d_vector: Array, gradient: Array
) -> float:
    """Return the log prior of a whitened point, and write the log posterior's ``gradient``.

    ``d_vector`` is the gradient of the log-likelihood in the result of :func:`apply_basis`.
    """
    d_coefficients = np.zeros(len(state.coefficients))
    accumulate_vecmat(read_basis(buffer).matrix, d_vector, d_coefficients)
    log_prior, d_precision, d_hyperparameters = compute_log_prior(
        buffer, state.coefficients, state.hyperparameters, state.precision, d_coefficients
    )
    backpropagate_point(
        buffer, state, d_coefficients, d_hyperparameters, 1.0, d_precision, gradient
    )
    return log_prior + state.log_jacobian


@compile_kernel
def evaluate_log_posterior(buffer: Array, point: Array, gradient: Array) -> float:
    """Return the log posterior of a univariate density at ``point``, and write its ``gradient``."""
    state = unwhiten_point(buffer, point)
    tilt = apply_basis(buffer, state.coefficients)
    value, d_tilt = compute_log_likelihood(read_statistics(buffer), tilt)
    return value + backpropagate_posterior(buffer, state, d_tilt, gradient)
