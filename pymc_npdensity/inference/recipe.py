"""The recipe: a JSON document of a prior's arguments, from which a saved fit's prior is rebuilt."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.defaults import get_defaults
from pymc_npdensity.distributions.bases import ParametricBase
from pymc_npdensity.inference.registry import prefers_conjugate_form
from pymc_npdensity.io.schema import BASE, dump_document, load_document
from pymc_npdensity.io.spec import RECIPE
from pymc_npdensity.model import PriorConfig
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.registry import get_prior_class, get_registered_name
from pymc_npdensity.pymc_backend.graph_utils import parse_base, to_pymc_dist


def _encode_argument(value: Any) -> Any:
    """Return ``value`` in JSON's types, or raise a ValueError if only code can represent it."""
    if isinstance(value, pt.TensorVariable) and not value.name:
        return BASE.encode(parse_base(value))
    if isinstance(value, dict):
        return {key: _encode_argument(entry) for key, entry in value.items()}
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, pt.TensorVariable) or np.asarray(value).dtype.kind not in "biuf":
        raise ValueError(f"{value!r} is not serializable as JSON.")
    return np.asarray(value).tolist()


def _decode_argument(value: Any) -> Any:
    if isinstance(value, dict) and value.get("kind") == "named":
        return to_pymc_dist(ParametricBase(value["family"], tuple(value["parameters"])))
    return value


def serialize_recipe(prior_config: PriorConfig, prior: DensityPrior, method: str) -> str:
    """Return the recipe of ``prior``. It lists only the names of arguments that are code."""
    arguments = prior_config.class_arguments | prior.resolved_arguments
    encoded = {}
    for name, value in arguments.items():
        with suppress(ValueError):
            encoded[name] = _encode_argument(value)
    return dump_document(
        {
            "prior": get_registered_name(prior_config.prior_class),
            "defaults_version": prior_config.defaults.version,
            "base": None if prior_config.base is None else BASE.encode(prior_config.base),
            "method": method,
            "arguments": encoded,
            "code": sorted(arguments.keys() - encoded.keys()),
            "evidence": "prequential",
        }
    )


def parse_recipe(text: str, prior_label: str, code_arguments: Mapping[str, Any]) -> PriorConfig:
    """Return the configuration in a recipe.

    ``code_arguments`` supplies the arguments that JSON cannot store. ``prior_label`` identifies
    the prior in format version 1, whose recipes do not name it.
    """
    payload = load_document(RECIPE, text)
    if missing := [name for name in payload["code"] if name not in code_arguments]:
        raise ValueError(
            f"This needs the prior's `{missing[0]}`, which is code and so was not saved with the "
            "fit. Use the object that `npd.fit` returned, or compare fits by `loo()`."
        )
    arguments = {name: code_arguments[name] for name in payload["code"]}
    arguments |= {name: _decode_argument(value) for name, value in payload["arguments"].items()}
    base = None if payload["base"] is None else BASE.decode(payload["base"])
    return PriorConfig(
        get_prior_class(payload["prior"] or prior_label),
        arguments,
        base,
        prefers_conjugate_form(payload["method"]),
        get_defaults(payload["defaults_version"]),
    )
