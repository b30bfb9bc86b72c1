"""Split an evaluation into chunks that respect one memory budget."""

from pymc_npdensity.numerics.special import Array

MAX_CHUNK_VALUES = 6_000_000
"""The budget: the float64 values (48 MB) that one chunk may hold, temporaries included."""
EVALUATION_COPY_COUNT = 24
"""Arrays of the result's size that a distribution's `logcdf` or `quantile` allocates."""
REDUCTION_COPY_COUNT = 3
"""Arrays of the input's size that sorting or rounding already evaluated values allocates."""


def get_chunk_size(values_per_item: int, copy_count: int = EVALUATION_COPY_COUNT) -> int:
    """Return the number of items in a chunk, at least 1.

    Each item adds `values_per_item` values, usually one per draw, to each of `copy_count` arrays.
    """
    return max(MAX_CHUNK_VALUES // (max(values_per_item, 1) * copy_count), 1)


def split_into_chunks(
    items: Array, values_per_item: int, copy_count: int = EVALUATION_COPY_COUNT
) -> list[Array]:
    """Split `items` along axis 0 into chunks of `get_chunk_size`; no items give one empty chunk."""
    size = get_chunk_size(values_per_item, copy_count)
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]
