"""Where Triton is installed: whatever its front end accepts, minitri's accepts, with 3.9's type and shape."""

import inspect
import itertools
import warnings

import pytest
from lang.building import build, kernel_of

import minitri
import minitri.language as tl
from minitri.errors import CompilationError

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(triton is minitri, reason="needs the real Triton")

TYPES = ["i1", "i8", "u8", "i16", "i32", "u32", "i64", "u64", "fp8e5", "fp16", "bf16", "fp32", "fp64"]
OF_TWO = ["x + y", "x / y", "x // y", "x % y", "x >> y", "x < y", "tl.maximum(x, y)", "tl.where(x == x, x, y)"]
OF_ONE = """
    x + 1; 2.5 * x; x * 1e-50; x - True; x + 300; x & 0xFFFFFFFF; 7 / x; x % 2; x // 3; 1 << x; 64 >> x; -x; ~x
    x > 0.5; tl.minimum(x, 0); tl.maximum(x, 0.5); min(x, 1); tl.clamp(x, -1, 1); tl.where(x == x, x, 0)
    tl.where(x == x, 1, 2.0); tl.abs(x); tl.fma(x, x, 1.0); tl.fdiv(x, x); tl.umulhi(x, x); tl.cdiv(x, 4)
    tl.sigmoid(x); tl.softmax(x); x.exp(); tl.sum(x); tl.max(x, 0); tl.min(x, 1, return_indices=True)
    tl.argmax(x, 1, keep_dims=True); tl.cumsum(x, 1); tl.cumprod(x); tl.xor_sum(x, 0); tl.reduce_or(x, 1)
    tl.flip(x, 0); tl.interleave(x, x); tl.topk(x.reshape(512, 2), 1); tl.dot(x, x)
    tl.dot(x, x, out_dtype=tl.float16); tl.histogram(x.ravel(), 8); tl.atomic_add(p, 1); tl.atomic_max(p, 1)
    tl.load(tl.make_block_ptr(p, (8,), (1,), (0,), (4,), (0,))); tl.full((2,), 1, x.dtype); tl.rand(3, x, 1)
"""
IS_CURRENT = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)
# An older Triton gives these another type for some operands, so it can only say that they must be accepted.
REVISED = """
    x / y; x % y; 7 / x; x % 2; tl.maximum(x, y); tl.minimum(x, 0); tl.maximum(x, 0.5); min(x, 1); tl.clamp(x, -1, 1)
    tl.fma(x, x, 1.0); tl.fdiv(x, x); tl.min(x, 1, return_indices=True); tl.cumsum(x, 1); tl.cumprod(x)
"""
# Triton 3.9's front end rounds the float to fp8, and its back end then fails. minitri keeps the float.
OF_FP8_AND_A_FLOAT = "tl.maximum(x, 0.5)", "tl.fma(x, x, 1.0)"


def listed(text):
    return [each.strip() for each in text.strip().replace("\n", ";").split(";")]


def spelled(value):
    """A tensor's type and shape, or those of several, in either language."""
    if type(value).__name__ == "tensor":
        return str(value.dtype), [int(extent) for extent in value.shape]
    return [spelled(each) for each in value]


def traced(package, expression, run):
    """What the expression gives in one of the two languages, or None if that refuses it."""
    seen = []

    def note(value, _semantic=None):
        seen.append(spelled(value))

    note.__triton_builtin__ = True
    body = f"at = tl.zeros((32, 32), tl.int32)\nx, y = tl.load(p + at), tl.load(q + at)\nnote({expression})"
    kernel = kernel_of("p, q", body, minitri=package, tl=package.language, note=note)

    def result(first, second):
        try:
            run(kernel, f"*{first}", f"*{second}")
        except (CompilationError, triton.CompilationError, RuntimeError):  # the last is from Triton's verifier
            return None
        return seen.pop()

    return result


@pytest.fixture(scope="module")
def run_triton():
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    backend, context = triton.compiler.make_backend(target), triton._C.libtriton.ir.context()
    options = backend.parse_options({"sanitize_overflow": False})
    triton._C.libtriton.ir.load_dialects(context)
    backend.load_dialects(context)

    def run(kernel, p, q):
        source = triton.compiler.ASTSource(kernel, {"p": p, "q": q})
        with warnings.catch_warnings(action="ignore"):
            source.make_ir(
                target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
            )

    return run


@pytest.mark.parametrize("expression", OF_TWO + listed(OF_ONE))
def test_result_types(expression, run_triton):
    if IS_CURRENT and "make_block_ptr" in expression:
        pytest.skip("this Triton has no block pointers")
    theirs = traced(triton, expression, run_triton)
    ours = traced(minitri, expression, lambda kernel, p, q: build(kernel, f"{p} {q}"))
    pairs = itertools.product(TYPES, TYPES) if expression in OF_TWO else zip(TYPES, TYPES)
    expected = {pair: result for pair in pairs if (result := theirs(*pair))}
    assert expected
    if expression in OF_FP8_AND_A_FLOAT:
        expected["fp8e5", "fp8e5"] = "fp32", [32, 32]
    if IS_CURRENT or expression not in listed(REVISED):
        assert {pair: ours(*pair) for pair in expected} == expected
    else:
        assert [pair for pair in expected if ours(*pair) is None] == []


def parameters(function, positional=True):
    found = inspect.signature(getattr(function, "fn", function)).parameters.values()
    return [each.name for each in found if each.name[0] != "_" and not (positional and each.kind is each.KEYWORD_ONLY)]


def test_every_name_is_there_with_triton_s_parameters():
    assert {name for name in triton.language.__all__ if not hasattr(tl, name)} == set()
    for name in triton.language.__all__:
        theirs = getattr(triton.language, name)
        if inspect.isfunction(theirs) or hasattr(theirs, "fn") or name in ("range", "static_range", "condition"):
            assert parameters(getattr(tl, name))[: len(parameters(theirs))] == parameters(theirs), name
            assert {*parameters(theirs, False)} <= {*parameters(getattr(tl, name), False)}, name


def test_every_method_is_there():
    for kind in ("tensor", "dtype", "tensor_descriptor"):
        names = {name for name in dir(getattr(triton.language, kind)) if not name.startswith("_")}
        of_the_compiler = {"mangle", "to_ir", "cache_key_part"}
        assert {name for name in names - of_the_compiler if not hasattr(getattr(tl, kind), name)} == set()
