"""Kernels in which the producer and the consumers could come to their rings in different orders, or too early."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import is_hopper, small_integers
from support.remarks import applied

import minitri
import minitri.language as tl
from minitri import settings


def floats(*shape, seed=0):
    return small_integers(*shape, seed=seed).astype(np.float32)


def halves(*arrays):
    return (each.astype(np.float16) for each in arrays)


def assert_specialised(compiled):
    assert not is_hopper() or applied(compiled, "specialize")


@minitri.jit
def tile(rows: tl.constexpr, columns: tl.constexpr, pitch):
    return tl.arange(0, rows)[:, None] * pitch + tl.arange(0, columns)[None, :]


@minitri.jit
def scaled_steps(a_ptr, b_ptr, table_ptr, bounds_ptr, out_ptr, GATHER: tl.constexpr):
    low, high = tl.split(tl.load(bounds_ptr + tl.arange(0, 2)))
    acc = tl.zeros((128, 64), tl.float32)
    for i in range(low, high):
        step = tl.dot(tl.load(a_ptr + i * 8192 + tile(128, 64, 64)), tl.load(b_ptr + i * 4096 + tile(64, 64, 64)))
        if GATHER:
            step *= tl.gather(tl.load(table_ptr + i * 256 + tl.arange(0, 256)), tl.arange(0, 64) * 3, 0)[None, :]
        acc += step
    tl.store(out_ptr + tile(128, 64, 64), acc)


@pytest.mark.parametrize("gather", [False, True])
def test_bounds_split_from_a_block_and_a_gather_from_a_slot(gather):
    a, b, table, out = floats(14, 128, 64), floats(14, 64, 64), floats(14, 256), np.zeros((128, 64), np.float32)
    assert_specialised(scaled_steps[(1,)](*halves(a, b), table, np.array([1, 14], np.int32), out, gather))
    np.testing.assert_array_equal(out, (a @ b * (table[:, None, :192:3] if gather else 1))[1:].sum(0))


@minitri.jit
def small_load_after_the_loop(q_ptr, k_ptr, sink_ptr, out_ptr, extra_ptr, n):
    q, acc = tl.load(q_ptr + tile(128, 128, 128)), tl.zeros((128, 64), tl.float32)
    for i in range(n):
        acc += tl.dot(q, tl.load(k_ptr + i * 8192 + tile(64, 128, 128)).T)
    tl.store(extra_ptr + tile(128, 16, 16), tl.dot(q, tl.load(sink_ptr + tile(16, 128, 128)).T))
    tl.store(out_ptr + tile(128, 64, 64), acc)


def test_a_small_load_shares_no_slot_across_a_loop():
    q, k, sink = floats(128, 128), floats(8, 64, 128), floats(16, 128)
    out, extra = np.zeros((128, 64), np.float32), np.zeros((128, 16), np.float32)
    assert_specialised(small_load_after_the_loop[(1,)](*halves(q, k, sink), out, extra, 8))
    np.testing.assert_array_equal(out, q @ k.sum(0).T)
    np.testing.assert_array_equal(extra, q @ sink.T)


@minitri.jit
def dots_after_the_loop(a_ptr, b_ptr, out_ptr, n):
    at, acc = tile(64, 64, 64), tl.zeros((64, 64), tl.float32)
    for i in range(n):
        acc += tl.dot(tl.load(a_ptr + i * 4096 + at), tl.load(b_ptr + i * 4096 + at))
    acc *= tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at))
    a, b = tl.load(a_ptr + 4096 + at), tl.load(b_ptr + 4096 + at)
    acc *= tl.dot(tl.load(a_ptr + tile(64, 32, 64)), tl.load(b_ptr + tile(32, 64, 64)))
    tl.store(out_ptr + at, tl.dot(a, b, acc))


def test_a_dot_does_not_start_before_a_ring_that_is_used_again_is_free():
    a, b, out = np.sign(floats(3, 64, 64)), np.sign(floats(3, 64, 64, seed=1)), np.zeros((64, 64), np.float32)
    assert_specialised(dots_after_the_loop[(1,)](*halves(a, b), out, 3))
    np.testing.assert_array_equal(out, (a @ b).sum(0) * (a[0] @ b[0]) * (a[0, :, :32] @ b[0, :32]) + a[1] @ b[1])


@minitri.jit
def uneven_second_loop(a_ptr, b_ptr, c_ptr, out_ptr, small_ptr, n, pitch):
    pid, acc, small = tl.program_id(0), tl.zeros((128, 256), tl.float32), tl.zeros((16, 16), tl.float32)
    for i in range(n):
        a = tl.load(a_ptr + pid * 128 * pitch + i * 64 + tile(128, 64, pitch))
        acc += tl.dot(a, tl.load(b_ptr + i * 64 + tile(256, 64, pitch)).T)
    tl.store(out_ptr + pid * 32768 + tile(128, 256, 256), acc.to(tl.float16))
    for i in range(pid * 3):
        c = c_ptr + i * 1024
        small += tl.dot(tl.load(c + tile(16, 64, 64)), tl.load(c + tl.trans(tile(16, 64, 64))))
    tl.store(small_ptr + pid * 256 + tile(16, 16, 16), small)


def test_blocks_whose_loops_differ_are_not_paired():
    a, b, c = floats(256, 136), floats(256, 136, seed=1), floats(3, 16, 64)
    out, small = np.zeros((256, 256), np.float16), np.ones((2, 16, 16), np.float32)
    assert_specialised(uneven_second_loop[(2,)](*halves(a, b, c), out, small, 2, 136, num_warps=8))
    np.testing.assert_array_equal(out, a[:, :128] @ b[:, :128].T)
    np.testing.assert_array_equal(small, [np.zeros((16, 16)), (c @ c.swapaxes(1, 2)).sum(0)])


@minitri.jit
def with_a_tile_masked_off(a_ptr, b_ptr, extra_ptr, out_ptr, steps):
    at = tile(64, 64, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        extra = tl.load(extra_ptr + step * 4096 + at, tl.arange(0, 64)[None, :] + tl.program_id(0) < -16, 1.0)
        acc = tl.dot(tl.load(a_ptr + step * 4096 + at), tl.load(b_ptr + step * 4096 + at), acc)
        acc = (acc + extra).T
    tl.store(out_ptr + at, acc)


def test_a_slot_that_nothing_reads_is_not_reused_while_it_is_filled():
    a, b = floats(6, 64, 64), floats(6, 64, 64, seed=1)
    out, expected = np.zeros((2, 64, 64), np.float32)
    assert_specialised(with_a_tile_masked_off[(1,)](*halves(a, b, a), out, 6, schedule={"producer": True}))
    for product in a @ b:
        expected = (expected + product + 1).T
    np.testing.assert_array_equal(out, expected)


@minitri.jit
def sum_of_dots(a_ptr, b_ptr, c_ptr, out_ptr, n, LIVE: tl.constexpr):
    """With no live column, the compiler drops the read of `c` only after the producer has been given its load."""
    acc = tl.zeros((128, 64), tl.float32)
    for i in range(n):
        a = tl.load(a_ptr + i * 8192 + tile(128, 64, 64))
        b = tl.load(b_ptr + i * 4096 + tile(64, 64, 64))
        c = tl.load(c_ptr + i * 8192 + tile(128, 64, 64), tl.arange(0, 64)[None, :] < LIVE, 1)
        acc = tl.dot(a + c, b * 2, acc)
    tl.store(out_ptr + tile(128, 64, 64), acc)


@minitri.jit
def sums_in_turn(a_ptr, b_ptr, c_ptr, out_ptr, n, LIVE: tl.constexpr):
    for phase in tl.static_range(len(LIVE)):
        sum_of_dots(a_ptr, b_ptr, c_ptr, out_ptr + phase * 8192, n, LIVE[phase])


@pytest.mark.parametrize("live", [(0,), (48, 0), (0, 48)])
def test_a_buffer_that_nothing_reads_keeps_its_room_while_the_producer_fills_it(live):
    a = floats(5, 128, 64)
    b = floats(5, 64, 64, seed=1)
    c = floats(5, 128, 64, seed=2)
    out = np.zeros((len(live), 128, 64), np.float32)
    assert_specialised(sums_in_turn[(1,)](*halves(a, b, c), out, 5, live))
    np.testing.assert_array_equal(out, [((a + np.where(np.arange(64) < n, c, 1)) @ (b * 2)).sum(0) for n in live])


@minitri.jit
def scaled_dots_and_an_unread_load(a_ptr, b_ptr, scales_ptr, c_ptr, out_ptr, n):
    for t in range(n):
        acc = tl.zeros((128, 128), tl.float32)
        seen = tl.zeros((128, 32), tl.float32)
        for i in range(n):
            c = tl.load(c_ptr + i * 4096 + tile(128, 32, 32), tl.arange(0, 32)[None, :] < 0, 1)
            a = tl.load(a_ptr + i * 16384 + tile(128, 128, 128))
            b = tl.load(b_ptr + i * 16384 + tile(128, 128, 128))
            a_scales = tl.load(scales_ptr + i * 512 + tile(128, 4, 4))
            b_scales = tl.load(scales_ptr + i * 1024 + tile(128, 4, 4))
            seen += c
            acc = tl.dot_scaled(a, a_scales, "e4m3", b.T, b_scales, "e4m3", acc)
        tl.store(out_ptr + t * 16384 + tile(128, 128, 128), acc + tl.sum(seen, 1)[:, None])


@pytest.mark.simulator
def test_an_unread_buffer_keeps_its_room_when_the_role_for_dots_empties_its_ring():
    a = np.sign(floats(3, 128, 128))
    b = np.sign(floats(3, 128, 128, seed=1))
    unit_scales = np.full(4096, 127, np.uint8)
    out = np.zeros((3, 128, 128), np.float16)
    operands = (each.astype(ml_dtypes.float8_e4m3fn) for each in (a, b))
    with settings.override(arch="sm_100a"):
        compiled = scaled_dots_and_an_unread_load[(1,)](*operands, unit_scales, floats(3, 128, 32), out, 3)
    assert compiled.schedule.mma_role
    np.testing.assert_array_equal(out, [(a @ b.swapaxes(1, 2)).sum(0) + 3 * 32] * 3)
