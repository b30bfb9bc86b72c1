"""The description of how a column was rounded, and the test for values that were not."""

from dataclasses import dataclass

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain


@dataclass(frozen=True)
class Rounding:
    """How a recorded value relates to the true one.

    A value v represents the interval of width ``step`` about ``v + shift * step``. At each of the
    ``heaps`` a fraction of the rows was rounded more coarsely, to an interval of ``heap_widths``.

    Where neither explains the ties, a value in [``bin_starts[k]``, ``bin_stops[k]``] represents the
    interval (``bin_lowers[k]``, ``bin_uppers[k]``]. These intervals do not overlap.
    """

    step: float = 0.0
    shift: float = 0.0
    heaps: tuple[float, ...] = ()
    heap_widths: tuple[float, ...] = ()
    heap_shares: tuple[float, ...] = ()
    bin_starts: tuple[float, ...] = ()
    bin_stops: tuple[float, ...] = ()
    bin_lowers: tuple[float, ...] = ()
    bin_uppers: tuple[float, ...] = ()

    @property
    def is_exact(self) -> bool:
        """Whether every value represents itself."""
        return not (self.step or self.heaps or self.bin_starts)

    def find_bins(
        self, values: Array, atoms: tuple[float, ...], domain: Domain
    ) -> tuple[Array, Array, Array]:
        """Return the indices of the `values` that are in a bin, and the ends of their intervals."""
        lowers, uppers = np.array(self.bin_lowers), np.array(self.bin_uppers)
        is_atom = np.isin(values, atoms)
        # Values may carry floating-point noise, from their source or from wrapping.
        gaps = np.subtract(self.bin_starts[1:], self.bin_stops[:-1])
        margin = gaps.min(initial=uppers[0] - lowers[0]) / 100
        if domain.is_circular:
            origin = np.where(is_atom, lowers[0], self.bin_starts[0] - margin)
            values = origin + (values - origin) % domain.length
        index = np.searchsorted(self.bin_starts, values + margin, "right") - 1
        is_binned = (index >= 0) & (values - margin <= np.array(self.bin_stops)[index])
        # The rows at an atom belong to the interval that contains it.
        index[is_atom] = lowers.searchsorted(values[is_atom]) - 1
        is_binned[is_atom] = (index[is_atom] >= 0) & (values[is_atom] <= uppers[index[is_atom]])
        lower, upper = lowers[index[is_binned]], uppers[index[is_binned]]
        shift = domain.wrap(lower) - lower
        return np.flatnonzero(is_binned), lower + shift, upper + shift

    def __str__(self) -> str:
        direction = {0.0: "", 0.5: " down", -0.5: " up"}[self.shift]
        parts = [f"rounded{direction} to {self.step:.4g}"] if self.step else []
        if self.bin_starts:
            widths = _format_range(np.subtract(self.bin_uppers, self.bin_lowers))
            return f"unevenly rounded, read as {len(self.bin_starts):,} intervals of width {widths}"
        if self.heaps:
            widths = _format_range(np.array(self.heap_widths))
            parts.append(f"rounded to {widths} at {len(self.heaps):,} heaped values")
        return ", and ".join(parts)


def _format_range(widths: Array) -> str:
    minimum, maximum = widths.min(), widths.max()
    if maximum < 1.01 * minimum:
        return f"{minimum:.3g}"
    return f"between {minimum:.3g} and {maximum:.3g}"


def is_scattered(values: Array) -> bool:
    """Return whether sorted `values` have the gaps of a random sample, not of a smooth lattice.

    Adjacent gaps in a sample differ by a median factor of 3.
    """
    gaps = np.diff(values)
    gaps = gaps[gaps > 0]
    return len(gaps) >= 30 and bool(np.median(np.abs(np.diff(np.log(gaps)))) > np.log(2.05))
