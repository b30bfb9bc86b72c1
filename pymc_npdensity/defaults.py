"""Versioned values of the constants that define the priors.

A fit stores the version with which its prior was built. Its evidence, LOO refits and rare-event
probabilities rebuild the prior with that version, so the values of a released version are frozen.

The class bodies hold version 1, and each later version lists its changes. To retune a constant,
add a version. A new field's value in the class body must reproduce the earlier behavior.
Numerical tolerances and limits on resources are not part of the model, and stay where they apply.
"""

import math
from dataclasses import dataclass, replace

type Interval = tuple[float, float]


@dataclass(frozen=True)
class PowerRule:
    """A count that grows like ``factor * n**exponent`` with the sample size n, within limits."""

    factor: float
    exponent: float
    minimum: int
    maximum: int

    def evaluate(self, sample_size: float) -> float:
        """Return the unrounded count for ``sample_size``."""
        return min(max(self.factor * sample_size**self.exponent, self.minimum), self.maximum)


@dataclass(frozen=True)
class DepthRule:
    """The base 2 logarithm of a tree's leaf count: ``log2(n) / 2 + offset``, within limits."""

    offset: float
    minimum: int
    maximum: int

    def evaluate(self, sample_size: float) -> float:
        """Return the unrounded depth of a binary tree for ``sample_size``."""
        return min(max(math.log2(sample_size) / 2 + self.offset, self.minimum), self.maximum)


@dataclass(frozen=True)
class ContextDefaults:
    """Summaries of how much detail the data can show."""

    data_free_sample_size: float = 1000.0
    """The sample size that sets the resolution of a prior without data: a typical one."""
    data_free_base_scale: float = 0.6
    data_free_tail_index: float = 4.0
    """Without data or a `base`, the base has about unit spread, and a finite variance."""
    max_discounted_row_count: int = 100_000
    """More weighted values than this summarize a stream, whose weights are not repeats."""
    wide_interval_fraction: float = 0.05
    """An interval that spans more than this fraction of the data locates its row only loosely."""
    rows_per_coefficient: float = 10.0
    """A coefficient with fewer rows than this is determined mostly by its prior."""
    coefficients_per_exact_value: float = 0.1
    coefficients_per_rounded_value: float = 2.0
    """Repeated rows show no finer detail, so distinct values also limit the coefficients."""
    bulk_levels: Interval = (0.02, 0.98)
    """The quantiles that delimit the bulk of the data, which outliers cannot stretch."""
    heaped_width_level: float = 0.9
    """Heaped data get a coarse quantile of their widths as resolution, or heaps become modes."""
    binned_width_level: float = 0.25
    """Bins do not overlap and cause no artifact, so the narrower ones can be resolved."""


@dataclass(frozen=True)
class SketchDefaults:
    """The approximate quantile function from which knots and tails are derived."""

    max_bin_count: int = 8000
    """More exact values than this are binned, which bounds the cost of building a grid."""
    min_event_count: float = 3.0
    """With fewer uncensored rows than this, censoring limits count as values to give a spread."""
    min_late_event_count: int = 8
    late_event_divisor: float = 10.0
    """The hazard beyond censoring comes from the last tenth of the events, and at least 8."""
    truncation_scale_divisor: float = 3.0
    """A truncated tail's scale is the interdecile range over this: about one standard deviation."""


@dataclass(frozen=True)
class SegmentDefaults:
    """The division of the data into segments at their gaps."""

    max_count: int = 12
    """Each segment adds coefficients and two tails, so their number is bounded."""
    min_size_range: Interval = (5, 5)
    """Limits on ceil(sqrt(n)), the fewest rows whose spacings may define a segment's scale.

    In a large sample a few close values are usually chance; in a small one they are the bulk.
    """
    min_gap_surprisal: float = 5.0
    """A gap splits the data at this surprisal in nats, which chance reaches in under 1%."""
    candidate_gap_count: int = 12
    min_relative_gap_width: float = 0.003
    """Only the widest gaps are tested, since a narrow one is within a spline piece anyway."""
    padding_scales: float = 1.3
    """A segment extends this many tail scales beyond its data: room for about one more row."""
    max_padding_gap_fraction: float = 0.25
    """Padding covers at most this fraction of a gap, which leaves half of it to the tails."""
    boundary_distance_scales: float = 2.0
    """A segment within this many tail scales of the support's boundary extends to it."""


