"""What a comparison of floats or the low bits of an index imply is so for every element."""

import operator

import numpy as np
import pytest
from support.remarks import applied

import minitri
import minitri.language as tl

pytestmark = pytest.mark.usefixtures("warps_as_given")
ORDERS = operator.lt, operator.le, operator.gt, operator.ge
BOUNDS = [0.0, 0.5, 1.0, 2.5, 3.0, 127.0, 128.0, 127.9999999999, 1e-50, 2.0**24 + 3, 2.0**31, 2.0**32, 2.0**63, np.inf]


@minitri.jit
def ordered(x, ORDER: tl.constexpr, BOUND: tl.constexpr, MIRRORED: tl.constexpr):
    bound = tl.full(x.shape, BOUND, x.dtype)
    if MIRRORED:
        return (bound > x, bound >= x, bound < x, bound <= x)[ORDER]
    else:
        return (x < bound, x <= bound, x > bound, x >= bound)[ORDER]


@minitri.jit
def probe_cast(
    x, y, index_out, out, FIRST: tl.constexpr, SECOND: tl.constexpr, JOIN: tl.constexpr, MARKS: tl.constexpr
):
    """Writes the index, and on which side of each mark it lies."""
    at = tl.arange(0, 256)
    number = tl.load(x + at)
    first = ordered(number, FIRST[0], FIRST[1], FIRST[2])
    second = ordered(tl.load(y + at) if JOIN == "another" else number, SECOND[0], SECOND[1], SECOND[2])
    passes = first | second if JOIN == "or" else first & second
    whole = number.to(index_out.dtype.element_ty)
    inside = tl.full([256], MARKS[0], whole.dtype)
    index = tl.where(passes, inside, whole) if JOIN == "else" else tl.where(passes, whole, inside)
    tl.store(index_out + at, index)
    for row in tl.static_range(len(MARKS)):
        mark = tl.full([256], MARKS[row], whole.dtype)
        tl.store(out + 512 * row + at, index < mark)
        tl.store(out + 512 * row + 256 + at, index > mark)


def truncated(number, integer):
    limits = np.iinfo(integer)
    return min(max(int(np.clip(float(number), -1e30, 1e30)), limits.min), limits.max)


@pytest.mark.parametrize("seed", range(120))
def test_a_float_s_comparisons_bound_its_cast(seed):
    random = np.random.default_rng(seed)
    real = random.choice([np.float32, np.float32, np.float64])
    integer = random.choice([np.int32, np.int64, np.int64, np.uint32])
    join = str(random.choice(["and", "and", "and", "and", "or", "another", "else"]))
    low, high = sorted((random.choice(BOUNDS, 2) * random.choice([-1, 1], 2)).tolist())
    first = int(random.integers(2, 4)), low, bool(random.integers(2))
    second = int(random.integers(0, 2 if seed % 5 else 4)), high, bool(random.integers(2))
    edges = np.array([bound + step for bound in (low, high) for step in (-1, -0.5, 0, 0.5, 1)], real)
    near = [np.nextafter(edges, real(-np.inf)), edges, np.nextafter(edges, real(np.inf))]
    # The cast of a NaN has no set value, so one is given only where it must be turned away.
    strays = [np.inf, -np.inf, 1e30, -1e30, -0.0, 0.0 if join == "else" else np.nan]
    x = np.resize(np.concatenate([*near, strays]).astype(real), 256)
    y = random.permutation(np.nan_to_num(x))
    # The first mark is the other side of the choice, and would hide a wrong bound at its own end.
    ends = (low, high) if seed % 2 else (high, low)
    marks = tuple(truncated(bound + step, integer) for bound in ends for step in (0, -1, 1))
    index = np.zeros(256, integer)
    sides = np.zeros((len(marks), 2, 256), bool)
    probe_cast[(1,)](x, y, index, sides, first, second, join, marks)

    tests = ORDERS[first[0]](x, real(low)), ORDERS[second[0]](y if join == "another" else x, real(high))
    passes = (operator.or_ if join == "or" else operator.and_)(*tests) ^ (join == "else")
    expected = np.array([truncated(each, integer) if ok else marks[0] for each, ok in zip(x, passes)], integer)
    np.testing.assert_array_equal(index, expected)
    np.testing.assert_array_equal(sides, [[expected < mark, expected > mark] for mark in marks])


