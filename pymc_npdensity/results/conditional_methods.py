"""SciPy-style methods of a conditional density, which also take ``group`` and ``given``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.progress import ProgressMixin
from pymc_npdensity.results.broadcasting import broadcast_query
from pymc_npdensity.results.conditional_evaluator import ConditionalEvaluator
from pymc_npdensity.results.methods import PLACEHOLDER_POINT, DistributionMethods, LogFunction
from pymc_npdensity.results.pairing import get_draw_indices, has_draw_dims


@dataclass(frozen=True, eq=False)
class RowwiseMethods(DistributionMethods):
    """Evaluates point `i` at `covariates[i]`: by draw if there is a `template`, else their mean."""

    evaluator: ConditionalEvaluator
    covariates: Array
    template: xr.DataArray | None = None

    @property
    def _leading_template(self) -> xr.DataArray:
        return xr.DataArray(0.0) if self.template is None else self.template

    @property
    def _filled_covariates(self) -> Array:
        """The covariates with 0 for NaN; `_apply_labeled` masks the results of such rows."""
        return np.nan_to_num(self.covariates)

    def _apply_labeled(
        self,
        x: Any,
        dim: str,
        name: str,
        function: Callable[[Array], Array],
        find_valid: Callable[[Array], Array] = np.isreal,
    ) -> xr.DataArray:
        # Dropping invalid points would misalign them with the rows, so they are masked instead.
        def apply_masked(points: Array) -> Array:
            is_missing = np.isnan(points) | np.isnan(self.covariates).any(axis=1)
            is_valid = find_valid(points) & ~is_missing
            values = function(np.where(is_valid, points, PLACEHOLDER_POINT))
            return np.where(is_valid, values, np.nan)

        return super()._apply_labeled(x, dim, name, apply_masked, np.isreal)

    def _evaluate_log_function(self, function: LogFunction, x: Array) -> Array:
        return self.evaluator.apply_function(
            lambda distribution, rows: function(distribution, x[rows]),
            self._filled_covariates,
            log_mean_exp if self.template is None else np.asarray,
        )

    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        if self.template is None:
            return self.evaluator.compute_predictive_quantiles(p, q, self._filled_covariates)
        return self.evaluator.compute_quantiles(p, q, self._filled_covariates)


@dataclass(frozen=True, eq=False, kw_only=True)
class _PairedMethods(RowwiseMethods):
    """Evaluates point `i` at `covariates[i]`, under the draw `draw_indices[i]`."""

    draw_indices: Array

    def _evaluate_log_function(self, function: LogFunction, x: Array) -> Array:
        return self.evaluator.apply_paired(
            lambda distribution, rows: function(distribution, x[rows]),
            self.draw_indices,
            self._filled_covariates,
        )

    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        return self.evaluator.apply_paired(
            lambda distribution, rows: distribution.quantile(p[rows], q[rows]),
            self.draw_indices,
            self._filled_covariates,
        )


class ConditionalMethods(ProgressMixin):
    """The methods of a distribution, which also take ``group`` and ``given``."""

    evaluator: ConditionalEvaluator
    _draw_template: xr.DataArray | None = None
    """The trace's template to evaluate each draw, or None for the predictive distribution."""

    def _query(
        self,
        method: Callable[[DistributionMethods, Any], xr.DataArray],
        x: Any,
        dim: str,
        group: Any,
        given: Any,
    ) -> xr.DataArray:
        """Return `method` at `x`, broadcast against `group` and `given`."""
        evaluator, template = self.evaluator, self._draw_template
        design = evaluator.regression_spec.design
        points, covariates = broadcast_query(design, x, dim, group, given, template)
        if template is None or not has_draw_dims(points):
            return method(RowwiseMethods(evaluator, covariates, template), points)
        draw_indices = get_draw_indices(points, template)
        paired = _PairedMethods(evaluator, covariates, draw_indices=draw_indices)
        return method(paired, points).transpose(*template.dims, ...)

    def logpdf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the log of :meth:`pdf`."""
        return self._query(DistributionMethods.logpdf, x, "x", group, given)

    def pdf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the density. It integrates to one minus the mass of any atoms."""
        return self._query(DistributionMethods.pdf, x, "x", group, given)

    def logcdf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the log of :meth:`cdf`."""
        return self._query(DistributionMethods.logcdf, x, "x", group, given)

    def cdf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return P(Y <= x)."""
        return self._query(DistributionMethods.cdf, x, "x", group, given)

    def logsf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the log of :meth:`sf`."""
        return self._query(DistributionMethods.logsf, x, "x", group, given)

    def sf(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the survival function, P(Y > x)."""
        return self._query(DistributionMethods.sf, x, "x", group, given)

    def hazard(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the density divided by the survival function."""
        return self._query(DistributionMethods.hazard, x, "x", group, given)

    def cumulative_hazard(self, x: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return minus the log of the survival function."""
        return self._query(DistributionMethods.cumulative_hazard, x, "x", group, given)

    def ppf(self, q: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the quantile function, the inverse of :meth:`cdf`."""
        return self._query(DistributionMethods.ppf, q, "q", group, given)

    def isf(self, q: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the inverse of :meth:`sf`."""
        return self._query(DistributionMethods.isf, q, "q", group, given)
