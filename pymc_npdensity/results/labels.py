"""Attach dimensions and coordinates to arrays of draws.

A *template* is a DataArray with dims ``chain, draw`` that carries the coordinates of a trace. Its
values are not used.
"""

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array

SAMPLE_DIMS = ("chain", "draw")


def label_draws(values: Array, template: xr.DataArray, name: str) -> xr.DataArray:
    """Return `values`, one per draw, with the dims and coordinates of `template`."""
    return template.copy(data=values.reshape(template.shape)).rename(name)


def prepend_dims(
    values: Array, leading: xr.DataArray, trailing: xr.DataArray, name: str | None = None
) -> xr.DataArray:
    """Return `values` with the dims and coordinates of `leading`, then those of `trailing`."""
    return xr.DataArray(
        values.reshape(leading.shape + trailing.shape),
        {**leading.coords, **trailing.coords},
        leading.dims + trailing.dims,
        name,
    )


def to_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    """Return the `size` argument of ``rvs`` as a shape."""
    return tuple(np.atleast_1d(size).astype(int))


def get_rvs_dims(shape: tuple[int, ...]) -> list[str]:
    """Return the dimension names of a random sample of this `shape`."""
    return [f"rvs_dim_{axis}" for axis in range(len(shape))]


def format_draws_repr(template: xr.DataArray, method_names: str) -> str:
    """Return the text that the ``draws`` attribute of a result prints."""
    chain_count, draw_count = template.shape
    return f"{chain_count} x {draw_count:,} drawn densities, with methods such as {method_names}"
