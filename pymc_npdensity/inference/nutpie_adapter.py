"""The only use of nutpie's private interface: a model made from C callbacks, with no PyMC graph.

nutpie's public ``from_pyfunc`` would take the interpreter lock for every gradient.
"""

from typing import Any

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel

from pymc_npdensity.kernels.callbacks import expand_callback
from pymc_npdensity.numerics.special import Array

POINT_NAME = "point"
"""The name of the only variable in the posterior group of nutpie's trace."""
_INITIAL_POINT_SD = 0.3


def build_nutpie_model(log_density_callback: Any, buffer: Array, size: int) -> CompiledPyMCModel:
    """Return a model for ``nutpie.sample`` with ``size`` unconstrained coordinates.

    ``log_density_callback`` is a numba ``cfunc`` that receives ``buffer`` as its last argument.
    """

    def sample_initial_point(seed: int) -> Array:
        return _INITIAL_POINT_SD * np.random.default_rng(seed).standard_normal(size)

    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=log_density_callback,
        compiled_expand_func=expand_callback,
        initial_point_func=sample_initial_point,
        shared_data={},
        shared_var_keys={},
        user_data=buffer,
        n_expanded=size,
        shape_info=([POINT_NAME], [slice(size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={POINT_NAME: (size,)},
        _coords={},
    )
