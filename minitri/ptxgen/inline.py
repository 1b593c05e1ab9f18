"""The user's inline PTX.

The text handles `pack` elements of each block at once. Elements narrower than 32 bits share registers, as many as
fit; wider ones have one each. `$0`, `$1`, ... number the registers of each result in turn, and then those of each
operand, and the constraints give each its size.

With the attribute `apart`, each of those blocks is `pack` operands or results of the op, one for each place in a pack.
Without it, a pack is whichever elements come next in the thread's registers.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from minitri.errors import CompilationError
from minitri.ir.core import Op
from minitri.ir.types import BOOL, U32, Element, Pointer
from minitri.ptxgen.casts import cast
from minitri.ptxgen.packing import Field, extract, pack, unpack
from minitri.ptxgen.writer import Note, Register, Writer, kind_of

_OUTPUTS = Note[tuple[str, ...], tuple[Register, ...]]()
_KINDS = {"b": "p", "c": "h", "h": "h", "r": "r", "f": "r", "l": "d", "d": "d"}
_WIDTHS = {"p": 1, "h": 16, "r": 32, "d": 64}
_PLACEHOLDER = re.compile(r"\$(?:\$|(\d+)|\{(\d+)(?::\w+)?\})")
_LIKE_OURS = re.compile(r"%(?=[phrd]\d*\b)")


def inline_asm(writer: Writer, op: Op, operands: list[list[Register]], count: int) -> list[list[Register]]:
    """The registers of each result, for a thread that holds `count` elements."""
    step = op.attrs["pack"]
    ways = step if op.attrs.get("apart") else 1
    given, taken = ([value.type.element for value in values] for values in (op.results, op.operands))
    if any(elements != [each for each in elements[::ways] for _ in range(ways)] for elements in (given, taken)):
        raise CompilationError(f"with `apart`, operands and results come {ways} of one type at a time", op.location)
    whole = [[*itertools.chain(*zip(*operands[at : at + ways], strict=True))] for at in range(0, len(taken), ways)]
    results = _by_packs(writer, op, given[::ways], taken[::ways], whole, count * ways)
    return [registers[place::ways] for registers in results for place in range(ways)]


def _by_packs(
    writer: Writer, op: Op, given: list[Element], taken: list[Element], operands: list[list[Register]], count: int
) -> list[list[Register]]:
    step = op.attrs["pack"]
    outputs = [(index, size) for index, element in enumerate(given) for size in _shares(element, step)]
    inputs = [(index, size) for index, element in enumerate(taken) for size in _shares(element, step)]
    letters = _constraints(op, len(outputs), len(inputs))
    # A local register called %r1 would hide the operand of that name.
    text = _LIKE_OURS.sub("%asm_", op.attrs["text"])
    results: list[list[Register]] = [[] for _ in given]
    for start in range(0, count, step):
        # The last group may be short, and then repeats its final element.
        queues = [[operand[min(start + index, count - 1)] for index in range(step)] for operand in operands]
        arguments = []
        for (index, size), letter in zip(inputs, letters[len(outputs) :], strict=True):
            share = queues[index][:size]
            queues[index] = queues[index][size:]
            arguments.append(_bind(writer, op, taken[index], share, letter, letters))
        registers = _run(writer, op, text, letters, arguments)
        for (index, size), register in zip(outputs, registers, strict=True):
            results[index] += _read(writer, op, given[index], register, size)
    return [registers[:count] for registers in results]


def _shares(element: Element, step: int) -> list[int]:
    """How many of `step` elements each register holds."""
    most = 1 if element is BOOL else max(32 // element.bits, 1)
    return [min(most, step - start) for start in range(0, step, most)]


def _constraints(op: Op, outputs: int, inputs: int) -> list[str]:
    """One for each register: a letter, or for an input the number of the output whose register it shares."""
    given = [item.strip() for item in op.attrs["constraints"].split(",")]
    given = [item for item in given if item and not item.startswith("~")]
    if [item.startswith("=") for item in given] != [True] * outputs + [False] * inputs:
        raise CompilationError(
            f"with pack={op.attrs['pack']} this asm needs {outputs} output constraints (such as '=r') and then "
            f"{inputs} input constraints, but they are {op.attrs['constraints']!r}",
            op.location,
        )
    letters = [item.lstrip("=&") for item in given]
    for position, letter in enumerate(letters):
        is_for_input = letter == "n" or (letter.isdecimal() and int(letter) < outputs)
        if letter not in _KINDS and not (position >= outputs and is_for_input):
            raise CompilationError(
                f"unknown asm constraint {given[position]!r}; use one of {', '.join(_KINDS)}", op.location
            )
    return letters


def _check_fits(op: Op, element: Element, count: int, kind: str) -> None:
    if count * element.bits > _WIDTHS[kind]:
        raise CompilationError(
            f"an asm constraint names a {_WIDTHS[kind]}-bit register, which cannot hold {count} x {element}",
            op.location,
        )


def _bind(
    writer: Writer, op: Op, element: Element, registers: list[Register], letter: str, letters: Sequence[str]
) -> str:
    """The elements as one operand of the kind that the constraint asks for, extended with zeros."""
    if letter == "n":
        if registers[0] not in writer.constants:
            raise CompilationError("the asm constraint 'n' needs a constant", op.location)
        return str(writer.constants[registers[0]])
    kind = _KINDS[letters[int(letter)] if letter.isdecimal() else letter]
    _check_fits(op, element, len(registers), kind)
    if kind == kind_of(element) and element.bits == _WIDTHS[kind]:
        return registers[0]
    word = extract(writer, Field(pack(writer, element, registers)[0], 0, 8 * element.bytes * len(registers), False))
    if kind == "d":
        return writer.join(word, writer.constant("r", 0))
    return writer.split(word)[0] if kind == "h" else word


def _read(writer: Writer, op: Op, element: Element, register: Register, count: int) -> list[Register]:
    """The elements that an output holds."""
    kind = register[1]
    if isinstance(element, Pointer) and kind == "r":  # asm that is run for its effect often names any type to hand
        return [writer.join(register, writer.constant("r", 0))]
    _check_fits(op, element, count, kind)
    if kind == kind_of(element) and element.bits == _WIDTHS[kind]:
        return [register]
    if kind != "r":
        register = writer.split(register)[0] if kind == "d" else writer.compute("r", "cvt.u32.u16", register)
    if element is BOOL:
        return cast(writer, U32, BOOL, [writer.compute("r", "and.b32", register, 1)])
    return unpack(writer, element, [register], count)


def _run(writer: Writer, op: Op, text: str, letters: Sequence[str], arguments: Sequence[str]) -> Sequence[Register]:
    """Writes the text once, and gives its output registers."""
    key = text, *letters, *arguments
    if op.attrs["pure"] and (known := writer.recall(_OUTPUTS, key)):
        return known
    outputs = [writer.fresh(_KINDS[letter]) for letter in letters[: len(letters) - len(arguments)]]
    names = [*outputs, *arguments]
    for position, letter in enumerate(letters):
        if letter.isdecimal():
            writer.move(outputs[int(letter)], names[position])
            names[position] = outputs[int(letter)]

    def substitute(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        number = int(match[1] or match[2])
        if number >= len(names):
            raise CompilationError(f"the asm uses ${number}, but has only {len(names)} constraints", op.location)
        return names[number]

    lines = [line.strip() for line in _PLACEHOLDER.sub(substitute, text).splitlines()]
    writer.raw("\n    ".join(["{", *filter(None, lines)]) + "\n  }")
    writer.remember(_OUTPUTS, key, tuple(outputs))
    return outputs
