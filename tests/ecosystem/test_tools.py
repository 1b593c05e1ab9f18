"""The helpers that Triton keeps in `triton.tools`."""

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, sample

import minitri
import minitri.language as tl
from minitri.tools.ragged_tma import atomic_add_ragged, create_ragged_descriptor, load_ragged, store_ragged


@pytest.mark.parametrize(("shape", "axis"), [((40, 12), 0), ((40, 2, 12), 0), ((2, 40, 12), 1), ((2, 40, 12), -2)])
def test_ragged_accesses_stay_within_their_sequence(shape, axis):
    @minitri.jit
    def kernel(source, target, total, corner, AXIS: tl.constexpr):
        box = load_ragged(source, 7, 9, corner, AXIS)
        store_ragged(target, 20, 13, corner, box, AXIS)
        atomic_add_ragged(total, 3, 5, corner, box, AXIS)

    arrays = [sample(shape), np.ones(shape, np.float32), np.ones(shape, np.float32)]
    block, corner = [min(extent, 16) if extent != 12 else 16 for extent in shape], [2 * (n == 40) for n in shape]
    kernel[(1,)](*(create_ragged_descriptor(each, block, axis) for each in arrays), tuple(corner), axis)
    source, target, total = (np.moveaxis(each, axis, 0) for each in arrays)
    stored, added = np.ones_like(source), np.ones_like(source)
    stored[22:29], stored[29:33] = source[9:16], 0
    added[5:8] += source[9:12]
    assert_same([target, total], [stored, added])


@pytest.mark.parametrize(("shape", "axis"), [((8, 8), 1), ((8, 8), -1), ((8, 8), 2), ((2, 2, 8, 8), 0)])
def test_what_cannot_be_ragged(shape, axis):
    with pytest.raises(ValueError, match="cannot be ragged"):
        create_ragged_descriptor(sample(shape), shape, axis)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_fp4_numbers(torch):
    from minitri.tools.mxfp import MXFP4Tensor

    values = np.arange(-63, 63, dtype=np.float32).reshape(9, 14) / 8
    expected, coded = values.astype(ml_dtypes.float4_e2m1fn), MXFP4Tensor(torch.from_numpy(values))
    codes = expected.view(np.uint8)
    assert_same([coded.data.numpy(), coded.to(torch.float32).numpy()], [codes, np.float32(expected)])
    assert_same(coded.to_packed_tensor(1).numpy(), codes[:, ::2] + 16 * codes[:, 1::2])
    assert_same(coded.unpack_packed_tensor(coded.to_packed_tensor(0), 0, (9, 14)).numpy(), codes)
    assert MXFP4Tensor(size=1000).random().data.unique().tolist() == list(range(16))


def test_scales(torch):
    from minitri.tools.mxfp import MXScaleTensor

    scales = MXScaleTensor(torch.tensor([1, 7.999, 0.3, 2.0**127, 1e-44, 0, -1, np.inf]))
    assert_same(scales.to(torch.float32).numpy(), np.float32([1, 4, 0.25, 2.0**127, 2.0**-127, *[np.nan] * 3]))
    assert MXScaleTensor(size=(9, 99)).random(0.25, 2).to(torch.float32).unique().tolist() == [0.25, 0.5, 1, 2]
