"""Blackwell's programs of several blocks, and the pairs of them that multiply as one."""

import numpy as np
import pytest

from minitri import settings
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import blackwell
from minitri.experimental.gluon.language.nvidia.blackwell import (
    TensorMemoryLayout,
    TensorMemoryScalesLayout,
    clc,
    mbarrier,
    tma,
)
from minitri.experimental.gluon.nvidia.blackwell import TensorDescriptor
from tests.gluon.test_blackwell import drain, fill, in_format, started
from tests.gluon.test_blackwell_faults import spelt
from tests.gluon.test_clusters import is_refused_in_the_words_of_its_comment, rows
from tests.gluon.test_hopper import small, tile

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("_blackwell")]


def described(array, block, pieces):
    layout = gl.NVMMASharedLayout.get_default_for(block, gl.float16, cga_layout=pieces)
    return TensorDescriptor.from_tensor(array, block, layout)


@gluon.jit
def matmul(a_source, b_source, out_ptr, steps, layout: gl.constexpr):
    a = gl.allocate_shared_memory(gl.float16, a_source.block_shape, a_source.layout)
    b = gl.allocate_shared_memory(gl.float16, b_source.block_shape, b_source.layout)
    sums = blackwell.allocate_tensor_memory(gl.float32, [a.shape[0], b.shape[1]], layout)
    full = mbarrier.allocate_mbarrier(two_ctas=layout.two_ctas)
    mbarrier.init(full, count=1)
    empty = started(blackwell.tcgen05_mma_barrier_count([a, b], True, layout.two_ctas))
    for step in range(steps):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a_source, [0, 32 * step], full, a, multicast=True)
        tma.async_load(b_source, [32 * step, 0], full, b, multicast=True)
        mbarrier.wait(full, step % 2)
        blackwell.tcgen05_mma(a, b, sums, use_acc=step > 0, multicast=True, mbarriers=[empty])
        mbarrier.wait(empty, step % 2)
    drain(out_ptr, sums)


@pytest.mark.parametrize(
    ("m", "n", "of_a", "of_b", "layout"),
    [
        (256, 64, [[1, 0]], [[0, 1]], TensorMemoryLayout((128, 64), 1, [[1, 0]], True)),
        (128, 64, [[1, 0]], [[0, 1]], TensorMemoryLayout((64, 64), 1, [[1, 0]], True)),
        (512, 32, [[1, 0], [2, 0]], [[0, 1], [0, 0]], TensorMemoryLayout((128, 32), 1, [[1, 0], [2, 0]], True)),
        (256, 64, [[1, 0], [0, 0]], [[0, 1], [0, 2]], TensorMemoryLayout((128, 32), 1, [[1, 0], [0, 1]], True)),
        (128, 64, [[1, 0], [0, 0]], [[0, 0], [0, 1]], TensorMemoryLayout((64, 32), 1, cta_split_num=(2, 2))),
    ],
    ids=["a pair", "64 rows each", "pairs that share B", "pairs that share A", "no pairs"],
)
def test_dots_over_a_cluster(m, n, of_a, of_b, layout):
    a = small(m, 96)
    b = small(96, n)
    out = np.zeros((m, n), np.float32)
    sources = described(a, [m, 32], of_a), described(b, [32, n], of_b)
    compiled = matmul[(1,)](*sources, out, 3, layout, num_ctas=1 << len(of_a))
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b)
    assert f"tcgen05.mma.cta_group::{1 + layout.two_ctas}" in compiled.asm["ptx"]


# As Triton 3.9 prints them: the lanes, and the columns.
@pytest.mark.parametrize(
    ("layout", "shape", "expected"),
    [
        (TensorMemoryLayout((64, 32), 1, [[1, 0]], True), (256, 64), "r1 r2 r4 r8 r16 r32 c16, c1 c2 c4 c8 r64 c32"),
        (TensorMemoryLayout((64, 32), 1, [[1, 0]]), (128, 64), "r1 r2 r4 r8 c32 r16 r32, c1 c2 c4 c8 c16"),
    ],
)
def test_a_piece_lies_in_tensor_memory_as_in_triton(layout, shape, expected):
    linear = layout.as_linear(shape)
    assert f"{spelt(linear.rows)}, {spelt(linear.cols)}" == expected


