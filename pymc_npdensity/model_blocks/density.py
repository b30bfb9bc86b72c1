"""The distribution of values drawn from a random density."""

from dataclasses import replace
from functools import partial
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous

from pymc_npdensity.model_blocks.censoring import adapt_prior_to_bounds
from pymc_npdensity.model_blocks.conditional import build_conditional_inputs
from pymc_npdensity.model_blocks.density_inputs import DensityOpConfig, build_density_inputs
from pymc_npdensity.model_blocks.density_variable import DensityRV
from pymc_npdensity.model_blocks.joint import add_joint_density
from pymc_npdensity.model_blocks.observed import get_recording, parse_observed, store_observed_spec
from pymc_npdensity.model_blocks.prior_rebuild import (
    rebuild_prior_for_latent_values,
    rebuild_prior_for_residuals,
)
from pymc_npdensity.model_blocks.prior_validation import (
    ConditionalValidator,
    PilotState,
    PriorValidator,
    build_validator,
)
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.identifiability import check_censoring
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.deferred_prior import DeferredPrior, PriorBinding, resolve_binding
from pymc_npdensity.pymc_backend.graph_utils import get_data_value, is_random, try_constant_fold
from pymc_npdensity.pymc_backend.registry import set_observed_variable_hook, store_constant
from pymc_npdensity.results.scoring import PILOT_KEYS
from pymc_npdensity.validation import validate_row_values


