"""Every mistake is a `CompilationError` that points into the user's source and names the cause."""

import ast
import pickle
import random

import numpy as np
import pytest
from lang.building import build, compute, define, kernel_of
from lang.test_benchmarks import CASES

import minitri
import minitri.language as tl
from bench import kernels
from minitri.errors import CompilationError, CompileTimeAssertionFailure

PRELUDE = "i = tl.arange(0, 16); x = tl.load(p + i); m = tl.zeros((16, 16), tl.float16)\n"
TILE = "tl.make_block_ptr(p, (n,), (1,), (0,), (16,), (0,))"

# (statements, what the carets are under, words of the cause)
MISTAKES = [
    ("y = x + missing", "missing", "`missing` is not defined"),
    ("tl.cidv(n, 2)", "tl.cidv", "has no attribute `cidv`"),
    ("y = x * PLAIN", "PLAIN", "PLAIN = tl.constexpr"),
    ("y = plain(x)", "plain", "mark it with @jit"),
    ("y = float(n)", "float(n)", "only constants"),
    ("y = n(3)", "n(3)", "cannot be called"),
    ("tl.load(p, maks=True)", "tl.load(p, maks=True)", "maks"),
    ("y = tl.arange(0, n)", "tl.arange(0, n)", "must be a constexpr integer"),
    ("size = 8\ny = tl.zeros([size], tl.int8)", "tl.zeros([size], tl.int8)", "annotated `tl.constexpr`"),
    ("y = tl.arange(100, 0)", "tl.arange(100, 0)", "greater than its start"),
    ("y = tl.zeros((2048, 1024), tl.int8)", "tl.zeros((2048, 1024), tl.int8)", "maximum numel"),
    ("y = x + tl.arange(0, 8)", "x + tl.arange(0, 8)", r"\[16\] and \[8\] are incompatible"),
    ("y = i.to(tl.int8) + 300", "i.to(tl.int8) + 300", "300 is out of range for int8"),
    ("y = i & 0xFFFFFFFF", "i & 0xFFFFFFFF", "out of range for int32"),
    ("y = i.to(tl.uint32) * -1", "i.to(tl.uint32) * -1", "out of range for uint32"),
    ("y = i // i.to(tl.uint32)", "i // i.to(tl.uint32)", "signedness"),
    ("y = x // 2", "x // 2", "needs integers"),
    ("y = x ** 2", "x ** 2", "libdevice.pow"),
    ("y = 2 ** 64", "y = 2 ** 64", "does not fit"),
    ("y = 1 // 0", "1 // 0", "ZeroDivisionError"),
    ("y = p + x", "p + x", "moved by an integer"),
    ("y = p * 2", "p * 2", "a pointer takes only"),
    ("y = n and n", "n and n", "needs booleans"),
    ("y = None * 2", "None * 2", "does not apply to None and the constant 2"),
    ("y = x[i]", "x[i]", "indexed by integers"),
    ("y = (1, 2)[n]", "(1, 2)[n]", "indexed by a constexpr"),
    ("x.shape = 1", "x.shape = 1", "only names and parts of tensors"),
    ("a, b = x", "a, b = x", "cannot be iterated over or unpacked"),
    ("a, b, c = 1, 2", "a, b, c = 1, 2", "2 values into 3 names"),
    ("y = x.to(tl.float16, bitcast=True)", "x.to(tl.float16, bitcast=True)", "another size"),
    ("y = x.to(tl.float8e4b8)", "x.to(tl.float8e4b8)", "not supported on NVIDIA"),
    ("y = x.to('float16')", "x.to('float16')", "expected a dtype"),
    ("y = tl.exp(i)", "tl.exp(i)", "floating-point"),
    ("y = tl.sum(x, 1)", "tl.sum(x, 1)", "axis 1 is out of range"),
    ("y = x.reshape(4, 8)", "x.reshape(4, 8)", "number of elements"),
    ("y = tl.reduce(i, 0, halve)", "tl.reduce(i, 0, halve)", r"must return \(int32\)"),
    ("y = tl.load(n)", "tl.load(n)", "needs a pointer"),
    ("y = tl.load(p, other=0)", "tl.load(p, other=0)", "without a `mask`"),
    ("y = tl.load(p + i, mask=i)", "tl.load(p + i, mask=i)", "must be boolean"),
    ("y = tl.load(p, cache_modifier='.wb')", "tl.load(p, cache_modifier='.wb')", "one of '.ca'"),
    ("tl.store(p, x)", "tl.store(p, x)", "does not fit pointers"),
    ("tl.store(p, None)", "tl.store(p, None)", "not None"),
    ("tl.store(frozen, 1)", "tl.store(frozen, 1)", "const pointer"),
    ("tl.atomic_or(p, 1)", "tl.atomic_or(p, 1)", "does not support fp32"),
    (f"b = {TILE}\ntl.advance(b, (1,))", "tl.advance(b, (1,))", "not being used"),
    (f"b = {TILE}\ntl.load(b, mask=i < 3)", "tl.load(b, mask=i < 3)", "takes `boundary_check`"),
    (f"b = {TILE}\ntl.store(b, m)", "tl.store(b, m)", "the block has the shape"),
    ("y = tl.dot(m, m.to(tl.float32))", "tl.dot(m, m.to(tl.float32))", "same dtype"),
    ("y = tl.dot(m.reshape(32, 8), m)", "tl.dot(m.reshape(32, 8), m)", "reduction dimension"),
    ("y = tl.dot(m, m, m)", "tl.dot(m, m, m)", "accumulator is fp16"),
    ("tl.inline_asm_elementwise('', '=r', [x], tl.int32, True, 1)", "tl.inline_asm", "1 inputs"),
    ("if x > 0:\n    pass", "if x > 0:", "tl.where"),
    ("if n > 0:\n    x = i", "if n > 0:", r"`x` is a run-time int32\[16\] on one path"),
    ("if n > 0:\n    y = 1\nx += y", "y", "only one arm"),
    ("y = x if n > 0 else i", "x if n > 0 else i", "inconsistent types"),
    ("if n > 0:\n    return x\nreturn i", "if n > 0:", "inconsistent return types"),
    ("t = 0.0\nfor _ in range(n):\n    t += x", "for _ in range(n):", "`t` starts as a run-time fp32 but becomes"),
    ("for _ in range(n):\n    y = 1\nx += y", "y", "inside a loop"),
    ("for _ in range(n):\n x += i\n for i in range(n): pass", "for _ in range(n):", "uses it as an index"),
    ("for _ in range(0.5):\n    pass", "for _ in range(0.5):", "must be integers"),
    ("for _ in range(0, n, 0):\n    pass", "for _ in range(0, n, 0):", "must not be zero"),
    ("for _ in tl.static_range(n):\n    pass", "tl.static_range(n)", "constexpr integer"),
    ("for _ in x:\n    pass", "for _ in x:", "cannot be iterated"),
    ("tl.static_assert(n > 0)", "tl.static_assert(n > 0)", "must be a constexpr"),
    ("raise ValueError('no')", "raise ValueError('no')", "has reached"),
    ("y = lambda: 1", "lambda: 1", "unsupported syntax"),
    ("import os", "import os", "unsupported syntax"),
    ("y = halve(x)", "halve(x)", "missing the argument `b`"),
    ("y = forever(x)", "forever(x)", "nest more than 50 deep"),
    ("for _ in tl.static_range(10**12):\n    pass", "for _ in", "can be unrolled"),
    ("y = 9 ** 9 ** 9", "9 ** 9 ** 9", "too large"),
    ("y = (1,) * 10**12", "(1,) * 10**12", "too long"),
]


