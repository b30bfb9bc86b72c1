"""The schema of the kernel buffer: round trips and validation."""

from operator import attrgetter

import numba
import numpy as np
import pytest

from pymc_npdensity.kernels.buffer import SLOTS, pack_buffer, read_basis, read_quantile_level
from pymc_npdensity.kernels.prior_ops import apply_affine, backpropagate_affine
from pymc_npdensity.kernels.prior_variances import HyperparameterMap, PriorVarianceModel
from pymc_npdensity.kernels.run_length import build_affine_map
from pymc_npdensity.kernels.skyline import build_diagonal_skyline

MATRIX = np.array([[0.0, 1.5, -2.0, 0.0, 3.0], [0.0] * 5, [4.0, 0.0, 0.0, 0.5, 0.25]])
OFFSET = np.array([1.0, -1.0, 0.5])
BASIS = build_affine_map(MATRIX, OFFSET)
VARIANCE_MODEL = PriorVarianceModel(np.zeros(3), np.ones((2, 3)), np.zeros(3), np.zeros(3))


def test_readers_return_the_packed_fields_with_their_dtypes():
    buffer = pack_buffer(quantile_level=0.25, basis=BASIS, variance_model=VARIANCE_MODEL)
    basis, level = numba.njit(lambda buffer: (read_basis(buffer), read_quantile_level(buffer)))(
        buffer
    )
    assert level == 0.25
    assert buffer.view(np.int64)[0] == len(buffer)
    paths = [path.removeprefix("basis.") for path in SLOTS if path.startswith("basis.")]
    assert "matrix.column" in paths
    for get_field in map(attrgetter, paths):
        np.testing.assert_array_equal(get_field(basis), get_field(BASIS))
    assert (basis.matrix.values.dtype, basis.matrix.column.dtype) == (np.float64, np.int64)


def test_affine_kernels_match_dense_products():
    buffer, x, d_output = pack_buffer(basis=BASIS), np.arange(6.0), np.array([1.0, 2.0, -3.0])
    output, saved = apply_affine(buffer, x)
    np.testing.assert_allclose(output, OFFSET + MATRIX @ x[:5])
    np.testing.assert_allclose(
        backpropagate_affine(buffer, saved, d_output), [*d_output @ MATRIX, 0]
    )


def test_integers_in_a_float_field_are_converted():
    buffer = pack_buffer(basis=build_affine_map(MATRIX, np.arange(3)))
    np.testing.assert_array_equal(apply_affine(buffer, np.zeros(5))[0], [0.0, 1.0, 2.0])


def test_reading_an_omitted_section_raises():
    with pytest.raises(ValueError, match="lacks a section"):
        apply_affine(pack_buffer(penalty=BASIS), np.zeros(5))


@pytest.mark.parametrize(
    ("sections", "error", "message"),
    [
        ({"bases": BASIS}, TypeError, "Unknown buffer section `bases`"),
        ({"skyline": BASIS}, TypeError, "`skyline` must be a SkylineSystem, got AffineMap"),
        (
            {"basis": BASIS._replace(matrix=BASIS.matrix._replace(row=np.zeros(4)))},
            TypeError,
            "`basis.matrix.row` must be castable to int64",
        ),
        ({"basis": BASIS._replace(offset=1.0)}, ValueError, "`basis.offset` must be an array"),
        ({"basis": BASIS._replace(input_size=np.array([5]))}, ValueError, "must be a scalar"),
        (
            {"basis": BASIS, "skyline": build_diagonal_skyline(np.ones(4), np.ones(4))},
            ValueError,
            "`skyline` has 4 coefficients, but `basis` has 5",
        ),
        (
            {"variance_model": VARIANCE_MODEL, "penalty": build_affine_map(MATRIX.T)},
            ValueError,
            "`penalty` has 5 contrasts, but `variance_model` has 3",
        ),
        (
            {
                "variance_model": VARIANCE_MODEL,
                "hyperparameter_map": HyperparameterMap(np.zeros(3), np.eye(3)),
            },
            ValueError,
            "has 3 hyperparameters, but `variance_model` has 2",
        ),
    ],
)
def test_invalid_sections_are_rejected(sections, error, message):
    with pytest.raises(error, match=message):
        pack_buffer(**sections)


def test_an_offset_of_the_wrong_length_is_rejected():
    with pytest.raises(ValueError, match=r"`offset` must have shape \(3,\), got \(2,\)"):
        build_affine_map(MATRIX, np.zeros(2))
