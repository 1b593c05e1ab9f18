"""`inline_asm`: PTX that each thread runs once, on all the elements that it holds.

The IR's `asm` is elementwise. So each register of an operand is made a block of its own, with one element for each
thread. The layouts are chosen so that the steps there and back move no data.

    %x : f32[256], 2 in each of 128 threads       %y = permute %x, with its registers' bits before its threads'
                                           =>     %a = part %y {index=0} : f32[128]
    inline_asm %x                                 %b = part %y {index=1} : f32[128]
                                                  asm %a, %b
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.ir import Type, Value
from minitri.ir.layout import LANE_BITS, Shape, bits_of, log2, squeeze
from minitri.lang.gluon.blocks import distributed_type
from minitri.lang.gluon.buffers import Descriptor
from minitri.lang.gluon.layouts import Bases
from minitri.lang.gluon.state import state
from minitri.lang.python.source import ConstexprFunction
from minitri.lang.semantics import checks, dtypes
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import as_tensor
from minitri.lang.semantics.primitives import check_constraints
from minitri.lang.semantics.tensor import describe, emit, emit_op, tensor


@builtin
def inline_asm(asm: Any, constraints: Any = "", args: Any = (), result_types: Any = (), is_pure: bool = False) -> Any:
    """Run PTX once in each thread. A block is as many operands as a thread has registers for it, in the layout's order.

    Args:
        asm: The PTX, or a `constexpr_function` that gives it. That is passed `(outputs, inputs)`, in which each
            result and each argument is a tuple of names such as "$0".
        constraints: The kinds of all the registers, as one string, or a tuple with one kind for each result and
            argument.
        args: Blocks, scalars and buffers. A buffer is the address of its first element, as an int32.
        result_types: A scalar type or a `distributed_type`, or a tuple of them, which gives a tuple. Threads that
            hold the same element must give it the same value.
        is_pure: Whether the PTX has no effect but its results. It cannot be if it takes a buffer.
    """
    is_pure = checks.flag(is_pure, "`is_pure`")
    types = [_Registers(each) for each in checks.sequence(result_types)]
    arguments = [_as_argument(each, is_pure) for each in checks.sequence(args)]
    taken = [_Registers(each.type) for each in arguments]
    counts = [each.count for each in (*types, *taken)]
    outputs = sum(counts[: len(types)])
    text = _text(asm, counts, len(types))
    kinds = check_constraints(text, _constraints(constraints, counts), outputs, sum(counts) - outputs)

    # A scalar that might differ between threads would be worked out by one of them, for all.
    is_scalar = (is_pure or not types) and not any(each.shape for each in (*types, *taken))
    shape = () if is_scalar else (_threads(),)
    operands = [register for each, x in zip(taken, arguments, strict=True) for register in each.split(x, shape)]
    results = [Type(each.dtype.element, shape) for each in types for _ in range(each.count)]
    op = emit_op("asm", operands, results, text=text, constraints=kinds, pack=1, pure=is_pure)
    if shape:
        bases = _by_thread(shape)
        op.attrs["layout"] = bases.anchor
        state().layouts.known.update(dict.fromkeys((*operands, *op.results), bases.as_layout(shape)))
    left = iter(op.results)
    joined = tuple(each.join([*itertools.islice(left, each.count)]) for each in types)
    return joined if isinstance(result_types, tuple) else joined[0]


def _as_argument(value: Any, is_pure: bool) -> tensor:
    if not isinstance(value, Descriptor):
        return as_tensor(value)
    checks.require(not is_pure, f"`inline_asm` cannot be pure if it takes {value}")
    return value._address()


def _text(asm: Any, counts: Sequence[int], results: int) -> str:
    if not isinstance(asm, ConstexprFunction):
        return checks.string(asm, "`asm`, unless it is a `constexpr_function`,")
    numbers = itertools.count()
    names = tuple(tuple(f"${next(numbers)}" for _ in range(count)) for count in counts)
    return checks.string(unwrap(asm(names[:results], names[results:])), "what `asm` gives")


def _constraints(given: Any, counts: Sequence[int]) -> str:
    if not isinstance(given, tuple):
        return checks.string(given, "`constraints`, unless it is a tuple,")
    checks.require(len(given) == len(counts), f"`constraints` needs one for each result and argument: {len(counts)}")
    kinds = [checks.string(kind, "each of `constraints`") for kind in given]
    return ",".join(kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count))


def _threads() -> int:
    return state().warps * state().blocks << LANE_BITS


def _by_thread(shape: Shape) -> Bases:
    """The layout of a row in which the low bits of an element's index are the number of its thread."""
    threads = tuple(bits_of(_threads() - 1))
    in_a_block = LANE_BITS + log2(state().warps)
    registers = tuple(bits_of(shape[0] - _threads()))
    return Bases(registers, threads[:LANE_BITS], threads[LANE_BITS:in_a_block], threads[in_a_block:])


