"""Pair an argument that has ``chain`` and ``draw`` dimensions with the draws of a posterior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array

_DRAW_DIMS = frozenset({"chain", "draw"})
_CHUNK_POINT_COUNT = 64
"""The points per call of `evaluate_paired`, whose cost is quadratic in the chunk size."""


def has_draw_dims(argument: Any) -> bool:
    """Return whether ``argument`` is a DataArray with a ``chain`` or ``draw`` dimension."""
    return isinstance(argument, xr.DataArray) and not _DRAW_DIMS.isdisjoint(argument.dims)


def align_with_draws(argument: Any, template: xr.DataArray | None, name: str) -> Any:
    """Return ``argument`` with the leading dimensions and labels of ``template``.

    Draws are matched by label, or by position if ``argument`` has no labels. An argument with only
    one of ``chain`` and ``draw`` is broadcast along the other; one with neither is not broadcast.
    """
    if not isinstance(argument, xr.DataArray) or not has_draw_dims(template):
        return argument
    assert template is not None
    for dim in argument.dims:
        # `arviz.extract` stacks the draws into one dimension.
        if dim in argument.indexes and set(argument.indexes[dim].names) == _DRAW_DIMS:
            argument = argument.unstack([dim])
    argument = argument.drop_vars(_DRAW_DIMS.difference(argument.dims), errors="ignore")
    if not has_draw_dims(argument):
        return argument
    for dim, size in template.sizes.items():
        if dim not in argument.dims:
            argument = argument.expand_dims({dim: size})
        elif dim in argument.indexes and template.get_index(dim).isin(argument.indexes[dim]).all():
            argument = argument.sel({dim: template[dim].values})
        elif dim in argument.indexes or argument.sizes[dim] != size:
            raise ValueError(
                f"`{name}` has a {dim!r} dimension, so it is paired with the draws, but "
                f"its {argument.sizes[dim]:,} labels do not include all {size:,} of the "
                "posterior's. Rename the dimension to evaluate every draw at every value."
            )
    return argument.transpose(*template.dims, ...).assign_coords(template.coords)


def get_draw_indices(layout: xr.DataArray, template: xr.DataArray) -> Array:
    """Return the flat index of the draw that each element of an aligned ``layout`` belongs to."""
    indices = xr.Variable(template.dims, np.arange(template.size).reshape(template.shape))
    return indices.set_dims(dict(layout.sizes)).values.ravel()


def evaluate_paired(function: Callable[[Array, Array], Array], points: Array) -> Array:
    """Evaluate draw ``i`` at ``points[i]``, with a function that crosses draws and points.

    ``function(draw_indices, chunk)`` returns values by draw and point. It is called on small chunks
    of draws, so the cost is linear in their number.
    """
    draw_count, point_count = points.shape[:2]
    chunk_size = max(_CHUNK_POINT_COUNT // max(point_count, 1), 1)
    results = []
    for indices in np.split(np.arange(draw_count), range(chunk_size, draw_count, chunk_size)):
        size = len(indices)
        crossed = function(indices, points[indices].reshape(size * point_count, *points.shape[2:]))
        results.append(np.einsum("iik->ik", crossed.reshape(size, size, point_count)))
    return np.concatenate(results)
