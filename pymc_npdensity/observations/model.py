"""The interface of an observation model: how recorded rows relate to draws from the density."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.aggregation import AggregatedObservations

if TYPE_CHECKING:
    from pymc_npdensity.observations.observations import Observations

type RowTransform = Callable[[Array, Array], Tensor]
"""A map from points and the indices of their rows to the scale of the distribution."""

_REGISTRY: dict[str, type[ObservationModel]] = {}


@dataclass(frozen=True, eq=False)
class ObservationModel(ABC):
    """The conditional distribution of recorded rows, given the density of the true values.

    A subclass is a frozen dataclass, and setting `name` registers it. A field that holds a NumPy
    array has one value for each row, and is selected and merged with the rows. Every other field
    must be a JSON value. A saved fit stores the name and the fields, never code.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        registered = _REGISTRY.get(cls.name, cls)
        # Running a notebook cell again redefines a class under the same qualified name.
        if (registered.__module__, registered.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(
                f"The observation model name {cls.name!r} is already registered by "
                f"{registered.__module__}.{registered.__qualname__}."
            )
        _REGISTRY[cls.name] = cls

    @abstractmethod
    def compute_pointwise_logp(
        self,
        distribution: MixedDistribution,
        observations: Observations,
        transform: RowTransform | None = None,
    ) -> Tensor:
        """Return the log-likelihood of one observation of each row, along the last axis.

        This is the reference implementation. It runs on NumPy arrays, which may have a first axis
        of draws, and on PyTensor variables; ``distribution.density.xp`` is the array namespace.
        """

    @abstractmethod
    def compute_grid_statistics(
        self, data: AggregatedObservations, grid: Grid, atom_prior: float
    ) -> tuple[GridStatistics, float]:
        """Return the sufficient statistics for the kernels, and the log-likelihood's constant.

        The kernel's value plus the constant is the weighted sum of `compute_pointwise_logp` plus
        ``Observations.total_log_rounding_width``, if `atom_prior` is 0.
        """

    @abstractmethod
    def sample_true_values(
        self, distribution: MixedDistribution, observations: Observations, uniform: Array
    ) -> Array:
        """Return the true value of a selected row for each entry of `uniform`, (draw, row)."""

    @abstractmethod
    def simulate(
        self, true_values: Array, observations: Observations, rng: np.random.Generator
    ) -> Array:
        """Return `true_values`, of shape (draw, row), as they would have been recorded."""

    def compute_total_logp(
        self, distribution: MixedDistribution, observations: Observations
    ) -> Tensor:
        """Return the weighted sum of `compute_pointwise_logp`, for one distribution."""
        rows = observations.distinct
        return rows.model.compute_pointwise_logp(distribution, rows) @ rows.counts

    def observe(self, values: Any) -> ModeledSample:
        """Return `values` with this model, to pass as ``y``, ``data=`` or ``observed=``."""
        return ModeledSample(values, self)

    @property
    def row_parameters(self) -> dict[str, Array]:
        """The fields that have one value for each row."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def replace_row_parameters(self, columns: Mapping[str, Array]) -> Self:
        """Return a copy whose `row_parameters` are `columns`."""
        return replace(self, **columns) if columns else self

    def select_rows(self, rows: Array) -> Self:
        """Return the model of the rows at the indices or the mask `rows`."""
        columns = {name: column[rows] for name, column in self.row_parameters.items()}
        return self.replace_row_parameters(columns)

    def encode(self) -> dict[str, Any]:
        """Return the name and the parameters as JSON types, without `row_parameters`."""
        names = [field.name for field in fields(self) if field.name not in self.row_parameters]
        return {"name": self.name, "parameters": {name: getattr(self, name) for name in names}}


def decode_model(
    payload: Mapping[str, Any], row_parameters: Mapping[str, Array]
) -> ObservationModel:
    """Return the model that `ObservationModel.encode` described."""
    if payload["name"] not in _REGISTRY:
        raise ValueError(
            f"This fit uses the observation model {payload['name']!r}, but only "
            f"{sorted(_REGISTRY)} are registered. Import the module that defines it first."
        )
    return _REGISTRY[payload["name"]](**payload["parameters"], **row_parameters)


@dataclass(frozen=True, eq=False)
class ModeledSample:
    """A column of unvalidated values, and the observation model that produced them."""

    values: Any
    model: ObservationModel