@dataclass(frozen=True)
class TailDefaults:
    """The generalized Pareto tails beyond each segment."""

    scale_spacing_count: int = 8
    """The scale comes from this many extreme spacings: local, with a relative error near 1/3."""
    shape_spacing_count: PowerRule = PowerRule(2, 0.5, 2, 300)
    """The shape needs more spacings than the scale, yet a vanishing fraction of the sample."""
    shape_prior_scale: float = 0.35
    shape_prior_degrees_of_freedom: float = 5.0
    """A Student t prior shrinks the shape to an exponential tail, but admits Cauchy tails."""
    min_shape: float = 0.1
    """Every tail is polynomial, since a tail that is too light costs far more in log score."""
    small_segment_shape: float = 0.3
    """The shape for a segment too small to estimate one: heavy, with a finite variance."""
    min_extrapolated_shape: float = 0.25
    """Censoring or truncation hides the tail, which is therefore assumed to be fairly heavy."""
    power_law_shape_threshold: float = 0.2
    """Above this shape, the scale grows with the distance from the median, as in a power law."""
    max_shared_shape: float = math.inf
    """Each tail of the base takes the heavier tail's shape, up to this limit."""
    mass_perturbation_sd: float = 0.7
    """The sd of a tail's log mass, which about one row informs: a factor of 2."""
    perturbation_hazards: Interval = (0.5, 2.5)
    perturbation_exponent: float = 1.5
    """Perturbations of mass and shape saturate at these cumulative hazards, and start smoothly."""
    censored_reference_count: float = 300.0
    censored_perturbation_exponent: float = 0.25
    """Beyond this many rows, a censored tail's perturbation shrinks at this rate.

    Censored rows fix that tail's mass, which confines its coefficients to a thin, curved ridge.
    """
    first_hazard_step: float = 0.2
    hazard_step_growth: float = 1.15
    max_knot_count: int = 40
    """Tail knots are spaced geometrically in cumulative hazard: densest where most mass lies."""
    min_log_mass: float = -9.0
    """Knots end where the remaining relative mass is too small to tell the base from the tail."""
    max_extent_fraction: float = 0.95
    """Knots stop short of the end of a gap or of the support, to avoid a degenerate cell."""
    gap_cell_count: int = 8
    """A gap also has this many equal cells, to resolve where its two tails cross."""
    around_base_scales: float = 2.0
    around_base_level_sd: float = 2.0
    """A given `base` may have any mass beyond the data, so each tail gets a vague log level."""


@dataclass(frozen=True)
class CoordinateDefaults:
    """The coordinates in which the log density is smooth, and the knots along them."""

    min_sample_size: int = 8
    """Fewer rows cannot choose among coordinates, and get a nearly linear one."""
    central_widths: tuple[tuple[str, float], ...] = (
        ("broad", 1.7),
        ("peaked", 0.25),
        ("linear", 5.0),
    )
    """The linear range about the median, in sds, for moderate, heavy and light tails."""
    skewed_offset: float = 0.25
    skewed_width: float = 0.02
    """A mild skew is a logarithm from beyond the edge; in units of the median's distance to it."""
    edge_width_divisors: Interval = (200.0, 2.0)
    """A logarithm at an edge is linear within the tail's scale over these, to bound its range."""
    estimation_error_ratio: float = 2.0
    """It is also linear within this multiple of the error with which residuals are known."""
    outer_interval_ratio: float = 0.0
    max_outer_width_fraction: float = 0.25
    """And within this multiple of the outermost row's interval, up to this fraction of an sd."""
    density_bin_count: PowerRule = PowerRule(2, 0.4, 3, 200)
    """The bins of the histogram that allocates knots, coarse enough not to follow noise."""
    density_knot_fraction: float = 0.4
    """This fraction of the knots follows the root density; the rest are even in the coordinate."""
    min_piece_count: int = 3
    max_subdivided_cell_factor: int = 40
    """Rounding may reduce the pieces to this few; their cells are subdivided to stay smooth."""
    position_sd_ratio: float = 1.3
    """A series is positioned by a normal cdf this much wider than the data, to cover the tails."""
    base_logit_range: float = 7.0
    """A grid without data covers the base's quantiles within this logit: all but 0.2%."""
    base_rows_per_piece: int = 2
    min_base_row_count: int = 20
    """Such a grid has these notional rows, which keep the count-limited roughness moderate."""


