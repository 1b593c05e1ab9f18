"""The PTX of a call, as text for an `asm` op. Arguments are passed as CUDA C++ passes them.

A `result` of None stands for `void`.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.errors import LinkError
from minitri.external.resolution import Definition
from minitri.external.symbols import Signature, Slot
from minitri.ir.types import Element


def signature_for(callee: Definition | None, arguments: Sequence[Element], result: Element | None) -> Signature:
    """The function's own. Where machine code does not tell, the one that C++ would give these types."""
    if callee and callee.symbol.signature:
        return callee.symbol.signature
    if callee and callee.library.kind == "ptx":
        raise LinkError(f"`{callee.symbol.name}` at {callee.place} must take and give only numbers and pointers")
    return Signature(tuple(map(_usual_slot, arguments)), (_usual_slot(result),) if result else ())


def _usual_slot(element: Element) -> Slot:
    """`__half` and its like are structures, and narrow integers are promoted."""
    if element.is_float and element.bits < 32:
        return Slot.structure(element.bytes, element.bytes)
    return Slot.scalar(max(element.bytes, 4))


def check_call(callee: Definition, signature: Signature, arguments: Sequence[Element], result: Element | None) -> None:
    """Only sizes can be checked: compilers declare a float as so many bits, as they do an integer."""
    function = f"`{callee.symbol.name}` at {callee.place}"
    if len(signature.parameters) != len(arguments):
        raise LinkError(f"{function} takes {len(signature.parameters)} arguments, not {len(arguments)}")
    if len(signature.results) > 1:
        raise LinkError(f"{function} has {len(signature.results)} results, and a call can take only one")
    pairs = enumerate(zip(signature.parameters, arguments, strict=True), 1)
    passed = [(f"argument {number}", slot, element) for number, (slot, element) in pairs]
    for what, slot, element in passed + [("the result", slot, result) for slot in signature.results if result]:
        if slot.size not in (element.bytes, max(element.bytes, 4)):
            raise LinkError(f"{what} of {function} has {8 * slot.size} bits, so it cannot be of type {element}")
        if slot.alignment < slot.size:
            raise LinkError(f"{what} of {function} is a structure of several fields, not one {element}")


def constraints(arguments: Sequence[Element], result: Element | None) -> str:
    def letter(element: Element) -> str:
        return "l" if element.bits == 64 else "r"

    return ",".join([*([f"={letter(result)}"] if result else []), *map(letter, arguments)])


def call_text(name: str, signature: Signature, result: Element | None) -> str:
    """$0 is the result, and the arguments follow. If a result is wanted of a function that has none, it is zero."""
    parameters = [f"$$argument{number}" for number in range(len(signature.parameters))]
    lines = []
    for number, (slot, parameter) in enumerate(zip(signature.parameters, parameters, strict=True), 1 if result else 0):
        lines += [f"{slot.form.format(parameter)};", f"st.param.b{8 * slot.size} [{parameter}], ${number};"]
    call = f"{name.replace('$', '$$')}, ({', '.join(parameters)});"
    if signature.results:
        lines += [f"{signature.results[0].form.format('$$result')};", f"call ($$result), {call}"]
        lines += [f"ld.param.b{8 * result.bytes} $0, [$$result];"] if result else []
    else:
        lines.append(f"call {call}")
        lines += [f"mov.b{max(result.bits, 32)} $0, 0;"] if result else []
    return "\n".join(lines)


def declaration(name: str, signature: Signature) -> str:
    """Tells ptxas of a function that the linker will supply."""
    results = "".join(f"({slot.form.format('result')}) " for slot in signature.results)
    parameters = ", ".join(slot.form.format(f"argument{at}") for at, slot in enumerate(signature.parameters))
    return f".extern .func {results}{name}({parameters});"
