"""Distances from the draws of a posterior to a known density."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.distributions.draws import iterate_draw_blocks
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.protocol import Distribution
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import inherit_progress
from pymc_npdensity.results import conditional_distances
from pymc_npdensity.results.base import require_univariate
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.labels import label_draws
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reference_density import ReferenceDensity, build_reference_density
from pymc_npdensity.stats.bands import resolve_probability
from pymc_npdensity.stats.diagnostics import compute_mcse
from pymc_npdensity.stats.distances import METRIC_TABLE, CdfPair, DensityPair, PartitionPair
from pymc_npdensity.validation import to_float_vector, validate_integer, validate_option

METRICS = tuple(METRIC_TABLE)
_MAX_PARTITION_SIZE = 100_000


class DistanceCalculator:
    """Evaluates the metrics of `METRIC_TABLE` against `truth`, whose terms it caches.

    `partition` is a number of cells of equal true probability, or their cut points.
    """

    def __init__(self, truth: ReferenceDensity, partition: Any) -> None:
        self.truth, self.rule, self.x = truth, truth.rule, truth.rule.nodes[0]
        if np.ndim(partition) == 0:
            cell_count = validate_integer(partition, "partition", 2, _MAX_PARTITION_SIZE)
            self.cut_points = truth.quantile(np.arange(1, cell_count) / cell_count)
        else:
            self.cut_points = np.unique(to_float_vector(partition, "partition"))

    @cached_property
    def _tail_probabilities(self) -> tuple[Array, Array, int]:
        """The sorted nodes and edges, the smaller true tail at each, and the median's index."""
        points = np.unique(np.r_[self.x, self.rule.edges])
        cdf, sf = self.truth.compute_tail_probabilities(points)
        return points, np.minimum(cdf, sf), int((cdf < sf).sum())

    def _pair_densities(self, distribution: MixedDistribution, shift: float) -> DensityPair:
        atom_mass = distribution.masses[..., :-1].sum(axis=-1) if distribution.atoms else 0.0
        log_q = distribution.logpdf(self.x + shift)
        return DensityPair(self.truth.log_values, log_q, self.rule.integrate, atom_mass)

    def _pair_partitions(self, distribution: Distribution, shift: float) -> PartitionPair:
        cdf_p, _ = self.truth.compute_tail_probabilities(self.cut_points)
        return PartitionPair(cdf_p, np.exp(distribution.logcdf(self.cut_points + shift)))

    def _pair_cdfs(self, distribution: Distribution, shift: float) -> CdfPair:
        points, true_tails, median_index = self._tail_probabilities
        lower_half, upper_half = np.split(points + shift, [median_index])
        log_tails = distribution.logcdf(lower_half), distribution.logsf(upper_half)
        difference = np.abs(np.exp(np.concatenate(log_tails, axis=-1)) - true_tails)
        return CdfPair(difference, points.searchsorted(self.x), self.rule.integrate)

    def compute_distances(
        self, distribution: MixedDistribution, metrics: Sequence[str], shift: float = 0.0
    ) -> dict[str, Array]:
        """Return each metric for every draw. `distribution` is evaluated at x + `shift`."""
        pair_types = {METRIC_TABLE[name].pair_type for name in metrics}
        pairs: dict[type, Any] = {
            pair_type: build_pair(distribution, shift)
            for pair_type, build_pair in (
                (DensityPair, self._pair_densities),
                (PartitionPair, self._pair_partitions),
                (CdfPair, self._pair_cdfs),
            )
            if pair_type in pair_types
        }
        return {
            name: METRIC_TABLE[name].compute_distance(pairs[METRIC_TABLE[name].pair_type])
            for name in metrics
        }


def _validate_posterior(post: Any) -> None:
    if not isinstance(post, DensityPosterior):
        raise TypeError(
            f"`post` must be a DensityPosterior, not {type(post).__name__}: get one from "
            "`npd.posterior(idata)`."
        )


def build_distance_calculator(
    post: DensityPosterior, truth: Any, partition: Any
) -> DistanceCalculator:
    """Return a calculator whose quadrature rule resolves the draws of `post`."""
    _validate_posterior(post)
    require_univariate(post, "distance")
    return DistanceCalculator(build_reference_density(truth, post.draws.distribution), partition)


def compute_draw_distances(
    post: DensityPosterior, calculator: DistanceCalculator, metrics: Sequence[str]
) -> dict[str, xr.DataArray]:
    """Return each metric with dims `chain, draw`."""
    blocks = [
        calculator.compute_distances(draws, metrics)
        for draws in iterate_draw_blocks(post.draws.distribution, len(calculator.x))
    ]
    return {
        metric: label_draws(
            np.concatenate([block[metric] for block in blocks]), post.template, metric
        )
        for metric in metrics
    }


