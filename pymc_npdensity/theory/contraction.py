"""Simulation studies of posterior contraction rates (Martin and Hong, sections 4 to 7)."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.observations.domain import build_domain
from pymc_npdensity.results import conditional_distances
from pymc_npdensity.results.distances import METRICS
from pymc_npdensity.stats.bands import resolve_probability
from pymc_npdensity.theory.common import MAX_SAMPLE_SIZE, validate_sample_sizes
from pymc_npdensity.theory.executor import Checkpoint, run_jobs
from pymc_npdensity.theory.fixed_prior import resolve_support
from pymc_npdensity.theory.rates import gather_results, summarize_study
from pymc_npdensity.theory.replicates import CHAIN_COUNT, Study
from pymc_npdensity.theory.simulation import DependenceStructure
from pymc_npdensity.validation import to_float_vector, validate_integer, validate_option, warn_user

MAX_DISTANCE_COUNT = 20_000_000


def _parse_priors(prior: Any, prior_kwargs: Any) -> dict[str, tuple[str, Any]]:
    """Return the pair (prior name, prior_kwargs) of each label in the result."""
    if isinstance(prior, str):
        return {prior: (prior, prior_kwargs)}
    if prior_kwargs is not None or not isinstance(prior, Mapping | Sequence) or not prior:
        raise ValueError(
            "`prior` must be one name, with its `prior_kwargs`; a list of names; or a dict from "
            f"labels to pairs (prior, prior_kwargs). Got {prior!r}."
        )
    pairs = prior.items() if isinstance(prior, Mapping) else zip(prior, prior, strict=True)
    return {
        str(name): (entry, None) if isinstance(entry, str) else tuple(entry)
        for name, entry in pairs
    }


def _validate_positive_vector(values: Any, name: str) -> Any:
    vector = to_float_vector(np.atleast_1d(values), name)
    if not (vector.size and (vector > 0).all()):
        raise ValueError(f"`{name}` must be positive, got {values!r}.")
    return vector


def _report_failures(study: xr.Dataset) -> None:
    """Raise if every replicate failed; warn of failed replicates and of poor sampling."""
    failures, diagnostic_warnings = (
        study[key].values[study[key].values != ""] for key in ("failure", "warning")
    )
    if len(failures) == study["failure"].size:
        raise RuntimeError(f"Every replicate failed. The first: {failures[0]}")
    if len(failures):
        warn_user(
            f"{len(failures)} of {study['failure'].size} replicates failed and are left out; see "
            f'`study["failure"]`. The first: {failures[0]}'
        )
    if len(diagnostic_warnings) > study["warning"].size / 10:
        warn_user(
            f"{len(diagnostic_warnings)} fits may be poorly sampled; see "
            '`study["warning"]`. Increase `draws`.'
        )


def contraction(
    truth: Any,
    n: Any,
    prior: Any = "logistic_gp",
    reps: int = 20,
    executor: Executor | None = None,
    *,
    prior_kwargs: dict[str, Any] | None = None,
    method: str | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    fixed: bool = False,
    misspecified: bool = False,
    by: Any = None,
    given: Any = None,
    lags: Any = None,
    metric: str | Sequence[str] = "hellinger",
    partition: Any = 20,
    prob: float | None = None,
    eps: Any = None,
    multiples: Any = (1, 1.5, 2),
    draws: int = 400,
    checkpoint: str | PathLike[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate a posterior's contraction rate by simulation (Martin and Hong, theorems 1 to 4).

    Parameters
    ----------
    truth : distribution or callable
        As for :func:`distance`. With ``by``, ``given`` or ``lags``, a dict by group or a function
        from those values to a SciPy or PreliZ distribution.
    n : list of int
        At least two sample sizes.
    prior : str, list of str or dict
        As for :func:`fit`; or several, to be compared on the same samples. A dict maps custom
        labels to pairs ``(prior, prior_kwargs)``.
    reps : int
        The number of replicates of each sample size.
    executor : concurrent.futures.Executor, optional
        Runs the fits; by default they run serially in this process. It does not affect results.
    prior_kwargs, support, period, method : optional
        As for :func:`fit`. By default the support is the truth's, and the method the fastest.
    fixed : bool
        Whether to construct the prior without data, as :func:`theory.kl_mass` does.
    misspecified : bool
        Fixes the prior, and measures from the truth's :func:`theory.projection` on its family.
        Then ``"hellinger"`` is H*, ``"kl"`` is K* and ``"kl_variation"`` is V*.
    by, given : table or callable, optional
        The design for independent rows: rows that are repeated up to n, or a function of n.
    lags : int or list of int, optional
        The truth is a Markov series, with n transitions after a burn-in.
    metric, partition
        As for :func:`distance`; ``metric`` may be a list.
    prob : float, optional
        The level of the radius, the bands and the rate's interval; by default ArviZ's.
    eps : callable or array_like, optional
        eps_n, as a function of n or a value for each; by default the radius's ``trend``.
    multiples : array_like
        The M of M eps_n.
    draws : int
        The number of posterior draws per fit, summed over chains.
    checkpoint : path, optional
        A file that stores each finished replicate. The same call resumes from it, also with more
        sizes or replicates.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        These variables, with dims ``prior`` and ``metric`` if several were asked for. Each
        ``_error`` is a Monte Carlo standard error.

        ====================  ==================================================================
        ``distance``          of each draw, by ``n``, ``rep`` and ``draw``
        ``radius``            of the ball about the truth that holds ``prob`` of the posterior
        ``rate``              the r of n^-r for the radius, with ``rate_error``,
                              ``rate_interval`` and the fitted curve, ``trend``
        ``predictive``        the predictive density's error, with ``predictive_rate`` and so on
        ``mass_outside``      the mean posterior mass beyond ``multiple`` times ``eps``
        ``coverage``          of the truth by the bands, by ``kind``
        ``failure``           why a replicate failed; it is NaN, and left out of the summaries
        ``warning``           the convergence diagnostics that a fit failed
        ====================  ==================================================================

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd
        from scipy import stats

        study = npd.contraction(stats.gamma(3), [100, 1000, 10_000], reps=5)
        study["rate"], study["rate_interval"]
        npd.plot_contraction(study)
    """
    sizes = np.unique(validate_sample_sizes(n)).tolist()
    if len(sizes) < 2 or len(sizes) < np.size(n):
        raise ValueError(f"`n` must list at least two sample sizes, each once, got {n!r}.")
    validate_integer(sizes[0], "n", 2, MAX_SAMPLE_SIZE)
    is_conditional = any(argument is not None for argument in (by, given, lags))
    if is_conditional and (fixed or misspecified):
        raise ValueError("`fixed` and `misspecified` need iid rows: omit `by`, `given` and `lags`.")
    supported_metrics = conditional_distances.METRICS if is_conditional else METRICS
    metrics = tuple(
        dict.fromkeys(
            validate_option(name, "metric", supported_metrics) for name in np.ravel(metric).tolist()
        )
    )
    priors = _parse_priors(prior, prior_kwargs)
    reps = validate_integer(reps, "reps", 1, 100_000)
    draws = validate_integer(draws, "draws", 20, 100_000) // CHAIN_COUNT * CHAIN_COUNT
    prob = resolve_probability(prob)
    distance_count = len(priors) * len(sizes) * reps * len(metrics) * draws
    validate_integer(
        distance_count, "priors x sizes x reps x metrics x draws", 1, MAX_DISTANCE_COUNT
    )
    if eps is not None:
        eps = _validate_positive_vector([eps(size) for size in n] if callable(eps) else eps, "eps")
        if len(eps) not in (1, len(sizes)):
            raise ValueError(
                "`eps` must be a function of n, or have a value for each sample size: "
                f"expected {len(sizes)}, got {len(eps)}."
            )
        eps = np.resize(eps, len(sizes))[np.argsort(n)]
    multiples = _validate_positive_vector(multiples, "multiples")
    if not (executor is None or isinstance(executor, Executor)):
        raise TypeError(
            "`executor` must be a `concurrent.futures` executor; for Dask, `client.get_executor()`."
        )

    checkpoint_file = None if checkpoint is None else Checkpoint(Path(checkpoint))
    entropy = int(np.random.default_rng(random_seed).integers(1 << 62))
    if random_seed is None and checkpoint_file and (stored_header := checkpoint_file.read_header()):
        entropy = stored_header["random_seed"]
    domain = (
        build_domain(support, period) if is_conditional else resolve_support(truth, support, period)
    )
    dependence = DependenceStructure(by, given, lags) if is_conditional else None
    build_study = partial(
        Study, truth, method=method, domain=domain, fixed=fixed or misspecified,
        misspecified=misspecified, dependence=dependence, metrics=metrics, partition=partition,
        prob=prob, draws=draws, entropy=entropy,
    )  # fmt: skip
    studies = {
        name: build_study(prior_name, kwargs) for name, (prior_name, kwargs) in priors.items()
    }
    for prior_study in studies.values():
        prior_study.validate_method()
    fingerprints = {name: study.compute_fingerprints() for name, study in studies.items()}
    header = {
        "random_seed": entropy,
        "metric": [metrics, np.asarray(partition).tolist()],
        "prob": prob,
        "draws": draws,
        "truth": next(iter(fingerprints.values())).truth,
        "prior": {name: fingerprint.prior for name, fingerprint in fingerprints.items()},
    }

    jobs, results = list(product(priors, sizes, range(reps))), {}
    if checkpoint_file is not None:
        results = checkpoint_file.open_or_create(header)
    pending_jobs = [job for job in jobs if job not in results]
    results |= run_jobs(studies, pending_jobs, executor, checkpoint_file, progressbar)
    coords = {
        "prior": list(priors),
        "n": sizes,
        "rep": np.arange(reps),
        "metric": list(metrics),
        "draw": np.arange(draws),
        "kind": ["pointwise", "simultaneous"],
    }
    study = gather_results([results[job] for job in jobs], coords)
    _report_failures(study)
    study = summarize_study(study, prob, eps, multiples)
    labels = {"prior": prior, "metric": metric}
    scalar_dims = {dim: 0 for dim, label in labels.items() if isinstance(label, str)}
    return study.isel(scalar_dims).assign_attrs(misspecified=int(misspecified))
