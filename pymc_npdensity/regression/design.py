"""The regression design: features of the covariates, and interpolation on a lattice of nodes."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import interpolate, sparse

from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.numerics.special import Array

NEW_LEVEL = "new"
MAX_NODES = 5000
_TARGET_NODE_COUNT = 48
_MAX_INTERACTION_SIZE = 6000


def _evaluate_splines(x: Array, breaks: Array) -> sparse.csr_array:
    """Return the cubic B-spline basis at ``x``, extended as a constant beyond ``breaks``."""
    before, after = np.diff(breaks)[[0, -1], None] * np.arange(1, 4)
    knots = np.r_[breaks[0] - before[::-1], breaks, breaks[-1] + after]
    return interpolate.BSpline.design_matrix(np.clip(x, breaks[0], breaks[-1]), knots, 3)


def _compute_row_kronecker(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """Return the row-wise Kronecker product of matrices with a fixed number of entries per row."""
    row_count = first.shape[0]
    left, right = (matrix.indices.reshape(row_count, -1).astype(int) for matrix in (first, second))
    columns = (left[:, :, None] * second.shape[1] + right[:, None]).ravel()
    values = (first.data.reshape(row_count, -1, 1) * second.data.reshape(row_count, 1, -1)).ravel()
    starts = np.arange(row_count + 1) * (len(values) // row_count)
    return sparse.csr_array(
        (values, columns, starts), (row_count, first.shape[1] * second.shape[1])
    )


@dataclass(frozen=True)
class Covariate:
    """A continuous covariate with spline ``breaks``, or a categorical one coded by level index.

    The groups of ``by`` are categorical, with one more code for a new group. A continuous covariate
    whose ``support`` is known, such as a lag, may have a ``transform``: the arguments of a
    :class:`SupportTransform` on a slightly wider support.
    """

    name: str
    levels: tuple[Any, ...] = ()
    allows_new_level: bool = False
    breaks: tuple[float, ...] = ()
    nodes: tuple[float, ...] = ()
    support: tuple[float, float] = (-np.inf, np.inf)
    transform: tuple[float, ...] = ()

    def transform_values(self, x: Array) -> Array:
        """Return ``x`` on the scale of the linear trend and the splines."""
        return (
            SupportTransform(*self.transform).to_real_line(np.clip(x, *self.support))[0]
            if self.transform
            else x
        )

    @property
    def lattice(self) -> Array:
        """The values at which the density's shape is tabulated."""
        return (
            np.arange(len(self.levels) + self.allows_new_level)
            if self.levels
            else np.array(self.nodes)
        )

    def evaluate_basis(self, x: Array, coarse: bool = False) -> sparse.csr_array:
        """Return level indicators or B-splines at ``x``. Interactions use ``coarse`` splines."""
        if self.levels:
            entries = np.ones(len(x)), x.astype(int), np.arange(len(x) + 1)
            return sparse.csr_array(entries, (len(x), len(self.lattice)))
        breaks = self.transform_values(np.array(self.breaks))
        if coarse:
            breaks = np.quantile(breaks, [0, 0.5, 1])
        return _evaluate_splines(self.transform_values(x), breaks)

    def get_interpolation_nodes(self, x: Array) -> tuple[Array, Array]:
        """Return the nodes adjacent to each value and their weights, along a leading axis."""
        if self.levels:
            return x.astype(int)[None], np.ones((1, len(x)))
        position = np.interp(x, self.nodes, np.arange(len(self.nodes)))
        left = np.minimum(position.astype(int), len(self.nodes) - 2)
        return np.array([left, left + 1]), np.array([left + 1 - position, position - left])


