"""The additive terms of a predictor, each a basis with independent normal coefficients.

Each basis is rotated so that the Fisher information of its coefficients is diagonal too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.regression.design import RegressionDesign

_MAX_DENSE_SIZE = 300
"""Terms with more coefficients than this are not rotated, so that they stay sparse."""
_MAX_DENSE_LEVELS = 128


class Term(NamedTuple):
    """One additive term.

    ``basis`` has a row for each feature. Standard normal coefficients give the term a variance of
    about 1.
    """

    name: str
    kind: str
    basis: sparse.csr_array
    information: Array


def _build_random_walk_basis(size: int, order: int) -> Array:
    """Return a square root of the covariance of a random walk of this ``order``."""
    return np.linalg.matrix_power(np.tri(size), order)[:, 1:]


def _build_haar_contrasts(counts: Array) -> sparse.csr_array:
    """Return sparse orthonormal contrasts, each between the two halves of a set of levels.

    Levels with similar ``counts`` are grouped, so that the Fisher information is nearly diagonal.
    """
    level_sets, columns = [np.argsort(counts, kind="stable")], []
    for levels in level_sets:
        halves = np.array_split(levels, 2)
        values = np.concatenate(
            [np.full(len(half), (-1) ** k / len(half)) for k, half in enumerate(halves)]
        )
        columns.append((values / np.linalg.norm(values), levels))
        level_sets += [half for half in halves if len(half) > 1]
    values, rows = map(np.concatenate, zip(*columns, strict=True))
    starts = np.cumsum([0, *map(len, level_sets)])
    return sparse.csc_array((values, rows, starts)).tocsr()


@dataclass(frozen=True, eq=False)
class TermBuilder:
    """Builds the terms of a design, given its distinct ``points`` and their observation counts."""

    design: RegressionDesign
    points: Array
    counts: Array

    @cached_property
    def _feature_blocks(self) -> list[sparse.csr_array]:
        return self.design.compute_feature_blocks(self.points)

    @cached_property
    def features(self) -> sparse.csr_array:
        """The features of the points."""
        return sparse.hstack(self._feature_blocks, format="csr")

    def compute_gram_matrix(self, weights: Array) -> sparse.csr_array:
        """Return ``features.T @ diag(weights) @ features``."""
        return sparse.csr_array(self.features.T @ (self.features * weights[:, None]))

    @cached_property
    def _mean_gram_matrix(self) -> sparse.csr_array:
        return self.compute_gram_matrix(self.counts / self.counts.sum())

    def _embed_basis(self, block: int, basis: Array | sparse.sparray) -> sparse.csr_array:
        """Express a ``basis`` of one ``block`` of features in terms of all features."""
        sizes = [features.shape[1] for features in self._feature_blocks]
        embedding = sparse.eye_array(sum(sizes), sizes[block], k=-sum(sizes[:block]))
        return sparse.csr_array(embedding @ sparse.csr_array(basis))

    def _build_contrasts(self, index: int) -> Array | sparse.sparray:
        """Return orthonormal contrasts between the levels of covariate ``index``."""
        level_count = len(self.design.covariates[index].lattice)
        if level_count <= _MAX_DENSE_LEVELS:
            return linalg.helmert(level_count).T
        return _build_haar_contrasts(
            np.bincount(self.points[:, index].astype(int), self.counts, level_count)
        )

    def _build_interaction_basis(self, index: int) -> Array | sparse.sparray:
        """Return the factor that covariate ``index`` contributes to an interaction."""
        covariate = self.design.covariates[index]
        if covariate.levels:
            return self._build_contrasts(index)
        splines, weights = (
            covariate.evaluate_basis(self.points[:, index], True),
            self.counts / self.counts.sum(),
        )
        basis = _build_random_walk_basis(splines.shape[1], 1)
        basis = basis - weights @ splines @ basis
        eigenvalues, eigenvectors = np.linalg.eigh(
            (splines @ basis).T * weights @ (splines @ basis)
        )
        return basis @ eigenvectors[:, -2:] / np.sqrt(eigenvalues[-2:].sum())

    def _build_linear_basis(self, extrapolates: bool) -> Array:
        """Return the basis of the continuous covariates, each scaled to unit standard deviation."""
        block = 1 if extrapolates else 2
        values = self._feature_blocks[block].toarray()
        sd = np.sqrt(np.atleast_2d(np.cov(values.T, aweights=self.counts, ddof=0)).diagonal())
        return self._embed_basis(block, np.diag(1 / sd)).toarray()

    def build_terms(
        self,
        scale: Array | float = 1.0,
        max_smooth_size: int = 1000,
        extrapolates: bool = False,
        has_interactions: bool = False,
    ) -> list[Term]:
        """Return the terms of a predictor that is observed with error ``scale`` at each point.

        A smooth term keeps its ``max_smooth_size`` most informative coefficients. The linear trend
        continues beyond the range of the data only if ``extrapolates`` is true.
        """
        design, gram = self.design, self.compute_gram_matrix(self.counts / scale**2)
        constant = self._embed_basis(0, np.ones((1, 1)))
        # Centered with these weights, no term is confounded with a shift of the baseline density.
        mean = (self.counts / scale) @ self.features / (self.counts / scale).sum()
        linear_basis = constant.toarray()
        raw_terms: list[tuple[str, str, sparse.csr_array]] = []
        if design.continuous_indices:
            raw_terms.append(
                ("linear", "linear", sparse.csr_array(self._build_linear_basis(extrapolates)))
            )
            linear_basis = np.c_[linear_basis, self._build_linear_basis(False)]

        def remove_linear_part(basis: Array, gram_matrix: sparse.csr_array) -> Array:
            weighted = (gram_matrix @ linear_basis).T
            return (
                basis
                - linear_basis
                @ np.linalg.lstsq(weighted @ linear_basis, weighted @ basis, 1e-10)[0]
            )

        for k, covariate in enumerate(design.covariates):
            if covariate.levels:
                raw_terms.append(
                    (covariate.name, "levels", self._embed_basis(3 + k, self._build_contrasts(k)))
                )
                continue
            basis = self._embed_basis(
                3 + k, _build_random_walk_basis(self._feature_blocks[3 + k].shape[1], 2)
            ).toarray()
            nonlinear_part = remove_linear_part(basis, self._mean_gram_matrix)
            variance = (nonlinear_part * (self._mean_gram_matrix @ nonlinear_part)).sum()
            if variance > 1e-6:
                basis = remove_linear_part(basis, gram) / np.sqrt(variance)
                raw_terms.append((covariate.name, "smooth", sparse.csr_array(basis)))
        for block, (first, second) in enumerate(
            design.interaction_pairs * has_interactions, 3 + len(design.covariates)
        ):
            name = f"{design.covariates[first].name}:{design.covariates[second].name}"
            products = sparse.kron(
                sparse.coo_array(self._build_interaction_basis(first)),
                self._build_interaction_basis(second),
            )
            raw_terms.append((name, "pair", self._embed_basis(block, products)))

        terms = [Term("constant", "constant", constant, gram[[0], [0]])]
        for name, kind, basis in raw_terms:
            centered = basis - constant @ sparse.csr_array([mean @ basis])
            if basis.shape[1] > (_MAX_DENSE_LEVELS if kind == "levels" else _MAX_DENSE_SIZE):
                terms.append(Term(name, kind, centered, (centered * (gram @ centered)).sum(axis=0)))
                continue
            centered = centered.toarray()
            eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ (gram @ centered))
            selection = slice(-max_smooth_size if kind == "smooth" else 0, None)
            rotated = centered @ eigenvectors[:, selection]
            rotated *= np.sign(np.cos(np.arange(len(rotated))) @ rotated + 1e-300)
            terms.append(
                Term(name, kind, sparse.csr_array(rotated), np.maximum(eigenvalues[selection], 0))
            )
        return terms
