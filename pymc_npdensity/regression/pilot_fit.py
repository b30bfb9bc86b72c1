"""The pilot fit of a distributional regression.

It first estimates the location and the scale under a heavy-tailed density. It then alternates
between fitting the baseline density to the standardized residuals, and the effects to the
observations under that density.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.density_ops import sum_row_log_likelihoods
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.effects_prior import EffectsPrior, TermScalePrior
from pymc_npdensity.regression.likelihood_inputs import (
    build_regression_inputs,
    find_narrow_intervals,
)
from pymc_npdensity.regression.shape_basis import ShapeBasis, build_shape_basis
from pymc_npdensity.regression.spec import RegressionSpec
from pymc_npdensity.regression.terms import Term, TermBuilder
from pymc_npdensity.regression.transformed_data import (
    TransformedRegressionData,
    build_candidate_transforms,
)
from pymc_npdensity.threads import limit_blas_threads

_logger = logging.getLogger(__name__)

_MEDIAN_TERM_SD = {"log_scale": 0.2, "shape": 0.2, "atom": 0.5}
"""The prior median of a term's sd, by predictor. That of an interaction is a third of this."""
_ALTERNATION_COUNT = 3
_LEVERAGE_DRAW_COUNT = 16
_TARGET_RESIDUAL_COUNT = 600
_MAX_LBFGS_ITERATIONS = 60
_INVALID_LOSS = 1e30
"""The loss that makes the line search reject a point whose log posterior is not finite."""

type LeveragePenalty = Callable[[Array], tuple[float, Array]]
"""A function from the effects to a penalty and its gradient."""


class PosteriorMode(NamedTuple):
    """The result of maximizing the coefficients' log posterior at fixed prior precisions."""

    coefficients: Array
    log_posterior: float
    likelihood_gradient: Array
    max_gradient: float
    """The largest absolute entry of the gradient, in units of the approximate posterior sds."""
    is_converged: bool
    message: str
    """The reason why L-BFGS stopped."""


