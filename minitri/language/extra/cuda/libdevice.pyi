"""The functions of CUDA's libdevice. `scripts/update_stubs.py` writes this file: do not edit it."""

from minitri.lang.semantics.conversions import Operand
from minitri.lang.semantics.tensor import tensor

def abs(x: Operand) -> tensor:
    """The magnitude. That of the least signed integer is itself.

    Args:
        x: A block or a scalar.

    Example::

        distance = tl.abs(x - y)  # fp32[16, 64]
    """

def acos(x: Operand) -> tensor:
    """The inverse cosine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.acos(x)
    """

def acosh(x: Operand) -> tensor:
    """The inverse hyperbolic cosine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.acosh(x)
    """

def add_rd(x: Operand, y: Operand) -> tensor:
    """x + y, rounded down.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.add_rd(x, y)
    """

def add_rn(x: Operand, y: Operand) -> tensor:
    """x + y, rounded to nearest.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.add_rn(x, y)
    """

def add_ru(x: Operand, y: Operand) -> tensor:
    """x + y, rounded up.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.add_ru(x, y)
    """

def add_rz(x: Operand, y: Operand) -> tensor:
    """x + y, rounded toward zero.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.add_rz(x, y)
    """

def asin(x: Operand) -> tensor:
    """The inverse sine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.asin(x)
    """

def asinh(x: Operand) -> tensor:
    """The inverse hyperbolic sine: log(x + sqrt(x**2 + 1)), rearranged so as not to cancel.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.asinh(x)
    """

def atan(x: Operand) -> tensor:
    """The inverse tangent.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.atan(x)
    """

def atan2(x: Operand, y: Operand) -> tensor:
    """The angle of the point (x, y), between -pi and pi.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.atan2(x, y)
    """

def atanh(x: Operand) -> tensor:
    """The inverse hyperbolic tangent.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.atanh(x)
    """

def brev(x: Operand) -> tensor:
    """The bits in reverse order.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.brev(at)
    """

def byte_perm(x: Operand, y: Operand, selectors: Operand) -> tensor:
    """Four of the eight bytes of x and y, each named by a hexadecimal digit of `selectors`.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.
        selectors: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.byte_perm(at, n, 3)
    """

def cbrt(x: Operand) -> tensor:
    """The cube root: the hardware's estimate of 2 ** (log2(x) / 3), improved by Newton's method.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.cbrt(x)
    """

def ceil(x: Operand) -> tensor:
    """The least whole number that is not below `x`, as a float.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        count = tl.ceil(x).to(tl.int32)  # int32[16, 64]
    """

def clz(x: Operand) -> tensor:
    """The number of zero bits above the highest one, as an int32.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.clz(at)
    """

def copysign(x: Operand, y: Operand) -> tensor:
    """The magnitude of x with the sign of y.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.copysign(x, y)
    """

def cos(x: Operand) -> tensor:
    """The cosine of an angle in radians.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        window = 0.5 - 0.5 * tl.cos(at * (6.2831853 / 63))  # fp32[64]
    """

def cosh(x: Operand) -> tensor:
    """The hyperbolic cosine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.cosh(x)
    """

def cospi(x: Operand) -> tensor:
    """cos(pi * x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.cospi(x)
    """

def cyl_bessel_i0(x: Operand) -> tensor:
    """The modified Bessel function of order 0.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.cyl_bessel_i0(x)
    """

def cyl_bessel_i1(x: Operand) -> tensor:
    """The modified Bessel function of order 1.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.cyl_bessel_i1(x)
    """

def div_rd(x: Operand, y: Operand) -> tensor:
    """x / y, rounded down.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.div_rd(x, y)
    """

def div_rn(x: Operand, y: Operand) -> tensor:
    """x / y, rounded to nearest.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.div_rn(x, y)
    """

def div_ru(x: Operand, y: Operand) -> tensor:
    """x / y, rounded up.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.div_ru(x, y)
    """

