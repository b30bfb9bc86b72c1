"""The adapter of the private interfaces of numba and llvmlite that link a kernel by its symbol."""

from typing import Any

import llvmlite.binding
import numba
from numba.core import cgutils


def link_by_symbol(kernel: Any, symbol: str, argument_count: int) -> Any:
    """Return a numba intrinsic that calls `kernel` as the external function `symbol`.

    The intrinsic takes one tuple of `argument_count` contiguous float64 vectors. A direct call
    would copy the kernel's code into each enclosing function and optimize it again, and PyTensor's
    cache would keep a stale copy.
    """
    argument_types = (numba.float64[::1],) * argument_count
    kernel.compile(argument_types)
    overload = kernel.overloads[argument_types]
    address = overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(symbol, address)
    return_type = overload.signature.return_type

    def generate_call(context: Any, builder: Any, signature: Any, inputs: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(return_type, argument_types)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        arrays = cgutils.unpack_tuple(builder, inputs[0])
        status, result = convention.call_function(
            builder, function, return_type, argument_types, arrays
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return numba.extending.intrinsic(lambda context, arrays: (return_type(arrays), generate_call))
