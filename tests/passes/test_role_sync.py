"""Kernels with an op that a producer can neither do nor pass. It waits, and the loop is still specialised."""

import numpy as np
import pytest
from fuzz.drift import lagging
from support.arrays import has, is_hopper
from support.remarks import applied, declined

import minitri
import minitri.language as tl
from minitri.target import Feature

SIDE, DEPTH = 64, 192


@pytest.fixture(params=[0, 0b1111, 0b1111_0000], ids=["even", "slow consumers", "slow producer"], autouse=True)
def _drift(request):
    with lagging(request.param):
        yield


def operands(tiles, seed=0):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((tiles, SIDE, DEPTH), (DEPTH, SIDE)))
    return a, b, a.astype(np.float32) @ b.astype(np.float32)


def assert_meets(compiled, op):
    if has(Feature.ROLES):
        assert f"the producer waits for this `{op}`" in applied(compiled, "specialize")
        assert not declined(compiled, "specialize").count("not given to a producer")
    elif has(Feature.CP_ASYNC) or "wait for each other" not in declined(compiled, "pipeline"):
        assert "pipelined" in applied(compiled, "pipeline")


@minitri.jit
def square(width=64):
    return tl.arange(0, 64)[:, None] * width + tl.arange(0, 64)[None, :]


@minitri.jit
def product(a, b, depth):
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        acc += tl.dot(tl.load(a + k + square(192)), tl.load(b + k * 64 + square()))
    return acc


@minitri.jit
def from_a_counter(a, b, out, counter, tiles):
    tile = tl.atomic_add(counter, 1)
    while tile < tiles:
        tl.store(out + tile * 4096 + square(), product(a + tile * 64 * 192, b, 192))
        tile = tl.atomic_add(counter, 1)


@pytest.mark.parametrize("tiles", [0, 5])
def test_tiles_handed_out_by_a_counter(tiles):
    a, b, expected = operands(5)
    out, counter = np.zeros_like(expected), np.zeros(1, np.int32)
    assert_meets(from_a_counter[(2,)](a, b, out, counter, tiles), "atomic")
    np.testing.assert_array_equal(out, expected * (tiles > 0))
    assert counter[0] == tiles + 2


@minitri.jit
def drawn_in_the_test(a, b, out, counter, tiles):
    """The loop's test itself has a section, and so goes round the ring at which the roles meet."""
    tile = 0
    while tl.atomic_add(counter, 1) < tiles:
        tl.store(out + tile * 4096 + square(), product(a + tile * 64 * 192, b, 192))
        tile += 1


@pytest.mark.parametrize("tiles", [0, 3])
def test_an_atomic_in_a_loops_test(tiles):
    a, b, expected = operands(3)
    out, counter = np.zeros_like(expected), np.zeros(1, np.int32)
    assert_meets(drawn_in_the_test[(1,)](a, b, out, counter, tiles), "atomic")
    np.testing.assert_array_equal(out, expected * (tiles > 0))
    assert counter[0] == tiles + 1


def test_the_summary_says_where_the_producer_waits():
    a, b, out = operands(1)
    explained = from_a_counter.explain(a, b, out, np.zeros(1, np.int32), 2, grid=(1,), arch="sm_90a")
    assert "the producer waits for this `atomic`" in " ".join(str(explained).split())


@minitri.jit
def by_a_search(a, b, out, ends, depths, KIND: tl.constexpr, GROUPS: tl.constexpr):
    tile = tl.program_id(0)
    passed = tl.load(ends + tl.arange(0, GROUPS)) <= tile
    if KIND == tl.int1:
        group = tl.where(tl.reduce(passed, 0, either), 1, 0)
    else:
        group = tl.sum(passed.to(KIND)).to(KIND).to(tl.int32)
    acc = product(a + group * 64 * 192, b, tl.load(depths + group))
    tl.store(out + tile * 4096 + square(), acc)


@minitri.jit
def either(a, b):
    return a | b


@pytest.mark.parametrize("kind", [tl.int1, tl.int8, tl.float16, tl.int32, tl.int64], ids=str)
@pytest.mark.parametrize("groups", [512, 1024])
def test_a_matrix_found_by_a_reduction(kind, groups):
    a, b, _ = operands(3)
    ends, depths = np.array([1, 3] + [9] * (groups - 2), np.int32), np.array([192, 0, 64], np.int32)
    out = np.ones((4, SIDE, SIDE), np.float32)
    compiled = by_a_search[(4,)](a, b, out, ends, depths, kind, groups)
    if groups > 512:
        assert_meets(compiled, "reduce")
    elif is_hopper():
        assert applied(compiled, "specialize").count("with TMA") == 2 and "waits" not in applied(compiled, "specialize")
    for tile, group in enumerate([0, 1, 1, 1 if kind == tl.int1 else 2]):
        np.testing.assert_array_equal(out[tile], a[group, :, : depths[group]].astype(np.float32) @ b[: depths[group]])


@minitri.jit
def chain(matrices, b, links, pitch):
    """Each product is the next one's operand."""
    for link in range(links):
        acc = product(matrices + link * pitch, b, 128)
        for part in tl.static_range(2):
            tl.store(matrices + (link + 1) * pitch + part * 64 + square(192), (acc + part) % 3)


