"""Whitening of Gaussian coefficients by a skyline Cholesky factorization, and its gradient.

At a pilot estimate m, the log-likelihood has gradient g and negative Hessian H. Under the prior,
each contrast r_i . coefficients is an independent normal of precision w_i. With L L' = H + sum_i
w_i r_i r_i',

    coefficients = m + L'^-1 (L^-1 (g - sum_i w_i r_i r_i' m) + z)

maps standard normal z to the Laplace approximation of the posterior, for any w. Each row of L is
stored from its first nonzero, so the cost is linear in the size of a local basis and cubic in that
of a global one.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.jit import IndexArray, add_scaled_slice, compile_kernel, dot_slices
from pymc_npdensity.numerics.special import Array


class SkylineSystem(NamedTuple):
    """The constants m, g, H and r_i. Entry (i, j) of H or L is stored at ``row_offset[i] + j``."""

    mode: Array
    gradient: Array
    curvature: Array
    product: Array
    """Each nonzero term of each r_i r_i'."""
    prior_gradient: Array
    """Each nonzero term of each r_i r_i' m."""
    first_column: IndexArray
    """The column of the first stored entry of each row of L."""
    row_offset: IndexArray
    product_entry: IndexArray
    """The entry of L L' to which each ``product`` is added."""
    product_row: IndexArray
    """The index i of each ``product``."""
    prior_gradient_entry: IndexArray
    prior_gradient_row: IndexArray


def build_skyline(
    mode: Array, gradient: Array, curvature: Array, penalty_rows: Array
) -> SkylineSystem:
    """Return the skyline form of dense m, g, H and rows r_i."""
    size = len(mode)
    row, column = (np.ascontiguousarray(index) for index in np.nonzero(penalty_rows))
    values = penalty_rows[row, column]
    left, right = np.nonzero((row[:, None] == row) & (column[:, None] >= column))
    is_nonzero = (curvature != 0) | np.eye(size, dtype=bool)
    is_nonzero[column[left], column[right]] = True
    first_column = is_nonzero.argmax(axis=1)
    lengths = np.arange(size) - first_column + 1
    row_offset = np.cumsum(lengths) - lengths - first_column
    return SkylineSystem(
        mode=mode.copy(),
        gradient=gradient.copy(),
        curvature=curvature[np.tril(np.arange(size) >= first_column[:, None])],
        product=values[left] * values[right],
        prior_gradient=values * (penalty_rows @ mode)[row],
        first_column=first_column,
        row_offset=row_offset,
        product_entry=row_offset[column[left]] + column[right],
        product_row=row[left],
        prior_gradient_entry=column,
        prior_gradient_row=row,
    )


def build_diagonal_skyline(
    gradient: Array, curvature: Array, first_index: int = 0, first_entry: int = 0
) -> SkylineSystem:
    """Return the system with m = 0 and a diagonal H, in which each coefficient is a contrast.

    Coefficients and contrasts are numbered from ``first_index``, and entries of L from
    ``first_entry``.
    """
    positions, zeros = np.arange(len(gradient)), np.zeros(len(gradient))
    index, entries = first_index + positions, first_entry + positions
    return SkylineSystem(
        mode=zeros,
        gradient=gradient,
        curvature=curvature,
        product=np.ones(len(positions)),
        prior_gradient=zeros,
        first_column=index,
        row_offset=entries - index,
        product_entry=entries,
        product_row=index,
        prior_gradient_entry=index,
        prior_gradient_row=index,
    )


def append_diagonal_block(
    skyline: SkylineSystem, gradient: Array, curvature: Array
) -> SkylineSystem:
    """Append a :func:`build_diagonal_skyline` to a system with one contrast per coefficient."""
    block = build_diagonal_skyline(gradient, curvature, len(skyline.mode), len(skyline.curvature))
    return SkylineSystem(*map(np.concatenate, zip(skyline, block, strict=True)))


@compile_kernel
def factorize_cholesky(skyline: SkylineSystem, precision: Array) -> Array:
    """Return L, with each diagonal entry replaced by its reciprocal."""
    cholesky = skyline.curvature.copy()
    for k in range(len(skyline.product)):
        cholesky[skyline.product_entry[k]] += skyline.product[k] * precision[skyline.product_row[k]]
    for i in range(len(skyline.first_column)):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        for j in range(first, i):
            other_row, start = skyline.row_offset[j], max(first, skyline.first_column[j])
            partial_sum = dot_slices(cholesky, row + start, cholesky, other_row + start, j - start)
            cholesky[row + j] = (cholesky[row + j] - partial_sum) * cholesky[other_row + j]
        partial_sum = dot_slices(cholesky, row + first, cholesky, row + first, i - first)
        cholesky[row + i] = 1 / np.sqrt(cholesky[row + i] - partial_sum)
    return cholesky


