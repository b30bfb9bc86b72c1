"""Evaluate the standardized errors of a model block at its posterior draws."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import apply_function_over_dataset
from pymc.pytensorf import PointFunc, replace_vars_in_graphs

from pymc_npdensity.model_blocks.density_variable import DensityRV
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.posterior import DensityPosterior


def _get_observed_variable(post: DensityPosterior, model: Any) -> Any:
    """Return the observed `Density` variable of `model` that uses the density of `post`."""
    variable = model.named_vars.get(str(post.observed_name))
    if variable is not None and isinstance(variable.owner.op, DensityRV):
        return variable
    for name in model.named_vars:
        if f"{name}_unobserved" in model.named_vars:
            raise ValueError(
                f"{name!r} has missing values, which PyMC imputed. For this check, fit the "
                "model without those rows."
            )
    raise ValueError(f"This model has no observed `Density` that is drawn from {post.name!r}.")


def _evaluate_at_draws(expression: Any, model: Any, posterior: xr.Dataset) -> Array:
    """Return the value of a graph of `model`'s variables, with leading axes (chain, draw)."""
    variables = [v for v in (*model.free_RVs, *model.deterministics) if v.name in posterior]
    inputs = [variable.type(name=variable.name) for variable in variables]
    outputs = replace_vars_in_graphs([expression], dict(zip(variables, inputs, strict=True)))
    return apply_function_over_dataset(
        PointFunc(pm.compile(inputs, outputs, on_unused_input="ignore")),
        posterior[[variable.name for variable in variables]],
        output_var_names=["value"],
        coords={},
        dims={},
        progressbar=False,
    )["value"].values


def compute_standardized_errors(
    post: DensityPosterior, model: Any, template: xr.DataArray
) -> tuple[Array, Array]:
    """Return lower and upper bounds of (y - loc) / scale, each with shape (draw, row).

    The draws are those that the coordinates of `template` select. The bounds are equal unless a
    row is censored or rounded.
    """
    variable = _get_observed_variable(post, model)
    values = np.asarray(post.idata["observed_data"][variable.name])
    observations = variable.owner.op.config.observations
    if observations is not None and (
        observations.window is not None or observations.weights is not None
    ):
        raise ValueError("This check needs rows that are neither truncated nor weighted.")
    loc_and_scale = pt.stack(pt.broadcast_arrays(*variable.owner.inputs[-2:], values)[:2])
    posterior = post.idata["posterior"].to_dataset().sel(draw=template["draw"])
    draws = _evaluate_at_draws(loc_and_scale.reshape((2, -1)), model, posterior)
    loc, scale = np.moveaxis(draws.reshape(template.size, 2, -1), 1, 0)
    lower = upper = values.ravel()
    if observations is not None:
        intervals = observations.compute_intervals()
        lower, upper = intervals.lower[: values.size], intervals.upper[: values.size]
    return (lower - loc) / scale, (upper - loc) / scale