def compute_all_distances(
    post: DensityPosterior, calculator: DistanceCalculator, metrics: Sequence[str]
) -> tuple[dict[str, xr.DataArray], dict[str, float]]:
    """Return each metric for every draw, and for the predictive density."""
    errors = calculator.compute_distances(post.predictive.density, metrics, post.predictive.shift)
    by_draw = compute_draw_distances(post, calculator, metrics)
    return by_draw, {metric: float(errors[metric]) for metric in metrics}


def _compute_design_distances(
    post: ConditionalPosterior, truth: Any, metrics: Sequence[str], design: dict[str, Any]
) -> tuple[dict[str, xr.DataArray], dict[str, float]]:
    metrics = [validate_option(name, "metric", conditional_distances.METRICS) for name in metrics]
    distances = conditional_distances.compute_conditional_distances(post, truth, metrics, **design)
    by_draw = {
        metric: label_draws(values[:-1], post.template, metric)
        for metric, values in distances.items()
    }
    return by_draw, {metric: float(values[-1]) for metric, values in distances.items()}


@inherit_progress
def compute_posterior_distances(
    post: DensityPosterior, truth: Any, metrics: Sequence[str], partition: Any = 20, **design: Any
) -> tuple[dict[str, xr.DataArray], dict[str, float]]:
    """Validate the arguments of :func:`distance`, and return as :func:`compute_all_distances`."""
    _validate_posterior(post)
    if post.is_conditional:
        return _compute_design_distances(cast(ConditionalPosterior, post), truth, metrics, design)
    metrics = [validate_option(metric, "metric", METRICS) for metric in metrics]
    calculator = build_distance_calculator(post, truth, partition)
    if design:
        raise TypeError(f"`{min(design)}` does not apply to one density.")
    return compute_all_distances(post, calculator, metrics)


def distance(
    post: DensityPosterior,
    truth: Any,
    metric: str = "hellinger",
    *,
    partition: Any = 20,
    **where: Any,
) -> xr.DataArray:
    r"""Return the distance from each draw q to a known density p, over the entire support.

    Parameters
    ----------
    post : DensityPosterior
    truth : distribution or callable
        Anything with ``logpdf`` or ``pdf``, a PyMC ``.dist()``, or a density function.
    metric : str
        ================  ==================================================================
        ``l1``            :math:`\int |p - q|`, in [0, 2]
        ``hellinger``     the root of :math:`\int (\sqrt p - \sqrt q)^2`, in [0, sqrt 2]
        ``kl``            :math:`K = \int p \log(p / q)`
        ``kl_variation``  :math:`V = \int p \log^2(p / q)` (Martin and Hong, section 2.2)
        ``partition``     :math:`\sum_{A \in T} |P(A) - Q(A)|` (Barron 1988, section 1)
        ``kolmogorov``    the maximum difference between the cdfs
        ``wasserstein``   the area between the cdfs
        ================  ==================================================================
    partition : int or array_like, default 20
        T, as a number of cells that are equally likely under the truth, or as its cut points.
    **where
        For a conditional density, ``group`` and ``given``: the design, by default the fitted rows.

    Notes
    -----
    A conditional density's truth is a dict by group, a function from the covariates to a
    distribution, or a density function of y and then the covariates. Its ``l1``, ``kl`` and
    ``kl_variation`` are means over the design. ``hellinger`` is the root mean square, H_n;
    ``max_hellinger`` the maximum; and ``hellinger_q`` the arithmetic mean, which is H_Q if
    ``given`` is a sample from Q (Martin and Hong, sections 6 and 7). A design of more than 48
    distinct rows is represented by a stratified sample of them and its extremes.

    Returns
    -------
    xarray.DataArray
        Dims ``chain, draw``; inf where the integral diverges.
    """
    return compute_posterior_distances(post, truth, [metric], partition, **where)[0][metric]


def concentration(
    post: DensityPosterior,
    truth: Any,
    metrics: Sequence[str] | None = None,
    *,
    prob: float | None = None,
    partition: Any = 20,
    **where: Any,
) -> pd.DataFrame:
    """Summarize the posterior's concentration around a known density, one row per metric.

    The arguments are as for :func:`distance`; ``prob`` is by default ArviZ's ``stats.ci_prob``.

    Returns
    -------
    pandas.DataFrame
        ``predictive`` is the predictive density's error. ``mean`` is the posterior mean
        distance, and ``mcse`` its Monte Carlo error. Columns such as ``radius_50`` are the radii
        of the balls around the truth that contain that percentage of the posterior.
    """
    levels = sorted({0.5, resolve_probability(prob), 0.99})
    _validate_posterior(post)
    if metrics is None:
        metrics = conditional_distances.METRICS if post.is_conditional else METRICS
    by_draw, errors = compute_posterior_distances(
        post, truth, [metrics] if isinstance(metrics, str) else metrics, partition, **where
    )
    rows = {
        metric: {
            "predictive": errors[metric],
            "mean": float(values.values.mean()),
            "mcse": compute_mcse(values.values),
            **{
                f"radius_{100 * level:g}": np.quantile(values.values, level, method="inverted_cdf")
                for level in levels
            },
        }
        for metric, values in by_draw.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")
