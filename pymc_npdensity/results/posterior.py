"""The result class of a univariate density."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.distributions.draws import select_representative_draw
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import REDUCTION_COPY_COUNT, split_into_chunks
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.arviz_groups import ChunkFunction, add_arviz_groups
from pymc_npdensity.results.base import PosteriorWithEvidence
from pymc_npdensity.results.deferred import call_deferred
from pymc_npdensity.results.draws import DensityDraws
from pymc_npdensity.results.extrapolation import extrapolate_draws
from pymc_npdensity.results.labels import SAMPLE_DIMS, get_rvs_dims, to_shape
from pymc_npdensity.results.methods import (
    CURVE_METHODS,
    DistributionMethods,
    LogFunction,
    to_labeled_points,
)
from pymc_npdensity.results.modes import find_modes
from pymc_npdensity.results.predictive import PredictiveDistribution
from pymc_npdensity.stats import loo
from pymc_npdensity.stats.bands import compute_band
from pymc_npdensity.stats.estimators import BAYES_ESTIMATORS
from pymc_npdensity.stats.summaries import compute_quantile_rows, mark_extrapolated, summarize_draws
from pymc_npdensity.validation import validate_option


class DensityPosterior(DistributionMethods, PosteriorWithEvidence):
    """The posterior, or the prior, of a random density.

    Its SciPy-like methods are those of the predictive distribution, the mean of the draws, and
    return a DataArray shaped like their argument. Get one from :func:`fit`, :func:`posterior` or
    :func:`prior_draws`.

    :class:`ConditionalPosterior` and :class:`JointPosterior` are registered subclasses: they pass
    ``isinstance``, and have only the members that are defined for them.

    Attributes
    ----------
    idata : xarray.DataTree
        The complete fit. Saving it saves the fit.
    draws : DensityDraws
        The same methods for each draw, and functionals such as ``mean()``.
    """

    _MISSING_MEMBER_HINTS: ClassVar[dict[str, str]] = {
        "contrast": "A contrast needs groups or covariates: fit with `by=` or `given=`.",
        **dict.fromkeys(("at", "groups", "sizes"), "It needs a fit with `by=` or `given=`."),
        **dict.fromkeys(("forecast", "ahead", "stationary"), "It needs a fit with `lags=`."),
        **dict.fromkeys(("marginal", "conditional", "hdr"), "It needs a fit of two columns."),
    }

    def __init__(
        self, idata: xr.DataTree, name: str | None = None, group: str = "posterior"
    ) -> None:
        super().__init__(idata, name, group)
        reader = self.reader
        self.template, distribution = reader.read_template(), reader.read_draws()
        if reader.is_extrapolation_required:
            is_centered = bool(reader.incomplete_observations)
            distribution = extrapolate_draws(
                distribution, reader.cutoffs, reader.window, is_centered
            )
            grid = distribution.grid
            self.spec = replace(self.spec, grid=grid, extrapolate_on_read=False)
        self.draws = DensityDraws(distribution, self.template)

    @cached_property
    def predictive(self) -> PredictiveDistribution:
        """The mean of the draws, as a `Distribution` on unlabeled arrays."""
        return PredictiveDistribution(self.draws.distribution, self.reader.read_exact_predictive())

    def _evaluate_log_function(self, function: LogFunction, x: Array) -> Array:
        return function(self.predictive, x)

    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        return self.predictive.quantile(p, q)

    def _compute_diagnostic_logpdf(self) -> Array:
        distribution, levels = self.draws.distribution, np.arange(1, 10) / 10
        density = select_representative_draw(distribution).density
        continuous_part = MixedDistribution(density, center=distribution.center)
        return self.draws.logpdf(continuous_part.quantile(levels, 1 - levels)[0]).values

    def _compute_psis_scores(self, observations: Observations, r_eff: float) -> Array:
        return loo.compute_row_scores(self.draws.distribution, observations, r_eff)

    @property
    def atoms(self) -> xr.DataArray:
        """The predictive probability of each atom."""
        masses = self.draws.atoms().mean(SAMPLE_DIMS)
        exact_mean = self.predictive.exact_mean
        return masses if exact_mean is None else masses.copy(data=exact_mean.masses[:-1])

    def rvs(self, size: int | tuple[int, ...] = (), random_state: Any = None) -> xr.DataArray:
        """Return independent random values from the predictive distribution."""
        shape = to_shape(size)
        uniform = np.random.default_rng(random_state).random(int(np.prod(shape)))
        values = self.predictive.tabulated_quantile(uniform, 1 - uniform).reshape(shape)
        return xr.DataArray(values, dims=get_rvs_dims(shape), name="rvs")

    def band(
        self, x: Any, prob: float | None = None, kind: str = "pointwise", of: str = "pdf"
    ) -> xr.DataArray:
        """Return a credible band.

        Parameters
        ----------
        x : array_like
        prob : float, optional
            By default ArviZ's ``stats.ci_prob``.
        kind : {"pointwise", "simultaneous"}
            Whether ``prob`` of the draws lie within the band at each point, or at all of them.
        of : {"pdf", "cdf", "sf", "survival", "hazard", "cumulative_hazard"}

        Returns
        -------
        xarray.DataArray
            Shaped like ``x``, with a last dimension ``ci_bound``.
        """
        points = to_labeled_points(x, "x")
        method = CURVE_METHODS[validate_option(of, "of", CURVE_METHODS)]

        def evaluate_draws(indices: Array) -> Array:
            return getattr(self.draws, method)(xr.DataArray(points.values.ravel()[indices])).values

        return compute_band(evaluate_draws, points, self.template.size, prob, kind, method)

    def estimate(self, x: Any, loss: str = "kl") -> xr.DataArray:
        """Return the Bayes estimator of the density (Barron 1988, section 5).

        For ``"kl"`` it is the predictive density. For ``"hellinger"`` it is the squared mean of
        the root density, and for ``"l1"`` a pointwise quantile; both integrate to one.
        """
        if validate_option(loss, "loss", ("kl", *BAYES_ESTIMATORS)) == "kl":
            return self.pdf(x)
        estimator = BAYES_ESTIMATORS[loss]
        return self._apply_labeled(
            x, "x", "pdf", lambda points: estimator(self.draws.distribution, points)
        )

    def modes(self, prominence: float | None = None) -> xr.Dataset:
        """Return the posterior of the number and the locations of the density's modes.

        Two peaks count as two modes if each has an excess mass of at least ``prominence``: that
        much probability above the level of the minimum between them. The default is 0.01. For a
        tree, whose draws are noisy step functions, it is 1 / sqrt(n) if that is more. Atoms are
        not counted.

        Returns
        -------
        xarray.Dataset
            The ``probability`` of each ``number`` of modes, with its ``mcse``, and the median
            ``place`` of each mode given the most probable number. For each draw, ``n_modes``, and
            their ``location`` and ``height`` from left to right, padded with NaN.
        """
        return find_modes(self.draws.distribution, self.template, prominence, self.observations)

    def restricted_mean(self, t: Any) -> xr.DataArray:
        """Return the mean of min(X, t) for each draw: the area under a survival curve up to `t`."""
        return self.draws.restricted_mean(t)

    def summary(self, prob: float | None = None) -> pd.DataFrame:
        """Return the posterior of the density's moments, quantiles and atoms, with diagnostics.

        A moment that the tails leave undefined has a row of NaN.

        For censored or truncated data, the column ``extrapolated`` marks a quantile whose interval
        extends beyond follow-up or a detection limit, and a moment if over 5% of the mass lies
        there. It marks every row if over 5% of the mass lies outside the truncation windows.
        """
        draws = self.draws
        statistics = {"mean": draws.mean(), "sd": draws.std()}
        if self.spec.grid.is_circular:
            statistics["resultant"] = draws.resultant()
        else:
            statistics |= {"skew": draws.skew(), **compute_quantile_rows(draws.ppf)}
        for atom in self.spec.atoms:
            statistics[f"P(X = {atom:.12g})"] = draws.atoms().sel(atom=atom, drop=True)
        summary = summarize_draws(statistics, prob)
        return mark_extrapolated(summary, self, self.reader.cutoffs[None], self.reader.window)

    def add_groups(self, random_seed: Any = None) -> xr.DataTree:
        """Add ``log_likelihood``, ``posterior_predictive`` and ``log_prior`` to ``idata``.

        These are what ``az.loo``, ``az.compare``, the posterior predictive plots and the prior
        sensitivity tools read. Returns ``idata``.

        Weighted rows become unweighted observations, also in ``observed_data``. Replicates are
        rounded and censored as the data were. For censored data, the group ``predictions`` has the
        uncensored ones: use ``az.plot_ppc_censored(idata, group="predictions")``. The
        log-likelihood of a row that :meth:`loo` refits is shifted by a constant, so that ``az.loo``
        agrees; ``constant_data`` has the shifts, as ``y_loo_offset`` for a variable ``y``.
        """
        return add_arviz_groups(self, self._scorer, self._map_fitted_rows, random_seed)

    def _map_fitted_rows(self, function: ChunkFunction, indices: Array) -> Array:
        positions = np.arange(len(indices))
        # The result may fill most of the memory, so it is allocated once and not concatenated.
        values = np.empty((2, self.template.size, len(indices)))
        for chunk in split_into_chunks(positions, self.template.size, REDUCTION_COPY_COUNT):
            values[..., chunk] = function(self.draws.distribution, chunk)
        return values

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        """Add the predictive density to the current model, as a variable with no free parameters.

        ``kwargs`` are those of :class:`Density`: ``loc``, ``scale``, ``shape``, ``dims``,
        ``observed`` and so on.
        """
        return call_deferred("Density", name, self, **kwargs)

    def _describe_model(self) -> dict[str, str]:
        masses = zip(self.spec.atoms, self.atoms.values, strict=True)
        atoms = ", ".join(f"{atom:g} (mass {mass:.3f})" for atom, mass in masses)
        return super()._describe_model() | ({"atoms": atoms} if atoms else {})
