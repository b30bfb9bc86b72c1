"""The Laplace approximation of a latent Gaussian model, which preconditions sampling."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.grid_likelihood import (
    GridStatistics,
    compute_log_likelihood,
)
from pymc_npdensity.kernels.log_posterior import evaluate_hyperparameter_marginal
from pymc_npdensity.kernels.skyline import SkylineSystem, build_skyline
from pymc_npdensity.latent_gaussian.model import LatentGaussianModel
from pymc_npdensity.numerics.newton import ConvergenceStatus, NewtonStep, maximize_by_newton
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import AggregatedObservations
from pymc_npdensity.observations.information import compute_information
from pymc_npdensity.threads import limit_blas_threads

MAX_ALTERNATION_COUNT = 20
MAX_CURVATURE_INTERVAL_COUNT = 2000
"""With more intervals than this, the curvature is computed from compressed data."""


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """A quadratic approximation of the log posterior about its ``mode``.

    The density is invariant to the level of its tilt, so a standard normal prior on
    ``anchor @ coefficients`` identifies that direction. Its scale makes the ``curvature`` that of
    Poisson counts, which is as sparse as the basis. ``gradient`` and ``curvature`` cover the
    likelihood, the anchor and the prior's dense rows.
    """

    latent_model: LatentGaussianModel
    statistics: GridStatistics
    mode: Array
    gradient: Array
    curvature: Array
    anchor: Array
    hyperparameter_mode: Array
    log_evidence: float
    status: ConvergenceStatus
    """Whether the optimization converged.

    If not, ``log_evidence`` is unreliable and the preconditioner less efficient, though valid.
    """

    @property
    def tilt(self) -> Array:
        """The unnormalized tilt at the mode, followed by the log masses of any atoms."""
        return self.latent_model.offset + self.latent_model.basis @ self.mode

    def drop_atoms(self, model: LatentGaussianModel) -> LaplaceApproximation:
        """Return the approximation for the continuous part, whose prior is ``model``."""
        size, total_level = len(model.null_vector), self.anchor @ self.latent_model.null_vector
        anchor = self.anchor[:size] * np.sqrt(
            total_level / (self.anchor[:size] @ model.null_vector)
        )
        return replace(
            self,
            latent_model=model,
            mode=_remove_level(self.mode[:size], model.null_vector, anchor),
            gradient=self.gradient[:size],
            curvature=self.curvature[:size, :size],
            anchor=anchor,
        )

    @property
    def skyline(self) -> SkylineSystem:
        """The constants of the preconditioning transform."""
        return build_skyline(self.mode, self.gradient, self.curvature, self.latent_model.local_rows)

    def _pack_marginal_buffer(self) -> Array:
        return pack_buffer(
            skyline=self.skyline,
            variance_model=self.latent_model.scales,
            penalty=self.latent_model.local_penalty,
        )

    def compute_hyperparameter_root(self) -> Array:
        """Return a root of the hyperparameters' posterior covariance, at most the prior's."""
        buffer, step_size = self._pack_marginal_buffer(), 0.3
        steps = step_size * np.eye(len(self.hyperparameter_mode))
        gradient_differences = [
            evaluate_hyperparameter_marginal(buffer, self.hyperparameter_mode - step)[1]
            - evaluate_hyperparameter_marginal(buffer, self.hyperparameter_mode + step)[1]
            for step in steps
        ]
        hessian = np.reshape(gradient_differences, steps.shape) / (2 * step_size)
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return (eigenvectors / np.sqrt(np.maximum(eigenvalues, 1.0))) @ eigenvectors.T


def _remove_level(coefficients: Array, null_vector: Array, anchor: Array) -> Array:
    """Return the coefficients of the same density that are orthogonal to ``anchor``."""
    return coefficients - null_vector * (anchor @ coefficients) / (anchor @ null_vector)


def _append_atoms(model: LatentGaussianModel, atom_count: int) -> LatentGaussianModel:
    """Return the model with a coefficient, and an entry of the tilt, for each atom's log mass."""
    if not atom_count:
        return model
    return replace(
        model,
        offset=np.r_[model.offset, np.zeros(atom_count)],
        basis=linalg.block_diag(model.basis, np.eye(atom_count)),
        null_vector=np.r_[model.null_vector, np.ones(atom_count)],
        penalty_rows=np.pad(model.penalty_rows, ((0, 0), (0, atom_count))),
    )


