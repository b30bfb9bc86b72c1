"""Run-length encoded sparse matrices, and affine maps that use them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_npdensity.kernels.jit import IndexArray, add_scaled_slice, compile_kernel, dot_slices
from pymc_npdensity.numerics.special import Array


class RunLengthMatrix(NamedTuple):
    """A sparse matrix stored as horizontal runs of nonzeros.

    Run k starts at entry ``(row[k], column[k])`` and holds ``values[start[k] : start[k + 1]]``.
    """

    values: Array
    row: IndexArray
    column: IndexArray
    start: IndexArray


class AffineMap(NamedTuple):
    """The map from x to ``offset + matrix @ x[:input_size]``."""

    matrix: RunLengthMatrix
    offset: Array
    input_size: int


def encode_run_lengths(matrix: Array | sparse.sparray) -> RunLengthMatrix:
    """Return the run-length encoding of a dense or sparse ``matrix``."""
    entries = sparse.coo_array(matrix)
    entries.sum_duplicates()
    row, column = entries.row.astype(int), entries.col.astype(int)
    start = np.flatnonzero((np.diff(row, prepend=-1) != 0) | (np.diff(column, prepend=-2) != 1))
    return RunLengthMatrix(entries.data, row[start], column[start], np.r_[start, len(row)])


def build_affine_map(matrix: Array | sparse.sparray, offset: Array | None = None) -> AffineMap:
    """Return the map from x to ``offset + matrix @ x``. The default ``offset`` is zero."""
    row_count, column_count = matrix.shape
    if offset is None:
        offset = np.zeros(row_count)
    elif offset.shape != (row_count,):
        raise ValueError(f"`offset` must have shape {(row_count,)}, got {offset.shape}.")
    return AffineMap(encode_run_lengths(matrix), offset, column_count)


@compile_kernel
def accumulate_matvec(matrix: RunLengthMatrix, x: Array, out: Array) -> Array:
    """Add ``matrix @ x`` to ``out``, and return ``out``."""
    for k in range(len(matrix.row)):
        start = matrix.start[k]
        length = matrix.start[k + 1] - start
        out[matrix.row[k]] += dot_slices(matrix.values, start, x, matrix.column[k], length)
    return out


@compile_kernel
def accumulate_vecmat(matrix: RunLengthMatrix, y: Array, out: Array) -> None:
    """Add ``y @ matrix`` to ``out``."""
    for k in range(len(matrix.row)):
        start = matrix.start[k]
        length = matrix.start[k + 1] - start
        add_scaled_slice(out, matrix.column[k], matrix.values, start, length, y[matrix.row[k]])
