"""Priors whose tilt is linear in coefficients that are Gaussian given a few hyperparameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_npdensity.discretization.embedding import GridEmbedding
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.prior_variances import PriorVarianceModel
from pymc_npdensity.kernels.run_length import AffineMap, build_affine_map
from pymc_npdensity.numerics.block_matrices import build_block_diagonal
from pymc_npdensity.numerics.special import Array

MAX_LOCAL_ROW_ENTRIES = 12
"""A penalty row with more nonzero entries than this is dense."""


class Hyperparameter(NamedTuple):
    """A hyperparameter ``mean + sd * h`` for standard normal h, or its exp if ``is_positive``.

    Each unit of ``mean + sd * h`` adds ``loading`` to the log sds of the penalty rows. The user
    can set a hyperparameter that has a ``name``.
    """

    loading: Array
    mean: float = 0.0
    sd: float = 1.0
    name: str | None = None
    is_positive: bool = True


@dataclass(frozen=True, eq=False)
class LatentGaussianModel:
    """``tilt = offset + basis @ c``, where ``penalty_rows @ c`` are independent normals.

    There is one row fewer than coefficients. The prior is flat along ``null_vector``, which adds a
    constant to the tilt and so leaves the density unchanged. A row's sd is the exp of ``log_sd``
    plus the hyperparameters' loadings, softly bounded by ``min_sd`` and ``max_sd``.
    """

    grid: Grid
    offset: Array
    basis: Array
    null_vector: Array
    penalty_rows: Array
    log_sd: Array
    hyperparameters: tuple[Hyperparameter, ...]
    min_sd: Array
    max_sd: Array

    @cached_property
    def scales(self) -> PriorVarianceModel:
        """The rows' variances as a function of the standardized hyperparameters."""
        loadings = np.reshape(
            [parameter.sd * parameter.loading for parameter in self.hyperparameters],
            (len(self.hyperparameters), len(self.penalty_rows)),
        )
        log_sd = self.log_sd + sum(
            parameter.mean * parameter.loading for parameter in self.hyperparameters
        )
        return PriorVarianceModel(log_sd, loadings, self.min_sd**2, self.max_sd**-2.0)

    @cached_property
    def anchored_scales(self) -> PriorVarianceModel:
        """The :attr:`scales` with one more row, of unit variance, for the tilt's level."""
        return PriorVarianceModel(
            *(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)]) for array in self.scales)
        )

    @cached_property
    def is_dense_row(self) -> Array:
        """The rows that would fill in the Cholesky factor, and so are approximated in it."""
        entry_counts = (self.penalty_rows != 0).sum(axis=1)
        return (entry_counts > MAX_LOCAL_ROW_ENTRIES) & ~self.scales.loadings.any(axis=0)

    @cached_property
    def local_rows(self) -> Array:
        """The penalty rows, with the dense ones set to zero."""
        return np.where(self.is_dense_row[:, None], 0.0, self.penalty_rows)

    @cached_property
    def local_penalty(self) -> AffineMap:
        """The :attr:`local_rows`, as a section of a kernel buffer."""
        return build_affine_map(self.local_rows)

    def compute_precision(self, standardized_hyperparameters: Array) -> Array:
        """Return the precisions of the penalty rows."""
        return self.scales.compute_precision(standardized_hyperparameters)

    def fix_hyperparameters(self, values: dict[str, float]) -> LatentGaussianModel:
        """Return the model in which the hyperparameters named in ``values`` are constants."""
        log_sd_shift, free = np.zeros(len(self.log_sd)), []
        for parameter in self.hyperparameters:
            if parameter.name in values:
                value = values[parameter.name]
                log_sd_shift += parameter.loading * (
                    np.log(value) if parameter.is_positive else value
                )
            else:
                free.append(parameter)
        return replace(self, log_sd=self.log_sd + log_sd_shift, hyperparameters=tuple(free))


def pad_values(values: Array | float, size: int, padding_size: int, fill: float = 0.0) -> Array:
    """Return ``values`` broadcast to ``size``, then ``padding_size`` copies of ``fill``."""
    padded = np.full(size + padding_size, fill)
    padded[:size] = values
    return padded


def _order_for_minimal_fill(basis: Array) -> Array:
    """Return the column order by position, with global columns last, for a banded factor."""
    is_nonzero = basis != 0
    positions = np.arange(len(basis)) @ is_nonzero / np.maximum(is_nonzero.sum(axis=0), 1)
    is_global = (is_nonzero.mean(axis=0) > 0.5) | ~is_nonzero.any(axis=0)
    return np.argsort(np.where(is_global, np.inf, positions), kind="stable")


def embed_gaussian_curve(
    embedding: GridEmbedding,
    curve_basis: Array,
    null_vector: Array,
    penalty_rows: Array,
    log_sd: Array,
    hyperparameters: list[Hyperparameter],
    min_sd: Array | float = 0.0,
    max_sd: Array | float = np.inf,
    reorder_columns: bool = True,
) -> LatentGaussianModel:
    """Extend a Gaussian curve on the segment knots to the grid, adding the tails' coefficients."""
    basis = np.hstack([embedding.embed_curve(curve_basis), embedding.tail_basis])
    tail_count = embedding.tail_basis.shape[1]

    def pad_for_tails(values: Array | float, fill: float = 0.0) -> Array:
        return pad_values(values, len(penalty_rows), tail_count, fill)

    order = _order_for_minimal_fill(basis) if reorder_columns else np.arange(basis.shape[1])
    return LatentGaussianModel(
        embedding.grid,
        embedding.compute_mean_tilt(),
        basis[:, order],
        np.r_[null_vector, np.zeros(tail_count)][order],
        build_block_diagonal([penalty_rows, np.eye(tail_count)])[:, order],
        pad_for_tails(log_sd),
        tuple(
            parameter._replace(loading=pad_for_tails(parameter.loading))
            for parameter in hyperparameters
        ),
        pad_for_tails(min_sd),
        pad_for_tails(max_sd, np.inf),
    )


def build_independent_model(
    embedding: GridEmbedding,
    curve_basis: Array,
    hyperparameters: list[Hyperparameter],
    unscaled_basis: Array | None = None,
) -> LatentGaussianModel:
    """Return the model in which the columns of ``curve_basis`` have independent coefficients.

    The columns of ``unscaled_basis``, and those for the segments' levels, have standard normal
    coefficients, which the ``hyperparameters`` do not scale.
    """
    blocks = [curve_basis, build_segment_indicators(embedding)]
    basis = np.hstack(blocks if unscaled_basis is None else [*blocks, unscaled_basis])
    size = basis.shape[1]
    return embed_gaussian_curve(
        embedding,
        np.c_[basis, np.ones(len(basis))],
        np.eye(size + 1)[-1],
        np.eye(size, size + 1),
        np.zeros(size),
        [
            parameter._replace(loading=np.pad(parameter.loading, (0, size - curve_basis.shape[1])))
            for parameter in hyperparameters
        ],
        reorder_columns=False,
    )


def build_segment_indicators(embedding: GridEmbedding) -> Array:
    """Return a column for the level of each segment but the first, scaled by its prior sd."""
    knot_counts = [len(segment.x) for segment in embedding.segments]
    segment_indices = np.repeat(np.arange(len(knot_counts)), knot_counts)
    indicators = segment_indices[:, None] == np.arange(1, len(knot_counts))
    return embedding.defaults.kernels.segment_level_sd * indicators