@dataclass(frozen=True)
class RegressionDesign:
    """The covariates of a regression, and their features.

    The feature blocks are a constant, the continuous covariates, the same clipped to their range,
    the basis of each covariate, and the products of the coarse bases of each pair.
    """

    covariates: tuple[Covariate, ...]

    @property
    def continuous_indices(self) -> list[int]:
        """The indices of the continuous covariates."""
        return [k for k, covariate in enumerate(self.covariates) if not covariate.levels]

    def decode_row(self, row: Array) -> tuple[Any, ...]:
        """Return a row of covariates with each level code replaced by its label."""
        return tuple(
            (*covariate.levels, NEW_LEVEL)[int(code)] if covariate.levels else code
            for covariate, code in zip(self.covariates, row.tolist(), strict=True)
        )

    @cached_property
    def interaction_pairs(self) -> list[tuple[int, int]]:
        """The index pairs of the covariates that interact."""
        sizes = [len(covariate.lattice) if covariate.levels else 5 for covariate in self.covariates]
        pairs = combinations(range(len(sizes)), 2)
        return [(a, b) for a, b in pairs if sizes[a] * sizes[b] <= _MAX_INTERACTION_SIZE]

    def compute_feature_blocks(self, x: Array) -> list[sparse.csr_array]:
        """Return the blocks of features for the rows of covariates ``x``."""
        linear = np.empty((len(x), len(self.continuous_indices)))
        for j, k in enumerate(self.continuous_indices):
            covariate = self.covariates[k]
            ends = covariate.transform_values(np.array(covariate.breaks))[[0, -1]]
            linear[:, j] = (covariate.transform_values(x[:, k]) - ends.mean()) / np.ptp(ends)
        coarse_bases = [
            covariate.evaluate_basis(column, coarse=True)
            for covariate, column in zip(self.covariates, x.T, strict=True)
        ]
        return [
            *map(sparse.csr_array, (np.ones((len(x), 1)), linear, np.clip(linear, -0.5, 0.5))),
            *(
                covariate.evaluate_basis(column)
                for covariate, column in zip(self.covariates, x.T, strict=True)
            ),
            *(
                _compute_row_kronecker(coarse_bases[a], coarse_bases[b])
                for a, b in self.interaction_pairs
            ),
        ]

    def compute_features(self, x: Array) -> sparse.csr_array:
        """Return the feature matrix for the rows of covariates ``x``."""
        return sparse.hstack(self.compute_feature_blocks(x), format="csr")

    @cached_property
    def node_features(self) -> sparse.csr_array:
        """The features of every node of the lattice."""
        axes = np.meshgrid(*(covariate.lattice for covariate in self.covariates), indexing="ij")
        return self.compute_features(
            np.stack([axis.ravel() for axis in axes], axis=1).astype(float)
        )

    def get_interpolation_nodes(self, x: Array) -> tuple[Array, Array]:
        """Return the lattice nodes around each row and their weights, along a leading axis."""
        node_indices, weights = np.zeros((1, len(x)), dtype=int), np.ones((1, len(x)))
        for covariate, column in zip(self.covariates, x.T, strict=True):
            nodes, node_weights = covariate.get_interpolation_nodes(column)
            node_indices = (node_indices[:, None] * len(covariate.lattice) + nodes).reshape(
                -1, len(x)
            )
            weights = (weights[:, None] * node_weights).reshape(-1, len(x))
        return node_indices, weights


def _compute_breakpoints(x: Array, weights: Array, interval_count: int) -> tuple[float, ...]:
    """Return breakpoints that compromise between equal spacing in value and in rank."""
    values, inverse = np.unique(x, return_inverse=True)
    counts = np.bincount(inverse, weights)
    ranks = np.cumsum(counts) - counts / 2
    # The arcsinh prevents an outlier or a long tail from occupying most intervals.
    lower_decile, median, upper_decile = np.interp(
        np.array([0.1, 0.5, 0.9]) * counts.sum(), ranks, values
    )
    compressed = np.arcsinh((values - median) / (upper_decile - lower_decile))
    measure = sum(
        (coordinate - coordinate[0]) / np.ptp(coordinate) for coordinate in (compressed, ranks)
    )
    levels = np.linspace(0, 2, min(interval_count, len(values) - 1) + 1)
    return tuple(np.r_[values[0], np.interp(levels[1:-1], measure, values), values[-1]].tolist())


def build_design(covariates: tuple[Covariate, ...], x: Array, weights: Array) -> RegressionDesign:
    """Return the design, with spline breaks and lattice nodes adapted to the rows ``x``."""
    continuous_count, observation_count = (
        sum(not covariate.levels for covariate in covariates),
        weights.sum(),
    )
    level_count = reduce(
        lambda size, covariate: size * (len(covariate.lattice) or 1), covariates, 1
    )
    if level_count * 2**continuous_count > MAX_NODES:
        raise ValueError(
            f"These groups and covariates need {level_count * 2**continuous_count:,} tables, "
            f"and a fit may have {MAX_NODES:,}: one for each combination of levels, "
            "doubled for each continuous covariate."
        )
    max_axis_size = max(_TARGET_NODE_COUNT / min(level_count, 8), 2) ** (
        1 / max(continuous_count, 1)
    )
    node_count = int(np.clip(min(2.2 * observation_count**0.25, max_axis_size + 0.5), 2, 20))
    node_count = 2 if level_count * node_count**continuous_count > MAX_NODES else node_count
    interval_count = int(
        np.clip(3.5 * observation_count**0.35 / max(continuous_count, 1) ** 0.7, 3, 40)
    )
    return RegressionDesign(
        tuple(
            covariate
            if covariate.levels
            else replace(
                covariate,
                breaks=_compute_breakpoints(column, weights, interval_count),
                nodes=_compute_breakpoints(column, weights, node_count - 1),
            )
            for covariate, column in zip(covariates, x.T, strict=True)
        )
    )
