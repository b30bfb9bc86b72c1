"""The statistical model of one fit, independent of the sampler that runs it."""

from dataclasses import dataclass, field, replace
from typing import Any

import pymc as pm
import xarray as xr

from pymc_npdensity.defaults import Defaults, get_defaults
from pymc_npdensity.discretization.context import PriorContext, build_prior_context
from pymc_npdensity.distributions.bases import BaseDistribution, JohnsonLogisticBase
from pymc_npdensity.io.trace_writer import DENSITY_NAME, OBSERVED_NAME, SamplerOutput, build_trace
from pymc_npdensity.model_blocks.conditional import add_regression_effects
from pymc_npdensity.model_blocks.density import Density
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.compiled_target import CompiledTarget
from pymc_npdensity.priors.random_density import RandomDensity, register_prior
from pymc_npdensity.priors.support_extension import extend_to_support
from pymc_npdensity.priors.tree_prior import TreePrior
from pymc_npdensity.progress import show_status
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.description import describe_regression
from pymc_npdensity.regression.initialization import RegressionInitialization, initialize_regression
from pymc_npdensity.regression.target import RegressionTarget

type CompiledLogDensity = CompiledTarget | RegressionTarget


@dataclass(frozen=True, eq=False)
class PriorConfig:
    """A prior class and its arguments: all that determines a prior, apart from the data."""

    prior_class: type[RandomDensity]
    arguments: dict[str, Any]
    """The user's ``prior_kwargs``. Its ``"base"`` entry is superseded by :attr:`base`."""
    base: BaseDistribution | None = None
    is_conjugate_preferred: bool = True
    """Whether to build the conjugate form of a prior that has one, not its differentiable form."""
    defaults: Defaults = field(default_factory=get_defaults)

    @property
    def class_arguments(self) -> dict[str, Any]:
        """The arguments that are specific to :attr:`prior_class`."""
        return {name: value for name, value in self.arguments.items() if name != "base"}

    def build_prior(self, observations: Observations) -> DensityPrior:
        """Select the grid for ``observations``, and return the prior on it."""
        # No other observation model has a conjugate or Gibbs sampler.
        is_conjugate_preferred = self.is_conjugate_preferred and observations.has_interval_model
        context = build_prior_context(
            self.base,
            observations,
            is_conjugate_preferred=is_conjugate_preferred,
            defaults=self.defaults,
        )
        return self.prior_class.build_prior(context, **self.class_arguments)

    def build_prior_from_context(self, context: PriorContext) -> DensityPrior:
        """Return the prior for a ``context`` without observations."""
        context = replace(context, is_conjugate_preferred=self.is_conjugate_preferred)
        return self.prior_class.build_prior(context, **self.class_arguments)


@dataclass(frozen=True, eq=False)
class DensityModel:
    """A prior on a density, its observations and, for a conditional density, the regression.

    With a regression, ``prior`` is that of the baseline density of the standardized residuals.
    A bivariate density is one such model for each factor of `regression.factorization`.
    """

    prior_config: PriorConfig
    prior: DensityPrior
    observations: Observations
    """The rows, with their observation model in ``observations.model``."""
    regression: RegressionInitialization | None = None
    label: str | None = None
    """The name of the observed variable in plots."""
    name_suffix: str = ""
    """The suffix of the names of the density and the observed variable in the trace."""

    @property
    def density_name(self) -> str:
        """The name of the random density in the trace."""
        return DENSITY_NAME + self.name_suffix

    @property
    def is_conditional(self) -> bool:
        """Whether the density depends on groups, covariates or lags."""
        return self.regression is not None

    @property
    def has_compiled_log_density(self) -> bool:
        """Whether :meth:`to_log_density` is available."""
        # The regression kernel evaluates the base density at every row, and implements one base.
        is_base_supported = not self.is_conditional or isinstance(
            self.prior.grid.base, JohnsonLogisticBase
        )
        return self.prior.compiled_form is not None and is_base_supported

    @property
    def conjugate_prior(self) -> TreePrior | None:
        """The prior's conjugate form, if this model is conjugate given the rows' exact values."""
        is_supported = self.observations.has_interval_model and not self.is_conditional
        return self.prior.conjugate_form if is_supported else None

    @property
    def draw_sizes(self) -> dict[str, int]:
        """The lengths of the large arrays in one draw, keyed by the name of their elements."""
        sizes = {"knots": self.prior.grid.size}
        if self.regression is not None:
            sizes["effects"] = self.regression.effects_prior.offset.size
        return sizes

    def to_log_density(self) -> CompiledLogDensity:
        """Return the log posterior for the precompiled kernels, in whitened coordinates."""
        compiled_form = self.prior.compiled_form
        if compiled_form is None or not self.has_compiled_log_density:
            raise ValueError(
                f"This {self.prior.label} model has no compiled log density. Use `to_pymc()`."
            )
        target = CompiledTarget(compiled_form)
        return target if self.regression is None else RegressionTarget(target, self.regression)

    def to_pymc(self) -> pm.Model:
        """Return a new PyMC model with the same posterior, independent of any enclosing model."""
        with pm.Model(model=None) as pymc_model:
            density = register_prior(self.density_name, self.prior, self.prior_config.arguments)
            if self.regression is not None:
                density = add_regression_effects(self.density_name, density, self.regression)
            Density(OBSERVED_NAME + self.name_suffix, density, observed=self.observations)
        return pymc_model

    def build_trace(self, output: SamplerOutput, method: str) -> xr.DataTree:
        """Return the draws of the sampler named ``method`` in the layout of a PyMC trace."""
        if self.regression is None:
            output = extend_to_support(output, self.observations.domain.support)
        else:
            description = describe_regression(self.regression, self.prior.grid)
            output = replace(
                output,
                metadata=description.metadata,
                constants=description.constants,
                term_names=description.term_names,
            )
        return build_trace(output, self.observations, method, self.label, self.name_suffix)


def build_density_model(
    prior_config: PriorConfig,
    data: Observations | RegressionData,
    prior: DensityPrior | None = None,
    *,
    label: str | None = None,
    name_suffix: str = "",
    progressbar: bool = False,
) -> DensityModel:
    """Return the model of ``data``. Unless ``prior`` is passed, select it from the data."""
    if isinstance(data, RegressionData):
        with show_status("Finding the location and scale", progressbar):
            regression = initialize_regression(data)
        observations, prior_data = regression.data.observations, regression.residuals
    else:
        regression, observations, prior_data = None, data, data
    if prior is None:
        with show_status("Choosing the prior", progressbar):
            prior = prior_config.build_prior(prior_data)
    return DensityModel(prior_config, prior, observations, regression, label, name_suffix)
