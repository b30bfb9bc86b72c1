"""The marginal likelihood, or evidence: m(x_1, ..., x_n) in Barron (1988)."""

from typing import Any, cast

import numpy as np
import xarray as xr

from pymc_npdensity.inference.smc.annealing import pool_log_estimates, run_smc
from pymc_npdensity.io.schema import load_document
from pymc_npdensity.io.spec import RECIPE, iterate_metadata
from pymc_npdensity.observations.bivariate import parse_bivariate
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.progress import inherit_progress, track_progress
from pymc_npdensity.refitting.prior_reconstruction import (
    build_smc_target,
    reconstruct_prior,
    restore_prior_config,
)
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.joint import JointPosterior
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.theory.prequential import (
    estimate_bivariate_optimism,
    estimate_univariate_optimism,
)
from pymc_npdensity.validation import validate_positive, warn_user

PARTICLE_COUNT = 256
MAX_SMC_RUNS = 32


@inherit_progress
def evidence(
    post: DensityPosterior,
    error: float = 0.025,
    *,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Return the log marginal likelihood of a fit's data (Barron 1988, denominator of eq. 1).

    It is exact for a conjugate tree on exact values, and otherwise estimated by SMC, which
    does not use the fit's draws. As in ``loo()``, a value, exact or rounded, scores its density,
    and a censored row, an interval or an atom its probability. Without a ``base`` the data choose
    the prior, so the evidence is prequential: each block of rows is scored under the prior that the
    blocks before it choose.

    Parameters
    ----------
    post : DensityPosterior
        One density from :func:`fit`, also after it was saved and opened again.
    error : float
        The Monte Carlo error to aim for. A warning is issued if 32 SMC runs leave twice as much.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        ``log_evidence``, and its Monte Carlo standard ``error``.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd

        npd.theory.evidence(npd.fit(npd.datasets.galaxies()), error=0.01)
    """
    target_error = validate_positive(error, "error")
    rng = np.random.default_rng(random_seed)
    if not isinstance(post, BasePosterior):
        raise TypeError("`post` must be a DensityPosterior: get one from `npd.fit`.")
    if post.is_joint:
        return _compute_bivariate_evidence(
            cast(JointPosterior, post), target_error, rng, progressbar
        )
    if post.group == "posterior" and post.spec.log_evidence is not None:
        log_evidence, standard_error = post.spec.log_evidence, 0.0
    else:
        log_evidence, standard_error = _estimate_conditional_evidence(
            reconstruct_prior(post), target_error, rng, progressbar
        )
    if _has_data_dependent_base(post):
        assert post.observations is not None
        log_evidence -= estimate_univariate_optimism(
            restore_prior_config(post).build_prior, post.observations, progressbar
        )
    return xr.Dataset({"log_evidence": log_evidence, "error": standard_error})


def _compute_bivariate_evidence(
    post: JointPosterior, target_error: float, rng: np.random.Generator, progressbar: bool
) -> xr.Dataset:
    """Return the evidence of a tree along the Hilbert curve of a copula base."""
    copula_base, curve = post.get_tree_factors()
    points, weights = post.weighted_points[:, :2], post.weighted_points[:, 2]
    result = evidence(curve, target_error, random_seed=rng, progressbar=progressbar)
    result["log_evidence"] += weights @ copula_base.logpdf(points)
    if _read_recipe_payload(curve)["evidence"] == "prequential":
        recorded = Recorded(points, weights=weights, weight_type="frequency", atoms=[])
        pairs = parse_bivariate(recorded, [margin.support for margin in copula_base.margins], None)
        tree_prior = reconstruct_prior(curve)
        result["log_evidence"] -= estimate_bivariate_optimism(tree_prior, pairs, progressbar)
    return result


def _read_recipe_payload(post: DensityPosterior) -> dict[str, Any]:
    return load_document(RECIPE, dict(iterate_metadata(post.idata, RECIPE))[post.name])


def _has_data_dependent_base(post: DensityPosterior) -> bool:
    """Return whether the data chose the base. Format 1 reports the evidence given that choice."""
    recipe = _read_recipe_payload(post)
    return recipe["base"] is None and recipe["evidence"] == "prequential"


def _estimate_conditional_evidence(
    prior: DensityPrior, target_error: float, rng: np.random.Generator, progressbar: bool
) -> tuple[float, float]:
    """Return the log evidence with ``prior`` held fixed, and its Monte Carlo standard error."""
    target, log_normalizers = build_smc_target(prior), []
    for _ in track_progress(range(MAX_SMC_RUNS), "Evidence", progressbar):
        log_normalizers.append(run_smc(target, PARTICLE_COUNT, rng).log_normalizers)
        log_evidence, error = pool_log_estimates(np.concatenate(log_normalizers))
        # A single run can miss a rare island of large weight, and so underestimate its error.
        if target.is_exact or (error <= target_error and len(log_normalizers) > 1):
            break
    if not error <= 2 * target_error:
        warn_user(f"The log evidence has a Monte Carlo error of {error:.2g}.")
    assert prior.context.observations is not None
    log_evidence -= prior.context.observations.total_log_rounding_width
    return float(log_evidence), 0.0 if target.is_exact else float(error)
