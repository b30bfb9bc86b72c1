"""The interface that every univariate distribution in the package implements."""

from typing import Protocol

from pymc_npdensity.numerics.special import Tensor


class Distribution(Protocol):
    """A univariate distribution, or a batch of posterior draws of one.

    Points lie along the last axis. A single distribution maps shape `(point,)` to `(point,)`.
    A batch has a leading draw axis and returns `(draw, point)`; its argument is either `(point,)`,
    which all draws evaluate, or `(draw, point)`, which pairs each draw with one row. A conditional
    distribution pairs point `i` with covariate row `i`.

    Arguments are float arrays without NaN. Implementations that take an array namespace also
    accept PyTensor variables.
    """

    def logpdf(self, x: Tensor, /) -> Tensor:
        """Return the log density of the continuous part; -inf outside the support."""

    def logcdf(self, x: Tensor, /) -> Tensor:
        """Return log P(X <= x)."""

    def logsf(self, x: Tensor, /) -> Tensor:
        """Return log P(X > x)."""

    def compute_interval_logp(self, lower: Tensor, upper: Tensor, /) -> Tensor:
        """Return log P(lower < X <= upper), without cancellation in either tail."""

    def quantile(self, p: Tensor, q: Tensor, /) -> Tensor:
        """Return the smallest x with P(X <= x) >= `p`.

        `q` is 1 - `p`. It is passed separately to keep full precision in the upper tail, so this
        one method serves as both `ppf` and `isf`.
        """
