"""The random variable of `Density`: its draws, log density, cdf and quantiles."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, maybe_resize, rv_size_is_none
from pymc.distributions.transforms import Interval
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_npdensity.model_blocks.density_inputs import DensityOpConfig
from pymc_npdensity.model_blocks.initialization_penalty import build_initialization_penalty
from pymc_npdensity.model_blocks.latent_transforms import (
    PartiallyNoncenteredTransform,
    UncenteredTransform,
)
from pymc_npdensity.model_blocks.rewrites import (
    build_conditional_total,
    build_univariate_total,
    wrap_pointwise_logp,
)
from pymc_npdensity.numerics.special import HUGE, Array, Tensor
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.priors.prior_variable import count_batch_dims
from pymc_npdensity.pymc_backend import pymc_adapter
from pymc_npdensity.pymc_backend.graph_utils import IdentityComparedOp


class DensityRV(IdentityComparedOp, SymbolicRandomVariable):
    """A variable that is drawn by inverse transform sampling.

    Its parameters are the `tilt` and `auxiliary` of :class:`DensityOpInputs`, `loc` and `scale`.
    """

    _identity_attribute = "config"
    name = "density"
    extended_signature = "[rng],[size],(k),(a),(),()->[rng],()"
    config: DensityOpConfig

    @classmethod
    def build(
        cls, config: DensityOpConfig, *parameters: Tensor, size: Any = None, rng: Any = None
    ) -> Tensor:
        """Return a new variable."""
        # PyMC pads the parameters of a resized variable with dimensions of length one.
        vectors = (vector.squeeze(tuple(range(vector.ndim - 1))) for vector in parameters[:2])
        inputs = [normalize_rng_param(rng), normalize_size_param(size), *vectors, *parameters[2:]]
        inner_inputs = [variable.type() for variable in inputs]
        rng, size, tilt, auxiliary, loc, scale = inner_inputs
        if rv_size_is_none(size):
            rows = pt.zeros(() if config.covariate_values is None else len(config.covariate_values))
            size = implicit_size_from_params(loc, scale, rows, ndims_params=(0, 0, 0))
        next_rng, levels = pt.random.uniform(size=size, rng=rng, return_next_rng=True)
        distribution = config.build_distribution(tilt, auxiliary)
        if config.observations is not None and config.observations.window is not None:
            window = np.clip(config.observations.open_window, -HUGE, HUGE)
            lower, upper = (pt.exp(distribution.logcdf((end - loc) / scale)) for end in window)
            levels = lower + levels * (upper - lower)
        draws = loc + scale * distribution.quantile(levels, 1 - levels)
        op = cls(inputs=inner_inputs, outputs=[next_rng, draws])
        op.config = config
        pymc_adapter.set_print_name(op, "Density")
        return op(*inputs)

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return self.build(self.config, *parameters, **kwargs)


def _build_pointwise_logp(
    config: DensityOpConfig,
    value: Tensor,
    tilt: Tensor,
    auxiliary: Tensor,
    loc: Tensor,
    scale: Tensor,
) -> Tensor:
    """Return each row's log-likelihood, times its weight."""
    distribution, observations = config.build_distribution(tilt, auxiliary), config.observations
    if observations is None:
        if config.is_untransformed:
            return distribution.logp(value)
        return distribution.logp((value - loc) / scale) - pt.log(scale)
    offsets, scales = pt.broadcast_arrays(value - observations.values - loc, scale)

    def standardize_points(points: Array, rows: Array) -> Tensor:
        return (points + offsets[rows]) / scales[rows]

    intervals = observations.compute_intervals()
    is_exact = intervals.lower == intervals.upper
    exact_shares = np.bincount(intervals.row, intervals.share * is_exact)
    logp = compute_pointwise_logp(distribution, observations, standardize_points)
    return observations.counts * (logp - exact_shares * pt.log(scale))