class _Registers:
    """How a scalar or a block of some type lies in the threads."""

    def __init__(self, type: Any) -> None:
        self.type = type
        self.shape: Shape = tuple(type.shape) if isinstance(type, dtypes.block_type) else ()
        self.dtype = checks.scalar_type(type.element_ty if self.shape else type)
        bases = self._bases()
        self.count = 1 << len(bases.registers)
        self.repeating = sum(1 << at for at, basis in enumerate(bases.registers) if not basis)
        # The element's index bit for each bit of (register, thread), the highest first. It is zero for a copy.
        self.levels = [*bases.lanes, *bases.warps, *bases.blocks, *filter(None, bases.registers)][::-1]
        self.held = [basis for basis in self.levels if basis]
        self.register_bits = (1 << len(self.levels)) - _threads()

    def _bases(self) -> Bases:
        if not self.shape:
            return Bases((), (0,) * log2(_threads()), ())
        bases = self.type.layout.on(self.shape) if isinstance(self.type, distributed_type) else None
        if bases is None:
            raise CompilationError(
                f"`inline_asm` needs each block to have an explicit layout, not {describe(self.type)}"
            )
        state().require_fitting(self.type.layout, bases)
        swizzled = state().swizzled
        checks.require(not swizzled, f"`inline_asm` takes no blocks in a kernel with the swizzled layout {swizzled}")
        return bases

    def split(self, value: tensor, shape: Shape) -> list[Value]:
        """For each register, a block of this shape with each thread's element."""
        builder = current()
        if not self.shape:
            return [builder.broadcast(value.handle, shape)]
        held = self._anchored(value.handle).handle
        ordered = _reordered(held, sorted(self.held, reverse=True), self.held)
        with_gaps = builder.reshape(ordered, tuple(2 if basis else 1 for basis in self.levels))
        row = builder.reshape(builder.broadcast(with_gaps, (2,) * len(self.levels)), (1 << len(self.levels),))
        part = Type(self.dtype.element, shape)
        distinct = range(row.type.size // part.size)
        parts = [builder.value("part", row, type=part, bits=self.register_bits, index=at) for at in distinct]
        return [parts[squeeze(register, self.repeating)] for register in range(self.count)]

    def join(self, registers: list[Value]) -> tensor:
        """The inverse of `split`."""
        builder = current()
        if not registers[0].type.shape:
            return tensor(registers[0], self.dtype)
        distinct = [each for at, each in enumerate(registers) if not at & self.repeating]
        whole = Type(self.dtype.element, (1 << len(self.levels),))
        row = builder.value("assemble", *distinct, type=whole, bits=self.register_bits)
        copies = sum(1 << at for at, basis in enumerate(reversed(self.levels)) if not basis)
        once = Type(self.dtype.element, (1 << len(self.held),))
        row = builder.value(
            "part", row, type=once, bits=copies, index=0, alike=True, layout=_by_thread(whole.shape).anchor
        )
        block = builder.reshape(_reordered(row, self.held, sorted(self.held, reverse=True)), self.shape)
        return self._anchored(block) if self.shape else tensor(block, self.dtype)

    def _anchored(self, block: Value) -> tensor:
        return state().anchored(emit("hint", self.dtype, self.shape, tensor(block, self.dtype)), self.type.layout)


def _reordered(block: Value, before: list[int], after: list[int]) -> Value:
    """A block whose index bits, from the highest down, stand for the bases `before`, with them in another order."""
    if before == after:
        return block
    bits = current().reshape(block, (2,) * len(before))
    return current().value("permute", bits, type=bits.type, order=tuple(map(before.index, after)))