def test_a_pair_multiplies_with_scales_that_it_stores_and_copies():
    @gluon.jit
    def kernel(a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, out_ptr):
        by_rows: gl.constexpr = gl.NVMMASharedLayout(128, 8, cga_layout=[[1, 0]])
        a = gl.allocate_shared_memory(gl.uint8, [256, 128], by_rows, gl.load(tile(a_ptr, 256, 128, rows([[1, 0]]))))
        b = gl.allocate_shared_memory(gl.uint8, [128, 128], by_rows, gl.load(tile(b_ptr, 128, 128, rows([[1, 0]]))))
        a_scale = blackwell.allocate_tensor_memory(gl.uint8, [256, 4], TensorMemoryScalesLayout([[1, 0]]))
        fill(a_scale, a_scale_ptr)
        bases: gl.constexpr = [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
        factors = gl.load(tile(b_scale_ptr, 128, 4, rows([[0, 0]])))
        staged = gl.allocate_shared_memory(gl.uint8, [128, 4], gl.SharedLinearLayout(bases, [[0, 0]]), factors)
        b_scale = blackwell.allocate_tensor_memory(gl.uint8, [128, 4], TensorMemoryScalesLayout([[0, 0]]))
        blackwell.tcgen05_copy(staged, b_scale)
        layout: gl.constexpr = TensorMemoryLayout((128, 128), 1, [[1, 0]], True)
        sums = blackwell.allocate_tensor_memory(gl.float32, [256, 128], layout)
        done = started()
        turned = b.permute((1, 0))
        blackwell.tcgen05_mma_scaled(a, turned, sums, a_scale, b_scale, "e4m3", "e5m2", use_acc=False, mbarriers=[done])
        mbarrier.wait(done, 0)
        drain(out_ptr, sums)

    (x, a), (y, b) = in_format("e4m3", 256, 128, 0), in_format("e5m2", 128, 128, 1)
    s, t = (np.random.default_rng(count).integers(125, 130, (count, 4), np.uint8) for count in (256, 128))
    out = np.zeros((256, 128), np.float32)
    kernel[(1,)](a.view(np.uint8), b.view(np.uint8), s, t, out, num_ctas=2)
    u, v = (np.exp2(each - 127.0).repeat(32, 1) for each in (s, t))
    np.testing.assert_array_equal(out, (x * u) @ (y * v).T)


def test_a_cluster_takes_over_whole_programs():
    @gluon.jit
    def kernel(out_ptr, owner_ptr):
        reply = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0], [[0]]))
        answered = started()
        at = gl.arange(0, 256, gl.BlockedLayout([1], [32], [4], [0], [[1]]))
        program = gl.program_id(0)
        phase = 0
        while program >= 0:
            mbarrier.expect(answered, 16)
            gl.barrier(cluster=True)
            clc.try_cancel(reply, answered)
            gl.atomic_add(out_ptr + program * 256 + at, at)
            gl.store(owner_ptr + program, gl.program_id(0))
            mbarrier.wait(answered, phase)
            result = clc.load_result(reply)
            blackwell.fence_async_shared()
            program = gl.where(result.is_canceled(), result.program_id(0), -1)
            phase ^= 1

    out = np.zeros((40, 256), np.int32)
    owners = np.full(40, -1, np.int32)
    with settings.override(sim_multiprocessors=2):
        kernel[(40,)](out, owners, num_ctas=2)
    np.testing.assert_array_equal(out, np.tile(np.arange(256), (40, 1)))
    assert len(set(owners)) < 40


def test_each_block_gathers_and_scatters_its_own_rows():
    @gluon.jit
    def kernel(source, target, index_ptr):
        buffer = gl.allocate_shared_memory(gl.float16, [32, 64], source.layout)
        at = gl.arange(0, 32)
        full = started()
        mbarrier.expect(full, buffer.nbytes_per_cta)
        tma.async_gather(source, gl.load(index_ptr + at), 0, full, buffer, multicast=True)
        mbarrier.wait(full, 0)
        tma.async_scatter(target, 31 - at, 0, buffer)

    x = small(50, 64)
    out = np.zeros((32, 64), np.float16)
    indices = np.random.default_rng(0).integers(0, 50, 32, np.int32)
    layout = gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0], [1, 0]])
    kernel[(1,)](*(TensorDescriptor.from_tensor(each, [1, 64], layout) for each in (x, out)), indices, num_ctas=4)
    np.testing.assert_array_equal(out[::-1], x[indices])


@gluon.jit
def mistaken(CASE: gl.constexpr):
    a = gl.allocate_shared_memory(gl.float16, [256, 32], gl.NVMMASharedLayout(64, 16, cga_layout=[[1, 0]]))
    halves = gl.allocate_shared_memory(gl.float16, [32, 64], gl.NVMMASharedLayout(64, 16, cga_layout=[[0, 1]]))
    whole = gl.allocate_shared_memory(gl.float16, [32, 64], gl.NVMMASharedLayout(64, 16, cga_layout=[[0, 0]]))
    paired = blackwell.allocate_tensor_memory(gl.float32, [256, 64], TensorMemoryLayout((128, 64), 1, [[1, 0]], True))
    alone = paired.reinterpret(layout=TensorMemoryLayout((128, 64), 1, [[1, 0]]))
    blackwell.tcgen05_mma(a, halves, paired)
    if CASE == 0:
        blackwell.tcgen05_mma(a, whole, paired)  # the `cga_layout` of B does not suit
    elif CASE == 1:
        blackwell.tcgen05_mma(a, whole, alone)  # if one dot of a kernel has `two_ctas`, all must have
    elif CASE == 2:
        blackwell.tcgen05_commit(mbarrier.allocate_mbarrier(two_ctas=True))  # needs an mbarrier in each block
    elif CASE == 3:
        paired.reinterpret(layout=TensorMemoryLayout((128, 32), 1, [[0, 1]], True))  # starts with (1, 0)
    else:
        paired.load(gl.BlockedLayout([1, 64], [32, 1], [4, 1], [0, 1], [[0, 0]]))  # Use its `get_reg_layout()`


@pytest.mark.parametrize("case", range(5))
def test_a_mistake_is_refused_at_its_line(case):
    assert is_refused_in_the_words_of_its_comment(lambda: mistaken[(1,)](case, num_ctas=2))
