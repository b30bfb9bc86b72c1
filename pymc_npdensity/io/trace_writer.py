"""Write a sampler's output as the trace that the equivalent PyMC model would produce."""

from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_npdensity.io import spec
from pymc_npdensity.io.spec import DensitySpec
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations

DENSITY_NAME, OBSERVED_NAME = "f", "y"
"""The names of the density and the observed variable in a trace from ``npd.fit``."""
DIMS = {spec.TILT: [spec.KNOT], spec.ATOMS: [spec.ATOM], spec.SIZES: [spec.TERM]}


@dataclass(frozen=True, eq=False)
class SamplerOutput:
    """Draws with the leading axes (chain, draw). ``variables`` is keyed by name suffix."""

    spec: DensitySpec
    variables: dict[str, Array]
    statistics: dict[str, Array] = field(default_factory=dict)
    predictive: dict[str, Array] = field(default_factory=dict)
    """The exact predictive's tilt and atoms, where they are known."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Further JSON documents, keyed by name suffix."""
    constants: dict[str, Array] = field(default_factory=dict)
    term_names: tuple[str, ...] = ()
    """The names of a conditional density's terms."""


def _build_dataset(
    variables: dict[str, Array], sample_dims: tuple[str, ...], name: str = "", infix: str = ""
) -> xr.Dataset:
    def get_dims(key: str, values: Array) -> list[str]:
        suffixes = DIMS.get(key, [f"{key}_dim_{k}" for k in range(values.ndim - len(sample_dims))])
        return [*sample_dims, *(name + dim for dim in suffixes)]

    named = {
        name + infix + key: xr.Variable(get_dims(key, values), values)
        for key, values in variables.items()
    }
    sizes = {dim: size for variable in named.values() for dim, size in variable.sizes.items()}
    return xr.Dataset(named, {dim: np.arange(size) for dim, size in sizes.items()})


def build_metadata_dataset(
    name: str, documents: dict[str, str], constants: dict[str, Array]
) -> xr.Dataset:
    """Return JSON documents and arrays, keyed by suffix, as variables of ``constant_data``."""
    document_variables = {
        name + key: spec.build_metadata_variable(name + key, text)
        for key, text in documents.items()
    }
    dims = {key: [f"{name}{key}_dim_{k}" for k in range(a.ndim)] for key, a in constants.items()}
    return xr.Dataset(
        {name + key: (dims[key], a) for key, a in constants.items()} | document_variables
    )


def build_trace(
    output: SamplerOutput,
    observations: Observations | None,
    method: str | None,
    label: str | None = None,
    name_suffix: str = "",
    group: str = "posterior",
) -> xr.DataTree:
    """Return the fit as an ArviZ DataTree. ``name_suffix`` ends the names of its two variables."""
    density, observed = DENSITY_NAME + name_suffix, OBSERVED_NAME + name_suffix
    documents = {
        spec.SPEC: replace(output.spec, method=method, label=label).to_json(),
        **output.metadata,
    }
    constants = _build_dataset(output.predictive, (), density, spec.PREDICTIVE)
    constants.update(build_metadata_dataset(density, documents, output.constants))
    groups = {group: _build_dataset(output.variables, ("chain", "draw"), density)}
    if output.term_names:
        groups[group].coords[density + spec.TERM] = np.array(output.term_names, dtype=object)
    if observations is not None:
        (variable_spec, columns), row_dim = (
            spec.describe_observations(density, observations),
            f"{observed}_dim_0",
        )
        constants.update(
            {f"{observed}_{key}": (row_dim, values) for key, values in columns.items()}
        )
        constants.update(build_metadata_dataset(observed, {spec.LINK: variable_spec.to_json()}, {}))
        # Copy the values, since the caller may modify the array after the fit.
        groups["observed_data"] = xr.Dataset({observed: (row_dim, observations.values.copy())})
    groups["constant_data"] = constants.copy(deep=True)
    if output.statistics:
        groups["sample_stats"] = _build_dataset(output.statistics, ("chain", "draw"))
    return xr.DataTree.from_dict(groups)


def raise_if_interrupted(trace: xr.DataTree, draws: int, chains: int) -> xr.DataTree:
    """Return ``trace``, or raise KeyboardInterrupt if PyMC or nutpie returned it incomplete."""
    for values in trace["posterior"].data_vars.values():
        if values.shape[:2] != (chains, draws) or np.isnan(values.values[:, -1]).any():
            raise KeyboardInterrupt
    return trace
