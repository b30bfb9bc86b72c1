"""The default process: a twice-integrated Wiener process with locally adaptive roughness.

It is a cubic spline in each segment's coordinate. Its third derivative is white noise, constant on
each piece, with a log sd that is itself a smooth Gaussian process.
"""

from collections.abc import Sequence

import numpy as np
from scipy import interpolate, ndimage

from pymc_npdensity.defaults import SplineDefaults
from pymc_npdensity.discretization.embedding import (
    GridEmbedding,
    SegmentKnots,
    compute_mean_and_sd,
    find_largest_segment,
)
from pymc_npdensity.latent_gaussian.model import (
    Hyperparameter,
    LatentGaussianModel,
    embed_gaussian_curve,
    pad_values,
)
from pymc_npdensity.numerics.block_matrices import build_block_diagonal
from pymc_npdensity.numerics.special import Array

_INCREMENT_SD_EXPONENT = 2.5
"""Twice-integrated Brownian motion over a length h has an sd proportional to h^(5/2)."""


def _get_breakpoints(segment: SegmentKnots) -> Array:
    return segment.s[:: segment.cells_per_piece]


def _build_spline_basis(segment: SegmentKnots, is_periodic: bool) -> tuple[Array, Array]:
    """Return the B-spline basis, and each piece's third derivative times its length cubed."""
    breakpoints = _get_breakpoints(segment)
    lengths, piece_count = np.diff(breakpoints), len(breakpoints) - 1
    lower_padding = np.cumsum(lengths[[-1, -2, -3] if is_periodic else [0] * 3])[::-1]
    upper_padding = np.cumsum(lengths[[0, 1, 2] if is_periodic else [-1] * 3])
    knots = np.r_[breakpoints[0] - lower_padding, breakpoints, breakpoints[-1] + upper_padding]
    splines = interpolate.BSpline(knots, np.eye(piece_count + 3), 3)
    basis = splines(segment.s)
    third_derivatives = splines(breakpoints[:-1] + lengths / 2, 3) * lengths[:, None] ** 3
    if is_periodic:
        wrapping = np.eye(piece_count)[np.arange(piece_count + 3) % piece_count]
        return basis @ wrapping, third_derivatives @ wrapping
    return basis, third_derivatives


def build_polynomial_basis(segment: SegmentKnots) -> Array:
    """Return polynomials of degree 0, 1 and 2 in the coordinate, orthonormal under the data."""
    root_weights = np.sqrt(segment.mass / segment.mass.sum())
    powers = (segment.s - root_weights**2 @ segment.s)[:, None] ** np.arange(3)
    triangular = np.linalg.qr(root_weights[:, None] * powers, mode="r")
    return powers @ np.linalg.inv(triangular * np.sign(np.diag(triangular))[:, None])


def _build_polynomial_rows(
    segments: Sequence[SegmentKnots], curve_basis: Array, defaults: SplineDefaults
) -> Array:
    """Return penalty rows for each segment's quadratic component, which the roughness omits."""
    projections = [
        build_polynomial_basis(segment).T * segment.mass / segment.mass.sum()
        for segment in segments
    ]
    rows = build_block_diagonal(projections) @ curve_basis
    # Only differences of level are identified, so the largest segment is the reference.
    reference = 3 * find_largest_segment(segments)
    rows[::3] = (rows[::3] - rows[reference]) / defaults.segment_level_ratio
    return np.delete(rows, reference, axis=0)


def _build_local_roughness_basis(
    piece_count: int, is_periodic: bool, defaults: SplineDefaults
) -> Array:
    """Return radial basis functions as rows; standard normal weights give unit variance."""
    centers = np.linspace(0, 1, defaults.local_roughness_basis_count, endpoint=not is_periodic)
    distance = (np.arange(piece_count) + 0.5) / piece_count - centers[:, None]
    if is_periodic:
        distance = np.sin(np.pi * distance) / np.pi
    basis = np.exp(-((distance / defaults.local_roughness_length_scale) ** 2))
    return basis / np.linalg.norm(basis, axis=0)


