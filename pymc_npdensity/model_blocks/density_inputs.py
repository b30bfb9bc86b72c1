"""The constant and symbolic inputs of `DensityRV`, from a prior variable or from a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import truncated_graph_inputs

from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.io.spec import ATOMS, DensitySpec
from pymc_npdensity.model_blocks.prior_validation import ConditionalValidator, PriorValidator
from pymc_npdensity.numerics.root_finding import Bracket
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.latent import LatentPrior
from pymc_npdensity.priors.prior_variable import build_normalized_tilt, get_prior
from pymc_npdensity.pymc_backend.symbolic_bases import to_symbolic_grid
from pymc_npdensity.pymc_backend.symbolic_distributions import (
    build_symbolic_distribution,
    build_warped_distribution,
)
from pymc_npdensity.regression.spec import RegressionSpec
from pymc_npdensity.regression.transformed_data import TransformedRegressionData

_ROOT_FINDING_STEP_COUNT = 30


@dataclass(frozen=True, eq=False)
class DensityOpConfig:
    """The constants of a :class:`Density`.

    Attributes
    ----------
    spec
    prior_name
        The name of the prior's variable; None for a fitted density.
    is_untransformed
        Whether `loc` is 0 and `scale` is 1.
    observations
        The observed rows, unless they are unweighted exact values.
    regression_spec, transformed_data
        For a conditional density, its description and its rows.
    warped_prior
        The prior, if it has a learned location and scale.
    validator
        The check of a data-dependent prior against the observed rows.
    """

    spec: DensitySpec
    prior_name: str | None = None
    is_untransformed: bool = True
    observations: Observations | None = None
    regression_spec: RegressionSpec | None = None
    transformed_data: TransformedRegressionData | None = None
    warped_prior: LatentPrior | None = None
    validator: PriorValidator | ConditionalValidator | None = None

    @property
    def covariate_values(self) -> Array | None:
        """The covariates of each row of a conditional density."""
        if self.transformed_data is None:
            return None
        return self.transformed_data.data.covariate_values

    @property
    def domain(self) -> Domain:
        """The domain of the values, before `loc` and `scale`."""
        grid = self.spec.grid
        support = self.regression_spec.transform.support if self.regression_spec else grid.support
        return Domain(*support, grid.is_circular)

    @property
    def atoms(self) -> tuple[float, ...]:
        """The locations of the point masses."""
        return (self.regression_spec or self.spec).atoms

    def build_distribution(self, tilt: Tensor, auxiliary: Tensor) -> MixedDistribution:
        """Return the distribution before `loc` and `scale`; see :class:`DensityOpInputs`."""
        spec, regression = self.spec, self.regression_spec
        if self.warped_prior is not None:
            return build_warped_distribution(spec.grid, tilt, auxiliary, spec.center)
        if regression is None or self.covariate_values is None:
            return build_symbolic_distribution(spec.grid, tilt, spec.atoms, auxiliary, spec.center)
        effects = auxiliary.reshape((regression.predictor_count + len(regression.shapes), -1))
        distribution = regression.build_distribution(
            to_symbolic_grid(spec.grid), tilt, effects, self.covariate_values, pt
        )
        return replace(distribution, density=replace(distribution.density, solve=_scan_root_finder))


def _scan_root_finder(take_step: Callable[..., Bracket], initial_bracket: Bracket) -> Tensor:
    """Return the estimate after a fixed number of root-finding steps, as a `scan` graph."""
    # A closure would move every ancestor of the tilt into the loop, including random variables.
    step_inputs = [pt.tensor(shape=(None,) * tensor.ndim) for tensor in initial_bracket]
    step_outputs = list(take_step(*step_inputs))
    invariants = [
        variable
        for variable in truncated_graph_inputs(step_outputs, step_inputs)
        if variable.owner is not None
    ]

    def build_step(*inputs: Tensor) -> list[Tensor]:
        replacements = dict(zip([*step_inputs, *invariants], inputs, strict=True))
        return graph_replace(step_outputs, replacements)

    history = pytensor.scan(
        build_step,
        outputs_info=list(initial_bracket),
        non_sequences=invariants,
        n_steps=_ROOT_FINDING_STEP_COUNT,
        return_updates=False,
    )
    return history[2][-1]


@dataclass(frozen=True, eq=False)
class DensityOpInputs:
    """A density to draw from.

    `tilt` is normalized. `auxiliary` is a vector: the effects of a conditional density, the warp
    of a latent one, and otherwise the masses of the atoms and of the continuous part.
    """

    config: DensityOpConfig
    tilt: Tensor
    auxiliary: Tensor


@runtime_checkable
class FittedDensity(Protocol):
    """A result whose predictive density can be held fixed in a model."""

    spec: DensitySpec

    @property
    def predictive(self) -> Any:
        """The posterior predictive distribution."""


def _build_fitted_inputs(fit: FittedDensity) -> DensityOpInputs:
    distribution = fit.predictive.continuous_density
    density, atoms = distribution.density, distribution.atoms
    spec = DensitySpec(density.grid, fit.spec.prior, atoms, fit.spec.center)
    masses = distribution.masses if atoms else np.ones(1)
    return DensityOpInputs(DensityOpConfig(spec), pt.as_tensor(density.tilt), pt.as_tensor(masses))


def _get_atom_masses(f: Tensor, atom_count: int) -> Tensor:
    """Return the masses that were registered with `f`, or else a new Dirichlet variable."""
    if not atom_count:
        return pt.ones(1)
    model = pm.Model.get_context(error_if_none=False)
    masses = None if model is None else model.root.named_vars.get(f"{f.name}{ATOMS}")
    return pm.Dirichlet.dist(np.full(atom_count + 1, ATOM_PRIOR)) if masses is None else masses


def check_not_baseline(f: Any) -> None:
    """Raise ValueError if `f` is the baseline density of a conditional `Density`."""
    if getattr(getattr(f, "tag", None), "is_regression_baseline", False):
        raise ValueError(
            "`f` is the baseline of a `Density` with `group`, `given` or `lags`, and no other "
            "variable can use it. Give this variable a prior of its own."
        )


def build_density_inputs(f: Any) -> DensityOpInputs:
    """Return the inputs for a prior variable, or for the predictive density of a fit."""
    if isinstance(f, DensityOpInputs):
        return f
    if isinstance(f, FittedDensity):
        return _build_fitted_inputs(f)
    prior = get_prior(f)
    check_not_baseline(f)
    config = DensityOpConfig(prior.build_spec(), f.name, warped_prior=prior.warped_form)
    if config.warped_prior is None:
        auxiliary = _get_atom_masses(f, len(config.atoms))
    else:
        auxiliary = config.warped_prior.compute_warp(f)
    return DensityOpInputs(config, build_normalized_tilt(f), auxiliary)
