"""Cases whose rare-event probabilities and evidence are known without Monte Carlo.

A rare-event case is a tuple: the exact log probability as a function of the radius, the library's
estimator, and a bracket for the radius. An evidence case is a fit and its exact log evidence.
"""

import numpy as np
import pymc as pm
from scipy import integrate, optimize, special, stats

import pymc_npdensity as npd
from tests.helpers import run_short_fit

UNIFORM, NO_PROGRESS = stats.uniform(), {"progressbar": False}


def compute_log_tail(compute_log_mgf, x, strip_edge):
    """Return log P(X > x), or log P(X < x) if `strip_edge`, the end of the MGF's domain, is < 0.

    The moment generating function (MGF) is inverted along a line through its saddle point.
    """

    def compute_exponent(s):
        return compute_log_mgf(s) - s * x - np.log(np.sign(strip_edge) * s)

    def to_strip(u):
        return strip_edge * special.expit(u) + 0j

    saddle = optimize.minimize_scalar(
        lambda u: compute_exponent(to_strip(u)).real, bounds=(-40, 25)
    )
    t = np.r_[0, abs(to_strip(saddle.x)) * np.geomspace(1e-7, 30, 12_000)]
    values = np.exp(compute_exponent(to_strip(saddle.x) + 1j * t) - saddle.fun).real
    return saddle.fun + np.log(integrate.simpson(values, x=t) / np.pi)


def find_radius(reference, probability, bracket):
    log_eps = optimize.brentq(
        lambda u: reference(np.exp(u)) - np.log(probability), *np.log(bracket), xtol=1e-4
    )
    return float(np.exp(log_eps))


def build_tree_kl_log_mgf(concentration, counts):
    """Return the log MGF of K(uniform, q) under a standard Pólya tree, and its domain's end."""
    levels = []
    for k, b in enumerate(concentration, 1):
        alpha = b / 2 + counts.reshape(2 ** (k - 1), 2, -1).sum(axis=-1)
        levels.append((2.0**-k, *np.unique(alpha, axis=0, return_counts=True)))

    def compute_log_mgf(s):
        total, s = 0, np.asarray(s)[..., None]
        for node_mass, alpha, node_counts in levels:
            (a, b), shift = alpha.T, s * node_mass
            log_moments = special.loggamma(a - shift) + special.loggamma(b - shift)
            log_moments -= special.loggamma(a + b - 2 * shift) + 2 * shift * np.log(2)
            total += (log_moments - special.betaln(a, b)) @ node_counts
        return total

    return compute_log_mgf, min(alpha.min() / node_mass for node_mass, alpha, _ in levels)


def build_quadratic_form_log_mgf(weights, means=0.0):
    """Return the log MGF of the sum of weights * (means + standard normals)^2."""

    def compute_log_mgf(s):
        denominators = 1 - 2 * np.asarray(s)[..., None] * weights
        return (means**2 * (1 / denominators - 1) - np.log(denominators)).sum(axis=-1) / 2

    return compute_log_mgf


def build_variance_matrix(knots):
    """Return the quadratic form for the variance on [0, 1] of a piecewise linear function."""
    widths = np.diff(knots)
    mean = np.r_[widths, 0] / 2 + np.r_[0, widths] / 2
    square = np.diag(2 * mean / 3) + np.diag(widths / 6, 1) + np.diag(widths / 6, -1)
    return square - np.outer(mean, mean)


def build_tree_kl_mass_case(depth=6):
    concentration = [float(k * k) for k in range(1, depth + 1)]
    compute_log_mgf, _ = build_tree_kl_log_mgf(concentration, np.zeros(2**depth))
    prior = {"prior": "polya_tree", "prior_kwargs": {"concentration": concentration}}
    return (
        lambda eps: compute_log_tail(compute_log_mgf, eps, -1e7),
        lambda eps, **options: npd.theory.kl_mass(UNIFORM, eps, **prior, **options, **NO_PROGRESS),
        (1e-4, 0.3),
    )


