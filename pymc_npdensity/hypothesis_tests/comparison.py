"""The Bayes factor for a difference in distribution between several samples."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_npdensity.hypothesis_tests.alignment import (
    build_aligned_cells,
    build_common_cells,
    compute_alignment_penalty,
)
from pymc_npdensity.hypothesis_tests.binning import bin_samples
from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.comparison_tree import (
    ComparisonPosterior,
    compute_comparison_posterior,
)
from pymc_npdensity.hypothesis_tests.defaults import BINNING, REPORT
from pymc_npdensity.hypothesis_tests.design_effects import (
    estimate_design_effects,
    pool_design_effects,
)
from pymc_npdensity.hypothesis_tests.inputs import (
    get_sample_label,
    match_weights,
    name_samples,
    parse_rows,
)
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution
from pymc_npdensity.hypothesis_tests.result import Difference, build_cell_dataset
from pymc_npdensity.observations.observations import Observations


def _bin_at_coarsest_resolution(resolutions: list[SampleResolution]) -> tuple[BinnedSamples, str]:
    """Return the cells of all samples, and a note on the rounding for the report."""
    max_cell_count = BINNING.max_comparison_cell_count
    if any(resolution.is_uneven for resolution in resolutions):
        return build_common_cells(
            resolutions, max_cell_count
        ), "; compared at the coarsest rounding"
    cells, step = bin_samples(
        [resolution.observations for resolution in resolutions], max_cell_count
    )
    return cells, f"; compared as rounded to {step:.4g}" if step else ""


def _compare_cells(cells: BinnedSamples, samples: list[Observations]) -> ComparisonPosterior:
    """Return the posterior given `cells`, allowing for any sampling weights of the `samples`."""
    effects = np.array([estimate_design_effects(sample, cells.edges) for sample in samples])
    pooled_effects = pool_design_effects(effects, cells.counts.sum(axis=1))
    return compute_comparison_posterior(replace(cells, design_effects=pooled_effects))


def _allow_for_rounding_differences(
    posterior: ComparisonPosterior, samples: list[Observations], resolutions: list[SampleResolution]
) -> tuple[ComparisonPosterior, float]:
    """Return the posterior to report, and the log Bayes factor that rounding cannot explain."""
    unaligned_factor = posterior.log_bayes_factor
    if unaligned_factor <= 0:
        return posterior, unaligned_factor
    alignment = build_aligned_cells(resolutions, BINNING.max_comparison_cell_count)
    if alignment is None:
        return posterior, unaligned_factor
    cells, shifts = alignment
    aligned = _compare_cells(cells, samples)
    penalty = compute_alignment_penalty(aligned.cells, shifts)
    log_bayes_factor = min(unaligned_factor, aligned.log_bayes_factor + penalty)
    # The report shows the values as recorded, unless rounding explains most of the evidence.
    return aligned if log_bayes_factor < unaligned_factor / 2 else posterior, log_bayes_factor


def compare_samples(
    *samples: Any,
    resolution: Any = "auto",
    weights: Any = None,
    weight_type: str = "auto",
    random_seed: Any = None,
) -> Difference:
    """Return the Bayes factor for "these samples differ in distribution", and where they do.

    The pooled values are split recursively. Under the null all samples have the same probabilities
    at every split. Under the alternative they have independent Beta probabilities at a few splits,
    as in a Pólya tree (Barron 1988, section 8, example 3). The likelihood is that of the labels
    given the pooled values, so ties are valid, and exact values enter only through their ranks.

    Parameters
    ----------
    *samples : array_like or Recorded
        Two or more independent samples, or one dict or data frame of them.
    resolution : "auto" or float
        The step to which the values were rounded. Samples that were rounded differently are
        compared at the coarsest step, and a difference that the direction of rounding explains is
        no evidence. 0 compares the values as they are, which suits counts.
    weights : sequence or dict, optional
        For each sample, one weight per row, or None.
    weight_type : {"auto", "frequency", "sampling"}
        The meaning of the weights, as for :func:`fit`.
    random_seed : int or Generator, optional
        For the draws that locate the difference. The Bayes factor is not simulated.

    Returns
    -------
    Difference
        With ``log_bayes_factor``, ``summary()`` and ``plot()``.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        rng = np.random.default_rng(0)
        result = npd.compare_samples(rng.normal(0, 1, 300), rng.normal(0, 1.5, 200))
        print(result.log_bayes_factor, result.summary())
    """
    by_name, rng = name_samples(samples), np.random.default_rng(random_seed)
    names = list(by_name)
    parsed_samples = [
        parse_rows(by_name[name], name, resolution, sample_weights, weight_type)
        for name, sample_weights in zip(names, match_weights(weights, names), strict=True)
    ]
    resolutions = [SampleResolution(sample.distinct) for sample in parsed_samples]
    cells, note = _bin_at_coarsest_resolution(resolutions)
    if cells.cell_count == 1:
        raise ValueError(
            f"Every value is {cells.value_range[0]:g}, so there is nothing to compare."
        )
    unaligned = _compare_cells(cells, parsed_samples)
    posterior, log_bayes_factor = _allow_for_rounding_differences(
        unaligned, parsed_samples, resolutions
    )
    if log_bayes_factor < unaligned.log_bayes_factor:
        note += (
            ", allowing for differences in rounding "
            f"(log Bayes factor {unaligned.log_bayes_factor:.2f} without that)"
        )

    cells, masses = posterior.cells, posterior.sample_masses(REPORT.draw_count, rng)
    sizes = cells.counts.sum(axis=1)
    ratios = masses / np.average(masses, axis=1, weights=sizes, keepdims=True)
    null_masses = cells.counts.sum(axis=0) / sizes.sum()
    labels = {get_sample_label(sample) or "value" for sample in by_name.values()}
    label = labels.pop() if len(labels) == 1 else "value"
    description = ", ".join(
        f"{name} ({'effective size ' * (sample.weight_type != 'frequency')}{size:,.0f})"
        for name, sample, size in zip(names, parsed_samples, sizes, strict=True)
    )
    return Difference(
        log_bayes_factor,
        0.0,
        build_cell_dataset(cells, names, null_masses, ratios, label),
        pd.DataFrame(),
        ("the samples do not differ", "the samples differ"),
        description + note,
    )
