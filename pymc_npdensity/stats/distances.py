"""Distances from a reference density p to densities q, as one table of metrics.

Each `Metric` has up to three forms: the distance itself; a differentiable surrogate on discretized
densities, for umbrella sampling; and the starred variant, for misspecified models. Arrays of q have
a leading draw axis, which the results keep.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_npdensity.numerics.special import Array

type Integral = Callable[[Array], Array]
"""Integrates a non-negative function from its values at the quadrature nodes (last axis)."""
type ValueAndGradient = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class DensityPair:
    """log p and log q at the quadrature nodes.

    `unmatched_mass` is the mass of q that `integrate` omits: its atoms, and any mass beyond the
    nodes. p must have none there.
    """

    log_p: Array
    log_q: Array
    integrate: Integral
    unmatched_mass: Array | float = 0.0

    @cached_property
    def p(self) -> Array:
        """The reference density."""
        return np.exp(self.log_p)

    @cached_property
    def q(self) -> Array:
        """The compared densities."""
        return np.exp(self.log_q)

    @cached_property
    def log_ratio(self) -> Array:
        """log(p / q), or 0 where either density is 0."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self.log_p - self.log_q, posinf=0.0, neginf=0.0)

    @cached_property
    def is_singular(self) -> Array:
        """Whether q is 0 at a node where p is positive."""
        return ((self.log_p > -np.inf) & np.isneginf(self.log_q)).any(axis=-1)


@dataclass(frozen=True, eq=False)
class PartitionPair:
    """The cdfs of p and q at the interior cut points of a partition."""

    cdf_p: Array
    cdf_q: Array


@dataclass(frozen=True, eq=False)
class CdfPair:
    """|P - Q| for the two cdfs at sorted points, of which `node_indices` are quadrature nodes."""

    absolute_difference: Array
    node_indices: Array
    integrate: Integral


@dataclass(frozen=True, eq=False)
class DiscretizedReference:
    """The reference distribution on small cells, in increasing order and followed by any atoms.

    Attributes
    ----------
    masses : (cell,) array
        Positive probabilities.
    partition_indices : (cell,) array
        The element of the partition that contains each cell.
    spacings : (cell,) array
        The distance from each cell's midpoint to the next; 0 for the last cell and for atoms.
    """

    masses: Array
    partition_indices: Array
    spacings: Array

    @cached_property
    def membership(self) -> Any:
        """The sparse indicator matrix of `partition_indices`, with shape (cell, element)."""
        cells = np.arange(len(self.masses))
        return sparse.csr_array((np.ones(len(cells)), (cells, self.partition_indices)))


@dataclass(frozen=True)
class Metric:
    """The forms of one distance.

    Attributes
    ----------
    pair_type : type
        The argument type of `compute_distance`.
    compute_distance : callable
        Returns the distance for each q; inf where the integral diverges.
    compute_surrogate : callable
        Maps a `DiscretizedReference` and log masses of q, with shape (draw, cell), to an increasing
        function of the distance and its gradient with respect to those log masses.
    compute_starred : callable, optional
        Maps log(f° / q) at the nodes, for the KL projection f°, and the true probability of each
        node to H*, K* or V*. These are expectations under the true density instead of f°.
    """

    pair_type: type
    compute_distance: Callable[[Any], Array]
    compute_surrogate: Callable[[DiscretizedReference, Array], ValueAndGradient]
    compute_starred: Callable[[Array, Array], Array] | None = None


def compute_l1_norm(differences: Array) -> ValueAndGradient:
    """Return the L1 norm of each row of `differences`, and its gradient."""
    return np.abs(differences).sum(axis=1), np.sign(differences)


def _compute_reverse_cumsum(values: Array) -> Array:
    return values[:, ::-1].cumsum(axis=1)[:, ::-1]


def _compute_l1(pair: DensityPair) -> Array:
    return np.clip(pair.integrate(np.abs(pair.p - pair.q)) + pair.unmatched_mass, 0.0, 2.0)


def _compute_l1_surrogate(reference: DiscretizedReference, log_q: Array) -> ValueAndGradient:
    q = np.exp(log_q)
    value, signs = compute_l1_norm(q - reference.masses)
    return value, signs * q


def _compute_hellinger(pair: DensityPair) -> Array:
    squared = pair.integrate((np.sqrt(pair.p) - np.exp(pair.log_q / 2)) ** 2)
    return np.sqrt(np.clip(squared + pair.unmatched_mass, 0.0, 2.0))


def _compute_hellinger_surrogate(reference: DiscretizedReference, log_q: Array) -> ValueAndGradient:
    root = np.sqrt(np.exp(log_q))
    difference = root - np.sqrt(reference.masses)
    return np.einsum("ij,ij->i", difference, difference), difference * root


def _compute_starred_hellinger(log_ratio: Array, probabilities: Array) -> Array:
    return np.sqrt(np.expm1(-log_ratio.clip(-600) / 2) ** 2 @ probabilities)


