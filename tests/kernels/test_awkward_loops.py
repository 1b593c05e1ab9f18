"""Loops of dots keep their producer under a bound on registers, in a cooperative launch and round `gdc_wait`."""

import re

import numpy as np
import pytest
from support.arrays import is_hopper, small_integers, unwritten
from support.remarks import applied

import minitri
import minitri.language as tl
from bench import awkward_kernels

pytestmark = pytest.mark.skipif(not is_hopper(), reason="needs sm_90a")


def product_by(kernel, tile=(128, 128, 64), programs=2, out_type=np.float32, **options):
    a = small_integers(256, 192)
    b = small_integers(192, 512, seed=1)
    c = unwritten(256, 512, dtype=out_type)
    compiled = kernel[(programs,)](a, b, c, 256, 512, 192, programs, *tile, **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return compiled


@pytest.mark.parametrize("warps", [4, 8])
@pytest.mark.parametrize("bound", [96, 128, 150, 168, 200, 255, 264])
def test_no_role_has_more_registers_than_maxnreg(bound, warps):
    compiled = product_by(awkward_kernels.matmul_strided, num_warps=warps, maxnreg=bound)
    traded = map(int, re.findall(r"setmaxnreg\S+ (\d+)", compiled.asm["ptx"]))
    assert compiled.schedule.producer and max([compiled.n_regs, *traded]) <= bound


def test_a_cooperative_launch_has_a_producer_if_as_many_blocks_fit():
    options = {"num_warps": 8, "launch_cooperative_grid": True}
    assert product_by(awkward_kernels.matmul_strided, (128, 256, 64), **options).schedule.producer
    assert not product_by(awkward_kernels.matmul_strided, (64, 64, 64), num_stages=2, **options).schedule.producer


@pytest.mark.parametrize(
    ("arch", "tile", "options"),
    [
        ("sm_90a", (128, 128, 16), {"maxnreg": 64}),
        ("sm_90a", (128, 128, 32), {"maxnreg": 64, "num_warps": 8}),
        ("sm_120a", (128, 256, 32), {"maxnreg": 128, "num_warps": 8}),
        ("sm_120a", (64, 128, 32), {}),
    ],
)
def test_a_producer_never_costs_a_cooperative_launch_a_resident_block(arch, tile, options):
    arguments = *[np.float16] * 3, 256, 512, 192, 2, *tile
    options = {"arch": arch, "launch_cooperative_grid": True, **options}
    assert not awkward_kernels.matmul_strided.warmup(*arguments, grid=(2,), **options).schedule.producer


def test_a_flattened_loop_makes_its_indices_in_the_layout_of_their_store():
    compiled = product_by(awkward_kernels.matmul_flat, (128, 256, 64), out_type=np.float16, num_warps=8)
    assert not re.search(r"shared (i32|\*f16)", compiled.asm["ttgir"])


@minitri.jit
def transposed_now_and_then(x, out, count):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for i in range(count):
        tile = tl.trans(tl.load(x + i * 4096 + at))
        if i % 3 == 1:
            tl.store(out + i // 3 * 4096 + at, tile)
            tl.debug_barrier()


def test_a_tile_changes_layout_only_on_the_iterations_that_store_it():
    x = small_integers(8, 64, 64, dtype=np.float32)
    out = unwritten(3, 64, 64)
    compiled = transposed_now_and_then[(1,)](x, out, 8)
    np.testing.assert_array_equal(out, x[1::3].transpose(0, 2, 1))
    assert applied(compiled, "sink-conversions")


@minitri.jit
def after_the_last_kernel(a, b, c, depth, is_waiting):
    across = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        right = tl.load(b + (k + across[:, None]) * 64 + across[None, :])
        if is_waiting > 2:
            tl.extra.cuda.gdc_wait()
        total = tl.dot(tl.load(a + across[:, None] * depth + k + across[None, :]), right, total)
    tl.store(c + across[:, None] * 64 + across[None, :], total)


def test_a_wait_for_the_last_kernel_is_made_once_and_before_any_load():
    a = small_integers(64, 256)
    b = small_integers(256, 64, seed=1)
    c = unwritten(64, 64)
    compiled = after_the_last_kernel[(1,)](a, b, c, 256, 3, launch_pdl=True)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert compiled.asm["ptx"].count("griddepcontrol.wait") == 1
    assert "the producer waits for this `asm`" in applied(compiled, "specialize")


@minitri.jit
def one_product(a, b, c):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_one_proxy_fence_serves_both_operands():
    a = small_integers(64, 64)
    b = small_integers(64, 64, seed=1)
    c = unwritten(64, 64)
    compiled = one_product[(1,)](a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert compiled.asm["ptx"].count("fence.proxy") == 1
