"""Progress bars, and the rule that decides when they are displayed.

A bar is displayed only in a terminal or a notebook, and never inside :func:`progress_scope` with
``progressbar=False``. Results keep the setting of the scope that created them.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, Self, cast

from tqdm import tqdm

_ENABLED = ContextVar("progress_enabled", default=True)
_NOTEBOOK_PACKAGES = frozenset({"ipykernel", "marimo", "pyodide_kernel"})
"""These replace the standard streams with objects that are not terminals but redraw a line."""


def is_interactive(stream: Any) -> bool:
    """Return whether ``stream`` writes to a terminal or a notebook, not to a pipe or a file."""
    if any(cls.__module__.partition(".")[0] in _NOTEBOOK_PACKAGES for cls in type(stream).__mro__):
        return True
    try:
        return bool(stream.isatty())
    except AttributeError, ValueError:
        # The stream is None, is closed, or implements only `write`.
        return False


def is_progress_visible(progressbar: bool = True) -> bool:
    """Return whether to display progress on standard error, given ``progressbar``."""
    return bool(progressbar) and _ENABLED.get() and is_interactive(sys.stderr)


def get_pymc_progress_options(progressbar: bool) -> dict[str, bool]:
    """Return options for ``pm.sample``, which logs to stderr and draws its bar on stdout."""
    is_visible = is_progress_visible(progressbar) and is_interactive(sys.stdout)
    return {"progressbar": is_visible, "quiet": not is_visible}


@contextmanager
def progress_scope(progressbar: bool) -> Iterator[None]:
    """Disable every progress bar in the context if ``progressbar`` is false."""
    token = _ENABLED.set(bool(progressbar) and _ENABLED.get())
    try:
        yield
    finally:
        _ENABLED.reset(token)


def _is_progress_enabled(argument: Any) -> bool:
    """Return whether ``argument``, or every result in a collection, allows progress bars."""
    if isinstance(argument, Mapping):
        argument = list(argument.values())
    results = argument if isinstance(argument, list | tuple) else [argument]
    return all(result._progressbar for result in results if isinstance(result, ProgressMixin))


def inherit_progress[F: Callable[..., Any]](function: F) -> F:
    """Run ``function`` in the progress scope that created its first argument.

    That is ``self`` or ``post``: a result, or a dict or list of results. An explicit
    ``progressbar=True`` overrides it.
    """

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("post")
        with progress_scope(kwargs.get("progressbar") or _is_progress_enabled(first)):
            return function(*args, **kwargs)

    return cast(F, wrapper)


class ProgressMixin:
    """Runs an object's public methods and properties in the progress scope that created it.

    So a fit made with ``progressbar=False`` displays no progress in any later query, and neither
    do the posteriors that those queries return.
    """

    _progressbar: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        # Subclasses may be frozen dataclasses.
        object.__setattr__(instance, "_progressbar", _ENABLED.get())
        return instance

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Members that come from a base class without this mixin have no scope yet.
        scoped_bases = [base for base in cls.__bases__ if issubclass(base, ProgressMixin)]
        inherited = {ancestor for base in scoped_bases for ancestor in base.__mro__}
        for name in dir(cls):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if name.startswith("_") or owner in inherited:
                continue
            member = vars(owner)[name]
            if inspect.isfunction(member):
                setattr(cls, name, inherit_progress(member))
            elif isinstance(member, property) and member.fget is not None:
                setattr(cls, name, member.getter(inherit_progress(member.fget)))
            elif isinstance(member, cached_property):
                member.func = inherit_progress(member.func)


class _ProgressBar(tqdm):
    # tqdm's watchdog thread would outlive the bar, and make PyMC's later forks unsafe.
    monitor_interval = 0


def track_progress[T](
    items: Iterable[T], description: str, progressbar: bool = True, total: int | None = None
) -> Iterable[T]:
    """Iterate over ``items``, and display a progress bar once one second has elapsed."""
    return _ProgressBar(
        items,
        description,
        total,
        leave=False,
        delay=1,
        disable=not is_progress_visible(progressbar),
    )


def show_status(description: str, progressbar: bool) -> Any:
    """Return a context manager that displays the name of a step of unknown duration."""
    return _ProgressBar(
        desc=description,
        bar_format="{desc} ...",
        leave=False,
        disable=not is_progress_visible(progressbar),
    )
