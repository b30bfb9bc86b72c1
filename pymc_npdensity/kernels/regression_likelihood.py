"""The log-likelihood of a distributional regression, and its gradient.

Each row has a location, a scale and a mixture of the densities at the surrounding lattice nodes.
This is the likelihood of :class:`LocationScaleMixture` on a :class:`JohnsonLogisticBase`, without
the Jacobian of the support transform. Its argument is one vector: the baseline tilt, then the
features' coefficients for the location, the log scale, each atom's log odds and each shape.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.grid_tables import (
    GridTables,
    integrate_exponential_moments,
    locate_cell,
)
from pymc_npdensity.kernels.jit import (
    IndexArray,
    add_scaled_slice,
    approximate_exp,
    compile_kernel,
    dot_slices,
)
from pymc_npdensity.kernels.run_length import RunLengthMatrix, accumulate_matvec, accumulate_vecmat
from pymc_npdensity.numerics.special import Array


class RegressionRows(NamedTuple):
    """Observations on the real line, sorted by design point.

    A row is an exact value if ``lower == upper``, an interval if ``lower < upper``, and only an
    atom otherwise. It contains the atoms from ``atom_start`` up to ``atom_stop``. A truncation
    window is a row with a negative ``weight``.
    """

    lower: Array
    upper: Array
    weight: Array
    point: IndexArray
    atom_start: IndexArray
    atom_stop: IndexArray


class RegressionInputs(NamedTuple):
    """The constants of the regression likelihood."""

    tables: GridTables
    rows: RegressionRows
    pivot: float
    """The value of the baseline density about which it is scaled."""
    shapes: Array
    """The shape functions at the knots, with shape (shape_count, knot_count)."""
    corner_node: IndexArray
    """The lattice nodes around each design point, with shape (point_count, corner_count)."""
    corner_weight: Array
    """The interpolation weight of each entry of ``corner_node``."""
    point_features: RunLengthMatrix
    node_features: RunLengthMatrix
    point_count: int
    node_count: int
    feature_count: int
    atom_count: int

    @property
    def vector_size(self) -> int:
        """The length of the argument of the likelihood."""
        effect_count = 2 + self.atom_count + len(self.shapes)
        return len(self.tables.knots) + effect_count * self.feature_count


@compile_kernel
def _tabulate_nodes(
    base_mass: Array, shapes: Array, baseline_tilt: Array, amplitudes: Array, node_count: int
) -> tuple[Array, ...]:
    """Return the normalized tilt, its exponential, and the cells' masses and first moments.

    Each has a row for each lattice node.
    """
    size = len(baseline_tilt)
    tilt, height = np.empty((node_count, size)), np.empty((node_count, size))
    mass, moment = np.zeros((node_count, size)), np.zeros((node_count, size))
    for node in range(node_count):
        node_tilt, node_height, node_mass, node_moment = (
            tilt[node],
            height[node],
            mass[node],
            moment[node],
        )
        for k in range(size):
            node_tilt[k] = baseline_tilt[k]
        for j in range(len(amplitudes) // node_count):
            add_scaled_slice(
                node_tilt, 0, shapes, j * size, size, amplitudes[j * node_count + node]
            )
        log_offset, total = node_tilt[size // 2], 0.0
        for k in range(size):
            node_height[k] = approximate_exp(node_tilt[k] - log_offset)
        for k in range(size - 1):
            integral, first_moment = integrate_exponential_moments(
                node_height[k], node_height[k + 1], node_tilt[k + 1] - node_tilt[k]
            )
            node_mass[k], node_moment[k] = base_mass[k] * integral, base_mass[k] * first_moment
            total += node_mass[k]
        log_normalizer, inverse = log_offset + np.log(total), 1 / total
        for k in range(size):
            node_tilt[k] -= log_normalizer
            node_height[k] *= inverse
            node_mass[k] *= inverse
            node_moment[k] *= inverse
    return tilt, height, mass, moment


@compile_kernel
def _compute_tail_sums(mass: Array) -> Array:
    """Return the mass below each cell and that above it, with shape (2, node_count, knot_count)."""
    node_count, size = mass.shape
    tail_sums = np.zeros((2, node_count, size))
    for node in range(node_count):
        for k in range(1, size):
            tail_sums[0, node, k] = tail_sums[0, node, k - 1] + mass[node, k - 1]
            tail_sums[1, node, size - 1 - k] = tail_sums[1, node, size - k] + mass[node, size - k]
    return tail_sums


@compile_kernel
def _backpropagate_tables(
    d_tilt: Array, d_tail_sums: Array, mass: Array, moment: Array, has_intervals: bool
) -> None:
    """Update ``d_tilt`` in place, through the tail sums and then through the normalization."""
    node_count, size = mass.shape
    d_mass = np.zeros(size)
    for node in range(node_count):
        d_node_tilt, node_mass, node_moment = d_tilt[node], mass[node], moment[node]
        if has_intervals:
            running_sum = 0.0
            for k in range(size - 1, -1, -1):
                d_mass[k] = running_sum
                running_sum += d_tail_sums[0, node, k]
            running_sum = 0.0
            for k in range(size):
                d_mass[k] += running_sum
                running_sum += d_tail_sums[1, node, k]
        total = 0.0
        for k in range(size):
            total += d_node_tilt[k] + d_mass[k] * node_mass[k]
        for k in range(size):
            d_node_tilt[k] += (d_mass[k] - total) * (node_mass[k] - node_moment[k])
        for k in range(size - 1):
            d_node_tilt[k + 1] += (d_mass[k] - total) * node_moment[k]


@compile_kernel
def _sum_rows(
    inputs: RegressionInputs,
    predictors: Array,
    tilt: Array,
    height: Array,
    mass: Array,
    moment: Array,
) -> tuple[float, Array, Array]:
    """Return the log-likelihood, and its gradients in ``predictors`` and in the raw node tilts.

    ``predictors`` holds the location, the log scale and the atoms' log odds of each design point.
    """
    tables, rows, atom_count, pivot = inputs.tables, inputs.rows, inputs.atom_count, inputs.pivot
    corner_node, corner_weight = inputs.corner_node, inputs.corner_weight
    corner_count, has_intervals = len(corner_node) // inputs.point_count, False
    for row in range(len(rows.point)):
        has_intervals |= rows.lower[row] < rows.upper[row]
    tail_sums = _compute_tail_sums(mass[: len(mass) * has_intervals])
    d_predictors, d_tilt, d_tail_sums = (
        np.zeros(predictors.shape),
        np.zeros(tilt.shape),
        np.zeros(tail_sums.shape),
    )
    component_mass, terms = np.ones(atom_count + 1), np.empty((2, corner_count, 2))
    # For each end of an interval: the knots of its cell, and the derivatives of the probability.
    end_knots, end_slopes = np.empty((2, 2), np.int64), np.empty((2, 2))
    value, point, inverse_scale = 0.0, -1, 1.0
    for row in range(len(rows.point)):
        if rows.point[row] != point:
            point, total = rows.point[row], 1.0
            inverse_scale = np.exp(-predictors[1, point])
            for atom in range(atom_count):
                component_mass[atom] = np.exp(predictors[2 + atom, point])
                total += component_mass[atom]
            for atom in range(atom_count + 1):
                component_mass[atom] = (component_mass[atom] if atom < atom_count else 1.0) / total
        weight, atom_mass, likelihood = rows.weight[row], 0.0, 0.0
        for atom in range(rows.atom_start[row], rows.atom_stop[row]):
            atom_mass += component_mass[atom]

        if rows.lower[row] == rows.upper[row]:
            z = (rows.lower[row] - predictors[0, point]) * inverse_scale
            cell, below, above, density, slope = locate_cell(tables, pivot + z)
            mean_increment = 0.0
            for corner in range(corner_count):
                node = corner_node[point * corner_count + corner]
                increment = tilt[node, cell + 1] - tilt[node, cell]
                terms[0, corner, 0] = corner_weight[point * corner_count + corner] * np.exp(
                    tilt[node, cell] + increment * below
                )
                likelihood += terms[0, corner, 0]
                mean_increment += terms[0, corner, 0] * increment
            for corner in range(corner_count):
                node, rate = (
                    corner_node[point * corner_count + corner],
                    weight * terms[0, corner, 0] / likelihood,
                )
                d_tilt[node, cell] += rate * above
                d_tilt[node, cell + 1] += rate * below
            slope += mean_increment / likelihood * density / tables.base_mass[cell]
            d_predictors[0, point] -= weight * slope * inverse_scale
            d_predictors[1, point] -= weight * (1 + slope * z)
            likelihood *= density * inverse_scale
        elif rows.lower[row] < rows.upper[row]:
            # Sum from the nearer tail, to avoid cancellation: side 0 is the lower tail.
            side = np.int64(
                pivot + (rows.lower[row] - predictors[0, point]) * inverse_scale > tables.loc
            )
            for end in range(2):
                z = (
                    (rows.upper[row] if end else rows.lower[row]) - predictors[0, point]
                ) * inverse_scale
                cell, below, above, density, _ = locate_cell(tables, pivot + z)
                fraction, sign = above if side else below, 1.0 if end != side else -1.0
                end_knots[end, 0], end_knots[end, 1], end_height = cell + side, cell + 1 - side, 0.0
                for corner in range(corner_count):
                    node, node_weight = (
                        corner_node[point * corner_count + corner],
                        corner_weight[point * corner_count + corner],
                    )
                    start_value = height[node, cell + side]
                    increment = (tilt[node, cell + 1 - side] - tilt[node, cell + side]) * fraction
                    end_value = start_value * np.exp(increment)
                    integral, first_moment = integrate_exponential_moments(
                        start_value, end_value, increment
                    )
                    length = sign * node_weight * tables.base_mass[cell] * fraction
                    terms[end, corner, 0], terms[end, corner, 1] = (
                        length * integral,
                        length * fraction * first_moment,
                    )
                    likelihood += (
                        sign * node_weight * tail_sums[side, node, cell] + length * integral
                    )
                    end_height += node_weight * end_value
                end_slopes[end, 0] = (2 * end - 1) * end_height * density
                end_slopes[end, 1] = end_slopes[end, 0] * z
            rate = (
                weight
                * component_mass[atom_count]
                / (component_mass[atom_count] * likelihood + atom_mass)
            )
            for end in range(2):
                for corner in range(corner_count):
                    node, node_weight = (
                        corner_node[point * corner_count + corner],
                        corner_weight[point * corner_count + corner],
                    )
                    d_tail_sums[side, node, end_knots[end, 0] - side] += rate * (
                        node_weight if end != side else -node_weight
                    )
                    d_tilt[node, end_knots[end, 0]] += rate * (
                        terms[end, corner, 0] - terms[end, corner, 1]
                    )
                    d_tilt[node, end_knots[end, 1]] += rate * terms[end, corner, 1]
                d_predictors[0, point] -= rate * end_slopes[end, 0] * inverse_scale
                d_predictors[1, point] -= rate * end_slopes[end, 1]

        total = component_mass[atom_count] * likelihood + atom_mass
        value += weight * np.log(total)
        for atom in range(atom_count):
            contains_atom = rows.atom_start[row] <= atom < rows.atom_stop[row]
            d_predictors[2 + atom, point] += (
                weight * component_mass[atom] * (contains_atom / total - 1)
            )
    _backpropagate_tables(d_tilt, d_tail_sums, mass, moment, has_intervals)
    return value, d_predictors, d_tilt


@compile_kernel
def compute_regression_log_likelihood(
    inputs: RegressionInputs, vector: Array
) -> tuple[float, Array]:
    """Return the log-likelihood and its gradient, for ``inputs`` read from a buffer."""
    knot_count, node_count = len(inputs.tables.knots), inputs.node_count
    predictor_count, shape_count = 2 + inputs.atom_count, len(inputs.shapes) // knot_count
    predictors = np.zeros((predictor_count, inputs.point_count))
    amplitudes = np.zeros(shape_count * node_count)
    for j in range(predictor_count):
        start = knot_count + j * inputs.feature_count
        accumulate_matvec(inputs.point_features, vector[start:], predictors[j])
    for j in range(shape_count):
        start = knot_count + (predictor_count + j) * inputs.feature_count
        accumulate_matvec(inputs.node_features, vector[start:], amplitudes[j * node_count :])

    tilt, height, mass, moment = _tabulate_nodes(
        inputs.tables.base_mass, inputs.shapes, vector[:knot_count], amplitudes, node_count
    )
    value, d_predictors, d_tilt = _sum_rows(inputs, predictors, tilt, height, mass, moment)

    gradient, d_amplitudes = np.zeros(len(vector)), np.empty(len(amplitudes))
    for node in range(node_count):
        add_scaled_slice(gradient, 0, d_tilt[node], 0, knot_count, 1.0)
        for j in range(shape_count):
            d_amplitudes[j * node_count + node] = dot_slices(
                d_tilt[node], 0, inputs.shapes, j * knot_count, knot_count
            )
    for j in range(predictor_count):
        start = knot_count + j * inputs.feature_count
        accumulate_vecmat(inputs.point_features, d_predictors[j], gradient[start:])
    for j in range(shape_count):
        start = knot_count + (predictor_count + j) * inputs.feature_count
        accumulate_vecmat(inputs.node_features, d_amplitudes[j * node_count :], gradient[start:])
    return value, gradient
