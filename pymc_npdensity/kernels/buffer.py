"""The schema of the buffer that carries every constant of a kernel.

nutpie passes one ``void*`` to a log density, and a PyTensor Op takes one constant vector. With all
constants in one float64 vector, each kernel has one signature, and is compiled once for every
prior, grid and data set.

Every buffer has the same layout. :data:`SECTIONS` names its sections. A section is a field of type
``Array`` (float64), ``IndexArray`` (int64), ``float`` or ``int``, or a NamedTuple of such fields or
of other NamedTuples. Each field has one slot, and arrays are flattened in C order::

    int64 word 0                   the length of the buffer, in 8-byte words
    int64 words 2 s + 1, 2 s + 2   the start and stop of slot s; 0 if its section is absent
    remaining words                the contents of the slots

The slots and the readers are derived from the NamedTuples, so a new field needs no edit here.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, get_type_hints

import numba
import numpy as np

from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.kernels.grid_tables import GridTables, MeanQuadrature
from pymc_npdensity.kernels.jit import IndexArray, compile_helper, compile_kernel
from pymc_npdensity.kernels.prior_variances import HyperparameterMap, PriorVarianceModel
from pymc_npdensity.kernels.regression_likelihood import RegressionInputs
from pymc_npdensity.kernels.run_length import AffineMap
from pymc_npdensity.kernels.skyline import SkylineSystem
from pymc_npdensity.numerics.special import Array

SECTIONS: dict[str, Any] = {
    # The whitening transform.
    "skyline": SkylineSystem,
    "variance_model": PriorVarianceModel,
    "hyperparameter_map": HyperparameterMap,
    # From the coefficients to the contrasts, which are independent centered normals a priori.
    "penalty": AffineMap,
    "log_prior_constant": float,
    # From the coefficients to the argument of the likelihood.
    "basis": AffineMap,
    # The likelihood of a univariate density, and that of a regression.
    "statistics": GridStatistics,
    "regression": RegressionInputs,
    # Functionals of a density.
    "grid_tables": GridTables,
    "mean_quadrature": MeanQuadrature,
    "quantile_level": float,
}
"""The type of each section, by name."""

_DTYPES: dict[Any, type] = {
    Array: np.float64,
    float: np.float64,
    IndexArray: np.int64,
    int: np.int64,
}


def _iterate_fields(path: str, annotation: Any) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the annotation of every array or scalar under ``path``."""
    if annotation in _DTYPES:
        yield path, annotation
        return
    annotations = get_type_hints(annotation)
    for name in annotation._fields:
        yield from _iterate_fields(f"{path}.{name}", annotations[name])


_FIELD_TYPES = dict(field for section in SECTIONS.items() for field in _iterate_fields(*section))
SLOTS = {path: slot for slot, path in enumerate(_FIELD_TYPES)}
"""The slot of each field, by a dotted path such as ``"skyline.mode"``."""


def _encode_field(path: str, value: Any) -> Array:
    """Return ``value`` as a vector of float64 words, after checking it against its annotation."""
    annotation, array = _FIELD_TYPES[path], np.asarray(value)
    dtype = np.dtype(_DTYPES[annotation])
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"Buffer field `{path}` must be castable to {dtype}, got {array.dtype}.")
    if (array.ndim == 0) != (annotation in (int, float)):
        expected = "a scalar" if array.ndim else "an array"
        raise ValueError(f"Buffer field `{path}` must be {expected}, got shape {array.shape}.")
    return array.astype(dtype).ravel().view(np.float64)


def _validate_dimensions(sections: dict[str, Any]) -> None:
    """Raise if the sections disagree on a dimension, since kernels do not check their indices."""
    sizes: dict[str, tuple[str, int]] = {}

    def register_size(dimension: str, section: str, size: int) -> None:
        first_section, expected = sizes.setdefault(dimension, (section, size))
        if size != expected:
            raise ValueError(
                f"Buffer section `{section}` has {size} {dimension}, but `{first_section}` has "
                f"{expected}."
            )

    for name, section in sections.items():
        match name:
            case "skyline":
                for vector in (section.mode, section.gradient, section.first_column):
                    register_size("coefficients", name, len(vector))
            case "variance_model":
                register_size("hyperparameters", name, len(section.loadings))
                for array in section:
                    register_size("contrasts", name, array.shape[-1])
            case "hyperparameter_map":
                for size in (len(section.center), *section.transposed_root.shape):
                    register_size("hyperparameters", name, size)
            case "penalty" | "basis":
                outputs = "contrasts" if name == "penalty" else "likelihood arguments"
                register_size("coefficients", name, section.input_size)
                register_size(outputs, name, len(section.offset))
            case "statistics":
                register_size("likelihood arguments", name, len(section.counts))
            case "regression":
                register_size("likelihood arguments", name, section.vector_size)


