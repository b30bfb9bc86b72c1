"""One replicate of a contraction study: simulate a sample, fit it and compute distances."""

import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pymc_npdensity.discretization.context import intersect_support
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.fitting import build_prior_config, build_sampling_config, fit_model
from pymc_npdensity.inference.recipe import serialize_recipe
from pymc_npdensity.inference.registry import select_sampler
from pymc_npdensity.model import DensityModel, PriorConfig, build_density_model
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.progress import progress_scope
from pymc_npdensity.regression.covariates import RegressionData, parse_regression_data
from pymc_npdensity.regression.initialization import validate_regression_prior
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.conditional_distances import get_conditional_truth
from pymc_npdensity.results.distances import (
    build_distance_calculator,
    compute_all_distances,
    compute_posterior_distances,
)
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reference_density import (
    ReferenceDensity,
    get_logpdf,
    get_reference_quantiles,
)
from pymc_npdensity.stats import bands
from pymc_npdensity.theory.count_model import CompiledCountModel
from pymc_npdensity.theory.fixed_prior import (
    attach_observations,
    build_standalone_reference,
    build_study_context,
)
from pymc_npdensity.theory.misspecified import ProjectedDistanceCalculator, compute_projection
from pymc_npdensity.theory.simulation import DependenceStructure
from pymc_npdensity.threads import limit_blas_threads

CHAIN_COUNT = 2
EXAMPLE_REPLICATE = -1
"""The index of the sample used to construct example priors. It is not part of the results."""
EXAMPLE_SIZE = 60
_COMPILATION_LOCK = threading.Lock()


class Fingerprints(NamedTuple):
    """The values that identify a study's truth and prior in the header of a checkpoint."""

    truth: str
    prior: list[Any]


def _compute_coverage(draw_pdf: Array, true_pdf: Array, prob: float) -> list[float]:
    """Return the fraction of points in the pointwise band, and 1 if the simultaneous has all."""
    blocks = [np.arange(len(true_pdf))]
    bounds = (
        bands.compute_pointwise_bounds(draw_pdf, prob),
        bands.compute_simultaneous_bounds(lambda block: draw_pdf[:, block], blocks, prob, "pdf"),
    )
    pointwise, simultaneous = ((low <= true_pdf) & (true_pdf <= high) for low, high in bounds)
    return [float(pointwise.mean()), float(simultaneous.all())]


