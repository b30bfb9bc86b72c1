"""The metadata that a trace stores for a conditional density, whichever sampler wrote it."""

from dataclasses import dataclass

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.io.spec import FAMILY, GIVEN
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.regression.initialization import RegressionInitialization
from pymc_npdensity.regression.spec import RegressionSpec


@dataclass(frozen=True, eq=False)
class RegressionDescription:
    """The non-random part of a conditional density's trace."""

    spec: RegressionSpec
    constants: dict[str, Array]
    """The arrays of ``constant_data``, keyed by name suffix."""
    term_names: tuple[str, ...]

    @property
    def metadata(self) -> dict[str, str]:
        """The JSON documents of ``constant_data``, keyed by name suffix."""
        return {FAMILY: self.spec.to_json()}


def describe_regression(
    initialization: RegressionInitialization, grid: Grid
) -> RegressionDescription:
    """Return the description of a regression whose baseline density is defined on ``grid``."""
    return RegressionDescription(
        initialization.pilot.build_spec(grid),
        {GIVEN: initialization.data.covariate_values},
        tuple(scale_prior.name for scale_prior in initialization.effects_prior.scale_priors),
    )
