"""Between elements, which have a register each, and the 32-bit words that hold them in memory.

A narrow integer remembers which bits of which word it is (a `Field`). Masks and shifts only adjust that note, and
whoever wants the bits in some other place takes them from the word. So the instruction that isolates the element
is usually left unused, and the writer drops it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minitri.ir.types import BOOL, Element
from minitri.ptxgen.writer import WHOLE, Note, Register, Writer, kind_of


class Field(NamedTuple):
    """`width` bits of a word from bit `offset` up, extended by sign or with zeros."""

    word: Register
    offset: int
    width: int
    signed: bool


_FIELD = Note[Register, Field]()
_PACKED = Note[tuple[Element, tuple[Register, ...]], Register]()  # the word that holds some elements
_UNPACKED = Note[tuple[Element, int, Register], tuple[Register, ...]]()  # the first so many elements of a word


def is_signed_integer(element: Element) -> bool:
    return element.is_signed and element.is_integer


def field_of(writer: Writer, element: Element, register: Register) -> Field:
    """The narrowest field that is known to equal a %r register of this type."""
    field = writer.recall(_FIELD, register)
    if field is None or field.width > element.bits:
        return Field(register, 0, element.bits, is_signed_integer(element))
    return field


def extract(writer: Writer, field: Field) -> Register:
    """A register that holds the field's value."""
    word, offset, width, signed = field
    if word in writer.constants:
        value = writer.constants[word] >> offset & (1 << width) - 1
        return writer.constant("r", value - (value >> width - 1 << width) if signed else value)
    if width == 32:
        return word
    letter = "s" if signed else "u"
    if offset + width == 32:
        register = writer.compute("r", f"shr.{letter}32", word, offset)
    elif offset == 0 and not signed:
        register = writer.compute("r", "and.b32", word, (1 << width) - 1)
    elif offset % 8 == width % 8 == 0:
        # A selector of 8 + n repeats the sign of byte n, and 4 is a byte of the zero operand.
        taken = list(range(offset // 8, (offset + width) // 8))
        filler = 8 + taken[-1] if signed else 4
        register = permute(writer, word, "0", taken + [filler] * (4 - len(taken)))
    else:
        register = writer.compute("r", f"bfe.{letter}32", word, offset, width)
    writer.remember(_FIELD, register, field)
    return register


def low_bits(writer: Writer, element: Element, register: Register, width: int) -> tuple[Register, int]:
    """Where the low `width` bits of an element can be found soonest: a word, and an offset in it."""
    field = field_of(writer, element, register)
    return (field.word, field.offset) if field.width >= width else (register, 0)


def permute(writer: Writer, first: Register, second: Register, selectors: Sequence[int]) -> Register:
    """A word made of any of the eight bytes of two words, lowest first. Bytes left unnamed are arbitrary."""
    if list(selectors) == list(range(len(selectors))):
        return first
    control = sum(selector << 4 * place for place, selector in enumerate(selectors))
    return writer.compute("r", "prmt.b32", first, second, hex(control))


def gather_bytes(writer: Writer, sources: Sequence[tuple[Register, int]]) -> Register:
    """A word made of up to four bytes, each given as (word, byte number). Bytes left unnamed are arbitrary."""
    words = list(dict.fromkeys(word for word, _ in sources))
    if all(word in writer.constants for word in words):
        values = (writer.constants[word] >> 8 * byte & 0xFF for word, byte in sources)
        return writer.constant("r", int.from_bytes(bytes(values), "little"))
    if len(words) > 2:
        low = gather_bytes(writer, sources[:2])
        high = gather_bytes(writer, sources[2:])
        return permute(writer, low, high, [0, 1, 4, 5][: len(sources)])
    return permute(writer, words[0], words[-1], [4 * words.index(word) + byte for word, byte in sources])


def bytes_of(writer: Writer, element: Element, register: Register) -> list[tuple[Register, int]]:
    """Where the bytes of an 8-bit or 16-bit element in a %r register are, for `gather_bytes`."""
    word, offset = low_bits(writer, element, register, element.bits)
    if offset % 8:
        word = register
        offset = 0
    return [(word, offset // 8 + byte) for byte in range(element.bytes)]


def word_if_packed(writer: Writer, low: Register, high: Register) -> Register | None:
    """The word that already holds these two halves, if there is one."""
    return writer.recall(WHOLE, (low, high))


def pack(writer: Writer, element: Element, registers: Sequence[Register]) -> list[Register]:
    """The words that hold these elements as memory does. Under four bytes, the word's upper bits are arbitrary."""
    if element.bits == 64:
        return [word for register in registers for word in writer.split(register)]
    if element.bits == 32:
        return list(registers)
    step = 4 // element.bytes
    return [_pack_word(writer, element, registers[start : start + step]) for start in range(0, len(registers), step)]


def unpack(writer: Writer, element: Element, words: Sequence[Register], count: int) -> list[Register]:
    """The first `count` elements that these words hold."""
    if element.bits == 64:
        return [writer.join(words[2 * index], words[2 * index + 1]) for index in range(count)]
    if element.bits == 32:
        return list(words[:count])
    step = 4 // element.bytes
    registers: list[Register] = []
    for start in range(0, count, step):
        registers += _unpack_word(writer, element, words[start // step], min(step, count - start))
    return registers


def _pack_word(writer: Writer, element: Element, registers: Sequence[Register]) -> Register:
    if kind_of(element) == "h" and len(registers) == 2:
        return writer.join(*registers)
    if known := writer.recall(_PACKED, (element, tuple(registers))):
        return known
    if kind_of(element) == "h":
        word = writer.join(registers[0], registers[0])
    elif element is BOOL:
        word = gather_bytes(writer, [(_byte_of_bool(writer, register), 0) for register in registers])
    else:
        word = gather_bytes(writer, [byte for register in registers for byte in bytes_of(writer, element, register)])
    _note_packed(writer, element, word, registers)
    return word


def _unpack_word(writer: Writer, element: Element, word: Register, count: int) -> Sequence[Register]:
    if kind_of(element) == "h" and count == 2:
        return writer.split(word)
    if known := writer.recall(_UNPACKED, (element, count, word)):
        return known
    registers: Sequence[Register]
    if kind_of(element) == "h":
        registers = writer.split(word)[:1]
    elif element is BOOL:
        masked = (writer.compute("r", "and.b32", word, 0xFF << 8 * byte) for byte in range(count))
        registers = [writer.compute("p", "setp.ne.u32", byte, 0) for byte in masked]
    else:
        width = element.bits
        signed = is_signed_integer(element)
        registers = [extract(writer, Field(word, width * index, width, signed)) for index in range(count)]
    _note_packed(writer, element, word, registers)
    return registers


def _note_packed(writer: Writer, element: Element, word: Register, registers: Sequence[Register]) -> None:
    writer.remember(_PACKED, (element, tuple(registers)), word)
    writer.remember(_UNPACKED, (element, len(registers), word), tuple(registers))


def _byte_of_bool(writer: Writer, predicate: Register) -> Register:
    if predicate in writer.constants:
        return writer.constant("r", writer.constants[predicate] & 1)
    return writer.compute("r", "selp.b32", 1, 0, predicate)
