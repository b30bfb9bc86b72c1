"""The arguments of a named prior, and their construction into variables of a model.

Only a `Density` knows which rows its prior describes: residuals, standardized rows or latent
values. So the arguments are kept, and the prior can be built for those rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp

from pymc_npdensity.io.spec import ATOM, ATOMS, KNOT, LOG_PRIOR, SPEC, TILT
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.observations.bivariate import is_bivariate
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.prior_variable import build_normalized_tilt, get_prior
from pymc_npdensity.pymc_backend import registry
from pymc_npdensity.pymc_backend.graph_utils import clone_unregistered, get_data_value
from pymc_npdensity.pymc_backend.pymc_adapter import attach_repr_methods
from pymc_npdensity.validation import warn_user

if TYPE_CHECKING:
    from pymc_npdensity.priors.random_density import RandomDensity

_REGISTRATION_ARGUMENTS = ("transform", "default_transform", "initval", "dims")


def register_hyperpriors(name: str, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """Register each unnamed `.dist()` in `arguments` as "{name}_{key}", and return them by key."""
    model = pm.modelcontext(None)
    return {
        key: model.register_rv(clone_unregistered(value), f"{name}_{key}")
        for key, value in arguments.items()
        if key not in ("base", "coefficients")
        and isinstance(getattr(getattr(value, "owner", None), "op", None), MeasurableOp)
        and not value.name
    }


def register_prior_variable(name: str, f: Tensor, **options: Any) -> Tensor:
    """Add `f` to the current model, with the deterministics and metadata that a trace needs."""
    model, prior = pm.modelcontext(None), get_prior(f)
    attach_repr_methods(model.register_rv(f, name, **options))
    tilt, tilt_size = build_normalized_tilt(f), prior.grid.size
    if prior.warped_form is not None:
        # One variable holds the tilt and the warp, so that `var_names` cannot drop either.
        tilt, tilt_size = pt.concatenate([tilt, prior.warped_form.compute_warp(f)]), tilt_size + 2
    knot_dim = model.name_for(name) + KNOT
    model.add_coord(knot_dim, np.arange(tilt_size))
    pm.Deterministic(name + TILT, tilt, dims=knot_dim)
    for suffix, value in prior.get_named_hyperparameters(f).items():
        pm.Deterministic(f"{name}_{suffix}", value)
    pm.Deterministic(name + LOG_PRIOR, prior.compute_top_level_logp(f, *f.owner.inputs[2:]))
    if atoms := prior.context.atoms:
        atom_dim = model.name_for(name) + ATOM
        model.add_coord(atom_dim, np.arange(len(atoms) + 1))
        pm.Dirichlet(name + ATOMS, np.full(len(atoms) + 1, ATOM_PRIOR), dims=atom_dim)
    spec = replace(prior.build_spec(), has_warp=prior.warped_form is not None)
    registry.store_metadata(name + SPEC, spec.to_json())
    return f


@dataclass(frozen=True, eq=False, repr=False)
class DeferredPrior:
    """The class, name and arguments of a prior that is not part of any model yet."""

    prior_class: type[RandomDensity]
    name: str
    arguments: Mapping[str, Any]

    @property
    def is_bivariate(self) -> bool:
        """Whether `data` has two columns, so that the prior has a variable for each factor."""
        data = self.arguments.get("data")
        return data is not None and is_bivariate(get_data_value(data))

    def __repr__(self) -> str:
        state = "on the plane" if self.is_bivariate else "deferred"
        return f"{self.name} ~ {self.prior_class.__name__}, {state}"


@dataclass(eq=False)
class PriorBinding:
    """A :class:`DeferredPrior` in one model.

    Attributes
    ----------
    declaration, model
    arguments
        The arguments of ``prior_class.dist``, with their hyperpriors registered.
    variable
        The prior's random variable. :meth:`register_variable` adds it to `model`.
    is_final
        Whether a likelihood or a latent variable has determined the prior.
    """

    declaration: DeferredPrior
    model: pm.Model
    arguments: dict[str, Any]
    variable: Tensor
    is_final: bool = False
    _registered_variables: list[Tensor] = field(default_factory=list)
    _unnamed_dependents: list[tuple[Tensor, Callable[[], Tensor]]] = field(default_factory=list)

    @classmethod
    def create(cls, declaration: DeferredPrior) -> PriorBinding:
        """Build the variable of `declaration` for the current model, without registering it."""
        arguments = {
            key: value
            for key, value in declaration.arguments.items()
            if key not in _REGISTRATION_ARGUMENTS
        }
        arguments |= register_hyperpriors(declaration.name, arguments)
        variable = declaration.prior_class.dist(**arguments)
        return cls(declaration, pm.modelcontext(None), arguments, variable)

    @property
    def prior(self) -> DensityPrior:
        """The prior as it is currently built."""
        return get_prior(self.variable)

    def register_variable(self) -> Tensor:
        """Add the variable to the model unless it is already there, and return it."""
        if not self._registered_variables:
            options = {
                key: value
                for key, value in self.declaration.arguments.items()
                if key in _REGISTRATION_ARGUMENTS
            }
            with self.model, registry.collect_new_variables(self.model) as variables:
                register_prior_variable(self.declaration.name, self.variable, **options)
            self._registered_variables, self.variable.tag.binding = variables, self
        return self.variable

    def find_dependents(self) -> list[str]:
        """Return the names of the model's other variables that depend on the prior."""
        return registry.find_dependents(self.model, self.variable, self._registered_variables)

    def track_dependent(self, dependent: Tensor, build_dependent: Callable[[], Tensor]) -> None:
        """Have :meth:`try_rebuild` update an unnamed variable, which the model does not list."""
        self._unnamed_dependents.append((dependent, build_dependent))

    def try_rebuild(
        self, purpose: str, changes: Mapping[str, Any] | None = None, **options: Any
    ) -> bool:
        """Rebuild the prior and return True, or warn and return False if it has dependents.

        `changes` replace the user's arguments, `options` go to ``prior_class.build_variable``, and
        `purpose` names the rows in the warning. A registered variable is overwritten in place.
        """
        declaration = self.declaration
        if dependents := self.find_dependents():
            warn_user(
                f"The prior {declaration.name!r} was not rebuilt for {purpose}, because "
                f"{dependents[0]!r} already depends on it. The fit may be biased or diverge. "
                f"Define {dependents[0]!r} after the variable that is drawn from the prior."
            )
            return False
        arguments = {**self.arguments, **(changes or {})}
        rebuilt = declaration.prior_class.build_variable(arguments, **options)
        if not self._registered_variables:
            self.variable = rebuilt
            return True
        registry.unregister_variables(self.model, self._registered_variables)
        registry.overwrite_variable(self.variable, rebuilt)
        self._registered_variables = []
        self.register_variable()
        for dependent, build_dependent in self._unnamed_dependents:
            registry.overwrite_variable(dependent, build_dependent())
        return True


def resolve_binding(f: Any) -> PriorBinding | None:
    """Return the binding of a prior variable or a :class:`DeferredPrior` in the current model.

    A deferred prior is bound at its first use. The result is None for any other `f`, and for a
    variable of another model or of a copy of this one.
    """
    if isinstance(f, DeferredPrior):
        for variable in pm.modelcontext(None).root.free_RVs:
            if (binding := resolve_binding(variable)) and binding.declaration is f:
                return binding
        return PriorBinding.create(f)
    model = pm.Model.get_context(error_if_none=False)
    binding = getattr(getattr(f, "tag", None), "binding", None)
    if model is None or not isinstance(binding, PriorBinding):
        return None
    return binding if binding.variable is f and binding.model.root is model.root else None