def _factorize_with_ridge(matrix: Array) -> Array:
    """Return the Cholesky factor, adding a ridge if a weak prior left ``matrix`` near singular."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.linalg.cholesky(matrix + np.diag(1e-8 * matrix.diagonal()))


def _fit_coefficients(
    model: LatentGaussianModel,
    statistics: GridStatistics,
    curvature_statistics: GridStatistics,
    initial_coefficients: Array,
    hyperparameters: Array,
) -> LaplaceApproximation:
    """Return the approximation at the mode of the coefficients, given the hyperparameters."""
    rows, precision = model.penalty_rows, model.compute_precision(hyperparameters)
    prior_precision = rows.T @ (precision[:, None] * rows)

    def evaluate_objective(coefficients: Array) -> tuple[float, Array]:
        """Return the log posterior, and the gradient of the log-likelihood."""
        value, gradient = compute_log_likelihood(
            statistics, model.offset + model.basis @ coefficients
        )
        if not np.isfinite(value + gradient.sum()):
            return -np.inf, np.zeros(len(coefficients))
        return value - precision @ (rows @ coefficients) ** 2 / 2, gradient @ model.basis

    def compute_step(
        coefficients: Array, likelihood_gradient: Array
    ) -> NewtonStep[tuple[Array, ...]]:
        tilt = model.offset + model.basis @ coefficients
        curvature, anchor = compute_information(curvature_statistics, model.basis, tilt)
        origin = _remove_level(coefficients, model.null_vector, anchor)
        gradient = likelihood_gradient - rows.T @ (precision * (rows @ origin))
        factor = _factorize_with_ridge(curvature + prior_precision)
        direction = linalg.lapack.dpotrs(factor.T, gradient)[0]
        return NewtonStep(origin, direction, gradient @ direction, (curvature, anchor, factor))

    result = maximize_by_newton(
        evaluate_objective, compute_step, initial_coefficients, tolerance=0.02
    )
    mode, log_posterior, likelihood_gradient, _, status = result
    curvature, anchor, factor = result.curvature
    atom_rows = np.eye(len(mode))[len(rows) + 1 :]
    log_evidence = (
        log_posterior
        + (np.log(precision).sum() - hyperparameters @ hyperparameters) / 2
        + np.linalg.slogdet(np.vstack([rows, anchor, atom_rows]))[1]
        - np.log(np.diag(factor)).sum()
    )
    # The dense rows enter the curvature by a diagonal approximation, which keeps it banded.
    dense_rows = np.sqrt(precision[model.is_dense_row, None]) * rows[model.is_dense_row]
    dense_diagonal = np.abs(dense_rows).T @ np.abs(dense_rows).sum(axis=1)
    return LaplaceApproximation(
        model,
        statistics,
        mode,
        likelihood_gradient - dense_rows.T @ (dense_rows @ mode),
        curvature + np.diag(dense_diagonal) / 2,
        anchor,
        hyperparameters,
        float(log_evidence),
        status,
    )


def _optimize_hyperparameters(approximation: LaplaceApproximation) -> Array:
    """Return the hyperparameters' marginal mode within the approximation's trust region."""
    buffer, start = approximation._pack_marginal_buffer(), approximation.hyperparameter_mode

    def evaluate_loss(hyperparameters: Array) -> tuple[float, Array]:
        value, gradient = evaluate_hyperparameter_marginal(buffer, hyperparameters)
        return -value, -gradient

    bounds = start[:, None] + [-1.5, 1.5]
    return optimize.fmin_l_bfgs_b(evaluate_loss, start, bounds=bounds, maxiter=25, pgtol=0.02)[0]


# The matrices are small, so BLAS threads only add overhead.
@limit_blas_threads()
def fit_laplace_approximation(
    model: LatentGaussianModel,
    data: AggregatedObservations,
    initial_fit: LaplaceApproximation | None = None,
) -> LaplaceApproximation:
    """Alternate between the coefficients' mode and the hyperparameters' marginal mode.

    ``initial_fit`` is a fit of the same model to other data, or of a model with the same
    hyperparameters.
    """
    extended = _append_atoms(model, len(data.atoms))
    statistics, log_constant = data.compute_grid_statistics(model.grid)
    curvature_statistics = statistics
    if len(statistics.observed_weight) > MAX_CURVATURE_INTERVAL_COUNT:
        curvature_statistics = data.compress().compute_grid_statistics(model.grid)[0]
    mode, hyperparameters = (
        np.zeros(len(extended.null_vector)),
        np.zeros(len(model.hyperparameters)),
    )
    if initial_fit is not None:
        hyperparameters = initial_fit.hyperparameter_mode
        mode = initial_fit.mode if initial_fit.latent_model.grid is model.grid else mode
    fit = _fit_coefficients(extended, statistics, curvature_statistics, mode, hyperparameters)
    if model.hyperparameters:
        for _ in range(MAX_ALTERNATION_COUNT):
            previous_log_evidence, hyperparameters = (
                fit.log_evidence,
                _optimize_hyperparameters(fit),
            )
            fit = _fit_coefficients(
                extended, statistics, curvature_statistics, fit.mode, hyperparameters
            )
            if fit.log_evidence < previous_log_evidence + 0.1:
                break
        else:
            fit = replace(fit, status=ConvergenceStatus.ITERATION_LIMIT)
    return replace(fit, log_evidence=fit.log_evidence + log_constant)
