"""`hopper.async_store`, by which the blocks of a cluster send each other data from their registers."""

import numpy as np
import pytest
from support.findings import found, passed

from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import hopper
from minitri.experimental.gluon.language.nvidia.hopper import cluster, mbarrier
from tests.gluon.test_clusters import always_gives, is_refused_in_the_words_of_its_comment, programs, rows
from tests.gluon.test_hopper import small, tile


@gluon.jit
def exchange(x_ptr, out_ptr, n, M: gl.constexpr, held: gl.constexpr, kept: gl.constexpr, FAULT: gl.constexpr):
    buffer = gl.allocate_shared_memory(x_ptr.dtype.element_ty, [M, 64], gl.SwizzledSharedLayout(4, 1, 4, [1, 0], kept))
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    for step in range(n):
        start = (gl.program_id(0) * n + step) * M * 64
        mbarrier.expect(full, buffer.nbytes_per_cta + 4 * (FAULT == "bytes"))  # expect
        hopper.async_store(buffer, gl.load(tile(x_ptr + start, M, 64, held)), full)  # send
        if FAULT != "wait":
            mbarrier.wait(full, step & 1)  # wait
        gl.store(tile(out_ptr + start, M, 64, rows(kept)), buffer.load(rows(kept)))  # read
        if FAULT != "turn":
            cluster.barrier()
    mbarrier.invalidate(full)


@pytest.mark.parametrize(
    ("held", "kept", "height", "dtype"),
    [
        (rows([[1, 0]]), [[1, 0]], 32, np.float32),
        (rows([[1, 0]]), [[0, 1]], 32, np.float16),
        (rows([[0, 1]]), [[1, 0]], 4, np.int8),
        (rows([[0, 0]]), [[0, 0]], 8, np.int64),
        (rows([[0, 1], [0, 0]]), [[1, 0], [0, 0]], 32, np.int32),
        (rows([[1, 0], [2, 0], [0, 1]]), [[0, 2], [1, 0], [0, 1]], 64, np.float32),
    ],
    ids=["own", "turned", "copies-in-a-block", "copies-in-all", "4", "8"],
)
def test_each_element_goes_to_the_block_that_has_its_place(held, kept, height, dtype):
    x = small(programs(), 3, height, 64, dtype=dtype)
    always_gives(x, lambda out: exchange[(len(x),)](x, out, 3, height, held, kept, None, num_ctas=1 << len(kept)))


def test_a_block_with_no_layout_is_given_one():
    @gluon.jit
    def kernel(x_ptr, out_ptr):
        buffer = gl.allocate_shared_memory(gl.int8, [2048], gl.SwizzledSharedLayout(1, 1, 1, [0], [[1]]))
        full = mbarrier.allocate_mbarrier()
        mbarrier.init(full, 1)
        mbarrier.expect(full, buffer.nbytes_per_cta)
        hopper.async_store(buffer, gl.load(x_ptr + gl.arange(0, 2048)), full)
        mbarrier.wait(full, 0)
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[1]])
        gl.store(out_ptr + gl.program_id(0) * 2048 + gl.arange(0, 2048, layout), buffer.load(layout))

    x = small(2048, dtype=np.int8)
    always_gives(np.tile(x, programs()), lambda out: kernel[(programs(),)](x, out, num_ctas=2))


def test_a_block_sends_only_to_its_own_copy_of_a_piece():
    @gluon.jit
    def kernel(x_ptr, out_ptr):
        layout: gl.constexpr = rows([[1, 0]])
        buffer = gl.allocate_shared_memory(gl.int32, [32, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [[0, 0]]))
        full = mbarrier.allocate_mbarrier()
        mbarrier.init(full, 1)
        mbarrier.expect(full, buffer.nbytes_per_cta // 2)
        start = gl.program_id(0) * 32 * 64
        hopper.async_store(buffer, gl.load(tile(x_ptr + start, 32, 64, layout)), full)
        mbarrier.wait(full, 0)
        gl.store(tile(out_ptr + start, 32, 64, layout), buffer.load(layout))

    x = small(programs(), 32, 64, dtype=np.int32)
    always_gives(x, lambda out: kernel[(len(x),)](x, out, num_ctas=2))


def test_a_dot_of_what_was_sent_gets_its_fence():
    @gluon.jit
    def kernel(a_ptr, b_ptr, out_ptr):
        sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16], [[1, 0]])
        a = gl.allocate_shared_memory(gl.float16, [128, 64], gl.NVMMASharedLayout(128, 16, cga_layout=[[1, 0]]))
        b = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]]))
        full = mbarrier.allocate_mbarrier()
        mbarrier.init(full, 1)
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        start = gl.program_id(0) * 128 * 64
        hopper.async_store(a, gl.load(tile(a_ptr + start, 128, 64, rows([[0, 1]]))), full)
        hopper.async_store(b, gl.load(tile(b_ptr, 64, 64, rows([[0, 0]]))), full)
        mbarrier.wait(full, 0)
        product = hopper.warpgroup_mma(a, b, gl.zeros([128, 64], gl.float32, sums))
        gl.store(tile(out_ptr + start, 128, 64, sums), product)

    a = small(programs(), 128, 64)
    b = small(64, 64)
    always_gives(np.float32(a) @ np.float32(b), lambda out: kernel[(len(a),)](a, b, out, num_ctas=2))


