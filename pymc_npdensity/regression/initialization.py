"""The data-dependent initialization of a distributional regression."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_npdensity.discretization.context import build_prior_context
from pymc_npdensity.distributions.bases import BaseDistribution
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.observations.identifiability import check_censoring
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.logistic_gp import LogisticGP
from pymc_npdensity.priors.random_density import RandomDensity
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.effects_prior import EffectsPrior
from pymc_npdensity.regression.pilot_fit import RegressionPilot, fit_regression_pilot
from pymc_npdensity.regression.transformed_data import widen_boundary_values


def validate_regression_prior(
    prior_class: type[RandomDensity], base: BaseDistribution | None, period: Any, center: Any
) -> None:
    """Raise ValueError unless the prior can be shifted and scaled differentiably."""
    restrictions = {
        "A PolyaTree is a step function, which gives no gradient in the location. Use the "
        "logistic GP or the exponential series": not prior_class.is_smooth,
        "Angles have no scale to vary. Fit each group, or each range of a covariate, "
        "separately": period is not None,
        "A `base` with bounded support cannot be shifted. Omit it, and pass `support`": (
            base is not None and np.isfinite(base.support).any()
        ),
        "`center` cannot hold in every row. Omit it, and omit the intercept from `loc`": center
        is not None,
    }
    for reason, is_violated in restrictions.items():
        if is_violated:
            raise ValueError(f"With groups, covariates or lags: {reason}.")


@dataclass(frozen=True, eq=False)
class RegressionInitialization:
    """The pilot fit, and the standardized residuals from which the baseline's prior is built."""

    pilot: RegressionPilot
    residuals: Observations

    @property
    def data(self) -> RegressionData:
        """The observations and their covariates."""
        return self.pilot.transformed_data.data

    @property
    def effects_prior(self) -> EffectsPrior:
        """The prior of the effects."""
        assert self.pilot.effects_prior is not None
        return self.pilot.effects_prior


def estimate_baseline_density(residuals: Observations) -> GridDensity:
    """Return the posterior mode of the density of ``residuals`` under a logistic GP prior."""
    prior = LogisticGP.build_prior(build_prior_context(None, residuals, atoms=None)).gaussian_form
    assert prior is not None and prior.pilot is not None
    return GridDensity(prior.grid, normalize_tilt(prior.grid, prior.pilot.tilt))


def initialize_regression(data: RegressionData) -> RegressionInitialization:
    """Check that ``data`` identify a density, and return their pilot fit."""
    check_censoring(data.observations)
    return RegressionInitialization(
        *fit_regression_pilot(
            replace(data, observations=widen_boundary_values(data.observations)),
            estimate_baseline_density,
        )
    )
