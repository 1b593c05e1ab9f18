"""Operators and functions by type, against Triton's: the same result type, and the same bits where they are exact.

Triton only compiles here. Its PTX runs on the same device as minitri's: the whole table on a GPU, and a few rows
of it on the simulator.
"""

import concurrent.futures
import importlib.util
import multiprocessing

import numpy as np
import pytest
from ptxgen import table_kernel
from ptxgen.straight_line import FLOATS, INTEGERS, NUMPY, samples

import minitri
from minitri.driver import backend, ptxas
from minitri.driver.program import Program
from minitri.ir import types as ir
from minitri.ptxgen.constants import FORMATS
from minitri.target import target_for

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

# Each type's name in a signature, and in the language.
NAMES = {
    ir.BOOL: ("u1", "int1"), ir.E4M3: ("fp8e4nv", "float8e4nv"), ir.E5M2: ("fp8e5", "float8e5"),
    ir.F16: ("fp16", "float16"), ir.BF16: ("bf16", "bfloat16"), ir.F32: ("fp32", "float32"),
    ir.F64: ("fp64", "float64"),
} | {dtype: (dtype.name, f"{'' if dtype.is_signed else 'u'}int{dtype.bits}") for dtype in INTEGERS}  # fmt: skip
COMMON = "x + y; x - y; x * y; x == y; x != y; x < y; x <= y; x > y; x >= y; tl.where(x < y, x, y)"
ON_INTEGERS = """x & y; x | y; x ^ y; ~x; -x; x // (small + 1); x % (small + 1); x // 7; x % 10; x // 16; x % 16
    x << (small & 7); x >> (small & 7); x >> 4 & 15; x / (small + 1); x * 3 + 1; x * 0.5; tl.abs(x)
    tl.minimum(x, y); tl.maximum(x, y)"""
ON_FLOATS = """x / y; x / 3; small % 7; 1.5 - x; x * 0.1; tl.abs(x); tl.fma(x, y, small); tl.minimum(x, y)
    tl.maximum(x, y); tl.minimum(x, y, tl.PropagateNan.ALL); tl.maximum(x, y, tl.PropagateNan.ALL)
    tl.clamp(x, -1, small)"""
EXACT = """tl.floor(x); tl.ceil(x); tl.sqrt(x); tl.rsqrt(x); trunc(x); rint(x); nearbyint(x); round(x); llrint(small)
    llround(small); isnan(x); isinf(x); signbit(x) != 0; copysign(x, y); nextafter(small + 1, y); ilogb(small)
    mul_rn(x, y); add_rz(x, y); div_rd(x, y); sqrt_ru(x); fma_rn(x, y, small); fmod(small + 1, 0.3 + small * 0)
    fdim(small, small * small); ldexp(small + 1, at % 64 - 32)"""
EXACT_IN_FP32 = """tl.exp(x); tl.exp2(x); tl.sqrt_rn(x); tl.div_rn(x, y); finitef(x); fast_sinf(x); fast_cosf(x)
    fast_log2f(x); fast_logf(x); fast_dividef(x, y); float2int_rn(x); float2uint_ru(x); float_as_int(small)"""
# Both are within a few ulps of the truth. Triton flushes subnormal fp32 numbers in these, and minitri mostly does not.
CLOSE = [
    "tl.log(x); tl.log2(x); tl.sin(x); tl.cos(x); tl.erf(x); exp(x); exp2(x); expm1(x); log10(x); log1p(x); tanh(x)",
    "tan(x); asin(x); acos(x); atan(x); atan2(x, y); sinh(x); cosh(x); asinh(x); acosh(x); atanh(x); pow(small, y)",
    "erfc(x); erfcx(x); erfinv(x); lgamma(small); hypot(x, y); cbrt(x); cyl_bessel_i0(small / 2)",
]


def split(text):
    items = [item.strip() for line in text.splitlines() for item in line.split(";")]
    return [f"libdevice.{item}" if item.partition("(")[0].isidentifier() else item for item in items]


def casts(source):
    """Those that Triton allows. A float that does not fit an integer has no defined result."""
    for target, (_, name) in NAMES.items():
        has_fp8 = any(each.is_float and each.bits == 8 for each in (source, target))
        if has_fp8 and not {source, target} & {ir.F16, ir.BF16, ir.F32}:
            continue
        # Triton rounds twice on these ways, so only numbers that are exact half way there agree.
        rounds_twice = (target is ir.BF16 and source not in (ir.F32, ir.F16)) or (source, target) == (ir.F64, ir.F16)
        yield f"{'small' if rounds_twice or (source.is_float and target in INTEGERS) else 'x'}.to(tl.{name})"
    if source is ir.F32:
        yield from (f"x.to(tl.{name}, fp_downcast_rounding='rtz')" for name in ("float16", "bfloat16", "float8e5"))


