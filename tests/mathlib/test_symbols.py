"""`extern_elementwise`: libdevice's functions by their `__nv_` symbols."""

import ast
import importlib.util
import pathlib

import numpy as np
import pytest
from lang.building import assert_same, compute

import minitri.language as tl
from minitri.errors import CompilationError
from minitri.lang.library import symbols
from minitri.language.extra.cuda import libdevice

X = np.float32([0.5, -1.5, 2.5, 7.25])
N = np.int32([-7, 2**30, 5, -(2**31)])


def call(symbol, result, *arrays):
    """As libraries declare such functions."""

    @tl.core.extern
    def function(*operands, _semantic=None):
        table = {tuple(each.dtype for each in operands): (symbol, tl.core.dtype(result))}
        return tl.core.extern_elementwise("", "", list(operands), table, is_pure=True, _semantic=_semantic)

    names = dict(zip("abc", arrays, strict=False))
    return compute(f"function({', '.join(names)})", function=function, **names)


@pytest.mark.parametrize(
    ("symbol", "result", "arrays", "expected"),
    [
        ("__nv_rintf", "fp32", [X], np.rint(X)),
        ("__nv_fmod", "fp64", [np.float64(X), np.float64(2)], np.fmod(np.float64(X), 2)),
        ("__nv_fdiv_rn", "fp32", [X, X[:, None]], X / X[:, None]),
        ("__nv_fmaxf", "fp32", [X, np.float32(np.nan)], X),
        ("__nv_fabsf", "fp32", [X], abs(X)),
        ("__nv_isinff", "int32", [np.float32([np.inf, 1])], np.int32([1, 0])),
        ("__nv_float2int_rd", "int32", [X], np.int32(np.floor(X))),
        ("__nv_mulhi", "int32", [N, np.int32(6)], np.int32(np.int64(N) * 6 >> 32)),
        ("__nv_umulhi", "int32", [N, np.int32(6)], np.int32(np.int64(np.uint32(N)) * 6 >> 32)),
        ("__nv_umin", "int32", [N, np.int32(6)], np.int32([6, 6, 5, 6])),
        ("__nv_popcll", "int32", [np.int64(N)], np.int32([62, 1, 2, 33])),
    ],
)
def test_results(symbol, result, arrays, expected):
    assert_same(call(symbol, result, *arrays), expected)


@pytest.mark.parametrize("symbol", ["__nv_sincosf", "tanh", "llvm.nvvm.tanh"])
def test_other_symbols_are_refused(symbol):
    with pytest.raises(CompilationError, match=f"`{symbol}` is not among"):
        call(symbol, "fp32", X)


def test_each_symbol_leads_to_the_function_that_triton_has_for_it():
    pytest.importorskip("triton")
    file = pathlib.Path(importlib.util.find_spec("triton.language.extra.cuda.libdevice").origin)
    pairs = [
        (function.name, node.value.removeprefix("__nv_"))
        for function in ast.parse(file.read_text()).body
        for node in ast.walk(function)
        if isinstance(node, ast.Constant) and str(node.value).startswith("__nv_")
    ]
    assert len(pairs) > 300
    assert [pair for pair in pairs if symbols._find(pair[1]) is not getattr(libdevice, pair[0], None)] == []