@dataclass(frozen=True, eq=False)
class RegressionPilot:
    """The state of the pilot fit. ``effects`` is the posterior mode under ``effects_prior``."""

    transformed_data: TransformedRegressionData
    terms: TermBuilder
    pivot: float
    marginal_scale: float
    """A robust standard deviation of the transformed response."""
    residual_scale: float
    """A robust standard deviation of the standardized residuals."""
    effects: Array
    effects_prior: EffectsPrior | None = None
    shape_basis: ShapeBasis | None = None
    log_evidence: float = np.nan
    mode: PosteriorMode | None = None
    """The result of the last optimization, with its convergence status."""

    @cached_property
    def location_scale(self) -> Array:
        """The location and the log scale of each design point, with shape (2, point_count)."""
        return (self.terms.features @ self.effects[:2].T).T

    def _build_scale_prior(self, predictor: str, term: Term) -> TermScalePrior:
        """Return the prior of the sd of one ``term`` of a ``predictor``."""
        name = f"{predictor}: {term.name}"
        if term.kind == "constant":
            return TermScalePrior(
                name, np.log(100 * self.marginal_scale if predictor == "loc" else 3.0), 0.0
            )
        if predictor != "loc":
            median = _MEDIAN_TERM_SD[predictor.split()[0]]
            return TermScalePrior(name, np.log(median / (3 if term.kind == "pair" else 1)), 1.1)
        if term.kind == "linear":
            return TermScalePrior(name, np.log(self.marginal_scale / 2), 1.0)
        median = np.sqrt(self.marginal_scale * self.residual_scale) / (
            9 if term.kind == "pair" else 3
        )
        return TermScalePrior(
            name, np.log(median), 1.2 + abs(np.log(self.marginal_scale / self.residual_scale)) / 6
        )

    def _build_predictors(
        self, information: Array, free_intercepts: tuple[str, ...]
    ) -> list[tuple[str, float, list[Term]]]:
        """Return each predictor's name, Fisher information per observation, and terms."""
        observations, shape_terms = (
            self.transformed_data.data.observations,
            self.terms.build_terms(max_smooth_size=6),
        )
        predictors = [
            (
                "loc",
                information[0],
                self.terms.build_terms(
                    np.exp(self.location_scale[1]), extrapolates=True, has_interactions=True
                ),
            ),
            (
                "log_scale",
                information[1],
                self.terms.build_terms(max_smooth_size=14, has_interactions=True),
            ),
        ]
        rows = self.transformed_data.rows
        atom_builder = replace(
            self.terms, counts=np.bincount(rows.point, np.maximum(rows.weight, 0))
        )
        for k, atom in enumerate(observations.atoms):
            atom_mass = (observations.counts @ (observations.values == atom) + 1) / (
                observations.counts.sum() + 2
            )
            predictors.append(
                (
                    f"atom {k}",
                    atom_mass * (1 - atom_mass),
                    atom_builder.build_terms(max_smooth_size=6),
                )
            )
        predictors += [
            ("shape", unit_information, shape_terms) for unit_information in information[2:]
        ]
        return [
            (
                name,
                unit_information,
                terms if name in free_intercepts or name.startswith("atom") else terms[1:],
            )
            for name, unit_information, terms in predictors
        ]

    def _build_effects_prior(
        self, information: Array, free_intercepts: tuple[str, ...]
    ) -> EffectsPrior:
        """Return the prior around the current intercepts, which are fixed unless listed as free."""
        predictors, term_indices = self._build_predictors(information, free_intercepts), []
        scale_priors: dict[str, TermScalePrior] = {}
        for name, _, terms in predictors:
            for term in terms:
                scale_prior = self._build_scale_prior(name, term)
                scale_priors.setdefault(scale_prior.name, scale_prior)
                term_indices += [list(scale_priors).index(scale_prior.name)] * len(term.information)
        basis = sparse.block_diag(
            [sparse.hstack([term.basis for term in terms]) for _, _, terms in predictors], "csr"
        )
        curvature = np.concatenate(
            [
                unit_information * term.information
                for _, unit_information, terms in predictors
                for term in terms
            ]
        )
        offset = np.zeros((len(predictors), self.effects.shape[1]))
        counts, scale = self.terms.counts, np.exp(self.location_scale[1])
        offset[:2, 0] = (
            np.average(self.location_scale[0], weights=counts / scale),
            np.average(self.location_scale[1], weights=counts),
        )
        previous_means: dict[str, float] = {}
        if self.effects_prior is not None:
            previous_means = {
                scale_prior.name: mean
                for scale_prior, mean in zip(
                    self.effects_prior.scale_priors,
                    self.effects_prior.hyperparameter_mean,
                    strict=True,
                )
            }
        hyperparameter_mean = np.array([previous_means.get(name, 0.7) for name in scale_priors])
        return EffectsPrior(
            offset=offset,
            basis=sparse.csr_array(basis),
            term_indices=np.array(term_indices),
            scale_priors=tuple(scale_priors.values()),
            curvature=curvature,
            linear_term=0 * curvature,
            hyperparameter_mean=hyperparameter_mean,
            hyperparameter_sd=np.ones(len(scale_priors)),
        )

    def _project_effects(self, prior: EffectsPrior, information: Array) -> Array:
        """Return the coefficients that best reproduce the current effects, by ridge regression."""
        feature_count, counts = self.effects.shape[1], self.terms.counts
        weights = [counts * information[0] * np.exp(-2 * self.location_scale[1])]
        weights += [counts * information[1]] * (len(self.effects) - 1)
        gram = sparse.block_diag(
            [self.terms.compute_gram_matrix(weight) for weight in weights], "csr"
        )
        basis = prior.basis[: len(self.effects) * feature_count]
        change = (self.effects - prior.offset[: len(self.effects)]).ravel()
        ridge = sparse.diags_array(0.01 * prior.compute_precision(prior.hyperparameter_mean))
        return spsolve(sparse.csc_array(basis.T @ gram @ basis + ridge), basis.T @ (gram @ change))

    def _sample_effect_errors(self, prior: EffectsPrior, draw_count: int) -> Array:
        """Draw errors of the location and log scale, with shape (2, point_count, draw_count)."""
        sd = (prior.curvature + prior.compute_precision(prior.hyperparameter_mean)) ** -0.5
        noise = sd * np.random.default_rng(0).standard_normal((draw_count, len(sd)))
        changes = (prior.basis @ noise.T).reshape(*prior.offset.shape, draw_count)
        return np.array([self.terms.features @ change for change in changes[:2]])

    def _build_leverage_penalty(self, prior: EffectsPrior, information: float) -> LeveragePenalty:
        """Return the expected loss of log-likelihood from the location's error, as in an EM step.

        Without this penalty, the location could interpolate a few observations while their scale
        tends to zero.
        """
        features, counts = self.terms.features, self.terms.counts
        variance = (self._sample_effect_errors(prior, _LEVERAGE_DRAW_COUNT)[0] ** 2).mean(axis=-1)
        leverage = counts * np.minimum(
            information * variance * np.exp(-2 * self.location_scale[1]), 1
        )

        def compute_penalty(effects: Array) -> tuple[float, Array]:
            scaled_leverage = leverage * np.exp(
                np.minimum(2 * (self.location_scale[1] - features @ effects[1]), 100)
            )
            gradient = np.zeros(effects.shape)
            gradient[1] = -scaled_leverage @ features
            return (scaled_leverage - leverage).sum() / 2, gradient

        return compute_penalty

    def update_effects(
        self,
        baseline: GridDensity,
        shapes: ShapeBasis,
        free_intercepts: tuple[str, ...],
        iteration_count: int = 1,
    ) -> RegressionPilot:
        """Fit the effects and the scales of their terms, given the ``baseline`` density."""
        prior = self._build_effects_prior(shapes.information, free_intercepts)
        mode = self._project_effects(prior, shapes.information)
        tilts = shapes.evaluate_on_grid(baseline.grid).reshape(-1, baseline.grid.size)
        buffer = pack_buffer(
            regression=build_regression_inputs(
                self.transformed_data, baseline.grid, self.pivot, tilts, self.location_scale
            )
        )
        for _ in range(iteration_count):
            precision = prior.compute_precision(prior.hyperparameter_mean)
            leverage_penalty = self._build_leverage_penalty(prior, shapes.information[0])
            optimum = _find_posterior_mode(
                buffer, baseline.tilt, prior, precision, mode, leverage_penalty
            )
            mode = optimum.coefficients
            log_evidence = optimum.log_posterior - np.log1p(prior.curvature / precision).sum() / 2
            prior = replace(
                prior, linear_term=prior.curvature * mode + optimum.likelihood_gradient
            ).fit_hyperparameters()
        effects = prior.offset + (prior.basis @ mode).reshape(prior.offset.shape)
        # The likelihood of a midpoint omits the interval's width, which depends on the transform.
        rows = self.transformed_data.rows
        is_narrow = find_narrow_intervals(
            self.transformed_data, baseline.grid, self.pivot, self.location_scale
        )
        log_evidence += rows.weight[is_narrow] @ np.log((rows.upper - rows.lower)[is_narrow])
        return replace(
            self,
            effects=effects[: len(self.effects)],
            effects_prior=prior,
            shape_basis=shapes,
            log_evidence=log_evidence + self.transformed_data.log_jacobian,
            mode=optimum,
        )

    def reparameterize(self, pivot: float, log_scale: float = 0.0) -> RegressionPilot:
        """Return the same fit with a new ``pivot``, and residuals scaled by ``exp(log_scale)``."""
        effects, features = self.effects.copy(), self.terms.features
        effects[1, 0] -= log_scale
        if pivot != self.pivot:
            gram = self.terms.compute_gram_matrix(self.terms.counts)
            ridge = 1e-6 * sparse.eye_array(gram.shape[0])
            shift = (
                (pivot - self.pivot) * self.terms.counts * np.exp(self.location_scale[1]) @ features
            )
            effects[0] += spsolve(sparse.csc_array(gram + ridge), shift)
        return replace(
            self,
            effects=effects,
            pivot=pivot,
            residual_scale=self.residual_scale * np.exp(log_scale),
        )

    def compute_residuals(self) -> Observations:
        """Return the standardized residuals under a few draws of the effects.

        The residuals at the posterior mode would be underdispersed.
        """
        assert self.effects_prior is not None
        draw_count = int(np.clip(_TARGET_RESIDUAL_COUNT // self.terms.counts.sum(), 1, 8))
        effect_errors = self._sample_effect_errors(self.effects_prior, draw_count)
        loc, log_scale = self.location_scale[..., None] + effect_errors
        residuals = self.transformed_data.standardize(
            loc, log_scale, self.pivot, self.residual_scale / 12
        )
        location_errors = np.abs(effect_errors[0] * np.exp(-log_scale)).mean(axis=-1)
        return replace(
            residuals, min_tail_scale=float(np.average(location_errors, weights=self.terms.counts))
        )

    def build_spec(self, grid: Grid) -> RegressionSpec:
        """Return the description of the regression, for a baseline density on ``grid``."""
        data = self.transformed_data.data
        assert self.shape_basis is not None
        shapes = self.shape_basis.evaluate_on_grid(grid)
        return RegressionSpec(
            data.design,
            self.transformed_data.transform,
            self.pivot,
            shapes,
            data.observations.atoms,
            data.lags,
            data.last_values,
        )


def _find_posterior_mode(
    buffer: Array,
    tilt: Array,
    prior: EffectsPrior,
    precision: Array,
    start: Array,
    leverage_penalty: LeveragePenalty,
) -> PosteriorMode:
    """Maximize the log posterior of the coefficients by diagonally preconditioned L-BFGS."""
    root, transposed_basis = np.sqrt(prior.curvature + precision), prior.basis.T.tocsr()

    def compute_loss(whitened: Array) -> tuple[float, Array]:
        mode = start + whitened / root
        effects = prior.offset.ravel() + prior.basis @ mode
        (value,), gradient = sum_row_log_likelihoods(buffer, np.r_[tilt, effects])
        penalty, penalty_gradient = leverage_penalty(effects.reshape(prior.offset.shape))
        value, gradient = value - penalty, gradient[len(tilt) :] - penalty_gradient.ravel()
        gradient = (transposed_basis @ gradient - precision * mode) / root
        if not np.isfinite(value + gradient.sum()):
            return _INVALID_LOSS, 0 * whitened
        return float(precision @ mode**2 / 2 - value), -gradient

    options = {"maxiter": _MAX_LBFGS_ITERATIONS, "gtol": 0.05}
    result = optimize.minimize(
        compute_loss, 0 * start, jac=True, method="L-BFGS-B", options=options
    )
    mode = start + result.x / root
    # The zero gradient that accompanies `_INVALID_LOSS` satisfies the optimizer's stopping rule.
    is_finite = result.fun < _INVALID_LOSS
    return PosteriorMode(
        coefficients=mode,
        log_posterior=-float(result.fun),
        likelihood_gradient=precision * mode - result.jac * root,
        max_gradient=float(np.abs(result.jac).max()) if is_finite else np.inf,
        is_converged=bool(result.success and is_finite),
        message=result.message if is_finite else "the log posterior is not finite",
    )


def _fit_location_scale(data: TransformedRegressionData) -> RegressionPilot:
    """Fit the location and the scale under a baseline with tails like those of Student's t."""
    values, weights = data.midpoints
    if len(np.unique(values)) < 2:
        raise ValueError("A density needs at least two different values that are not atoms.")
    lower_decile, pivot, upper_decile = np.quantile(
        values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf"
    )
    marginal_scale = float((upper_decile - lower_decile) / 2.56 or np.std(values))
    terms = TermBuilder(data.data.design, data.points, data.counts)
    effects = np.zeros((2 + len(data.data.observations.atoms), terms.features.shape[1]))
    effects[0, 0] = pivot
    pilot = RegressionPilot(data, terms, float(pivot), marginal_scale, marginal_scale, effects)
    for _ in range(30):
        base = JohnsonLogisticBase(pilot.pivot, 0.55 * pilot.residual_scale, 5.0)
        grid = Grid(base, np.r_[-np.inf, base.from_logit(np.linspace(-8, 8, 33)), np.inf])
        empty_basis = ShapeBasis(
            pilot.pivot, grid.knots, np.empty((0, 0)), np.array([0.35 / base.scale**2, 1.2])
        )
        previous_log_evidence = pilot.log_evidence
        pilot = pilot.update_effects(
            GridDensity(grid, np.zeros(grid.size)), empty_basis, ("loc", "log_scale")
        )
        pilot = pilot.reparameterize(
            pilot.pivot, float(np.average(pilot.location_scale[1], weights=terms.counts))
        )
        if pilot.residual_scale < 1e-7 * marginal_scale:
            raise ValueError(
                "The values are a function of their groups or covariates, with no scatter about "
                "it, so they have no density."
            )
        if abs(pilot.log_evidence - previous_log_evidence) < 0.5 + 1e-4 * terms.counts.sum():
            break
    return pilot


@limit_blas_threads()
def fit_regression_pilot(
    data: RegressionData, estimate_baseline: Callable[[Observations], GridDensity]
) -> tuple[RegressionPilot, Observations]:
    """Return the pilot fit, and the residuals last passed to ``estimate_baseline``.

    Logs the status of the final optimization if it does not converge, as a warning if its whitened
    gradient exceeds 1. Earlier optimizations only provide starting points.
    """
    pilots = [_fit_location_scale(candidate) for candidate in build_candidate_transforms(data)]
    pilot = max(pilots, key=lambda candidate: candidate.log_evidence)
    node_count, observation_count = data.design.node_features.shape[0], pilot.terms.counts.sum()
    shape_count = (
        4
        if node_count > 200
        else 6
        if observation_count < 500 or not data.design.continuous_indices
        else 10
    )
    for _ in range(_ALTERNATION_COUNT):
        residuals = pilot.compute_residuals()
        baseline = estimate_baseline(residuals)
        shapes = build_shape_basis(baseline, shape_count)
        pilot = pilot.reparameterize(shapes.pivot).update_effects(
            baseline, shapes, ("loc",), iteration_count=2
        )
    pilot = pilot.update_effects(baseline, shapes, ())
    if pilot.mode is not None and not pilot.mode.is_converged:
        _logger.log(
            logging.WARNING if pilot.mode.max_gradient > 1 else logging.INFO,
            "L-BFGS did not converge in the pilot fit of the regression (%s); the largest "
            "whitened gradient is %.2g. Check the convergence diagnostics of the fit.",
            pilot.mode.message,
            pilot.mode.max_gradient,
        )
    return pilot, residuals
