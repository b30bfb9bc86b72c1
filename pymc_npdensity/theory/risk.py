"""Sequential predictive densities, their risk, and its bound (Barron 1988, eqs. 2 and 3)."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from pymc_npdensity.inference.sampler import MAX_STORED_VALUES
from pymc_npdensity.inference.smc.annealing import (
    ISLAND_COUNT,
    SMCTarget,
    pool_log_estimates,
    run_smc,
)
from pymc_npdensity.io.spec import TILT
from pymc_npdensity.io.trace_writer import DENSITY_NAME, SamplerOutput, build_trace
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.parsing import parse_observations
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.progress import show_status
from pymc_npdensity.results.methods import to_labeled_points
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.theory.common import (
    MAX_SAMPLE_SIZE,
    build_labeled_dataset,
    track_items,
    validate_particle_count,
    validate_sample_sizes,
)
from pymc_npdensity.theory.fixed_prior import (
    PriorStudyContext,
    build_fixed_prior,
    build_posterior_target,
    build_reference_for_prior,
    build_study_context,
)
from pymc_npdensity.validation import to_float_vector, validate_integer


class _PredictiveEstimate(NamedTuple):
    pdf: Array
    pdf_error: Array
    log_evidence: float
    log_evidence_error: float


def _estimate_predictive(
    target: SMCTarget, x: Array, particles: int, rng: np.random.Generator
) -> _PredictiveEstimate:
    """Estimate the posterior mean density at ``x``, and the log evidence."""
    if (mean := target.exact_mean) is not None:
        return _PredictiveEstimate(np.exp(mean.logpdf(x)), 0 * x, target.log_scale, 0.0)
    population = run_smc(target, particles, rng)
    distribution = target.build_distribution(population.vectors)
    weights = special.softmax(population.log_normalizers)
    island_means = np.hstack(
        [
            np.exp(distribution.logpdf(chunk))
            .reshape(ISLAND_COUNT, particles // ISLAND_COUNT, -1)
            .mean(axis=1)
            for chunk in split_into_chunks(x, particles)
        ]
    )
    pdf = weights @ island_means
    error = np.sqrt(weights**2 @ (island_means - pdf) ** 2 * ISLAND_COUNT / (ISLAND_COUNT - 1))
    return _PredictiveEstimate(
        pdf, error, *map(float, pool_log_estimates(population.log_normalizers))
    )


def _validate_compilation_free(prior: DensityPrior) -> None:
    if not (prior.conjugate_form or prior.compiled_form):
        raise ValueError(
            "This function refits at many sample sizes, so it needs a prior that compiles no "
            "PyMC model: give `length_scale` and the other hyperparameters as numbers, and omit "
            "`coefficients`."
        )


def _select_refit_sizes(n: int, per_doubling: Any) -> Array:
    """Return 0 and geometrically spaced sample sizes from 1 to ``n``."""
    steps = np.ceil(np.log2(n) * validate_integer(per_doubling, "per_doubling", 1, 10_000))
    return np.unique(np.r_[0, np.geomspace(1, n, int(steps) + 1).round()].astype(int))


def _build_cesaro_weights(refit_sizes: Array, power: int) -> Array:
    """Return the matrix that maps values at ``refit_sizes`` to their Cesàro means.

    Row k averages over the sample sizes 0, ..., refit_sizes[k] - 1. Between refits, value * (size +
    1)^power is interpolated linearly in log(size + 1).
    """
    weights = np.zeros((len(refit_sizes), len(refit_sizes)))
    for index in range(1, len(refit_sizes)):
        ends = refit_sizes[index - 1 : index + 1] + 1.0
        sizes = np.arange(refit_sizes[index - 1], refit_sizes[index]) + 1.0
        fraction = np.log(sizes / ends[0]) / np.log(ends[1] / ends[0])
        weights[index:, index - 1 : index + 1] += (
            np.array([1 - fraction, fraction]) @ sizes**-power * ends**power
        )
    return weights / np.where(refit_sizes, refit_sizes, np.nan)[:, None]


def sequential(
    y: Any,
    x: Any,
    truth: Any = None,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    per_doubling: int = 2,
    particles: int = 256,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Compute the predictive densities along one growing sample (Martin and Hong, section 3).

    Parameters
    ----------
    y : array_like
        Exact values, in their order.
    x : array_like
        The points at which to give the densities.
    truth : distribution or callable, optional
        Adds the merging ratio, and determines the base as in :func:`kl_mass`. Without it, give
        ``base`` or a bounded ``support``.
    prior, prior_kwargs, support, period
        As for :func:`fit`, but the prior does not depend on the data.
    per_doubling : int
        The number of refits per doubling of ``n``. The average interpolates between them. At
        ``len(y)`` or more, every sample size is refitted.
    particles : int
        Ignored for a tree, whose predictive density is exact.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        By ``n``: the predictive ``pdf`` given the first n values; ``average``, the Cesàro mean of
        the n predictives before it; ``log_evidence``; and ``merging``, (1/n) log p/m (Barron 1988,
        definition 1). Each has a Monte Carlo standard error, named with ``_error``.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd
        from scipy import stats

        truth = stats.beta(2, 3)
        npd.theory.sequential(truth.rvs(200, random_state=0), np.linspace(0, 1, 101), truth)
    """
    points = to_labeled_points(to_float_vector(np.atleast_1d(x), "x"), "x")
    particles = validate_particle_count(particles)
    fixed_prior = build_fixed_prior(prior, prior_kwargs, support, period, truth)
    _validate_compilation_free(fixed_prior)
    domain, rng = fixed_prior.context.domain, np.random.default_rng(random_seed)
    if fixed_prior.context.base is None and np.isinf(domain.length):
        raise ValueError(
            "The prior cannot depend on the data here, so it needs a location and a scale: give "
            "`truth`, a bounded `support`, or a `base` in `prior_kwargs`."
        )
    values = parse_observations(
        y, support=domain.support, period=period, resolution=0, atoms=[]
    ).lower
    refit_sizes = _select_refit_sizes(
        validate_integer(len(values), "len(y)", 1, MAX_SAMPLE_SIZE), per_doubling
    )
    estimates = [
        _estimate_predictive(
            build_posterior_target(fixed_prior, values[:n]), points.values, particles, rng
        )
        for n in track_items(refit_sizes, "Predictives", progressbar)
    ]
    pdf, pdf_error, log_evidence, error = map(np.array, zip(*estimates, strict=True))
    weights = _build_cesaro_weights(refit_sizes, 0)
    sizes = xr.DataArray(refit_sizes, {"n": refit_sizes})
    evidence_variables = {"log_evidence": log_evidence, "log_evidence_error": error}
    if truth is not None:
        log_truth = np.r_[0, build_reference_for_prior(truth, fixed_prior).logpdf(values).cumsum()][
            refit_sizes
        ]
        denominators = np.where(refit_sizes, refit_sizes, np.nan)
        evidence_variables |= {
            "merging": (log_truth - log_evidence) / denominators,
            "merging_error": error / denominators,
        }
    return build_labeled_dataset(
        sizes + points,
        pdf=pdf,
        pdf_error=pdf_error,
        average=weights @ pdf,
        average_error=np.sqrt(weights**2 @ pdf_error**2),
    ).assign(build_labeled_dataset(sizes, **evidence_variables))


