"""Atomic updates of global or shared memory, one vector of neighbouring elements at a time."""

from __future__ import annotations

from minitri.ir.core import Op
from minitri.ir.ops.queries import remote_rank
from minitri.ir.types import BF16, F16, DType, Element
from minitri.ptxgen.arithmetic import arithmetic, logic
from minitri.ptxgen.casts import ptx_type
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.writer import Register, Writer, braces
from minitri.target import Feature, Target


def atomic(
    writer: Writer, op: Op, address: str, when: Register | None, values: list[list[Register]], wanted: bool
) -> list[Register]:
    """Updates the vector at `address`. If they are `wanted`, gives its old values, or zeros where `when` is false."""
    element = op.value.type.element
    kind = op.attrs["kind"]
    if kind in ("load", "store"):
        result = _load_or_store(writer, op, address, when, values[0][0])
        return [result] if wanted else []
    count = len(values[0])
    operands = [_as_operand(writer, element, registers) for registers in values]
    old = [writer.variable(writer.constant(register[1], 0)) for register in operands[0]]
    if isinstance(element, DType) and _needs_loop(writer.target, kind, element):
        _compare_and_swap_loop(writer, op, element, address, when, values[0], old[0])
    elif element.is_float and kind in ("min", "max"):
        _float_extreme(writer, op, address, when, operands[0][0], old[0] if wanted else None)
    else:
        _update(writer, op, _operation(kind, element, count), address, when, operands, old if wanted else None)
    return _from_operand(writer, element, old, count) if wanted else []


def space_of(op: Op) -> str:
    return "global" if op.name == "atomic" else "shared::cluster" if remote_rank(op) else "shared"


def _load_or_store(writer: Writer, op: Op, address: str, when: Register | None, value: Register) -> Register:
    """One element, at its own width: the two words of a vector could come from different stores."""
    element = op.value.type.element
    opcode = f"{op.attrs['sem']}.{op.attrs['scope']}.{space_of(op)}.b{element.bits}"
    is_wide = element.bits == 64
    if op.attrs["kind"] == "store":
        writer.do(f"st.{opcode} {address}, {value if is_wide else pack(writer, element, [value])[0]}", when)
        return value
    word = writer.variable(writer.constant(value[1] if is_wide else "r", 0))
    writer.do(f"ld.{opcode} {word}, {address}", when)
    return word if is_wide else unpack(writer, element, [word], 1)[0]


def _needs_loop(target: Target, kind: str, dtype: DType) -> bool:
    if dtype.bits > 16 or kind == "cas":
        return False
    return not (kind == "add" and (dtype is F16 or (dtype is BF16 and target.has(Feature.BF16_ARITHMETIC))))


def _operation(kind: str, element: Element, count: int) -> str:
    """The end of the opcode, such as add.noftz.v4.f16x2."""
    if kind in ("min", "max"):
        return f"{kind}.{ptx_type(element)}"
    if kind != "add":
        return f"{kind}.b{element.bits}"
    if not element.is_float:
        return f"add.u{element.bits}"
    words = count * element.bytes // 4
    vector = f".v{words}" if count > 1 and words > 1 else ""
    if element.bits == 16:
        return f"add.noftz{vector}.{element}{'x2' if count > 1 else ''}"
    return f"add{vector}.{element}"


def _as_operand(writer: Writer, element: Element, registers: list[Register]) -> list[Register]:
    if element.bits > 16:
        return registers
    if len(registers) > 1:
        return pack(writer, element, registers)
    return registers if element.is_float else [writer.split(registers[0])[0]]


def _from_operand(writer: Writer, element: Element, registers: list[Register], count: int) -> list[Register]:
    if element.bits > 16 or (count == 1 and element.is_float):
        return registers
    return unpack(writer, element, registers if count > 1 else pack(writer, F16, registers), count)


def _update(
    writer: Writer,
    op: Op,
    operation: str,
    address: str,
    when: Register | None,
    operands: list[list[Register]],
    old: list[Register] | None,
) -> None:
    def spelled(registers: list[Register]) -> str:
        return braces(registers) if len(registers) > 1 else registers[0]

    opcode = f"{op.attrs['sem']}.{op.attrs['scope']}.{space_of(op)}.{operation}"
    arguments = ", ".join([address, *map(spelled, operands)])
    # `red` does not wait for an answer, so it cannot acquire, swap or compare.
    acquires = op.attrs["sem"] in ("acquire", "acq_rel") or "awaited" in op.attrs
    if old is None and not acquires and not operation.startswith(("exch", "cas")):
        writer.do(f"red.{opcode} {arguments}", when)
    else:
        results = old or [writer.fresh(register[1]) for register in operands[0]]
        writer.do(f"atom.{opcode} {spelled(results)}, {arguments}", when)


def _float_extreme(
    writer: Writer, op: Op, address: str, when: Register | None, value: Register, old: Register | None
) -> None:
    """Positive floats are ordered as signed integers are, and negative ones the other way from unsigned ones."""
    bits = op.value.type.element.bits
    kind = op.attrs["kind"]
    opposite = "min" if kind == "max" else "max"
    for test, operation in (("ge", f"{kind}.s{bits}"), ("lt", f"{opposite}.u{bits}")):
        applies = writer.compute("p", f"setp.{test}.s{bits}", value, 0)
        if when is not None:
            active = writer.compute("p", "not.pred", when[1:]) if when[0] == "!" else when
            applies = logic(writer, "and", applies, active)
        _update(writer, op, operation, address, applies, [[value]], [old] if old else None)


def _compare_and_swap_loop(
    writer: Writer, op: Op, dtype: DType, address: str, when: Register | None, values: list[Register], old: Register
) -> None:
    """Computes the update from a guess at what memory holds, and tries again if the guess was wrong."""
    bits = 16 * len(values)
    kind = op.attrs["kind"]
    again = writer.label("retry")
    with writer.only_if(when) if when else writer.scope():
        writer.do(f"ld.relaxed.{op.attrs['scope']}.{space_of(op)}.b{bits} {old}, {address}")
        writer.raw(f"{again}:")
        guess = writer.variable(old)
        current = _from_operand(writer, dtype, [guess], len(values))
        updated = values if kind == "exch" else arithmetic(writer, kind, dtype, [current, values])
        _update(writer, op, f"cas.b{bits}", address, None, [[guess], _as_operand(writer, dtype, updated)], [old])
        writer.do(f"bra {again}", when=writer.compute("p", f"setp.ne.b{bits}", old, guess))
