"""Loads by im2col, against slices of a padded array."""

import numpy as np
import pytest

import minitri
from minitri import knobs, settings
from minitri.driver import backend
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from minitri.experimental.gluon.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col
from minitri.sim import SimulationError
from tests.gluon.test_clusters import always_gives


@gluon.jit
def unfold(source, target, first_ptr, offsets, channel):
    """Each program loads a block from its own first pixel."""
    rank: gl.constexpr = len(source.shape)
    corner = [gl.load(first_ptr + gl.program_id(0) * (rank - 1) + axis) for axis in (0, 1, 2, 3)[: rank - 1]]
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    mbarrier.expect(full, source.nbytes_per_cta)
    tma.async_load_im2col(source, corner + [channel], offsets, full, buffer, multicast=True)
    mbarrier.wait(full, 0)
    tma.async_store(target, [gl.program_id(0) * buffer.shape[0], 0], buffer)
    tma.store_wait(0)


def check(image, lower, upper, steps, offsets, pixels=32, pieces=(), images=None):
    """An image has 80 channels, and a block the 64 from 32 on."""
    count = images or (3 if backend.uses_simulator() else 1000)
    x = np.random.default_rng(0).integers(1, 2000, (count, *image, 80)).astype(np.float16)
    along = [np.arange(low, size + up, step) for size, low, up, step in zip(image, lower, upper, steps, strict=True)]
    visited = np.stack(np.meshgrid(np.arange(count), *along, indexing="ij"), -1).reshape(-1, 1 + len(image))
    margin = 4
    padded = np.pad(x, [(0, 0), *[(margin, margin)] * len(image), (0, 16)])
    expected = padded[(*(visited + [0, *np.add(offsets, margin)]).T, slice(32, None))]
    expected = np.pad(expected, [(0, -len(expected) % pixels), (0, 0)])
    firsts = np.int32(visited[::pixels])
    layout = gl.NVMMASharedLayout(64, 16, cga_layout=pieces)
    source = TensorDescriptorIm2Col.from_tensor(
        x,
        [pixels, 64],
        layout,
        element_strides=[1, *steps, 1],
        pixel_box_lower_corner=lower,
        pixel_box_upper_corner=upper,
    )

    def launch(out):
        target = TensorDescriptor.from_tensor(out, [pixels, 64], layout)
        return unfold[(len(firsts),)](source, target, firsts, offsets, 32, num_ctas=1 << len(pieces))

    always_gives(expected, launch)


WINDOWS = {
    "a line": ((37,), [-2], [-1], [3], (2,)),
    "plain": ((5, 7), [0, 0], [0, 0], [1, 1], (0, 0)),
    "padded": ((6, 9), [-1, -2], [0, -1], [1, 2], (2, 1)),
    "a volume": ((3, 5, 4), [0, -1, -2], [-1, 0, 1], [1, 2, 1], (1, 2, 0)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_pixels_follow_each_other_through_the_window(name):
    check(*WINDOWS[name])


def test_a_block_may_have_more_pixels_than_a_box_has_rows():
    check((20, 21), [-1, -1], [-1, -1], [1, 1], (2, 0), pixels=512)


def test_a_cluster_shares_out_the_channels_and_multicasts_them():
    check(*WINDOWS["padded"], pieces=[[0, 1], [0, 0]])


@pytest.mark.simulator
def test_blackwell_and_the_debugger_load_the_same():
    with settings.override(arch="sm_100a"):
        check(*WINDOWS["padded"])
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        check(*WINDOWS["a volume"])


def test_the_driver_is_given_the_window(each_device):
    with settings.override(arch="sm_90a"):
        check(*WINDOWS["a volume"], images=2)


def images(**keywords):
    corners = {"pixel_box_lower_corner": [0, 0], "pixel_box_upper_corner": [0, 0]} | keywords
    x = np.zeros((1, 4, 4, 64), np.float16)
    return TensorDescriptorIm2Col.from_tensor(x, [16, 64], gl.NVMMASharedLayout(128, 16), **corners)


@pytest.mark.parametrize(
    ("keywords", "rule"),
    [
        ({"pixel_box_lower_corner": None}, "a number for each axis"),
        ({"pixel_box_upper_corner": [0, 128]}, "from -128 to 127"),
        ({"pixel_box_upper_corner": [-4, 0]}, "must not be empty"),
        ({"element_strides": [1, 9, 1, 1]}, "must be 1 to 8"),
    ],
)
def test_a_window_that_the_driver_would_refuse(keywords, rule):
    with pytest.raises(ValueError, match=rule):
        images(**keywords)


@pytest.mark.simulator
def test_mistakes_in_a_kernel():
    source = images()
    target = TensorDescriptor.from_tensor(np.zeros((16, 64), np.float16), [16, 64], source.layout)
    inside = np.int32([0, 0, 0])
    with pytest.raises(minitri.CompilationError, match="needs a `TensorDescriptorIm2Col`"):
        unfold[(1,)](target, target, inside, (0, 0), 0)
    with pytest.raises(minitri.CompilationError, match="can only be read"):
        unfold[(1,)](source, source, inside, (0, 0), 0)
    with pytest.raises(SimulationError, match="outside its window"):
        unfold[(1,)](source, target, np.int32([0, 0, 4]), (0, 0), 0)
    with pytest.raises(SimulationError, match="from 0 to 255"):
        unfold[(1,)](source, target, inside, (0, -1), 0)
