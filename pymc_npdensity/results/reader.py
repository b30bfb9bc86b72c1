"""Open a random density in a trace as the result class of its kind."""

from typing import cast

import xarray as xr

from pymc_npdensity.io.spec import resolve_density_name
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.joint import JointPosterior
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.trace_reader import TraceReader


def read_posterior(
    idata: xr.DataTree, name: str | None, group: str = "posterior"
) -> DensityPosterior:
    """Return the univariate, conditional or joint result `name`, without checking diagnostics."""
    reader = TraceReader(idata, resolve_density_name(idata, name), group)
    if not (reader.is_joint or reader.is_conditional):
        return DensityPosterior(idata, reader.name, group)
    result_class = JointPosterior if reader.is_joint else ConditionalPosterior
    # Both are registered subclasses, which type checkers do not follow.
    return cast(DensityPosterior, result_class(idata, reader.name, group))


def posterior(idata: xr.DataTree, name: str | None = None) -> DensityPosterior:
    """Return the posterior of a random density, from the trace alone.

    It warns of divergences, and of a high R-hat or low ESS of the density itself.

    Parameters
    ----------
    idata : xarray.DataTree
        From ``pm.sample`` or :func:`fit`, also after it was saved and opened again.
    name : str, optional
        The random density's name in the model. It may be omitted if there is only one.
    """
    post = read_posterior(idata, name)
    post.diagnostics.warn()
    return post


def prior_draws(idata: xr.DataTree, name: str | None = None) -> DensityPosterior:
    """Return the draws of ``pm.sample_prior_predictive``, as :func:`posterior` does for a fit."""
    return read_posterior(idata, name, "prior")
