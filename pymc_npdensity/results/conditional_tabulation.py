"""Tabulate a conditional density at single rows of covariates, as univariate results."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.broadcasting import merge_sizes
from pymc_npdensity.results.covariate_rows import broadcast_rows
from pymc_npdensity.results.pairing import has_draw_dims
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.tabulation import tabulate_posterior

if TYPE_CHECKING:
    from pymc_npdensity.results.conditional import ConditionalPosterior

_KNOT_COUNT = 750


def tabulate_row(post: ConditionalPosterior, row: Array) -> DensityPosterior:
    """Return the density at the encoded covariates `row`.

    If all covariates are categorical, the result also has the observations with those covariates.
    """
    evaluator, spec = post.evaluator, post.regression_spec

    def compute_logpdf(y: Array) -> Array:
        return evaluator.apply_function(
            lambda distribution, rows: distribution.density.logpdf(y[rows]),
            np.tile(row, (len(y), 1)),
        )

    masses = evaluator.compute_atom_masses(row[None])[..., 0].T if spec.atoms else None
    indices, observations = np.flatnonzero((post.fitted_covariates == row).all(axis=1)), None
    if post.observations is not None and len(indices) and not spec.design.continuous_indices:
        observations = post.observations.select_rows(indices)
    grid = evaluator.build_grid(row, _KNOT_COUNT)
    return tabulate_posterior(
        post, post.template, grid, compute_logpdf, post.label, spec.atoms, masses, observations
    )


def map_tabulated_rows(
    post: ConditionalPosterior,
    function: Callable[..., xr.DataArray],
    group: Any,
    given: Any,
    *args: Any,
) -> xr.DataArray:
    """Return ``function(tabulate_row(post, row), *args)`` for each row of `group` and `given`.

    DataArrays in ``args`` are paired with the rows along the dimensions that they share.
    """
    layout, covariates = broadcast_rows(post, group, given)
    if has_draw_dims(layout):
        raise ValueError(
            "This method tabulates the density at each row, so `group` and `given` cannot have "
            "a `chain` or `draw` dimension. `draws.ppf`, `draws.cdf` and `draws.rvs` can."
        )

    def select_row(argument: Any, index: tuple[int, ...]) -> Any:
        if not isinstance(argument, xr.DataArray):
            return argument
        merge_sizes([layout, argument])
        indexers = dict(zip(layout.dims, index, strict=True))
        return argument.isel(indexers, drop=True, missing_dims="ignore")

    results = [
        function(tabulate_row(post, row), *(select_row(argument, index) for argument in args))
        for index, row in zip(np.ndindex(layout.shape), covariates, strict=True)
    ]
    values = np.reshape(results, layout.shape + results[0].shape)
    coords = {**results[0].coords, **layout.coords}
    return xr.DataArray(values, coords, layout.dims + results[0].dims, results[0].name)