def _compute_unit_log_sd(
    segment: SegmentKnots, is_periodic: bool, defaults: SplineDefaults
) -> Array:
    """Return each piece's log sd at unit roughness, with the data's sd as the unit of length."""
    lengths = np.diff(_get_breakpoints(segment))
    if is_periodic:
        return _INCREMENT_SD_EXPONENT * np.log(lengths / defaults.periodic_unit_length)
    sd = compute_mean_and_sd(segment.s, segment.mass)[1]
    centered_squares = np.linspace(-1, 1, 2 * len(lengths) + 1)[1::2] ** 2 - 1 / 3
    return (
        _INCREMENT_SD_EXPONENT * np.log(lengths / sd) - defaults.tail_smoothing * centered_squares
    )


def _compute_max_sd(segment: SegmentKnots, defaults: SplineDefaults) -> Array:
    """Return each piece's maximum sd, which is small near pieces with few rows."""
    piece_starts = np.arange(0, len(segment.x) - 1, segment.cells_per_piece)
    counts = np.add.reduceat(segment.mass[:-1], piece_starts)
    min_counts = ndimage.minimum_filter1d(counts, defaults.count_window_sizes[0])
    mean_counts = ndimage.uniform_filter1d(counts, defaults.count_window_sizes[1])
    sparsity_factor = np.clip(mean_counts, defaults.min_mean_count, 1) ** defaults.sparse_exponent
    return np.minimum(defaults.max_sd_per_row * (1 + min_counts), defaults.max_sd) * sparsity_factor


def build_adaptive_spline(
    embedding: GridEmbedding,
    sample_size: float,
    is_periodic: bool = False,
    is_data_free: bool = False,
) -> LatentGaussianModel:
    """Return the adaptive process on ``embedding``; ``sample_size`` sets its minimum roughness.

    A data-free embedding may span regions without data, so its process is smoother.
    """
    segments, defaults = embedding.segments, embedding.defaults.spline
    bases, third_derivatives = zip(
        *(_build_spline_basis(segment, is_periodic) for segment in segments), strict=True
    )
    curve_basis, roughness_rows = map(build_block_diagonal, (bases, third_derivatives))
    null_vector, piece_count = np.ones(curve_basis.shape[1]), len(roughness_rows)
    min_sd = defaults.min_sd_factor / np.sqrt(sample_size) * np.linalg.norm(roughness_rows, axis=1)

    if is_periodic:
        # The third derivative integrates to zero on a circle; one more coefficient is its mean.
        lengths = np.diff(_get_breakpoints(segments[0]))
        curve_basis = np.c_[curve_basis, np.zeros(len(curve_basis))]
        null_vector = np.r_[null_vector, 0.0]
        roughness_rows = np.c_[roughness_rows, (lengths * piece_count) ** 3]
        polynomial_rows = np.empty((0, len(null_vector)))
    else:
        polynomial_rows = _build_polynomial_rows(segments, curve_basis, defaults)

    def pad_for_polynomials(values: Array | float, fill: float = 0.0) -> Array:
        return pad_values(values, piece_count, len(polynomial_rows), fill)

    # Several clusters have more edges, at each of which NUTS may diverge, so `max_sd` is halved.
    cluster_count = sum(segment.mass.sum() >= defaults.min_cluster_size for segment in segments)
    max_sd = np.concatenate([_compute_max_sd(segment, defaults) for segment in segments])
    log_sd = np.concatenate(
        [_compute_unit_log_sd(segment, is_periodic, defaults) for segment in segments]
    )
    log_sd += defaults.data_free_log_roughness if is_data_free else defaults.log_roughness
    local_roughness = [
        Hyperparameter(pad_for_polynomials(loading), sd=defaults.local_roughness_sd)
        for loading in _build_local_roughness_basis(piece_count, is_periodic, defaults)
    ]
    return embed_gaussian_curve(
        embedding,
        curve_basis,
        null_vector,
        np.vstack([roughness_rows, polynomial_rows]),
        pad_for_polynomials(log_sd, np.log(defaults.polynomial_sd)),
        [Hyperparameter(pad_for_polynomials(1.0), name="sigma"), *local_roughness],
        pad_for_polynomials(min_sd),
        pad_for_polynomials(max_sd / 2 if cluster_count > 1 else max_sd, np.inf),
    )