class Density(Continuous):
    r"""The distribution of values drawn from a random density, observed or latent.

    .. math:: p(x) = f\left(\frac{x - \text{loc}}{\text{scale}}\right) \Big/ \text{scale}

    With an array observed and no ``loc`` or ``scale``, rounding is detected as in :func:`fit`,
    and a gradient costs the same for any number of rows.

    Parameters
    ----------
    name : str
    f : LogisticGP, ExponentialSeries or PolyaTree
        Or the result of their ``declare_prior``, which is then built for this variable's rows.
        Or a :class:`DensityPosterior`, whose predictive density is then held fixed.
    loc, scale : tensor_like of float, default 0 and 1
    group, given, lags : optional
        Each row's group, its covariates, or the lags of a series, as ``by``, ``given`` and
        ``lags`` in :func:`fit`. Then ``f`` is the baseline density of all rows: it is rebuilt
        for the standardized rows, and no other variable can use it.
    observed : array_like, pm.Data or Recorded, optional
        :class:`Recorded` says that rows are censored, truncated, weighted or rounded.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc as pm
        import pymc_npdensity as npd

        y = np.random.default_rng(0).standard_t(4, size=200)
        with pm.Model():
            f = npd.LogisticGP("f", data=y)
            npd.Density("y", f, observed=y)
            idata = pm.sample()
    """

    rv_type = DensityRV
    rv_op = DensityRV.build

    @classmethod
    def dist(
        cls,
        f: Any,
        loc: Any = 0.0,
        scale: Any = 1.0,
        *,
        record: Observations | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Return the unnamed distribution. See the class for the arguments."""
        if {"group", "given", "lags"} & kwargs.keys():
            raise ValueError(
                "`group`, `given` and `lags` add variables, so they need a named `Density`."
            )
        loc, scale = (pt.as_tensor(parameter).astype("float64") for parameter in (loc, scale))
        binding = resolve_binding(f)
        if binding is None:
            return cls._build_variable(f, loc, scale, record, kwargs)
        build_variable = partial(
            cls._build_variable, binding.register_variable(), loc, scale, record, kwargs
        )
        rv = build_variable()
        if not kwargs.get("return_next_rng"):
            binding.track_dependent(rv, build_variable)
        set_observed_variable_hook(pm.modelcontext(None), adapt_prior_to_bounds)
        return rv

    @classmethod
    def _build_variable(
        cls,
        f: Any,
        loc: Tensor,
        scale: Tensor,
        recording: Observations | None,
        kwargs: dict[str, Any],
    ) -> Tensor:
        inputs = build_density_inputs(f)
        config = replace(
            inputs.config, is_untransformed=_is_identity(loc, scale), observations=recording
        )
        if config.atoms and not config.is_untransformed:
            raise ValueError(
                f"`f` has atoms, at {config.atoms}, which `loc` and `scale` cannot move. "
                "Give the prior `atoms=[]`."
            )
        if config.spec.grid.is_piecewise_constant and (is_random(loc) or is_random(scale)):
            raise ValueError(
                "A PolyaTree is a step function, so it gives NUTS no gradient for a `loc` or "
                "`scale` to be learned. Use LogisticGP or ExponentialSeries for `f`."
            )
        return super().dist([config, inputs.tilt, inputs.auxiliary, loc, scale], **kwargs)

    def __new__(
        cls,
        name: str,
        f: Any,
        loc: Any = 0.0,
        scale: Any = 1.0,
        group: Any = None,
        given: Any = None,
        *,
        lags: Any = None,
        observed: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        is_untransformed = _is_identity(loc, scale)
        is_conditional = any(argument is not None for argument in (group, given, lags))
        has_fixed_size = any(kwargs.get(key) is not None for key in ("dims", "shape", "size"))
        row_options = {"is_untransformed": is_untransformed, "has_fixed_size": has_fixed_size}
        if isinstance(f, DeferredPrior) and f.is_bivariate:
            if is_conditional or not is_untransformed or kwargs:
                raise ValueError("A density on the plane takes `observed` and nothing else.")
            return add_joint_density(name, f, observed, cls)

        binding = resolve_binding(f)
        if is_conditional:
            if binding is None:
                raise ValueError(
                    "With `group`, `given` or `lags`, `f` must be named in this same model."
                )
            f, rows = build_conditional_inputs(binding, observed, group, given, lags, **row_options)
            observed, binding = observed if rows is None else rows, None
        inputs = build_density_inputs(f if binding is None else binding.variable)
        domain = inputs.config.domain if is_untransformed else Domain()
        observations = parse_observed(observed, domain, inputs.config.atoms, **row_options)
        if observations is not None:
            observed = observations.values
        _validate_observed(inputs.config, observed)

        pilot_state = None
        if binding is not None:
            if not binding.is_final:
                pilot_state = _finalize_prior(
                    binding, observations, observed, loc, scale, has_fixed_size
                )
            f = binding.register_variable()
            inputs = build_density_inputs(f)
        validator: PriorValidator | ConditionalValidator | None = None
        if isinstance(f, pt.TensorVariable):
            validator = build_validator(name, f, pilot_state)
        elif inputs.config.regression_spec is not None and is_untransformed and observations:
            validator = ConditionalValidator(name, observations)
        inputs = replace(inputs, config=replace(inputs.config, validator=validator))

        recording = get_recording(observations)
        rv = super().__new__(
            cls, name, inputs, loc, scale, observed=observed, record=recording, **kwargs
        )
        if inputs.config.prior_name is not None:
            store_observed_spec(name, inputs.config.prior_name, recording, is_untransformed)
        if pilot_state is not None:
            # `loo()` refits on the residuals from which the prior was built.
            for key, values in zip(PILOT_KEYS, pilot_state.pilot.predictors, strict=True):
                store_constant(f"{name}_pilot_{key}", values)
        return rv


def _is_identity(loc: Any, scale: Any) -> bool:
    """Return whether `loc` is the constant scalar 0 and `scale` the constant scalar 1."""
    constants = try_constant_fold(loc), try_constant_fold(scale)
    return all(
        constant is not None and constant.ndim == 0 and constant == default
        for constant, default in zip(constants, (0, 1), strict=True)
    )


def _validate_observed(config: DensityOpConfig, observed: Any) -> None:
    if observed is None and config.atoms:
        raise ValueError(
            "A density with atoms cannot be a latent variable: give the prior `atoms=[]`."
        )
    if observed is not None and config.covariate_values is not None:
        validate_row_values(get_data_value(observed), "observed", len(config.covariate_values))


def _finalize_prior(
    binding: PriorBinding,
    observations: Observations | None,
    observed: Any,
    loc: Any,
    scale: Any,
    has_fixed_size: bool,
) -> PilotState | None:
    """Rebuild the prior if its first `Density` is latent, or has a learned `loc` or `scale`."""
    # Only the first variable must bound the density: a later one may be all censored.
    if observations is not None and not binding.find_dependents():
        check_censoring(observations)
    pilot_state = None
    if observed is None:
        is_vector = has_fixed_size or pt.as_tensor(loc).ndim > 0 or pt.as_tensor(scale).ndim > 0
        rebuild_prior_for_latent_values(binding, loc, scale, is_vector)
    elif is_random(loc) or is_random(scale):
        pilot_state = rebuild_prior_for_residuals(binding, observations, observed, loc, scale)
    binding.is_final = True
    return pilot_state
