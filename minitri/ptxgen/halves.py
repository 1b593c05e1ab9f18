"""Arithmetic on f16 and bf16, two at a time, and their conversion from small integers.

The instruction that converts an integer runs at a fraction of the speed of arithmetic, which would starve the
tensor cores in a kernel with quantised weights. But in f16 the last place of 1024.0 is worth exactly one, so
writing an integer n into its low bits spells 1024 + n, and a subtraction leaves n:

    prmt.b32  x, word, word, 0x0000         one byte, in both halves
    lop3.b32  x, x, 0x00f0000f, 0x54006400  its low nibble under 1024.0, its high nibble under 64.0
    sub.f16x2 x, x, {1024.0, 64.0}          a zero point, if one follows, joins this constant
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir.types import BF16, DType
from minitri.ptxgen.constants import FORMATS, decode_half, encode
from minitri.ptxgen.packing import Field, permute
from minitri.ptxgen.writer import Note, Register, Writer
from minitri.target import Feature

_DIFFERENCE = Note[tuple[DType, Register], tuple[Register, Register]]()  # a converted pair, as (biased, bias)
_AND_THEN_XOR = hex(0xF0 & 0xCC ^ 0xAA)  # the truth table that lop3 takes


def arithmetic(writer: Writer, name: str, dtype: DType, operands: Sequence[Sequence[Register]]) -> list[Register]:
    """Applies add, sub, mul, fma, abs, min, max, min.NaN or max.NaN to each element."""
    count = len(operands[0])
    results: list[Register] = []
    for low in range(0, count - 1, 2):
        words = [writer.join(operand[low], operand[low + 1]) for operand in operands]
        results += writer.split(_rebias(writer, name, dtype, words) or instruction(writer, name, dtype, *words))
    if count % 2:
        results.append(instruction(writer, name, dtype, *(operand[-1] for operand in operands)))
    return results


def instruction(writer: Writer, name: str, dtype: DType, *operands: Register) -> Register:
    """One operation, on single halves (%h) or on pairs (%r)."""
    kind = operands[0][1]
    suffix = f"{dtype.name}x2" if kind == "r" else dtype.name
    if name in ("add", "sub", "mul") and dtype is BF16 and not writer.target.has(Feature.BF16_ARITHMETIC):
        # Before Hopper, bf16 has only a fused multiply-add. Adding -0.0 keeps the sign of a zero product.
        a, b = operands
        extra = writer.constant(kind, encode(BF16, {"add": 1.0, "sub": -1.0, "mul": -0.0}[name]) * 0x10001)
        name, operands = "fma", (a, b, extra) if name == "mul" else (b, extra, a)
    rounds = name == "fma" or (name in ("add", "sub", "mul") and not writer.fp_fusion)
    return writer.compute(kind, f"{name}.rn.{suffix}" if rounds else f"{name}.{suffix}", *operands)


def from_small_integers(writer: Writer, dtype: DType, low: Field, high: Field) -> Register:
    """A pair of halves equal to two integers, each of which lies within one byte of its word."""
    fraction_bits = FORMATS[dtype].fraction_bits
    if max(low.width, high.width) > fraction_bits:
        return _bf16_from_bytes(writer, low, high)
    low = _under(writer, low, fraction_bits)
    high = _under(writer, high, fraction_bits)
    mask = pattern = 0
    for place, field in ((0, low), (16, high)):
        shift = field.offset % 8
        # Flipping the sign bit adds 2 ** (width - 1), which the subtraction takes off again.
        flip = field.signed << field.width - 1 + shift
        mask |= (1 << field.width) - 1 << shift << place
        pattern |= (encode(dtype, 2.0 ** (fraction_bits - shift)) | flip) << place
    if mask == 0x00FF00FF and low.word == high.word and low.signed == high.signed:
        word = writer.compute("r", "xor.b32", low.word, "0x80808080") if low.signed else low.word
        # With the constant second, ptxas would put the selector in a register, afresh for every pair.
        biased = permute(writer, hex(pattern), word, [4 + low.offset // 8, 1, 4 + high.offset // 8, 1])
    else:
        biased = writer.compute("r", "lop3.b32", _spread(writer, low, high), hex(mask), hex(pattern), _AND_THEN_XOR)
    bias = writer.constant("r", pattern)
    pair = instruction(writer, "sub", dtype, biased, bias)
    writer.remember(_DIFFERENCE, (dtype, pair), (biased, bias))
    return pair


def _under(writer: Writer, field: Field, limit: int) -> Field:
    """The same field, moved down if need be so that it lies under bit `limit` of its byte."""
    shift = field.offset % 8
    if shift + field.width <= limit:
        return field
    return field._replace(word=writer.compute("r", "shr.u32", field.word, shift), offset=field.offset - shift)


def _spread(writer: Writer, low: Field, high: Field) -> Register:
    """A word with the byte of each field at the bottom of one half."""
    second = high.offset // 8 + (0 if low.word == high.word else 4)
    return permute(writer, low.word, high.word, [low.offset // 8, 1, second, 3])


def _bf16_from_bytes(writer: Writer, low: Field, high: Field) -> Register:
    """bf16 has room for seven bits. The eighth falls on the exponent, where it turns 128 into 256."""
    both = _spread(writer, low, high)
    rest = writer.compute("r", "lop3.b32", both, "0x007f007f", "0x43004300", _AND_THEN_XOR)
    top = writer.compute("r", "lop3.b32", both, "0x00800080", hex(0x43004300 if low.signed else 0x43804380),
                         _AND_THEN_XOR)  # fmt: skip
    pair = instruction(writer, "sub", BF16, rest, top)
    return pair if low.signed else instruction(writer, "add", BF16, pair, writer.constant("r", 0x43004300))


def _rebias(writer: Writer, name: str, dtype: DType, words: Sequence[Register]) -> Register | None:
    """(biased - bias) - c as biased - (bias + c), where the first difference and the new constant are exact."""
    if name not in ("add", "sub") or words[1] not in writer.constants:
        return None
    note = writer.recall(_DIFFERENCE, (dtype, words[0]))
    if note is None:
        return None
    biased, old_bias = note
    merged = 0
    for place in (0, 16):
        bias, term = (decode_half(dtype, writer.constants[word] >> place & 0xFFFF) for word in (old_bias, words[1]))
        total = bias + term if name == "sub" else bias - term
        if not (2 * term).is_integer() or abs(term) > 1024 or decode_half(dtype, encode(dtype, total)) != total:
            return None
        merged |= encode(dtype, total) << place
    return instruction(writer, "sub", dtype, biased, writer.constant("r", merged))
