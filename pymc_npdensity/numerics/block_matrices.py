"""Assembly of block matrices."""

from collections.abc import Sequence

import numpy as np

from pymc_npdensity.numerics.special import Array


def build_block_diagonal(blocks: Sequence[Array]) -> Array:
    """Return ``scipy.linalg.block_diag(*blocks)``, whose overhead is a tenth of a small fit."""
    corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0)
    matrix = np.zeros(corners[-1])
    for block, (row, column) in zip(blocks, corners, strict=False):
        matrix[row : row + len(block), column : column + block.shape[1]] = block
    return matrix