@dataclass(frozen=True)
class SplineDefaults:
    """The adaptive kernel. Its scales were tuned on the accuracy benchmark, which is flat there."""

    piece_count: PowerRule = PowerRule(12, 0.18, 16, 128)
    """The initial resolution, which grows slightly faster than a cubic spline's optimal rate."""
    max_piece_count: int = 512
    """The limit on doubling the resolution, which bounds the cost of a gradient."""
    cells_per_piece: int = 4
    """The log-linear cells that approximate each cubic piece."""
    polynomial_sd: float = 0.5
    """How far the location and the scale in the coordinate may differ from the sample's."""
    segment_level_ratio: float = 3.0
    """A segment's share of the mass is known this many times less precisely than that."""
    log_roughness: float = 2.0
    data_free_log_roughness: float = -1.0
    """The median log roughness. Without data it is lower, so that draws stay near the base."""
    tail_smoothing: float = 1.5
    """The fall in log roughness from center to edge: tails are smoother than the bulk."""
    periodic_unit_length: float = 0.25
    """On a circle a quarter turn replaces the data's sd as the unit of length."""
    local_roughness_sd: float = 2.0
    local_roughness_basis_count: int = 20
    local_roughness_length_scale: float = 0.08
    """The log roughness is a Gaussian process, which lets one peak be sharp and the rest smooth."""
    max_sd_per_row: float = 0.35
    max_sd: float = 10.0
    count_window_sizes: tuple[int, int] = (3, 7)
    """A piece's sd is limited by the minimum and mean row counts in these windows of pieces.

    Where rows are few the log-likelihood is far from quadratic, which makes NUTS diverge.
    """
    min_mean_count: float = 0.05
    sparse_exponent: float = 1.5
    """Over a run of pieces with under a row each, increments accumulate; this power offsets it."""
    min_cluster_size: float = 6.0
    """Two segments of this size halve the limit. A smaller one is an outlier, not a cluster."""
    min_sd_factor: float = 5e-6
    """Over sqrt(n): far below what data can show, but keeps the Cholesky factor nonsingular."""


@dataclass(frozen=True)
class KernelDefaults:
    """The classical Gaussian processes on [0, 1]."""

    median_length_scale: float = 0.15
    log_length_scale_sd: float = 0.7
    """A log-normal prior that spans one to about ten modes."""
    log_sigma_sd: float = 1.2
    """The process varies by about 1 over [0, 1], within a factor of 10."""
    segment_level_sd: float = 2.0
    """The sd of each further segment's log level, which a process or series does not cover."""
    markov_cell_count: PowerRule = PowerRule(4, 0.5, 256, 1000)
    """A Markov process is not differentiable and needs many cells, at a linear cost."""
    fixed_covariance_cell_count: int = 128
    random_covariance_cell_count: int = 64
    """A random covariance is factorized at every gradient, at a cubic cost, so it gets fewer."""
    surrogate_cell_count: int = 64
    """The cells of the Wiener process that approximates a non-Gaussian prior's evidence."""


