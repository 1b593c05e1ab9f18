"""What the two pipeliners share: which loads may start early, and how their data then reaches its users.

A *staged* load is copied from global to shared memory by hardware, with no register in between, some time before its
data is needed. If it feeds a dot, the copy goes straight into the buffer that the dot reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import attrs

from minitri.ir import Buffer, Builder, Kernel, Op, Value
from minitri.ir.layout import axis_bits, bits_in_memory_order, log2, swizzled
from minitri.ir.ops import Trait, is_formula, is_volatile, traits
from minitri.ir.transfers import in_order
from minitri.passes.allocate import out_of_shared_memory
from minitri.passes.analysis.aliasing import may_alias
from minitri.passes.analysis.ordering import Ordering, releases
from minitri.passes.analysis.structure import Origins, Structure, describe
from minitri.passes.context import Context

_SMALLEST_COPY = 4  # bytes that one cp.async can move
_UNCACHED_COPY = 16  # any smaller one goes through the L1 cache


def buffer_for(block: Value, axis: int) -> Buffer:
    """A buffer that copies can fill along `axis` and warps can read along either, without bank conflicts."""
    shape, size = block.type.shape, block.type.element.bytes
    has_rows = block.type.size >= 8 * shape[axis]
    arrangement = swizzled(shape, axis, size) if has_rows else in_order(bits_in_memory_order(shape, axis), size)
    return Buffer(block.type.element, shape, arrangement=arrangement)


@attrs.define(eq=False)
class Staged:
    load: Op
    buffer: Buffer
    stores: list[Op]  # the `shared_store`s that the copy makes needless
    readers: list[Op]  # the ops that still want the block in registers

    @staticmethod
    def of(load: Op, users: Mapping[Value, list[Op]]) -> Staged:
        block, axis = load.result.type, load.attrs["axis"]
        buffer, stores = buffer_for(load.result, axis), list[Op]()
        vector = axis_bits(block.shape, axis)[: log2(16 // block.element.bytes)]
        for user in users[load.result] if pads_with_zero(load) else ():
            wanted = user.operands[0].type
            if user.name != "shared_store" or not isinstance(wanted, Buffer) or (stores and wanted != buffer):
                continue
            if all(wanted.arrangement.offset(bit) == block.element.bytes << at for at, bit in enumerate(vector)):
                buffer = wanted
                stores.append(user)
        return Staged(load, buffer, stores, [user for user in users[load.result] if user not in stores])

    @property
    def can_copy(self) -> bool:
        size = self.load.attrs["vector"] * self.buffer.element.bytes
        return bool(size >= (_UNCACHED_COPY if self.load.attrs.get("cache") == "cg" else _SMALLEST_COPY))

    @property
    def why_no_copy(self) -> str:
        if self.load.attrs.get("cache") == "cg":
            return f"cp.async cannot pass the L1 cache by, as `.cg` asks, with under {_UNCACHED_COPY} bytes at a time"
        return f"cp.async cannot move under {_SMALLEST_COPY} bytes at a time"

    @property
    def replaced(self) -> list[Op | None]:
        return [self.load, *self.stores, *(store.operands[0].op for store in self.stores)]

    def allocate(self, builder: Builder, **attributes: int) -> Value:
        builder.location = self.load.location
        allocation = builder.value("allocate", type=self.buffer, **attributes)
        allocation.name = self.load.result.name
        return allocation

    def copy(self, builder: Builder, buffer: Value, mapping: Mapping[Value, Value]) -> None:
        pointer, mask = (mapping.get(operand, operand) for operand in self.load.operands[:2])
        builder.location = self.load.location
        builder.op(
            "copy", [pointer, mask, buffer], **{name: self.load.attrs[name] for name in ("axis", "run", "vector")}
        )

    def read(self, builder: Builder, buffer: Value) -> Value:
        """The block that the load would have given."""
        builder.location = self.load.location
        same = {name: value for name, value in self.load.attrs.items() if name == "same"}
        block = builder.value("shared_load", buffer, type=self.load.result.type, **same)
        block.name = self.load.result.name
        _, mask, other = self.load.operands
        return block if pads_with_zero(self.load) else builder.value("select", mask, block, other)


def pads_with_zero(load: Op) -> bool:
    _, mask, other = load.operands
    return mask.constant == 1 or repr(other.constant) in ("0", "0.0")


def is_plain_load(op: Op) -> bool:
    return op.name == "load" and not is_volatile(op)


def can_run_early(op: Op) -> bool:
    """Whether an op of an address's computation may be made a second time, ahead, and would give the same."""
    return (is_plain_load(op) or is_formula(op)) and "changing" not in op.attrs


