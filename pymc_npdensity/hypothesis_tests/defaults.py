"""The statistical constants of the hypothesis tests. Numerical tolerances stay where they apply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BinningDefaults:
    """The choice of cells. Their number is 2 sqrt(n), rounded up to a power of 2, within limits."""

    min_cell_count: int = 32
    """A small sample then has a cell for each value, so that binning loses no ranks."""
    max_comparison_cell_count: int = 256
    """Bounds the cost of `compare_samples`, which evaluates the tree once."""
    max_goodness_cell_count: int = 64
    """Lower, because `goodness_of_fit` evaluates the tree at every importance sample."""
    min_tie_count: int = 5
    """A rounded value with this many rows gets a cell equal to its rounding interval."""
    smoothing_kernel: tuple[float, float, float] = (0.25, 0.5, 0.25)
    """Cancels the alternating errors that repeated rounding leaves at adjacent boundaries.

    Both sides of a comparison are smoothed alike, so a true null hypothesis stays true.
    """
    design_effect_window_fraction: float = 1 / 16
    """The fraction of cells on each side that are pooled, since one cell may miss heavy weights."""


@dataclass(frozen=True)
class RoundingDefaults:
    """The treatment of rounding whose intervals or direction are uncertain."""

    direction_prior: tuple[tuple[float, float], ...] = ((0.0, 0.6), (0.5, 0.2), (-0.5, 0.2))
    """(Offset in steps, probability) for rounding to nearest, the most common; down; and up."""
    max_negligible_shift: float = 0.2
    """The direction is ignored if step * sqrt(n) is below this multiple of the narrowest cell."""
    max_step_variation: float = 0.05
    """Steps that vary by less than this fraction give an offset that a free location absorbs."""
    max_interval_count: int = 4000
    """Only this many of the widest intervals constrain the boundaries, which bounds the cost."""
    max_overlap: float = 0.3
    """Estimated intervals are inexact, so neighbors may overlap by this fraction of a width."""
    min_frequent_count: int = 8
    """A value with this many rows next to an empty gap may have been rounded from that gap."""
    min_unresolved_spacing: float = 1.8
    """Centers this many widths apart have a gap of nearly one interval between them."""
    min_gap_cell_width: float = 0.7
    """A gap of this many interval widths could hold another interval, so it becomes a cell."""
    max_step_to_bin_ratio: float = 1.5
    """Caps the estimated step, because the gaps in a sparse tail are wider than the step."""
    max_voronoi_deviation: float = 0.15
    """Bins whose widths match the gaps to this mean relative error are the rounding intervals."""


@dataclass(frozen=True)
class AlignmentDefaults:
    """The search for rounding conventions that explain a difference between samples."""

    max_category_count: int = 7
    """Samples with at most this many distinct values are ratings, which are not rounded."""
    min_penalty: float = 1.0
    """The prior log odds against rounding conventions that differ without being detected."""
    max_offset: float = 0.5
    """Rounding down instead of to nearest moves a value's interval by half a step."""
    max_bin_offset: float = 0.75
    """Unexplained ties come from repeated rounding, and several stages may have rounded down."""
    offset_count: int = 16
    """Candidate offsets per sign, which resolves at least a twentieth of a step."""
    max_criterion_points: int = 200
    """Bounds the cost of the Anderson-Darling criterion."""
    bin_smoothing_passes: int = 4
    """Errors in the estimated bins of unexplained ties are correlated over several bins."""


@dataclass(frozen=True)
class DepartureDefaults:
    """The prior of the alternative hypothesis."""

    log_odds_precisions: tuple[float, ...] = (1.0, 4.0, 24.0)
    """Precisions of a departure's log odds, so that large, moderate and small ones have support."""
    inheritance_probability: float = 0.5
    """That a child of the root departs if the root does: real differences span several scales."""
    level_decay: float = 0.65
    """The factor on the departure probabilities at each level, which favors coarse differences."""
    quartile_rotation_probability: float = 0.5
    """Extra mass on rotations that first separate two halves, or both tails from the center.

    These match differences in location and in scale.
    """
    parameter_prior_scale: float = 2.0
    """The Student-t scale of a family's unit-free parameters: weakly informative in log odds."""


