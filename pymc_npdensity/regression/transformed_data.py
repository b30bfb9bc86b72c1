"""Regression data after the transform from the support of the response to the real line."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from pymc_npdensity.distributions.support_transform import MAX_MAGNITUDE, SupportTransform
from pymc_npdensity.kernels.regression_likelihood import RegressionRows
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations, find_unique_columns
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.design import Covariate, RegressionDesign


def widen_boundary_values(observations: Observations) -> Observations:
    """Replace exact values on the boundary of the support by intervals.

    The support transform would map them to infinity. Each interval extends halfway to the nearest
    interior value.
    """
    values, support = observations.values, observations.domain.support
    is_on_boundary = (
        (observations.lower == observations.upper)
        & np.isin(values, support)
        & ~np.isin(values, observations.atoms)
    )
    if is_on_boundary.any():
        intervals = observations.compute_intervals()
        is_on_boundary[intervals.row[intervals.is_rounded]] = False
    if not is_on_boundary.any():
        return observations
    interior_values = values[~np.isin(values, support)]
    if not len(interior_values):
        raise ValueError("Every value lies at an end of `support`, so there is no density to fit.")
    is_at_lower, is_at_upper = (
        is_on_boundary & (values == support[0]),
        is_on_boundary & (values == support[1]),
    )
    return replace(
        observations,
        lower=np.where(is_at_upper, (interior_values.max() + values) / 2, observations.lower),
        upper=np.where(is_at_lower, (interior_values.min() + values) / 2, observations.upper),
    )


@dataclass(frozen=True, eq=False)
class TransformedRegressionData:
    """Distinct observations and truncation windows on the real line, sorted by design point."""

    data: RegressionData
    transform: SupportTransform

    @cached_property
    def _unique_points(self) -> tuple[Array, Array]:
        return find_unique_columns(self.data.covariate_values.T)

    @property
    def points(self) -> Array:
        """The distinct rows of covariates."""
        return self._unique_points[0].T

    @cached_property
    def _unique_intervals(self) -> tuple[Array, Array, Array, Array]:
        """The design point, untransformed endpoints and weight of each distinct interval."""
        observations, point = self.data.observations, self._unique_points[1]
        row, lower, upper, share, _ = observations.compute_intervals()
        keys, weight = np.array([point[row], lower, upper]), observations.counts[row] * share
        if observations.window is not None:
            keys, weight = (
                np.c_[keys, [point, *observations.open_window]],
                np.r_[weight, -observations.counts],
            )
        keys, inverse = find_unique_columns(np.vstack([keys, weight > 0]))
        return keys[0].astype(int), keys[1], keys[2], np.bincount(inverse, weight)

    @cached_property
    def rows(self) -> RegressionRows:
        """The rows for the compiled likelihood."""
        (point, lower, upper, weight), atoms = (
            self._unique_intervals,
            np.array(self.data.observations.atoms),
        )
        is_exact, stop = lower == upper, atoms.searchsorted(upper, "right")
        start = np.where(is_exact, atoms.searchsorted(lower), atoms.searchsorted(lower, "right"))
        lower, upper = (self.transform.to_real_line(end)[0] for end in (lower, upper))
        is_only_atom = (lower == upper) & (stop > start)
        lower, upper = np.where(is_only_atom, 1.0, lower), np.where(is_only_atom, 0.0, upper)
        return RegressionRows(
            lower=lower, upper=upper, weight=weight, point=point, atom_start=start, atom_stop=stop
        )

    @cached_property
    def log_jacobian(self) -> float:
        """The contribution of the support transform to the log-likelihood."""
        is_exact = self.rows.lower == self.rows.upper
        return float(
            self.rows.weight[is_exact]
            @ self.transform.to_real_line(self._unique_intervals[1][is_exact])[1]
        )

    @cached_property
    def _is_continuous(self) -> Array:
        """A mask of the rows that are informative about the continuous part."""
        rows = self.rows
        is_unbounded = (rows.lower <= -MAX_MAGNITUDE) & (rows.upper >= MAX_MAGNITUDE)
        has_atom = (rows.atom_start < rows.atom_stop) & np.isfinite(
            self._unique_intervals[2] - self._unique_intervals[1]
        )
        return (rows.weight > 0) & ~is_unbounded & ~has_atom

    @property
    def midpoints(self) -> tuple[Array, Array]:
        """A finite transformed value for each row of the continuous part, and its weight."""
        rows, mask = self.rows, self._is_continuous
        lower, upper, weight = rows.lower[mask], rows.upper[mask], rows.weight[mask]
        lower = np.where(lower > -MAX_MAGNITUDE, lower, upper)
        return (lower + np.where(upper < MAX_MAGNITUDE, upper, lower)) / 2, weight

    @cached_property
    def counts(self) -> Array:
        """The effective number of exact values at each design point. Censored rows count less."""
        rows = self.rows
        effective_counts = (
            np.where(rows.upper - rows.lower < MAX_MAGNITUDE / 2, 1.0, 0.3) * rows.weight
        )
        return np.bincount(rows.point, np.where(self._is_continuous, effective_counts, 0.0)) + 1e-6

    def standardize(
        self, loc: Array, log_scale: Array, pivot: float, min_width: float
    ) -> Observations:
        """Return the standardized residuals of the continuous part.

        ``loc`` and ``log_scale`` have shape (point_count, draw_count), and each row's weight is
        divided among the draws. An interval narrower than ``min_width`` is replaced by its
        midpoint.
        """
        observations, point = self.data.observations, self._unique_points[1]
        row, lower, upper, share, is_rounded = observations.compute_intervals()
        atoms = np.array(observations.atoms)
        has_atom = atoms.searchsorted(lower) < atoms.searchsorted(upper, "right")
        is_kept = ~(has_atom & (is_rounded | (lower == upper)))

        def standardize_values(y: Array) -> Array:
            transformed, row_point = (
                self.transform.to_real_line(y[is_kept, None])[0],
                point[row[is_kept]],
            )
            residuals = pivot + (transformed - loc[row_point]) * np.exp(-log_scale[row_point])
            return np.where(
                np.abs(transformed) < MAX_MAGNITUDE, residuals, np.copysign(np.inf, transformed)
            ).ravel()

        ends = (
            None
            if observations.window is None
            else [standardize_values(end[row]) for end in observations.window]
        )
        window = None if ends is None else (ends[0], ends[1])
        lower, upper = standardize_values(lower), standardize_values(upper)
        lower, upper = (
            np.where(upper - lower < min_width, lower / 2 + upper / 2, end)
            for end in (lower, upper)
        )
        weights = (observations.counts[row] * share)[is_kept].repeat(loc.shape[1]) / loc.shape[1]
        return Observations(lower, upper, weights, window)


def _compute_boundary_distances(support: tuple[float, ...], values: Array, counts: Array) -> Array:
    """Return the 2%, 50% and 99% quantiles of the distance to the nearer end of ``support``."""
    distance = np.minimum(values - support[0], support[1] - values)
    weights = counts * (distance > 0) if distance.any() else None
    return np.quantile(distance, [0.02, 0.5, 0.99], weights=weights, method="inverted_cdf")


def build_candidate_transforms(data: RegressionData) -> list[TransformedRegressionData]:
    """Return ``data`` under each support transform that the pilot fit compares.

    A half-line has three candidates: nearly logarithmic, with the transition at the median, and
    nearly linear over the data. A covariate with the same kind of support gets the same kind of
    transform. Otherwise a series that is stationary in its logarithm would appear to diverge beyond
    its observed range.
    """
    observations, support = data.observations, data.observations.domain.support
    if not (bound_count := np.isfinite(support).sum()):
        return [TransformedRegressionData(data, SupportTransform())]

    def build_transform(
        bounds: tuple[float, ...], values: Array, candidate: int, has_margin: bool
    ) -> SupportTransform:
        distances = _compute_boundary_distances(bounds, values, observations.counts)
        margin, transition_scale = (
            has_margin * float(distances[0]) / 4,
            float(distances[candidate]) * (0.3, 1, 3)[candidate],
        )
        return SupportTransform(bounds[0] - margin, bounds[1] + margin, transition_scale)

    def attach_transform(covariate: Covariate, values: Array, candidate: int) -> Covariate:
        if (
            np.isfinite(covariate.support).sum() != bound_count
            or np.isin(values, covariate.support).all()
        ):
            return covariate
        return replace(
            covariate,
            transform=astuple(build_transform(covariate.support, values, candidate, True)),
        )

    columns = list(zip(data.design.covariates, data.covariate_values.T, strict=True))
    return [
        TransformedRegressionData(
            replace(
                data,
                design=RegressionDesign(
                    tuple(attach_transform(*column, candidate) for column in columns)
                ),
            ),
            build_transform(support, observations.values, candidate, False),
        )
        for candidate in range(3 if bound_count == 1 else 1)
    ]
