"""Radii, contraction rates and tail masses of a study, with their Monte Carlo errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.theory.executor import Result

JOB_DIMS = ("prior", "n", "rep")
RESULT_DIMS = {"distance": ("metric", "draw"), "predictive": ("metric",), "coverage": ("kind",)}


def gather_results(results: Sequence[Result], coords: dict[str, Any]) -> xr.Dataset:
    """Stack results ordered by prior, sample size and replicate. Failed replicates are NaN."""
    shape = [len(coords[dim]) for dim in JOB_DIMS]
    study = xr.Dataset(coords=coords)
    for key, dims in RESULT_DIMS.items():
        missing = np.full([len(coords[dim]) for dim in dims], np.nan)
        values = np.array([result.get(key, missing) for result in results], dtype=float)
        study[key] = (*JOB_DIMS, *dims), values.reshape(*shape, *missing.shape)
    for key in ("failure", "warning"):
        study[key] = JOB_DIMS, np.reshape([result.get(key, "") for result in results], shape)
    return study


def _average_replicates(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the mean over the successful replicates, and its standard error."""
    replicate_count = values.count("rep")
    mean = values.sum("rep") / replicate_count
    return mean, (
        ((values - mean) ** 2).sum("rep") / (replicate_count * (replicate_count - 1))
    ) ** 0.5


def _fit_power_law(values: xr.DataArray, prob: float) -> dict[str, xr.DataArray]:
    """Fit c n^-rate by least squares on the mean logs, which are independent across n."""
    log_values = xr.ufuncs.log(values.clip(0))
    mean, error = _average_replicates(log_values)
    log_n = xr.ufuncs.log(values["n"]).where(mean.notnull())
    centered_log_n = log_n - log_n.sum("n") / log_n.count("n")
    weights = centered_log_n / (centered_log_n**2).sum("n")
    rate = -(weights * mean).sum("n", min_count=2).where(~xr.ufuncs.isinf(mean).any("n"))
    variance_terms = (weights * error) ** 2
    rate_error = np.sqrt(variance_terms.where(mean.notnull(), 0).sum("n", skipna=False)).where(
        rate.notnull()
    )
    # Welch and Satterthwaite's degrees of freedom.
    degrees_of_freedom = rate_error**4 / (variance_terms**2 / (log_values.count("rep") - 1)).sum(
        "n"
    )
    half_width = rate_error * degrees_of_freedom.copy(
        data=stats.t.ppf((1 + prob) / 2, degrees_of_freedom)
    )
    sign = xr.DataArray([-1, 1], {"ci_bound": ["lower", "upper"]})
    return {
        "rate": rate,
        "rate_error": rate_error,
        "rate_interval": rate + half_width * sign,
        "trend": np.exp(mean.sum("n") / mean.count("n") - rate * centered_log_n),
    }


def summarize_study(
    study: xr.Dataset, prob: float, eps: Array | None, multiples: Array
) -> xr.Dataset:
    """Add the radii, rates, tail masses and mean coverage to the gathered results."""
    distance = study["distance"]
    radius = distance.reduce(np.quantile, "draw", q=prob, method="inverted_cdf")
    with np.errstate(invalid="ignore", divide="ignore"):
        radius_fit = _fit_power_law(radius, prob)
        predictive_fit = _fit_power_law(study["predictive"], prob)
        radii = radius_fit["trend"] if eps is None else xr.DataArray(eps, dims="n")
        thresholds = radii * xr.DataArray(multiples, {"multiple": multiples})
        fraction_outside = (
            (distance >= thresholds).mean("draw").where(radius.notnull() & thresholds.notnull())
        )
        mass, mass_error = _average_replicates(fraction_outside)
        coverage, coverage_error = _average_replicates(study["coverage"])
    study = study.assign(
        radius_fit | {f"predictive_{key}": value for key, value in predictive_fit.items()}
    )
    return study.assign(
        radius=radius,
        eps=radii,
        mass_outside=mass,
        mass_outside_error=mass_error,
        coverage=coverage,
        coverage_error=coverage_error,
    ).assign_attrs(prob=prob)
