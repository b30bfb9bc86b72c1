"""The adapter of PyMC's private and undocumented interfaces. No other module uses them.

A `Distribution` subclass can define `logp` and the like publicly, but those methods do not receive
the `Op`, which holds the grid here. So the implementations are registered with PyMC's dispatchers.
"""

from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any

import pymc as pm
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf, _logprob
from pymc.logprob.rewriting import cleanup_ir
from pymc.logprob.transform_value import TransformedValue
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import clone
from pytensor.graph.traversal import ancestors, graph_inputs

from pymc_npdensity.numerics.special import Tensor

register_logp = _logprob.register
register_logcdf = _logcdf.register
register_logccdf = _logccdf.register
register_icdf = _icdf.register
register_support_point = _support_point.register
register_default_transform = _default_transform.register


def get_default_transform(rv: Tensor) -> Transform | None:
    """Return the transform that a model would give to `rv`, or None if it is unconstrained."""
    return _default_transform(rv.owner.op, rv)


def set_print_name(op: SymbolicRandomVariable, name: str) -> None:
    """Set the distribution name that a model's text, LaTeX and Graphviz output show for `op`."""
    op._print_name = name, rf"\operatorname{{{name}}}"


def attach_repr_methods(rv: Tensor) -> None:
    """Give a registered `rv` the text and LaTeX output that `Distribution.__new__` attaches."""
    rv.str_repr = MethodType(pm.printing.str_for_dist, rv)
    rv._repr_latex_ = MethodType(partial(pm.printing.str_for_dist, formatting="latex"), rv)


def build_dist_from_op_parameters(family: type[Distribution], parameters: list[Tensor]) -> Tensor:
    """Return a variable of `family` from its `Op`'s parameters, not those of `family.dist`."""
    return Distribution.dist.__func__(family, parameters)


def depends_on_transformed_value(graph: Tensor) -> bool:
    """Return whether `graph`, part of a logp under derivation, has a transformed input.

    That holds for a sampler's log density. `pm.compute_log_likelihood` removes the transforms.
    """
    return any(
        variable.owner and isinstance(variable.owner.op, TransformedValue)
        for variable in ancestors([graph])
    )


def remove_logp_markers(graph: Tensor) -> Tensor:
    """Return a copy of `graph` without the operations that PyMC adds while it derives a logp."""
    return cleanup_ir(clone(list(graph_inputs([graph])), [graph], copy_inputs=False)[1])[0]


def build_gp_predictive_moments(gp: pm.gp.Marginal, new_inputs: Any) -> Sequence[Tensor]:
    """Return graphs of the predictive mean and variance at `new_inputs`, with the noise.

    The public `gp.predict` compiles at every call, and `gp.conditional` builds the full covariance.
    """
    return gp._predict_at(new_inputs, diag=True, pred_noise=True, jitter=0.0)
