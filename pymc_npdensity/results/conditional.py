"""The result class of a density that depends on groups, covariates or its own lagged values."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.io.spec import EFFECTS, GIVEN, SIZES, TILT
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.regression.covariates import GROUP
from pymc_npdensity.results.arviz_groups import ChunkFunction, add_arviz_groups
from pymc_npdensity.results.base import SELECT_ROW_HINT, BasePosterior
from pymc_npdensity.results.broadcasting import broadcast_query
from pymc_npdensity.results.conditional_draws import ConditionalDraws
from pymc_npdensity.results.conditional_evaluator import ConditionalEvaluator
from pymc_npdensity.results.conditional_methods import ConditionalMethods, RowwiseMethods
from pymc_npdensity.results.conditional_tabulation import map_tabulated_rows, tabulate_row
from pymc_npdensity.results.contrasts import compute_contrast
from pymc_npdensity.results.covariate_rows import (
    broadcast_rows,
    encode_rows,
    encode_rows_or_default,
)
from pymc_npdensity.results.extrapolation import find_group_cutoffs, get_group_indices
from pymc_npdensity.results.labels import SAMPLE_DIMS
from pymc_npdensity.results.markov import (
    compute_forecast_density,
    compute_stationary_density,
    simulate_paths,
)
from pymc_npdensity.results.methods import CURVE_METHODS
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.stats import loo
from pymc_npdensity.stats.bands import compute_band
from pymc_npdensity.stats.summaries import compute_quantile_rows, mark_extrapolated, summarize_draws
from pymc_npdensity.validation import validate_option

_DIAGNOSTIC_LEVELS = np.tile([1, 5, 9, 3, 7, 2, 6, 4, 8], 3) / 10
"""The decile monitored at each of 27 evenly spaced rows; adjacent rows get distant deciles."""


@DensityPosterior.register
class ConditionalPosterior(ConditionalMethods, BasePosterior):
    """A :class:`DensityPosterior` whose methods take ``group`` and ``given``.

    Points, groups and covariates broadcast as in NumPy, so that columns of equal length are read
    row by row; vectors of different lengths are crossed. Quantile levels are always crossed with
    the rows. DataArrays broadcast by name. With no ``group`` you get every group, and
    ``group="new"`` is an unobserved group.

    :meth:`at` gives the density in one group, or at one value, as a univariate result.
    """

    is_conditional = True
    _MISSING_MEMBER_HINTS: ClassVar[dict[str, str]] = {
        "predictive": SELECT_ROW_HINT,
        **dict.fromkeys(
            ("log_evidence", "log_evidence_error"),
            "Compare fits with groups, covariates or lags by `loo()` and `az.compare`.",
        ),
    }

    def __init__(
        self, idata: xr.DataTree, name: str | None = None, group: str = "posterior"
    ) -> None:
        super().__init__(idata, name, group)
        reader = self.reader
        self.template, self.regression_spec = reader.read_template(), reader.regression_spec
        self.fitted_covariates: Array = np.asarray(idata["constant_data"][self.name + GIVEN])
        """The encoded covariates of the fitted rows."""
        tilt = np.ascontiguousarray(reader.read_draw_array(TILT), dtype=float)
        self.evaluator = ConditionalEvaluator(
            self.regression_spec, self.spec.grid, tilt, reader.read_draw_array(EFFECTS)
        )
        observations = next(iter(reader.incomplete_observations), None)
        self._group_cutoffs = find_group_cutoffs(
            observations, self.regression_spec.design, self.fitted_covariates
        )
        if reader.is_extrapolation_required:
            self.evaluator = self.evaluator.extrapolate_tails(self._group_cutoffs, reader.window)
        self.draws = ConditionalDraws(self)

    @property
    def groups(self) -> list[Any]:
        """The labels of the groups; empty for a fit without ``by``."""
        first = self.regression_spec.design.covariates[0]
        return list(first.levels) if first.allows_new_level else []

    @property
    def sizes(self) -> xr.DataArray:
        """The sd of each term of the location, the log scale and the shape, by draw."""
        sizes = self.reader.read_variable(SIZES)
        return sizes.rename({sizes.dims[-1]: "term"}).rename("sd")

    @property
    def atoms(self) -> xr.DataArray:
        """The predictive probability of each atom in each group; see also ``draws.atoms``."""
        if all(covariate.allows_new_level for covariate in self.regression_spec.design.covariates):
            return self.draws.atoms().mean(SAMPLE_DIMS)
        if self.regression_spec.atoms:
            raise ValueError(
                "The probability of each atom varies with the covariates: use "
                "`post.at(given=...).atoms` or `post.draws.atoms(given=...)`."
            )
        return xr.DataArray(np.empty(0), {"atom": np.empty(0)}, name="mass")

    def at(self, group: Any = None, given: Any = None) -> DensityPosterior:
        """Return the density in one group, or at one value of the covariates, for each draw."""
        covariates = encode_rows(self, group, given)
        if len(covariates) != 1:
            raise ValueError(f"Name one `group` or one value of `given`, not {len(covariates)}.")
        return tabulate_row(self, covariates[0])

    def rvs(
        self,
        size: int | tuple[int, ...] = (),
        random_state: Any = None,
        *,
        group: Any = None,
        given: Any = None,
    ) -> xr.DataArray:
        """Return independent random values from the predictive distribution."""
        layout, covariates = broadcast_rows(self, group, given, size)
        rng = np.random.default_rng(random_state)
        draw_indices = rng.integers(self.template.size, size=len(covariates))
        values = self.evaluator.sample_values(draw_indices, covariates, rng)
        return layout.copy(data=values.reshape(layout.shape)).rename("rvs")

    def band(
        self,
        x: Any,
        prob: float | None = None,
        kind: str = "pointwise",
        of: str = "pdf",
        *,
        group: Any = None,
        given: Any = None,
    ) -> xr.DataArray:
        """Return a credible band, as :meth:`DensityPosterior.band` does.

        With ``of="ppf"``, ``x`` holds the levels of quantile curves. A simultaneous band holds
        over all requested groups and covariate values.
        """
        methods = {**CURVE_METHODS, "ppf": "ppf"}
        method = methods[validate_option(of, "of", methods)]
        dim = "q" if method == "ppf" else "x"
        points, covariates = broadcast_query(self.regression_spec.design, x, dim, group, given)

        def evaluate_draws(indices: Array) -> Array:
            rowwise = RowwiseMethods(self.evaluator, covariates[indices], self.template)
            return getattr(rowwise, method)(xr.DataArray(points.values.ravel()[indices])).values

        return compute_band(evaluate_draws, points, self.template.size, prob, kind, method)

    def estimate(
        self, x: Any, loss: str = "kl", *, group: Any = None, given: Any = None
    ) -> xr.DataArray:
        """Return the Bayes estimator of the density, as :meth:`DensityPosterior.estimate` does."""
        if loss == "kl":
            return self.pdf(x, group=group, given=given)
        return map_tabulated_rows(self, DensityPosterior.estimate, group, given, x, loss)

    def restricted_mean(self, t: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the mean of min(Y, t) for each draw."""
        return self.draws.restricted_mean(t, group=group, given=given)

    def modes(
        self, prominence: float | None = None, *, group: Any = None, given: Any = None
    ) -> xr.Dataset:
        """Return the modes in one group, or at one value of the covariates."""
        return self.at(group, given).modes(prominence)

    def to_pymc(self, name: str, *, group: Any = None, given: Any = None, **kwargs: Any) -> Any:
        """Add the predictive density in one group, or at one value, to the current model."""
        return self.at(group, given).to_pymc(name, **kwargs)

    def add_groups(self, random_seed: Any = None) -> xr.DataTree:
        """Add ArviZ's groups to ``idata``, as :meth:`DensityPosterior.add_groups` does."""
        return add_arviz_groups(self, self._scorer, self._map_fitted_rows, random_seed)

    def _map_fitted_rows(self, function: ChunkFunction, indices: Array) -> Array:
        return self.evaluator.apply_function(function, self.fitted_covariates[indices])

    def summary(
        self, prob: float | None = None, *, group: Any = None, given: Any = None
    ) -> pd.DataFrame:
        """Return the quantiles and atoms in each group, by default at three covariate values.

        These are the 10%, 50% and 90% quantiles of the covariates. For one group or value the
        result is :meth:`DensityPosterior.summary`, which also has the moments.
        """
        covariates = encode_rows_or_default(self, group, given)
        if len(covariates) == 1:
            summary = tabulate_row(self, covariates[0]).summary(prob)
        else:
            summary = self._summarize_rows(covariates, prob)
        cutoffs = self._group_cutoffs[get_group_indices(self._group_cutoffs, covariates)]
        predictive = RowwiseMethods(self.evaluator, covariates)
        return mark_extrapolated(summary, predictive, cutoffs, self.reader.window)

    def _summarize_rows(self, covariates: Array, prob: float | None) -> pd.DataFrame:
        """Return the summary of the quantiles and atoms at each row of `covariates`."""

        def compute_quantiles(levels: Array) -> xr.DataArray:
            rowwise = RowwiseMethods(
                self.evaluator, covariates.repeat(len(levels), 0), self.template
            )
            return rowwise.ppf(
                xr.DataArray(np.tile(levels, (len(covariates), 1)), dims=("row", "q"))
            )

        statistics, design = compute_quantile_rows(compute_quantiles), self.regression_spec.design
        if atoms := self.regression_spec.atoms:
            median, masses = statistics["median"], self.evaluator.compute_atom_masses(covariates)
            for atom, mass in zip(atoms, masses[:-1], strict=True):
                statistics[f"P(X = {atom:.12g})"] = median.copy(data=mass.reshape(median.shape))
        by_row = {
            f"{index} {name}": values.isel(row=index)
            for index in range(len(covariates))
            for name, values in statistics.items()
        }
        index = pd.MultiIndex.from_tuples(
            [(*design.decode_row(row), name) for row in covariates for name in statistics],
            names=[*(covariate.name for covariate in design.covariates), None],
        )
        return summarize_draws(by_row, prob).set_axis(index)

    def contrast(
        self, a: Any, b: Any, *, x: Any = None, q: Any = None, given: Any = None
    ) -> xr.Dataset:
        """Return the posterior of the differences between two groups, ``a`` minus ``b``.

        Without groups, ``a`` and ``b`` are values of the covariates. With both, ``given`` is the
        value of the covariates at which the groups are compared.

        Returns
        -------
        xarray.Dataset
            For each draw: the differences in ``pdf`` and ``cdf`` at ``x``, in the ``quantile`` at
            each level ``q`` and in the ``mean``; ``prob_greater``, which is P(A > B) for
            independent values; and ``prob_equal``, which only atoms make positive.
        """
        if self.groups:
            return compute_contrast(self.at(a, given), self.at(b, given), x, q)
        return compute_contrast(self.at(given=a), self.at(given=b), x, q)

    def forecast(self, steps: int, start: Any = None, random_seed: Any = None) -> xr.DataArray:
        """Return one future path of the series for each draw, with dims ``chain, draw, step``.

        ``start`` holds the latest values, oldest first; by default the end of the fitted series.
        """
        paths = simulate_paths(self.evaluator, steps, start, random_seed)[0]
        coords = {**self.template.coords, "step": np.arange(1, steps + 1)}
        return xr.DataArray(
            paths.reshape(*self.template.shape, -1), coords, (*SAMPLE_DIMS, "step"), "forecast"
        )

    def ahead(self, steps: int, start: Any = None, random_seed: Any = None) -> DensityPosterior:
        """Return the density of the value ``steps`` steps ahead.

        Each draw is the transition density at the end of its simulated path. So the predictive
        density is that of the forecast, and the bands include the randomness of the path.
        """
        return compute_forecast_density(self, self.evaluator, steps, start, random_seed)

    def stationary(self, draws: int = 400) -> DensityPosterior:
        """Return the stationary density of a chain with one lag, for about ``draws`` draws."""
        return compute_stationary_density(self, self.evaluator, self.fitted_covariates[:, 0], draws)

    def _compute_diagnostic_logpdf(self) -> Array:
        distinct = np.unique(self.fitted_covariates, axis=0)
        indices = np.linspace(0, len(distinct) - 1, len(_DIAGNOSTIC_LEVELS)).round().astype(int)
        covariates, thinned = distinct[indices], self.evaluator.thin_draws(20)
        y = np.median(thinned.compute_continuous_quantiles(_DIAGNOSTIC_LEVELS, covariates), axis=0)
        return self.evaluator.apply_function(
            lambda distribution, rows: distribution.logpdf(y[rows]), covariates
        )

    def _compute_psis_scores(self, observations: Observations, r_eff: float) -> Array:
        return self.evaluator.apply_function(
            lambda distribution, rows: compute_pointwise_logp(
                distribution, observations.select_rows(rows)
            ),
            self.fitted_covariates,
            lambda log_likelihood: loo.compute_psis_scores(log_likelihood, r_eff),
        )

    def _describe_model(self) -> dict[str, str]:
        names = [
            f"{len(covariate.levels):,} groups"
            if covariate.name == GROUP and covariate.allows_new_level
            else covariate.name
            for covariate in self.regression_spec.design.covariates
        ]
        lines = super()._describe_model() | {"given": ", ".join(names)}
        atoms = ", ".join(f"{atom:g}" for atom in self.regression_spec.atoms)
        return lines | ({"atoms": atoms} if atoms else {})