def build_wiener_mass_case(variation=False, knots=129, sigma=0.1):
    """Close to the uniform density, V is the variance of the tilt and K is half of it."""
    u = np.linspace(0, 1, knots)
    weights = np.linalg.eigvals(build_variance_matrix(u) @ np.minimum.outer(u, u)).real * sigma**2
    prior_kwargs = {"kernel": "wiener", "sigma": sigma, "knots": knots}
    function = npd.theory.thickness if variation else npd.theory.kl_mass
    return (
        lambda eps: compute_log_tail(
            build_quadratic_form_log_mgf(weights), eps**2 if variation else 2 * eps, -1e10
        ),
        lambda eps, **options: function(
            UNIFORM, eps, prior_kwargs=prior_kwargs, **options, **NO_PROGRESS
        ),
        (2e-3, 0.03) if variation else (2e-6, 5e-4),
    )


def _build_tail_estimator(post, metric, **fixed):
    return lambda eps, **options: npd.mass_outside(
        post, UNIFORM, eps, metric, **fixed, **options, **NO_PROGRESS
    )


def build_tree_tail_case(depth=5, n=4000):
    y = UNIFORM.rvs(n, random_state=0)
    concentration = [float(k * k) for k in range(1, depth + 1)]
    post = run_short_fit(
        y, "polya_tree", prior_kwargs={"concentration": concentration, **UNIFORM_BASE}
    )
    compute_log_mgf, strip_edge = build_tree_kl_log_mgf(
        concentration, np.histogram(y, 2**depth, (0, 1))[0]
    )
    return (
        lambda eps: compute_log_tail(compute_log_mgf, eps, strip_edge),
        _build_tail_estimator(post, "kl"),
        (0.008, 0.06),
    )


def _compute_beta_log_tails(a, b, eps):
    """Return log P(|2 theta - 1| > eps) for theta ~ Beta(a, b)."""
    return np.logaddexp(*(stats.beta.logcdf(0.5 - eps / 2, *ab) for ab in ((a, b), (b, a))))


def build_adaptive_tree_tail_case(n=500):
    """The first split is a mixture of beta distributions, weighted by each state's evidence."""
    y, depth = UNIFORM.rvs(n, random_state=1), 3
    post = run_short_fit(
        y, "polya_tree", prior_kwargs={"depth": depth, "shifts": 1, **UNIFORM_BASE}
    )
    concentrations, k = 10 ** (-1 + 5 * (np.arange(8) + 0.5) / 8), np.arange(8)
    transitions = np.triu(np.exp(k[:, None] - k))

    def compute_state_evidences(counts, level):
        halves, half = np.split(counts, 2), concentrations * 2.0**level / 2
        a, b = half + halves[0].sum(), half + halves[1].sum()
        evidences = np.exp(
            special.betaln(a, b) - special.betaln(half, half) + counts.sum() * np.log(2)
        )
        for child_counts in halves if level + 1 < depth else ():
            evidences *= (
                transitions
                @ compute_state_evidences(child_counts, level + 1)[0]
                / transitions.sum(axis=1)
            )
        return evidences, a, b

    evidences, a, b = compute_state_evidences(np.histogram(y, 2**depth, (0, 1))[0], 0)
    weights = evidences * np.exp(-k) / (evidences @ np.exp(-k))
    return (
        lambda eps: special.logsumexp(_compute_beta_log_tails(a, b, eps), b=weights),
        _build_tail_estimator(post, "partition", partition=[0.5]),
        (0.05, 0.6),
    )


