"""The random variable of any prior: its draws, log density and default transform."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.priors.base import DensityPrior, VectorDistribution
from pymc_npdensity.pymc_backend import pymc_adapter
from pymc_npdensity.pymc_backend.graph_utils import IdentityComparedOp
from pymc_npdensity.pymc_backend.symbolic_distributions import normalize_symbolic_tilt


class PreconditioningTransform(Transform):
    """The change of variables under which a prior's posterior is nearly standard normal.

    Like any transform, it changes neither the prior's draws nor its log density.
    """

    name = "informed"
    ndim_supp = 1

    def __init__(self, prior: VectorDistribution) -> None:
        self.prior = prior

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.specify_shape(self.prior.whiten(value, *inputs[2:]), self.prior.size)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.specify_shape(self.prior.unwhiten(value, *inputs[2:])[0], self.prior.size)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.prior.unwhiten(value, *inputs[2:])[1]


class PriorRV(IdentityComparedOp, SymbolicRandomVariable):
    """The variable of a :class:`VectorDistribution`. Its inputs are rng, size and parameters."""

    _identity_attribute = "prior"
    name = "random_density"
    ndim_supp = 1
    prior: VectorDistribution

    @classmethod
    def build(
        cls, prior: VectorDistribution, *parameters: Tensor, size: Any = None, rng: Any = None
    ) -> Tensor:
        """Return a new variable that is distributed as `prior`."""
        inputs = [normalize_rng_param(rng), normalize_size_param(size), *parameters]
        inner_inputs = [variable.type() for variable in inputs]
        inner_rng, inner_size, *inner_parameters = inner_inputs
        batch_shape = tuple(inner_size[axis] for axis in range(count_batch_dims(inputs[1])))
        next_rng, draws = prior.build_draws(inner_rng, batch_shape, *inner_parameters)
        core_signatures = (
            "(" + ",".join(f"d{index}{axis}" for axis in range(parameter.ndim)) + ")"
            for index, parameter in enumerate(parameters)
        )
        op = cls(
            inputs=inner_inputs,
            outputs=[next_rng, pt.specify_shape(draws, (None,) * len(batch_shape) + (prior.size,))],
            extended_signature=",".join(["[rng],[size]", *core_signatures]) + "->[rng],(m)",
        )
        op.prior = prior
        pymc_adapter.set_print_name(op, prior.label)
        return op(*inputs)

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return self.build(self.prior, *parameters, **kwargs)


def count_batch_dims(size: Tensor) -> int:
    """Return the length of a random variable's `size` input, or 0 if that is None."""
    return 0 if rv_size_is_none(size) else size.type.shape[0]


@pymc_adapter.register_logp(PriorRV)
def _build_logp(op: PriorRV, values: list[Tensor], *inputs: Tensor, **kwargs: Any) -> Tensor:
    return op.prior.logp(values[0], *inputs[2:])


@pymc_adapter.register_support_point(PriorRV)
def _build_support_point(
    op: PriorRV, rv: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor
) -> Tensor:
    point = op.prior.unwhiten(pt.zeros(op.prior.size), *parameters)[0]
    return point if rv_size_is_none(size) else pt.broadcast_to(point, (*size, op.prior.size))


@pymc_adapter.register_default_transform(PriorRV)
def _build_default_transform(op: PriorRV, rv: Tensor) -> PreconditioningTransform:
    return PreconditioningTransform(op.prior)


def get_prior(f: Any) -> DensityPrior:
    """Return the prior of `f`, a variable that represents one random density."""
    op = getattr(getattr(f, "owner", None), "op", None)
    if not (isinstance(op, PriorRV) and isinstance(op.prior, DensityPrior)):
        raise TypeError(
            "`f` must be a LogisticGP, an ExponentialSeries or a PolyaTree, "
            f"not {type(f).__name__}."
        )
    if f.ndim != 1:
        raise ValueError("`f` must be one density: give it no `shape`, `size` or `dims`.")
    return op.prior


def build_normalized_tilt(f: Tensor) -> Tensor:
    """Return the tilt of the prior variable `f`, shifted so that its density integrates to 1."""
    prior = get_prior(f)
    return normalize_symbolic_tilt(prior.grid, prior.compute_tilt(f, *f.owner.inputs[2:]))