def _build_summable_logp(
    config: DensityOpConfig, value: Tensor, tilt: Tensor, auxiliary: Tensor
) -> Tensor:
    """Return the pointwise logp in a marker, whose sum a rewrite computes from statistics."""

    def build_pointwise(value: Tensor, tilt: Tensor, auxiliary: Tensor) -> Tensor:
        return _build_pointwise_logp(config, value, tilt, auxiliary, pt.zeros(()), pt.ones(()))

    if config.regression_spec is None or config.transformed_data is None:
        build_total = partial(
            build_univariate_total, config.build_distribution, config.spec, config.observations
        )
    else:
        build_total = partial(
            build_conditional_total,
            build_pointwise,
            config.spec,
            config.regression_spec,
            config.transformed_data,
        )
    accepts_any_rows = config.observations is None and config.regression_spec is None
    return wrap_pointwise_logp(
        build_pointwise, build_total, value, tilt, auxiliary, accepts_any_rows=accepts_any_rows
    )


def _check_scale_and_resize(result: Tensor, size: Tensor, scale: Tensor) -> Tensor:
    return maybe_resize(check_parameters(result, scale > 0, msg="scale > 0"), size)


@pymc_adapter.register_logp(DensityRV)
def _build_logp(
    op: DensityRV,
    values: list[Tensor],
    rng: Tensor,
    size: Tensor,
    *parameters: Tensor,
    **kwargs: Any,
) -> Tensor:
    config, value = op.config, values[0].astype("float64")
    tilt, auxiliary, loc, scale = parameters
    pilot = None
    if config.validator is not None and pymc_adapter.depends_on_transformed_value(tilt):
        pilot = config.validator.validate_rows(values[0], config.observations, loc, scale)
    is_summable = (
        config.is_untransformed and config.spec.center is None and config.warped_prior is None
    )
    if is_summable and value.ndim >= max(count_batch_dims(size), 1):
        logp = _build_summable_logp(config, value, tilt, auxiliary)
        # Broadcast only if the value might not fill the size: the rewrite cannot see through it.
        return maybe_resize(logp, size) if any(value.type.broadcastable) else logp
    logp = _check_scale_and_resize(_build_pointwise_logp(config, value, *parameters), size, scale)
    if pilot is None:
        return logp
    distribution = config.build_distribution(tilt, auxiliary)
    penalty = build_initialization_penalty(pilot, distribution, values[0], loc, scale)
    return logp - penalty / value.size


@pymc_adapter.register_logcdf(DensityRV)
def _build_logcdf(
    op: DensityRV, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor
) -> Tensor:
    tilt, auxiliary, loc, scale = parameters
    distribution = op.config.build_distribution(tilt, auxiliary)
    return _check_scale_and_resize(distribution.logcdf((value - loc) / scale), size, scale)


@pymc_adapter.register_logccdf(DensityRV)
def _build_logccdf(
    op: DensityRV, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor
) -> Tensor:
    tilt, auxiliary, loc, scale = parameters
    distribution = op.config.build_distribution(tilt, auxiliary)
    return _check_scale_and_resize(distribution.logsf((value - loc) / scale), size, scale)


@pymc_adapter.register_icdf(DensityRV)
def _build_icdf(
    op: DensityRV, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor
) -> Tensor:
    tilt, auxiliary, loc, scale = parameters
    levels, distribution = value.astype("float64"), op.config.build_distribution(tilt, auxiliary)
    quantiles = check_icdf_value(loc + scale * distribution.quantile(levels, 1 - levels), levels)
    return maybe_resize(check_icdf_parameters(quantiles, scale > 0, msg="scale > 0"), size)


@pymc_adapter.register_support_point(DensityRV)
def _build_support_point(
    op: DensityRV, rv: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor
) -> Tensor:
    return _build_icdf(op, pt.as_tensor(0.5), rng, size, *parameters)


@pymc_adapter.register_default_transform(DensityRV)
def _build_default_transform(op: DensityRV, rv: Tensor) -> Transform | None:
    config, support = op.config, op.config.domain.support
    if config.warped_prior is not None:
        return PartiallyNoncenteredTransform(config.warped_prior)
    if config.is_untransformed and config.spec.center is not None:
        return UncenteredTransform(config)
    if np.isinf(support).all():
        return None

    def build_bounds(*inputs: Tensor) -> tuple[Tensor, ...]:
        loc, scale = inputs[-2:]
        return tuple(loc + scale * end if np.isfinite(end) else None for end in support)

    return Interval(bounds_fn=build_bounds)
