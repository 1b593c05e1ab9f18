"""The functions of CUDA's libdevice, under their names there. `docs/math.md` lists their errors."""

import math

from minitri.lang.library.mathlib import (
    bessel,
    exponential,
    intrinsics,
    logarithm,
    roots,
    rounding,
    statistics,
    trigonometry,
)
from minitri.lang.library.mathlib.exports import (
    Export,
    conformed,
    document,
    export,
    export_conversion,
    narrowed,
    widened,
)
from minitri.lang.library.mathlib.functions import ceil as ceil
from minitri.lang.library.mathlib.functions import cos as cos
from minitri.lang.library.mathlib.functions import erf as erf
from minitri.lang.library.mathlib.functions import exp2 as exp2
from minitri.lang.library.mathlib.functions import floor as floor
from minitri.lang.library.mathlib.functions import log as log
from minitri.lang.library.mathlib.functions import log2 as log2
from minitri.lang.library.mathlib.functions import rsqrt as rsqrt
from minitri.lang.library.mathlib.functions import sin as sin
from minitri.lang.library.mathlib.functions import sqrt as sqrt
from minitri.lang.library.mathlib.tools import Block, bits_of, flip_sign
from minitri.lang.python.source import LibraryFunction, library
from minitri.lang.semantics import arithmetic
from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.dtypes import float32, float64, int32, int64, uint32, uint64
from minitri.lang.semantics.shapes import broadcast_to

exp = export("exp", exponential.exp)
exp10 = export("exp10", exponential.exp10)
expm1 = export("expm1", exponential.expm1)
sinh = export("sinh", exponential.sinh)
cosh = export("cosh", exponential.cosh)
tanh = export("tanh", exponential.tanh)
log10 = export("log10", logarithm.log10)
log1p = export("log1p", logarithm.log1p)
asinh = export("asinh", logarithm.asinh)
acosh = export("acosh", logarithm.acosh)
atanh = export("atanh", logarithm.atanh)

tan = export("tan", trigonometry.tan)
sinpi = export("sinpi", trigonometry.sinpi)
cospi = export("cospi", trigonometry.cospi)
asin = export("asin", trigonometry.asin)
acos = export("acos", trigonometry.acos)
atan = export("atan", trigonometry.atan)
atan2 = export("atan2", trigonometry.atan2, arity=2)

cbrt = export("cbrt", roots.cbrt)
rcbrt = export("rcbrt", roots.rcbrt)
rsqrt_rn = export("rsqrt_rn", roots.rsqrt_rn)
hypot = export("hypot", roots.length_of_two, False, arity=2, summary="sqrt(x**2 + y**2), with no overflow on the way.")
rhypot = export("rhypot", roots.length_of_two, True, arity=2, summary="1 / hypot(x, y).")
norm3d = export("norm3d", roots.length_of_three, False, arity=3, summary="The length of a vector of three.")
rnorm3d = export("rnorm3d", roots.length_of_three, True, arity=3, summary="1 / norm3d(x, y, z).")
norm4d = export("norm4d", roots.length_of_four, False, arity=4, summary="The length of a vector of four.")
rnorm4d = export("rnorm4d", roots.length_of_four, True, arity=4, summary="1 / norm4d(x, y, z, w).")

erfc = export("erfc", statistics.erfc)
erfcx = export("erfcx", statistics.erfcx)
erfinv = export("erfinv", statistics.erfinv)
erfcinv = export("erfcinv", statistics.erfcinv)
normcdf = export("normcdf", statistics.normcdf)
normcdfinv = export("normcdfinv", statistics.normcdfinv)
lgamma = export("lgamma", statistics.lgamma)
tgamma = export("tgamma", statistics.tgamma)