@dataclass(frozen=True)
class SeriesDefaults:
    """The exponential series."""

    term_count: PowerRule = PowerRule(6, 0.2, 12, 64)
    """The initial number of terms, at the optimal rate for two derivatives."""
    term_limit_range: Interval = (4, 96)
    """Terms are limited to the number of rounding steps in the data, clipped to this range."""
    decay_mean: float = 1.5
    decay_sd: float = 0.5
    """The normal prior of `decay`, which spans about zero to two derivatives."""
    student_t_degrees_of_freedom: float = 4.0
    """For `coefficients="student_t"`: heavy tails, with a finite variance."""
    cells_per_term: int = 4
    min_cell_count: int = 128
    """The initial tabulation, with 8 cells in each period of the last cosine."""
    tabulation_error: float = 3e-4
    """The tabulation is refined to this L1 error, far below any statistical error."""
    tabulation_sd_count: float = 1.5
    """Without data, that error is of a draw whose hyperparameters are this many sds less smooth."""
    max_cell_count: int = 16_384
    max_data_cells_per_term: int = 8
    max_data_cell_count: int = 1024
    """The limits of refinement. On a grid from the data the table itself defines the family."""
    polynomial_edge_weight: float = 0.8
    """Polynomials oscillate fastest at the ends, so knots move this far to Chebyshev's nodes."""


@dataclass(frozen=True)
class MarkovTreeDefaults:
    """The Markov adaptive tree (Ma 2017). The fields are the keys of the `markov` argument."""

    states: int = 8
    choices: int = 1
    log10_range: Interval = (-1.0, 4.0)
    """Each state has `choices` concentrations, from nearly free splits to nearly even ones."""
    growth: float = 2.0
    """The factor in concentration for each halving of a node, which favors smooth densities."""
    stickiness: float = 1.0
    """A child is j states above its parent with weight exp(-stickiness j), so detail clusters."""
    root_decay: float = 1.0
    """The root has state j with weight exp(-root_decay j), since states can only rise from it."""
    stop: float = 0.0
    """The probability that a node stops splitting. The highest state already has that effect."""


@dataclass(frozen=True)
class TreeDefaults:
    """The Polya tree."""

    conjugate_depth: DepthRule = DepthRule(4, 6, 11)
    nuts_depth: DepthRule = DepthRule(2, 6, 8)
    """Each node is a parameter for NUTS, but costs a conjugate sampler little."""
    leaves_per_rounding_step: int = 2
    min_rounded_leaf_count: int = 32
    """Leaves much finer than the rounding learn nothing, and slow the Gibbs sampler."""
    conjugate_shift_count: int = 64
    """Enough cyclic shifts to hide the partition's boundaries in the posterior mean."""
    limited_node_count: int = 8
    concentration_limit_factor: float = 4.0
    """A level with k nodes, fewer than the count, has concentrations below the factor times k^2.

    A base fitted to the data agrees with them on the first splits, which would appear certain.
    """
    root_log_concentration_mean: float = 1.5
    root_log_concentration_sd: float = 1.5
    log_concentration_drift: float = 1.1
    log_concentration_step_sd: float = 1.0
    """The random walk that replaces the hidden states under NUTS, with about their range."""
    markov: MarkovTreeDefaults = MarkovTreeDefaults()


@dataclass(frozen=True)
class BivariateTreeDefaults:
    """The Polya tree along a Hilbert curve."""

    conjugate_depth: DepthRule = DepthRule(5, 8, 13)
    nuts_depth: int = 8
    """Two dimensions need more levels than one; NUTS gets the fewest, since it pays for each."""
    growth: float = 2**0.5
    """It takes two halvings of a node to halve its width."""
    max_normal_score: float = 5.0
    """Normal scores are clipped here, so that an outlier cannot dominate the correlation."""
    correlation_shrinkage: float = 0.98
    """A base that is slightly too wide costs less than one that is too narrow."""
    points_per_rounded_row: int = 32
    max_point_count: int = 2_000_000
    """A rounded row is spread over these points of its rectangle, within this total."""


