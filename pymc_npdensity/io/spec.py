"""Metadata that a trace stores beside the draws, and from which a posterior can be read.

Each document is JSON text, stored as the single coordinate value of a variable in
``constant_data``. That survives netCDF and zarr, and reading it runs no code. ``docs/format.md``
lists the keys.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.hilbert import GaussianCopulaBase
from pymc_npdensity.io.schema import (
    BASE,
    GRID,
    ROUNDING,
    SCALAR,
    TUPLE,
    build_record_codec,
    build_sequence_codec,
    dump_document,
    load_document,
)
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.interval_model import IntervalModel
from pymc_npdensity.observations.model import decode_model
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.rounding import Rounding

TILT, KNOT, ATOMS, ATOM, PREDICTIVE = "_tilt", "_knot", "_atoms", "_atom", "_predictive"
SPEC, LINK, TEXT, LOG_PRIOR = "_spec", "_link", "_json", "_log_prior"
FAMILY, EFFECTS, SIZES, GIVEN = "_family", "_effects", "_sizes", "_given"
TERM, JOINT, POINTS, RECIPE = "_term", "_joint", "_points", "_recipe"
"""Suffixes of the names of variables and dimensions."""
_MODEL_COLUMN_PREFIX = "model_"


@dataclass(frozen=True, eq=False)
class DensitySpec:
    """The grid and atoms of a random density, and the prior and method that produced its draws."""

    grid: Grid
    prior: str
    atoms: tuple[float, ...] = ()
    center: float | str | None = None
    method: str | None = None
    log_evidence: float | None = None
    label: str | None = None
    extrapolate_on_read: bool = False
    """Whether the reader must add the uncertainty beyond censoring, which the stored draws lack."""
    censored_range: tuple[float | None, float | None] = (None, None)
    """`Observations.censored_range` of the prior's data, for traces that store no observed rows."""
    refit_in_loo: bool = True
    """Whether `loo()` refits influential rows. Fits of format version 1 keep plain PSIS."""
    has_warp: bool = False
    """Whether the stored tilt is followed by the intercept and slope of a latent density's warp."""

    def to_json(self) -> str:
        """Return the JSON document."""
        return dump_document(_DENSITY_CODEC.encode(self))

    @classmethod
    def from_json(cls, text: str) -> DensitySpec:
        """Parse a JSON document of any released format version."""
        return _DENSITY_CODEC.decode(load_document(SPEC, text))


_DENSITY_CODEC = build_record_codec(
    DensitySpec,
    {
        "grid": ("grid", GRID),
        "prior": ("prior", SCALAR),
        "atoms": ("atoms", TUPLE),
        "center": ("center", SCALAR),
        "method": ("method", SCALAR),
        "log_evidence": ("log_evidence", SCALAR),
        "label": ("label", SCALAR),
        "extrapolate_on_read": ("extrapolate_on_read", SCALAR),
        "censored_range": ("censored_range", TUPLE),
        "refit_in_loo": ("refit_in_loo", SCALAR),
        "has_warp": ("has_warp", SCALAR),
    },
)


@dataclass(frozen=True)
class ObservedVariableSpec:
    """A variable drawn from the random density named ``density``, and how it was recorded.

    ``is_untransformed`` is true if it has no ``loc`` or ``scale``. ``columns`` lists which of
    ``lower``, ``upper``, ``weights``, ``window_lower`` and ``window_upper`` are stored with it.
    """

    density: str
    is_untransformed: bool = True
    rounding: Rounding = field(default_factory=Rounding)
    columns: tuple[str, ...] = ()
    weight_type: str = "frequency"
    observation_model: dict[str, Any] = field(default_factory=lambda: IntervalModel().encode())
    """The registered name and JSON parameters. Row parameters are the columns ``model_<field>``."""

    def to_json(self) -> str:
        """Return the JSON document."""
        return dump_document(_OBSERVED_CODEC.encode(self))

    @classmethod
    def from_json(cls, text: str) -> ObservedVariableSpec:
        """Parse a JSON document of any released format version."""
        return _OBSERVED_CODEC.decode(load_document(LINK, text))


_OBSERVED_CODEC = build_record_codec(
    ObservedVariableSpec,
    {
        "density": ("density", SCALAR),
        "plain": ("is_untransformed", SCALAR),
        "rounding": ("rounding", ROUNDING),
        "columns": ("columns", TUPLE),
        "weight_type": ("weight_type", SCALAR),
        "observation_model": ("observation_model", SCALAR),
    },
)
_COPULA_BASE_CODEC = build_record_codec(
    GaussianCopulaBase,
    {"margins": ("margins", build_sequence_codec(BASE)), "correlation": ("correlation", SCALAR)},
)