j0 = export("j0", bessel.first_kind, 0, summary="The Bessel function of the first kind, of order 0.")
j1 = export("j1", bessel.first_kind, 1, summary="The Bessel function of the first kind, of order 1.")
y0 = export("y0", bessel.second_kind, 0, summary="The Bessel function of the second kind, of order 0.")
y1 = export("y1", bessel.second_kind, 1, summary="The Bessel function of the second kind, of order 1.")
cyl_bessel_i0 = export("cyl_bessel_i0", bessel.modified, 0, summary="The modified Bessel function of order 0.")
cyl_bessel_i1 = export("cyl_bessel_i1", bessel.modified, 1, summary="The modified Bessel function of order 1.")

trunc = export("trunc", rounding.trunc)
rint = nearbyint = export("rint", rounding.rint)
llrint = export("llrint", rounding.llrint)
round = export("round", rounding.round_away)
llround = export("llround", rounding.llround)
fmod = export("fmod", rounding.fmod, arity=2)
remainder = export("remainder", rounding.remainder, arity=2)
fdim = export("fdim", rounding.fdim, arity=2)
copysign = export("copysign", rounding.copysign, arity=2)
nextafter = export("nextafter", rounding.nextafter, arity=2)
signbit = export("signbit", rounding.signbit)
isnan = export("isnan", rounding.isnan)
isinf = export("isinf", rounding.isinf)
finitef = isfinited = export("finitef", rounding.isfinite)
ilogb = export("ilogb", rounding.ilogb)
logb = export("logb", rounding.logb)

fast_expf = export("fast_expf", intrinsics.fast_exp, math.log2(math.e), summary="The hardware's e ** x.")
fast_exp10f = export("fast_exp10f", intrinsics.fast_exp, math.log2(10), summary="The hardware's 10 ** x.")
fast_logf = export("fast_logf", intrinsics.fast_log, math.log2(math.e), summary="The hardware's log(x).")
fast_log2f = export("fast_log2f", intrinsics.fast_log, 1, summary="The hardware's log2(x).")
fast_log10f = export("fast_log10f", intrinsics.fast_log, math.log2(10), summary="The hardware's log10(x).")
fast_sinf = export("fast_sinf", intrinsics.fast_sin)
fast_cosf = export("fast_cosf", intrinsics.fast_cos)
fast_tanf = export("fast_tanf", intrinsics.fast_tan)
fast_tanhf = export("fast_tanhf", intrinsics.fast_tanh)
fast_dividef = export("fast_dividef", intrinsics.fast_divide, arity=2)
fast_powf = export("fast_powf", intrinsics.fast_power, arity=2)
rcp64h = export("rcp64h", intrinsics.fast_reciprocal)
saturatef = export("saturatef", intrinsics.saturate)
fma = export("fma", intrinsics.rounded_ternary, "fma.rn", arity=3, summary="x * y + z, rounded once.")

abs = arithmetic.abs
clz = document(intrinsics.clz, of_integers=True)
popc = document(intrinsics.popc, of_integers=True)
brev = document(intrinsics.brev, of_integers=True)
ffs = document(intrinsics.ffs, of_integers=True)
byte_perm = document(intrinsics.byte_perm, of_integers=True)
mulhi = document(intrinsics.mulhi, of_integers=True)
mul24 = document(intrinsics.mul24, of_integers=True)
sad = document(intrinsics.sad, of_integers=True)
hadd = document(intrinsics.hadd, of_integers=True)
rhadd = document(intrinsics.rhadd, of_integers=True)
hiloint2double = document(intrinsics.hiloint2double, of_integers=True)
double2hiint = document(intrinsics.double2hiint)
double2loint = document(intrinsics.double2loint)


@document
@continuous
@library
def pow(x: Block, y: Block) -> Block:
    """x ** y, with the special cases of C's `pow`. The exponent may be an integer."""
    model = widened(x + y)
    base = conformed(x, model)
    if not hasattr(y, "dtype") and (y == 2 or y == 3):  # as in GELU, where the general case would be most of the work
        result = base * base if y == 2 else base * base * base
    elif hasattr(y, "dtype") and y.dtype.is_int():  # a large integer would not stay odd as a float
        magnitude = logarithm.power(abs(base), conformed(y, model))
        result = where(y & 1 != 0, flip_sign(magnitude, bits_of(base)), magnitude)
    else:
        result = logarithm.power(base, conformed(y, model))
    return narrowed(result, x + y)


