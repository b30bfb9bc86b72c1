"""Select a latent Gaussian model's coordinate and resolution by the Laplace evidence."""

from collections.abc import Callable

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.grid_builder import GridBuilder
from pymc_npdensity.distributions.grid_density import TabulatedBase, normalize_tilt
from pymc_npdensity.latent_gaussian.adaptive_spline import build_adaptive_spline
from pymc_npdensity.latent_gaussian.laplace import LaplaceApproximation, fit_laplace_approximation
from pymc_npdensity.latent_gaussian.model import LatentGaussianModel
from pymc_npdensity.observations.aggregation import AggregatedObservations

type ModelBuilder = Callable[[str, int], LatentGaussianModel]
"""Maps a kind of coordinate and a size, in pieces or terms, to a model."""


def _select_coordinate(
    build_model: ModelBuilder, grid_builder: GridBuilder, size: int, data: AggregatedObservations
) -> tuple[str, LaplaceApproximation]:
    """Return the default kind of coordinate unless another is clearly better, and its fit."""
    kinds = grid_builder.coordinate_kinds
    fits = {kind: fit_laplace_approximation(build_model(kind, size), data) for kind in kinds}
    min_gain = grid_builder.context.defaults.selection.min_coordinate_gain
    best_kind = max(kinds, key=lambda kind: fits[kind].log_evidence + min_gain * (kind == kinds[0]))
    return best_kind, fits[best_kind]


def fit_parametric_model(grid_builder: GridBuilder) -> tuple[str, LaplaceApproximation]:
    """Return the best kind of coordinate for a log density of a few cubic pieces, and its fit."""
    data, defaults = grid_builder.context.aggregated, grid_builder.context.defaults.selection
    assert data is not None

    def build_model(kind: str, piece_count: int) -> LatentGaussianModel:
        cells_per_piece = defaults.parametric_cell_count // piece_count
        embedding = grid_builder.build_from_data(kind, piece_count, cells_per_piece)
        return build_adaptive_spline(embedding, data.n, grid_builder.is_periodic)

    piece_count = (
        defaults.periodic_parametric_piece_count
        if grid_builder.is_periodic
        else defaults.parametric_piece_count
    )
    return _select_coordinate(build_model, grid_builder, piece_count, data.compress())


def fit_parametric_base(context: PriorContext) -> TabulatedBase:
    """Return the mode of :func:`fit_parametric_model` as a base distribution."""
    fit = fit_parametric_model(GridBuilder(context))[1]
    grid = fit.latent_model.grid
    return TabulatedBase(grid, normalize_tilt(grid, fit.tilt[: grid.size]))


def select_model(
    build_model: ModelBuilder, grid_builder: GridBuilder, size: int, max_size: int
) -> tuple[str, int, LaplaceApproximation | None]:
    """Return the selected kind of coordinate and size, and their fit if any was needed.

    The coordinate is selected at ``size``, which is then doubled, up to ``max_size``, while the
    evidence clearly increases.
    """
    context, kinds = grid_builder.context, grid_builder.coordinate_kinds
    if context.effective_data is None or (len(kinds) == 1 and size >= max_size):
        return kinds[0], size, None
    data, min_gain = context.effective_data.compress(), context.defaults.selection.min_doubling_gain
    kind, fit = _select_coordinate(build_model, grid_builder, size, data)
    while size < max_size:
        larger_size = min(2 * size, max_size)
        larger_fit = fit_laplace_approximation(build_model(kind, larger_size), data, fit)
        if not larger_fit.log_evidence > fit.log_evidence + min_gain:
            break
        fit, size = larger_fit, larger_size
    return kind, size, fit