@compile_kernel
def solve_lower(skyline: SkylineSystem, cholesky: Array, b: Array) -> Array:
    """Return L^-1 b, by forward substitution."""
    x = np.empty(len(b))
    for i in range(len(b)):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        x[i] = (b[i] - dot_slices(cholesky, row + first, x, first, i - first)) * cholesky[row + i]
    return x


@compile_kernel
def solve_transposed(skyline: SkylineSystem, cholesky: Array, b: Array) -> Array:
    """Return L'^-1 b, by back substitution."""
    x = b.copy()
    for i in range(len(b) - 1, -1, -1):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        x[i] *= cholesky[row + i]
        add_scaled_slice(x, first, cholesky, row + first, i - first, -x[i])
    return x


@compile_kernel
def unwhiten_coefficients(
    skyline: SkylineSystem, precision: Array, z: Array
) -> tuple[Array, float, Array, Array]:
    """Return the coefficients, the log Jacobian, L, and L^-1 (g - sum_i w_i r_i r_i' m)."""
    cholesky = factorize_cholesky(skyline, precision)
    linear_term = skyline.gradient.copy()
    for k in range(len(skyline.prior_gradient)):
        linear_term[skyline.prior_gradient_entry[k]] -= (
            skyline.prior_gradient[k] * precision[skyline.prior_gradient_row[k]]
        )
    whitened_mean = solve_lower(skyline, cholesky, linear_term)
    shifted = np.empty(len(z))
    log_jacobian = 0.0
    for i in range(len(z)):
        shifted[i] = whitened_mean[i] + z[i]
        log_jacobian += np.log(cholesky[skyline.row_offset[i] + i])
    coefficients = solve_transposed(skyline, cholesky, shifted)
    add_scaled_slice(coefficients, 0, skyline.mode, 0, len(z), 1.0)
    return coefficients, log_jacobian, cholesky, whitened_mean


@compile_kernel
def backpropagate_coefficients(
    skyline: SkylineSystem,
    cholesky: Array,
    whitened_mean: Array,
    coefficients: Array,
    d_coefficients: Array,
    d_log_jacobian: float,
    d_precision: Array,
) -> Array:
    """Return the gradient in z of :func:`unwhiten_coefficients`, and add to ``d_precision``."""
    d_z = solve_lower(skyline, cholesky, d_coefficients)
    d_linear_term = solve_transposed(skyline, cholesky, d_z)
    d_cholesky = np.zeros(len(cholesky))
    for i in range(len(d_z)):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        add_scaled_slice(
            d_cholesky, row + first, d_z, first, i - first + 1, skyline.mode[i] - coefficients[i]
        )
        add_scaled_slice(
            d_cholesky, row + first, whitened_mean, first, i - first + 1, -d_linear_term[i]
        )
        d_cholesky[row + i] -= d_log_jacobian * cholesky[row + i]
    # Reverse the steps of `factorize_cholesky`: the gradient in L becomes the gradient in L L'.
    for i in range(len(d_z) - 1, -1, -1):
        row, first = skyline.row_offset[i], skyline.first_column[i]
        d_cholesky[row + i] *= cholesky[row + i] / 2
        add_scaled_slice(
            d_cholesky, row + first, cholesky, row + first, i - first, -2 * d_cholesky[row + i]
        )
        for j in range(i - 1, first - 1, -1):
            other_row, start = skyline.row_offset[j], max(first, skyline.first_column[j])
            d_cholesky[row + j] *= cholesky[other_row + j]
            d_entry = d_cholesky[row + j]
            d_cholesky[other_row + j] -= d_entry * cholesky[row + j]
            add_scaled_slice(
                d_cholesky, row + start, cholesky, other_row + start, j - start, -d_entry
            )
            add_scaled_slice(
                d_cholesky, other_row + start, cholesky, row + start, j - start, -d_entry
            )

    increment = np.zeros(len(d_precision))
    for k in range(len(skyline.product)):
        increment[skyline.product_row[k]] += (
            skyline.product[k] * d_cholesky[skyline.product_entry[k]]
        )
    for k in range(len(skyline.prior_gradient)):
        increment[skyline.prior_gradient_row[k]] -= (
            skyline.prior_gradient[k] * d_linear_term[skyline.prior_gradient_entry[k]]
        )
    add_scaled_slice(d_precision, 0, increment, 0, len(increment), 1.0)
    return d_z
