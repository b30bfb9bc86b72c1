"""The stored format: its version, and codecs with explicit JSON keys.

No key is derived from an attribute name, so renaming a field cannot change the format. A change
of a key needs a new ``FORMAT_VERSION`` and a migration. ``docs/format.md`` lists the keys.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_npdensity.distributions.bases import (
    BaseDistribution,
    JohnsonLogisticBase,
    LomaxBase,
    ParametricBase,
    UniformBase,
)
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import TabulatedBase
from pymc_npdensity.io.migrations import MIGRATIONS, Payload
from pymc_npdensity.observations.rounding import Rounding

FORMAT_VERSION = 2


def dump_document(payload: Payload) -> str:
    """Return ``payload`` as JSON text in the current format version."""
    return json.dumps({"format_version": FORMAT_VERSION, **payload})


def load_document(kind: str, text: str) -> Payload:
    """Parse a JSON document and migrate it to the current format version."""
    payload = json.loads(text)
    stored_version = payload.pop("format_version")
    if stored_version > FORMAT_VERSION:
        raise ValueError(
            f"This fit was saved in format version {stored_version}, and this pymc_npdensity reads "
            f"versions up to {FORMAT_VERSION}. Upgrade pymc_npdensity to open it."
        )
    for version in range(stored_version, FORMAT_VERSION):
        payload = MIGRATIONS[version](kind, payload)
    return payload


class Codec(NamedTuple):
    """A conversion between a Python object and JSON types."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


SCALAR = Codec(lambda value: value, lambda value: value)
TUPLE = Codec(list, tuple)
ARRAY = Codec(np.ndarray.tolist, np.array)


def build_sequence_codec(item_codec: Codec) -> Codec:
    """Return the codec of a tuple whose items have ``item_codec``."""
    return Codec(
        lambda items: [item_codec.encode(item) for item in items],
        lambda items: tuple(map(item_codec.decode, items)),
    )


def build_record_codec(record_type: type, fields: dict[str, tuple[str, Codec]]) -> Codec:
    """Return the codec of a dataclass. ``fields`` maps each JSON key to an attribute and codec."""

    def encode_record(record: Any) -> Payload:
        return {key: codec.encode(getattr(record, name)) for key, (name, codec) in fields.items()}

    def decode_record(payload: Payload) -> Any:
        return record_type(
            **{name: codec.decode(payload[key]) for key, (name, codec) in fields.items()}
        )

    return Codec(encode_record, decode_record)


def _encode_base(base: BaseDistribution) -> Payload:
    kind, fields = _BASE_SCHEMAS[type(base)]
    return {"kind": kind, **build_record_codec(type(base), fields).encode(base)}


def _decode_base(payload: Payload) -> Any:
    codecs = {
        kind: build_record_codec(base_type, fields)
        for base_type, (kind, fields) in _BASE_SCHEMAS.items()
    }
    return codecs[payload["kind"]].decode(payload)


BASE = Codec(_encode_base, _decode_base)
GRID = build_record_codec(
    Grid,
    {
        "base": ("base", BASE),
        "knots": ("knots", ARRAY),
        "steps": ("is_piecewise_constant", SCALAR),
        "circular": ("is_circular", SCALAR),
    },
)
_BASE_SCHEMAS: dict[type, tuple[str, dict[str, tuple[str, Codec]]]] = {
    JohnsonLogisticBase: (
        "line",
        {
            "loc": ("loc", SCALAR),
            "scale": ("scale", SCALAR),
            "index": ("index", SCALAR),
            "lower_index": ("lower_index", SCALAR),
            "upper_index": ("upper_index", SCALAR),
        },
    ),
    LomaxBase: (
        "half_line",
        {"edge": ("edge", SCALAR), "scale": ("scale", SCALAR), "index": ("index", SCALAR)},
    ),
    UniformBase: ("flat", {"lower": ("lower", SCALAR), "upper": ("upper", SCALAR)}),
    ParametricBase: ("named", {"family": ("family", SCALAR), "parameters": ("parameters", TUPLE)}),
    TabulatedBase: ("tabulated", {"grid": ("grid", GRID), "tilt": ("tilt", ARRAY)}),
}
ROUNDING = build_record_codec(
    Rounding,
    {
        "step": ("step", SCALAR),
        "shift": ("shift", SCALAR),
        "heaps": ("heaps", TUPLE),
        "heap_widths": ("heap_widths", TUPLE),
        "heap_shares": ("heap_shares", TUPLE),
        "bin_starts": ("bin_starts", TUPLE),
        "bin_stops": ("bin_stops", TUPLE),
        "bin_lowers": ("bin_lowers", TUPLE),
        "bin_uppers": ("bin_uppers", TUPLE),
    },
)