class Overtaking:
    """Whether loads may start before the ops that the program has in front of them, and end after those behind."""

    def __init__(self, kernel: Kernel, structure: Structure) -> None:
        self.kernel, self.structure = kernel, structure
        self.ordering = [op for op in structure.position if Trait.ORDERS in traits(op)]
        self.writing: dict[Origins, list[Op]] = {}  # by the arguments that they may go through
        for op in structure.position:
            if Trait.WRITES in traits(op):
                self.writing.setdefault(structure.accessed(op), []).append(op)
        self.listens = Ordering(structure).listens

    def obstacles(self, loads: Mapping[Op, Op], excused: Callable[[Op], bool]) -> dict[Op, str]:
        """The ops in the way, each with the reason.

        Each load comes with the op by which it is sure to be over. It may read memory at any time before that op.
        """
        structure = self.structure
        obstacles: dict[Op, str] = {}
        for load, over in loads.items():
            for op in self.ordering:
                if self._orders(op, load, over) and not excused(op):
                    obstacles[op] = f"no load may pass the `{op.name}` on line {op.location and op.location.line}"
            read = structure.accessed(load)
            for written, stores in self.writing.items():
                if may_alias(read, written):
                    earlier = (op for op in stores if structure.may_precede(op, over) and not excused(op))
                    why = f"a store through {describe(self.kernel, written)} may change what it loads"
                    obstacles = dict.fromkeys(earlier, why) | obstacles
        return obstacles

    def _orders(self, effect: Op, load: Op, over: Op) -> bool:
        structure, is_atomic = self.structure, effect.name == "atomic"
        # Kernels also wait on relaxed atomics, and count on what follows the wait coming after it.
        holds_back = not is_atomic or self.listens or effect.attrs["sem"] == "acquire"
        if holds_back and structure.may_precede(effect, load):
            return True
        # A flag may tell another program that it can overwrite what was loaded.
        signals = not is_atomic or releases(effect)
        is_late = over is not load and structure.position[effect] < structure.position[over]
        return signals and is_late and structure.may_precede(load, effect)


def check_stages(context: Context, structure: Structure, loop: Op, loads: Iterable[Staged], stages: int) -> None:
    """Refuse a `num_stages` whose dot operands alone cannot fit. Less than that, the compiler makes fit by itself."""
    operands = [each for each in loads if each.stores and each.load.attrs["vector"] * each.buffer.element.bytes == 16]
    pointers = (each.load.operands[0] for each in operands)
    sources = structure.slice(pointers, until=lambda value: not structure.is_inside(value, loop))
    # Triton spends some of the stages on indices that the loop loads, so authors ask for more than the tiles get.
    if any(value.made_by("load") and structure.is_inside(value, loop) for value in sources):
        stages = (stages + 1) // 2
    # For mma.sync one stage may be counted as living in registers.
    buffers = stages if loop.body.find("wgmma") else stages - 1
    if (needed := buffers * sum(each.buffer.bytes for each in operands)) > context.target.shared_limit:
        listed = [(buffers, each.buffer, each.load) for each in operands]
        raise out_of_shared_memory(context, needed, listed)
