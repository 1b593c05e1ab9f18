"""What stays a constant when it is returned or declared, and what `:=` binds."""

import numpy as np
import pytest
from lang.building import assert_same, compute, kernel_of, sample

import minitri
import minitri.language as tl
from minitri.errors import CompilationError

i32, f16, f32 = np.int32, np.float16, np.float32


@minitri.jit
def four():
    return 4


@minitri.jit
def early_or_late(n, early, late):
    if n > 0:
        return early, n
    return late, -n


@minitri.jit
def from_a_loop(n, inside, after):
    for i in range(n):
        if i == 3:
            return inside
    return after


HELPERS = {"four": four, "early_or_late": early_or_late, "from_a_loop": from_a_loop}


def test_a_constant_that_every_return_gives_stays_constant():
    text = """
    size: tl.constexpr = early_or_late(n, 2, 2)[0] * from_a_loop(n, 4, 4)
    tl.arange(0, four()), tl.arange(0, size), tl.arange(0, tl.cdiv(7, 4)), h * four(), -7 // four()
    """
    expected = [*(np.arange(size, dtype=i32) for size in (4, 8, 2)), f16(6), i32(-2)]
    assert_same(compute(text, n=i32(5), h=f16(1.5), **HELPERS), expected)


@pytest.mark.parametrize(("n", "number", "zero"), [(5, 1, 0.0), (-5, 2, -0.0)])
def test_constants_that_differ_become_a_tensor(n, number, zero):
    text = "early_or_late(n, 1, 2)[0], from_a_loop(n, 1, 2), early_or_late(n, 0.0, -0.0)[0].to(tl.int32, bitcast=True)"
    assert_same(compute(text, n=i32(n), **HELPERS), [i32(number), i32(number), f32(zero).view(i32)])
    with pytest.raises(CompilationError, match="must be a constexpr integer, not a run-time int32"):
        compute("tl.arange(0, early_or_late(n, 1, 2)[0])", n=i32(n), **HELPERS)


def test_a_returned_constant_still_serves_as_a_tensor():
    text = """
    total = four()
    for i in range(four()):
        total += i
    typed = total, four().to(tl.float16), tl.zeros((2,), four().dtype), tl.zeros_like(four()), tl.sum(four())
    *typed, tl.expand_dims(four(), 0), four().broadcast_to(2), tl.where(four() > 3, four(), 0), tl.join(four(), four())
    """
    expected = [i32(10), f16(4), i32([0, 0]), i32(0), i32(4), i32([4]), i32([4, 4]), i32(4), i32([4, 4])]
    assert_same(compute(text, **HELPERS), expected)


@pytest.mark.parametrize(("wide", "size"), [(True, 8), (False, 2)])
def test_a_constexpr_declared_before_it_is_assigned(wide, size):
    text = f"""
    size: tl.constexpr
    first: tl.constexpr
    both: tl.constexpr
    if {wide}:
        size = 8
    else:
        size = 2
    first, plain = 2, 2.5
    if n > 0:
        both = 4
    else:
        both = 4
    tl.arange(0, size), tl.arange(0, first), tl.arange(0, both), h * plain
    """
    expected = [*(np.arange(each, dtype=i32) for each in (size, 2, 4)), f32(5)]
    assert_same(compute(text, n=i32(1), h=f16(2)), expected)


def test_a_declaration_serves_one_assignment():
    assert_same(compute("c: tl.constexpr\nc = 2.5\nweak = h * c\nc = 2.5\nweak, h * c", h=f16(2)), [f16(5), f32(5)])


def test_the_walrus_binds_as_assignment_does():
    x = sample(8, f16)
    text = """
    k: tl.constexpr
    squares = [(last := x + i) * last for i in (1, 2)]
    (y := x + 1) * y, x * (c := 2.5), tl.arange(0, (k := 4)) + k, squares[0], last
    """
    assert_same(compute(text, x=x), [(x + 1) ** 2, f32(x) * 2.5, i32([4, 5, 6, 7]), (x + 1) ** 2, x + 2])


@pytest.mark.parametrize("n", [0, 1, 6, 27])
def test_the_walrus_in_loops_and_branches(n):
    text = """
    total, steps, left, seen = 0, 0, n, -1
    for i in range(n):
        if (total := total + i) > 10:
            steps += 1
    while (left := left - 2) > 0:
        if left % 3 == 0:
            continue
        steps += left
    picked = (seen := n * 2) if n > 3 else 7
    total, steps, left, seen, picked
    """
    python = {"n": n}
    *statements, last = (line[4:] for line in text.strip("\n").rstrip().split("\n"))
    exec("\n".join(statements), python)
    assert_same(compute(text, n=i32(n)), list(map(i32, eval(last, python))))


def test_a_loop_waits_on_a_load_that_its_test_assigns():
    body = """
        if tl.program_id(0) == 1:
            tl.atomic_xchg(p, 7)
        else:
            seen = 0
            while (seen := tl.load(p)) == 0:
                pass
            tl.store(p + 1, seen)
    """
    memory = i32([0, 0])
    kernel_of("p", body)[(2,)](memory)
    assert memory.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = (y := n) if n > 0 else n\ny", "only one arm of a run-time `if` assigns it"),
        ("while tl.condition((n := n - 1) > 0):\n    pass\nn", "must be the whole test"),
        ("k: tl.constexpr\nk", "`k` is not defined"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(text, n=i32(1))


def test_a_constexpr_that_is_changed_in_place_compiles_again():
    number = tl.constexpr(42)

    @minitri.jit
    def kernel(p):
        tl.store(p, number)

    out = i32([0, 0])
    kernel[(1,)](out)
    number.value = 43
    kernel[(1,)](out[1:])
    assert out.tolist() == [42, 43]
