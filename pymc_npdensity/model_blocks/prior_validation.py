"""Validate a data-dependent prior against the rows that its model has at sampling time.

Validation runs when PyMC builds a sampler's log density. That is the first point at which the
effects of `pm.set_data`, `pm.observe` and `pm.do` are known.
"""

from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.model_blocks.compatibility import (
    REBUILD_ADVICE,
    check_compatibility,
    shift_observations,
)
from pymc_npdensity.model_blocks.residual_pilot import ResidualPilot, refit_residual_pilot
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import parse_observations
from pymc_npdensity.priors.prior_variable import get_prior
from pymc_npdensity.pymc_backend.graph_utils import try_evaluate_data
from pymc_npdensity.pymc_backend.pymc_adapter import remove_logp_markers


@dataclass(frozen=True, eq=False)
class ConditionalValidator:
    """The `observations` to which the effects of the conditional `Density` `name` were fitted."""

    name: str
    observations: Observations

    def validate_rows(self, value: Tensor, *_: object) -> None:
        """Raise ValueError unless `value` holds the original rows."""
        values = try_evaluate_data(value)
        if values is not None and not np.array_equal(values, self.observations.values):
            raise ValueError(
                f"The `observed` of {self.name!r} was changed, but with `group`, `given` or `lags` "
                f"its prior was built for the original values. {REBUILD_ADVICE}."
            )


@dataclass(frozen=True, eq=False)
class PilotState:
    """The `pilot` fit to `observations`, and the shape of the observed array.

    `constraints` names those of "loc" and "scale" that the prior fixes for identifiability.
    """

    pilot: ResidualPilot
    observations: Observations
    observed_shape: tuple[int, ...]
    constraints: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class PriorValidator:
    """The state of the prior `prior_name` when the `Density` `name` was created."""

    name: str
    prior_name: str
    context: PriorContext
    is_grid_data_dependent: bool
    pilot_state: PilotState | None = None
    _accepted_hashes: set[int] = field(default_factory=set)
    """Hashes of rows that passed the check. One `pm.sample` builds the logp several times."""

    def _check_compatibility(self, observations: Observations, description: str) -> None:
        assert self.context.observations is not None
        constraints = self.pilot_state.constraints if self.pilot_state else ()
        if self.context.center is not None or "loc" in constraints:
            # `center` or an intercept absorbs any shift, so align the medians.
            offset = np.median(self.context.observations.values) - np.median(observations.values)
            observations = shift_observations(observations, offset)
        key = hash(observations.values.tobytes())
        if self.is_grid_data_dependent and key not in self._accepted_hashes:
            description = f"{description} of {self.name!r}"
            check_compatibility(self.context, observations, self.prior_name, description)
            self._accepted_hashes.add(key)

    def _check_standardized_values(self, values: Array, recording: Observations | None) -> None:
        """Check `values`, which a known `loc` and `scale` have already standardized."""
        domain, prior_data = self.context.domain, self.context.observations
        if prior_data is None or np.array_equal(values, prior_data.values):
            return
        values = domain.wrap(values)
        if not (np.isfinite(values) & (values >= domain.lower) & (values <= domain.upper)).all():
            return  # The logp is -inf, which PyMC reports.
        if recording is not None and len(values) == len(recording.values):
            observations = shift_observations(recording, values - recording.values)
        else:
            period = domain.length if domain.is_circular else None
            observations = parse_observations(
                values, support=domain.support, period=period, atoms=self.context.atoms
            )
        self._check_compatibility(observations, "the observed values")

    def _refit_pilot(
        self, values: Array | None, recording: Observations | None, predictors: Tensor
    ) -> ResidualPilot | None:
        """Return the pilot fit for the current `values` and `predictors`, if there is one."""
        assert self.pilot_state is not None
        pilot, original = self.pilot_state.pilot, self.pilot_state.observations
        if values is None:
            # PyMC imputes the missing rows, which the pilot fit omitted.
            observations, predictors = original, predictors[:, pilot.row_indices]
        elif not np.isfinite(values).all():
            return None
        elif recording is not None:
            observations = shift_observations(recording, values - recording.values)
        else:
            observations = Observations(values, values)
        is_unchanged = np.array_equal(observations.values, original.values)
        return refit_residual_pilot(
            pilot,
            original if is_unchanged else observations,
            remove_logp_markers(predictors),
            is_unchanged,
        )

    def _check_refitted_pilot(self, pilot: ResidualPilot, constraints: tuple[str, ...]) -> None:
        for parameter in constraints:
            is_centered = parameter == "loc" and self.context.center is not None
            if parameter not in pilot.constraints and not is_centered:
                raise ValueError(
                    f"The prior {self.prior_name!r} was built for a `{parameter}` of {self.name!r} "
                    f"with a free intercept, which is now fixed. {REBUILD_ADVICE} in `{parameter}`."
                )
        self._check_compatibility(pilot.residuals, "the residuals")

    def validate_rows(
        self, value: Tensor, recording: Observations | None, loc: Tensor, scale: Tensor
    ) -> ResidualPilot | None:
        """Raise ValueError if the prior cannot fit `value`, whose rows `recording` describes.

        Returns the current pilot fit if the model needs an initialization penalty.
        """
        values, state = try_evaluate_data(value), self.pilot_state
        if state is None:
            fixed_loc, fixed_scale = try_evaluate_data(loc), try_evaluate_data(scale)
            if values is not None and fixed_loc is not None and fixed_scale is not None:
                standardized = np.ravel((values - fixed_loc) / fixed_scale)
                self._check_standardized_values(standardized, recording)
            return None
        shape = state.observed_shape if values is None else values.shape
        predictors = pt.stack([pt.broadcast_to(row, shape).ravel() for row in (loc, pt.log(scale))])
        pilot = self._refit_pilot(None if values is None else values.ravel(), recording, predictors)
        if pilot is None:
            return None
        if pilot is not state.pilot:
            self._check_refitted_pilot(pilot, state.constraints)
        constraints = tuple(name for name in pilot.constraints if name in state.constraints)
        return pilot._replace(constraints=constraints) if constraints else None


def build_validator(
    name: str, f: Tensor, pilot_state: PilotState | None = None
) -> PriorValidator | None:
    """Return the validator of the variable `name`, or None if no data fix the range of `f`."""
    prior = get_prior(f)
    if prior.context.observations is None or prior.warped_form is not None:
        return None
    return PriorValidator(
        name, str(f.name), prior.context, prior.is_grid_data_dependent, pilot_state
    )
