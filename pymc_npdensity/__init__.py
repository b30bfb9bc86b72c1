"""Bayesian nonparametric density estimation for PyMC and ArviZ."""

import lazy_loader

from pymc_npdensity import compile_directory as _compile_directory

_compile_directory.ensure_compile_directory()

# Each name is imported when it is first used; `__init__.pyi` lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
