"""The Kullback-Leibler projection of a density on a family (Martin and Hong, section 5)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.latent_gaussian.laplace import fit_laplace_approximation
from pymc_npdensity.numerics.special import TINY, Array
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.distances import (
    METRICS,
    DistanceCalculator,
    build_distance_calculator,
    compute_draw_distances,
)
from pymc_npdensity.results.methods import DistributionMethods
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reference_density import ReferenceDensity
from pymc_npdensity.stats.distances import compute_starred_distances
from pymc_npdensity.theory.fixed_prior import PriorStudyContext, build_study_context
from pymc_npdensity.validation import validate_option

ASYMPTOTIC_SAMPLE_SIZE = 1e10
"""A sample size at which the prior's effect on the posterior mode is negligible."""


class ProjectedDistanceCalculator(DistanceCalculator):
    """Computes distances from the projection. H*, K* and V* are expectations under the truth."""

    def __init__(
        self, truth: ReferenceDensity, projected: MixedDistribution, partition: Any
    ) -> None:
        super().__init__(ReferenceDensity(projected.logpdf, truth.rule), partition)
        self._node_probabilities = truth.rule.nodes[1] * np.exp(truth.log_values)

    def compute_distances(
        self, distribution: MixedDistribution, metrics: Sequence[str], shift: float = 0.0
    ) -> dict[str, Array]:
        has_mass = self._node_probabilities > 0
        log_ratio = self.truth.log_values[has_mass] - distribution.logpdf(self.x[has_mass] + shift)
        distances = compute_starred_distances(
            log_ratio, self._node_probabilities[has_mass], metrics
        )
        other_metrics = [metric for metric in metrics if metric not in distances]
        distances |= super().compute_distances(distribution, other_metrics, shift)
        return {metric: distances[metric] for metric in metrics}


@dataclass(frozen=True, eq=False, repr=False)
class Projection(DistributionMethods):
    """The density f° of a prior's family that minimizes K(truth, f°). See :func:`projection`.

    It has ``pdf``, ``cdf``, ``ppf`` and the like, so it is accepted as any ``truth`` argument.

    Attributes
    ----------
    kl : float
        K(truth, f°): the approximation error, which does not decrease with the sample size.
    """

    distribution: MixedDistribution
    truth: Any
    kl: float

    def _evaluate_log_function(
        self, function: Callable[[MixedDistribution, Array], Array], x: Array
    ) -> Array:
        return function(self.distribution, x)

    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        return self.distribution.quantile(p, q)

    def distance(
        self, post: DensityPosterior, metric: str = "hellinger", *, partition: Any = 20
    ) -> xr.DataArray:
        r"""Return the distance from f° to each draw q, with dims ``chain, draw``.

        For the truth p, ``"hellinger"`` is the root of
        :math:`H^{*2} = \int (\sqrt q - \sqrt{f°})^2 \, p / f°`, ``"kl"`` is the contrast
        :math:`K^* = K(p, q) - K(p, f°)`, and ``"kl_variation"`` is
        :math:`V^* = \int p \log^2(f° / q)`. The other metrics are those of :func:`npd.distance`.
        """
        metric = validate_option(metric, "metric", METRICS)
        calculator = ProjectedDistanceCalculator(
            build_distance_calculator(post, self.truth, 2).truth, self.distribution, partition
        )
        return compute_draw_distances(post, calculator, [metric])[metric]

    def __repr__(self) -> str:
        return f"Projection: K(truth, projection) = {self.kl:.4g}"


def compute_projection(context: PriorStudyContext) -> MixedDistribution:
    """Return the limit of the maximum likelihood estimate under the true density."""
    prior, grid = context.prior, context.prior.grid
    if grid.is_piecewise_constant:
        tilt = (
            np.log(np.maximum(grid.compute_knot_weights(context.x, context.weights), TINY))
            - grid.log_base_masses
        )
    elif (gaussian := prior.gaussian_form) is not None:
        observations = Observations(
            context.x,
            context.x,
            ASYMPTOTIC_SAMPLE_SIZE * context.weights,
            None,
            prior.context.domain,
        )
        tilt = fit_laplace_approximation(
            gaussian.latent_model, aggregate_observations(observations)
        ).tilt
    else:
        raise ValueError("A projection needs one fixed family: give `length_scale` as a number.")
    return MixedDistribution(GridDensity(grid, normalize_tilt(grid, tilt)))


def projection(
    truth: Any,
    *,
    prior: str = "exponential_series",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
) -> Projection:
    """Return the Kullback-Leibler projection on a prior's family (Martin and Hong, eq. 7).

    A misspecified posterior concentrates on it. The family is the span of a series' terms, a
    process's knots or a tree's leaves. The arguments are as for :func:`kl_mass`.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        nearest = npd.theory.projection(stats.beta(2, 5), prior_kwargs={"terms": 2})
        nearest.kl, nearest.pdf([0.1, 0.5])
    """
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    distribution = compute_projection(context)
    return Projection(
        distribution,
        truth,
        float(context.weights @ (context.log_truth - distribution.logpdf(context.x))),
    )
