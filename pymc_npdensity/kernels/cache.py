"""The disk cache of compiled kernels, and the adapter to the private interfaces of numba.

numba's own cache checks only the file that defines a function, although the compiled code includes
every kernel that it calls. This one is keyed on :func:`hash_kernel_sources`.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.ccallback import CFunc


@cache
def hash_kernel_sources() -> str:
    """Return a digest of the kernel modules and of the module of constants that they import."""
    package = files("pymc_npdensity")
    modules = [path for path in (package / "kernels").iterdir() if path.name.endswith(".py")]
    digest = hashlib.sha256()
    for path in [*sorted(modules, key=lambda path: path.name), package / "numerics" / "special.py"]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


class _VersionedCacheImpl(CompileResultCacheImpl):
    # numba writes the index before the data. With the digest in the file names rather than in the
    # index, an interrupted write cannot leave a new index that points to old code.
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{hash_kernel_sources()}"


class _KernelCache(FunctionCache):
    """A cache whose I/O errors, such as a full disk, only cause recompilation."""

    _impl_class = _VersionedCacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
            function_name = self._impl.filename_base.partition("-")[0]
            for path in Path(self.cache_path).glob(f"{function_name}-*.nb[ci]"):
                if hash_kernel_sources() not in path.name:
                    path.unlink(missing_ok=True)


def _create_cache(function: Callable[..., Any]) -> Any:
    """Return the disk cache of ``function``, or a null cache if no directory is writable."""
    try:
        return _KernelCache(function)
    except RuntimeError, OSError:
        # numba raises RuntimeError when none of its cache locators finds a writable directory.
        return NullCache()


def create_cached_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Return the equivalent of ``numba.njit(function, cache=True, **options)``."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = _create_cache(function)
    return dispatcher


def create_internal_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Return a dispatcher that only compiled code may call. It has no wrappers to compile."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)


def create_cached_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Return the equivalent of ``numba.cfunc(signature, cache=True)(function)``."""
    callback: Any = CFunc(function, (signature.args, signature.return_type), locals={}, options={})
    callback._cache = _create_cache(function)
    callback.compile()
    return callback
