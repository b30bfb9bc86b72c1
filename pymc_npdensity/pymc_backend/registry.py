"""The only module that edits a PyMC model's registries, or a variable that the user holds.

Other modules only append to a model, through `register_rv`, `add_coord` and `pm.Deterministic`.
PyMC has no interface that removes or replaces a variable of a model under construction.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_npdensity.io.spec import TEXT
from pymc_npdensity.numerics.special import Tensor


def store_constant(name: str, values: Any, dims: str | None = None) -> None:
    """Add `values` to the `constant_data` of the current model's traces. No graph reads them.

    Unlike a `pm.Data`, a constant makes `pm.set_data` raise an error instead of having no effect.
    """
    model = pm.modelcontext(None)
    model.register_data_var(pt.constant(np.array(values), name=model.name_for(name)), dims=dims)


def store_metadata(name: str, text: str) -> None:
    """Add the JSON document `text` to the `constant_data` of the current model's traces."""
    model = pm.modelcontext(None)
    # Nested models prefix the names of variables, but not of dimensions.
    dim = model.name_for(name) + TEXT
    model.add_coord(dim, [text])
    store_constant(name, np.zeros(1), dim)


def store_by_suffix(name: str, constants: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Store each array in `constants` and each document in `metadata` as `name` plus its key."""
    for suffix, values in constants.items():
        store_constant(name + suffix, values)
    for suffix, text in metadata.items():
        store_metadata(name + suffix, text)


def get_value_variable(model: pm.Model, rv: Tensor) -> Tensor:
    """Return the value variable of a free `rv`, or the data of an observed one."""
    return model.rvs_to_values[rv]


@contextmanager
def collect_new_variables(model: pm.Model) -> Iterator[list[Tensor]]:
    """Yield a list that, on exit, holds the named variables that the block added to `model`."""
    initial_count, variables = len(model.named_vars), list[Tensor]()
    yield variables
    variables.extend(list(model.named_vars.values())[initial_count:])


def find_dependents(model: pm.Model, rv: Tensor, excluded: Collection[Tensor]) -> list[str]:
    """Return the names of the variables that depend on `rv`, other than those in `excluded`."""
    return [
        name
        for name, variable in model.root.named_vars.items()
        if variable not in excluded and rv in ancestors([variable])
    ]


def unregister_variables(model: pm.Model, variables: Collection[Tensor]) -> None:
    """Remove `variables` and their dimensions from `model` and from its parents.

    No other variable may depend on them or have their dimensions.
    """
    dims = {dim for rv in variables for dim in model.named_vars_to_dims.get(rv.name, ())}
    for dim in dims:
        del model.coords[dim], model.dim_lengths[dim]
    while model is not None:
        for variable in variables:
            model.values_to_rvs.pop(model.rvs_to_values.pop(variable, None), None)
            for by_variable in (model.rvs_to_transforms, model.rvs_to_initial_values):
                by_variable.pop(variable, None)
            for by_name in (model.named_vars, model.named_vars_to_dims):
                by_name.pop(variable.name, None)
            for variable_list in (model.free_RVs, model.deterministics, model.data_vars):
                if variable in variable_list:
                    variable_list.remove(variable)
            # `add_named_variable` also sets an attribute, and never overwrites one.
            attribute = model.name_of(variable.name)
            if vars(model).get(attribute) is variable:
                delattr(model, attribute)
        model = model.parent


def overwrite_variable(target: Tensor, source: Tensor) -> None:
    """Make `target` the output of the node of `source`, so that references to it stay valid.

    The type can change, so no registered variable may depend on `target`. Discard `source`.
    """
    target.type, target.owner, target.index = source.type, source.owner, source.index
    target.owner.outputs[target.index] = target


type RegistrationHook = Callable[[Tensor, str, Any], Tensor]


def _register_with_hook(
    model: pm.Model, hook: RegistrationHook, rv_var: Tensor, name: str, **kwargs: Any
) -> Tensor:
    if kwargs.get("observed") is not None:
        with model:
            rv_var = hook(rv_var, name, kwargs["observed"])
    return type(model).register_rv(model, rv_var, name, **kwargs)


def set_observed_variable_hook(model: pm.Model, hook: RegistrationHook) -> None:
    """Make `model` register ``hook(rv, name, observed)`` in place of each later observed `rv`.

    `pm.Censored` passes neither its bounds nor its data to the distribution that it wraps, so this
    is the only point at which a prior can be built for them. It affects this one model instance.
    """
    model.register_rv = partial(_register_with_hook, model, hook)
