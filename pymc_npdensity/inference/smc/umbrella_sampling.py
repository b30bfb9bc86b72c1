"""Umbrella sampling of the probability that a distance exceeds every posterior draw.

A one-sided harmonic bias potential moves the particles to successively larger values of a reaction
coordinate, a differentiable surrogate of the distance. The particles of all stages are combined by
multiple importance sampling with the balance heuristic.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from pymc_npdensity.inference.smc.annealing import (
    BiasPotential,
    ParticlePopulation,
    find_max_step,
    pool_log_estimates,
)
from pymc_npdensity.numerics.special import TINY, Array

MIN_PROBABILITY = 1e-50
"""Sampling stops once the tail probability is below this value."""
ESS_FRACTION = 0.8
MOVES_PER_STAGE = 2
MAX_STAGES = 400


def _compute_harmonic_bias(log_coordinate: Array, threshold: Array | float, width: float) -> Array:
    """Return the log bias: quadratic below ``threshold`` and zero above it."""
    return -((np.maximum(threshold - log_coordinate, 0) / width) ** 2) / 2


def _evaluate_log_coordinate(
    reaction_coordinate: BiasPotential, vectors: Array
) -> tuple[Array, Array]:
    """Return the log of the reaction coordinate, and its gradient.

    On the log scale both normal and exponential tails are log-concave, which HMC samples well.
    """
    value, gradient = reaction_coordinate(vectors)
    value = np.maximum(value, TINY)
    return np.log(value), gradient / value[:, None]


def _evaluate_bias(
    reaction_coordinate: BiasPotential, threshold: float, width: float, vectors: Array
) -> tuple[Array, Array]:
    """Return the log bias of each vector, and its gradient."""
    log_coordinate, gradient = _evaluate_log_coordinate(reaction_coordinate, vectors)
    force = np.maximum(threshold - log_coordinate, 0) / width**2
    return _compute_harmonic_bias(log_coordinate, threshold, width), force[:, None] * gradient


def _find_next_threshold(log_coordinate: Array, threshold: float, width: float) -> float:
    """Return the largest threshold whose incremental weights keep ``ESS_FRACTION``."""
    start = max(threshold, log_coordinate.min())
    current_bias = _compute_harmonic_bias(log_coordinate, threshold, width)
    max_step = 10 * (width + abs(start - np.median(log_coordinate)))
    return start + find_max_step(
        lambda step: _compute_harmonic_bias(log_coordinate, start + step, width) - current_bias,
        max_step,
        ESS_FRACTION,
    )


def estimate_log_tail_probabilities(
    population: ParticlePopulation,
    reaction_coordinate: BiasPotential,
    compute_distances: Callable[[Array], Array],
    radii: Array,
) -> tuple[Array, Array]:
    """Estimate log P(distance >= radius) for each radius, and its standard error.

    Modifies ``population``. A radius that the particles do not reach gives -inf, with an error of
    NaN.
    """
    population.log_normalizers = np.zeros_like(population.log_normalizers)
    log_coordinate = _evaluate_log_coordinate(reaction_coordinate, population.vectors)[0]
    width, threshold, stages = float(log_coordinate.std()), -np.inf, []
    for _ in range(MAX_STAGES):
        vectors = population.vectors
        log_coordinate = _evaluate_log_coordinate(reaction_coordinate, vectors)[0]
        distances = compute_distances(vectors)
        stages.append((threshold, population.log_normalizers, log_coordinate, distances))
        upper_quantile, max_radius = np.quantile(distances, [0.7, 0.9], method="inverted_cdf")
        current_bias = _compute_harmonic_bias(log_coordinate, threshold, width)
        log_tail = pool_log_estimates(
            population.compute_log_integrals(
                np.where(distances >= upper_quantile, -current_bias, -np.inf)
            )
        )[0]
        if upper_quantile >= radii.max() or log_tail < np.log(MIN_PROBABILITY):
            break
        threshold = _find_next_threshold(log_coordinate, threshold, width)
        population.reweight_particles(
            _compute_harmonic_bias(log_coordinate, threshold, width) - current_bias
        )
        bias = partial(_evaluate_bias, reaction_coordinate, threshold, width)
        for _ in range(MOVES_PER_STAGE):
            population.update_discrete(bias)
            population.move_particles(bias=bias)

    thresholds, stage_log_normalizers, log_coordinates, stage_distances = map(
        np.array, zip(*stages, strict=True)
    )
    log_means = pool_log_estimates(stage_log_normalizers)[0]
    stage_estimates = []
    for log_normalizers, log_mean, log_coordinate, distances in zip(
        stage_log_normalizers, log_means, log_coordinates, stage_distances, strict=True
    ):
        log_mixture = special.logsumexp(
            _compute_harmonic_bias(log_coordinate[:, None], thresholds, width) - log_means, axis=1
        )
        population.log_normalizers = log_normalizers - log_mean
        stage_estimates.append(
            population.compute_log_integrals(
                np.where(distances >= radii[:, None], -log_mixture, -np.inf)
            )
        )
    log_mass, error = pool_log_estimates(special.logsumexp(stage_estimates, axis=0))
    return np.where(radii > max_radius, -np.inf, log_mass), np.where(
        radii > max_radius, np.nan, error
    )
