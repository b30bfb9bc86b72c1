"""Pack lines and filled areas into the DataArrays that ArviZ's visuals read."""

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array

MAX_SCATTER_POINTS = 4000


def build_line(x: Array, y: Array) -> xr.DataArray:
    """Return points for ``line_xy`` or ``scatter_xy``."""
    return xr.DataArray([x, y], {"plot_axis": ["x", "y"]}, ("plot_axis", "point"))


def build_multiline(x: Array, y: Array) -> xr.DataArray:
    """Return the rows of `x` and `y`, which broadcast, as one line with NaN between the rows."""
    x, y = (
        np.pad(values.astype(float), ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        for values in np.broadcast_arrays(x, y)
    )
    return build_line(x, y)


def build_area(x: Array, lower: Array, upper: Array) -> xr.DataArray:
    """Return the area between two curves, for ``fill_between_y``."""
    coords = {"kwarg": ["x", "y_bottom", "y_top"]}
    return xr.DataArray([x, lower, upper], coords, ("kwarg", "point"))


def get_scatter_stride(point_count: int) -> int:
    """Return the smallest stride that leaves at most `MAX_SCATTER_POINTS` points."""
    return -(-point_count // MAX_SCATTER_POINTS)
