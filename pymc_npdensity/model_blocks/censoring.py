"""Build a prior for the rows of an observed `pm.Censored` or `pm.Truncated` of a `Density`.

A prior that takes censored or truncated rows for a complete sample has almost no mass beyond them.
So it is rebuilt as if its `data` were the equivalent `Recorded`, and the trace stores those rows
for the reader, which adds the uncertainty beyond them. The likelihood remains PyMC's.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import graph_inputs

from pymc_npdensity.model_blocks.density_inputs import build_density_inputs
from pymc_npdensity.model_blocks.density_variable import DensityRV
from pymc_npdensity.model_blocks.observed import store_observed_spec
from pymc_npdensity.model_blocks.prior_rebuild import rebuild_prior_for_residuals
from pymc_npdensity.model_blocks.prior_validation import PilotState, build_validator
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.rounding import Rounding
from pymc_npdensity.priors.deferred_prior import PriorBinding, resolve_binding
from pymc_npdensity.pymc_backend.graph_utils import is_random, try_evaluate_data
from pymc_npdensity.validation import warn_user


@dataclass(frozen=True, eq=False)
class _BoundedDensity:
    """A `Density` that is truncated and then censored. A missing pair of bounds is empty."""

    op: DensityRV
    size: Tensor
    loc: Tensor
    scale: Tensor
    truncation_bounds: tuple[Tensor, ...]
    censoring_bounds: tuple[Tensor, ...]

    @classmethod
    def parse_variable(cls, rv: Tensor) -> _BoundedDensity | None:
        """Return the parts of `rv`, or None if it is not a censored or truncated `Density`."""
        censoring_bounds = truncation_bounds = tuple[Tensor, ...]()
        if rv.owner and isinstance(rv.owner.op, pm.Censored):
            rv, censoring_bounds = rv.owner.inputs[0], tuple(rv.owner.inputs[1:])
        if rv.owner is None:
            return None
        op, inputs = rv.owner.op, rv.owner.inputs
        if isinstance(op, pm.Truncated):
            op, truncation_bounds = op.base_rv_op, tuple(inputs[-2:])
        if not (isinstance(op, DensityRV) and (censoring_bounds or truncation_bounds)):
            return None
        _, size, _, _, loc, scale = inputs[:6]
        return cls(op, size, loc, scale, truncation_bounds, censoring_bounds)

    def build_variable(self, name: str, f: Tensor, pilot_state: PilotState | None) -> Tensor:
        """Return the same variable for the prior variable `f` as it is now built."""
        inputs = build_density_inputs(f)
        config = replace(
            inputs.config,
            is_untransformed=self.op.config.is_untransformed,
            validator=None if pilot_state is None else build_validator(name, f, pilot_state),
        )
        parameters = inputs.tilt, inputs.auxiliary, self.loc, self.scale
        rv = DensityRV.build(config, *parameters, size=self.size)
        if self.truncation_bounds:
            rv = pm.Truncated.dist(rv, *self.truncation_bounds, size=self.size)
        if self.censoring_bounds:
            rv = pm.Censored.dist(rv, *self.censoring_bounds, size=self.size)
        return rv


def _parse_rows(
    density: _BoundedDensity,
    values: Array,
    binding: PriorBinding,
    domain: Domain,
    loc: Any,
    scale: Any,
) -> Observations | None:
    """Return the rows of (values - loc) / scale, or None if no known bound restricts them."""
    bounds = [
        try_evaluate_data(bound)
        for pair in (density.censoring_bounds, density.truncation_bounds)
        for bound in pair or (pt.constant(-np.inf), pt.constant(np.inf))
    ]
    if any(bound is None for bound in bounds):
        return None
    values, lower_limit, upper_limit, window_lower, window_upper = (
        array.ravel()
        for array in np.broadcast_arrays(*((array - loc) / scale for array in (values, *bounds)))
    )
    is_left_censored = (values == lower_limit) & (values > domain.lower)
    is_right_censored = (values == upper_limit) & (values < domain.upper)
    is_truncated = (window_lower > domain.lower).any() or (window_upper < domain.upper).any()
    if not (is_truncated or is_left_censored.any() or is_right_censored.any()):
        return None
    prior_data = binding.arguments.get("data")
    if not isinstance(prior_data, Recorded):
        prior_data = Recorded(atoms=binding.arguments.get("atoms", "auto"))
    is_untransformed = density.op.config.is_untransformed
    recorded = Recorded(
        interval=(
            np.where(is_left_censored, -np.inf, values),
            np.where(is_right_censored, np.inf, values),
        ),
        truncation=(window_lower, window_upper) if is_truncated else None,
        resolution=prior_data.resolution if is_untransformed else 0,
        atoms=prior_data.atoms if is_untransformed else [],
    )
    return recorded.parse(domain.support, None, "observed")


def _is_incomplete(observations: Observations | None) -> bool:
    """Return whether `observations` are censored or truncated."""
    return observations is not None and (
        observations.window is not None or observations.censored_range != (None, None)
    )


def _is_constant(graphs: list[Any]) -> bool:
    """Return whether `pm.set_data` cannot change any of `graphs`."""
    inputs = graph_inputs([graph for graph in graphs if isinstance(graph, pt.TensorVariable)])
    return not any(isinstance(variable, SharedVariable) for variable in inputs)


def _adapt_to_known_loc(
    binding: PriorBinding, density: _BoundedDensity, name: str, values: Array, observed: Any
) -> None:
    """Rebuild the prior for the standardized rows, and store them if the reader can use them."""
    config = density.op.config
    loc, scale = try_evaluate_data(density.loc), try_evaluate_data(density.scale)
    if (rows := _parse_rows(density, values, binding, config.domain, loc, scale)) is None:
        return
    prior_data = binding.prior.context.observations
    if not (binding.is_final or prior_data is None or _is_incomplete(prior_data)):
        binding.try_rebuild(f"the censored or truncated rows of {name!r}", {"data": rows})
    binding.is_final = True
    is_constant = _is_constant([observed, *density.censoring_bounds, *density.truncation_bounds])
    if config.is_untransformed and is_constant and values.shape == rows.values.shape:
        # PyMC's likelihood takes the uncensored values as exact.
        store_observed_spec(name, binding.variable.name, replace(rows, rounding=Rounding()), True)


def _adapt_to_learned_loc(
    binding: PriorBinding, density: _BoundedDensity, name: str, values: Array
) -> PilotState | None:
    """Rebuild the prior for the residuals, unless its `data` already describe the censoring."""
    prior_data, pilot_state = binding.prior.context.observations, None
    if binding.is_final or _is_incomplete(prior_data):
        return None
    if (rows := _parse_rows(density, values, binding, Domain(), 0.0, 1.0)) is None:
        return None
    if rows.values.size == values.size:
        pilot_state = rebuild_prior_for_residuals(binding, rows, values, density.loc, density.scale)
    binding.is_final = True
    if prior_data is not None and not _is_incomplete(binding.prior.context.observations):
        warn_user(
            f"{name!r} is censored or truncated, but the `data` of the prior "
            f"{binding.variable.name!r} are not, so the tails beyond them will be too light. "
            "Give estimates of (y - loc) / scale as `data=npd.Recorded(...)`."
        )
    return pilot_state


def adapt_prior_to_bounds(rv: Tensor, name: str, observed: Any) -> Tensor:
    """Return the variable to register for `rv`, after adapting its prior if it has bounds."""
    density = _BoundedDensity.parse_variable(rv)
    if density is None or density.op.config.domain.is_circular:
        return rv
    prior_name = density.op.config.prior_name
    binding = resolve_binding(pm.modelcontext(None).root.named_vars.get(prior_name))
    if binding is None:
        return rv
    if isinstance(observed, pt.TensorVariable):
        values = try_evaluate_data(observed)
    else:
        values = np.ma.filled(np.ma.asarray(observed, dtype=float), np.nan)
    pilot_state = None
    if values is not None and (is_random(density.loc) or is_random(density.scale)):
        pilot_state = _adapt_to_learned_loc(binding, density, name, values)
    elif values is not None:
        _adapt_to_known_loc(binding, density, name, values, observed)
    if pilot_state is None and binding.prior.grid is density.op.config.spec.grid:
        return rv
    return density.build_variable(name, binding.variable, pilot_state)
