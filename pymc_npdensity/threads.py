"""A limit of one BLAS thread that concurrent fits can use safely."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Importing this loads the BLAS libraries of SciPy and NumPy, so that the controller finds them.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_CONTROLLER = ThreadpoolController().select(user_api="blas")
_LOCK = threading.Lock()


def _get_thread_counts() -> list[int]:
    return [library.num_threads for library in _CONTROLLER.lib_controllers]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, as a context manager or a decorator.

    Only a caller that changed the thread count restores it. OpenBLAS has one count for the process,
    so any other caller would save, and later restore, a concurrent caller's limit. A reference
    count cannot replace this: threadpoolctl lets only the thread that set a limit remove it.
    """
    limit = ExitStack()
    with _LOCK:
        initial_counts = _get_thread_counts()
        limit.enter_context(_CONTROLLER.limit(limits=1))
        if _get_thread_counts() == initial_counts:
            limit.close()
    try:
        yield
    finally:
        with _LOCK:
            limit.close()
