"""The base class of the priors that users name in a model."""

import inspect
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

from pymc.distributions.distribution import Distribution
from pytensor.graph import graph_replace

from pymc_npdensity.discretization.context import PriorContext, build_prior_context
from pymc_npdensity.distributions.mixed import compute_mean_weights
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.deferred_prior import (
    DeferredPrior,
    PriorBinding,
    register_hyperpriors,
    register_prior_variable,
)
from pymc_npdensity.priors.latent import build_latent_prior
from pymc_npdensity.priors.prior_variable import PriorRV
from pymc_npdensity.pymc_backend.graph_utils import get_data_value, parse_base

_CONTEXT_ARGUMENTS = ("support", "period", "center", "atoms")
_PYMC_ARGUMENTS = ("rng", "shape", "size", "return_next_rng")


def register_prior(name: str, prior: DensityPrior, arguments: Mapping[str, Any]) -> Tensor:
    """Add `prior`, already built from `arguments`, to the current model. It is never rebuilt."""
    hyperpriors = register_hyperpriors(name, arguments)
    replacements = {arguments[key]: variable for key, variable in hyperpriors.items()}
    parameters = [replacements.get(parameter, parameter) for parameter in prior.parameters]
    if replacements:
        parameters = graph_replace(parameters, replacements, strict=False)
    return register_prior_variable(name, PriorRV.build(prior, *parameters))


class RandomDensity(Distribution):
    """The base class of the priors. A subclass implements only :meth:`build_prior`."""

    rv_type = PriorRV
    is_smooth: ClassVar[bool] = True
    """Whether draws are differentiable in x, as a varying location requires."""

    @classmethod
    def build_prior(cls, context: PriorContext, **arguments: Any) -> DensityPrior:
        """Return the prior for `context` and the subclass's keyword-only `arguments`."""
        raise TypeError("Use LogisticGP, ExponentialSeries or PolyaTree.")

    @classmethod
    def validate_argument_names(cls, names: Iterable[str]) -> None:
        """Raise TypeError if one of `names` is not a keyword of :meth:`build_prior`."""
        _, *valid_names = inspect.signature(cls.build_prior).parameters
        if invalid_names := [name for name in names if name not in valid_names]:
            listed = ", ".join(f"`{name}`" for name in ("base", *valid_names))
            raise TypeError(f"{cls.__name__} takes {listed}; not `{invalid_names[0]}`.")

    @classmethod
    def rv_op(cls, prior: DensityPrior, *, size: Any = None, rng: Any = None) -> Tensor:
        return PriorRV.build(prior, *prior.parameters, size=size, rng=rng)

    @classmethod
    def build_variable(
        cls,
        arguments: Mapping[str, Any],
        *,
        constraints: tuple[str, ...] = (),
        is_latent: bool = False,
        learned: tuple[str, ...] | None = None,
    ) -> Tensor:
        """Return an unregistered variable for the `arguments` of :meth:`dist`.

        `constraints` names those of "loc" and "scale" that the prior must fix for identifiability.
        `is_latent` says that `data` are noisy estimates. If `learned` is not None, the prior is
        warped, with those of "loc" and "scale" as parameters.
        """
        kwargs = dict(arguments)
        pymc_kwargs, context_kwargs = (
            {key: kwargs.pop(key) for key in keys if key in kwargs}
            for keys in (_PYMC_ARGUMENTS, _CONTEXT_ARGUMENTS)
        )
        base, data = kwargs.pop("base", None), kwargs.pop("data", None)
        cls.validate_argument_names(kwargs)
        is_centered = context_kwargs.get("center") is not None
        context = build_prior_context(
            None if base is None else parse_base(base),
            get_data_value(data),
            **context_kwargs,
            constraints=constraints + ("loc",) * is_centered,
            is_latent=is_latent,
        )
        if learned is None:
            prior = cls.build_prior(context, **kwargs)
        else:
            prior = build_latent_prior(partial(cls.build_prior, **kwargs), context, learned)
        if context.center == "mean":
            compute_mean_weights(prior.grid)  # Raises ValueError if the tails have no mean.
        # PyMC's metaclass sets `rv_op` to None in every subclass, so dispatch on this class.
        return super(RandomDensity, RandomDensity).dist([prior], **pymc_kwargs)

    @classmethod
    def dist(
        cls,
        *,
        base: Any = None,
        data: Any = None,
        support: Any = None,
        period: float | None = None,
        center: float | str | None = None,
        atoms: Any = "auto",
        **kwargs: Any,
    ) -> Tensor:
        """Return the distribution outside a model. See the class for the arguments."""
        kwargs.update(base=base, data=data, support=support, period=period)
        return cls.build_variable({**kwargs, "center": center, "atoms": atoms})

    @classmethod
    def declare_prior(cls, name: str, **kwargs: Any) -> DeferredPrior:
        """Return a description of the prior, without adding anything to a model.

        The arguments are those of the class. The first :class:`Density` that takes the result
        builds the prior for its rows and adds it to the model as `name`, so no variable is ever
        rebuilt in place. From then on the variable is ``model[name]``.

        Examples
        --------
        .. code-block:: python

            import numpy as np
            import pymc as pm
            import pymc_npdensity as npd

            x, errors = np.random.default_rng(0).standard_t(4, size=(2, 200))
            prior = npd.LogisticGP.declare_prior("f", center="median")
            with pm.Model():
                loc = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x
                npd.Density("y", prior, loc=loc, observed=3 + 2 * x + errors)
        """
        if not isinstance(name, str):
            raise TypeError(f"`name` must be a string, not {type(name).__name__}.")
        if "observed" in kwargs:
            raise ValueError(
                f"A random density cannot be observed. Write `f = {cls.__name__}(name, data=y)` "
                'and then `Density("y", f, observed=y)`.'
            )
        if any(kwargs.get(key) is not None for key in ("shape", "size", "dims")):
            raise ValueError(
                f"In a model, {cls.__name__} is one density: it has no `shape` or `dims`."
            )
        return DeferredPrior(cls, name, kwargs)

    def __new__(cls, name: str, **kwargs: Any) -> Tensor:
        declaration = cls.declare_prior(name, **kwargs)
        if declaration.is_bivariate:
            return declaration
        return PriorBinding.create(declaration).register_variable()
