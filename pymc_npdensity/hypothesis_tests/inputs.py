"""Parse and validate the samples and weights that the user passes to a test."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.weights import WEIGHT_TYPES
from pymc_npdensity.validation import validate_option

MAX_SAMPLES = 100


def get_sample_label(sample: Any) -> str:
    """Return the `name` attribute of a column, or "" if it has none."""
    name = getattr(sample.y if isinstance(sample, Recorded) else sample, "name", None)
    return "" if name is None else str(name)


def parse_rows(
    sample: Any, name: str, resolution: Any, weights: Any = None, weight_type: str = "auto"
) -> Observations:
    """Return the rows of a column or of a :class:`Recorded`, with their rounding and weights."""
    if not isinstance(sample, Recorded):
        sample = Recorded(sample)
    if not (isinstance(resolution, str) and resolution == "auto"):
        sample = replace(sample, resolution=resolution)
    if weights is not None:
        if sample.weights is not None:
            raise ValueError(f"`{name}` is a `Recorded` with weights, so `weights` must be None.")
        sample = replace(sample, weights=weights)
    if (
        validate_option(weight_type, "weight_type", WEIGHT_TYPES) != "auto"
        and sample.weight_type == "auto"
    ):
        sample = replace(sample, weight_type=weight_type)
    observations = sample.parse(None, None, name, progressbar=False)
    observations.require_interval_model("A Bayes factor")
    if observations.window is not None or (observations.lower != observations.upper).any():
        raise ValueError(
            f"`{name}` has censored, binned or truncated rows, which cannot be used "
            "here. Use `npd.fit`, and read its bands or, with `by=`, its `contrast`."
        )
    if observations.counts.sum() < 1 - 1e-6:
        raise ValueError(f"`{name}` has no values.")
    return observations


def parse_sample(sample: Any, name: str, resolution: Any) -> Observations:
    """Return the distinct values of a column or of a :class:`Recorded`, with their rounding."""
    return parse_rows(sample, name, resolution).distinct


def name_samples(samples: tuple[Any, ...]) -> dict[str, Any]:
    """Return the samples by unique name, from separate arguments, one dict or one data frame."""
    if len(samples) == 1 and hasattr(frame := samples[0], "columns"):
        samples = ({key: frame[key] for key in frame.columns},)
    if len(samples) == 1 and isinstance(samples[0], Mapping):
        names, samples = [str(key) for key in samples[0]], tuple(samples[0].values())
    else:
        names = [get_sample_label(sample) for sample in samples]
    if not 2 <= len(samples) <= MAX_SAMPLES:
        raise ValueError(
            f"Give 2 to {MAX_SAMPLES} samples, as separate arguments or as one dict; "
            f"not {len(samples):,}."
        )
    if not all(names) or len(set(names)) < len(names):
        names = [f"sample {index + 1}" for index in range(len(samples))]
    return dict(zip(names, samples, strict=True))


def match_weights(weights: Any, names: list[str]) -> list[Any]:
    """Return each sample's weights, from None, a dict by name or a sequence in sample order."""
    if weights is None:
        return [None] * len(names)
    if isinstance(weights, Mapping) or hasattr(weights, "columns"):
        keys = weights if isinstance(weights, Mapping) else weights.columns
        by_name = {validate_option(str(key), "weights", names): weights[key] for key in keys}
        return [by_name.get(name) for name in names]
    entries = list(weights) if np.iterable(weights) else []
    if len(entries) != len(names) or not all(e is None or np.iterable(e) for e in entries):
        raise ValueError(
            f"`weights` must hold an array or None for each of the {len(names)} samples, "
            "as a list or as a dict by name."
        )
    return entries