def _compute_kl(pair: DensityPair) -> Array:
    # Adding q - p, which integrates to minus the unmatched mass, makes the integrand non-negative.
    integral = pair.integrate(np.maximum(pair.p * pair.log_ratio - pair.p + pair.q, 0))
    return np.where(pair.is_singular, np.inf, np.maximum(integral + pair.unmatched_mass, 0))


def _compute_kl_surrogate(reference: DiscretizedReference, log_q: Array) -> ValueAndGradient:
    p = reference.masses
    return (np.log(p) - log_q) @ p, np.zeros_like(log_q) - p


def _compute_starred_kl(log_ratio: Array, probabilities: Array) -> Array:
    return log_ratio @ probabilities


def _compute_kl_variation(pair: DensityPair) -> Array:
    integral = pair.integrate(pair.p * pair.log_ratio * pair.log_ratio)
    return np.where(pair.is_singular, np.inf, integral)


def _compute_kl_variation_surrogate(
    reference: DiscretizedReference, log_q: Array
) -> ValueAndGradient:
    p = reference.masses
    log_ratio = np.log(p) - log_q
    return log_ratio**2 @ p, -2 * p * log_ratio


def _compute_starred_kl_variation(log_ratio: Array, probabilities: Array) -> Array:
    return log_ratio**2 @ probabilities


def _compute_partition(pair: PartitionPair) -> Array:
    return np.abs(np.diff(pair.cdf_q - pair.cdf_p, prepend=0, append=0)).sum(axis=-1)


def _compute_partition_surrogate(reference: DiscretizedReference, log_q: Array) -> ValueAndGradient:
    q = np.exp(log_q)
    value, signs = compute_l1_norm((q - reference.masses) @ reference.membership)
    return value, signs[:, reference.partition_indices] * q


def _compute_kolmogorov(pair: CdfPair) -> Array:
    return pair.absolute_difference.max(axis=-1)


def _compute_kolmogorov_surrogate(
    reference: DiscretizedReference, log_q: Array
) -> ValueAndGradient:
    q = np.exp(log_q)
    difference = (q - reference.masses).cumsum(axis=1)
    value = np.abs(difference).max(axis=1)
    is_maximum = np.abs(difference) == value[:, None]
    return value, _compute_reverse_cumsum(np.sign(difference) * is_maximum) * q


def _compute_wasserstein(pair: CdfPair) -> Array:
    return pair.integrate(pair.absolute_difference[..., pair.node_indices])


def _compute_wasserstein_surrogate(
    reference: DiscretizedReference, log_q: Array
) -> ValueAndGradient:
    q = np.exp(log_q)
    value, signs = compute_l1_norm((q - reference.masses).cumsum(axis=1) * reference.spacings)
    return value, _compute_reverse_cumsum(signs * reference.spacings) * q


METRIC_TABLE = {
    "l1": Metric(DensityPair, _compute_l1, _compute_l1_surrogate),
    "hellinger": Metric(
        DensityPair, _compute_hellinger, _compute_hellinger_surrogate, _compute_starred_hellinger
    ),
    "kl": Metric(DensityPair, _compute_kl, _compute_kl_surrogate, _compute_starred_kl),
    "kl_variation": Metric(
        DensityPair,
        _compute_kl_variation,
        _compute_kl_variation_surrogate,
        _compute_starred_kl_variation,
    ),
    "partition": Metric(PartitionPair, _compute_partition, _compute_partition_surrogate),
    "kolmogorov": Metric(CdfPair, _compute_kolmogorov, _compute_kolmogorov_surrogate),
    "wasserstein": Metric(CdfPair, _compute_wasserstein, _compute_wasserstein_surrogate),
}
"""Every metric by its public name. `npd.distance` documents the definitions."""

DENSITY_METRICS = tuple(
    name for name, metric in METRIC_TABLE.items() if metric.pair_type is DensityPair
)
"""The metrics that need only the two densities."""


def compute_density_distances(log_p: Array, log_q: Array, integrate: Integral) -> dict[str, Array]:
    """Return the `DENSITY_METRICS` from a quadrature rule that needs to resolve only p.

    The mass of q that the rule omits, or overcounts, is inferred from the total mass of 1.
    """
    is_positive = np.exp(log_p) > 0
    log_p, log_q = np.where(is_positive, log_p, -np.inf), np.where(is_positive, log_q, -np.inf)
    unmatched_mass = np.nan_to_num(integrate(np.exp(log_p)) - integrate(np.exp(log_q)), neginf=0.0)
    pair = DensityPair(log_p, log_q, integrate, unmatched_mass)
    return {name: METRIC_TABLE[name].compute_distance(pair) for name in DENSITY_METRICS}


def compute_starred_distances(
    log_ratio: Array, probabilities: Array, metrics: Sequence[str]
) -> dict[str, Array]:
    """Return the starred variant of those `metrics` that have one. See `Metric`."""
    return {
        name: compute_starred(log_ratio, probabilities)
        for name in metrics
        if (compute_starred := METRIC_TABLE[name].compute_starred)
    }
