"""Tempered sequential Monte Carlo (SMC) with Hamiltonian moves.

Particles are drawn exactly from an initial distribution, then reweighted, resampled and moved
through a sequence of tempered targets that ends at the posterior (Del Moral, Doucet and Jasra
2006). They are split into independent populations (the island particle model), and the variation
between islands gives the Monte Carlo error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.special import HUGE, Array, log1mexp

ISLAND_COUNT = 16
TRAJECTORY_LENGTH = 1.5
MAX_LEAPFROG_STEPS = 24
MAX_TEMPERING_STAGES = 5000
REJUVENATION_MOVE_COUNT = 6

type BiasPotential = Callable[[Array], tuple[Array, Array]]
"""Maps each particle's vector to an additive log density term and its gradient."""


class LogDensityEvaluation(NamedTuple):
    """The log density at each particle, its gradient, and log(posterior / initial density)."""

    value: Array
    gradient: Array
    log_weight: Array


class TemperedTarget(NamedTuple):
    """Particles, the ``center`` and ``scale`` that standardize them, and their target density.

    ``evaluate(points, beta, bias)`` evaluates initial^(1 - beta) * posterior^beta * exp(bias) at
    the inverse temperature ``beta``.
    """

    points: Array
    center: Array | float
    scale: Array | float
    evaluate: Callable[[Array, float, BiasPotential | None], LogDensityEvaluation]


