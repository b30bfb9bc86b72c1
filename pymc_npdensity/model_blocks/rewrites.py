"""Graph rewrites that make the log-likelihood of constant data independent of the row count.

PyTensor does not simplify ``sum(table[index])``. So the pointwise log-likelihood is wrapped in a
marker Op. One rewrite replaces the marker's sum by a function of sufficient statistics, and a later
one inlines the remaining markers, as for ``compute_log_likelihood``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import undefined_grad
from pytensor.graph import Apply, Constant
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_stabilize

from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.io.spec import DensitySpec
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.density_ops import flag_unchanged_values, sum_row_log_likelihoods
from pymc_npdensity.kernels.prior_ops import scale_saved_gradient
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.pymc_backend.graph_utils import IdentityComparedOp
from pymc_npdensity.pymc_backend.numba_ops import wrap_kernel
from pymc_npdensity.pymc_backend.symbolic_distributions import has_kernels
from pymc_npdensity.regression.likelihood_inputs import build_regression_inputs
from pymc_npdensity.regression.spec import RegressionSpec
from pymc_npdensity.regression.transformed_data import TransformedRegressionData

MIN_AGGREGATED_ROW_COUNT = 500
"""A ``pm.Data`` with fewer rows costs less to sum than its statistics cost to compile."""


class PointwiseLogpOp(IdentityComparedOp, OpFromGraph):
    """The pointwise log-likelihood, as a function of (values, tilt, masses)."""

    _identity_attribute = "build_total"
    build_total: Callable[[Array, Tensor, Tensor], Tensor | None]
    build_pointwise: Callable[..., Tensor]
    accepts_any_rows: bool
    """Whether the rows are unweighted exact values, so that their number may change."""


def build_univariate_total(
    build_distribution: Callable[[Tensor, Tensor], MixedDistribution],
    spec: DensitySpec,
    observations: Observations | None,
    values: Array,
    *parameters: Tensor,
) -> Tensor | None:
    """Return the summed log-likelihood under one density, or None if it must stay pointwise."""
    if observations is None:
        domain = Domain(*spec.grid.support, spec.grid.is_circular)
        values = domain.wrap(values.ravel())
        if not (np.isfinite(values) & (values >= domain.lower) & (values <= domain.upper)).all():
            return None
        observations = Observations(values, values, domain=domain, atoms=spec.atoms)
    elif not np.array_equal(values, observations.values):
        return None
    return observations.model.compute_total_logp(build_distribution(*parameters), observations)


def build_conditional_total(
    build_pointwise: Callable[..., Tensor],
    spec: DensitySpec,
    regression_spec: RegressionSpec,
    data: TransformedRegressionData,
    values: Array,
    *parameters: Tensor,
) -> Tensor | None:
    """Return the summed log-likelihood of a regression by its kernel, or None if there is none."""
    observations, grid = data.data.observations, spec.grid
    if not (has_kernels(grid) and np.array_equal(values, observations.values)):
        return None
    constant = data.log_jacobian - observations.total_log_rounding_width

    def build_reference(vector: Tensor) -> Tensor:
        logp = build_pointwise(pt.as_tensor(values), vector[: grid.size], vector[grid.size :])
        return logp.sum(keepdims=True) - constant

    inputs = build_regression_inputs(data, grid, regression_spec.pivot, regression_spec.shapes)
    kernels = sum_row_log_likelihoods, scale_saved_gradient
    apply_kernel = wrap_kernel(kernels, pack_buffer(regression=inputs), 1, build_reference)
    return apply_kernel(pt.concatenate(parameters))[0] + constant


def wrap_pointwise_logp(
    build_pointwise: Callable[..., Tensor],
    build_total: Callable[..., Tensor | None],
    *inputs: Tensor,
    accepts_any_rows: bool,
) -> Tensor:
    """Return `build_pointwise` of (values, tilt, masses), wrapped in a `PointwiseLogpOp`."""
    inner_inputs = [variable.type() for variable in inputs]
    op = PointwiseLogpOp(inner_inputs, [build_pointwise(*inner_inputs)], on_unused_input="ignore")
    op.build_total, op.build_pointwise, op.accepts_any_rows = (
        build_total,
        build_pointwise,
        accepts_any_rows,
    )
    return op(*inputs)


def _build_shared_data_total(
    op: PointwiseLogpOp, values: SharedVariable, *parameters: Tensor
) -> Tensor | None:
    """Return the sum over a ``pm.Data``, which uses statistics until its value is changed."""
    snapshot = values.get_value()
    if snapshot.ndim != 1 or len(snapshot) < MIN_AGGREGATED_ROW_COUNT or not op.accepts_any_rows:
        return None
    if (total := op.build_total(snapshot, *parameters)) is None:
        return None

    def build_reference(x: Tensor) -> Tensor:
        return pt.concatenate([pt.zeros(1), x])

    kernels = flag_unchanged_values, scale_saved_gradient
    output = wrap_kernel(kernels, snapshot, None, build_reference)(undefined_grad(values))
    is_unchanged, changed_values = output[0], output[1:]
    return is_unchanged * total + op.build_pointwise(changed_values, *parameters).sum()


@register_canonicalize
@node_rewriter([Sum])
def npdensity_sum_rows(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """Replace the sum of a `PointwiseLogpOp` over known values by its total."""
    marker = node.inputs[0].owner
    if marker is None or not isinstance(marker.op, PointwiseLogpOp) or node.outputs[0].ndim:
        return None
    values, tilt, masses = marker.inputs
    total = None
    if isinstance(values, SharedVariable):
        total = _build_shared_data_total(marker.op, values, tilt, masses)
    elif isinstance(values, Constant):
        total = marker.op.build_total(values.data, tilt, masses)
    return None if total is None else [total]


@register_stabilize
@node_rewriter([PointwiseLogpOp])
def npdensity_unwrap_rows(fgraph: Any, node: Apply) -> list[Tensor]:
    """Inline a `PointwiseLogpOp` that was not summed."""
    return node.op.fgraph.bind(node.inputs)
