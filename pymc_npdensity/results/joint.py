"""The result class of a bivariate density."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.distributions.hilbert import GaussianCopulaBase
from pymc_npdensity.io.spec import POINTS
from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.progress import ProgressMixin
from pymc_npdensity.results.base import SELECT_COLUMN_HINT, BasePosterior, PosteriorWithEvidence
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.conditional_tabulation import tabulate_row
from pymc_npdensity.results.joint_distributions import (
    FactorizedDistribution,
    HilbertCurveDistribution,
)
from pymc_npdensity.results.joint_evaluator import JointEvaluator
from pymc_npdensity.results.labels import format_draws_repr, get_rvs_dims, prepend_dims, to_shape
from pymc_npdensity.results.pairing import align_with_draws, evaluate_paired, has_draw_dims
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.tabulation import MAX_THINNED_DRAWS, tabulate_posterior
from pymc_npdensity.stats import loo
from pymc_npdensity.stats.bands import compute_band, resolve_probability
from pymc_npdensity.validation import (
    get_named_columns,
    to_float_vector,
    validate_integer,
    validate_option,
)

_DIAGNOSTIC_POINT_COUNT = 18
_UNIVARIATE_MEMBERS = (
    *("cdf", "logcdf", "sf", "logsf", "hazard", "cumulative_hazard", "ppf", "isf"),
    *("predictive", "restricted_mean", "modes", "contrast", "to_pymc"),
)


def _parse_points(x: Any, names: tuple[str, ...]) -> tuple[xr.DataArray, Array]:
    """Return an array with the dims of the result, and `x` with shape (point, 2)."""
    if (columns := get_named_columns(x, "x")) is not None:
        if missing := [name for name in names if name not in columns]:
            raise ValueError(f"`x` has no column {missing[0]!r}; this fit has {names}.")
        x = np.stack([to_float_vector(columns[name], "x") for name in names], axis=1)
    if np.shape(x)[-1:] != (2,):
        raise ValueError(f"`x` must have a last axis of length 2, not shape {np.shape(x)}.")
    points = to_float_vector(np.ravel(x), "x").reshape(-1, 2)
    if isinstance(x, xr.DataArray):
        return x.isel({x.dims[-1]: 0}, drop=True), points
    dims = ["point"] if np.ndim(x) == 2 else [f"x_dim_{axis}" for axis in range(np.ndim(x) - 1)]
    return xr.DataArray(np.zeros(np.shape(x)[:-1]), dims=dims), points


class JointDraws(ProgressMixin):
    """The density of each draw: dims start with ``chain, draw``."""

    def __init__(self, evaluator: JointEvaluator, names: tuple[str, ...]) -> None:
        self._evaluator, self._names = evaluator, names

    def __repr__(self) -> str:
        return format_draws_repr(self._evaluator.template, "pdf, logpdf")

    def _evaluate(self, x: Any, name: str, transform: Callable[[Array], Array]) -> xr.DataArray:
        """Return `transform` of the log density at `x`, which is paired if it has draw dims."""
        evaluator, template = self._evaluator, self._evaluator.template
        layout, points = _parse_points(align_with_draws(x, template, "x"), self._names)
        if not has_draw_dims(layout):
            return prepend_dims(evaluator.reduce_logpdf(points, transform), template, layout, name)
        paired = evaluate_paired(
            lambda indices, chunk: transform(evaluator.compute_logpdf(chunk, indices)),
            points.reshape(template.size, layout.size // template.size, 2),
        )
        return xr.DataArray(paired.reshape(layout.shape), layout.coords, layout.dims, name)

    def logpdf(self, x: Any) -> xr.DataArray:
        """Return the log of :meth:`pdf`."""
        return self._evaluate(x, "logpdf", np.asarray)

    def pdf(self, x: Any) -> xr.DataArray:
        """Return the density at points along a last axis of length two."""
        return self._evaluate(x, "pdf", np.exp)


@DensityPosterior.register
class JointPosterior(PosteriorWithEvidence):
    """A :class:`DensityPosterior` of two variables.

    Points are the rows of a table with their two columns, or lie along a last axis of length two.
    :meth:`marginal` and :meth:`conditional` give univariate results.

    Attributes
    ----------
    names : tuple of str
        The names of the two columns.
    """

    is_joint = True
    _MISSING_MEMBER_HINTS: ClassVar[dict[str, str]] = {
        **dict.fromkeys(_UNIVARIATE_MEMBERS, SELECT_COLUMN_HINT),
        "add_groups": "Use `loo()`, whose result `az.compare` takes.",
    }

    def __init__(
        self, idata: xr.DataTree, name: str | None = None, group: str = "posterior"
    ) -> None:
        super().__init__(idata, name, group)
        joint_spec = self.reader.joint_spec
        factor_names = [self.name + suffix for suffix in joint_spec.part_suffixes]
        self._first = DensityPosterior(idata, factor_names[0], group)
        self._second: ConditionalPosterior | None = None
        distribution: FactorizedDistribution | HilbertCurveDistribution
        if joint_spec.copula_base is None:
            self._second = ConditionalPosterior(idata, factor_names[1], group)
            distribution = FactorizedDistribution(
                self._first.draws.distribution, self._second.evaluator
            )
        else:
            distribution = HilbertCurveDistribution(
                joint_spec.copula_base, self._first.draws.distribution
            )
        self.names, self.spec = joint_spec.names, self._first.spec
        self.template = self._first.template
        self.evaluator = JointEvaluator(distribution, self.template, self.spec.grid)
        self.draws = JointDraws(self.evaluator, self.names)
        points = self.reader.read_constant(self.name + POINTS)
        self.weighted_points: Array = np.empty((0, 3)) if points is None else points
        """Both values and the weight of each fitted row."""

    @property
    def factors(self) -> tuple[BasePosterior, ...]:
        """The marginal and the conditional density; for a tree, the density along its curve."""
        return (self._first,) if self._second is None else (self._first, self._second)

    def get_tree_factors(self) -> tuple[GaussianCopulaBase, DensityPosterior]:
        """Return the copula base of a tree, and the posterior of the density along its curve."""
        if (copula_base := self.reader.joint_spec.copula_base) is None:
            raise ValueError(
                'In two dimensions the evidence is available only for prior="polya_tree", and this '
                f"fit's prior is {self.spec.prior}. Compare fits with `loo()` and `az.compare`."
            )
        return copula_base, self._first

    @property
    def atoms(self) -> xr.DataArray:
        """An empty array: a bivariate density has no atoms."""
        return self._first.atoms

    @property
    def observed_name(self) -> str:
        """The name under which LOO labels the rows."""
        return "y"

    @cached_property
    def observations(self) -> Observations | None:
        """The rows of the first column."""
        return self._get_column_observations(0)

    def _get_column_observations(self, column: int) -> Observations | None:
        if not len(self.weighted_points) or self.group != "posterior":
            return None
        values, weights = self.weighted_points[:, column], self.weighted_points[:, 2]
        first = self._first.observations
        weight_type = "frequency" if first is None else first.weight_type
        return Observations(
            values, values, None if (weights == 1).all() else weights, weight_type=weight_type
        )

    def _reduce_draws(self, x: Any, name: str, reduce: Callable[[Array], Array]) -> xr.DataArray:
        """Return `reduce` of the log density by (draw, point), labeled like the points `x`."""
        layout, points = _parse_points(x, self.names)
        values = self.evaluator.reduce_logpdf(points, reduce)
        return xr.DataArray(values.reshape(layout.shape), layout.coords, layout.dims, name)

    def logpdf(self, x: Any) -> xr.DataArray:
        """Return the log of :meth:`pdf`."""
        return self._reduce_draws(x, "logpdf", log_mean_exp)

    def pdf(self, x: Any) -> xr.DataArray:
        """Return the predictive density."""
        return self._reduce_draws(x, "pdf", lambda logpdf: np.exp(logpdf).mean(axis=0))

    def estimate(self, x: Any, loss: str = "kl") -> xr.DataArray:
        """Return the predictive density. The estimators for other losses are univariate."""
        validate_option(loss, "loss", ["kl"])
        return self.pdf(x)

    def band(
        self, x: Any, prob: float | None = None, kind: str = "pointwise", of: str = "pdf"
    ) -> xr.DataArray:
        """Return a credible band for the density, as :meth:`DensityPosterior.band` does."""
        layout, points = _parse_points(x, self.names)
        validate_option(of, "of", ["pdf"])

        def evaluate_draws(indices: Array) -> Array:
            return np.exp(self.evaluator.compute_logpdf(points[indices]))

        return compute_band(evaluate_draws, layout, self.template.size, prob, kind, of)

    def rvs(self, size: int | tuple[int, ...] = (), random_state: Any = None) -> xr.DataArray:
        """Return independent random points of the predictive, along a last dim ``column``."""
        shape, rng = to_shape(size), np.random.default_rng(random_state)
        points = self.evaluator.sample_predictive(int(np.prod(shape)), rng).reshape(*shape, 2)
        dims = [*get_rvs_dims(shape), "column"]
        return xr.DataArray(points, {"column": list(self.names)}, dims, "rvs")

    def hdr(self, prob: Any = (0.5, 0.8, 0.95)) -> xr.DataArray:
        """Return the density levels that bound the highest-density region of each probability.

        They are quantiles of the predictive density at 8,000 points drawn from it (Hyndman 1996),
        so each region's probability is accurate to about 0.005.
        """
        probabilities = np.array([resolve_probability(value) for value in np.ravel(prob)])
        heights = np.exp(np.quantile(self.evaluator.reference_logpdf, 1 - probabilities))
        return xr.DataArray(heights, {"prob": probabilities}, name="pdf")

    def _resolve_column(self, k: int | str) -> int:
        if isinstance(k, str):
            return self.names.index(validate_option(k, "k", self.names))
        return validate_integer(k, "k", 0, 1)

    def marginal(self, k: int | str, draws: int = 400) -> DensityPosterior:
        """Return the density of the column ``k``, an index or a name.

        If that needs numerical integration, the result has about ``draws`` draws.
        """
        column = self._resolve_column(k)
        if column == 0 and self._second is not None:
            return self._first
        thinned = self.evaluator.thin_draws(validate_integer(draws, "draws", 1, MAX_THINNED_DRAWS))
        nodes = self.evaluator.build_integration_nodes(column)
        return tabulate_posterior(
            self,
            thinned.template,
            self.evaluator.build_marginal_grid(column),
            partial(thinned.compute_marginal_logpdf, column, nodes),
            self.names[column],
            observations=self._get_column_observations(column),
        )

    def conditional(self, k: int | str, given: float) -> DensityPosterior:
        """Return the density of the column ``k``, an index or a name, if the other is ``given``."""
        column, value = self._resolve_column(k), float(to_float_vector([given], "given")[0])
        lower, upper = self.evaluator.supports[1 - column]
        if not lower < value < upper:
            raise ValueError(f"`given` must lie inside ({lower:g}, {upper:g}), not at {given!r}.")
        if column == 1 and self._second is not None:
            return tabulate_row(self._second, np.array([value]))
        grid = self.evaluator.build_conditional_grid(column, value)
        compute_logpdf = partial(self.evaluator.compute_slice_logpdf, column, value)
        return tabulate_posterior(self, self.template, grid, compute_logpdf, self.names[column])

    def summary(self, prob: float | None = None) -> pd.DataFrame:
        """Return the summary of each marginal density."""
        return pd.concat({name: self.marginal(name).summary(prob) for name in self.names})

    def _compute_diagnostic_logpdf(self) -> Array:
        first_draw = np.zeros(_DIAGNOSTIC_POINT_COUNT, dtype=int)
        points = self.evaluator.distribution.sample_values(first_draw, np.random.default_rng(0))
        return self.evaluator.compute_logpdf(points)

    def _compute_psis_scores(self, observations: Observations, r_eff: float) -> Array:
        return self.evaluator.reduce_logpdf(
            self.weighted_points[:, :2],
            lambda log_likelihood: loo.compute_psis_scores(log_likelihood, r_eff),
        )

    def _get_reported_method(self) -> str | None:
        # The conditional factor is the one whose sampling may be hard.
        return self.factors[-1].spec.method

    def _describe_model(self) -> dict[str, str]:
        data = " and ".join(self.names)
        if self.observations is not None:
            data += f", {self.weighted_points[:, 2].sum():,.10g} observations"
        return {"prior": self.spec.prior, "data": data}
