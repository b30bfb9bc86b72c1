"""Validate the results that plot functions take."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from pymc_npdensity.results.base import BasePosterior, require_univariate
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.joint import JointPosterior
from pymc_npdensity.results.posterior import DensityPosterior


def is_conditional_result(post: Any) -> TypeGuard[ConditionalPosterior]:
    """Return whether `post` is one result whose methods take ``group`` and ``given``."""
    return isinstance(post, BasePosterior) and post.is_conditional


def is_joint_result(post: Any) -> TypeGuard[JointPosterior]:
    """Return whether `post` is one result of two variables."""
    return isinstance(post, BasePosterior) and post.is_joint


def to_named_fits(post: Any, function_name: str) -> dict[str, DensityPosterior]:
    """Return one univariate result, or a list or dict of them, as a dict keyed by legend label."""
    is_list = isinstance(post, Sequence)
    fits = dict(enumerate(post, 1)) if is_list else post
    fits = fits if isinstance(fits, Mapping) else {"estimate": fits}
    if not fits or not all(isinstance(fit, BasePosterior) for fit in fits.values()):
        raise TypeError(
            "`post` must be a DensityPosterior, from `npd.fit` or `npd.posterior`, or a nonempty "
            f"list or dict of them, not this {type(post).__name__}."
        )
    for fit in fits.values():
        require_univariate(fit, function_name)
    return {f"{key}: {fit.spec.prior}" if is_list else str(key): fit for key, fit in fits.items()}
