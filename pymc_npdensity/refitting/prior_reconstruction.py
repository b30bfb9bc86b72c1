"""Reconstruction of a fit's prior from its trace, for quantities that the draws cannot give."""

import numpy as np

from pymc_npdensity.inference.recipe import parse_recipe
from pymc_npdensity.inference.smc.annealing import SMCTarget
from pymc_npdensity.inference.smc.gaussian_targets import (
    GaussianPosteriorTarget,
    GaussianPriorTarget,
)
from pymc_npdensity.inference.smc.graph_target import GraphSMCTarget
from pymc_npdensity.inference.smc.tree_target import TreeSMCTarget
from pymc_npdensity.io.spec import RECIPE, iterate_metadata
from pymc_npdensity.model import PriorConfig
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.results.base import BasePosterior

_MAX_EXTRAPOLATION_KNOTS = 8
"""How many knots a result may add to its prior's, beyond censoring or the truncation windows."""


def build_smc_target(prior: DensityPrior) -> SMCTarget:
    """Return the fastest SMC target for the posterior, given the data in the prior's context."""
    if prior.conjugate_form is not None:
        return TreeSMCTarget(prior.conjugate_form)
    if prior.compiled_form is None:
        return GraphSMCTarget(prior)
    if prior.context.observations is None:
        return GaussianPriorTarget(prior.compiled_form)
    return GaussianPosteriorTarget(prior.compiled_form)


def restore_prior_config(posterior: BasePosterior) -> PriorConfig:
    """Return the configuration from which ``npd.fit`` built the prior of ``posterior``."""
    recipe = dict(iterate_metadata(posterior.idata, RECIPE)).get(posterior.name)
    if recipe is None or posterior.group != "posterior" or posterior.observations is None:
        raise ValueError(
            "This needs one density fitted by `npd.fit`, with no groups, covariates or lags. "
            "Compare other fits by `loo()`; for a model block, `pm.sample_smc` estimates the "
            "evidence."
        )
    return parse_recipe(recipe, posterior.spec.prior, posterior.prior_kwargs)


def reconstruct_prior(posterior: BasePosterior) -> DensityPrior:
    """Rebuild the prior of ``posterior`` from its observations, and verify its grid."""
    prior_config = restore_prior_config(posterior)
    assert posterior.observations is not None
    prior = prior_config.build_prior(posterior.observations)
    knots, stored_knots = prior.grid.knots[1:-1], posterior.spec.grid.knots
    positions = np.interp(knots, stored_knots[1:-1], np.arange(len(stored_knots) - 2))
    is_subset = np.allclose(positions, positions.round(), rtol=0, atol=1e-3)
    if not (is_subset and 0 <= len(stored_knots) - len(knots) <= _MAX_EXTRAPOLATION_KNOTS):
        raise ValueError(
            "These data no longer lead to the prior with which they were fitted: the trace was "
            "edited, or made by another version. Call `npd.fit` again."
        )
    return prior