@document
@library
def ldexp(x: Block, exponent: Block) -> Block:
    """x * 2 ** exponent, for an integer exponent."""
    model = widened(x + exponent)
    power = exponent
    return narrowed(rounding.ldexp(conformed(x, model), broadcast_to(power, model.shape)), x)


scalbn = ldexp


@document
@library
def jn(n: Block, x: Block) -> Block:
    """The Bessel function of the first kind, of an integer order. A negative order gives NaN."""
    return narrowed(bessel.first_kind_of_order(widened(x), n.to(int32)), x)


@document
@library
def yn(n: Block, x: Block) -> Block:
    """The Bessel function of the second kind, of an integer order. A negative order gives NaN."""
    return narrowed(bessel.second_kind_of_order(widened(x), n.to(int32)), x)


# The families whose names end in a rounding.
_MODES = {"rn": ("rn", "to nearest"), "rz": ("rz", "toward zero"), "rd": ("rm", "down"), "ru": ("rp", "up")}
_ROUNDED = {
    "rcp": (1, "1 / x"), "sqrt": (1, "The square root"), "add": (2, "x + y"), "sub": (2, "x - y"), "mul": (2, "x * y"),
    "div": (2, "x / y"), "fma": (3, "x * y + z"),
}  # fmt: skip
_BY_ARITY: dict[int, Export] = {
    1: intrinsics.rounded_unary,
    2: intrinsics.rounded_binary,
    3: intrinsics.rounded_ternary,
}
_FLOATS = {"float": (float32, "f32"), "double": (float64, "f64")}
_INTEGERS = {"int": (int32, "s32"), "uint": (uint32, "u32"), "ll": (int64, "s64"), "ull": (uint64, "u64")}


def _rounded_families() -> dict[str, Block]:
    found = {}
    for ending, (mode, direction) in _MODES.items():
        for stem, (arity, formula) in _ROUNDED.items():
            name = f"{stem}_{ending}"
            opcode = f"{stem}.{mode}"
            summary = f"{formula}, rounded {direction}."
            found[name] = export(name, _BY_ARITY[arity], opcode, arity=arity, summary=summary)
        conversions = [(f"double2float_{ending}", f"cvt.{mode}.f32.f64", float64, float32)]
        for real, (real_type, real_ptx) in _FLOATS.items():
            for integer, (integer_type, integer_ptx) in _INTEGERS.items():
                # Triton calls every integer result signed.
                signed = int32 if integer_type.int_bitwidth == 32 else int64
                conversions += [
                    (f"{real}2{integer}_{ending}", f"cvt.{mode}i.{integer_ptx}.{real_ptx}", real_type, signed),
                    (f"{integer}2{real}_{ending}", f"cvt.{mode}.{real_ptx}.{integer_ptx}", integer_type, real_type),
                ]
        found |= {conversion[0]: export_conversion(*conversion) for conversion in conversions}
    return found


globals().update(_rounded_families())

int_as_float = export_conversion("int_as_float", "", int32, float32)
uint_as_float = export_conversion("uint_as_float", "", uint32, float32)
float_as_int = export_conversion("float_as_int", "", float32, int32)
float_as_uint = export_conversion("float_as_uint", "", float32, int32)
longlong_as_double = export_conversion("longlong_as_double", "", int64, float64)
double_as_longlong = export_conversion("double_as_longlong", "", float64, int64)

_HELPERS = {"bits_of", "conformed", "flip_sign", "narrowed", "widened"}
__all__ = sorted({"abs", *(name for name, each in globals().items() if isinstance(each, LibraryFunction))} - _HELPERS)