@pytest.mark.parametrize("disable", [(), ("tma",)], ids=["tma", "cp.async"])
def test_a_loop_that_loads_what_the_last_one_stored(disable):
    matrices, b, _ = operands(4)
    expected = matrices.astype(np.float32)
    for link in range(3):
        acc = expected[link, :, :128] @ b[:128]
        expected[link + 1, :, :128] = np.fmod(np.hstack([acc, acc + 1]), 3)
    compiled = chain[(1,)](matrices, b, 3, SIDE * DEPTH, disable=disable)
    assert_meets(compiled, "store")
    np.testing.assert_array_equal(matrices, expected)
    if is_hopper():
        assert compiled.asm["ttgir"].count("by='thread'") == 4  # both stores share one section: each role arrives twice
        assert ("fence.proxy.async.global" in compiled.asm["ptx"]) == (not disable)


@minitri.jit
def in_place(a, b):
    acc = product(a, b, 192)
    tl.store(a + square(192), acc % 3)


def test_an_operand_may_be_overwritten_once_its_copies_are_awaited():
    a, b, expected = operands(1)
    in_place[(1,)](a, b, disable=["tma"])
    np.testing.assert_array_equal(a[:, :, :SIDE], np.fmod(expected, 3))


@minitri.jit
def through_tables(lefts, b, outs, groups):
    for group in range(groups):
        a = tl.multiple_of(tl.load(lefts + group).to(tl.pointer_type(tl.float16)), 16)
        out = tl.load(outs + group).to(tl.pointer_type(tl.float32))
        tl.store(out + square(), product(a, b, 192))


def test_matrices_reached_through_tables_of_pointers():
    a, b, expected = operands(3)
    lefts, outs = [minitri.to_device(each) for each in a], [minitri.zeros((SIDE, SIDE), np.float32) for _ in a]
    tables = [np.array([each.data_ptr() for each in arrays], np.int64) for arrays in (lefts, outs)]
    assert_meets(through_tables[(1,)](tables[0], b, tables[1], 3), "store")
    np.testing.assert_array_equal([out.numpy() for out in outs], expected)


@minitri.jit
def after_a_flag(a, b, out, flag):
    """The first program makes the operand that the second multiplies."""
    if tl.program_id(0) == 0:
        for k in range(0, 192, 64):
            tl.store(a + k + square(192), tl.load(a + 64 * 192 + k + square(192)))
        tl.atomic_xchg(flag, 1)
    while tl.atomic_add(flag, 0) == 0:
        pass
    tl.store(out + tl.program_id(0) * 4096 + square(), product(a, b, 192))


def test_an_operand_that_another_program_makes():
    a, b, expected = operands(2)
    out = np.zeros_like(expected)
    compiled = after_a_flag[(2,)](a, b, out, np.zeros(1, np.int32), num_stages=4)
    if has(Feature.TCGEN05):  # the dot keeps to mma.sync, which has no producer on this target
        assert "one might wait for tensor memory" in declined(compiled, "dots")
        assert "pipelined" in applied(compiled, "pipeline")
    else:
        assert_meets(compiled, "while")
    np.testing.assert_array_equal(out, expected[[1, 1]])


def test_programs_that_wait_for_each_other_keep_their_number_on_a_multiprocessor():
    a, b, expected = operands(2)
    out = np.zeros_like(expected)
    compiled = after_a_flag[(2,)](a, b, out, np.zeros(1, np.int32), num_stages=2)
    np.testing.assert_array_equal(out, expected[[1, 1]])
    assert compiled.metadata.threads == 128 and compiled.metadata.shared < 227 * 1024 // 6


@minitri.jit
def dependent(a, b, out):
    if tl.target_info.cuda_capability_geq(9, 0):
        tl.extra.cuda.gdc_wait()
    tl.store(out + square(), product(a, b, 192))


def test_a_dependent_launch():
    a, b, expected = operands(1)
    out = np.zeros_like(expected)
    assert_meets(dependent[(1,)](a, b, out), "asm")
    np.testing.assert_array_equal(out, expected)


@minitri.jit
def scatter_products(a, b, out, flag, depth, TWIST: tl.constexpr):
    for k in range(0, depth, 64):
        left, right = tl.load(a + tl.program_id(0) * 64 * 192 + k + square(192)), tl.load(b + k * 64 + square())
        if TWIST == "release":
            tl.atomic_add(flag, 1)
        if TWIST == "release by a block":
            tl.atomic_add(flag + tl.arange(0, 1), 1)
        tl.atomic_add(out + square(), tl.dot(left, right))
        if TWIST == "count":
            tl.atomic_add(flag, 1)
        if TWIST == "ticket":
            tl.store(flag + 1 + tl.atomic_add(flag, 1), 1)


@pytest.mark.parametrize("twist", ["", "count", "release", "release by a block", "ticket"])
def test_loads_pass_atomics_only_where_no_program_could_tell(twist):
    a, b, expected = operands(2)
    out, flag = np.zeros((SIDE, SIDE), np.float32), np.zeros(8, np.int32)
    compiled = scatter_products[(2,)](a, b, out, flag, DEPTH, twist)
    np.testing.assert_array_equal(out, expected.sum(0))
    assert flag.sum() == {"": 0, "ticket": 12}.get(twist, 6)
    is_specialised = has(Feature.ROLES) and twist in ("", "count")
    assert bool(applied(compiled, "specialize")) == is_specialised
    # These copies are awaited at the top of the iteration, and so before the release.
    assert bool(applied(compiled, "pipeline")) == (not is_specialised and twist != "ticket")