def div_rz(x: Operand, y: Operand) -> tensor:
    """x / y, rounded toward zero.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.div_rz(x, y)
    """

def double2float_rd(x: Operand) -> tensor:
    """Converts fp64 to fp32 with `cvt.rm.f32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2float_rd(x)
    """

def double2float_rn(x: Operand) -> tensor:
    """Converts fp64 to fp32 with `cvt.rn.f32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2float_rn(x)
    """

def double2float_ru(x: Operand) -> tensor:
    """Converts fp64 to fp32 with `cvt.rp.f32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2float_ru(x)
    """

def double2float_rz(x: Operand) -> tensor:
    """Converts fp64 to fp32 with `cvt.rz.f32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2float_rz(x)
    """

def double2hiint(x: Operand) -> tensor:
    """The upper 32 bits of an fp64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2hiint(x)
    """

def double2int_rd(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rmi.s32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2int_rd(x)
    """

def double2int_rn(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rni.s32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2int_rn(x)
    """

def double2int_ru(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rpi.s32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2int_ru(x)
    """

def double2int_rz(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rzi.s32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2int_rz(x)
    """

def double2ll_rd(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rmi.s64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ll_rd(x)
    """

def double2ll_rn(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rni.s64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ll_rn(x)
    """

def double2ll_ru(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rpi.s64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ll_ru(x)
    """

def double2ll_rz(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rzi.s64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ll_rz(x)
    """

def double2loint(x: Operand) -> tensor:
    """The lower 32 bits of an fp64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2loint(x)
    """

def double2uint_rd(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rmi.u32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2uint_rd(x)
    """

def double2uint_rn(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rni.u32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2uint_rn(x)
    """

def double2uint_ru(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rpi.u32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2uint_ru(x)
    """

def double2uint_rz(x: Operand) -> tensor:
    """Converts fp64 to int32 with `cvt.rzi.u32.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2uint_rz(x)
    """

def double2ull_rd(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rmi.u64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ull_rd(x)
    """

def double2ull_rn(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rni.u64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ull_rn(x)
    """

def double2ull_ru(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rpi.u64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ull_ru(x)
    """

def double2ull_rz(x: Operand) -> tensor:
    """Converts fp64 to int64 with `cvt.rzi.u64.f64`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double2ull_rz(x)
    """

def double_as_longlong(x: Operand) -> tensor:
    """Reads the bits of fp64 as int64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.double_as_longlong(x)
    """

def erf(x: Operand) -> tensor:
    """The error function.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        gelu = 0.5 * x * (1 + tl.erf(x * 0.70710678))  # fp32[16, 64]
    """

def erfc(x: Operand) -> tensor:
    """1 - erf(x), accurate for large x.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.erfc(x)
    """

def erfcinv(x: Operand) -> tensor:
    """The inverse of `erfc`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.erfcinv(x)
    """

def erfcx(x: Operand) -> tensor:
    """exp(x**2) * erfc(x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.erfcx(x)
    """

def erfinv(x: Operand) -> tensor:
    """The inverse of `erf`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.erfinv(x)
    """

def exp(x: Operand) -> tensor:
    """e ** x.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.exp(x)
    """

def exp10(x: Operand) -> tensor:
    """10 ** x.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.exp10(x)
    """

def exp2(x: Operand) -> tensor:
    """2 ** x. In float32 it is one instruction, and a subnormal result becomes zero.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        weights = tl.exp2(x * 1.44269504)  # fp32[16, 64]
    """

def expm1(x: Operand) -> tensor:
    """e ** x - 1, accurate near zero.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.expm1(x)
    """

def fast_cosf(x: Operand) -> tensor:
    """The hardware's cosine, good to about 2 ** -21 in absolute terms between -pi and pi.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_cosf(x)
    """

def fast_dividef(x: Operand, y: Operand) -> tensor:
    """x times the hardware's reciprocal of y, which is zero for |y| above 2 ** 126.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_dividef(x, y)
    """

def fast_exp10f(x: Operand) -> tensor:
    """The hardware's 10 ** x.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_exp10f(x)
    """

def fast_expf(x: Operand) -> tensor:
    """The hardware's e ** x.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_expf(x)
    """

def fast_log10f(x: Operand) -> tensor:
    """The hardware's log10(x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_log10f(x)
    """

def fast_log2f(x: Operand) -> tensor:
    """The hardware's log2(x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_log2f(x)
    """

def fast_logf(x: Operand) -> tensor:
    """The hardware's log(x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_logf(x)
    """

def fast_powf(x: Operand, y: Operand) -> tensor:
    """2 ** (y * log2(x)), by the hardware's approximations.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_powf(x, y)
    """

def fast_sinf(x: Operand) -> tensor:
    """The hardware's sine, good to about 2 ** -21 in absolute terms between -pi and pi.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_sinf(x)
    """

def fast_tanf(x: Operand) -> tensor:
    """The quotient of the hardware's sine and cosine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_tanf(x)
    """

def fast_tanhf(x: Operand) -> tensor:
    """The hardware's hyperbolic tangent, good to about 11 bits.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fast_tanhf(x)
    """

def fdim(x: Operand, y: Operand) -> tensor:
    """x - y, or zero if that is negative.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fdim(x, y)
    """

def ffs(x: Operand) -> tensor:
    """The position of the lowest bit that is set, counting from 1, or 0 if none is.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ffs(at)
    """

def finitef(x: Operand) -> tensor:
    """Whether x is neither infinite nor a NaN.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.finitef(x)
    """

def float2int_rd(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rmi.s32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2int_rd(x)
    """

def float2int_rn(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rni.s32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2int_rn(x)
    """

def float2int_ru(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rpi.s32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2int_ru(x)
    """

def float2int_rz(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rzi.s32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2int_rz(x)
    """

def float2ll_rd(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rmi.s64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ll_rd(x)
    """

def float2ll_rn(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rni.s64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ll_rn(x)
    """

def float2ll_ru(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rpi.s64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ll_ru(x)
    """

def float2ll_rz(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rzi.s64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ll_rz(x)
    """

def float2uint_rd(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rmi.u32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2uint_rd(x)
    """

def float2uint_rn(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rni.u32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2uint_rn(x)
    """

def float2uint_ru(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rpi.u32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2uint_ru(x)
    """

def float2uint_rz(x: Operand) -> tensor:
    """Converts fp32 to int32 with `cvt.rzi.u32.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2uint_rz(x)
    """

def float2ull_rd(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rmi.u64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ull_rd(x)
    """

def float2ull_rn(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rni.u64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ull_rn(x)
    """

def float2ull_ru(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rpi.u64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ull_ru(x)
    """

def float2ull_rz(x: Operand) -> tensor:
    """Converts fp32 to int64 with `cvt.rzi.u64.f32`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float2ull_rz(x)
    """

def float_as_int(x: Operand) -> tensor:
    """Reads the bits of fp32 as int32.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float_as_int(x)
    """

def float_as_uint(x: Operand) -> tensor:
    """Reads the bits of fp32 as int32.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.float_as_uint(x)
    """

def floor(x: Operand) -> tensor:
    """The greatest whole number that is not above `x`, as a float.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        fraction = x - tl.floor(x)  # fp32[16, 64]
    """

def fma(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded once.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fma(x, y, 1.0)
    """

def fma_rd(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded down.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fma_rd(x, y, 1.0)
    """

def fma_rn(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded to nearest.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fma_rn(x, y, 1.0)
    """

def fma_ru(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded up.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fma_ru(x, y, 1.0)
    """

def fma_rz(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded toward zero.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fma_rz(x, y, 1.0)
    """

def fmod(x: Operand, y: Operand) -> tensor:
    """The exact remainder of x / y, with the sign of x.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.fmod(x, y)
    """

def hadd(x: Operand, y: Operand) -> tensor:
    """The mean, rounded down, with no overflow on the way.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.hadd(at, n)
    """

def hiloint2double(high: Operand, low: Operand) -> tensor:
    """The fp64 whose bits are these two int32s.

    Args:
        high: An integer, or a block of them.
        low: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.hiloint2double(at, n)
    """

def hypot(x: Operand, y: Operand) -> tensor:
    """sqrt(x**2 + y**2), with no overflow on the way.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.hypot(x, y)
    """

def ilogb(x: Operand) -> tensor:
    """The exponent, as an int32: the least int32 for zero and NaN, and the greatest for an infinity.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.ilogb(x)
    """

def int2double_rd(x: Operand) -> tensor:
    """Converts int32 to fp64 with `cvt.rm.f64.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2double_rd(at)
    """

def int2double_rn(x: Operand) -> tensor:
    """Converts int32 to fp64 with `cvt.rn.f64.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2double_rn(at)
    """

def int2double_ru(x: Operand) -> tensor:
    """Converts int32 to fp64 with `cvt.rp.f64.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2double_ru(at)
    """

def int2double_rz(x: Operand) -> tensor:
    """Converts int32 to fp64 with `cvt.rz.f64.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2double_rz(at)
    """

def int2float_rd(x: Operand) -> tensor:
    """Converts int32 to fp32 with `cvt.rm.f32.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2float_rd(at)
    """

def int2float_rn(x: Operand) -> tensor:
    """Converts int32 to fp32 with `cvt.rn.f32.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2float_rn(at)
    """

def int2float_ru(x: Operand) -> tensor:
    """Converts int32 to fp32 with `cvt.rp.f32.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2float_ru(at)
    """

def int2float_rz(x: Operand) -> tensor:
    """Converts int32 to fp32 with `cvt.rz.f32.s32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int2float_rz(at)
    """

def int_as_float(x: Operand) -> tensor:
    """Reads the bits of int32 as fp32.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.int_as_float(at)
    """

def isfinited(x: Operand) -> tensor:
    """Whether x is neither infinite nor a NaN.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.finitef(x)
    """

def isinf(x: Operand) -> tensor:
    """Whether x is infinite.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.isinf(x)
    """

def isnan(x: Operand) -> tensor:
    """Whether x is a NaN.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.isnan(x)
    """

def j0(x: Operand) -> tensor:
    """The Bessel function of the first kind, of order 0.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.j0(x)
    """

def j1(x: Operand) -> tensor:
    """The Bessel function of the first kind, of order 1.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.j1(x)
    """

def jn(n: Operand, x: Operand) -> tensor:
    """The Bessel function of the first kind, of an integer order. A negative order gives NaN.

    Args:
        n: An integer, or a block of them.
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.jn(at, y)
    """

def ldexp(x: Operand, exponent: Operand) -> tensor:
    """x * 2 ** exponent, for an integer exponent.

    Args:
        x: A float, or a block of them.
        exponent: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ldexp(x, n)
    """

def lgamma(x: Operand) -> tensor:
    """log |gamma(x)|. Near its roots between -11 and -2 the error is small only in absolute terms.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.lgamma(x)
    """

def ll2double_rd(x: Operand) -> tensor:
    """Converts int64 to fp64 with `cvt.rm.f64.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2double_rd(at)
    """

def ll2double_rn(x: Operand) -> tensor:
    """Converts int64 to fp64 with `cvt.rn.f64.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2double_rn(at)
    """

def ll2double_ru(x: Operand) -> tensor:
    """Converts int64 to fp64 with `cvt.rp.f64.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2double_ru(at)
    """

def ll2double_rz(x: Operand) -> tensor:
    """Converts int64 to fp64 with `cvt.rz.f64.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2double_rz(at)
    """

def ll2float_rd(x: Operand) -> tensor:
    """Converts int64 to fp32 with `cvt.rm.f32.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2float_rd(at)
    """

def ll2float_rn(x: Operand) -> tensor:
    """Converts int64 to fp32 with `cvt.rn.f32.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2float_rn(at)
    """

def ll2float_ru(x: Operand) -> tensor:
    """Converts int64 to fp32 with `cvt.rp.f32.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2float_ru(at)
    """

def ll2float_rz(x: Operand) -> tensor:
    """Converts int64 to fp32 with `cvt.rz.f32.s64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ll2float_rz(at)
    """

def llrint(x: Operand) -> tensor:
    """As `rint`, but an int64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.llrint(x)
    """

def llround(x: Operand) -> tensor:
    """As `round`, but an int64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.llround(x)
    """

def log(x: Operand) -> tensor:
    """The natural logarithm.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        log_total = tl.log(tl.sum(tl.exp(x), axis=1))  # fp32[16]
    """

def log10(x: Operand) -> tensor:
    """The logarithm to base 10.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.log10(x)
    """

def log1p(x: Operand) -> tensor:
    """log(1 + x), accurate near zero.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.log1p(x)
    """

def log2(x: Operand) -> tensor:
    """The logarithm to base 2.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        bits = -tl.log2(x)  # fp32[16, 64]
    """

def logb(x: Operand) -> tensor:
    """The exponent, as a float.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.logb(x)
    """

def longlong_as_double(x: Operand) -> tensor:
    """Reads the bits of int64 as fp64.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.longlong_as_double(at)
    """

def mul24(x: Operand, y: Operand) -> tensor:
    """The product of the operands' low 24 bits.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.mul24(at, n)
    """

def mul_rd(x: Operand, y: Operand) -> tensor:
    """x * y, rounded down.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.mul_rd(x, y)
    """

def mul_rn(x: Operand, y: Operand) -> tensor:
    """x * y, rounded to nearest.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.mul_rn(x, y)
    """

def mul_ru(x: Operand, y: Operand) -> tensor:
    """x * y, rounded up.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.mul_ru(x, y)
    """

def mul_rz(x: Operand, y: Operand) -> tensor:
    """x * y, rounded toward zero.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.mul_rz(x, y)
    """

def mulhi(x: Operand, y: Operand) -> tensor:
    """The upper half of the product, signed if the operands are.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.mulhi(at, n)
    """

def nearbyint(x: Operand) -> tensor:
    """The nearest integer, the even one on a tie.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rint(x)
    """

def nextafter(x: Operand, y: Operand) -> tensor:
    """The float next to x in the direction of y. Floats of one sign are in the order of their bits.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.nextafter(x, y)
    """

def norm3d(x: Operand, y: Operand, z: Operand) -> tensor:
    """The length of a vector of three.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.norm3d(x, y, 1.0)
    """

def norm4d(x: Operand, y: Operand, z: Operand, w: Operand) -> tensor:
    """The length of a vector of four.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.
        w: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.norm4d(x, y, 1.0, 2.0)
    """

def normcdf(x: Operand) -> tensor:
    """The standard normal distribution function.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.normcdf(x)
    """

def normcdfinv(x: Operand) -> tensor:
    """The inverse of `normcdf`.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.normcdfinv(x)
    """

def popc(x: Operand) -> tensor:
    """The number of bits that are set, as an int32.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.popc(at)
    """

def pow(x: Operand, y: Operand) -> tensor:
    """x ** y, with the special cases of C's `pow`. The exponent may be an integer.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.pow(x, y)
    """

def rcbrt(x: Operand) -> tensor:
    """1 / cbrt(x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcbrt(x)
    """

def rcp64h(x: Operand) -> tensor:
    """The hardware's estimate of 1 / x, which in fp64 has 20 bits.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcp64h(x)
    """

def rcp_rd(x: Operand) -> tensor:
    """1 / x, rounded down.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcp_rd(x)
    """

def rcp_rn(x: Operand) -> tensor:
    """1 / x, rounded to nearest.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcp_rn(x)
    """

def rcp_ru(x: Operand) -> tensor:
    """1 / x, rounded up.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcp_ru(x)
    """

def rcp_rz(x: Operand) -> tensor:
    """1 / x, rounded toward zero.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rcp_rz(x)
    """

def remainder(x: Operand, y: Operand) -> tensor:
    """x - n * y, where n is the integer nearest to x / y, the even one on a tie.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.remainder(x, y)
    """

def rhadd(x: Operand, y: Operand) -> tensor:
    """The mean, rounded up, with no overflow on the way.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.rhadd(at, n)
    """

def rhypot(x: Operand, y: Operand) -> tensor:
    """1 / hypot(x, y).

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rhypot(x, y)
    """

def rint(x: Operand) -> tensor:
    """The nearest integer, the even one on a tie.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rint(x)
    """

def rnorm3d(x: Operand, y: Operand, z: Operand) -> tensor:
    """1 / norm3d(x, y, z).

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rnorm3d(x, y, 1.0)
    """

def rnorm4d(x: Operand, y: Operand, z: Operand, w: Operand) -> tensor:
    """1 / norm4d(x, y, z, w).

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.
        z: A float, or a block of them.
        w: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rnorm4d(x, y, 1.0, 2.0)
    """

def round(x: Operand) -> tensor:
    """The nearest integer, the one further from zero on a tie.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.round(x)
    """

def rsqrt(x: Operand) -> tensor:
    """1 / sqrt(x). In float32 it is the hardware's approximation.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        scale = tl.rsqrt(tl.sum(x * x, axis=1) / 64 + 1e-6)  # fp32[16]
    """

def rsqrt_rn(x: Operand) -> tensor:
    """1 / sqrt(x), rounded from a wider result.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.rsqrt_rn(x)
    """

def sad(x: Operand, y: Operand, total: Operand) -> tensor:
    """|x - y| + total.

    Args:
        x: An integer, or a block of them.
        y: An integer, or a block of them.
        total: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.sad(at, n, 3)
    """

def saturatef(x: Operand) -> tensor:
    """x clamped to [0, 1], with a NaN as 0.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.saturatef(x)
    """

def scalbn(x: Operand, exponent: Operand) -> tensor:
    """x * 2 ** exponent, for an integer exponent.

    Args:
        x: A float, or a block of them.
        exponent: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ldexp(x, n)
    """

def signbit(x: Operand) -> tensor:
    """1 if the sign bit is set and otherwise 0, as an int32.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.signbit(x)
    """

def sin(x: Operand) -> tensor:
    """The sine of an angle in radians.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        rotated = x * tl.cos(y) + x * tl.sin(y)  # fp32[16, 64]
    """

def sinh(x: Operand) -> tensor:
    """The hyperbolic sine.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sinh(x)
    """

def sinpi(x: Operand) -> tensor:
    """sin(pi * x).

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sinpi(x)
    """

def sqrt(x: Operand) -> tensor:
    """The square root. In float32 it is the hardware's approximation; `sqrt_rn` rounds correctly.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        lengths = tl.sqrt(tl.sum(x * x, axis=1))  # fp32[16]
    """

def sqrt_rd(x: Operand) -> tensor:
    """The square root, rounded down.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sqrt_rd(x)
    """

def sqrt_rn(x: Operand) -> tensor:
    """The square root, rounded to nearest.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sqrt_rn(x)
    """

def sqrt_ru(x: Operand) -> tensor:
    """The square root, rounded up.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sqrt_ru(x)
    """

def sqrt_rz(x: Operand) -> tensor:
    """The square root, rounded toward zero.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sqrt_rz(x)
    """

def sub_rd(x: Operand, y: Operand) -> tensor:
    """x - y, rounded down.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sub_rd(x, y)
    """

def sub_rn(x: Operand, y: Operand) -> tensor:
    """x - y, rounded to nearest.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sub_rn(x, y)
    """

def sub_ru(x: Operand, y: Operand) -> tensor:
    """x - y, rounded up.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sub_ru(x, y)
    """

def sub_rz(x: Operand, y: Operand) -> tensor:
    """x - y, rounded toward zero.

    Args:
        x: A float, or a block of them.
        y: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.sub_rz(x, y)
    """

def tan(x: Operand) -> tensor:
    """The tangent, of an angle of any size.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.tan(x)
    """

def tanh(x: Operand) -> tensor:
    """The hyperbolic tangent: 1 - 2 / (exp(2x) + 1), except near zero, where that would cancel.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.tanh(x)
    """

def tgamma(x: Operand) -> tensor:
    """The gamma function, computed in fp64.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.tgamma(x)
    """

def trunc(x: Operand) -> tensor:
    """x without its fraction.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.trunc(x)
    """

def uint2double_rd(x: Operand) -> tensor:
    """Converts uint32 to fp64 with `cvt.rm.f64.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2double_rd(at)
    """

def uint2double_rn(x: Operand) -> tensor:
    """Converts uint32 to fp64 with `cvt.rn.f64.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2double_rn(at)
    """

def uint2double_ru(x: Operand) -> tensor:
    """Converts uint32 to fp64 with `cvt.rp.f64.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2double_ru(at)
    """

def uint2double_rz(x: Operand) -> tensor:
    """Converts uint32 to fp64 with `cvt.rz.f64.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2double_rz(at)
    """

def uint2float_rd(x: Operand) -> tensor:
    """Converts uint32 to fp32 with `cvt.rm.f32.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2float_rd(at)
    """

def uint2float_rn(x: Operand) -> tensor:
    """Converts uint32 to fp32 with `cvt.rn.f32.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2float_rn(at)
    """

def uint2float_ru(x: Operand) -> tensor:
    """Converts uint32 to fp32 with `cvt.rp.f32.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2float_ru(at)
    """

def uint2float_rz(x: Operand) -> tensor:
    """Converts uint32 to fp32 with `cvt.rz.f32.u32`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint2float_rz(at)
    """

def uint_as_float(x: Operand) -> tensor:
    """Reads the bits of uint32 as fp32.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.uint_as_float(at)
    """

def ull2double_rd(x: Operand) -> tensor:
    """Converts uint64 to fp64 with `cvt.rm.f64.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2double_rd(at)
    """

def ull2double_rn(x: Operand) -> tensor:
    """Converts uint64 to fp64 with `cvt.rn.f64.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2double_rn(at)
    """

def ull2double_ru(x: Operand) -> tensor:
    """Converts uint64 to fp64 with `cvt.rp.f64.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2double_ru(at)
    """

def ull2double_rz(x: Operand) -> tensor:
    """Converts uint64 to fp64 with `cvt.rz.f64.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2double_rz(at)
    """

def ull2float_rd(x: Operand) -> tensor:
    """Converts uint64 to fp32 with `cvt.rm.f32.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2float_rd(at)
    """

def ull2float_rn(x: Operand) -> tensor:
    """Converts uint64 to fp32 with `cvt.rn.f32.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2float_rn(at)
    """

def ull2float_ru(x: Operand) -> tensor:
    """Converts uint64 to fp32 with `cvt.rp.f32.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2float_ru(at)
    """

def ull2float_rz(x: Operand) -> tensor:
    """Converts uint64 to fp32 with `cvt.rz.f32.u64`.

    Args:
        x: An integer, or a block of them.

    Example::

        result = tl.extra.libdevice.ull2float_rz(at)
    """

def y0(x: Operand) -> tensor:
    """The Bessel function of the second kind, of order 0.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.y0(x)
    """

def y1(x: Operand) -> tensor:
    """The Bessel function of the second kind, of order 1.

    Args:
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.y1(x)
    """

def yn(n: Operand, x: Operand) -> tensor:
    """The Bessel function of the second kind, of an integer order. A negative order gives NaN.

    Args:
        n: An integer, or a block of them.
        x: A float, or a block of them.

    Example::

        result = tl.extra.libdevice.yn(at, y)
    """