@dataclass(frozen=True, eq=False)
class Study:
    """The settings of one prior's replicates, with caches of what they have in common."""

    truth: Any
    prior: str
    prior_kwargs: dict[str, Any] | None
    method: str | None
    domain: Domain
    fixed: bool
    misspecified: bool
    dependence: DependenceStructure | None
    metrics: tuple[str, ...]
    partition: Any
    prob: float
    draws: int
    entropy: int
    _count_models: dict[int, CompiledCountModel] = field(default_factory=dict, init=False)

    def copy_without_caches(self) -> Study:
        """Return a copy without cached priors or compiled models, to send to a worker."""
        return replace(self)

    def _build_rng(self, n: int, rep: int, *stream_key: int) -> np.random.Generator:
        """Return a generator that is independent across replicates and equal across priors."""
        return np.random.default_rng([self.entropy, n, rep - EXAMPLE_REPLICATE, *stream_key])

    @property
    def _method(self) -> str:
        return self.method or "auto"

    @cached_property
    def _prior_config(self) -> PriorConfig:
        return build_prior_config(self.prior, self.prior_kwargs, self._method)

    @property
    def _domain_kwargs(self) -> dict[str, Any]:
        return {
            "support": self.domain.support,
            "period": self.domain.length if self.domain.is_circular else None,
        }

    @cached_property
    def _reference(self) -> ReferenceDensity:
        return build_standalone_reference(self.truth, **self._domain_kwargs)

    @cached_property
    def _fixed_prior_and_projection(self) -> tuple[DensityPrior, MixedDistribution | None]:
        """The data-independent prior and, in a misspecified study, the truth's projection."""
        context = build_study_context(
            self.truth,
            self.prior,
            self.prior_kwargs,
            **self._domain_kwargs,
            method=self._method,
        )
        return context.prior, compute_projection(context) if self.misspecified else None

    def simulate_data(self, n: int, rep: int = EXAMPLE_REPLICATE) -> Observations | RegressionData:
        """Draw the data of replicate ``rep`` at sample size ``n``."""
        rng = self._build_rng(n, rep)
        base = self._prior_config.base
        period = self._domain_kwargs["period"]
        if self.dependence is None:
            y = np.sort(self._reference.quantile(rng.random(n)))
            support = intersect_support(self.domain.support, base, period)
            return Recorded(y, resolution=0, atoms=[]).parse(support, period, "truth")
        y, by, given = self.dependence.sample_data(self.truth, n, self.domain, rng)
        data = Recorded(y, resolution=0, atoms=[])
        return parse_regression_data(data, self.domain.support, by, given, self.dependence.lags)

    def _build_model(self, n: int, rep: int = EXAMPLE_REPLICATE) -> DensityModel:
        """Return the model of one replicate's data."""
        data, prior = self.simulate_data(n, rep), None
        if self.fixed:
            assert isinstance(data, Observations)
            prior = attach_observations(self._fixed_prior_and_projection[0], data)
        return build_density_model(self._prior_config, data, prior)

    @cached_property
    def _example_model(self) -> DensityModel:
        """The model of an example sample. Constructing it validates the arguments."""
        if self.dependence is not None:
            config, period = self._prior_config, self._domain_kwargs["period"]
            validate_regression_prior(config.prior_class, config.base, period, None)
        return self._build_model(EXAMPLE_SIZE)

    @cached_property
    def _requires_compilation(self) -> bool:
        """Whether the sampler that :func:`fit` selects compiles a PyMC model."""
        return select_sampler(self._example_model, self._method).requires_compilation

    def validate_method(self) -> None:
        """Raise a ValueError if ``method`` cannot fit the replicates."""
        if self._requires_compilation and self.dependence is not None:
            raise ValueError(
                "With `by`, `given` or `lags`, a study needs NUTS and a prior that compiles no "
                "model: omit `method` and `coefficients`, and give hyperparameters as numbers."
            )

    def compute_fingerprints(self) -> Fingerprints:
        """Return checksums of the truth and the prior, either of which may contain code."""
        observations, prior = self._example_model.observations, self._example_model.prior
        if self.dependence is not None:
            # The regression's prior depends on a pilot fit, whose rounding errors vary by machine.
            prior = self._prior_config.build_prior(observations)
        arrays: list[Array] = [prior.grid.knots[1:-1]]
        if (gaussian := prior.gaussian_form) is not None:
            arrays += [gaussian.latent_model.basis, gaussian.latent_model.log_sd]
        recipe = serialize_recipe(self._prior_config, prior, self._method)
        checksums = [f"{np.abs(array).sum():.4g}" for array in arrays]
        values, domain = observations.lower, observations.domain
        # Checkpoints store this text, so it must not depend on the `repr` of a class.
        truth = (
            f"{np.mean(values):.6g} {np.std(values):.6g} "
            f"Domain(lower={domain.lower}, upper={domain.upper}, circular={domain.is_circular})"
        )
        return Fingerprints(
            truth,
            [self.prior, recipe, self.method, self.fixed, self.misspecified, *checksums],
        )

    def _fit_replicate(self, n: int, rep: int) -> DensityPosterior:
        rng = self._build_rng(n, rep, 1)
        config = build_sampling_config(self._method, self.draws // CHAIN_COUNT, CHAIN_COUNT, rng)
        if not self._requires_compilation:
            return fit_model(self._build_model(n, rep), config)
        with _COMPILATION_LOCK:
            if n not in self._count_models:
                self._count_models[n] = CompiledCountModel(self._build_model(n).prior)
        observations = self.simulate_data(n, rep)
        assert isinstance(observations, Observations)
        return self._count_models[n].sample_posterior(observations, config)

    def _evaluate_on_design(self, post: ConditionalPosterior) -> tuple[Array, Array]:
        """Return the draws' and the true density at nine quantiles in up to nine design rows."""
        rows = np.unique(post.fitted_covariates, axis=0)
        rows = rows[np.unique(((np.arange(9) + 0.5) / 9 * len(rows)).astype(int))]
        truths = [
            get_conditional_truth(self.truth, post.regression_spec.design.decode_row(row))
            for row in rows
        ]
        y = np.array([get_reference_quantiles(truth)[12:61:6] for truth in truths])
        true_pdf = [get_logpdf(truth)(values) for truth, values in zip(truths, y, strict=True)]
        draw_pdf = post.evaluator.apply_function(
            lambda distribution, index: distribution.logpdf(y.ravel()[index]), rows.repeat(9, 0)
        )
        return np.exp(draw_pdf), np.exp(true_pdf).ravel()

    # With threads, sums would round differently from one executor to the next.
    @limit_blas_threads()
    @progress_scope(progressbar=False)
    def run_replicate(self, n: int, rep: int) -> dict[str, Any]:
        """Fit one sample, and return its distances and coverage as JSON-serializable values."""
        post = self._fit_replicate(n, rep)
        if post.is_conditional:
            draw_distances, predictive_distances = compute_posterior_distances(
                post, self.truth, self.metrics
            )
            draw_pdf, true_pdf = self._evaluate_on_design(cast(ConditionalPosterior, post))
        else:
            calculator = build_distance_calculator(post, self.truth, self.partition)
            if self.misspecified and (projected := self._fixed_prior_and_projection[1]) is not None:
                calculator = ProjectedDistanceCalculator(
                    calculator.truth, projected, self.partition
                )
            draw_distances, predictive_distances = compute_all_distances(
                post, calculator, self.metrics
            )
            x = self._reference.quantile(np.linspace(0.01, 0.99, 50))
            draw_pdf = np.exp(post.draws.distribution.logpdf(x))
            true_pdf = calculator.truth.pdf(x)
        return {
            "distance": [draw_distances[metric].values.ravel().tolist() for metric in self.metrics],
            "predictive": [predictive_distances[metric] for metric in self.metrics],
            "coverage": _compute_coverage(draw_pdf, true_pdf, self.prob),
            "warning": ", ".join(post.diagnostics.problems),
        }
