"""Write the groups of a trace that ArviZ's LOO, predictive checks and sensitivity tools read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.io.spec import (
    LINK,
    LOG_PRIOR,
    ObservedVariableSpec,
    build_metadata_variable,
    iterate_metadata,
)
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.labels import prepend_dims
from pymc_npdensity.results.scoring import LooScorer
from pymc_npdensity.stats.resampling import count_observations, resample_rows

MAX_POINTWISE_VALUES = 250_000_000
"""The largest number of draws times observations for which the groups are written."""

type ChunkFunction = Callable[[MixedDistribution, Array], Array]
"""Maps the distribution of a chunk of rows, and their positions, to an array (2, draw, row)."""
type RowMapper = Callable[[ChunkFunction, Array], Array]
"""Applies a `ChunkFunction` to the fitted rows with the specified indices, chunk by chunk."""


def add_arviz_groups(
    post: BasePosterior, scorer: LooScorer, map_rows: RowMapper, random_seed: Any
) -> xr.DataTree:
    """Add the groups to `post.idata` and return it: see :meth:`DensityPosterior.add_groups`."""
    variables = scorer.observations_by_name
    if not variables or post.group != "posterior":
        raise ValueError(
            "`add_groups` needs the posterior of an observed `Density` with no `loc` or "
            "`scale`. Call `pm.compute_log_likelihood(idata)` in the model."
        )
    _check_size(sum(map(count_observations, variables.values())), post.template.size)
    rng = np.random.default_rng(random_seed)
    for name, observations in variables.items():
        offsets = scorer.scores_by_name[name].offsets
        _add_observed_variable(post, name, observations, offsets, map_rows, rng)
    _add_variable(post.idata, "log_prior", post.reader.read_variable(LOG_PRIOR).rename(post.name))
    return post.idata


def _check_size(observation_count: int, draw_count: int) -> None:
    """Raise `ValueError` for groups that would not fit in memory."""
    if draw_count * observation_count > MAX_POINTWISE_VALUES:
        raise ValueError(
            f"{observation_count:,} observations x {draw_count:,} draws is more than "
            f"{MAX_POINTWISE_VALUES:,} values. "
            "Use `loo()`, which needs no groups and whose result `az.compare` takes."
        )


def _add_observed_variable(
    post: BasePosterior,
    name: str,
    observations: Observations,
    offsets: Array,
    map_rows: RowMapper,
    rng: np.random.Generator,
) -> None:
    """Add the log-likelihood, shifted by `offsets`, and the replicates of the variable `name`."""
    idata, indices = post.idata, resample_rows(observations)
    unweighted = observations.select_rows(indices)

    def evaluate_chunk(distribution: MixedDistribution, positions: Array) -> Array:
        chunk = observations.select_rows(indices[positions])
        log_likelihood = compute_pointwise_logp(distribution, chunk)
        uniform = rng.random(log_likelihood.shape)
        return np.array(
            [log_likelihood, chunk.model.sample_true_values(distribution, chunk, uniform)]
        )

    log_likelihood, replicates = map_rows(evaluate_chunk, indices)
    # A constant changes neither PSIS weights nor power scaling, only the row's elpd.
    log_likelihood += offsets[indices]
    values_by_group = {
        "log_likelihood": log_likelihood,
        "posterior_predictive": unweighted.model.simulate(replicates, unweighted, rng),
    }
    if (unweighted.lower < unweighted.upper).any():
        values_by_group["predictions"] = replicates

    if observations.weights is not None:
        _expand_observed_data(idata, name, observations, indices)
    _add_observation_constant(idata, name, "_loo_offset", offsets[indices])
    if np.isinf(unweighted.upper).any():
        # ArviZ's Kaplan-Meier estimator reads the event indicator under the variable's name.
        _add_observation_constant(idata, name, "", np.isfinite(unweighted.upper).astype(np.int8))
    observed = idata["observed_data"].to_dataset()[name]
    for group, values in values_by_group.items():
        _add_variable(idata, group, prepend_dims(values, post.template, observed, name))


def _add_variable(idata: xr.DataTree, group: str, variable: xr.DataArray) -> None:
    """Add `variable` to `group`, replacing any variable of the same name."""
    existing = idata[group].to_dataset() if group in idata.children else xr.Dataset()
    if variable.name in existing:
        old_dims = set(existing[variable.name].dims)
        existing = existing.drop_vars([variable.name])
        used_dims = {dim for other in existing.data_vars.values() for dim in other.dims}
        existing = existing.drop_dims((old_dims - used_dims) & set(existing.dims))
    idata[group] = existing.assign({variable.name: variable})


def _add_observation_constant(idata: xr.DataTree, name: str, suffix: str, values: Array) -> None:
    """Store one constant for each observation of the variable `name`, as `name + suffix`."""
    constant = xr.DataArray(values, dims=f"{name}_observation", name=name + suffix)
    _add_variable(idata, "constant_data", constant)


def _expand_observed_data(
    idata: xr.DataTree, name: str, observations: Observations, indices: Array
) -> None:
    """Replace the weighted rows of the observed variable `name` by the rows at `indices`.

    The weighted rows move to `constant_data`, from which the fit is read as before.
    """
    spec = ObservedVariableSpec.from_json(dict(iterate_metadata(idata, LINK))[name])
    if "lower" not in spec.columns:
        dims = idata["constant_data"][f"{name}_weights"].dims
        for column in ("lower", "upper"):
            values = xr.DataArray(observations.values.copy(), dims=dims, name=f"{name}_{column}")
            _add_variable(idata, "constant_data", values)
        spec = replace(spec, columns=("lower", "upper", *spec.columns))
        _add_variable(idata, "constant_data", build_metadata_variable(name + LINK, spec.to_json()))
    coords = {f"{name}_dim_0": np.arange(len(indices))}
    expanded = xr.DataArray(observations.values[indices], coords, name=name)
    _add_variable(idata, "observed_data", expanded)
    _add_observation_constant(idata, name, "_row", indices)
