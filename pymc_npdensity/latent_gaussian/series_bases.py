"""Bases r_k on [0, 1] for a series, as (point, term) matrices. The named ones are orthonormal."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, linalg

from pymc_npdensity.numerics.special import Array

type BasisFunction = Callable[[Array, int], Array]
"""Maps points u of [0, 1] and a number of terms to a (point, term) matrix."""


def evaluate_polynomial_basis(u: Array, term_count: int) -> Array:
    """Return Legendre polynomials of degree 1 to ``term_count``."""
    scale = np.sqrt(2 * np.arange(term_count + 1) + 1)
    return (np.polynomial.legendre.legvander(2 * u - 1, term_count) * scale)[:, 1:]


def evaluate_cosine_basis(u: Array, term_count: int) -> Array:
    """Return sqrt(2) cos(pi k u) for k = 1, ..., ``term_count``."""
    return np.sqrt(2) * np.cos(np.pi * np.outer(u, np.arange(1, term_count + 1)))


def evaluate_trigonometric_basis(u: Array, term_count: int) -> Array:
    """Return sqrt(2) times cos(2 pi u), sin(2 pi u), cos(4 pi u), and so on."""
    k = np.arange(term_count)
    return np.sqrt(2) * np.cos(2 * np.pi * np.outer(u, k // 2 + 1) - np.pi / 2 * (k % 2))


def evaluate_spline_basis(u: Array, term_count: int) -> Array:
    """Return the Demmler-Reinsch basis of cubic splines on equal pieces, smoothest first."""
    if term_count <= 3:
        return evaluate_polynomial_basis(u, term_count)
    breakpoints = np.linspace(0, 1, term_count - 1)
    splines = interpolate.BSpline(np.pad(breakpoints, 3, "edge"), np.eye(term_count + 1), 3)
    nodes, weights = np.polynomial.legendre.leggauss(4)
    x = (breakpoints[:-1, None] + (nodes + 1) / 2 * breakpoints[1]).ravel()
    root_weights = np.sqrt(np.tile(weights / 2 * breakpoints[1], term_count - 2))[:, None]
    values, curvatures = root_weights * splines(x), root_weights * splines(x, 2)
    # The first two eigenvectors have zero roughness: they span the constant and the line.
    eigenvectors = linalg.eigh(curvatures.T @ curvatures, values.T @ values)[1][:, 2:]
    nonlinear_terms = splines(u) @ (eigenvectors * np.sign(eigenvectors[-1]))
    return np.c_[evaluate_polynomial_basis(u, 1), nonlinear_terms]


NAMED_BASES: dict[str, BasisFunction] = {
    "polynomial": evaluate_polynomial_basis,
    "trigonometric": evaluate_trigonometric_basis,
    "cosine": evaluate_cosine_basis,
    "spline": evaluate_spline_basis,
}


def wrap_user_basis(function: Callable[..., Any]) -> tuple[BasisFunction, int | None]:
    """Wrap ``function(u)``, which returns a matrix, or ``function(u, k)``, the k-th term.

    Also return the number of the matrix's columns; None for a function of k.
    """
    required_count = sum(
        parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
        for parameter in inspect.signature(function).parameters.values()
    )
    has_term_argument = required_count > 1

    def evaluate_basis(u: Array, term_count: int) -> Array:
        if has_term_argument:
            columns = [np.asarray(function(u, k), dtype=float) for k in range(1, term_count + 1)]
            matrix = np.stack(columns, axis=1) if columns[0].ndim == 1 else columns[-1]
        else:
            matrix = np.asarray(function(u), dtype=float).reshape(len(u), -1)[:, :term_count]
        if matrix.shape != (len(u), term_count) or not np.isfinite(matrix).all():
            raise ValueError(
                f"`basis` must give {term_count} finite terms at each point of [0, 1], including "
                "0 and 1: either basis(u), with one column per term, or basis(u, k), the k-th term."
            )
        return matrix

    if has_term_argument:
        return evaluate_basis, None
    point_count = 1031  # A prime that is unlikely to equal a number of terms.
    matrix = np.asarray(function(np.linspace(0, 1, point_count)), dtype=float)
    if matrix.shape[:1] != (point_count,):
        raise ValueError(
            "`basis(u)` must return a row for each point of u and one column per term: got the "
            f"shape {matrix.shape} for {point_count} points."
        )
    return evaluate_basis, matrix.size // point_count
