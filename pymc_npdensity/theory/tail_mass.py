"""The posterior mass outside a ball about the truth, and its decay (Barron 1988, prop. 2)."""

from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.draws import iterate_draw_blocks
from pymc_npdensity.inference.smc.annealing import SMCTarget, run_smc
from pymc_npdensity.inference.smc.umbrella_sampling import (
    MIN_PROBABILITY,
    estimate_log_tail_probabilities,
)
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import inherit_progress, show_status
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target, reconstruct_prior
from pymc_npdensity.results.distances import (
    METRICS,
    DistanceCalculator,
    build_distance_calculator,
    distance,
)
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.stats.diagnostics import compute_mcse
from pymc_npdensity.theory.common import (
    build_mass_dataset,
    track_items,
    validate_particle_count,
    validate_radii,
    validate_sample_sizes,
)
from pymc_npdensity.theory.fixed_prior import build_study_context
from pymc_npdensity.theory.reaction_coordinates import build_distance_coordinate
from pymc_npdensity.validation import validate_integer, validate_option, validate_positive

MIN_EXCEEDANCE_COUNT = 20


def _estimate_log_tail_mass(
    target: SMCTarget,
    calculator: DistanceCalculator,
    metric: str,
    radii: Array,
    particles: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    def compute_distances(vectors: Array) -> Array:
        blocks = iterate_draw_blocks(target.build_distribution(vectors), len(calculator.x))
        return np.concatenate(
            [calculator.compute_distances(block, [metric])[metric] for block in blocks]
        )

    reaction_coordinate = build_distance_coordinate(
        calculator, metric, target.grid, len(target.atoms)
    )
    return estimate_log_tail_probabilities(
        run_smc(target, particles, rng).rejuvenate_particles(),
        reaction_coordinate,
        compute_distances,
        radii,
    )


def _try_build_smc_target(post: DensityPosterior) -> SMCTarget | None:
    """Return an SMC target equal to the posterior of ``post``, or None if there is none."""
    with suppress(ValueError):
        prior = reconstruct_prior(post)
        if (
            prior.grid.cell_count == post.spec.grid.cell_count
            and (target := build_smc_target(prior)).supports_hmc
        ):
            return target
    return None


@inherit_progress
def mass_outside(
    post: DensityPosterior,
    truth: Any,
    eps: Any,
    metric: str = "hellinger",
    *,
    partition: Any = 20,
    rare: bool = True,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the posterior mass at distance ``eps`` or more from the truth.

    This is the quantity of Barron (1988, proposition 2). The estimate is the fraction of such
    draws. If there are fewer than 20, umbrella sampling is used, which reaches 1e-50. That needs
    one density from :func:`fit`, not extrapolated beyond censoring or truncation. For any other
    fit, the error is at least one over the number of draws.

    Parameters
    ----------
    post, truth, metric, partition
        As for :func:`distance`.
    eps : float or array_like
        The cost depends only on the largest radius.
    rare : bool
        Whether to use umbrella sampling. If False, the estimate is always the fraction of draws.
    particles : int
        For rare events. The error is inversely proportional to its square root.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        ``mass`` and ``log_mass``, with their Monte Carlo standard errors ``error`` and
        ``log_error``, each shaped like ``eps``. A mass too small to reach is zero, and its
        ``error`` is the smallest mass that the method can detect.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        post = npd.fit(stats.norm.rvs(size=500, random_state=0))
        npd.mass_outside(post, stats.norm(), [0.05, 0.1, 0.2], particles=128)
    """
    radii, particles = validate_radii(eps), validate_particle_count(particles)
    flat_radii = radii.values.ravel()
    distances = distance(post, truth, metric, partition=partition).values
    indicators = [(distances >= radius).astype(float) for radius in flat_radii]
    mass, detection_limit = np.mean(indicators, axis=(1, 2)), 1 / distances.size
    with np.errstate(divide="ignore"):
        log_mass = np.log(mass)
    log_error = np.fmax(
        [compute_mcse(indicator) for indicator in indicators], detection_limit
    ) / np.where(mass, mass, np.nan)
    is_rare = mass < min(MIN_EXCEEDANCE_COUNT * detection_limit, 0.5)
    if rare and is_rare.any():
        with show_status("Rare events", progressbar):
            if (target := _try_build_smc_target(post)) is not None:
                calculator = build_distance_calculator(post, truth, partition)
                rng = np.random.default_rng(random_seed)
                log_mass[is_rare], log_error[is_rare] = _estimate_log_tail_mass(
                    target, calculator, metric, flat_radii[is_rare], particles, rng
                )
                detection_limit = MIN_PROBABILITY
    return build_mass_dataset(radii, log_mass, log_error, detection_limit)


def decay(
    truth: Any,
    n: Any,
    eps: float,
    metric: str = "l1",
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    partition: Any = 20,
    reps: int = 4,
    particles: int = 256,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the decay exponent of the mass outside a ball (Barron 1988, props. 2 and 3).

    Each replication follows one growing sample from the truth.

    Parameters
    ----------
    truth, prior, prior_kwargs, support, period
        As for :func:`kl_mass`.
    n : list of int
        At least two sample sizes.
    eps : float
    metric, partition
        As for :func:`distance`.
    reps, particles : int
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        The variables of :func:`mass_outside`, by ``rep`` and ``n``. ``exponent`` is the r of
        exp(-n r): minus the least-squares slope of the log mass, over the sizes at which every
        replication reached it. ``exponent_error`` is its standard error over the replications.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        tree = {"depth": 5, "concentration": lambda k: k**2}
        npd.theory.decay(stats.beta(2, 3), [500, 1000], 0.3, prior="polya_tree", prior_kwargs=tree)
    """
    sizes = validate_sample_sizes(n)
    radius = np.array([validate_positive(eps, "eps")])
    if len(np.unique(sizes)) < 2:
        raise ValueError(f"`n` must list at least two sample sizes, got {n!r}.")
    reps = validate_integer(reps, "reps", 2, 10_000)
    particles = validate_particle_count(particles)
    metric = validate_option(metric, "metric", METRICS)
    rng = np.random.default_rng(random_seed)
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    calculator, estimates = DistanceCalculator(context.truth, partition), []
    for _, size_index in track_items(np.ndindex(reps, sizes.size), "Rare events", progressbar):
        if size_index == 0:
            node_indices = context.sample_node_indices(int(sizes.max()), rng)
        target = context.build_posterior_target(node_indices[: sizes.values[size_index]])
        estimates.append(
            np.ravel(_estimate_log_tail_mass(target, calculator, metric, radius, particles, rng))
        )
    log_mass, log_error = np.reshape(np.transpose(estimates), (2, reps, -1))
    result = build_mass_dataset(
        sizes.expand_dims(rep=np.arange(reps)), log_mass, log_error, MIN_PROBABILITY
    )
    is_reached = np.isfinite(log_mass).all(axis=0)
    slopes = np.full(reps, np.nan)
    if len(np.unique(sizes[is_reached])) > 1:
        slopes = np.polyfit(sizes.values[is_reached], log_mass[:, is_reached].T, 1)[0]
    return result.assign(exponent=-slopes.mean(), exponent_error=slopes.std(ddof=1) / np.sqrt(reps))
