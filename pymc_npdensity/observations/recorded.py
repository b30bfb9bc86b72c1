"""The public container of a column and the arguments that describe its recording."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import parse_observations
from pymc_npdensity.observations.stream import is_stream, parse_stream


@dataclass(frozen=True, eq=False)
class Recorded:
    """Data with the way it was recorded, for ``data=`` and ``observed=`` in a model block.

    The arguments are those of :func:`fit`.

    Examples
    --------
    .. code-block:: python

        import pymc as pm
        import pymc_npdensity as npd

        times = npd.Recorded([12, 30, 41, 55, 90, 90], event=[True] * 4 + [False] * 2)
        with pm.Model():
            f = npd.LogisticGP("f", data=times, support=(0, None))
            npd.Density("t", f, observed=times)
    """

    y: Any = None
    _: KW_ONLY
    resolution: Any = "auto"
    atoms: Any = "auto"
    weights: Any = None
    weight_type: str = "auto"
    event: Any = None
    interval: Any = None
    truncation: Any = None
    _cache: list[Observations] = field(default_factory=list, init=False, repr=False)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def parse(
        self, support: Any, period: Any, name: str = "y", progressbar: bool = True
    ) -> Observations:
        """Validate the rows, cache them and return them."""
        arguments = self.arguments
        if is_stream(self.y):
            observations = parse_stream(
                progressbar, support=support, period=period, name=name, **arguments
            )
        else:
            observations = parse_observations(
                support=support, period=period, name=name, **arguments
            )
        self._cache[:] = [observations]
        return observations

    @property
    def cached_observations(self) -> Observations | None:
        """The result of the last `parse`. It is cached because an iterator can be read once."""
        return self._cache[0] if self._cache else None
