"""Inner loops, compiled by numba and cached on disk, so that they compile once per installation.

In these modules, ``d_x`` is the gradient of the final scalar with respect to ``x``.
"""
