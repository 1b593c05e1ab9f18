"""Libraries of external functions for the tests, and kernels that call them."""

import numpy as np
from support.kernels import ROOT

import minitri
import minitri.language as tl

NVCC_PTX = ROOT / "tests" / "external" / "library.ptx"
HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"


def adding(name, amount, linkage=".visible"):
    """The PTX of a function that adds to an int32."""
    return f"""{linkage} .func (.param .b32 result) {name}(.param .b32 x)
{{
    .reg .b32 %r<2>;
    ld.param.b32 %r0, [x];
    add.s32 %r1, %r0, {amount};
    st.param.b32 [result], %r1;
    ret;
}}
"""


def forwarding(name, callee):
    return f""".visible .func (.param .b32 result) {name}(.param .b32 x)
{{
    .reg .b32 %r<2>;
    .param .b32 given;
    .param .b32 taken;
    ld.param.b32 %r0, [x];
    st.param.b32 [given], %r0;
    call (taken), {callee}, (given);
    ld.param.b32 %r1, [taken];
    st.param.b32 [result], %r1;
    ret;
}}
"""


def importing(name):
    return f".extern .func (.param .b32 result) {name}(.param .b32 x);\n"


def write(folder, *functions, name="library.ptx"):
    (folder / name).write_text(HEADER + "".join(functions))
    return folder / name


@tl.core.extern
def call(symbol, result, is_pure, *operands, path="", _semantic=None):
    table = {tuple(each.dtype for each in operands): (symbol, result)}
    return tl.core.extern_elementwise("", path, list(operands), table, is_pure=is_pure, _semantic=_semantic)


@minitri.jit
def mapping(out_ptr, pointers, SYMBOL: tl.constexpr, PURE: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    operands = [tl.load(each + at) for each in pointers]
    tl.store(out_ptr + at, call(SYMBOL, out_ptr.dtype.element_ty, PURE, *operands))


def apply(symbol, result, *arrays, libraries=(NVCC_PTX,), is_pure=True, **options):
    """The function's result for each element."""
    out = np.zeros(len(arrays[0]), result)
    named = {f"library{at}": path for at, path in enumerate(libraries)}
    mapping[(1,)](out, arrays, symbol, is_pure, len(out), extern_libs=named, **options)
    return out