@minitri.jit
def halve(a, b):
    return (a + b) / 2


@minitri.jit
def forever(x):
    return forever(x)


def refusal(body):
    kernel = kernel_of("p, n, frozen", PRELUDE + body, PLAIN=3, plain=lambda x: x, halve=halve, forever=forever)
    with pytest.raises(CompilationError) as caught:
        build(kernel, "*fp32 i32 *kfp32")
    return caught.value


@pytest.mark.parametrize(("body", "marked", "cause"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_mistakes(body, marked, cause):
    error = refusal(body)
    *_, place = error.location.chain()
    assert place.source_line()[place.column : place.end_column].startswith(marked)
    assert pytest.ExceptionInfo.from_exception(error).match(cause)


def test_the_error_reads_as_a_traceback_and_pickles():
    text = """
        @minitri.jit
        def helper(x):
            tl.static_assert(x.numel > 4, "too small")

        @minitri.jit
        def kernel():
            helper(tl.arange(0, 4))
    """
    kernel = define(text)["kernel"]
    with pytest.raises(CompileTimeAssertionFailure) as caught:
        build(kernel)
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines()[1:] == [
        f'  File "{kernel.file}", line 7, in kernel',
        "    helper(tl.arange(0, 4))",
        "    ^^^^^^^^^^^^^^^^^^^^^^^",
        f'  File "{kernel.file}", line 3, in helper',
        '    tl.static_assert(x.numel > 4, "too small")',
        "    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
        "static assertion failed: too small",
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("for a in tl.static_range(999):\n for b in tl.static_range(999):\n  pass", "too large once unrolled"),
        ("".join(f"if n == {k}:\n    return\n" for k in range(100)), "nest more than 64 deep"),
        ("y = " + "+".join(["x"] * 2000), "nest too deeply"),
    ],
    ids=["unrolling", "branches", "expression"],
)
def test_limits(body, cause):
    assert cause in refusal(body).error_message


def counted_refusal(body):
    """How many times the body reaches `tick()` before it is refused as too large."""
    ticks = []
    names = define(BRANCHING, tick=minitri.constexpr_function(lambda: ticks.append(None)))
    with pytest.raises(CompilationError, match="too large once unrolled"):
        build(kernel_of("x", body, **names), "i32")
    return len(ticks)


BRANCHING = """
    @minitri.jit
    def leaves(x, depth: tl.constexpr):
        tick()
        return x if depth == 0 else leaves(x, depth - 1) + leaves(x + 1, depth - 1)
"""


def test_an_excess_is_refused_long_before_it_is_built():
    assert counted_refusal("for a in tl.static_range(30000):\n tick()\n x = tl.where(x > a, x * x, a)") < 10
    assert counted_refusal("y = [(tick(), x * a + a) for a in range(40000)]") < 10
    assert counted_refusal("leaves(x, 40)") < 4000


def test_what_only_starts_like_an_excess_is_built():
    body = "for a in tl.static_range(20000):\n if a < 50:\n  x = tl.where(x > a, x * x, x) + 0 * x + 1\nx"
    assert compute(body, x=np.int32(0)) == 50


def test_a_long_recursion_is_built_in_full():
    names = define(BRANCHING, tick=minitri.constexpr_function(lambda: None))
    kernel, x = kernel_of("p", "tl.store(p, leaves(tl.load(p), 11))", **names), np.int32([3])
    kernel[(1,)](x)
    assert x[0] == sum(3 + path.bit_count() for path in range(2**11))


def mutate(tree, rng):
    """Put an expression from elsewhere in the function, or an odd one, in the place of another."""
    odd = ["None", "0", "-1", "3", "2.5", "'s'", "()", "True", "tl.float16", "tl.load", "2**40", "tl.arange(0, 2)"]
    nodes = [node for statement in tree.body for node in ast.walk(statement) if isinstance(node, ast.expr)]
    loads = [node for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Store)]
    victim = rng.choice(loads)
    other = rng.choice(odd) if rng.random() < 0.4 else ast.unparse(rng.choice(loads))

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return ast.Name(f"({other})") if node is victim else self.generic_visit(node)

    return ast.unparse(Replace().visit(tree))


@pytest.mark.parametrize("name", CASES)
def test_a_mutant_is_valid_ir_or_a_compilation_error(name):
    original, (signature, constants), rng = getattr(kernels, name), CASES[name], random.Random(name)
    mutant = minitri.jit(original.fn)
    for _ in range(60):
        mutant.src = mutate(ast.parse(original.src).body[0], rng)
        try:
            build(mutant, signature, **constants)
        except CompilationError as error:
            assert error.location.file == kernels.__file__, mutant.src
            assert not error.error_message.startswith(("AttributeError", "KeyError", "AssertionError")), mutant.src


def test_a_missing_name_is_missing_in_the_ordinary_way():
    assert not hasattr(tl, "libdevice") and not hasattr(tl.math, "tanh") and not hasattr(tl.tensor, "unbind")
