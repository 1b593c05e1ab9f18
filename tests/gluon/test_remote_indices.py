"""Gathers, scatters and atomics in a buffer that is cut over a cluster."""

import numpy as np
import pytest

from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.export import ExportError
from tests.export.toolchain import ptx_only
from tests.gluon.test_clusters import always_gives, programs, rows
from tests.gluon.test_hopper import small, tile

# The pieces of the blocks of data and of the buffer, and whether an index along a row may lead to another block.
CUTS = {
    "along": ([[0, 1]], [[0, 1]], True),
    "across": ([[1, 0]], [[1, 0]], False),
    "turned": ([[0, 1]], [[1, 0]], True),
    "copies of the data": ([[0, 0]], [[0, 1]], True),
    "copies of both": ([[0, 0]], [[0, 0]], False),
    "4": ([[0, 0], [1, 0]], [[0, 0], [0, 1]], True),
    "8": ([[1, 0], [0, 1], [2, 0]], [[0, 2], [1, 0], [0, 1]], True),
}
each_cut = pytest.mark.parametrize(("held", "kept", "is_remote"), CUTS.values(), ids=CUTS)


@gluon.jit
def shuffle(x_ptr, at_ptr, out_ptr, n, held: gl.constexpr, kept: gl.constexpr, HOW: gl.constexpr):
    start = gl.program_id(0) * 32 * 64
    x = gl.load(tile(x_ptr + start, 32, 64, rows(held)))
    at = gl.load(tile(at_ptr, 32, 64, rows(held)))
    buffer = gl.allocate_shared_memory(x.dtype, [32, 64], gl.SwizzledSharedLayout(2, 1, 8, [1, 0], kept))
    for _ in range(n):
        buffer.store(x)
        if HOW == "gather":
            x = buffer.gather(at, 1)
        else:
            if HOW == "scatter":
                buffer.scatter(x, at, 1)
            else:
                buffer.atomic_scatter_add(x, at // 4, 1, mask=at % 3 > 0)
            x = buffer.load(rows(held))
    gl.store(tile(out_ptr + start, 32, 64, rows(held)), x)


@each_cut
@pytest.mark.parametrize(("how", "dtype"), [("gather", np.int8), ("scatter", np.int64), ("add", np.float32)])
def test_an_index_reaches_the_block_that_has_the_element(held, kept, is_remote, how, dtype):
    expected = x = small(programs(), 32, 64, dtype=dtype)
    at = np.random.default_rng(0).permuted(np.tile(np.arange(64, dtype=np.int32), (32, 1)), axis=1)
    row = np.arange(32)[:, None]
    for _ in range(2):
        before = expected
        expected = before[:, row, at if how == "gather" else at.argsort(1)] if how != "add" else before.copy()
        if how == "add":
            np.add.at(expected, (slice(None), row, at // 4), before * (at % 3 > 0))
    compiled = always_gives(
        np.ascontiguousarray(expected),
        lambda out: shuffle[(len(x),)](x, at, out, 2, held, kept, how, num_ctas=1 << len(held)),
    )
    assert ("mapa" in compiled.asm["ptx"]) == is_remote


@pytest.mark.parametrize("in_shared_memory", [False, True])
def test_each_block_stores_the_result_of_an_atomic_that_one_of_them_made(in_shared_memory):
    @gluon.jit
    def kernel(x_ptr, out_ptr, in_shared_memory: gl.constexpr):
        everywhere: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[0]])
        halves: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[1]])
        start = gl.program_id(0) * 256
        at = gl.arange(0, 256, everywhere)
        if in_shared_memory:
            cut: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], [[1]])
            totals = gl.allocate_shared_memory(gl.int32, [256], cut, gl.load(x_ptr + start + gl.arange(0, 256, halves)))
            old = totals.atomic_scatter_add(at, at, 0)
        else:
            old = gl.atomic_add(x_ptr + start + at, at)
        buffer = gl.allocate_shared_memory(gl.int32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0], [[0]]), old)
        gl.store(out_ptr + start + gl.arange(0, 256, halves), buffer.load(halves))

    x = small(programs(), 256, dtype=np.int32)
    always_gives(x, lambda out: kernel[(len(x),)](x.copy(), out, in_shared_memory, num_ctas=2))


@gluon.jit
def count(out_ptr):
    at = gl.arange(0, 2048, gl.BlockedLayout([1], [32], [4], [0], [[1], [2], [4], [8]]))
    gl.store(out_ptr + at, at + gl.sum(at))


def test_the_driver_is_asked_for_a_cluster_of_16(mock_gpu):
    out = np.zeros(2048, np.int32)
    count[(1,)](out, num_ctas=16)
    np.testing.assert_array_equal(out, np.arange(2048) + 2047 * 1024)


def test_a_cluster_of_16_is_not_exported():
    with pytest.raises(ExportError, match="clusters of over 8 blocks"):
        ptx_only(count, "*i32:16", grid="1", targets=90, configs=[{"num_ctas": 16}])
