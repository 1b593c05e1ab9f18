"""Branches, loops and early exits. Python itself, running the same text, gives the expected answers."""

import random
import textwrap

import numpy as np
import pytest
from lang.building import assert_same, build, compute, count, define, kernel_of, sample

import minitri
import minitri.language as tl

PROGRAMS = {
    "elif": """
        if n < 2:
            r = 10
        elif n == 3 or n == 5:
            r = n * 2
        else:
            r = 1 if n > 6 and not n == 9 else -1
        return r
    """,
    "early returns": """
        if n == 0:
            return 7
        if n > 3:
            if n % 2 == 0:
                return n
            n += 100
        return -n
    """,
    "nested loops": """
        total = 0
        for i in range(n):
            for j in range(n, i, -2):
                total += i * j
        return total
    """,
    "swapping": """
        a, b = 0, 1
        while n > 0:
            a, b = b, a + b
            n -= 1
        return a
    """,
    "the index outlives its loop": """
        i = -1
        for i in range(2, n, 3):
            pass
        return i
    """,
    "break and continue": """
        total = 0
        for i in range(20, 0, -1):
            if i % 3 == 0:
                continue
            total += i
            if i < n:
                break
            total += 1000
        return total
    """,
    "break leaves only the inner loop": """
        total = 0
        for i in range(n):
            j = 0
            while True:
                j += 1
                if j * j > i:
                    break
            total += j
        return total
    """,
    "return from two loops": """
        for i in range(2, n):
            for j in range(i, n):
                if i * j == n:
                    return 100 * i + j
        return -1
    """,
    "a body that always returns": """
        left = n
        while left > 3:
            left -= 1
            if left % 2 == 0:
                return left
            return -left
        return left + 50
    """,
    "exits from an unrolled loop": """
        total = 0
        for i in tl.static_range(6):
            if i == n:
                continue
            if i == n - 3:
                break
            if i + n == 14:
                return -5
            total += i
        return total
    """,
    "an unrolled index that is used again": """
        k, total = n, 0
        for i in range(n):
            total += k
            for k in tl.static_range(3):
                total += k
        return total + k
    """,
    "a carried tuple": """
        pair = (n, (1, 2))
        for i in tl.range(0, n, num_stages=2, loop_unroll_factor=2):
            pair = (pair[0] + pair[1][0], (pair[1][1], i))
        return pair[0]
    """,
}


class PythonLanguage:
    static_range = range

    @staticmethod
    def range(*bounds, **hints):
        return range(*bounds)


@minitri.jit
def for_each_program(out, function: tl.constexpr):
    tl.store(out + tl.program_id(0), function(tl.program_id(0)))


def check(body):
    text = "def function(n):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    out, plain = np.zeros(12, np.int32), define(text, tl=PythonLanguage)["function"]
    for_each_program[(12,)](out, minitri.jit(define(text)["function"]), num_warps=1)
    assert out.tolist() == [plain(n) for n in range(12)], text


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_python_runs_it(name):
    check(PROGRAMS[name])


def random_block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        a, b = rng.sample("abn", 2)
        test = f"({a} + {rng.randint(0, 5)}) % {rng.randint(2, 4)} == 0"
        kind = rng.choice(["assign", "exit", *(["if", "if", "for", "while", "unroll"] if depth else [])])
        if kind == "assign":
            lines.append(f"{a} = ({a} * 3 + {b} + 1) % 101")
        elif kind == "exit":
            lines += [f"if {test}:", "    " + rng.choice([f"return {a} + 200", *["break", "continue"] * 2 * in_loop])]
        else:
            header = {
                "if": [f"if {test}:"],
                "for": [f"for i{depth} in range({a} % 4):", f"    {b} += i{depth}"],
                "while": [f"w{depth} = {a} % 4", f"while w{depth} > 0:", f"    w{depth} -= 1"],
                "unroll": [f"for u{depth} in tl.static_range(2):", f"    {b} += u{depth}"],
            }[kind]
            lines += header + ["    " + line for line in random_block(rng, depth - 1, in_loop or kind != "if")]
            if kind == "if" and rng.random() < 0.5:
                lines += ["else:"] + ["    " + line for line in random_block(rng, depth - 1, in_loop)]
    return lines + [rng.choice(["return b + 400", *["break", "continue"] * in_loop])] * (rng.random() < 0.15)


@pytest.mark.parametrize("seed", range(25))
def test_random_nests_of_loops_and_exits(seed):
    check("\n".join(["a, b = n + 1, 2", *random_block(random.Random(seed), 3, False), "return a + 101 * b"]))


def test_an_early_return_needs_no_flag():
    body = """
        if FLAG:
            if n > 4:
                return
        n = n.to(tl.float32)
        tl.store(p, n)
    """
    (branch,) = build(kernel_of("p, n, FLAG: tl.constexpr", body), "*fp32 i32", FLAG=True).body.find("if")
    assert not branch.results
    assert [bool(region.find("store")) for region in branch.regions] == [False, True]


def test_blocks_pass_through_exits():
    text = """
        total = tl.zeros_like(x)
        for i in range(10):
            total += x
            if tl.max(total) > 100:
                break
        total
    """.rstrip()
    x = sample((4, 64), high=40)
    assert_same(compute(text, x=x), 3 * x)


def test_the_test_of_a_while_does_not_run_after_a_break():
    body = "while tl.condition(tl.atomic_add(p, 1) < 10, disable_licm=True):\n    if n > 0:\n        break"
    counter = np.zeros(1, np.int32)
    kernel_of("p, n", body)[(1,)](counter, 5)
    assert counter[0] == 1


def test_the_index_has_the_promoted_type():
    text = """
        wide, down = tl.zeros((), tl.int64), tl.zeros((), tl.uint32)
        for i in range(n, n + 3):
            wide = i
        for i in range(u, 0, -2):
            down = down * 10 + i
        wide, down
    """.rstrip()
    assert_same(compute(text, n=np.int64(2**40), u=np.uint32(5)), [np.int64(2**40 + 2), np.uint32(531)])


def test_an_argument_that_is_1_can_still_change():
    body = """
        for _ in range(3):
            n *= 2
        if tl.program_id(0) == 0:
            m += 1
        tl.store(p, n + m + k.to(tl.int64))
    """
    out = np.zeros(1, np.int32)
    kernel_of("p, n, m, k", body)[(1,)](out, 1, 1, 1)
    assert out[0] == 11


def test_an_untaken_branch_is_never_looked_at():
    body = """
        for i in range(n):
            if BROKEN:
                import os
                tl.cidv(undefined)
                break
                raise ValueError
            tl.store(p + i, 1 if not BROKEN or missing else {})
    """
    kernel = build(kernel_of("p, n, BROKEN: tl.constexpr", body), "*i32 i32", BROKEN=False)
    assert (count(kernel, "for"), count(kernel, "while", "if")) == (1, 0)


def test_range_hints():
    keywords = "num_stages=4, loop_unroll_factor=2, warp_specialize=True, disable_licm=True, flatten=False"
    (loop,) = build(kernel_of("n", f"for _ in tl.range(n, {keywords}):\n    pass"), "i32").body.find("for")
    assert loop.attrs == {"num_stages": 4, "unroll": 2, "warp_specialize": True, "disable_licm": True}


def test_and_on_blocks_warns():
    with pytest.warns(UserWarning, match="write `&` and `|`"):
        assert_same(compute("x > 0 and x < 2", x=np.int32([0, 1, 2, 3])), [False, True, False, False])
