"""Parse the `observed` argument of a `Density`, and store its description in the trace."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.io.spec import LINK, ObservedVariableSpec, describe_observations
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.model import ModeledSample
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import parse_observations, validate_rows
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.pymc_backend.graph_utils import get_data_value
from pymc_npdensity.pymc_backend.registry import store_constant, store_metadata


def parse_observed(
    observed: Any,
    domain: Domain,
    atoms: tuple[float, ...],
    *,
    is_untransformed: bool,
    has_fixed_size: bool,
) -> Observations | None:
    """Validate `observed` and return its rows, or None if PyMC should take it unchanged.

    Missing rows are dropped unless each row has a `loc`, a `scale` or a coordinate. Then PyMC
    imputes them.
    """
    if observed is None or isinstance(observed, Observations):
        return observed
    options: dict[str, Any] = {
        "support": domain.support,
        "period": domain.length if domain.is_circular else None,
        "name": "observed",
    }
    if isinstance(observed, ModeledSample):
        observed = Recorded(observed)
    if isinstance(observed, Recorded):
        observations = observed.cached_observations
        if observations is None or observations.domain != domain:
            observations = observed.parse(**options)
        if not is_untransformed:
            observations.require_interval_model("`loc` or `scale`")
        return replace(observations, atoms=atoms)
    values = get_data_value(observed)
    if isinstance(observed, pt.TensorVariable) or not is_untransformed or np.ndim(values) != 1:
        validate_rows(np.ravel(values), **options)
        return None
    if has_fixed_size and validate_rows(values, **options)[2].any():
        return None
    return parse_observations(values, **options, atoms=atoms)


def get_recording(observations: Observations | None) -> Observations | None:
    """Return `observations` if they are weighted, rounded, censored or truncated; else None."""
    if observations is None:
        return None
    is_exact_sample = observations.is_all_exact and observations.weights is None
    return None if is_exact_sample and not observations.describe_recording() else observations


def store_observed_spec(
    name: str, prior_name: str, recording: Observations | None, is_untransformed: bool
) -> None:
    """Store that the variable `name` is drawn from `prior_name`, and how it was recorded."""
    columns: dict[str, Array]
    if recording is None:
        spec, columns = ObservedVariableSpec(prior_name), {}
    else:
        spec, columns = describe_observations(prior_name, recording)
    store_metadata(name + LINK, replace(spec, is_untransformed=is_untransformed).to_json())
    for column, values in columns.items():
        store_constant(f"{name}_{column}", values)
