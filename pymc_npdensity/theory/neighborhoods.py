"""The prior mass of small Kullback-Leibler neighborhoods of the true density.

The tilted prior, prior * exp(-t K), is the posterior given t observations distributed exactly as
the truth. So SMC can sample it and estimate its normalizing constant. At the t for which half of
its draws lie in a neighborhood, importance weights exp(t K) give the prior mass of that
neighborhood, however small it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from pymc_npdensity.inference.smc.annealing import ParticlePopulation, pool_log_estimates, run_smc
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.theory.common import (
    build_labeled_dataset,
    build_mass_dataset,
    track_items,
    validate_particle_count,
    validate_radii,
    validate_sample_sizes,
)
from pymc_npdensity.theory.fixed_prior import PriorStudyContext, build_study_context
from pymc_npdensity.validation import validate_positive

PILOT_PARTICLE_COUNT = 128
SWEEP_COUNT = 4
MAX_SEARCH_ITERATIONS = 25
MAX_TILT = 1e9
"""For a larger t, the rounding error of K would be visible in exp(t K)."""


@dataclass(frozen=True, eq=False)
class _TiltedSample:
    """Draws of the tilted prior. ``divergences`` and ``log_weights`` are (sweep, particle)."""

    population: ParticlePopulation
    divergences: Array
    log_weights: Array

    def estimate_log_mass(self, radius: float) -> tuple[Array, Array]:
        """Return the log prior mass with a divergence of at most ``radius``, and its error."""
        sweep_estimates = self.population.compute_log_integrals(
            np.where(self.divergences <= radius, self.log_weights, -np.inf)
        )
        return pool_log_estimates(pool_log_estimates(sweep_estimates.T)[0])


@dataclass(eq=False)
class _TiltSearch:
    """A search for the t of the importance proposal, for a ball in K or in max(K, V)."""

    context: PriorStudyContext
    includes_variation: bool
    particles: int
    rng: np.random.Generator
    tilt: float = 0.0

    def _sample_tilted(self, particles: int, sweep_count: int) -> _TiltedSample:
        target = self.context.build_tilted_target(self.tilt)
        population, divergences = run_smc(target, particles, self.rng), []
        for sweep in range(sweep_count):
            if sweep:
                population.refresh_particles()
            divergences.append(
                self.context.compute_divergences(target.build_distribution(population.vectors))
            )
        kl, kl_variation = np.swapaxes(divergences, 0, 1)
        return _TiltedSample(
            population,
            np.maximum(kl, kl_variation) if self.includes_variation else kl,
            self.tilt * kl,
        )

    def estimate_log_mass(self, radius: float) -> tuple[Array, Array]:
        """Return the log prior mass of the ball of ``radius``, and its standard error."""
        return self.sample_near_radius(lambda _: radius).estimate_log_mass(radius)

    def sample_near_radius(self, select_radius: Callable[[_TiltedSample], float]) -> _TiltedSample:
        """Sample at a t for which the selected radius is within the draws' interquartile range.

        If the search finds no such t, the last one tried is used.
        """
        lower, upper, step_scale = -1.0, np.inf, 1.0
        for _ in range(MAX_SEARCH_ITERATIONS):
            pilot = self._sample_tilted(PILOT_PARTICLE_COUNT, 1)
            radius = max(select_radius(pilot), 1e-300)
            fraction_inside = (pilot.divergences <= radius).mean()
            if fraction_inside < 0.25:
                lower = self.tilt
            elif fraction_inside > 0.75 and self.tilt:
                upper = self.tilt
            else:
                break
            if lower >= MAX_TILT:
                break
            # Divergences decrease no faster than about 1 / t. Growing steps cross any plateau.
            log_step = np.clip(step_scale * np.log(np.median(pilot.divergences) / radius), -4, 4)
            tilt = min(max(self.tilt, 1.0) * np.exp(log_step), MAX_TILT)
            if not lower < tilt < upper:
                tilt = np.sqrt(max(lower, upper / 100) * upper)
            self.tilt = tilt if tilt > 0.3 or lower >= 0 else 0.0
            step_scale = 1.5 * step_scale
        return self._sample_tilted(self.particles, SWEEP_COUNT)


def _estimate_neighborhood_masses(
    context: PriorStudyContext,
    radii: xr.DataArray,
    includes_variation: bool,
    particles: int,
    random_seed: Any,
    progressbar: bool,
) -> xr.Dataset:
    search = _TiltSearch(context, includes_variation, particles, np.random.default_rng(random_seed))
    flat_radii = radii.values.ravel() ** (2 if includes_variation else 1)
    estimates = np.tile([-np.inf, np.nan], (len(flat_radii), 1))
    for index in track_items(np.argsort(-flat_radii), "Neighborhoods", progressbar):
        estimates[index] = search.estimate_log_mass(flat_radii[index])
        if np.isneginf(estimates[index, 0]):
            break
    # The search follows K. It proves that no density has a smaller K, but not a smaller V.
    return build_mass_dataset(
        radii, estimates[:, 0], estimates[:, 1], np.nan if includes_variation else 0.0
    )


def kl_mass(
    truth: Any,
    eps: Any,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the prior mass of densities q with K(truth, q) < ``eps`` (Barron 1988, cond. A).

    The prior is fixed: it does not depend on any data. Without a ``base`` it has the default base
    on the truth's support, with the scale and tail index that are closest to the truth.

    Parameters
    ----------
    truth : distribution or callable
        Anything with ``logpdf`` or ``pdf``, a PyMC ``.dist()``, or a density function.
    eps : float or array_like
    prior, prior_kwargs, support, period
        As for :func:`fit`.
    particles : int
        The error is inversely proportional to its square root.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        ``mass`` and ``log_mass``, with their Monte Carlo standard errors ``error`` and
        ``log_error``, each shaped like ``eps``. The mass is zero where the prior's resolution
        allows no density so near the truth.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.kl_mass(stats.beta(2, 3), [0.1, 0.01], prior="polya_tree")
    """
    radii, particles = validate_radii(eps), validate_particle_count(particles)
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    return _estimate_neighborhood_masses(context, radii, False, particles, random_seed, progressbar)


