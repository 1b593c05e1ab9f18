"""Integer arithmetic. Types narrower than 32 bits are computed in 32, and then wrapped."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from minitri.ir.fold import fold, is_absorbing, is_neutral, shift_amount
from minitri.ir.ops import COMMUTATIVE
from minitri.ir.types import I32, U32, U64, DType
from minitri.ptxgen.casts import ptx_type, resize
from minitri.ptxgen.constants import constant, integer_in
from minitri.ptxgen.packing import Field, extract, field_of, low_bits
from minitri.ptxgen.writer import RESULT, Operand, Register, Writer, kind_of

# {n} is the width, and {t} the type with its sign.
_OPCODES = {
    "add": "add.s{n}", "sub": "sub.s{n}", "mul": "mul.lo.s{n}", "mulhi": "mul.hi.{t}", "div": "div.{t}",
    "rem": "rem.{t}", "and": "and.b{n}", "or": "or.b{n}", "xor": "xor.b{n}", "shl": "shl.b{n}", "shr": "shr.{t}",
    "min": "min.{t}", "max": "max.{t}",
}  # fmt: skip
# These can leave a narrow type's range. All but `div` (the least number by -1) ignore their operands' upper bits.
_OVERFLOWING = frozenset(("add", "sub", "mul", "shl", "div"))


def binary(
    writer: Writer, name: str, dtype: DType, left: Sequence[Register], right: Sequence[Register]
) -> list[Register]:
    if name in ("div", "rem") and dtype.bits == 64 and writer.constants.keys().isdisjoint(right):
        return _divide_wide(writer, name, dtype, left, right)
    opcode = _OPCODES[name].format(n=max(dtype.bits, 32), t=ptx_type(dtype))
    kind = kind_of(dtype)
    constants = writer.constants
    is_plain = dtype.bits == 32 and name != "mulhi"
    return [
        writer.compute(kind, opcode, a, b)
        if is_plain and a not in constants and b not in constants
        else _element(writer, name, opcode, dtype, a, b)
        for a, b in zip(left, right, strict=True)
    ]


def divide_naturals(
    writer: Writer, name: str, dtype: DType, left: Sequence[Register], right: Sequence[Register]
) -> list[Register]:
    """`div` or `rem` of signed numbers that are not negative."""
    wide = U64 if dtype.bits == 64 else U32
    if len(set(right)) > 1 or not (divisor := integer_in(writer, wide, right[0])):
        return binary(writer, name, wide, left, right)
    return [_divide_by_constant(writer, name, wide, each, divisor, spare_bits=1) for each in left]


def magnitude(writer: Writer, dtype: DType, register: Register) -> Register:
    if not dtype.is_signed:
        return register
    return _wrap(writer, dtype, writer.compute(kind_of(dtype), f"abs.{ptx_type(dtype)}", register))


def _element(writer: Writer, name: str, opcode: str, dtype: DType, a: Register, b: Register) -> Register:
    if a in writer.constants and name in COMMUTATIVE:
        a, b = b, a
    known_a = integer_in(writer, dtype, a)
    known_b = integer_in(writer, dtype, b)
    if known_b is not None and (simpler := _with_constant(writer, name, dtype, a, known_a, known_b)):
        return simpler
    first: Operand = a if known_a is None else known_a
    second: Operand = b if known_b is None else known_b
    if name in ("shl", "shr"):
        second = resize(writer, dtype, U32, b) if known_b is None else shift_amount(known_b)
    if name == "mulhi" and dtype.bits < 64:
        return _upper_product(writer, dtype, a, second)
    if dtype.bits >= 32 or name not in _OVERFLOWING:
        return writer.compute(kind_of(dtype), opcode, first, second)
    if name != "div":
        first = _unwrapped(writer, dtype, first)
        second = second if name == "shl" else _unwrapped(writer, dtype, second)
    return _wrap(writer, dtype, writer.compute("r", opcode, first, second))


def _wrap(writer: Writer, dtype: DType, register: Register) -> Register:
    return register if dtype.bits >= 32 else extract(writer, Field(register, 0, dtype.bits, dtype.is_signed))


def _unwrapped(writer: Writer, dtype: DType, operand: Operand) -> Operand:
    """A register with the same low bits, from before it was wrapped, so that a chain of sums wraps only once."""
    if isinstance(operand, int):
        return operand
    word, offset = low_bits(writer, dtype, operand, dtype.bits)
    return operand if offset else word


def _with_constant(writer: Writer, name: str, dtype: DType, a: Register, known: int | None, b: int) -> Register | None:
    """`a` combined with the number `b`, where that takes less than the usual instruction."""
    folded = None if known is None else fold(name, dtype, known, b)
    if folded is not None:
        return constant(writer, dtype, folded)
    if is_neutral(name, dtype, b):
        return a
    if is_absorbing(name, dtype, b):
        return constant(writer, dtype, b)
    if b != 0 and name in ("div", "rem"):
        return _divide_by_constant(writer, name, dtype, a, b)
    if dtype.bits > 32 or b <= 0:
        return None
    # Masks and shifts pick a field out of a field.
    if name == "and" and b & b + 1 == 0 and b < 256:
        word, offset = low_bits(writer, dtype, a, b.bit_length())
        return extract(writer, Field(word, offset, b.bit_length(), False))
    if name == "shr" and dtype.bits < 32:
        word, offset, width, signed = field_of(writer, dtype, a)
        if b < width:
            return extract(writer, Field(word, offset + b, width - b, signed))
    return None


def _upper_product(writer: Writer, dtype: DType, a: Register, b: Operand) -> Register:
    if dtype.bits < 32:
        product = writer.compute("r", "mul.lo.s32", a, b)
        return extract(writer, Field(product, dtype.bits, dtype.bits, dtype.is_signed))
    # One instruction gives both halves, and Philox goes on to ask for the lower.
    low, high = writer.split(writer.compute("d", f"mul.wide.{ptx_type(dtype)}", a, b))
    for spelling in {I32.wrap(b), U32.wrap(b)} if isinstance(b, int) else {b}:
        writer.remember(RESULT, ("mul.lo.s32", a, spelling), low)
    writer.remember(RESULT, ("mul.lo.s32", b, a), low)
    return high


def _divide_by_constant(
    writer: Writer, name: str, dtype: DType, dividend: Register, divisor: int, spare_bits: int = 0
) -> Register:
    """ptxas would work out even a constant's reciprocal at run time, so multiply by it here.

    The multiplier is 2 ** (bits + shift) / divisor, rounded up. It can need one bit more than a register has,
    and that bit is worth one more addition of the dividend. Not so if the dividend has a bit to spare.
    """
    wide = dtype if dtype.bits >= 32 else I32 if dtype.is_signed else U32

    def do(name: str, a: Register, b: Register | int) -> Register:
        return binary(writer, name, wide, [a], [constant(writer, wide, b) if isinstance(b, int) else b])[0]

    bits = wide.bits
    size = abs(divisor)
    shift = (size - 1).bit_length() - 1
    is_power_of_two = size & size - 1 == 0
    multiplier = (1 << bits + shift) // size + 1
    if is_power_of_two and not wide.is_signed:
        return do("shr", dividend, shift + 1) if name == "div" else do("and", dividend, size - 1)
    if wide.is_signed:
        # A shift rounds down, but a negative quotient must round up.
        sign = do("shr", dividend, bits - 1)
        if is_power_of_two:
            quotient = do("shr", do("add", dividend, do("and", sign, size - 1)), shift + 1)
        else:
            quotient = do("sub", do("shr", do("add", do("mulhi", dividend, multiplier), dividend), shift), sign)
    elif multiplier * size - (1 << bits + shift) <= 1 << shift + spare_bits:
        quotient = do("shr", do("mulhi", dividend, multiplier), shift)
    else:
        upper = do("mulhi", dividend, (2 << bits + shift) // size + 1)
        quotient = do("shr", do("add", do("shr", do("sub", dividend, upper), 1), upper), shift)
    if name == "rem":
        return do("sub", dividend, do("mul", quotient, size))
    return quotient if divisor > 0 else _wrap(writer, dtype, do("sub", constant(writer, wide, 0), quotient))


def _divide_wide(
    writer: Writer, name: str, dtype: DType, left: Sequence[Register], right: Sequence[Register]
) -> list[Register]:
    """64-bit division is a long subroutine, and most 64-bit indices fit in 32 bits: try that first.

    Quotients and remainders are written together, so that ptxas can share their work. The unused ones are dropped.
    """
    pairs = list(zip(left, right, strict=True))
    opcodes = {each: f"{each}.{ptx_type(dtype)}" for each in ("div", "rem")}
    known = [writer.recall(RESULT, (opcodes[name], *pair)) for pair in pairs]
    if all(known):
        return list(filter(None, known))
    upper = writer.constant("r", 0)
    for register in dict.fromkeys([*left, *right]):
        (upper,) = binary(writer, "or", U32, [upper], [writer.split(register)[1]])
    results = {}
    for (a, b), (each, opcode) in itertools.product(dict.fromkeys(pairs), opcodes.items()):
        narrow = writer.compute("r", f"{each}.u32", resize(writer, dtype, U32, a), resize(writer, dtype, U32, b))
        results[opcode, a, b] = writer.variable(resize(writer, U32, U64, narrow))
    with writer.only_if(writer.compute("p", "setp.ne.u32", upper, 0)):
        for (opcode, a, b), result in results.items():
            writer.define([result], f"{opcode} {result}, {a}, {b}")
    for key, result in results.items():
        writer.remember(RESULT, key, result)
    return [results[opcodes[name], a, b] for a, b in pairs]
