"""Common mistakes say what to do, and what they say works."""

import math
import re
import warnings

import numpy as np
import pytest
from lang.building import build, compute, kernel_of

import minitri.language as tl
from minitri.errors import CompilationError
from minitri.lang.python import advice

PRELUDE = "i = tl.arange(0, 16); ps = p + i; x = tl.load(ps); h = x.to(tl.float16)\n"
STORE = r"`tl.store\(pointer \+ i, value\)`"
STORE_THROUGH = r"write no memory.*`tl.store\(pointers\[index\], value\)`"
SIZES = "pass the array's sizes and strides as arguments"


def built(statements):
    return build(kernel_of("p, n", PRELUDE + statements), "*fp32 i32")


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("tl.tanh(x)", r"no attribute `tanh`. Use `tl.extra.libdevice.tanh`"),
        ("tl.math.tanh(x)", r"Use `tl.extra.libdevice.tanh`"),
        ("x.tanh()", r"Use `tl.extra.libdevice.tanh`"),
        ("tl.libdevice.tanh(x)", r"Use `tl.extra.cuda.libdevice`"),
        ("tl.extra.libdevice.sigmoid(x)", r"Use `tl.sigmoid`"),
        ("x.maximum(0)", r"Use `tl.maximum`"),
        ("tl.maximun(x, x)", r"Did you mean `maximum`\?"),
        ("x.reshap(4, 4)", r"Did you mean `reshape`\?"),
        ("x.astype(tl.int8)", r"Write `x.to\(dtype\)`"),
        ("tl.matmul(x, x)", r"Write `tl.dot\(a, b\)`"),
        ("tl.qwertyuiop", r"no attribute `qwertyuiop`$"),
        ("p[0] = 1", STORE),
        ("p[i] = x", STORE),
        ("p[n] += 1", STORE),
        ("y = p[0]", r"`tl.load\(pointer \+ i\)`"),
        ("ps[i < n] = 0", STORE),
        ("p[...] = 1", STORE_THROUGH),
        ("ps[0] = 1", STORE_THROUGH),
        ("ps[:] = x", STORE_THROUGH),
        ("ps[n] = n.to(tl.int64)", STORE_THROUGH),
        ("table = ps.to(tl.pointer_type(p.dtype))\ntable[0] = p", STORE_THROUGH),
        ("y = ps[0] * 2", r"use `tl.load\(pointer\)`"),
        ("y = p.shape[0]", SIZES),
        ("rows, columns = p.shape", SIZES),
        ("tl.arange(0, p.shape)", SIZES),
        ("y = p.stride(0)", SIZES),
        ("y = len(p)", SIZES),
        ("y = x.shape[1]", "the index 1 is out of range for a tuple of length 1$"),
    ],
)
def test_a_mistake_says_what_to_do(statements, words):
    with pytest.raises(CompilationError, match=words):
        built(statements)


def test_pointers_keep_their_shape_and_can_be_replaced_by_pointers():
    text = """
        ps = x_ptr + tl.arange(0, 4)
        tl.static_assert(x_ptr.shape == () and ps.shape == (4,))
        ps[0] = x_ptr + 7
        ps[1] += 4
        ps[2] = (x_ptr.to(tl.int64) + 4).to(ps.dtype)
        tl.load(ps)
    """
    assert compute(text, x=np.arange(8, dtype=np.float32)).tolist() == [7, 5, 1, 3]


@pytest.mark.parametrize("name", advice._HABITS)
def test_what_is_advised_compiles(name):
    assert not hasattr(tl, name) or not hasattr(tl.tensor, name)
    names = "x = y = tl.zeros((16, 16), tl.float32); a = b = x; index = x.to(tl.int32); mask = x > 0; dtype = x.dtype\n"
    names += "low = high = value = count = 2.0; axis: tl.constexpr = 0; shape: tl.constexpr = (16, 16)\n"
    names += "a = b = mask\n" * name.startswith("logical")
    for text in re.findall("`(.*?)`", advice.elsewhere(name)):
        build(kernel_of("", names + text, math=math))


def test_python_is_given_the_advice_too():
    assert not hasattr(tl, "tanh")
    with pytest.raises(AttributeError, match="no attribute 'tanh'. Use `tl.extra.libdevice.tanh`"):
        _ = tl.tanh


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("h * 1e10", r"1e\+10 is too large for tl.float16, which holds up to 65504, and becomes inf.*tl.float32"),
        ("h + 65520", "65520 is too large for tl.float16"),
        ("tl.where(i < n, h, -1e9)", r'write `float\("-inf"\)`'),
        ("tl.store(p, 1e300)", r"too large for tl.float32.*`.to\(tl.float64\)`"),
        ("tl.full((), 3.4e38, tl.bfloat16)", "too large for tl.bfloat16"),
        ("tl.full((), -1000.0, tl.float8e4nv)", "becomes -448"),
        ("tl.full((), 1e30, tl.int32)", "out of range for tl.int32"),
        ("tl.store(p.to(tl.pointer_type(tl.int8)), 300.0)", "out of range for tl.int8"),
    ],
)
def test_a_float_too_large_for_its_type_warns_at_its_line(statement, words):
    with pytest.warns(UserWarning, match=words) as caught:
        built(statement)
    assert [(each.filename[:6], each.lineno) for each in caught] == [("<cell-", 4)]


@pytest.mark.parametrize(
    "statement",
    ["h + 65519", "h + float('-inf')", "h + float('nan')", "x * -3.4028235e38", "c = 1e10; h * c", "tl.exp(h)",
     "tl.full((), 255.9, tl.uint8)", "tl.full((), -1, tl.uint8)", "tl.full((), 5.0, tl.int1)"],
)  # fmt: skip
def test_a_float_that_fits_does_not_warn(statement):
    with warnings.catch_warnings(record=True, action="always") as caught:
        built(statement)
    assert caught == []


def test_an_unrolled_loop_warns_once_and_gives_tritons_result():
    with warnings.catch_warnings(record=True, action="default") as caught:
        built("for _ in tl.static_range(4):\n    h = h * 1e10")
    assert len(caught) == 1
    with pytest.warns(UserWarning):
        assert compute("h * -1e10", h=np.ones(1, np.float16)) == -np.inf
