"""Argument validation and result construction for the functions of ``npd.theory``."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.inference.smc.annealing import ISLAND_COUNT
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import track_progress
from pymc_npdensity.results.methods import to_labeled_points
from pymc_npdensity.validation import validate_integer

MAX_SAMPLE_SIZE = 10_000_000


def track_items[T](items: Iterable[T], description: str, progressbar: bool) -> Iterable[T]:
    """Iterate over ``items`` with a progress bar of known length."""
    return track_progress(list(items), description, progressbar)


def validate_radii(eps: Any) -> xr.DataArray:
    """Return ``eps`` as a labeled array of non-negative radii."""
    radii = to_labeled_points(eps, "eps")
    if not (radii.size and (radii >= 0).all()):
        raise ValueError(f"`eps` must be one or more non-negative radii, got {eps!r}.")
    return radii


def validate_sample_sizes(
    n: Any, name: str = "n", max_value: int = MAX_SAMPLE_SIZE
) -> xr.DataArray:
    """Return one positive integer, or a list of them, as an array indexed by its values."""
    values = np.asarray(n)
    is_integral = (
        values.dtype.kind == "f" and (np.abs(values) < 1e15).all() and not (values % 1).any()
    )
    values = values.astype(int) if is_integral else values
    if values.ndim > 1 or not values.size:
        raise ValueError(f"`{name}` must be an integer or a list of integers, got {n!r}.")
    for value in values.ravel().tolist():
        validate_integer(value, name, 1, max_value)
    return xr.DataArray(values, {name: values}, [name] * values.ndim)


def validate_particle_count(particles: Any) -> int:
    """Return ``particles`` rounded up to a multiple of ``ISLAND_COUNT``."""
    count = validate_integer(particles, "particles", 8 * ISLAND_COUNT, 65_536)
    return math.ceil(count / ISLAND_COUNT) * ISLAND_COUNT


def build_labeled_dataset(template: xr.DataArray, **values: Any) -> xr.Dataset:
    """Return a dataset of ``values``, each with the shape and coordinates of ``template``."""
    return xr.Dataset(
        {
            key: template.copy(data=np.reshape(array, template.shape))
            for key, array in values.items()
        }
    )


def build_mass_dataset(
    template: xr.DataArray, log_mass: Array, log_error: Array, detection_limit: Any = 0.0
) -> xr.Dataset:
    """Return probabilities and their standard errors, on the linear and the log scale.

    The error of a probability that was estimated as zero is ``detection_limit``.
    """
    mass = np.exp(np.minimum(log_mass, 0))
    return build_labeled_dataset(
        template,
        mass=mass,
        error=np.where(np.isneginf(log_mass), detection_limit, mass * log_error),
        log_mass=np.minimum(log_mass, 0),
        log_error=log_error,
    )