@dataclass(frozen=True)
class ImportanceSamplingDefaults:
    """The integration over a family's unknown parameters."""

    degrees_of_freedom: int = 5
    """Of the parameter prior and all proposals; heavy tails keep the weights' variance finite."""
    target_mcse: float = 0.07
    """Of the log Bayes factor; small against the distance of 1.1 between grades of evidence."""
    batch_size: int = 200
    """Points per evaluation of the tree, which is vectorized over them."""
    max_common_batches: int = 6
    """If this many adapted proposals miss `target_mcse`, the alternative is likely multimodal."""
    min_mixture_batches: int = 4
    """With fewer points, the estimate of the weights' variance is unreliable."""
    max_mixture_batches: int = 30
    """Bounds the cost under gross misfit, where the conclusion is no longer in doubt."""
    min_gross_misfit: float = 8.0
    """Above this log Bayes factor, the alternative may have modes far from the null's."""
    tempering_batch_size: int = 300
    """Points per tempering step; they need only the null's likelihood, which is cheap."""
    min_tempered_ess_fraction: float = 0.2
    """Weights are tempered to this effective fraction of a batch, enough to fit a covariance."""
    max_tempering_steps: int = 60
    """Bounds the cost if the proposal does not converge."""


@dataclass(frozen=True)
class MixtureProposalDefaults:
    """The adaptation of the mixture proposal under gross misfit."""

    component_draw_count: int = 40
    """Points per component, which are also enough neighbors to estimate a local covariance."""
    max_added_components: int = 80
    """Bounds the cost of adaptation."""
    max_start_deficit: float = 15.0
    """A start whose log target is further below the maximum has negligible mass to refine."""
    min_ess_per_dimension: int = 60
    """Adaptation stops here, since no single point then dominates the weights."""
    local_inflation: float = 1.5
    """Widens a local component, because nearest neighbors underestimate the spread."""
    global_inflations: tuple[float, ...] = (1.0, 2.0, 4.0, 9.0)
    """Multiples of the target's covariance, for components that cover what the local ones miss."""
    global_weight: float = 0.3
    """Added to the global components, which EM alone would remove."""
    defensive_weight: float = 0.15
    """Spread equally over all components, which bounds the importance weights."""
    em_step_count: int = 4
    """A few EM steps match the component weights to the target without overfitting."""
    range_fractions: tuple[float, ...] = (0.75, 0.5, 0.25)
    """Lengths of the cell ranges whose fits start the search, since a mode fits only one range."""


@dataclass(frozen=True)
class ReportDefaults:
    """The contents of a `Difference`."""

    draw_count: int = 1000
    """Gives a posterior probability a Monte Carlo error of at most 0.016."""
    evidence_grades: tuple[tuple[float, str], ...] = (
        (100, "decisive"),
        (10, "strong"),
        (3, "moderate"),
        (1, "weak"),
    )
    """The minimum Bayes factor of each grade, after Jeffreys's scale."""
    min_localized_bayes_factor: float = 3.0
    """Weak evidence of any difference does not support statements about where it lies."""


@dataclass(frozen=True)
class ErrorCheckDefaults:
    """Neyman's smooth test of independence between the residuals and a covariate."""

    aspects: tuple[str, ...] = ("location", "spread", "skew", "tails")
    """The meaning of each Legendre polynomial of the residual's rank."""
    covariate_degree: int = 3
    """Detects monotone, U-shaped and S-shaped dependence with few degrees of freedom."""
    min_row_count: int = 20
    """The chi-squared approximation has up to 12 degrees of freedom, and needs more rows."""
    draw_count: int = 100
    """Only a mean over draws is needed, and each draw evaluates every row."""
    quantile_levels: tuple[float, ...] = (0.1, 0.25, 0.5, 0.75, 0.9)
    """The plotted quantiles, which show location, spread and skew."""
    rows_per_bin: int = 50
    """Leaves about five rows beyond the outer quantiles of each plotted bin."""
    max_bin_count: int = 10
    """Keeps the plot legible."""


BINNING = BinningDefaults()
ROUNDING = RoundingDefaults()
ALIGNMENT = AlignmentDefaults()
DEPARTURES = DepartureDefaults()
IMPORTANCE_SAMPLING = ImportanceSamplingDefaults()
MIXTURE_PROPOSAL = MixtureProposalDefaults()
REPORT = ReportDefaults()
ERROR_CHECK = ErrorCheckDefaults()
