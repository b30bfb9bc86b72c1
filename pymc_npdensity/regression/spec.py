"""The stored description of a distributional regression, and its conditional distributions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixture import LocationScaleMixture, RowwiseDistribution
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.io.schema import (
    ARRAY,
    SCALAR,
    TUPLE,
    build_record_codec,
    build_sequence_codec,
    dump_document,
    load_document,
)
from pymc_npdensity.io.spec import FAMILY
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.regression.design import Covariate, RegressionDesign


def pack_sparse_rows(features: sparse.csr_array) -> tuple[Array, Array]:
    """Return the column indices and values of each row's nonzeros, padded with zeros (ELLPACK)."""
    lengths = np.diff(features.indptr)
    is_stored = np.arange(lengths.max(initial=0)) < lengths[:, None]
    columns, values = np.zeros(is_stored.shape, dtype=int), np.zeros(is_stored.shape)
    columns[is_stored], values[is_stored] = features.indices, features.data
    return columns, values


def _evaluate_predictors(effects: Tensor, features: sparse.csr_array) -> Tensor:
    """Return ``effects @ features.T``, for NumPy or PyTensor ``effects``."""
    columns, values = pack_sparse_rows(features)
    return (effects[..., columns] * values).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class RegressionSpec:
    """How the location, scale and shape of a baseline density depend on covariates.

    The *effects* are a matrix of coefficients of the design's features. Its rows are for the
    location, the log scale, each atom's log odds, and the amplitude of each of the ``shapes`` that
    is added to the baseline tilt. ``lags`` and ``last_values`` describe a Markov series.
    """

    design: RegressionDesign
    transform: SupportTransform
    pivot: float
    shapes: Array
    atoms: tuple[float, ...] = ()
    lags: tuple[int, ...] = ()
    last_values: tuple[float, ...] = ()

    @property
    def predictor_count(self) -> int:
        """The number of rows of the effects that precede those of the shapes."""
        return 2 + len(self.atoms)

    def build_distribution(
        self, grid: Grid, tilt: Tensor, effects: Tensor, covariate_values: Array, xp: Any = np
    ) -> RowwiseDistribution:
        """Return the distribution at each row of ``covariate_values``.

        NumPy ``tilt`` and ``effects`` may have a leading axis of draws.
        """
        points, inverse = np.unique(covariate_values, axis=0, return_inverse=True)
        corners, weights = self.design.get_interpolation_nodes(points)
        nodes, node_indices = np.unique(corners, return_inverse=True)
        predictors = _evaluate_predictors(
            effects[..., : self.predictor_count, :], self.design.compute_features(points)
        )[..., inverse]
        amplitudes = _evaluate_predictors(
            effects[..., self.predictor_count :, :], self.design.node_features[nodes]
        )
        raw_tilt = tilt[..., None, :] + xp.swapaxes(amplitudes, -1, -2) @ self.shapes
        node_indices, weights = node_indices.reshape(corners.shape)[:, inverse], weights[:, inverse]
        if tilt.ndim == 2:
            node_indices = node_indices[:, None] + len(nodes) * np.arange(len(tilt))[:, None]
            raw_tilt, weights, predictors = (
                raw_tilt.reshape(-1, grid.size),
                weights[:, None],
                predictors.swapaxes(0, 1),
            )
        return self.assemble_distribution(
            GridDensity(grid, normalize_tilt(grid, raw_tilt, xp), xp),
            node_indices,
            weights,
            predictors,
        )

    def assemble_distribution(
        self, components: GridDensity, component_indices: Array, weights: Array, predictors: Tensor
    ) -> RowwiseDistribution:
        """Return a mixture of ``components`` with the location, log scale and log odds given."""
        xp, masses = components.xp, None
        if self.atoms:
            odds = xp.exp(xp.concatenate([predictors[2:], xp.zeros_like(predictors[:1])]))
            masses = odds / odds.sum(axis=0)
        mixture = LocationScaleMixture(
            components,
            component_indices,
            weights,
            predictors[0],
            predictors[1],
            self.transform,
            self.pivot,
        )
        return RowwiseDistribution(mixture, self.atoms, masses)

    def to_json(self) -> str:
        """Serialize the description as JSON."""
        return dump_document(_REGRESSION_CODEC.encode(self))

    @classmethod
    def from_json(cls, text: str) -> RegressionSpec:
        """Parse a description from JSON."""
        return _REGRESSION_CODEC.decode(load_document(FAMILY, text))


_COVARIATE_CODEC = build_record_codec(
    Covariate,
    {
        "name": ("name", SCALAR),
        "levels": ("levels", TUPLE),
        "new": ("allows_new_level", SCALAR),
        "breaks": ("breaks", TUPLE),
        "nodes": ("nodes", TUPLE),
        "support": ("support", TUPLE),
        "axis": ("transform", TUPLE),
    },
)
_DESIGN_CODEC = build_record_codec(
    RegressionDesign, {"covariates": ("covariates", build_sequence_codec(_COVARIATE_CODEC))}
)
_TRANSFORM_CODEC = build_record_codec(
    SupportTransform,
    {"lower": ("lower", SCALAR), "upper": ("upper", SCALAR), "bend": ("transition_scale", SCALAR)},
)
_REGRESSION_CODEC = build_record_codec(
    RegressionSpec,
    {
        "design": ("design", _DESIGN_CODEC),
        "axis": ("transform", _TRANSFORM_CODEC),
        "pivot": ("pivot", SCALAR),
        "shapes": ("shapes", ARRAY),
        "atoms": ("atoms", TUPLE),
        "lags": ("lags", TUPLE),
        "last": ("last_values", TUPLE),
    },
)
