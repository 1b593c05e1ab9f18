"""Helpers, constants and the other things that kernels can be passed or can call."""

import collections
import gc
import inspect
import math

import numpy as np
import pytest
from lang.building import assert_same, build, compute, kernel_of

import minitri
import minitri.language as tl

i32, f32 = np.int32, np.float32
Span = collections.namedtuple("Span", "start step")
SIZES = tl.constexpr((2, 4))


@minitri.jit
def affine(x, scale=2, *rest, shift: tl.constexpr = 0):
    for term in rest:
        x += term
    return x * scale + shift


def test_defaults_keywords_and_star_arguments():
    results = compute("f(x), f(x, shift=1), f(scale=3, x=x), f(*(x, 1), x, 5)", x=i32(10), f=affine)
    assert_same(results, i32([20, 21, 30, 25]))


@minitri.jit
def power(x, n: tl.constexpr):
    return x if n == 1 else x * power(x, n - 1)


def test_recursion_that_ends_on_a_constant():
    assert_same(compute("power(x, 5)", x=i32(2), power=power), i32(32))


def test_tuples():
    text = """
        span = Span(x, step=2)
        first, *others = [span.start + k * span.step for k in (1, 2, 3)]
        nested = (first, others) + (7,)
        nested[0], nested[1][-1], nested[-1], len(nested), *[a * b for a, b in zip(others, SIZES)]
    """.rstrip()
    assert_same(compute(text, x=i32(10), Span=Span, SIZES=SIZES), i32([12, 16, 7, 3, 28, 64]))


def test_any_constant_can_be_an_argument():
    @minitri.jit
    def kernel(pointers, span, bias, activation, MODE: tl.constexpr, DTYPE: tl.constexpr):
        i = span.start + span.step * tl.arange(0, 4)
        x = tl.load(pointers[0] + i).to(DTYPE)
        if bias is not None:
            x += tl.load(bias)
        if MODE in ("twice", "double") and MODE.startswith("t"):
            x = activation(x)
        tl.store(pointers[1] + tl.arange(0, 4), x)

    x, out = np.arange(16, dtype=f32) + 0.5, np.zeros(4, f32)
    kernel[(1,)]((x, out), Span(2, 3), None, affine, "twice", tl.int32)
    assert out.tolist() == [4, 10, 16, 22]


def test_kernels_of_the_meta_style():
    @minitri.jit
    def kernel(out, **META):
        BLOCK = META["BLOCK"]
        half = BLOCK // 2
        tl.store(out + tl.arange(0, half), META["VALUE"])

    out = np.zeros(8, i32)
    kernel[lambda meta: (1,)](out, BLOCK=8, VALUE=3)
    assert out.tolist() == [3] * 4 + [0] * 4


@minitri.constexpr_function
def widest(dtype, limit=64):
    return next(bits for bits in (64, 32, 16) if bits <= limit), dtype.primitive_bitwidth


def test_python_runs_on_constants():
    text = """
        size: tl.constexpr = minitri.cdiv(minitri.next_power_of_2(widest(x.dtype, limit=40)[0] - 3), 8)
        tl.static_assert(isinstance(x, tl.tensor) and isinstance(size, int) and hasattr(x, "dtype"), f"size {size:d}")
        kind = tl.core.get_int_dtype(bitwidth=16, signed=getattr(x, "missing", False))
        tl.arange(0, size).to(kind) + tl.standard._log2(size) + int(math.log2(8))
    """.rstrip()
    assert_same(compute(text, x=i32(0), widest=widest, math=math), np.uint16([5, 6, 7, 8]))
    assert widest(tl.float16) == (64, 16)


def test_builtins_written_for_triton():
    def doubled(x, factor, *, _semantic=None):
        wide = x.to(tl.int64, _semantic=_semantic)
        return tl.core.mul(wide, _semantic.to_tensor(factor), _semantic=_semantic), tl.constexpr(factor.value * 2)

    doubled.__triton_builtin__ = True
    results = compute("doubled(x, 3)[0], tl.arange(0, doubled(x, 1)[1])", x=i32(5), doubled=doubled)
    assert_same(results, [np.int64(15), i32([0, 1])])
    assert "_semantic" in inspect.signature(tl.core.view).parameters


