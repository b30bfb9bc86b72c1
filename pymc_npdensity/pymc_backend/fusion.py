"""An identity operation that ends a fused elementwise loop.

Without a C++ compiler, PyTensor fuses at most 32 operands into one loop. It leaves a larger chain
of elementwise operations unfused, and warns.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_npdensity.numerics.special import Array, Tensor


class FusionBarrier(Op):
    """The identity, which loop fusion cannot cross in the value or in the gradient."""

    __props__ = ()
    view_map = {0: [0]}  # noqa: RUF012

    def make_node(self, x: Tensor) -> Apply:
        x = pt.as_tensor(x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(inputs[0])

    def infer_shape(self, node: Apply, input_shapes: list[Any]) -> list[Any]:
        return input_shapes

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [self(cotangents[0])]


def insert_fusion_barrier(x: Tensor) -> Tensor:
    """Return `x`, behind a barrier if PyTensor has no C++ compiler."""
    return x if pytensor.config.cxx else FusionBarrier()(x)


@register_funcify_default_op_cache_key(FusionBarrier)
def _funcify_barrier(op: FusionBarrier, **kwargs: Any) -> Callable[..., Any]:
    def return_input(x: Array) -> Array:
        return x

    return numba_njit(return_input)


@node_rewriter([FusionBarrier])
def _remove_barrier(fgraph: Any, node: Apply) -> list[Tensor]:
    return [node.inputs[0]]


optdb.register(
    "npdensity_remove_barriers",
    dfs_rewriter(_remove_barrier),
    "jax",
    "mlx",
    "pytorch",
    position=0.06,
)
