"""Parsing of hyperparameters that may be numbers or PyMC variables."""

from collections.abc import Collection, Mapping
from typing import Any

import pytensor.tensor as pt

from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.pymc_backend.graph_utils import try_constant_fold
from pymc_npdensity.validation import validate_positive


def split_hyperparameters(
    arguments: Mapping[str, Any], nonnegative_names: Collection[str] = ()
) -> tuple[dict[str, float], dict[str, Tensor]]:
    """Split ``arguments`` into constants and scalar PyMC variables, omitting None.

    A constant must be positive; those in ``nonnegative_names`` may also be 0.
    """
    constants, variables = {}, {}
    for name, value in arguments.items():
        constant = try_constant_fold(value) if isinstance(value, pt.TensorVariable) else value
        if constant is not None:
            is_valid_zero = name in nonnegative_names and constant == 0
            constants[name] = 0.0 if is_valid_zero else validate_positive(constant, name)
        elif value is not None:
            if value.ndim != 0:
                raise ValueError(
                    f"`{name}` must be a scalar, not a variable of shape {value.type.shape}."
                )
            variables[name] = value.astype("float64")
    return constants, variables
