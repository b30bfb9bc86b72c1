"""Rebuild a prior for the rows that it describes: residuals, or latent values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.model_blocks.prior_validation import PilotState
from pymc_npdensity.model_blocks.residual_pilot import (
    MAX_PARAMETER_COUNT,
    MIN_ROW_COUNT,
    find_intercepts,
    fit_residual_pilot,
)
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import validate_rows
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.priors.deferred_prior import PriorBinding
from pymc_npdensity.pymc_backend.graph_utils import get_data_value, try_constant_fold

_MIN_ROWS_PER_PARAMETER = 10
"""With fewer, the user's residuals are as good as those of a point estimate."""


def rebuild_prior_for_residuals(
    binding: PriorBinding, observations: Observations | None, observed: Any, loc: Any, scale: Any
) -> PilotState | None:
    """Rebuild the prior for the residuals of a pilot fit of `loc` and `scale`.

    `observations` are the parsed rows of `observed`, or None if those are exact or missing.
    Returns None if the model has no pilot fit.
    """
    context = binding.prior.context
    if binding.prior.grid.is_piecewise_constant or context.atoms:
        return None
    if np.isfinite(context.domain.support).any():
        return None
    values = get_data_value(observed)
    shape, row_indices = np.shape(values), np.arange(np.size(values))
    if observations is None:
        observations, is_present, _ = validate_rows(np.ravel(values), name="observed")
        row_indices = row_indices[is_present]
    row_count = observations.counts.sum()
    if row_count < MIN_ROW_COUNT:
        return None
    rows = slice(None) if len(row_indices) == np.size(values) else row_indices
    row_loc, row_scale = (
        pt.broadcast_to(pt.as_tensor(parameter).astype("float64"), shape).ravel()[rows]
        for parameter in (loc, scale)
    )
    pilot = fit_residual_pilot(observations, row_loc, row_scale, row_indices)
    if pilot is None:
        is_data_free = context.observations is None and context.base is None
        if is_data_free and try_constant_fold(scale) is not None:
            raise ValueError(
                f"`loc` has discrete parameters, or more than {MAX_PARAMETER_COUNT}, so the scale "
                "of the errors cannot be estimated. Give the prior approximate residuals as `data`."
            )
        return None
    is_pilot_precise = _MIN_ROWS_PER_PARAMETER * pilot.parameter_count <= row_count
    constraints = pilot.constraints if is_pilot_precise else ()
    if (is_pilot_precise or context.observations is None) and not binding.try_rebuild(
        "the residuals of `loc` and `scale`", {"data": pilot.residuals}, constraints=constraints
    ):
        return None
    return PilotState(
        pilot, observations, shape, constraints if binding.prior.is_constrained else ()
    )


def rebuild_prior_for_latent_values(
    binding: PriorBinding, loc: Any, scale: Any, is_vector: bool
) -> None:
    """Rebuild the prior for latent values, of which its `data` are noisy estimates.

    Noisy values cannot identify fine structure, and a density that could have it would sometimes
    concentrate them in a spike, where NUTS stalls. Nor do `data` determine their location and
    scale, which become parameters unless `loc`, `scale` or `center` already identifies them.
    """
    context, data = binding.prior.context, binding.arguments.get("data")
    if context.observations is None:
        return
    changes: dict[str, Any] = (
        {"data": replace(data, atoms=[])} if isinstance(data, Recorded) else {"atoms": []}
    )
    learned, constraints = None, tuple[str, ...]()
    if is_vector and context.base is None and not context.domain.is_circular:
        identified = find_intercepts(
            *(pt.as_tensor(parameter).astype("float64") for parameter in (loc, scale))
        )
        identified += ("loc",) * (context.center is not None)
        learned = tuple(name for name in ("loc", "scale") if name not in identified)
        if np.isinf(context.domain.support).all():
            constraints = ("loc", "scale")
    binding.try_rebuild(
        "latent values", changes, constraints=constraints, is_latent=True, learned=learned
    )
