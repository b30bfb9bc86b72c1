"""Priors that do not depend on the data, as the papers assume, paired with a true density."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import optimize

from pymc_npdensity.discretization.context import PriorContext, build_prior_context
from pymc_npdensity.distributions.bases import BaseDistribution, build_default_base
from pymc_npdensity.distributions.draws import iterate_draw_blocks
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.fitting import build_prior_config
from pymc_npdensity.inference.smc.annealing import SMCTarget
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain, build_domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.pymc_backend.graph_utils import parse_base
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target
from pymc_npdensity.results.distances import DistanceCalculator
from pymc_npdensity.results.reference_density import (
    ReferenceDensity,
    build_reference_density,
    get_reference_quantiles,
)

MAX_TAIL_INDEX = 4.0
"""The tail index of the default base when there are no data."""


def _build_base_distribution(grid: Grid) -> MixedDistribution:
    return MixedDistribution(GridDensity(grid, normalize_tilt(grid, np.zeros((1, grid.size)))))


def _get_quadrature_nodes(truth: ReferenceDensity) -> tuple[Array, Array, Array]:
    """Return the nodes of non-negligible probability, their probabilities and log densities."""
    x, weights = truth.rule.nodes
    weights = weights * np.exp(truth.log_values)
    is_significant = weights > 1e-17
    return (
        x[is_significant],
        weights[is_significant] / weights[is_significant].sum(),
        truth.log_values[is_significant],
    )


def resolve_support(truth: Any, support: Any, period: float | None) -> Domain:
    """Return the domain of ``support`` and ``period``; by default the support of ``truth``."""
    if support is None and period is None:
        if isinstance(truth, pt.TensorVariable):
            with suppress(ValueError):
                support = parse_base(truth).support
        elif len(points := get_reference_quantiles(truth)):
            support = points[0], points[-1]
    return build_domain(support, period)


def build_standalone_reference(
    truth: Any, support: Any = None, period: float | None = None
) -> ReferenceDensity:
    """Return ``truth`` with a quadrature rule that does not depend on any prior."""
    domain = resolve_support(truth, support, period)
    base = PriorContext(None, domain, None).fixed_base
    assert base is not None
    knots = compute_quantile_knots(base, domain.support, np.linspace(0, 1, 33))
    return build_reference_density(
        truth, _build_base_distribution(Grid(base, knots, is_circular=domain.is_circular))
    )


def build_reference_for_prior(truth: Any, prior: DensityPrior) -> ReferenceDensity:
    """Return ``truth`` with a quadrature rule that also resolves the grid of ``prior``."""
    return build_reference_density(truth, _build_base_distribution(prior.grid))


def _fit_default_base(truth: ReferenceDensity, support: tuple[float, float]) -> BaseDistribution:
    """Return the default base closest to ``truth`` in Kullback-Leibler divergence.

    Fitting the scale and the tail index makes the results invariant to the units of ``truth``.
    """
    lower_quartile, median, upper_quartile = truth.quantile(np.array([0.25, 0.5, 0.75]))
    x, weights, _ = _get_quadrature_nodes(truth)
    loc = next((end for end in support if np.isfinite(end)), median)

    def build_base(log_parameters: Array) -> BaseDistribution:
        scale, tail_index = np.exp(log_parameters) * (
            upper_quartile - lower_quartile + abs(median - loc),
            1,
        )
        return build_default_base(support, float(loc), float(scale), float(tail_index))

    def compute_cross_entropy(log_parameters: Array) -> float:
        return float(-weights @ build_base(log_parameters).logpdf(np.clip(x, *support)))

    bounds = [(-20, 5), np.log([0.1, MAX_TAIL_INDEX])]
    return build_base(
        optimize.minimize(compute_cross_entropy, [-1, 1], method="Nelder-Mead", bounds=bounds).x
    )


def build_fixed_prior(
    prior: str,
    prior_kwargs: dict[str, Any] | None,
    support: Any,
    period: float | None,
    truth: Any = None,
    method: str = "auto",
) -> DensityPrior:
    """Construct the prior that these arguments of :func:`fit` describe, without data."""
    config = build_prior_config(prior, prior_kwargs, method)
    base = config.base
    if base is None and truth is not None:
        support = resolve_support(truth, support, period).support
        base = _fit_default_base(build_standalone_reference(truth, support, period), support)
    return config.build_prior_from_context(
        build_prior_context(base, None, support, period, None, "auto")
    )


def attach_observations(prior: DensityPrior, observations: Observations | None) -> DensityPrior:
    """Return ``prior`` with ``observations`` in its context, and its grid unchanged."""
    return replace(prior, context=replace(prior.context, observations=observations))  # type: ignore[type-var]


def build_posterior_target(
    prior: DensityPrior, values: Array, weights: Array | None = None
) -> SMCTarget:
    """Return the SMC target of a fixed prior given exact ``values``, which may be empty."""
    observations = (
        Observations(values, values, weights, None, prior.context.domain) if len(values) else None
    )
    return build_smc_target(attach_observations(prior, observations))


@dataclass(frozen=True, eq=False)
class PriorStudyContext:
    """A fixed prior, and a truth as quadrature nodes ``x`` with probabilities ``weights``."""

    prior: DensityPrior
    truth: ReferenceDensity
    x: Array
    weights: Array
    log_truth: Array

    def build_tilted_target(self, n: float) -> SMCTarget:
        """Return prior * exp(-n K), the approximate posterior (Barron 1988, section 4).

        It is the posterior given the quadrature nodes with counts ``n * weights``.
        """
        target = build_posterior_target(self.prior, self.x if n else self.x[:0], n * self.weights)
        target.log_scale -= float(n * self.weights @ self.log_truth)
        return target

    def compute_divergences(self, distribution: MixedDistribution) -> tuple[Array, Array]:
        """Return K and V of each draw, by the quadrature rule of :meth:`build_tilted_target`."""
        log_ratios = (
            self.log_truth - block.logpdf(self.x)
            for block in iterate_draw_blocks(distribution, len(self.x))
        )
        kl, kl_variation = np.hstack(
            [(log_ratio @ self.weights, log_ratio**2 @ self.weights) for log_ratio in log_ratios]
        )
        return kl, kl_variation

    def sample_node_indices(self, n: int, rng: np.random.Generator) -> Array:
        """Draw ``n`` independent node indices. Every cell of the prior contains several nodes."""
        return rng.choice(len(self.x), n, p=self.weights)

    def build_posterior_target(self, node_indices: Array) -> SMCTarget:
        """Return the SMC target given a sample from :meth:`sample_node_indices`."""
        nodes, counts = np.unique(node_indices, return_counts=True)
        return build_posterior_target(self.prior, self.x[nodes], counts.astype(float))


def build_study_context(
    truth: Any,
    prior: str,
    prior_kwargs: dict[str, Any] | None,
    support: Any,
    period: float | None,
    method: str = "auto",
) -> PriorStudyContext:
    """Validate the arguments of a study of a fixed prior, and build its context."""
    fixed_prior = build_fixed_prior(prior, prior_kwargs, support, period, truth, method)
    base = _build_base_distribution(fixed_prior.grid)
    reference = build_reference_for_prior(truth, fixed_prior)
    if not np.isfinite(
        DistanceCalculator(reference, 2).compute_distances(base, ["kl"])["kl"]
    ).all():
        raise ValueError(
            "`truth` is infinitely far from every density of this prior in Kullback-Leibler "
            "divergence: it has mass outside `support`, or tails too heavy for `base`."
        )
    return PriorStudyContext(fixed_prior, reference, *_get_quadrature_nodes(reference))
