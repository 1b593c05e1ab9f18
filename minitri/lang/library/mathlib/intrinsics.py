"""Functions that are one or two instructions: quick approximations, chosen roundings and bit counts."""

from __future__ import annotations

from minitri.lang.library.mathlib.exports import conformed
from minitri.lang.library.mathlib.rounding import FLUSH
from minitri.lang.library.mathlib.tools import SUFFIX, Block, binary, unary
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.dtypes import float32, float64, int32, int64, uint32, uint64
from minitri.lang.semantics.primitives import instruction


@library
def _approximate(opcode: str, x: Block) -> Block:
    return unary(opcode + ".approx.ftz", x.to(float32))


@library
def fast_exp(x: Block, log2_of_base: float) -> Block:
    return _approximate("ex2", x * log2_of_base)


@library
def fast_log(x: Block, log2_of_base: float) -> Block:
    return _approximate("lg2", x) if log2_of_base == 1 else _approximate("lg2", x) * (1 / log2_of_base)


@library
def fast_sin(x: Block) -> Block:
    """The hardware's sine, good to about 2 ** -21 in absolute terms between -pi and pi."""
    return _approximate("sin", x)


@library
def fast_cos(x: Block) -> Block:
    """The hardware's cosine, good to about 2 ** -21 in absolute terms between -pi and pi."""
    return _approximate("cos", x)


@library
def fast_tanh(x: Block) -> Block:
    """The hardware's hyperbolic tangent, good to about 11 bits."""
    return unary("tanh.approx", x.to(float32))


@library
def fast_divide(x: Block, y: Block) -> Block:
    """x times the hardware's reciprocal of y, which is zero for |y| above 2 ** 126."""
    return binary("div.approx.ftz", x.to(float32), y.to(float32))


@library
def fast_reciprocal(x: Block) -> Block:
    """The hardware's estimate of 1 / x, which in fp64 has 20 bits."""
    return unary("rcp.approx.ftz", x)


@library
def fast_tan(x: Block) -> Block:
    """The quotient of the hardware's sine and cosine."""
    return fast_divide(fast_sin(x), fast_cos(x))


@library
def fast_power(x: Block, y: Block) -> Block:
    """2 ** (y * log2(x)), by the hardware's approximations."""
    return _approximate("ex2", y * _approximate("lg2", x))


@library
def saturate(x: Block) -> Block:
    """x clamped to [0, 1], with a NaN as 0."""
    return where(x > 0, where(x < 1, x, 1.0), 0.0)


@library
def rounded_unary(x: Block, opcode: str) -> Block:
    return unary(opcode + FLUSH[x.dtype.name], x)


@library
def rounded_binary(x: Block, y: Block, opcode: str) -> Block:
    return binary(opcode + FLUSH[x.dtype.name], x, y)


@library
def rounded_ternary(x: Block, y: Block, z: Block, opcode: str) -> Block:
    return instruction(opcode + FLUSH[x.dtype.name] + SUFFIX[x.dtype.name], x.dtype, x, y, z)


@library
def _as_word(x: Block) -> Block:
    value = x
    return value if value.dtype.int_bitwidth >= 32 else value.to(int32)


@library
def clz(x: Block) -> Block:
    """The number of zero bits above the highest one, as an int32."""
    return instruction(f"clz.b{_as_word(x).dtype.int_bitwidth}", int32, _as_word(x))


@library
def popc(x: Block) -> Block:
    """The number of bits that are set, as an int32."""
    return instruction(f"popc.b{_as_word(x).dtype.int_bitwidth}", int32, _as_word(x))


@library
def brev(x: Block) -> Block:
    """The bits in reverse order."""
    return instruction(f"brev.b{_as_word(x).dtype.int_bitwidth}", _as_word(x).dtype, _as_word(x))


@library
def ffs(x: Block) -> Block:
    """The position of the lowest bit that is set, counting from 1, or 0 if none is."""
    return where(x == 0, 0, clz(brev(x)) + 1)


@library
def byte_perm(x: Block, y: Block, selectors: Block) -> Block:
    """Four of the eight bytes of x and y, each named by a hexadecimal digit of `selectors`."""
    model = _as_word(x + y + selectors).to(int32)
    return instruction(
        "prmt.b32", int32, conformed(x, model), conformed(y, model), conformed(selectors, model) & 0x7777
    )


@library
def mulhi(x: Block, y: Block) -> Block:
    """The upper half of the product, signed if the operands are."""
    model = _as_word(x + y)
    opcode = f"mul.hi.{'s' if model.dtype.is_int_signed() else 'u'}{model.dtype.int_bitwidth}"
    return instruction(opcode, model.dtype, conformed(x, model), conformed(y, model))


@library
def mul24(x: Block, y: Block) -> Block:
    """The product of the operands' low 24 bits."""
    return (_as_word(x) << 8 >> 8) * (_as_word(y) << 8 >> 8)


@library
def sad(x: Block, y: Block, total: Block) -> Block:
    """|x - y| + total."""
    distance = where(x > y, x - y, y - x)
    return distance + _as_word(total).to(distance.dtype)


@library
def hadd(x: Block, y: Block) -> Block:
    """The mean, rounded down, with no overflow on the way."""
    return (x & y) + ((x ^ y) >> 1)


@library
def rhadd(x: Block, y: Block) -> Block:
    """The mean, rounded up, with no overflow on the way."""
    return (x | y) - ((x ^ y) >> 1)


@library
def hiloint2double(high: Block, low: Block) -> Block:
    """The fp64 whose bits are these two int32s."""
    return (_as_word(high).to(uint64) << 32 | _as_word(low).to(uint32).to(uint64)).to(float64, bitcast=True)


@library
def double2hiint(x: Block) -> Block:
    """The upper 32 bits of an fp64."""
    return (x.to(float64).to(int64, bitcast=True) >> 32).to(int32)


@library
def double2loint(x: Block) -> Block:
    """The lower 32 bits of an fp64."""
    return x.to(float64).to(int64, bitcast=True).to(int32)