def test_the_grid_and_the_hardware():
    body = """
        place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(axis=0)
        sane = tl.extra.cuda.smid() >= 0 and tl.extra.cuda.globaltimer() >= 0 and tl.target_info.is_cuda()
        tl.store(out + place, place + tl.extra.cuda.num_threads() + tl.extra.cuda.num_warps(), mask=sane)
    """
    out = np.zeros(24, i32)
    kernel_of("out", body)[(2, 3, 4)](out, num_warps=2)
    assert out.tolist() == list(range(66, 90))


def test_the_target_is_a_constant():
    body = """
        if tl.target_info.cuda_capability_geq(9):
            tl.extra.cuda.gdc_wait()
            tl.extra.cuda.gdc_launch_dependents()
    """
    kernels = [build(kernel_of("", body), options={"target": target}) for target in ("sm_80", "sm_90a")]
    assert [[op.attrs["pure"] for op in kernel.body.find("asm")] for kernel in kernels] == [[], [False, False]]


def test_an_assertion_that_holds_leaves_its_message_alone():
    kernel = kernel_of("n", "size: fixed = 4\ntl.static_assert(size == 4, f'{n} {missing}')", fixed=tl.constexpr)
    assert [op.name for op in build(kernel, "i32").body.ops] == ["yield"]


def test_a_tuple_of_constants_has_the_type_of_a_constant():
    text = """
        t: tl.constexpr = (1, (2, 3))
        same, other = tl.constexpr_type((1, (2, 3))), tl.constexpr_type((1, (2, 4)))
        t.type == same, same == t.type, t.type == other, (x, (2, 3)).type == same
    """.rstrip()
    assert compute(text, x=np.int32(1)) == [True, True, False, False]


def test_static_print(capsys):
    build(kernel_of("N: tl.constexpr", "tl.static_print('block', tl.zeros((N, 2), tl.float16), N, sep='|')"), N=4)
    assert capsys.readouterr().out == "block|fp16[constexpr[4], constexpr[2]]|4\n"


@pytest.mark.simulator
def test_device_print(capfd):
    kernel_of("n", "tl.device_print('square', tl.arange(0, 2) + n * n)\nprint('done')")[(1,)](7, num_warps=1)
    minitri.synchronize()
    printed = capfd.readouterr().out
    assert all(text in printed for text in ("square: 49", "square: 50", "done"))


@pytest.mark.simulator
def test_device_assert():
    kernel = kernel_of("n", "i = tl.arange(0, 4)\ntl.device_assert(i < n, 'out of bounds', mask=i < 3)")
    kernel[(1,)](2)
    kernel[(1,)](3, debug=True)
    with pytest.raises(Exception, match="out of bounds"):
        kernel[(1,)](2, debug=True)
        minitri.synchronize()


@pytest.mark.simulator
def test_expect_zero_gives_its_operand_and_checks_it_under_debug():
    body = "i = tl.arange(0, 4)\ntl.store(q + i, tl.expect_zero(tl.load(p + i), i >= n))"
    kernel, x, out = kernel_of("p, q, n", body), f32([1, 2, 3, 0]), np.zeros(4, f32)
    for n, debug in ((2, False), (3, True)):
        out[:] = 9
        kernel[(1,)](x, out, n, debug=debug)
        assert_same(out, x)
    with pytest.raises(Exception, match="`expect_zero` found a value that is not zero"):
        kernel[(1,)](x, out, 2, debug=True)
        minitri.synchronize()


def test_the_language_is_refused_outside_a_kernel():
    with pytest.raises(ValueError, match="only inside a @jit function"):
        tl.arange(0, 4)
    with pytest.raises(RuntimeError, match="only from a kernel"):
        tl.cdiv(4, 2)


def test_constexpr_on_the_host():
    size = tl.constexpr(6)
    assert [(size // 4).value, (1 << size).value, [*range(size)][-1], bool(size == 6)] == [1, 64, 5, True]
    assert (str(tl.bfloat16), repr(tl.float8e5), tl.str_to_ty("*kfp16").is_const()) == (
        "bf16", "triton.language.float8e5", True,
    )  # fmt: skip


def test_the_collector_runs_again_if_another_thread_s_build_ends_as_this_one_starts(monkeypatch):
    monkeypatch.setattr(gc, "isenabled", lambda: False)  # as it was a moment ago
    try:
        build(kernel_of("x", "tl.store(x, 1)"), "*i32")
        monkeypatch.undo()
        assert gc.isenabled()
    finally:
        gc.enable()