@dataclass(frozen=True)
class SelectionDefaults:
    """The choice of coordinate and resolution by the Laplace evidence."""

    min_coordinate_gain: float = 1.5
    """The log evidence by which another coordinate must exceed the default, to ignore noise."""
    min_doubling_gain: float = 2.0
    """The gain in log evidence that justifies the cost of doubling the resolution."""
    parametric_piece_count: int = 2
    periodic_parametric_piece_count: int = 4
    """A fitted base has few cubic pieces: a closer fit would make a tree overconfident."""
    parametric_cell_count: int = 96
    """Its cells, enough for the base to look smooth."""
    min_constraint_effect: float = 0.03
    """A vague row becomes a constraint only if it moves the location or scale by this many sds."""


@dataclass(frozen=True)
class LatentDefaults:
    """Priors for latent values, which are observed only through noise."""

    max_sd: float = 0.18
    """The limit on a spline piece's sd. More would let the values collapse into a spike."""
    log_roughness_shift: float = 0.0
    """The change in median log roughness, since few noisy rows constrain the shape."""
    degrees_of_freedom: float = 3.0
    """Of the Student t priors on the location and the relative scale, which may be far off."""
    location_sd: float = 0.5
    location_standard_errors: float = 3.0
    """The location's prior scale is this many sds of the estimates plus these standard errors."""
    smoothed_size_range: tuple[int, int] = (30, 2000)
    """Estimates are smoothed into at least 30 values; above 2000 their gaps are not accidental."""
    bandwidth_factor: float = 2.0
    max_bandwidth: float = 0.9
    """The smoothing bandwidth in sds is the factor over sqrt(n), up to this limit."""
    min_excess: float = 0.5
    modal_excess: float = 1.5
    """The log density may exceed the pilot's by the minimum, and by this much more at its mode."""


@dataclass(frozen=True)
class Defaults:
    """One version of all the constants."""

    version: int
    context: ContextDefaults = ContextDefaults()
    sketch: SketchDefaults = SketchDefaults()
    segments: SegmentDefaults = SegmentDefaults()
    tails: TailDefaults = TailDefaults()
    coordinates: CoordinateDefaults = CoordinateDefaults()
    spline: SplineDefaults = SplineDefaults()
    kernels: KernelDefaults = KernelDefaults()
    series: SeriesDefaults = SeriesDefaults()
    tree: TreeDefaults = TreeDefaults()
    bivariate_tree: BivariateTreeDefaults = BivariateTreeDefaults()
    selection: SelectionDefaults = SelectionDefaults()
    latent: LatentDefaults = LatentDefaults()


_VERSION_1 = Defaults(version=1)
_VERSION_2 = replace(
    _VERSION_1,
    version=2,
    # In a sample of a few rows, an outlier must not flatten the density of the others.
    segments=replace(_VERSION_1.segments, min_size_range=(2, 5)),
    # A tail keeps a finite mean when only the opposite tail is heavy or censored.
    tails=replace(_VERSION_1.tails, max_shared_shape=0.5),
    # Curvature within the outermost row's interval is unidentified, and causes divergences.
    coordinates=replace(_VERSION_1.coordinates, outer_interval_ratio=2.0),
    latent=replace(_VERSION_1.latent, log_roughness_shift=-2.5),
)
VERSIONS = {defaults.version: defaults for defaults in (_VERSION_1, _VERSION_2)}


def get_defaults(version: int | None = None) -> Defaults:
    """Return the defaults of ``version``, or the latest if it is None."""
    if version is None:
        return VERSIONS[max(VERSIONS)]
    if version not in VERSIONS:
        raise ValueError(
            f"The fit's prior has defaults of version {version!r}, expected one of "
            f"{list(VERSIONS)}. Upgrade pymc-npdensity to rebuild it."
        )
    return VERSIONS[version]