def build_series_tail_case(terms=12, n=100_000_000):
    """At this n the posterior is normal, and 4 H^2 is the variance of the tilt."""
    y = (np.arange(2000) + 0.5) / 2000
    prior_kwargs = {"terms": terms, "sigma": 2e-4, "decay": 0.5, **UNIFORM_BASE}
    post = run_short_fit(
        y,
        "exponential_series",
        prior_kwargs=prior_kwargs,
        weights=np.full(2000, n / 2000),
        **EXACT_VALUES,
    )
    knots, k = post.spec.grid.knots, np.arange(1, terms + 1)
    basis = np.sqrt(2) * np.cos(np.pi * np.outer(knots, k))
    gram = basis.T @ build_variance_matrix(knots) @ basis
    weights = np.linalg.eigvals(np.linalg.solve(n * gram + np.diag(k / 2e-4**2), gram)).real
    return (
        lambda eps: compute_log_tail(
            build_quadratic_form_log_mgf(weights), 4 * eps**2, 0.5 / weights.max()
        ),
        _build_tail_estimator(post, "hellinger"),
        (1.5e-4, 8e-4),
    )


def build_wild_mass_case():
    """A tree of depth 1, whose distance from its one-cell histogram is |2 theta - 1|."""
    prior = {"prior": "polya_tree", "prior_kwargs": {"concentration": [400.0]}, "support": (0, 1)}
    return (
        lambda eps: _compute_beta_log_tails(200, 200, eps),
        lambda eps, **options: npd.theory.wild_mass(eps, 1, **prior, **options, **NO_PROGRESS),
        (0.05, 0.7),
    )


UNIFORM_BASE, EXACT_VALUES = {"base": pm.Uniform.dist()}, {"resolution": 0, "atoms": []}


def simulate_observations(kind, n=150):
    """Return arguments for `fit`, exact values, intervals, entry times and the rounding width."""
    rng = np.random.default_rng(2)
    y, no_intervals = rng.beta(1.2, 2, n), np.empty((2, 0))
    if kind == "rounded":
        y = np.floor(y * 10) / 10 + 0.05
        return {"y": y, "resolution": 0.1}, y[:0], np.array([y - 0.05, y + 0.05]), y[:0], 0.1
    if kind == "censored":
        censoring_limits = rng.uniform(0.3, 1.0, n)
        data_kwargs = {"y": np.minimum(y, censoring_limits), "event": y < censoring_limits}
        censoring_times = censoring_limits[y >= censoring_limits]
        return (
            data_kwargs,
            y[y < censoring_limits],
            np.array([censoring_times, 0 * censoring_times + 1]),
            y[:0],
            1.0,
        )
    if kind == "truncated":
        entry = y * rng.random(n) * (np.arange(n) % 2)
        return {"y": y, "truncation": (entry, None)}, y, no_intervals, entry, 1.0
    data_kwargs = {"y": np.r_[y, np.full(40, 0.5)], "atoms": [0.5]} if kind == "atom" else {"y": y}
    return data_kwargs, y, no_intervals, y[:0], 1.0


def integrate_log_evidence(kind, u, log_densities, log_weights):
    """Sum over step densities with breakpoints `u`, one per row, with these log prior weights."""
    _, values, intervals, entry, width = simulate_observations(kind)
    cumulative = np.pad(np.cumsum(np.exp(log_densities) * np.diff(u), axis=1), ((0, 0), (1, 0)))
    total, cumulative = cumulative[:, -1], cumulative / cumulative[:, -1:]

    def evaluate_cdf(x):
        return cumulative @ np.array([np.interp(x, u, unit) for unit in np.eye(len(u))])

    log_likelihood = (
        log_densities[:, u.searchsorted(values) - 1].sum(axis=1)
        - len(values) * np.log(total)
        + np.log((evaluate_cdf(intervals[1]) - evaluate_cdf(intervals[0])) / width).sum(axis=1)
        - np.log(1 - evaluate_cdf(entry)).sum(axis=1)
    )
    atom = special.betaln(40.5, len(values) + 0.5) - np.log(np.pi) if kind == "atom" else 0.0
    return special.logsumexp(log_likelihood + log_weights) + atom


