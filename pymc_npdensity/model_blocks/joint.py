"""Bivariate densities in a model block."""

from collections.abc import Callable
from typing import Any

from pymc_npdensity.model_blocks.conditional import add_regression_effects
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.bivariate import is_bivariate, parse_bivariate
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.priors.deferred_prior import DeferredPrior, register_hyperpriors
from pymc_npdensity.pymc_backend.graph_utils import get_data_value
from pymc_npdensity.pymc_backend.registry import store_by_suffix
from pymc_npdensity.regression.factorization import factorize_bivariate
from pymc_npdensity.regression.initialization import initialize_regression


def add_joint_density(
    name: str, prior: DeferredPrior, observed: Any, add_density: Callable[..., Tensor]
) -> list[Tensor]:
    """Add a prior for each factor of a bivariate density, and call `add_density` on its rows."""
    observed = get_data_value(observed)
    if observed is None or not is_bivariate(observed):
        raise ValueError("A density on the plane needs `observed` with two columns.")
    arguments = {**prior.arguments, **register_hyperpriors(prior.name, prior.arguments)}
    del arguments["data"]
    atoms = arguments.pop("atoms", "auto")
    if not isinstance(observed, Recorded):
        observed = Recorded(observed, atoms=atoms)
    observations = parse_bivariate(
        observed, arguments.pop("support", None), arguments.pop("period", None), "observed"
    )
    factorization = factorize_bivariate(observations, prior.prior_class, arguments, False)
    variables = []
    for factor in factorization.factors:
        prior_name = prior.name + factor.name_suffix
        f: Any
        if isinstance(factor.data, Observations):
            rows = factor.data
            f = prior.prior_class(prior_name, data=rows, **factor.prior_arguments)
        else:
            initialization = initialize_regression(factor.data)
            baseline = prior.prior_class(
                prior_name, data=initialization.residuals, **factor.prior_arguments
            )
            f = add_regression_effects(prior_name, baseline, initialization)
            rows = initialization.data.observations
        variables.append(add_density(name + factor.name_suffix, f, observed=rows))
    store_by_suffix(prior.name, factorization.constants, factorization.metadata)
    return variables