class SMCTarget(ABC):
    """A parameterization of a density's posterior, and an initial distribution close to it.

    A particle is a row of ``points`` and a discrete label. Its *vector* is its unnormalized tilt,
    followed by the log masses of any atoms on the same scale. The posterior is unnormalized too:
    the mean of exp(``log_scale`` + log weight) under the initial distribution is the evidence.
    """

    grid: Grid
    atoms: tuple[float, ...]
    log_scale: float = 0.0
    is_exact: bool = False
    """Whether the initial distribution is the posterior itself."""
    supports_hmc: bool = True
    """Whether Hamiltonian moves are ergodic for the posterior."""
    ess_fraction: float = 0.95
    """The relative effective sample size of the weights at each tempering stage."""

    @property
    def exact_mean(self) -> MixedDistribution | None:
        """The posterior mean density, if it has a closed form."""
        return None

    @abstractmethod
    def sample_initial(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw ``count`` independent points and labels from the initial distribution."""

    @abstractmethod
    def build_tempered_target(
        self, points: Array, labels: Array, rng: np.random.Generator
    ) -> TemperedTarget:
        """Resample the auxiliary variables that the vectors do not depend on; condition on them."""

    @abstractmethod
    def compute_vectors(self, points: Array, labels: Array) -> Array:
        """Return each particle's vector, with shape (particle, knot + atom)."""

    def update_discrete(
        self, points: Array, labels: Array, bias: BiasPotential, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Update the labels and any hidden states, leaving posterior * exp(bias) invariant."""
        return points, labels

    def build_distribution(self, vectors: Array) -> MixedDistribution:
        """Return the normalized distribution of each vector."""
        unnormalized_tilt, log_atoms = np.hsplit(vectors, [self.grid.size])
        tilt = normalize_tilt(self.grid, unnormalized_tilt)
        masses = special.softmax(np.c_[log_atoms, (unnormalized_tilt - tilt)[:, 0]], axis=1)
        return MixedDistribution(
            GridDensity(self.grid, tilt), self.atoms, masses if self.atoms else None
        )


def pool_log_estimates(log_estimates: Array) -> tuple[Array, Array]:
    """Return the log mean of independent estimates on the last axis, and its standard error.

    The error is the jackknife estimate, which grows without bound as one estimate dominates.
    """
    count = log_estimates.shape[-1]
    log_total = special.logsumexp(log_estimates, axis=-1)
    with np.errstate(invalid="ignore"):
        log_leave_one_out = log1mexp(log_estimates - np.asarray(log_total)[..., None])
    return log_total - np.log(count), log_leave_one_out.std(axis=-1) * np.sqrt(count - 1)


def find_max_step(
    compute_log_weights: Callable[[float], Array], max_step: float, ess_fraction: float
) -> float:
    """Return the largest step up to ``max_step`` whose weights have this relative ESS."""

    def compute_ess_margin(step: float) -> float:
        weights = special.softmax(compute_log_weights(step))
        return float(1 / (weights @ weights) / len(weights) - ess_fraction)

    return (
        max_step
        if compute_ess_margin(max_step) >= 0
        else optimize.brentq(compute_ess_margin, 0, max_step, xtol=1e-14, rtol=1e-3)
    )


@dataclass(eq=False)
class ParticlePopulation:
    """Particles on islands of equal size, and each island's log normalizing constant."""

    target: SMCTarget
    points: Array
    labels: Array
    log_normalizers: Array
    rng: np.random.Generator
    step_size: float = 0.5

    @property
    def vectors(self) -> Array:
        """The vector of each particle."""
        return self.target.compute_vectors(self.points, self.labels)

    def compute_log_integrals(self, log_values: Array) -> Array:
        """Estimate a function's log integral on each island, from its log at the particles."""
        by_island = log_values.reshape(*log_values.shape[:-1], ISLAND_COUNT, -1)
        return (
            self.log_normalizers
            + special.logsumexp(by_island, axis=-1)
            - np.log(by_island.shape[-1])
        )

    def reweight_particles(self, log_weights: Array) -> None:
        """Multiply the target by these weights, and resample systematically on each island."""
        self.log_normalizers = self.compute_log_integrals(log_weights)
        cumulative_weights = special.softmax(log_weights.reshape(ISLAND_COUNT, -1), axis=1).cumsum(
            axis=1
        )
        cumulative_copies = np.floor(
            cumulative_weights / cumulative_weights[:, -1:] * cumulative_weights.shape[1]
            + self.rng.random((ISLAND_COUNT, 1))
        )
        copies = np.diff(cumulative_copies, prepend=0, axis=1).astype(int).ravel()
        self.points, self.labels = (
            values.repeat(copies, axis=0) for values in (self.points, self.labels)
        )

    def move_particles(self, beta: float = 1.0, bias: BiasPotential | None = None) -> Array:
        """Apply one split HMC transition to every particle, and return their log weights.

        The flow of the standard normal part of the Hamiltonian is an exact rotation, so only the
        remainder of the target limits the step size. The step size adapts toward an acceptance rate
        of 0.75.
        """
        if not self.target.supports_hmc:
            raise ValueError(
                "This computation needs Hamiltonian moves, which a tree with optional stopping "
                "does not support. Remove `stop` from `markov`."
            )
        points, center, scale, evaluate = self.target.build_tempered_target(
            self.points, self.labels, self.rng
        )
        angle = self.step_size * self.rng.uniform(0.6, 1.3, (len(points), 1))
        cos = np.cos(angle)
        sin = np.sin(angle)
        position = (points - center) / scale
        momentum = self.rng.standard_normal(position.shape)
        # A trajectory that diverges overflows, and is rejected.
        with np.errstate(all="ignore"):
            initial = proposed = evaluate(points, beta, bias)
            log_acceptance = (momentum**2).sum(axis=1) / 2 - initial.value
            half_kick = angle / 2 * (scale * initial.gradient + position)
            for _ in range(
                min(int(np.ceil(TRAJECTORY_LENGTH / self.step_size)), MAX_LEAPFROG_STEPS)
            ):
                momentum += half_kick
                position, momentum = (
                    cos * position + sin * momentum,
                    cos * momentum - sin * position,
                )
                proposed = evaluate(center + scale * position, beta, bias)
                half_kick = angle / 2 * (scale * proposed.gradient + position)
                momentum += half_kick
            log_acceptance += proposed.value - (momentum**2).sum(axis=1) / 2
            is_accepted = (np.log(self.rng.random(len(position))) < log_acceptance) & np.isfinite(
                log_acceptance
            )
            self.points = np.where(is_accepted[:, None], center + scale * position, points)
        self.step_size = min(
            self.step_size * np.exp(1.5 * (is_accepted.mean() - 0.75)), TRAJECTORY_LENGTH / 2
        )
        return np.where(is_accepted, proposed.log_weight, initial.log_weight)

    def update_discrete(self, bias: BiasPotential) -> None:
        """Update the discrete variables, which Hamiltonian moves hold fixed."""
        self.points, self.labels = self.target.update_discrete(
            self.points, self.labels, bias, self.rng
        )

    def refresh_particles(self) -> None:
        """Draw independent particles if the target is exact; otherwise apply one HMC move."""
        if self.target.is_exact:
            self.points, self.labels = self.target.sample_initial(len(self.points), self.rng)
        else:
            self.move_particles()

    def rejuvenate_particles(self) -> ParticlePopulation:
        """Apply ``REJUVENATION_MOVE_COUNT`` HMC moves to decorrelate resampled duplicates.

        Modifies the population in place and returns it. Does nothing if the target is exact.
        """
        for _ in range(0 if self.target.is_exact else REJUVENATION_MOVE_COUNT):
            self.move_particles()
        return self


def run_smc(target: SMCTarget, particle_count: int, rng: np.random.Generator) -> ParticlePopulation:
    """Sample the posterior by adaptive tempering; ``log_normalizers`` estimate the evidence."""
    population = ParticlePopulation(
        target,
        *target.sample_initial(particle_count, rng),
        np.full(ISLAND_COUNT, target.log_scale),
        rng,
    )
    if target.is_exact:
        return population
    with np.errstate(all="ignore"):
        population.points, _, _, evaluate = target.build_tempered_target(
            population.points, population.labels, rng
        )
        log_weights = evaluate(population.points, 1.0, None).log_weight
        beta = 0.0
    for _ in range(MAX_TEMPERING_STAGES):
        log_weights = np.where(np.isfinite(log_weights), log_weights, -HUGE)
        # Without clipping, a few particles of negligible weight would force tiny increments.
        clipped_log_weights = np.maximum(log_weights, np.quantile(log_weights, 0.05))
        increment = find_max_step(clipped_log_weights.__mul__, 1 - beta, target.ess_fraction)
        beta = 1.0 if increment == 1 - beta else beta + increment
        population.reweight_particles(increment * log_weights)
        log_weights = population.move_particles(beta)
        if beta == 1:
            return population
    raise ValueError(
        f"SMC did not reach the posterior in {MAX_TEMPERING_STAGES:,} tempering stages. Give the "
        "prior a `base` closer to the data, or a lower resolution."
    )
