"""The priors that ``npd.fit`` accepts by name."""

from pymc_npdensity.priors.exponential_series import ExponentialSeries
from pymc_npdensity.priors.logistic_gp import LogisticGP
from pymc_npdensity.priors.polya_tree import PolyaTree
from pymc_npdensity.priors.random_density import RandomDensity

PRIORS: dict[str, type[RandomDensity]] = {
    "logistic_gp": LogisticGP,
    "polya_tree": PolyaTree,
    "exponential_series": ExponentialSeries,
}
"""Saved fits store these names, so a released name must not change."""


def get_registered_name(prior_class: type[RandomDensity]) -> str:
    """Return the key of ``prior_class`` in :data:`PRIORS`."""
    for name, registered_class in PRIORS.items():
        if registered_class is prior_class:
            return name
    raise ValueError(f"`prior_class` {prior_class.__name__} is not registered in `PRIORS`.")


def get_prior_class(name: str) -> type[RandomDensity]:
    """Return the class with this registered name, or else the only one with this class name.

    Model blocks and format 1 fits store only the prior's label, which is its class name.
    """
    if name in PRIORS:
        return PRIORS[name]
    matches = {prior_class for prior_class in PRIORS.values() if prior_class.__name__ == name}
    if len(matches) != 1:
        raise ValueError(
            f"The prior {name!r} matches {len(matches)} registered priors, expected 1. Register "
            f"its class in `pymc_npdensity.priors.registry.PRIORS`, which has {list(PRIORS)}."
        )
    return matches.pop()
