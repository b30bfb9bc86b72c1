"""The kernels of the PyTensor Ops that evaluate a density, given its normalized tilt.

They follow the calling convention of :mod:`.prior_ops`.
"""

import numpy as np

from pymc_npdensity.kernels.buffer import (
    read_grid_tables,
    read_mean_quadrature,
    read_quantile_level,
    read_regression,
)
from pymc_npdensity.kernels.grid_tables import integrate_exponential_moments, locate_cell
from pymc_npdensity.kernels.jit import compile_kernel
from pymc_npdensity.kernels.regression_likelihood import compute_regression_log_likelihood
from pymc_npdensity.numerics.special import Array


@compile_kernel
def compute_mean(buffer: Array, tilt: Array) -> tuple[Array, Array]:
    """Return the mean, by the section ``mean_quadrature``. Saves the gradient."""
    cells, fractions, weights = read_mean_quadrature(buffer)
    mean, gradient = 0.0, np.zeros(len(tilt))
    for j in range(len(cells)):
        cell = cells[j]
        term = weights[j] * np.exp(tilt[cell] + fractions[j] * (tilt[cell + 1] - tilt[cell]))
        mean += term
        gradient[cell] += term * (1 - fractions[j])
        gradient[cell + 1] += term * fractions[j]
    return np.full(1, mean), gradient


@compile_kernel
def compute_quantile(buffer: Array, tilt: Array) -> tuple[Array, Array]:
    """Return the quantile at ``quantile_level``, on ``grid_tables``. Saves the gradient."""
    tables, gradient = read_grid_tables(buffer), np.zeros(len(tilt))
    remaining_mass, start_value, fraction, base_cdf = (
        read_quantile_level(buffer),
        np.exp(tilt[0]),
        1.0,
        0.5,
    )
    for cell in range(len(tables.base_mass)):
        increment, end_value = tilt[cell + 1] - tilt[cell], np.exp(tilt[cell + 1])
        integral, moment = integrate_exponential_moments(start_value, end_value, increment)
        is_last = (
            tables.base_mass[cell] * integral >= remaining_mass or cell == len(tables.base_mass) - 1
        )
        if is_last:
            fraction = remaining_mass / (tables.base_mass[cell] * start_value)
            fraction = min(
                np.log1p(fraction * increment) / increment if abs(increment) > 1e-9 else fraction,
                1.0,
            )
            end_value, base_cdf = (
                start_value * np.exp(increment * fraction),
                tables.cdf[cell] + fraction * tables.base_mass[cell],
            )
            integral, moment = integrate_exponential_moments(
                start_value, end_value, increment * fraction
            )
        gradient[cell] += tables.base_mass[cell] * fraction * (integral - fraction * moment)
        gradient[cell + 1] += tables.base_mass[cell] * fraction * fraction * moment
        remaining_mass, start_value = remaining_mass - tables.base_mass[cell] * integral, end_value
        if is_last:
            break
    tail_index = tables.lower_tail_index if base_cdf < 0.5 else tables.upper_tail_index
    x = tables.loc + tail_index * tables.scale * np.sinh(
        np.log(base_cdf / (1 - base_cdf)) / tail_index
    )
    return np.full(1, x), gradient * (-1 / (start_value * locate_cell(tables, x)[3]))


@compile_kernel
def compute_log_densities(buffer: Array, vector: Array) -> tuple[Array, Array]:
    """Return the log density on ``grid_tables``. ``vector`` holds the tilt, then the points."""
    tables = read_grid_tables(buffer)
    knot_count = len(tables.knots)
    point_count = len(vector) - knot_count
    values, saved = np.empty(point_count), np.empty(3 * point_count)
    for j in range(point_count):
        cell, below, _, density, slope = locate_cell(tables, vector[knot_count + j])
        increment = vector[cell + 1] - vector[cell]
        values[j] = vector[cell] + increment * below + np.log(density)
        saved[3 * j], saved[3 * j + 1] = cell, below
        saved[3 * j + 2] = slope + increment * density / tables.base_mass[cell]
    return values, saved


@compile_kernel
def backpropagate_log_densities(buffer: Array, saved: Array, d_output: Array) -> Array:
    """Return the vector-Jacobian product of :func:`compute_log_densities`."""
    knot_count = len(read_grid_tables(buffer).knots)
    gradient = np.zeros(knot_count + len(d_output))
    for j in range(len(d_output)):
        cell, below = np.int64(saved[3 * j]), saved[3 * j + 1]
        gradient[cell] += d_output[j] * (1 - below)
        gradient[cell + 1] += d_output[j] * below
        gradient[knot_count + j] = d_output[j] * saved[3 * j + 2]
    return gradient


@compile_kernel
def sum_row_log_likelihoods(buffer: Array, vector: Array) -> tuple[Array, Array]:
    """Return the log-likelihood of the section ``regression``. Saves the gradient."""
    value, gradient = compute_regression_log_likelihood(read_regression(buffer), vector)
    return np.full(1, value), gradient


@compile_kernel
def flag_unchanged_values(previous_values: Array, values: Array) -> tuple[Array, Array]:
    """Return ``[1]`` if ``values`` equals ``previous_values``, and ``[0, *values]`` otherwise."""
    change_count = abs(len(values) - len(previous_values))
    for j in range(0 if change_count else len(values)):
        change_count += values[j] != previous_values[j]
    output = np.full(1 + len(values) * (change_count > 0), 1.0 * (change_count == 0))
    for j in range(len(output) - 1):
        output[j + 1] = values[j]
    return output, np.empty(0)
