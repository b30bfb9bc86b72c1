"""The Bayes factor against a parametric family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_npdensity.hypothesis_tests.binning import bin_sample
from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.centered_tree import CenteredTree
from pymc_npdensity.hypothesis_tests.defaults import BINNING, REPORT, ROUNDING
from pymc_npdensity.hypothesis_tests.design_effects import estimate_design_effects
from pymc_npdensity.hypothesis_tests.evidence import (
    EvidenceSampler,
    WeightedPoints,
    concatenate_points,
    evaluate_distribution,
)
from pymc_npdensity.hypothesis_tests.families import (
    FixedDistribution,
    ParametricFamily,
    parse_family,
)
from pymc_npdensity.hypothesis_tests.inputs import get_sample_label, parse_rows
from pymc_npdensity.hypothesis_tests.parameterization import AnchoredFamily
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution
from pymc_npdensity.hypothesis_tests.result import Difference, build_cell_dataset
from pymc_npdensity.numerics.special import TINY, Array


def _select_directions(
    null: ParametricFamily | FixedDistribution, cells: BinnedSamples, resolution: SampleResolution
) -> dict[float, float]:
    """Return the prior probability of each rounding offset that the data can distinguish."""
    steps = resolution.get_steps(cells.edges)
    min_width = np.diff(cells.edges).min(initial=np.ptp(cells.value_range))
    is_negligible = (
        steps.max() * np.sqrt(cells.counts.sum()) < ROUNDING.max_negligible_shift * min_width
    )
    has_free_location = isinstance(null, ParametricFamily) and "loc" not in null.known
    is_absorbed = has_free_location and np.ptp(steps) <= ROUNDING.max_step_variation * steps.max()
    return {0.0: 1.0} if is_negligible or is_absorbed else dict(ROUNDING.direction_prior)


def _sample_directions(
    null: ParametricFamily | FixedDistribution,
    tree: CenteredTree,
    resolution: SampleResolution,
    rng: np.random.Generator,
) -> tuple[WeightedPoints, dict[str, Array], bool]:
    """Integrate over the direction of rounding and the unknown parameters.

    Returns the weighted points, the family's parameters at each, and whether the null's support can
    contain the data.
    """
    priors = _select_directions(null, tree.cells, resolution)
    shifted_cells = {offset: tree.cells.shift_edges(resolution, offset) for offset in priors}
    models = {
        offset: null if isinstance(null, FixedDistribution) else AnchoredFamily(null, cells)
        for offset, cells in shifted_cells.items()
    }
    feasible_offsets = [
        offset
        for offset, model in models.items()
        if not model.excludes_range(*resolution.get_required_support(offset))
    ]
    batches, batch_parameters = [], []
    for offset in feasible_offsets or [0.0]:
        model = models[offset]
        if isinstance(model, FixedDistribution):
            points = evaluate_distribution(model, shifted_cells[offset], tree)
        else:
            points = EvidenceSampler(model, tree, rng).sample_points()
            batch_parameters.append(model.compute_parameters(points.z))
        batches.append(points.scale_weights(priors[offset]))
    names = batch_parameters[0] if batch_parameters else ()
    parameters = {
        name: np.concatenate([batch[name] for batch in batch_parameters]) for name in names
    }
    return concatenate_points(batches), parameters, bool(feasible_offsets)


def goodness_of_fit(
    y: Any,
    family: Any,
    *,
    known_params: Mapping[str, float] | None = None,
    resolution: Any = "auto",
    weights: Any = None,
    weight_type: str = "auto",
    random_seed: Any = None,
) -> Difference:
    """Return the Bayes factor for "this family does not fit the sample", and where it fails.

    The alternative is a Pólya tree (Barron 1988, section 8, example 3) centered on the family, in
    which a few splits depart from it. Both hypotheses have the same cells and the same prior for
    the unknown parameters, which are integrated out by importance sampling.

    Parameters
    ----------
    y : array_like or Recorded
    family : family, name or distribution
        A continuous SciPy family such as ``stats.gamma``, whose ``loc`` is unknown too, as in its
        ``fit``; a class such as ``pm.Gamma``, ``pz.Gamma`` or ``stats.Normal``; a name such as
        ``"gamma"``, which means PyMC's family if it has one; or a single distribution.
    known_params : dict, optional
        Parameters to hold fixed, such as ``{"loc": 0}``.
    resolution : "auto" or float
        The step to which the values were rounded; 0 for exact values. Whether they were rounded
        down, up or to the nearest step is unknown under both hypotheses.
    weights : array_like, optional
        A weight for each row.
    weight_type : {"auto", "frequency", "sampling"}
        The meaning of the weights, as for :func:`fit`.
    random_seed : int or Generator, optional

    Returns
    -------
    Difference
        With ``log_bayes_factor``, its ``mcse``, ``parameters``, ``summary()`` and ``plot()``. The
        factor is infinite if a value lies outside the support of every member of the family.

    Examples
    --------
    .. code-block:: python

        import pymc_npdensity as npd

        result = npd.goodness_of_fit(npd.datasets.galaxies(), "normal", random_seed=1)
        print(result.log_bayes_factor, result.mcse, result.summary())
    """
    null, rng = parse_family(family, known_params), np.random.default_rng(random_seed)
    rows = parse_rows(y, "y", resolution, weights, weight_type)
    sample = rows.distinct
    if len(sample.values) < 2:
        raise ValueError(f"Every value of `y` is {sample.values[0]:g}, so it has no density.")
    cells = bin_sample(sample, BINNING.max_goodness_cell_count)
    cells = replace(cells, design_effects=estimate_design_effects(rows, cells.edges))
    tree = CenteredTree(cells)
    points, parameters, is_feasible = _sample_directions(null, tree, SampleResolution(sample), rng)
    log_bayes_factor, mcse = points.estimate_log_bayes_factor() if is_feasible else (np.inf, 0.0)

    def resample_points(probabilities: Array) -> Array:
        return rng.choice(len(probabilities), REPORT.draw_count, p=probabilities)

    log_weights = np.logaddexp(points.log_null_weights, points.log_alternative_weights)
    masses = tree.sample_masses(
        points.evaluation, resample_points(special.softmax(log_weights)), rng
    )
    null_weights = special.softmax(points.log_null_weights)
    null_masses = np.maximum(null_weights @ points.evaluation.null_masses, TINY)
    null_indices = resample_points(null_weights)
    label = get_sample_label(y) or "y"
    null_name = null.name if isinstance(null, FixedDistribution) else f"the {null.name} family"
    return Difference(
        log_bayes_factor,
        mcse,
        build_cell_dataset(cells, [label], null_masses, masses / null_masses, label),
        pd.DataFrame({name: values[null_indices] for name, values in parameters.items()}),
        (f"{null_name} fits", f"{null_name} does not fit"),
        rows.format_summary(),
    )
