"""Conditional densities in a model block: groups, covariates and lags."""

from dataclasses import replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import Assert

from pymc_npdensity.io.spec import EFFECTS, SIZES, TERM
from pymc_npdensity.model_blocks.density_inputs import (
    DensityOpConfig,
    DensityOpInputs,
    check_not_baseline,
)
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.model import ModeledSample
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.priors.deferred_prior import PriorBinding
from pymc_npdensity.priors.prior_variable import PriorRV, build_normalized_tilt, get_prior
from pymc_npdensity.pymc_backend.graph_utils import (
    get_data_value,
    is_data_unchanged,
    try_constant_fold,
)
from pymc_npdensity.pymc_backend.registry import store_by_suffix
from pymc_npdensity.regression.covariates import parse_regression_data
from pymc_npdensity.regression.description import describe_regression
from pymc_npdensity.regression.initialization import (
    RegressionInitialization,
    initialize_regression,
    validate_regression_prior,
)


def add_regression_effects(
    name: str, f: Tensor, initialization: RegressionInitialization
) -> DensityOpInputs:
    """Add the location, scale and shape effects of the baseline `f`, whose local name is `name`."""
    model, prior, effects_prior = pm.modelcontext(None), get_prior(f), initialization.effects_prior
    description = describe_regression(initialization, prior.grid)
    f.tag.is_regression_baseline = True
    parameters = model.register_rv(PriorRV.build(effects_prior), f"{name}_variation")
    effects = effects_prior.compute_effects(parameters)
    pm.Deterministic(name + EFFECTS, effects.reshape(effects_prior.offset.shape))
    term_dim = model.name_for(name) + TERM
    model.add_coord(term_dim, description.term_names)
    log_scales = effects_prior.compute_log_scales(parameters[len(effects_prior.term_indices) :])
    pm.Deterministic(name + SIZES, pt.exp(log_scales), dims=term_dim)
    store_by_suffix(name, description.constants, description.metadata)
    config = DensityOpConfig(
        prior.build_spec(),
        f.name,
        regression_spec=description.spec,
        transformed_data=initialization.pilot.transformed_data,
    )
    return DensityOpInputs(config, build_normalized_tilt(f), effects)


def _assert_data_unchanged(value: Tensor, *inputs: Any) -> Tensor:
    """Return `value` with a run-time assertion that no `pm.Data` in `inputs` has been changed."""
    for data in inputs:
        if isinstance(data, pt.TensorVariable) and try_constant_fold(data) is None:
            value = Assert(
                f"`{data.name}` was changed, but `Density` keeps the groups and covariates that it "
                "was built with. For new rows, use `npd.posterior(idata).rvs(group=, given=)`."
            )(value, is_data_unchanged(data))
    return value


def build_conditional_inputs(
    binding: PriorBinding,
    observed: Any,
    group: Any,
    given: Any,
    lags: Any,
    *,
    is_untransformed: bool,
    has_fixed_size: bool,
) -> tuple[DensityOpInputs, Observations | None]:
    """Rebuild the prior for the standardized rows, and add the effects to its model.

    Also returns the observed rows, if there is no `loc` or `scale`.
    """
    context, arguments = binding.prior.context, binding.arguments
    check_not_baseline(binding.variable)
    validate_regression_prior(
        binding.declaration.prior_class, context.base, arguments.get("period"), context.center
    )
    if dependents := binding.find_dependents():
        raise ValueError(
            "With `group`, `given` or `lags`, `f` must serve this one `Density` alone, but "
            f"{dependents[0]!r} depends on it."
        )
    is_response_observed = is_untransformed and observed is not None
    response = observed if is_response_observed else arguments.get("data")
    if response is None:
        raise ValueError(
            "With `group`, `given` or `lags`, a `Density` that is latent, or has a `loc` or "
            "`scale`, needs an estimate of (y - loc) / scale for each row as the prior's `data`."
        )
    if isinstance(response, ModeledSample):
        response = Recorded(response)
    if not isinstance(response, Recorded):
        response = Recorded(
            get_data_value(response),
            resolution="auto" if is_response_observed else 0,
            atoms=arguments.get("atoms", "auto") if is_response_observed else [],
        )
    data = parse_regression_data(
        response,
        context.domain.support,
        get_data_value(group),
        get_data_value(given),
        lags,
        "observed" if is_response_observed else "data",
        "group",
    )
    if not data.row_mask.all() and (has_fixed_size or not is_response_observed):
        raise ValueError(
            f"Row {data.row_mask.argmin()} has a missing value or no lags yet, but with `loc`, "
            "`scale` or `dims` no row can be left out. Remove such rows first."
        )
    initialization = initialize_regression(data)
    binding.try_rebuild("the standardized rows", {"data": initialization.residuals})
    with binding.model:
        inputs = add_regression_effects(
            binding.declaration.name, binding.register_variable(), initialization
        )
    effects = _assert_data_unchanged(
        inputs.auxiliary, group, given, observed if is_response_observed else None
    )
    observations = initialization.data.observations if is_response_observed else None
    return replace(inputs, auxiliary=effects), observations