def _estimate_risk_bound(
    context: PriorStudyContext, n: int, particles: int, rng: np.random.Generator
) -> Array:
    """Return the bound of Barron (1988, eq. 3) at ``n``, and its standard error."""
    log_normalizer, error = pool_log_estimates(
        run_smc(context.build_tilted_target(n), particles, rng).log_normalizers
    )
    return np.array([-log_normalizer, error]) / n


def risk_bound(
    truth: Any,
    n: Any,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    particles: int = 512,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the Cesàro risk bound -(1/n) log E_prior exp(-n K) (Barron 1988, eq. 3).

    It needs no data, and is exact for a tree. The arguments are as for :func:`kl_mass`.

    Returns
    -------
    xarray.Dataset
        ``bound`` and its Monte Carlo standard ``error``, shaped like ``n``.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.risk_bound(stats.gamma(3), [10, 100, 1000])
    """
    sizes = validate_sample_sizes(n)
    particles = validate_particle_count(particles)
    rng = np.random.default_rng(random_seed)
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    tracked_sizes = track_items(sizes.values.ravel(), "Bounds", progressbar)
    bound, error = np.transpose(
        [_estimate_risk_bound(context, size, particles, rng) for size in tracked_sizes]
    )
    return build_labeled_dataset(sizes, bound=bound, error=error)


def _simulate_losses(
    context: PriorStudyContext, refit_sizes: Array, particles: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Return the Kullback-Leibler losses and the merging ratio along one simulated sample."""
    node_indices = context.sample_node_indices(refit_sizes[-1], rng)
    estimates = [
        _estimate_predictive(
            context.build_posterior_target(node_indices[:n]), context.x, particles, rng
        )
        for n in refit_sizes
    ]
    pdf, _, log_evidence, _ = map(np.array, zip(*estimates, strict=True))
    loss, average_loss = (
        (context.log_truth - np.log(estimate)) @ context.weights
        for estimate in (pdf, _build_cesaro_weights(refit_sizes, 0) @ pdf)
    )
    log_ratio = np.r_[0, context.log_truth[node_indices].cumsum()][refit_sizes] - log_evidence
    return {
        "risk": loss,
        "cesaro_risk": _build_cesaro_weights(refit_sizes, 1) @ loss,
        "average_risk": average_loss,
        "merging": log_ratio / np.where(refit_sizes, refit_sizes, np.nan),
    }


def predictive_risk(
    truth: Any,
    n: int,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    reps: int = 20,
    per_doubling: int = 2,
    particles: int = 128,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate the Kullback-Leibler risk of the predictive (Barron 1988, proposition 4).

    Parameters
    ----------
    truth, prior, prior_kwargs, support, period
        As for :func:`kl_mass`.
    n : int
        The maximum sample size.
    reps : int
    per_doubling, particles : int
        As for :func:`sequential`.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        These, by ``n`` from 1 on, each with a Monte Carlo standard error named with ``_error``:

        ================  ======================================================================
        ``risk``          E K(truth, the predictive given n values)
        ``cesaro_risk``   R_n, the mean of the n risks before it (Barron 1988, proposition 4)
        ``average_risk``  the risk of the mean of those predictives (Martin and Hong, section 3)
        ``merging``       E (1/n) log p/m, which is the joint divergence over n
        ``gap``           ``cesaro_risk`` minus ``merging``: zero by the chain rule (eq. 2)
        ``bound``         as from :func:`risk_bound` (eq. 3)
        ================  ======================================================================

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.predictive_risk(stats.beta(2, 3), 100, prior="polya_tree", reps=4).to_dataframe()
    """
    refit_sizes = _select_refit_sizes(validate_integer(n, "n", 1, MAX_SAMPLE_SIZE), per_doubling)
    reps = validate_integer(reps, "reps", 2, 100_000)
    particles = validate_particle_count(particles)
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    _validate_compilation_free(context.prior)
    rng = np.random.default_rng(random_seed)
    sizes = validate_sample_sizes(refit_sizes[1:])
    replicates = [
        _simulate_losses(context, refit_sizes, particles, rng)
        for _ in track_items(range(reps), "Replications", progressbar)
    ]
    losses = {
        key: np.array([replicate[key][1:] for replicate in replicates]) for key in replicates[0]
    }
    losses["gap"] = losses["cesaro_risk"] - losses["merging"]
    result = {}
    for key, values in losses.items():
        result[key] = values.mean(axis=0)
        result[f"{key}_error"] = values.std(axis=0, ddof=1) / np.sqrt(reps)
    bound, error = np.transpose(
        [_estimate_risk_bound(context, size, 4 * particles, rng) for size in refit_sizes[1:]]
    )
    return build_labeled_dataset(sizes, **result, bound=bound, bound_error=error)


def approximate_posterior(
    truth: Any,
    n: int,
    *,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    draws: int = 250,
    chains: int = 4,
    random_seed: Any = None,
    progressbar: bool = True,
) -> DensityPosterior:
    """Sample the normalized prior * exp(-n K(truth, q)) (Barron 1988, section 4).

    It approximates the posterior after ``n`` values from the truth without any data, so it shows
    the precision to expect from a study of that size. The arguments are as for :func:`kl_mass`
    and :func:`fit`.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        npd.theory.approximate_posterior(stats.gamma(3), 500).plot()
    """
    n = validate_integer(n, "n", 1, MAX_SAMPLE_SIZE)
    chains = validate_integer(chains, "chains", 1, 256)
    particle_count = validate_particle_count(
        max(validate_integer(draws, "draws", 1, 65_536 // chains) * chains, 8 * ISLAND_COUNT)
    )
    context = build_study_context(truth, prior, prior_kwargs, support, period)
    validate_integer(
        particle_count * context.prior.grid.size,
        "draws x chains x knots",
        1,
        MAX_STORED_VALUES // 10,
    )
    with show_status("Drawing", progressbar):
        target = context.build_tilted_target(n)
        population = run_smc(
            target, particle_count, np.random.default_rng(random_seed)
        ).rejuvenate_particles()
    tilt = (
        target.build_distribution(population.vectors)
        .density.tilt[: draws * chains]
        .reshape(chains, draws, -1)
    )
    method = "exact" if target.is_exact else "annealing"
    return DensityPosterior(
        build_trace(SamplerOutput(context.prior.build_spec(), {TILT: tilt}), None, method),
        DENSITY_NAME,
    )
