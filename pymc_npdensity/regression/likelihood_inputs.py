"""Assembly of the constants that the compiled regression likelihood reads."""

import numpy as np

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.grid_tables import build_grid_tables
from pymc_npdensity.kernels.regression_likelihood import RegressionInputs
from pymc_npdensity.kernels.run_length import encode_run_lengths
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.regression.transformed_data import TransformedRegressionData

_MAX_NARROW_WIDTH = 2.0
"""The width, in cells, below which the tilt cannot distinguish an interval from its midpoint."""


def find_narrow_intervals(
    data: TransformedRegressionData, grid: Grid, pivot: float, location_scale: Array
) -> Array:
    """Return a mask of the rows whose interval may be replaced by its midpoint.

    ``location_scale`` estimates the location and the log scale of each design point.
    """
    assert isinstance(grid.base, JohnsonLogisticBase)
    rows = data.rows
    loc, log_scale = location_scale[:, rows.point]
    midpoint, inverse_scale = rows.lower / 2 + rows.upper / 2, np.exp(-log_scale)
    cell = grid.knots[2:-2].searchsorted(pivot + (midpoint - loc) * inverse_scale) + 1
    width = (rows.upper - rows.lower) * inverse_scale
    is_narrow = width < _MAX_NARROW_WIDTH * np.minimum(
        np.diff(grid.knots)[cell], grid.base.scale / 40
    )
    return is_narrow & (width > 0) & (rows.weight > 0) & (rows.atom_start == rows.atom_stop)


def build_regression_inputs(
    data: TransformedRegressionData,
    grid: Grid,
    pivot: float,
    shapes: Array,
    location_scale: Array | None = None,
) -> RegressionInputs:
    """Return the ``regression`` section of a kernel buffer.

    If ``location_scale`` is passed, narrow intervals are replaced by their midpoints.
    """
    rows, design = data.rows, data.data.design
    if location_scale is not None:
        is_narrow = find_narrow_intervals(data, grid, pivot, location_scale)
        midpoint = rows.lower / 2 + rows.upper / 2
        rows = rows._replace(
            lower=np.where(is_narrow, midpoint, rows.lower),
            upper=np.where(is_narrow, midpoint, rows.upper),
        )
    corner_node, corner_weight = design.get_interpolation_nodes(data.points)
    node_count, feature_count = design.node_features.shape
    return RegressionInputs(
        tables=build_grid_tables(grid),
        rows=rows,
        pivot=pivot,
        shapes=shapes,
        corner_node=corner_node.T,
        corner_weight=corner_weight.T,
        point_features=encode_run_lengths(design.compute_features(data.points)),
        node_features=encode_run_lengths(design.node_features),
        point_count=len(data.points),
        node_count=node_count,
        feature_count=feature_count,
        atom_count=len(data.data.observations.atoms),
    )
