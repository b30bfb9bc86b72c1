"""Evaluate the draws of a conditional density on unlabeled arrays, in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixture import RowwiseDistribution
from pymc_npdensity.numerics.chunking import get_chunk_size, split_into_chunks
from pymc_npdensity.numerics.root_finding import build_newton_step, iterate_until_converged
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import track_progress
from pymc_npdensity.regression.spec import RegressionSpec, pack_sparse_rows
from pymc_npdensity.results.extrapolation import ConditionalExtrapolation, hash_draws
from pymc_npdensity.results.tabulation import build_tabulation_grid

_REFERENCE_LOGITS = np.r_[np.linspace(-13, 13, 79), np.linspace(-3, 3, 41)]
"""The logits of the levels whose quantiles locate a density, more closely spaced in its center."""
_MAX_BOUNDED_LOGIT = 7
"""Closer to a finite bound, the support transform gives the density a pole of negligible mass."""
_REFERENCE_DENSITY_COUNT = 40
"""The number of draws times rows whose quantiles are pooled."""

type RowFunction = Callable[[RowwiseDistribution, Array], Array]
"""Maps the distribution of a chunk of rows, and their indices, to values by (..., draw, row)."""


@dataclass(frozen=True, eq=False)
class ConditionalEvaluator:
    """The draws of a conditional density; `tilt` and `effects` have the draws on axis 0.

    An argument `covariates` has one encoded row for each point that is evaluated.
    """

    regression_spec: RegressionSpec
    grid: Grid
    tilt: Array
    effects: Array
    extrapolation: ConditionalExtrapolation | None = None

    @property
    def draw_count(self) -> int:
        """The length of the draw axis."""
        return len(self.tilt)

    @property
    def support(self) -> tuple[float, float]:
        """The support of the response."""
        return self.regression_spec.transform.support

    def select_draws(self, indices: Array | slice) -> ConditionalEvaluator:
        """Return the draws at `indices`."""
        extrapolation = self.extrapolation
        if extrapolation is not None:
            extrapolation = replace(extrapolation, seeds=extrapolation.seeds[indices])
        return replace(
            self,
            tilt=self.tilt[indices],
            effects=self.effects[indices],
            extrapolation=extrapolation,
        )

    def thin_draws(self, max_count: int) -> ConditionalEvaluator:
        """Return at most `max_count` evenly spaced draws."""
        return self.select_draws(slice(None, None, -(-self.draw_count // max_count)))

    def extrapolate_tails(self, group_cutoffs: Array, window: Array) -> ConditionalEvaluator:
        """Return these draws with random ratios beyond `group_cutoffs` and outside `window`."""
        if np.isinf(group_cutoffs).all() and np.isinf(window).all():
            return self
        extrapolation = ConditionalExtrapolation(group_cutoffs, window, hash_draws(self.tilt))
        return replace(self, extrapolation=extrapolation)

    def _build_distribution(self, covariates: Array) -> RowwiseDistribution:
        """Return the distribution of each row under every draw."""
        distribution = self.regression_spec.build_distribution(
            self.grid, self.tilt, self.effects, covariates
        )
        if self.extrapolation is None:
            return distribution
        seeds = self.extrapolation.seeds[:, None]
        return self.extrapolation.rescale_distribution(distribution, seeds, covariates)

    def _apply_to_chunk(self, function: RowFunction, covariates: Array, indices: Array) -> Array:
        """Return `function` of the rows at `indices`, computed in chunks of draws."""
        rows = covariates[indices]
        nodes = self.regression_spec.design.get_interpolation_nodes(rows)[0]
        size = get_chunk_size(nodes.size + len(np.unique(nodes)) * self.grid.size)
        chunks = (
            self.select_draws(slice(start, start + size))
            for start in range(0, self.draw_count, size)
        )
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            values = [function(chunk._build_distribution(rows), indices) for chunk in chunks]
        return np.concatenate(values, axis=-2)

    def apply_function(
        self,
        function: RowFunction,
        covariates: Array,
        reduce: Callable[[Array], Array] = np.asarray,
    ) -> Array:
        """Return `function` for all draws and rows, with `reduce` applied to each chunk of rows."""
        if not len(covariates):
            return reduce(np.empty((self.draw_count, 0)))
        # Sorted rows share interpolation nodes. `_apply_to_chunk` bounds the temporaries.
        order = np.lexsort(covariates.T[::-1])
        chunks = split_into_chunks(order, self.draw_count, copy_count=1)
        values = [
            reduce(self._apply_to_chunk(function, covariates, indices))
            for indices in track_progress(chunks, "Evaluating")
        ]
        return np.concatenate(values, axis=-1)[..., np.argsort(order)]

    def compute_atom_masses(self, covariates: Array) -> Array:
        """Return the mass of each atom, then of the continuous part, by (part, draw, row)."""
        return self.apply_function(lambda distribution, _: distribution.masses, covariates)

    def compute_quantiles(self, p: Array, q: Array, covariates: Array) -> Array:
        """Return each row's quantile at its level `p` = 1 - `q`, by (draw, row)."""
        return self.apply_function(
            lambda distribution, rows: distribution.quantile(p[rows], q[rows]), covariates
        )

    def compute_continuous_quantiles(self, levels: Array, covariates: Array) -> Array:
        """Return the quantile of each row's continuous part at its level, by (draw, row)."""
        return self.apply_function(
            lambda distribution, rows: distribution.density.quantile(
                levels[rows], 1 - levels[rows]
            ),
            covariates,
        )

    def compute_predictive_quantiles(self, p: Array, q: Array, covariates: Array) -> Array:
        """Return each row's quantile of the mean of the draws, by a bracketed Newton iteration."""
        lower, estimate, upper = self.apply_function(
            lambda distribution, rows: distribution.quantile(p[rows], q[rows]),
            covariates,
            lambda quantiles: np.quantile(quantiles, [0, 0.5, 1], axis=0, method="lower"),
        )

        def compute_residual_and_slope(y: Array, indices: Array) -> Array:
            def evaluate_chunk(distribution: RowwiseDistribution, positions: Array) -> Array:
                points, rows = y[positions], indices[positions]
                residual = np.where(
                    p[rows] < 0.5,
                    np.exp(distribution.logcdf(points)) - p[rows],
                    q[rows] - np.exp(distribution.logsf(points)),
                )
                return np.array([residual, np.exp(distribution.logpdf(points))])

            return self.apply_function(
                evaluate_chunk, covariates[indices], lambda values: values.mean(axis=1)
            )

        row_count = len(covariates)
        for atom in self.regression_spec.atoms:
            before, after = (
                compute_residual_and_slope(np.full(row_count, y), np.arange(row_count))[0]
                for y in (np.nextafter(atom, -np.inf), atom)
            )
            lower, estimate, upper = (
                np.where((before < 0) & (after >= 0), atom, y) for y in (lower, estimate, upper)
            )
        if (unsolved := np.flatnonzero(lower < upper)).size:
            step = build_newton_step(lambda y: tuple(compute_residual_and_slope(y, unsolved)), np)
            bracket = lower[unsolved], upper[unsolved], estimate[unsolved]
            estimate[unsolved] = iterate_until_converged(step, bracket, 1e-5)
        return estimate

    def _build_paired_distribution(
        self, draw_indices: Array, covariates: Array
    ) -> RowwiseDistribution:
        """Return the distribution of row `i` under the draw `draw_indices[i]`."""
        spec, draws = self.regression_spec, draw_indices[:, None]
        design = spec.design
        nodes, weights = design.get_interpolation_nodes(covariates)
        columns, features = pack_sparse_rows(design.compute_features(covariates))
        predictors = np.einsum(
            "rkf,rk->fr", self.effects[draws, : spec.predictor_count, columns], features
        )
        columns, features = (part[nodes] for part in pack_sparse_rows(design.node_features))
        shape_coefficients = np.einsum(
            "crkf,crk->crf", self.effects[draws, spec.predictor_count :, columns], features
        )
        tilt = (self.tilt[draw_indices] + shape_coefficients @ spec.shapes).reshape(nodes.size, -1)
        components = GridDensity(self.grid, normalize_tilt(self.grid, tilt))
        component_indices = np.arange(nodes.size).reshape(nodes.shape)
        distribution = spec.assemble_distribution(
            components, component_indices, weights, predictors
        )
        if self.extrapolation is None:
            return distribution
        seeds = self.extrapolation.seeds[draw_indices]
        return self.extrapolation.rescale_distribution(distribution, seeds, covariates)

    def apply_paired(self, function: RowFunction, draw_indices: Array, covariates: Array) -> Array:
        """Return `function` of row `i` under the draw `draw_indices[i]`, by (..., row)."""
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            values = [
                function(
                    self._build_paired_distribution(draw_indices[rows], covariates[rows]), rows
                )
                for rows in split_into_chunks(np.arange(len(covariates)), self.grid.size)
            ]
        return np.concatenate(values, axis=-1)

    def sample_values(
        self, draw_indices: Array, covariates: Array, rng: np.random.Generator
    ) -> Array:
        """Return one random value for each row `i`, from the draw `draw_indices[i]`."""
        uniform = rng.random(len(covariates))
        return self.apply_paired(
            lambda distribution, rows: distribution.quantile(uniform[rows], 1 - uniform[rows]),
            draw_indices,
            covariates,
        )

    def compute_reference_quantiles(self, covariates: Array) -> Array:
        """Return pooled quantiles of the continuous part at these rows, far into both tails."""
        limits = np.where(np.isfinite(self.support), _MAX_BOUNDED_LOGIT, np.inf) * [-1, 1]
        levels = special.expit(np.clip(_REFERENCE_LOGITS, *limits))
        thinned = self.thin_draws(max(_REFERENCE_DENSITY_COUNT // len(covariates), 1))
        return thinned.compute_continuous_quantiles(
            np.tile(levels, len(covariates)), covariates.repeat(len(levels), axis=0)
        ).ravel()

    def build_grid(self, row: Array, knot_count: int) -> Grid:
        """Return a grid on which to tabulate the density at the encoded covariates `row`."""
        quantiles = self.compute_reference_quantiles(row[None])
        grid = build_tabulation_grid(quantiles, self.support, self.grid, knot_count)
        return grid if self.extrapolation is None else self.extrapolation.insert_cutoffs(grid, row)
