"""The calls from results to higher layers of the package.

A few convenience members, such as ``post.plot()``, delegate to code that itself imports the result
classes. `DEFERRED_TARGETS` lists every such call, and no other code in this package imports a
higher layer. A target is imported on first use, so opening a saved fit loads no sampler and no
plotting library.
"""

from pkgutil import resolve_name
from typing import Any

_LOO_CORRECTION = "pymc_npdensity.refitting.loo_correction"
DEFERRED_TARGETS = {
    "Density": "pymc_npdensity:Density",
    "correct_scores": f"{_LOO_CORRECTION}:correct_scores",
    "estimate_residual_offsets": f"{_LOO_CORRECTION}:estimate_residual_offsets",
    "evidence": "pymc_npdensity.theory:evidence",
    "plot_density": "pymc_npdensity:plot_density",
}
"""The import path of each target, as ``module:attribute``."""


def call_deferred(target: str, /, *args: Any, **kwargs: Any) -> Any:
    """Import the callable `DEFERRED_TARGETS[target]` and call it with the other arguments."""
    return resolve_name(DEFERRED_TARGETS[target])(*args, **kwargs)
