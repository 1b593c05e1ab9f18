"""Python numbers as the bits of a type, as registers and as immediate operands."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from minitri.ir.types import BF16, E4M3, E5M2, F16, F32, F64, DType, Element
from minitri.ptxgen.writer import Operand, Register, Writer, kind_of


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: int  # the bits of the largest finite number


FORMATS = {
    E4M3: Format(3, 7, 0x7E),
    E5M2: Format(2, 15, 0x7B),
    F16: Format(10, 15, 0x7BFF),
    BF16: Format(7, 127, 0x7F7F),
    F32: Format(23, 127, 0x7F7F_FFFF),
    F64: Format(52, 1023, 0x7FEF_FFFF_FFFF_FFFF),
}


def encode(dtype: DType, value: float) -> int:
    """The bits of the float nearest to `value`, the even one on a tie. The 8-bit types saturate, as casts do."""
    fraction_bits, bias, largest = FORMATS[dtype]
    sign_bit = 1 << dtype.bits - 1
    if math.isnan(value):
        return sign_bit - 1 if dtype.bits == 8 else largest + 1 | 1 << fraction_bits - 1
    if math.isinf(value):
        magnitude = largest + 1
    else:
        exponent = max(math.frexp(value)[1] - 1, 1 - bias) if value else 1 - bias
        # The significand's leading one lands in the exponent field, and so does a carry from rounding.
        significand = round(math.ldexp(abs(value), fraction_bits - exponent))
        magnitude = (exponent + bias - 1 << fraction_bits) + significand
    magnitude = min(magnitude, largest if dtype.bits == 8 else largest + 1)
    return magnitude | sign_bit if math.copysign(1, value) < 0 else magnitude


def decode_half(dtype: DType, bits: int) -> float:
    """The number that the bits of an f16 or a bf16 stand for."""
    if dtype is F16:
        return float(struct.unpack("<e", struct.pack("<H", bits))[0])
    return float(struct.unpack("<f", struct.pack("<I", bits << 16))[0])


def constant(writer: Writer, element: Element, value: float) -> Register:
    """A register that holds `value` as this type."""
    if not isinstance(element, DType):
        return writer.constant("d", int(value))
    bits = encode(element, float(value)) if element.is_float else element.wrap(int(value))
    return writer.constant(kind_of(element), bits)


def integer_in(writer: Writer, element: Element, register: Register) -> int | None:
    """The value of an integer or a pointer, if it is a constant."""
    bits = writer.constants.get(register)
    return element.wrap(bits) if bits is not None and isinstance(element, DType) else bits


def f32(value: float) -> str:
    """An f32 immediate."""
    return f"0f{encode(F32, value):08X}"


def immediates(writer: Writer, element: Element, registers: list[Register]) -> list[Operand]:
    """The registers, with constants written out where PTX allows that: not for predicates or 16-bit floats."""
    known = writer.constants
    if known.keys().isdisjoint(registers) or kind_of(element) in "ph":
        return list(registers)
    if element in (F32, F64):
        form = "0f{:08X}" if element is F32 else "0d{:016X}"
        return [form.format(known[register]) if register in known else register for register in registers]
    wrap = element.wrap if isinstance(element, DType) and element.is_integer else int
    return [wrap(known[register]) if register in known else register for register in registers]
