"""Migrations of stored JSON documents, from each released format version to the next.

A migration takes the document's kind, which is the suffix of its variable in ``constant_data``,
and its payload. It adds each new key with the value that reproduces the older behavior.
"""

import math
from collections.abc import Callable
from typing import Any

type Payload = dict[str, Any]


def _add_tail_indices(value: Any) -> Any:
    """Add the per-tail indices to every base of kind "line", at any depth."""
    if isinstance(value, list):
        return [_add_tail_indices(item) for item in value]
    if not isinstance(value, dict):
        return value
    added = {"lower_index": None, "upper_index": None} if value.get("kind") == "line" else {}
    return added | {key: _add_tail_indices(item) for key, item in value.items()}


def migrate_version_1(kind: str, payload: Payload) -> Payload:
    """Convert a payload of format version 1 to version 2."""
    payload = _add_tail_indices(payload)
    if kind == "_spec":
        return payload | {
            "extrapolate_on_read": False,
            "censored_range": [None, None],
            "refit_in_loo": False,
            "has_warp": False,
        }
    if kind == "_link":
        bins: Payload = {key: [] for key in ("bin_starts", "bin_stops", "bin_lowers", "bin_uppers")}
        return payload | {
            "weight_type": "frequency",
            "observation_model": {"name": "interval", "parameters": {}},
            "rounding": payload["rounding"] | bins,
        }
    if kind == "_family":
        optional: Payload = {"support": [-math.inf, math.inf], "axis": []}
        covariates = [optional | covariate for covariate in payload["design"]["covariates"]]
        return payload | {"design": {"covariates": covariates}}
    if kind == "_recipe":
        return payload | {"evidence": "conditional", "prior": None, "defaults_version": 1}
    return payload


MIGRATIONS: dict[int, Callable[[str, Payload], Payload]] = {1: migrate_version_1}
"""The migration from each older format version to the next."""
