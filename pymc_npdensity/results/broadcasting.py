"""Broadcast the points of a conditional query against its groups and covariates."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.regression.covariates import GROUP, encode_covariate, get_query_columns
from pymc_npdensity.regression.design import RegressionDesign
from pymc_npdensity.results.methods import to_labeled_points
from pymc_npdensity.results.pairing import align_with_draws

_RESERVED_NAMES = frozenset({"x", "q", "t", "chain", "draw", "atom", "ci_bound", "given"})
"""The dimensions that results may have, which a covariate's coordinate must not shadow."""


class _UnlabeledColumn(NamedTuple):
    """A covariate that was not passed as a DataArray: its encoded and its original values."""

    codes: Array
    labels: Array


def _can_broadcast(*shapes: tuple[int, ...]) -> bool:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def _label_array(values: Array, labels: Array, dim: str) -> xr.DataArray:
    if values.ndim == 1:
        return xr.DataArray(values, {dim: np.array(labels.tolist())}, dim)
    return xr.DataArray(values, dims=[f"{dim}_dim_{axis}" for axis in range(values.ndim)])


def _build_coordinates(
    design: RegressionDesign, labels: dict[int, xr.Variable], dims: tuple[Any, ...]
) -> dict[str, xr.Variable]:
    """Return a coordinate for each covariate in ``labels``, named after the covariate.

    A fit's only covariate is also named ``given``. A name in use gets the prefix ``given_``.
    """
    is_single = sum(not covariate.allows_new_level for covariate in design.covariates) == 1
    coordinates: dict[str, xr.Variable] = {}
    for index, values in labels.items():
        covariate = design.covariates[index]
        candidates = [] if covariate.name in _RESERVED_NAMES else [covariate.name]
        if is_single and not covariate.allows_new_level:
            candidates.append("given")
        names = [name for name in candidates if name not in dims or values.dims == (name,)]
        inferred = values.copy(data=np.array(values.values.tolist()).reshape(values.shape))
        coordinates |= dict.fromkeys(names or [f"given_{covariate.name}"], inferred)
    return coordinates


def merge_sizes(arrays: list[xr.DataArray]) -> dict[Any, int]:
    """Return the size of each dimension of ``arrays``."""
    sizes: dict[Any, int] = {}
    for array in arrays:
        for name, size in array.sizes.items():
            if sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"Two arguments share the dimension {name!r}, so they are paired along it, but "
                    f"their lengths are {sizes[name]} and {size}. Rename it in one to cross them."
                )
    return sizes


def _encode_columns(
    design: RegressionDesign, group: Any, given: Any, template: xr.DataArray | None
) -> tuple[dict[int, xr.DataArray], dict[int, _UnlabeledColumn], dict[int, xr.Variable]]:
    """Return the encoded DataArrays, the other columns, and the DataArrays' original values.

    Each is keyed by the index of the covariate.
    """
    labeled, unlabeled, row_labels = {}, {}, {}
    columns = get_query_columns(design, group, given)
    for index, (covariate, column) in enumerate(zip(design.covariates, columns, strict=True)):
        if column is None:
            levels = list(covariate.levels)
            column = xr.DataArray(np.array(covariate.levels, dtype=object), {GROUP: levels})
        argument_name = GROUP if covariate.allows_new_level else "given"
        column = align_with_draws(column, template, argument_name)
        dtype = object if covariate.levels or np.ndim(column) == 1 else None
        labels = np.array(column, dtype=dtype)
        codes = encode_covariate(covariate, labels.ravel()).reshape(labels.shape)
        if not isinstance(column, xr.DataArray):
            unlabeled[index] = _UnlabeledColumn(codes, labels)
            continue
        labeled[index] = column.copy(data=codes)
        if labels.ndim:
            row_labels[index] = xr.Variable(column.dims, labels)
    shapes = [column.codes.shape for column in unlabeled.values()]
    if 0 in unlabeled and design.covariates[0].allows_new_level and not _can_broadcast(*shapes):
        # Groups that do not match the covariates row by row are crossed with them.
        labeled[0] = _label_array(*unlabeled.pop(0), GROUP)
    return labeled, unlabeled, row_labels


def broadcast_query(
    design: RegressionDesign,
    x: Any,
    dim: str,
    group: Any,
    given: Any,
    template: xr.DataArray | None = None,
) -> tuple[xr.DataArray, Array]:
    """Return the points `x` in the shape of the result, and the encoded covariates of each point.

    Unlabeled arrays broadcast as in NumPy where they can, and are crossed where they cannot.
    Quantile levels (``dim="q"``) are always crossed with the rows. DataArrays broadcast by name,
    and are aligned with the draws in ``template``. With no ``group``, every group is crossed with
    the other arguments. Covariates that vary become coordinates.
    """
    labeled, unlabeled, row_labels = _encode_columns(design, group, given, template)
    points = align_with_draws(to_labeled_points(x, dim), template, dim)
    if unlabeled:
        shape = np.broadcast_shapes(*(column.codes.shape for column in unlabeled.values()))
        largest = max(unlabeled, key=lambda index: unlabeled[index].codes.size)
        name = GROUP if design.covariates[largest].allows_new_level else "given"
        labels = np.broadcast_to(unlabeled[largest].labels, shape)
        layout = _label_array(np.zeros(shape), labels, name)
        if dim != "q" and not isinstance(x, xr.DataArray) and _can_broadcast(shape, points.shape):
            shape = np.broadcast_shapes(shape, points.shape)
            if shape == points.shape:
                layout = points
            elif shape != layout.shape:
                layout = to_labeled_points(np.zeros(shape), dim)
            points = layout.copy(data=np.broadcast_to(points.values, shape))
        for index, (codes, labels) in unlabeled.items():
            labeled[index] = layout.copy(data=np.broadcast_to(codes, shape))
            if labels.ndim:
                row_labels[index] = xr.Variable(layout.dims, np.broadcast_to(labels, shape))
    # Labels may repeat, so the arrays are matched by position.
    arrays = [*(labeled[index] for index in sorted(labeled)), points]
    sizes = merge_sizes(arrays)
    coords: dict[Any, Any] = {
        name: coordinate.variable for array in arrays for name, coordinate in array.coords.items()
    }
    coords |= _build_coordinates(design, row_labels, tuple(sizes))
    *columns, values = (array.variable.set_dims(sizes).values for array in arrays)
    covariates = np.stack([column.ravel() for column in columns], axis=1)
    return xr.DataArray(values, coords, tuple(sizes)), covariates