def groups():
    """(name, type of x, type of y, expressions, ulps allowed). Each is one kernel."""
    yield "operators", ir.BOOL, ir.BOOL, [*split(COMMON), "x & y", "x | y", "x ^ y", "~x", *casts(ir.BOOL)], 0
    for dtype in INTEGERS:
        wide = split("tl.umulhi(x, y); mulhi(x, y)") if dtype.bits >= 32 else []
        counts = split("clz(x); popc(x); brev(x); ffs(x)") if dtype in (ir.I32, ir.I64) else []
        yield "operators", dtype, dtype, [*split(COMMON), *split(ON_INTEGERS), *wide, *counts, *casts(dtype)], 0
    for dtype in FLOATS:
        operators = [*split(COMMON), *split(ON_FLOATS)] if dtype.bits > 8 else ["tl.where(at % 3 == 0, x, y)"]
        if dtype is ir.BF16:  # Triton 3.6 gives these in float32, and 3.9 does not. Widening changes no value.
            extremes = "tl.minimum", "tl.maximum", "tl.clamp"
            operators = [f"{text}.to(tl.float32)" if text.startswith(extremes) else text for text in operators]
        yield "operators", dtype, dtype, [*operators, *casts(dtype)], 0
    for left, right in [(ir.I8, ir.U8), (ir.I32, ir.U32), (ir.I64, ir.U16), (ir.BOOL, ir.I16), (ir.I32, ir.F16),
                        (ir.I16, ir.BF16), (ir.F16, ir.BF16), (ir.BF16, ir.F32), (ir.F32, ir.F64)]:  # fmt: skip
        yield "promotion", left, right, split(COMMON), 0
    for dtype in (ir.F32, ir.F64):
        yield "exact", dtype, dtype, split(EXACT) + split(EXACT_IN_FP32 if dtype is ir.F32 else "isfinited(x)"), 0
        for number, text in enumerate(CLOSE):
            yield f"close{number}", dtype, dtype, split(text), 8


ON_THE_SIMULATOR_TOO = ("operators-i8-i8", "operators-bf16-bf16", "exact-f32-f32")
GROUPS = {f"{name}-{left}-{right}": (left, right, *rest) for name, left, right, *rest in groups()}


@pytest.fixture(scope="module")
def compiler():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def run_ptx(ptx, arrays):
    device, assembler = backend.current_device(), ptxas.find()
    names = tuple(f"p{index}" for index in range(len(arrays) + 2))  # Triton adds two pointers to scratch memory
    target = target_for(device.properties.capability).name
    program = Program("table", ptx, target, names, ("*u8",) * len(names), 128, (), ())
    loaded = device.load(program, lambda gpu: assembler.assemble(ptx, gpu) if assembler else None)
    loaded.start((table_kernel.SIZE // 256, 1, 1), 0, [array.data_ptr() for array in arrays] + [0, 0])
    device.synchronize()


def disagreements(ours, theirs, width, mantissa, ulps):
    if mantissa <= 0:
        return ours != theirs
    dtype = next(each for each in FLOATS if each.bits == width and FORMATS[each].fraction_bits == mantissa)
    a, b = (bits.astype(f"u{dtype.bytes}").view(NUMPY[dtype]).astype(np.float64) for bits in (ours, theirs))
    agrees = (ours == theirs) | (np.isnan(a) & np.isnan(b))
    if ulps:
        agrees |= np.abs(a - b) <= ulps * 2.0**-mantissa * np.abs(b) + np.finfo(NUMPY[dtype]).tiny
    return ~agrees


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=() if name in ON_THE_SIMULATOR_TOO else pytest.mark.gpu) for name in GROUPS]
)
def test_agrees_with_triton(group, compiler, tmp_path):
    (left, right, expressions, ulps), size = GROUPS[group], table_kernel.SIZE
    capability = backend.current_device().properties.capability
    if capability < 89:
        expressions = [text for text in expressions if "float8e4nv" not in text]
        if left is ir.E4M3:
            pytest.skip("Triton has no e4m3 on this GPU")
    signature = ["*u64", "*i32", *(f"*{NAMES[dtype][0]}" for dtype in (left, right, left))]
    compiling = compiler.submit(table_kernel.tritons_ptx, tmp_path, expressions, signature, capability)

    small = (np.random.default_rng(0).integers(0, 400, size) / 4).astype(NUMPY[left])
    inputs = [samples(left, size, 1), samples(right, size, 2), small]
    if ulps:
        inputs = [np.where(np.abs(each) < np.finfo(each.dtype).tiny, 0, each) for each in inputs]
    given = [minitri.to_device(each) for each in inputs]
    rows = len(expressions)
    ours, theirs = ([minitri.zeros((rows, size), np.uint64), minitri.zeros((rows, 2), np.int32)] for _ in range(2))
    table_kernel.load("minitri", tmp_path, expressions)[(size // 256,)](*ours, *given)
    run_ptx(compiling.result(), [*theirs, *given])

    faults = []
    for text, our_bits, our_type, their_bits, their_type in zip(expressions, *(each.numpy() for each in ours + theirs)):
        if (our_type != their_type).any():
            faults.append(f"{text}: (bits, mantissa or sign) is {our_type}, and in Triton {their_type}")
        elif (wrong := np.flatnonzero(disagreements(our_bits, their_bits, *our_type, ulps))).size:
            at = wrong[0]
            faults.append(f"{text}: {wrong.size} differ, first {our_bits[at]:#x} != {their_bits[at]:#x} "
                          f"for x, y, small = {', '.join(str(each[at]) for each in inputs)}")  # fmt: skip
    assert not faults, "\n".join(faults)
