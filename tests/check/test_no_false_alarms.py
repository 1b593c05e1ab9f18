"""Kernels that are right pass, and give the same answers under the checker."""

import numpy as np
import pytest
from support.arrays import assert_near, normal, small_integers

import minitri
import minitri.language as tl
from bench import kernels
from minitri.check import checking
from minitri.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.simulator
F16, F32, I32 = np.float16, np.float32, np.int32


@pytest.fixture
def checked():
    with checking() as checker:
        yield
    assert checker.launches and not checker.findings


@pytest.mark.parametrize(("programs", "warps"), [(12, 4), (40, 32)], ids=["one batch", "three batches"])
def test_the_lock_of_layer_norm_backward(checked, programs, warps):
    """The first holder of each lock writes memory that nothing wrote, and the others add to it."""

    @minitri.jit
    def kernel(x_ptr, partial_ptr, lock_ptr, width, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
        row, columns = tl.program_id(0), tl.arange(0, BLOCK)
        lock, live = lock_ptr + row % GROUPS, columns < width
        partial = partial_ptr + row % GROUPS * width + columns
        x = tl.load(x_ptr + row * width + columns, mask=live)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        if tl.load(lock + GROUPS) == 0:
            tl.atomic_xchg(lock + GROUPS, 1)
        else:
            x += tl.load(partial, mask=live)
        tl.store(partial, x, mask=live)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    x, partial = small_integers(programs, 200, dtype=F32), minitri.empty((4, 200))
    kernel[(programs,)](x, partial, minitri.zeros(8, I32), 200, 4, 256, num_warps=warps)
    np.testing.assert_array_equal(partial.numpy().sum(0), x.sum(0))


@pytest.mark.parametrize("how", ["atomics", "turns", "last one sums"])
def test_split_k(checked, how):
    @minitri.jit
    def kernel(a_ptr, b_ptr, c_ptr, parts_ptr, count_ptr, K, HOW: tl.constexpr):
        part, parts, m = tl.program_id(0), tl.num_programs(0), tl.arange(0, 32)
        k, tile = part * 32 + m, m[:, None] * 32 + m
        c = tl.dot(tl.load(a_ptr + m[:, None] * K + k), tl.load(b_ptr + k[:, None] * 32 + m))
        if HOW == "atomics":
            tl.atomic_add(c_ptr + tile, c)
        elif HOW == "turns":
            while tl.atomic_add(count_ptr, 0, sem="acquire") != parts - 1 - part:
                pass
            tl.store(c_ptr + tile, tl.load(c_ptr + tile) + c)
            tl.atomic_add(count_ptr, 1, sem="release")
        else:
            tl.store(parts_ptr + part * 1024 + tile, c)
            if tl.atomic_add(count_ptr, 1) == parts - 1:
                total = tl.zeros((32, 32), tl.float32)
                for each in range(parts):
                    total += tl.load(parts_ptr + each * 1024 + tile)
                tl.store(c_ptr + tile, total)
                tl.store(count_ptr, 0)

    a, b, c = small_integers(32, 160), small_integers(160, 32), np.zeros((32, 32), F32)
    kernel[(5,)](a, b, c, np.empty((5, 1024), F32), np.zeros(1, I32), 160, how)
    np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


def test_a_barrier_across_the_grid(checked):
    @minitri.jit
    def kernel(x_ptr, out_ptr, count_ptr):
        me, everyone = tl.program_id(0), tl.num_programs(0)
        tl.store(x_ptr + me, me + 1)
        tl.atomic_add(count_ptr, 1, sem="release")
        while tl.load(count_ptr, volatile=True) < everyone:
            pass
        tl.store(out_ptr + me, tl.load(x_ptr + everyone - 1 - me))

    out = np.empty(150, I32)
    kernel[(150,)](np.empty(150, I32), out, np.zeros(1, I32))
    assert out.tolist() == [*range(150, 0, -1)]


def test_equal_values_do_not_race(checked):
    @minitri.jit
    def kernel(flag_ptr, pairs_ptr, out_ptr):
        at = tl.arange(0, 1024)
        tl.store(flag_ptr, 7)
        tl.store(pairs_ptr + at % 512, at % 512)
        tl.store(out_ptr + tl.program_id(0), tl.load(flag_ptr))

    out = np.empty(140, I32)
    kernel[(140,)](np.empty(1, I32), np.empty(512, I32), out)
    assert (out == 7).all()


def test_one_store_run_again_in_a_loop(checked):
    @minitri.jit
    def kernel(out_ptr, trips):
        at = tl.arange(0, 1024)
        for trip in range(trips):
            tl.store(out_ptr + at % 512, trip + 1, mask=at // 512 == trip % 2)

    out = np.empty(512, I32)
    kernel[(1,)](out, 3)
    assert (out == 3).all()


@pytest.mark.parametrize("block", [1, 16, 1024])
def test_work_in_place_through_two_arguments(checked, block):
    x = np.arange(2000, dtype=F32)[: 2 * block - block // 4]
    before = x.copy()
    kernels.add[(2,)](x, x, x, len(x), block)
    np.testing.assert_array_equal(x, 2 * before)


def test_two_arguments_that_overlap(checked):
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        tl.store(out_ptr + tl.arange(0, 128), tl.load(x_ptr + tl.arange(0, 128)))

    x = np.arange(129, dtype=F32)
    kernel[(1,)](x[:128], x[1:])
    assert x.tolist() == [0, *range(128)]


def test_flags_that_are_stored_and_polled(checked):
    @minitri.jit
    def kernel(flags_ptr):
        me = tl.program_id(0)
        before = 0
        if me > 0:
            while before == 0:
                before = tl.load(flags_ptr + me - 1, volatile=True)
        tl.store(flags_ptr + me, before + 1, cache_modifier=".cg")

    flags = np.zeros(5, I32)
    kernel[(5,)](flags)
    assert flags.tolist() == [1, 2, 3, 4, 5]


def test_one_atomic_store_after_another(checked):
    @minitri.jit
    def kernel(out_ptr):
        at = tl.arange(0, 512)
        tl.atomic_store(out_ptr + at, -1, sem="relaxed")
        tl.atomic_store(out_ptr + 511 - at, at, sem="relaxed")

    out = np.empty(512, I32)
    kernel[(1,)](out)
    assert out.tolist() == [*range(511, -1, -1)]


def test_offsets_into_a_large_array_are_exact(checked):
    @minitri.jit
    def kernel(x_ptr, out_ptr, stride):
        tl.store(out_ptr + tl.program_id(0), tl.load(x_ptr + tl.program_id(0) * stride))

    stride = 1_100_000_000
    x = np.zeros(2 * stride + 1, np.int8)  # its pages take no memory until they are touched
    x[::stride] = 1, 2, 3
    out = np.zeros(3, np.int8)
    kernel[(3,)](x, out, stride)
    assert out.tolist() == [1, 2, 3]


def test_overflow_that_reaches_no_address(checked):
    @minitri.jit
    def kernel(x_ptr, out_ptr, big):
        at = tl.arange(0, 4)
        masked = tl.load(x_ptr + at * big, mask=at == 0)
        dropped = tl.load(x_ptr + tl.where(at == 0, at * big, at))
        hashed = tl.load(x_ptr + (at * big & 3))
        tl.store(out_ptr + at, masked + dropped + hashed + at * big)

    x, out, at = np.arange(1, 5, dtype=I32), np.empty(4, I32), np.arange(4, dtype=I32)
    kernel[(1,)](x, out, 2**30 + 1)
    np.testing.assert_array_equal(out, (at == 0) + 2 * x + at * (2**30 + 1))


def test_whatever_the_host_writes_counts(checked):
    x, out = np.empty(4096, np.uint8), np.empty(4096, np.uint8)
    x[:] = np.arange(4096) // 8  # every byte value, at every place in the pattern
    y = minitri.empty(4096, np.uint8).copy_(np.full(4096, 255))
    kernels.add[(4,)](x, y, out, 4096, 1024)
    np.testing.assert_array_equal(out, x - 1)


def test_a_view_that_runs_backwards_with_gaps(checked):
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        tl.store(out_ptr + tl.arange(0, 8), tl.load(x_ptr - 2 * tl.arange(0, 8)))

    x, out = np.arange(16.0)[::-2], np.empty(8)
    kernel[(1,)](x, out)
    np.testing.assert_array_equal(out, x)


def benchmark_launches():
    """For each kernel of the benchmark, a grid and arguments. The array after a `...` is a model for an output."""
    rows, square, heads = normal(3, 500, dtype=F16), small_integers(80, 80), normal(2, 64, 32, dtype=F16)
    sums, tiles, packed = normal(2, 64), (64, 64, 32), np.full((128, 32), 0x59, np.uint8)
    tokens = small_integers(13, 128)
    return {
        "add": ((2,), rows, rows, ..., rows, 1500, 1024),
        "geglu": ((2,), rows, rows, ..., rows, 1500, 1024),
        "dropout": ((2,), rows, ..., rows, 1500, 0.25, 1234, 1024),
        "softmax": ((3,), rows, ..., rows, 500, 500, 512),
        "layer_norm": ((3,), rows, rows[0], rows[1], ..., rows, 500, 1e-5, 512),
        "rms_norm_backward": ((2,), rows, rows, rows[0], ..., rows, np.zeros(500, F32), 3, 500, 1e-5, 512),
        "cross_entropy": ((3,), rows, np.array([5, 0, 499]), ..., normal(3), 500, 256),
        "cumsum": ((2,), sums, ..., sums, 64),
        "transpose": ((3, 3), square, ..., square, 80, 80, 32),
        "matmul": ((4,), square, square, ..., square, 80, 80, 80, 80, 1, *tiles),
        "matmul_block_pointers": ((4,), square, square, ..., square, 80, 80, 80, *tiles),
        "matmul_descriptors": ((2,), square, square, ..., square, 80, 80, 80, 64, 64, 64),
        "matmul_int4": ((1,), tokens, packed, square[0, :64], ..., normal(13, 64), 13, 64, 128, 16, 64, 64),
        "attention": ((1, 2), *[heads] * 3, ..., heads, ..., sums, 64, 0.2, 32, True, 64, 32),
        "attention_backward": ((2, 2), *[heads] * 4, sums + 8, sums, *[..., heads] * 3, 64, 0.2, 32, 32, 32),
        "linear_attention": ((1, 2), *[heads] * 3, ..., heads, 64, 32, 32, 32),
    }  # fmt: skip


def run_benchmark_kernel(name):
    grid, *given = benchmark_launches()[name]
    arguments, outputs = [], []
    for before, each in zip([None, *given], given):
        if before is ...:
            outputs.append(np.empty_like(each))
        if each is not ...:
            arguments.append(outputs[-1] if before is ... else each)
    if name == "matmul_descriptors":
        arguments[:3] = (TensorDescriptor(each, [80, 80], [80, 1], [64, 64]) for each in arguments[:3])
    getattr(kernels, name)[grid](*arguments)
    return outputs


@pytest.mark.parametrize("name", benchmark_launches())
def test_the_benchmark(name):
    expected = run_benchmark_kernel(name)
    with checking() as checker:
        outputs = run_benchmark_kernel(name)
    assert (checker.launches, checker.warnings) == (1, [])
    for output, plain in zip(outputs, expected, strict=True):
        assert_near(output, plain.astype(np.float64), 2e-3)


@pytest.mark.parametrize("shape", [(37,), (7, 21)])
def test_padding_is_never_reported(shape):
    """In the padding the addresses overflow, the claims are false, and the quotient is 0 / 0."""

    @minitri.jit
    def kernel(x_ptr, out_ptr, big, SHAPE: tl.constexpr, N: tl.constexpr):
        at = tl.arange(0, N)
        index = tl.max_contiguous(tl.multiple_of(tl.where(at < N, at, 3), 64), 64)
        tl.device_assert(at < N)
        tl.assume(at < N)
        x = tl.load(x_ptr + index + (at // N) * big * big).reshape(SHAPE)
        tl.store(out_ptr + at.reshape(SHAPE), x / x * tl.sum(x / x))

    size = int(np.prod(shape))
    x = np.full(size, 2, F32)
    out = np.empty(size, F32)
    with checking(strict=True) as checker:
        kernel[(1,)](x, out, 1 << 20, shape, size)
        assert (out == size).all()
        x[0] = np.nan  # which makes the checker follow NaNs too
        kernel[(1,)](x, out, 1 << 20, shape, size)
    assert (checker.launches, checker.findings) == (2, [])
