"""Conversions between PyTensor graphs and values: constants, data containers and base families."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import NotConstantValueError
from pymc.pytensorf import constant_fold, rvs_in_graph
from pymc.util import check_dist_not_registered
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_npdensity.distributions.bases import SCIPY_FAMILIES, ParametricBase
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.pymc_backend.pymc_adapter import (
    build_dist_from_op_parameters,
    remove_logp_markers,
)


def try_constant_fold(value: Any) -> Any:
    """Return a number, an array or a constant graph as an array, or None if it can change."""
    try:
        return np.asarray(constant_fold([pt.as_tensor(value)])[0])
    except NotConstantValueError:
        return None


def try_evaluate_data(graph: Tensor) -> Array | None:
    """Return the current value of `graph`, or None if it depends on a model parameter."""
    if isinstance(graph, Constant | SharedVariable):
        return np.asarray(get_data_value(graph), dtype=float)
    if any(True for _ in explicit_graph_inputs([graph])) or is_random(graph):
        return None
    function = pm.compile([], remove_logp_markers(graph), mode="FAST_COMPILE")
    return np.asarray(function(), dtype=float)


def is_random(value: Any) -> bool:
    """Return whether `value` depends on a random variable."""
    return bool(rvs_in_graph(pt.as_tensor(value)))


def get_data_value(data: Any) -> Any:
    """Return the current value of a `pm.Data` or a constant graph, and anything else unchanged."""
    if isinstance(data, tuple):
        return tuple(map(get_data_value, data))
    if not isinstance(data, pt.TensorVariable):
        return data
    values = data.get_value() if isinstance(data, SharedVariable) else try_constant_fold(data)
    if values is None:
        raise ValueError(
            f"Data must be numbers or a `pm.Data`, not an expression of the model; got {data}."
        )
    return values


def is_data_unchanged(data: Tensor) -> Tensor:
    """Return a graph that is true while the `pm.Data` `data` holds its current value."""
    snapshot = np.ravel(get_data_value(data))
    aligned = pt.as_tensor(snapshot)[pt.arange(data.size) % snapshot.size]
    is_equal = pt.isclose(data.ravel(), aligned, 0, 0, equal_nan=True).all()
    return pt.eq(data.size, snapshot.size) & is_equal


def parse_base(dist: Any) -> ParametricBase:
    """Return the family and parameters of the `base` argument, a PyMC `.dist()`."""
    op = getattr(getattr(dist, "owner", None), "op", None)
    family = next((name for name in SCIPY_FAMILIES if isinstance(op, getattr(pm, name))), None)
    if op is None or family is None:
        raise ValueError(
            "`base` must be a PyMC `.dist()`, such as `pm.Normal.dist(0, 1)`, of one of these "
            f"families: {', '.join(SCIPY_FAMILIES)}. To truncate one, give `support`."
        )
    check_dist_not_registered(dist)
    parameters = [try_constant_fold(parameter) for parameter in op.dist_params(dist.owner)]
    if any(parameter is None or parameter.size != 1 for parameter in parameters):
        raise ValueError(
            "`base` must have constant scalar parameters. To learn a location or a scale, pass "
            "it to `Density` as `loc` or `scale`."
        )
    base = ParametricBase(family, tuple(float(parameter.item()) for parameter in parameters))
    if np.isnan(base.support).any():
        raise ValueError(f"`base` has invalid parameters: {family}{base.parameters}.")
    return base


def to_pymc_dist(base: ParametricBase) -> Tensor:
    """Return `base` as a PyMC `.dist()`: the inverse of :func:`parse_base`."""
    parameters = [pt.as_tensor(np.float64(parameter)) for parameter in base.parameters]
    return build_dist_from_op_parameters(getattr(pm, base.family), parameters)


def clone_unregistered(rv: Tensor) -> Tensor:
    """Return a copy of a `.dist()` for a model to register, so that `rv` can be reused."""
    return rv.owner.clone().outputs[rv.index]


class IdentityComparedOp:
    """A mixin for operations that hold state outside their inner graph.

    Two are equal, and can be merged, only if the attribute that `_identity_attribute` names is the
    same object in both.
    """

    _identity_attribute: str

    def __eq__(self, other: object) -> bool:
        name = self._identity_attribute
        return super().__eq__(other) is True and getattr(self, name) is getattr(other, name, None)

    def __hash__(self) -> int:
        return super().__hash__()
