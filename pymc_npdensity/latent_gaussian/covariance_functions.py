"""The classical Gaussian processes on [0, 1] (Barron 1988, section 8, example 1)."""

from typing import Any

import numpy as np

from pymc_npdensity.defaults import KernelDefaults
from pymc_npdensity.discretization.embedding import GridEmbedding
from pymc_npdensity.latent_gaussian.model import (
    Hyperparameter,
    LatentGaussianModel,
    build_independent_model,
    embed_gaussian_curve,
)
from pymc_npdensity.numerics.special import Array, Tensor

STATIONARY_KERNELS = ("ornstein_uhlenbeck", "matern", "squared_exponential")


def compute_covariance(
    kernel: str, positions: Array, length_scale: Tensor, is_periodic: bool, xp: Any = np
) -> Tensor:
    """Return a named kernel's covariance at unit sigma. A circle has the chordal distance."""
    if kernel == "wiener":
        return np.minimum.outer(positions, positions)
    distance = np.abs(np.subtract.outer(positions, positions))
    r = (np.sin(np.pi * distance) / np.pi if is_periodic else distance) / length_scale
    if kernel == "ornstein_uhlenbeck":
        return xp.exp(-r)
    if kernel == "matern":
        return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * xp.exp(-np.sqrt(5) * r)
    return xp.exp(-(r**2) / 2)


def build_integration_matrix(positions: Array, integration_count: int) -> Array:
    """Return the matrix of repeated trapezoidal integration from 0 of values at ``positions``."""
    identity = np.eye(len(positions))
    trapezoids = np.diff(positions)[:, None] * (identity[1:] + identity[:-1]) / 2
    integral = np.vstack([np.zeros(len(positions)), np.cumsum(trapezoids, axis=0)])
    return np.linalg.matrix_power(integral, integration_count)


def compute_log_sigma_prior(covariance: Array, defaults: KernelDefaults) -> tuple[float, float]:
    """Return the mean and sd of log sigma, for a process that varies by about 1 over [0, 1]."""
    centered_variance = np.diag(covariance).mean() - covariance.mean()
    return float(-np.log(centered_variance) / 2), defaults.log_sigma_sd


def build_markov_model(
    embedding: GridEmbedding, positions: Array, length_scale: float | None
) -> LatentGaussianModel:
    """Return the Wiener process, or with a ``length_scale`` the Ornstein-Uhlenbeck process.

    The penalty rows are the innovations, so the process is exact at the ``positions``.
    """
    size = len(positions)
    if length_scale is None:
        kernel, curve_basis, null_vector = "wiener", np.eye(size), np.ones(size)
        rows, variance = np.diff(np.eye(size), axis=0), np.diff(positions)
    else:
        kernel, correlations = "ornstein_uhlenbeck", np.exp(-np.diff(positions) / length_scale)
        curve_basis, null_vector = np.c_[np.eye(size), np.ones(size)], np.eye(size + 1)[-1]
        rows = np.pad(np.eye(size) - np.diag(correlations, -1), ((0, 0), (0, 1)))
        variance = np.r_[1.0, -np.expm1(-2 * np.diff(positions) / length_scale)]
    covariance = compute_covariance(kernel, np.linspace(0, 1, 65), length_scale, False)
    mean, sd = compute_log_sigma_prior(covariance, embedding.defaults.kernels)
    sigma = Hyperparameter(np.ones(len(rows)), mean, sd, "sigma")
    return embed_gaussian_curve(
        embedding, curve_basis, null_vector, rows, np.log(variance) / 2, [sigma]
    )


def build_spectral_model(embedding: GridEmbedding, covariance: Array) -> LatentGaussianModel:
    """Return the Karhunen-Loeve expansion of ``covariance``, without its negligible terms."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    indices = np.flatnonzero(eigenvalues > 1e-11 * eigenvalues[-1])[::-1]
    eigenvectors = eigenvectors[:, indices] * np.sign(eigenvectors[-1, indices] + 1e-9)
    mean, sd = compute_log_sigma_prior(covariance, embedding.defaults.kernels)
    sigma = Hyperparameter(np.ones(len(indices)), mean, sd, "sigma")
    return build_independent_model(embedding, eigenvectors * np.sqrt(eigenvalues[indices]), [sigma])