def test_a_partition_may_send_to_another():
    @gluon.jit
    def send(x_ptr, buffer, full):
        mbarrier.expect(full, buffer.nbytes_per_cta)
        hopper.async_store(buffer, gl.load(tile(x_ptr, 32, 64, rows([[0, 1]], 2))), full)

    @gluon.jit
    def receive(out_ptr, buffer, full):
        mbarrier.wait(full, 0)
        gl.store(tile(out_ptr, 32, 64, rows([[1, 0]])), buffer.load(rows([[1, 0]])))

    @gluon.jit
    def kernel(x_ptr, out_ptr):
        buffer = gl.allocate_shared_memory(gl.int32, [32, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [[1, 0]]))
        full = mbarrier.allocate_mbarrier()
        mbarrier.init(full, 1)
        start = gl.program_id(0) * 32 * 64
        gl.warp_specialize([(receive, (out_ptr + start, buffer, full)), (send, (x_ptr + start, buffer, full))], [2])

    x = small(programs(), 32, 64, dtype=np.int32)
    always_gives(x, lambda out: kernel[(len(x),)](x, out, num_ctas=2))


def launch_with(fault):
    x = small(1, 3, 32, 64, dtype=np.float32)
    exchange[(1,)](x, np.zeros_like(x), 3, 32, rows([[1, 0]]), [[0, 1]], fault, num_ctas=2)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("fault", "kind", "label"), [("wait", "async", "read"), ("bytes", "deadlock", "wait"), ("turn", "async", "send")]
)
def test_check_finds_each_mistake_at_its_line(fault, kind, label):
    passed(lambda: launch_with(None))
    finding = found(lambda: launch_with(fault))
    assert finding.kind == kind and f"# {label}" in str(finding).splitlines()[2]


def test_a_block_that_sends_to_itself_needs_no_barrier_of_the_authors():
    x = small(programs(), 3, 32, 64, dtype=np.float32)
    layout = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0], [[1, 0]])
    always_gives(x, lambda out: exchange[(len(x),)](x, out, 3, 32, layout, [[1, 0]], "turn", num_ctas=2))


@pytest.mark.simulator
def test_explain_takes_it():
    x = small(1, 3, 32, 64, dtype=np.float32)
    explanation = exchange.explain(x, x.copy(), 3, 32, rows([[1, 0]]), [[0, 1]], None, grid=(1,), num_ctas=2)
    assert "a barrier of the cluster" in str(explanation)


@gluon.jit
def mistaken(CASE: gl.constexpr):
    pieces: gl.constexpr = [[1, 0]] if gl.num_ctas() > 1 else []
    buffer = gl.allocate_shared_memory(gl.float16, [32, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], pieces))
    x = gl.zeros([32, 64], gl.float16, rows(pieces))
    full = mbarrier.allocate_mbarrier()
    if CASE == 0:
        hopper.async_store(buffer, x, full)  # needs `num_ctas` to be 2 or more
    elif CASE == 1:
        hopper.async_store(buffer, x.to(gl.float32), full)  # cannot hold
    elif CASE == 2:
        hopper.async_store(buffer, x, mbarrier.allocate_mbarrier(two_ctas=True))  # an mbarrier in each block
    elif CASE == 3:
        by_columns = buffer.reinterpret(layout=gl.SwizzledSharedLayout(1, 1, 1, [0, 1], pieces))
        hopper.async_store(by_columns, x, full)  # 4 bytes that are neighbours
    else:
        hopper.async_store(x, x, full)  # must be in shared memory


@pytest.mark.parametrize("case", range(5))
def test_a_mistake_is_refused_at_its_line(case):
    assert is_refused_in_the_words_of_its_comment(lambda: mistaken[(1,)](case, num_ctas=2 if case else 1))
