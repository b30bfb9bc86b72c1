"""PyTensor operations that wrap numba kernels.

The time to compile a model is proportional to the number of operations in its graph, so the parts
that every model has are kernels, compiled once and cached on disk. Each has a reference graph, the
same function in PyTensor operations, for JAX and for second derivatives.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad
from pytensor.graph import Apply, Op, graph_replace
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_npdensity.kernels.cache import hash_kernel_sources
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.pymc_backend.numba_adapter import link_by_symbol

type ReferenceGraph = Callable[[Tensor], Tensor]


class _BaseKernelOp(Op):
    """An operation that calls the kernel with the import path `kernel_path`.

    The buffer of constants is an input, so nodes with different reference graphs never merge.
    """

    __props__ = ("kernel_path", "output_size")

    def __init__(
        self, kernel_path: str, output_size: int | None, reference_graph: ReferenceGraph
    ) -> None:
        self.kernel_path = kernel_path
        self.output_size = output_size
        self.reference_graph = reference_graph

    @property
    def kernel(self) -> Any:
        """The numba dispatcher."""
        module_name, _, function_name = self.kernel_path.rpartition(".")
        return getattr(import_module(module_name), function_name)

    @property
    def cache_key(self) -> str:
        """The key in PyTensor's cache, whose compiled callers depend on the kernel's signature."""
        return f"{self.kernel_path}.{hash_kernel_sources()}"

    def call_kernel(self, *inputs: Array) -> Any:
        """Call the kernel from Python."""
        return self.kernel(*(np.require(array, requirements=["C", "W"]) for array in inputs))

    def link_kernel(self, argument_count: int) -> Any:
        """Return an intrinsic that calls the kernel from numba code."""
        return link_by_symbol(self.kernel, self.kernel_path.replace(".", "_"), argument_count)

    def __str__(self) -> str:
        return self.kernel_path.rpartition(".")[2]


class KernelOp(_BaseKernelOp):
    """The forward pass y = f(x): maps (buffer, x) to (y, values saved for the gradient)."""

    gradient_kernel_path: str

    def make_node(self, buffer: Tensor, x: Tensor) -> Apply:
        return Apply(self, [buffer, x], [pt.dvector(shape=(self.output_size,)), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = self.call_kernel(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False], [True, False]]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        gradient_op = KernelGradientOp(self.gradient_kernel_path, None, self.reference_graph)
        return [DisconnectedType()(), gradient_op(*inputs, outputs[1], cotangents[0])]

    def build_reference_outputs(self, buffer: Tensor, x: Tensor) -> list[Tensor]:
        """Return the outputs without the kernel. The reference gradient needs no saved values."""
        return [self.reference_graph(x), pt.zeros(1)]


def _build_vjp(
    function: Callable[..., Tensor], inputs: list[Tensor], cotangent: Tensor
) -> list[Tensor]:
    """Return the vector-Jacobian product of `function` with respect to each of `inputs`."""
    placeholders = [variable.type() for variable in inputs]
    gradients = grad(
        None,
        placeholders,
        known_grads={function(*placeholders): cotangent},
        disconnected_inputs="ignore",
    )
    return graph_replace(gradients, dict(zip(placeholders, inputs, strict=True)), strict=False)


class KernelGradientOp(_BaseKernelOp):
    """The backward pass: maps (buffer, x, saved values, cotangent of y) to the cotangent of x."""

    def make_node(self, buffer: Tensor, x: Tensor, saved: Tensor, cotangent: Tensor) -> Apply:
        return Apply(self, [buffer, x, saved, cotangent], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        buffer, _, saved, cotangent = inputs
        outputs[0][0] = self.call_kernel(buffer, saved, cotangent)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True], [False], [True]]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        def build_gradient(x: Tensor, cotangent: Tensor) -> Tensor:
            return _build_vjp(self.reference_graph, [x], cotangent)[0]

        x_gradient, cotangent_gradient = _build_vjp(build_gradient, inputs[1::2], cotangents[0])
        return [DisconnectedType()(), x_gradient, DisconnectedType()(), cotangent_gradient]

    def build_reference_outputs(
        self, buffer: Tensor, x: Tensor, saved: Tensor, cotangent: Tensor
    ) -> list[Tensor]:
        """Return the output without the kernel."""
        return _build_vjp(self.reference_graph, [x], cotangent)


def wrap_kernel(
    kernels: tuple[Any, Any],
    buffer: Array,
    output_size: int | None,
    reference_graph: ReferenceGraph,
) -> Callable[[Tensor], Tensor]:
    """Return a differentiable function of a vector, from its forward and gradient `kernels`."""
    forward_path, gradient_path = (f"{kernel.__module__}.{kernel.__name__}" for kernel in kernels)
    op, constants = KernelOp(forward_path, output_size, reference_graph), pt.constant(buffer)
    op.gradient_kernel_path = gradient_path
    return lambda x: op(constants, pt.as_tensor(x).astype("float64"))[0]


@register_funcify_and_cache_key(KernelOp)
def _funcify_forward(op: KernelOp, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    call_kernel = op.link_kernel(2)

    def run_forward(buffer: Array, x: Array) -> Any:
        return call_kernel((np.ascontiguousarray(buffer), np.ascontiguousarray(x)))

    return numba_njit(run_forward), op.cache_key


@register_funcify_and_cache_key(KernelGradientOp)
def _funcify_backward(op: KernelGradientOp, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    call_kernel = op.link_kernel(3)

    def run_backward(buffer: Array, x: Array, saved: Array, cotangent: Array) -> Any:
        return call_kernel(
            (
                np.ascontiguousarray(buffer),
                np.ascontiguousarray(saved),
                np.ascontiguousarray(cotangent),
            )
        )

    return numba_njit(run_backward), op.cache_key


@node_rewriter([KernelOp, KernelGradientOp])
def _replace_with_reference_graph(fgraph: Any, node: Apply) -> list[Tensor]:
    outputs = node.op.build_reference_outputs(*node.inputs)
    return [old.type.filter_variable(new) for old, new in zip(node.outputs, outputs, strict=True)]


optdb.register(
    "npdensity_reference_graphs",
    dfs_rewriter(_replace_with_reference_graph),
    "jax",
    "mlx",
    "pytorch",
    position=0.05,
)