def thickness(
    truth: Any,
    eps: Any,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the prior mass with K and V at most ``eps**2`` (Martin and Hong, eq. 4).

    The arguments and the result are as for :func:`kl_mass`. If V exceeds the bound even for the
    densities that minimize K, the search finds none: the mass is then zero, and ``error`` is NaN.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.thickness(stats.norm(), [0.3, 0.1])
    """
    radii, particles = validate_radii(eps), validate_particle_count(particles)
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    return _estimate_neighborhood_masses(context, radii, True, particles, random_seed, progressbar)


def _solve_thickness_rate(
    search: _TiltSearch, n_times_constant: float
) -> tuple[float, float, float]:
    """Solve log mass(eps) = -C n eps^2; return eps, its standard error and the log mass."""

    def select_radius(pilot: _TiltedSample) -> float:
        radius = float(np.median(pilot.divergences))
        negative_log_mass = -pilot.estimate_log_mass(radius)[0]
        # A Newton step: the derivative of the log mass in the radius is about t K / radius.
        slope = np.median(pilot.log_weights) / radius
        return float((negative_log_mass + slope * radius) / (n_times_constant + slope))

    draws = search.sample_near_radius(select_radius)

    def solve_eps(log_mass_offset: float) -> float:
        def compute_margin(radius: float) -> float:
            log_mass = max(float(draws.estimate_log_mass(radius)[0]), -1e300)
            return log_mass + log_mass_offset + n_times_constant * radius

        log_total_mass = draws.estimate_log_mass(np.inf)[0]
        margin = max((1 - log_total_mass - log_mass_offset) / n_times_constant, 0)
        upper_bound = draws.divergences.max() + margin
        return float(np.sqrt(optimize.brentq(compute_margin, 0, upper_bound, xtol=1e-18)))

    eps = solve_eps(0.0)
    error = float(draws.estimate_log_mass(1.000001 * eps**2)[1])
    # The estimate is a step function, so the difference quotient spans six standard errors.
    return eps, (solve_eps(-3 * error) - solve_eps(3 * error)) / 6, -n_times_constant * eps**2


def thickness_rate(
    truth: Any,
    n: Any,
    constant: float = 1.0,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the smallest eps_n at which the prior is thick (Martin and Hong, definition 1).

    At it, the mass that :func:`thickness` gives is exp(-``constant`` n eps_n^2). The other
    arguments are as for :func:`kl_mass`.

    Returns
    -------
    xarray.Dataset
        ``eps``, its Monte Carlo standard ``error``, and the ``log_mass`` there, shaped like ``n``.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.thickness_rate(stats.norm(), [100, 1000, 10_000])
    """
    sizes = validate_sample_sizes(n)
    constant = validate_positive(constant, "constant")
    particles = validate_particle_count(particles)
    flat_sizes = sizes.values.ravel()
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    search = _TiltSearch(context, True, particles, np.random.default_rng(random_seed))
    estimates = np.empty((len(flat_sizes), 3))
    for index in track_items(np.argsort(flat_sizes), "Thickness", progressbar):
        search.tilt = float(flat_sizes[index] * constant)
        estimates[index] = _solve_thickness_rate(search, flat_sizes[index] * constant)
    return build_labeled_dataset(
        sizes, eps=estimates[:, 0], error=estimates[:, 1], log_mass=estimates[:, 2]
    )