def pack_buffer(**sections: Any) -> Array:
    """Return a buffer with the given sections, whose names and types are in :data:`SECTIONS`.

    A kernel that reads an omitted section raises ValueError.
    """
    for name, section in sections.items():
        if name not in SECTIONS:
            raise TypeError(f"Unknown buffer section `{name}`: expected one of {list(SECTIONS)}.")
        if not isinstance(section, SECTIONS[name]):
            raise TypeError(
                f"Buffer section `{name}` must be a {SECTIONS[name].__name__}, got "
                f"{type(section).__name__}."
            )
    header = np.zeros(1 + 2 * len(SLOTS), np.int64)
    parts, stop, namespace = [header.view(np.float64)], len(header), SimpleNamespace(**sections)
    for path, slot in SLOTS.items():
        if path.partition(".")[0] in sections:
            parts.append(_encode_field(path, attrgetter(path)(namespace)))
            start, stop = stop, stop + len(parts[-1])
            header[2 * slot + 1 : 2 * slot + 3] = start, stop
    header[0] = stop
    _validate_dimensions(sections)
    return np.concatenate(parts)


@compile_kernel
def _get_slot(words: Array, header: IndexArray, slot: np.int64) -> Array:
    """Return the part of ``words``, a float64 or int64 view of a buffer, that is in ``slot``."""
    start = header[2 * slot + 1]
    if start == 0:
        raise ValueError("The buffer lacks a section that this kernel reads.")
    return words[start : header[2 * slot + 2]]


@compile_helper
def view_buffer(pointer: Any) -> Array:
    """Return the buffer at a C ``void*``."""
    return numba.carray(pointer, numba.carray(pointer, 1, np.int64)[0], np.float64)


def _build_reader(section: str) -> Callable[[Array], Any]:
    """Return a compiled function from a buffer to one section, whose arrays are views.

    numba cannot loop over fields of different types, so the source of the function is generated,
    as :mod:`dataclasses` generates ``__init__``.
    """
    namespace: dict[str, Any] = {"__name__": __name__, "int64": np.int64, "get_slot": _get_slot}

    def format_expression(path: str, annotation: Any) -> str:
        if annotation in _DTYPES:
            words = "integers" if _DTYPES[annotation] is np.int64 else "buffer"
            # Without the cast, numba would compile `_get_slot` once for each literal.
            array = f"get_slot({words}, integers, int64({SLOTS[path]}))"
            return f"{array}[0]" if annotation in (int, float) else array
        namespace[annotation.__name__] = annotation
        annotations = get_type_hints(annotation)
        fields = (format_expression(f"{path}.{n}", annotations[n]) for n in annotation._fields)
        return f"{annotation.__name__}({', '.join(fields)})"

    source = (
        f"def read_{section}(buffer):\n"
        "    integers = buffer.view(int64)\n"
        f"    return {format_expression(section, SECTIONS[section])}"
    )
    exec(source, namespace)
    return compile_helper(namespace[f"read_{section}"])


read_skyline = _build_reader("skyline")
read_variance_model = _build_reader("variance_model")
read_hyperparameter_map = _build_reader("hyperparameter_map")
read_penalty = _build_reader("penalty")
read_log_prior_constant = _build_reader("log_prior_constant")
read_basis = _build_reader("basis")
read_statistics = _build_reader("statistics")
read_regression = _build_reader("regression")
read_grid_tables = _build_reader("grid_tables")
read_mean_quadrature = _build_reader("mean_quadrature")
read_quantile_level = _build_reader("quantile_level")