@dataclass(frozen=True, eq=False)
class JointSpec:
    """A bivariate density: a tree on a ``copula_base``, or else a marginal times a conditional."""

    names: tuple[str, ...]
    copula_base: GaussianCopulaBase | None = None

    @property
    def part_suffixes(self) -> tuple[str, ...]:
        """The name suffixes of the component densities."""
        return ("_0", "_1") if self.copula_base is None else ("_curve",)

    def to_json(self) -> str:
        """Return the JSON document."""
        copula = {} if self.copula_base is None else _COPULA_BASE_CODEC.encode(self.copula_base)
        return dump_document({"names": self.names, **copula})

    @classmethod
    def from_json(cls, text: str) -> JointSpec:
        """Parse a JSON document of any released format version."""
        payload = load_document(JOINT, text)
        copula = _COPULA_BASE_CODEC.decode(payload) if "margins" in payload else None
        return cls(tuple(payload["names"]), copula)


def describe_observations(
    density: str, observations: Observations
) -> tuple[ObservedVariableSpec, dict[str, Array]]:
    """Return the metadata of ``observations``, and the columns to store with its values."""
    columns: dict[str, Array] = {}
    if not observations.is_all_exact:
        columns.update(lower=observations.lower, upper=observations.upper)
    if observations.weights is not None:
        columns.update(weights=observations.weights)
    if observations.window is not None:
        columns.update(window_lower=observations.window[0], window_upper=observations.window[1])
    for key, column in observations.model.row_parameters.items():
        columns[_MODEL_COLUMN_PREFIX + key] = column
    variable_spec = ObservedVariableSpec(
        density,
        rounding=observations.rounding,
        columns=tuple(columns),
        weight_type=observations.weight_type,
        observation_model=observations.model.encode(),
    )
    return variable_spec, columns


def read_observations(
    idata: xr.DataTree,
    name: str,
    variable_spec: ObservedVariableSpec,
    domain: Domain,
    atoms: tuple[float, ...],
) -> Observations:
    """Return the rows of the observed variable ``name``; inverts :func:`describe_observations`."""
    values = domain.wrap(np.asarray(idata["observed_data"][name], dtype=float).ravel())
    columns = {
        key: np.asarray(idata["constant_data"][f"{name}_{key}"]) for key in variable_spec.columns
    }
    window = (
        (columns["window_lower"], columns["window_upper"]) if "window_lower" in columns else None
    )
    lower, upper = columns.get("lower", values), columns.get("upper", values)
    row_parameters = {
        key.removeprefix(_MODEL_COLUMN_PREFIX): column
        for key, column in columns.items()
        if key.startswith(_MODEL_COLUMN_PREFIX)
    }
    return Observations(
        lower,
        upper,
        columns.get("weights"),
        window,
        domain,
        variable_spec.rounding,
        atoms,
        weight_type=variable_spec.weight_type,
        model=decode_model(variable_spec.observation_model, row_parameters),
    )


def build_metadata_variable(name: str, text: str) -> xr.DataArray:
    """Return the variable whose coordinate holds the JSON document ``text``."""
    return xr.DataArray([0.0], {name + TEXT: np.array([text], dtype=object)}, name=name)


def iterate_metadata(idata: xr.DataTree, suffix: str) -> Iterator[tuple[str, str]]:
    """Yield the name and JSON text of each document whose variable ends in ``suffix``."""
    if "constant_data" not in idata.children:
        return
    constants = idata["constant_data"]
    for name in map(str, constants.data_vars):
        if name.endswith(suffix) and name + TEXT in constants.coords:
            yield name.removesuffix(suffix), str(np.asarray(constants[name + TEXT])[0])


def resolve_density_name(idata: xr.DataTree, name: str | None) -> str:
    """Return the name of a random density in ``idata``; ``name`` may be None if there is one."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"`idata` must be the DataTree of a fit, not {type(idata).__name__}.")
    joints = {
        key: JointSpec.from_json(text).part_suffixes for key, text in iterate_metadata(idata, JOINT)
    }
    parts = [key + part for key, suffixes in joints.items() for part in suffixes]
    names = [*joints, *(key for key, _ in iterate_metadata(idata, SPEC) if key not in parts)]
    if name is None and len(names) == 1:
        return names[0]
    if name is not None and name in names + parts:
        return name
    available = (
        f"It has {', '.join(map(repr, names))}."
        if names
        else "It has none; they are described in `constant_data`, which `pm.sample` writes and a "
        "direct `nutpie.sample` does not."
    )
    raise ValueError(f"This trace has no random density named {name!r}. {available}")
