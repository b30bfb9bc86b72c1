"""Parse the variables and metadata that a trace stores for one random density."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.warp import WarpedDistribution
from pymc_npdensity.io.schema import load_document
from pymc_npdensity.io.spec import (
    ATOMS,
    FAMILY,
    JOINT,
    LINK,
    PREDICTIVE,
    SPEC,
    TILT,
    DensitySpec,
    JointSpec,
    ObservedVariableSpec,
    iterate_metadata,
    read_observations,
)
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.regression.spec import RegressionSpec
from pymc_npdensity.results.extrapolation import fill_cutoffs, find_cutoffs, find_window
from pymc_npdensity.results.labels import SAMPLE_DIMS
from pymc_npdensity.results.warped_draws import tabulate_warped_draws
from pymc_npdensity.stats.diagnostics import ATTEMPTS_SUFFIX


@dataclass(frozen=True, eq=False)
class TraceReader:
    """Read access to the random density `name` in the group `group` of `idata`."""

    idata: xr.DataTree
    name: str
    group: str

    def read_document(self, suffix: str) -> str | None:
        """Return the JSON text stored as `name + suffix`, or None if there is none."""
        return dict(iterate_metadata(self.idata, suffix)).get(self.name)

    def read_constant(self, name: str) -> Array | None:
        """Return the variable `name` of ``constant_data``, or None if there is none."""
        constants = self.idata["constant_data"]
        return np.asarray(constants[name]) if name in constants.data_vars else None

    def read_variable(self, suffix: str) -> xr.DataArray:
        """Return the sampled variable `name + suffix`, with leading dims ``chain, draw``."""
        name = self.name + suffix
        if self.group not in self.idata.children or name not in self.idata[self.group].data_vars:
            sampler = "pm.sample_prior_predictive" if self.group == "prior" else "pm.sample"
            raise ValueError(
                f"This trace has no {name!r} in a {self.group} group. Run `{sampler}` on the "
                "model, and keep that variable if you give `var_names`."
            )
        variable = self.idata[self.group].to_dataset()[name]
        missing_dims = [dim for dim in SAMPLE_DIMS if dim not in variable.dims]
        return variable.expand_dims(missing_dims).transpose(*SAMPLE_DIMS, ...)

    @property
    def is_joint(self) -> bool:
        """Whether the density is bivariate."""
        return self.read_document(JOINT) is not None

    @property
    def is_conditional(self) -> bool:
        """Whether the density depends on groups, covariates or lags."""
        return self.read_document(FAMILY) is not None

    @cached_property
    def joint_spec(self) -> JointSpec:
        """The column names and copula base; requires `is_joint`."""
        return JointSpec.from_json(dict(iterate_metadata(self.idata, JOINT))[self.name])

    @cached_property
    def regression_spec(self) -> RegressionSpec:
        """The design and support transform; requires `is_conditional`."""
        return RegressionSpec.from_json(dict(iterate_metadata(self.idata, FAMILY))[self.name])

    @cached_property
    def spec(self) -> DensitySpec:
        """The grid, atoms, prior and method; for a joint density, those of its first factor."""
        suffix = self.joint_spec.part_suffixes[0] if self.is_joint else ""
        return DensitySpec.from_json(dict(iterate_metadata(self.idata, SPEC))[self.name + suffix])

    @property
    def domain(self) -> Domain:
        """The domain of the observed values."""
        if self.is_conditional:
            return Domain(*self.regression_spec.transform.support)
        return Domain(*self.spec.grid.support, self.spec.grid.is_circular)

    @property
    def atoms(self) -> tuple[float, ...]:
        """The locations of the point masses."""
        return self.regression_spec.atoms if self.is_conditional else self.spec.atoms

    def read_template(self) -> xr.DataArray:
        """Return an array with the trace's ``chain`` and ``draw`` coordinates."""
        tilt = self.read_variable(TILT)
        return tilt.isel({tilt.dims[-1]: 0}, drop=True)

    def read_draw_array(self, suffix: str) -> Array:
        """Return the values of the variable `name + suffix`, with chains and draws on axis 0."""
        values = self.read_variable(suffix).values
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def read_draws(self) -> MixedDistribution:
        """Return the stored draws of a univariate density."""
        spec = self.spec
        # Queries index columns, so columns are kept contiguous.
        tilt = np.asfortranarray(self.read_draw_array(TILT), dtype=float)
        if spec.has_warp:
            # The tilt of a latent density is followed by the intercept and slope of its warp.
            shape = GridDensity(spec.grid, tilt[:, :-2])
            return tabulate_warped_draws(
                WarpedDistribution(
                    shape, center=spec.center, intercept=tilt[:, -2:-1], slope=tilt[:, -1:]
                )
            )
        masses = self.read_draw_array(ATOMS) if spec.atoms else None
        return MixedDistribution(GridDensity(spec.grid, tilt), spec.atoms, masses, spec.center)

    def read_exact_predictive(self) -> MixedDistribution | None:
        """Return the predictive distribution that a conjugate fit stored, if it is valid."""
        prefix, grid = self.name + PREDICTIVE, self.spec.grid
        tilt = self.read_constant(prefix + TILT) if self.group == "posterior" else None
        # A stored predictive lacks the uncertainty beyond censoring and truncation.
        if tilt is None or np.isfinite([self.cutoffs, self.window]).any():
            return None
        density = GridDensity(grid, normalize_tilt(grid, tilt))
        return MixedDistribution(density, self.spec.atoms, self.read_constant(prefix + ATOMS))

    def read_attempts(self) -> list[dict[str, Any]]:
        """Return the method and diagnostics of each sampling attempt of ``npd.fit``."""
        text = self.read_document(ATTEMPTS_SUFFIX)
        return [] if text is None else list(load_document(ATTEMPTS_SUFFIX, text)["attempts"])

    def count_divergences(self) -> int:
        """Return the number of divergent transitions; 0 for prior draws."""
        statistics = self.idata.children.get("sample_stats") if self.group == "posterior" else None
        if statistics is None or "diverging" not in statistics:
            return 0
        return int(np.count_nonzero(statistics["diverging"]))

    def read_log_likelihood(self, variable_name: str) -> Array:
        """Return the log-likelihood that PyMC computed for a variable, with shape (draw, row)."""
        group = self.idata.children.get("log_likelihood")
        if group is None or variable_name not in group:
            raise ValueError(
                f"{variable_name!r} has a `loc` or `scale`, so the trace alone does not give its "
                "log-likelihood. Call `pm.compute_log_likelihood(idata)` in the model."
            )
        values = group[variable_name].transpose(*SAMPLE_DIMS, ...).values
        return values.reshape(values.shape[0] * values.shape[1], -1)

    @cached_property
    def variable_specs(self) -> dict[str, ObservedVariableSpec]:
        """The metadata of each observed variable that has this density."""
        observed_data = self.idata.children.get("observed_data")
        observed_names = () if observed_data is None else observed_data.data_vars
        return {
            name: variable_spec
            for name, text in iterate_metadata(self.idata, LINK)
            if (variable_spec := ObservedVariableSpec.from_json(text)).density == self.name
            and name in observed_names
        }

    @cached_property
    def untransformed_observations(self) -> dict[str, Observations]:
        """The rows of each observed variable that has no ``loc`` or ``scale``."""
        return {
            name: read_observations(self.idata, name, variable_spec, self.domain, self.atoms)
            for name, variable_spec in self.variable_specs.items()
            if variable_spec.is_untransformed
        }

    def read_transformed_observations(self, variable_name: str) -> Observations:
        """Return the rows of an observed variable that has a ``loc`` or ``scale``."""
        variable_spec = self.variable_specs[variable_name]
        return read_observations(self.idata, variable_name, variable_spec, Domain(), ())

    @property
    def _is_untransformed(self) -> bool:
        """Whether there are observed variables, and none has a ``loc`` or ``scale``."""
        specs = self.variable_specs.values()
        return bool(specs) and all(spec.is_untransformed for spec in specs)

    @cached_property
    def incomplete_observations(self) -> list[Observations]:
        """The rows of all observed variables if any is censored or truncated, else an empty list.

        It is also empty for prior draws, and if any variable has a ``loc`` or ``scale``.
        """
        if self.group != "posterior" or not self._is_untransformed:
            return []
        columns = {column for spec in self.variable_specs.values() for column in spec.columns}
        is_incomplete = bool(columns & {"lower", "window_lower"})
        return list(self.untransformed_observations.values()) if is_incomplete else []

    @cached_property
    def window(self) -> Array:
        """The hull of the truncation windows; -inf or inf on a side that is not truncated."""
        return find_window(self.incomplete_observations)

    @cached_property
    def cutoffs(self) -> Array:
        """The outermost observations on the censored sides; -inf or inf on any other."""
        if self.group != "posterior" or self._is_untransformed:
            return find_cutoffs(self.incomplete_observations)
        # The trace holds neither the rows of `pm.Censored` with `pm.Data`, nor the residuals from
        # `loc` and `scale`.
        return fill_cutoffs(self.spec.censored_range)

    @property
    def is_extrapolation_required(self) -> bool:
        """Whether the stored draws lack the uncertainty beyond censoring and truncation."""
        return self.spec.extrapolate_on_read and self.group == "posterior"