def build_one_term_evidence_case(kind, coefficient=None, **prior_kwargs):
    """A series of one cosine. By default its coefficient is normal with a log-normal sd."""
    data_kwargs = simulate_observations(kind)[0]
    prior_kwargs = {"terms": 1, **prior_kwargs, **UNIFORM_BASE}
    post = run_short_fit(prior="exponential_series", prior_kwargs=prior_kwargs, **data_kwargs)
    theta, u = np.linspace(-1, 2, 601), np.linspace(0, 1, 1001)
    if coefficient is None:
        z = np.linspace(-6, 6, 241)
        prior = stats.norm.pdf(theta[:, None], scale=np.exp(z)) @ stats.norm.pdf(z) * (z[1] - z[0])
    else:
        prior = coefficient.pdf(theta)
    tilts = np.outer(theta, np.sqrt(2) * np.cos(np.pi * (u[1:] + u[:-1]) / 2))
    return post, integrate_log_evidence(kind, u, tilts, np.log(prior * (theta[1] - theta[0])))


def build_two_level_evidence_case(kind, **options):
    """A standard Pólya tree with four leaves."""
    prior_kwargs = {"concentration": [2.0, 6.0], **UNIFORM_BASE}
    post = run_short_fit(
        prior="polya_tree", prior_kwargs=prior_kwargs, **simulate_observations(kind)[0], **options
    )
    root, left, right = (a.ravel() for a in np.meshgrid(*[(np.arange(40) + 0.5) / 40] * 3))
    masses = np.array(
        [root * left, root * (1 - left), (1 - root) * right, (1 - root) * (1 - right)]
    )
    log_prior = stats.beta.logpdf([left, right], 3, 3).sum(axis=0) - 3 * np.log(40)
    return post, integrate_log_evidence(kind, np.linspace(0, 1, 5), np.log(masses.T), log_prior)


def build_censored_tree_evidence_case(n=200, censored_count=3):
    """Sum the exact evidence over every assignment of the censored rows to leaves."""
    y, prior_kwargs = stats.beta(2, 3).rvs(n, random_state=3), {"depth": 4, **UNIFORM_BASE}
    data_kwargs = {
        "y": np.r_[y, [0.75] * censored_count],
        "event": np.arange(n + censored_count) < n,
        **EXACT_VALUES,
    }
    post, terms = run_short_fit(prior="polya_tree", prior_kwargs=prior_kwargs, **data_kwargs), []
    for counts in np.ndindex((censored_count + 1,) * 4):
        if sum(counts) == censored_count:
            imputed = np.r_[y, np.repeat(0.75 + (np.arange(4) + 0.5) / 16, counts)]
            reference = run_short_fit(
                imputed, "polya_tree", prior_kwargs=prior_kwargs, draws=1, **EXACT_VALUES
            )
            log_multiplicity = (
                special.gammaln(censored_count + 1) - special.gammaln(np.add(counts, 1)).sum()
            )
            terms.append(reference.log_evidence + log_multiplicity - censored_count * np.log(16))
    return post, special.logsumexp(terms)


def build_prior_sampling_evidence_case(prior, prior_kwargs, draws=200_000):
    """Average the likelihood of 12 rows over PyMC's draws from a fixed prior."""
    y, prior_kwargs = stats.beta(2, 3).rvs(12, random_state=4), {**prior_kwargs, **UNIFORM_BASE}
    family = {"logistic_gp": npd.LogisticGP, "exponential_series": npd.ExponentialSeries}[prior]
    with pm.Model():
        family("f", **prior_kwargs)
        idata = pm.sample_prior_predictive(draws, var_names=["f_tilt"], random_seed=0)
    log_likelihood = npd.prior_draws(idata).draws.logpdf(y).values.sum(axis=-1)
    return run_short_fit(y, prior, prior_kwargs=prior_kwargs), special.logsumexp(
        log_likelihood
    ) - np.log(draws)