@pytest.mark.parametrize(("low", "decided"), [(0.0, 3), (-0.5, 3), (-1.0, 0)])
def test_a_sampler_s_index_needs_no_tests(low, decided):
    @minitri.jit
    def kernel(x, out, LOW: tl.constexpr):
        at = tl.arange(0, 512)
        place = tl.load(x + at)
        index = tl.where((place >= LOW) & (place < 100.0), place.to(tl.int64), 0)
        index = tl.where(index < 0, index + 100, index)
        tl.store(out + at, index, (index >= 0) & (index < 100))

    x = np.arange(-20, 108, 0.25, np.float32)
    out = np.full(512, -1, np.int64)
    assert applied(kernel[(1,)](x, out, low), "ranges").count("always") == decided
    np.testing.assert_array_equal(out, np.where((x >= low) & (x < 100), x.astype(np.int64) % 100, 0))


@minitri.jit
def edge(
    x, out, start, SHAPE: tl.constexpr, STEP: tl.constexpr, BY: tl.constexpr, WINDOW: tl.constexpr, TYPE: tl.constexpr
):
    at = tl.arange(0, SHAPE[0])[:, None] * SHAPE[1] + tl.arange(0, SHAPE[1])[None, :]
    index = start + at * STEP
    index = (index % BY if BY else index).to(TYPE)
    if WINDOW[2] == 0:
        wanted = index == WINDOW[0]
    elif WINDOW[2] == 1:
        wanted = (index >= WINDOW[0]) & (index <= WINDOW[1])
    else:
        wanted = (WINDOW[1] + 1 > index) & (index > WINDOW[0] - 1)
    size: tl.constexpr = SHAPE[0] * SHAPE[1]
    tl.store(out + at, tl.load(x + (size - 1 - at), wanted, other=-1))


@pytest.mark.parametrize("seed", range(150))
def test_a_window_on_an_index_keeps_every_element_within_it(seed):
    """Each kernel is launched with starts of several divisors, some of which make the index wrap."""
    random = np.random.default_rng(seed)
    shape = [(1, 1024), (16, 32), (128, 2), (1, 64), (4, 96)][random.integers(5)]
    step = int(random.choice([1, 1, 1, -1, 2, 3, 6, 2**22 + 1]))
    by = int(random.choice([0, 0, 8, 12, 28, 128]))
    integer = str(random.choice(["int32", "int32", "int64", "int8"]))
    x = np.arange(shape[0] * shape[1], dtype=np.int32)
    starts = random.choice([0, 16, 32, -64, 4, 6, 7, 2**31 - 32], 3).tolist()
    indices = [(start + x.astype(np.int64) * step).astype(np.int32) for start in starts]
    indices = [(np.fmod(index, by) if by else index).astype(integer) for index in indices]
    limits = np.iinfo(np.int8 if integer == "int8" else np.int32)
    spelling = int(random.integers(3))
    low = int(np.clip(random.choice(indices[0]), limits.min + 1, limits.max - 20))
    high = low + int(random.choice([0, 0, 1, 2, 4, 17])) * (spelling > 0)
    warps = int(random.choice([1, 4]))
    for start, index in zip(starts, indices):
        out = np.zeros_like(x)
        edge[(1,)](x, out, start, shape, step, by, (low, high, spelling), getattr(tl, integer), num_warps=warps)
        np.testing.assert_array_equal(out, np.where((index >= low) & (index <= high), x[::-1], -1))


@pytest.mark.parametrize(("window", "loads"), [((1, 1, 0), 2), ((1, 1, 1), 2), ((125, 126, 2), 4), ((3, 6, 1), 8)])
def test_a_load_whose_mask_is_never_true_is_not_written(window, loads):
    """A thread has two runs of four neighbours."""
    x = np.arange(1024, dtype=np.int32)
    out = np.zeros_like(x)
    compiled = edge[(1,)](x, out, 0, (1, 1024), 1, 128, window, tl.int32, disable="coarsen")
    assert compiled.asm["ptx"].count("ld.global") == loads
    np.testing.assert_array_equal(out, np.where((x % 128 >= window[0]) & (x % 128 <= window[1]), x[::-1], -1))
