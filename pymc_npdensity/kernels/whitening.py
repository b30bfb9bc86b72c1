"""The transform from a whitened point to a Gaussian prior's coefficients and hyperparameters.

A point holds the whitened coefficients (see :mod:`.skyline`), then the whitened hyperparameters.
Its posterior is nearly standard normal. These kernels read the buffer sections ``skyline``,
``variance_model`` and ``hyperparameter_map``.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.buffer import read_hyperparameter_map, read_skyline, read_variance_model
from pymc_npdensity.kernels.jit import add_scaled_slice, compile_kernel, dot_slices
from pymc_npdensity.kernels.prior_variances import backpropagate_precisions, compute_precisions
from pymc_npdensity.kernels.skyline import backpropagate_coefficients, unwhiten_coefficients
from pymc_npdensity.numerics.special import Array


class UnwhitenedPoint(NamedTuple):
    """The result of :func:`unwhiten_point`, with the intermediates that its gradient needs."""

    coefficients: Array
    hyperparameters: Array
    log_jacobian: float
    """The log Jacobian determinant of the coefficients. That of the hyperparameters is constant."""
    precision: Array
    precision_slope: Array
    whitened_mean: Array
    cholesky: Array


@compile_kernel
def unwhiten_point(buffer: Array, point: Array) -> UnwhitenedPoint:
    """Return the coefficients and the hyperparameters at a whitened ``point``."""
    skyline, (center, transposed_root) = read_skyline(buffer), read_hyperparameter_map(buffer)
    size, count, hyperparameters = len(skyline.mode), len(center), center.copy()
    for j in range(count):
        add_scaled_slice(hyperparameters, 0, transposed_root, j * count, count, point[size + j])
    precision, slope = compute_precisions(read_variance_model(buffer), hyperparameters)
    coefficients, log_jacobian, cholesky, whitened_mean = unwhiten_coefficients(
        skyline, precision, point[:size]
    )
    return UnwhitenedPoint(
        coefficients, hyperparameters, log_jacobian, precision, slope, whitened_mean, cholesky
    )


@compile_kernel
def backpropagate_point(
    buffer: Array,
    state: UnwhitenedPoint,
    d_coefficients: Array,
    d_hyperparameters: Array,
    d_log_jacobian: float,
    d_precision: Array,
    d_point: Array,
) -> None:
    """Write the vector-Jacobian product of :func:`unwhiten_point` to ``d_point``.

    Overwrites ``d_hyperparameters`` and ``d_precision``.
    """
    size, count = len(d_coefficients), len(d_hyperparameters)
    d_whitened = backpropagate_coefficients(
        read_skyline(buffer),
        state.cholesky,
        state.whitened_mean,
        state.coefficients,
        d_coefficients,
        d_log_jacobian,
        d_precision,
    )
    backpropagate_precisions(
        read_variance_model(buffer), state.precision_slope, d_precision, d_hyperparameters
    )
    transposed_root = read_hyperparameter_map(buffer).transposed_root
    for j in range(size):
        d_point[j] = d_whitened[j]
    for j in range(count):
        d_point[size + j] = dot_slices(transposed_root, j * count, d_hyperparameters, 0, count)


@compile_kernel
def expand_points(buffer: Array, points: Array) -> Array:
    """Return the coefficients, followed by the hyperparameters, for each row of ``points``."""
    values = np.empty(points.shape)
    for k in range(len(points)):
        state = unwhiten_point(buffer, points[k])
        size = len(state.coefficients)
        for j in range(points.shape[1]):
            values[k, j] = state.coefficients[j] if j < size else state.hyperparameters[j - size]
    return values
