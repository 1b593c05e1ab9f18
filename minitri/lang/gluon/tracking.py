"""The layout of each block, by Gluon's rules, and the anchors that hold the compiler to it.

The builders that Gluon shares with Triton know no layouts. So a block's is worked out when it is asked for, from the
op that made it. At the end, each op that cares which thread holds what is given its layout as an attribute. Layout
inference starts from those, and finds no conflict but where the author wrote `convert_layout`.
"""

from __future__ import annotations

import functools
import itertools

from minitri.errors import CompilationError
from minitri.ir import Buffer, Kernel, Op, Value
from minitri.ir.core import flows
from minitri.ir.layout import apply, bits_of, is_legal, permutation, spread, squeeze
from minitri.ir.ops import ACCESSES, COLLECTIVES, CONTROL, ELEMENTWISE
from minitri.lang.gluon.layouts import (
    AutoLayout,
    Bases,
    BlockedLayout,
    CoalescedLayout,
    DistributedLayout,
    SliceLayout,
)

AUTO = AutoLayout()
_ON_CHIP = {"cp_async", "cluster_send", "shared_store", "shared_gather", "shared_update", "tensor_store"}
_ANCHORED = ACCESSES | COLLECTIVES | _ON_CHIP | {"asm"}
_ALIKE = ELEMENTWISE | _ANCHORED | {"assemble"}  # their operands have one layout
_FOLLOWING = _ALIKE | {"broadcast", "reshape", "permute", "part", "gather"}


def _blocks(values: list[Value]) -> list[Value]:
    return [value for value in values if value.type.shape and not isinstance(value.type, Buffer)]


class Layouts:
    def __init__(self) -> None:
        self.known: dict[Value, DistributedLayout] = {}
        self.initial: dict[Value, Value] = {}  # of each variable of a loop
        self._bases = functools.cache(DistributedLayout.on)

    def __getitem__(self, block: Value) -> DistributedLayout:
        pending = [block]  # an unrolled loop is too deep for recursion
        while pending:
            value = pending[-1]
            sources = [] if value in self.known else self._sources(value)
            if missing := [source for source in sources if source not in self.known]:
                pending += missing
            elif pending.pop() not in self.known:
                self.known[value] = self._derive(value, sources)
        return self.known[block]

    def bases(self, block: Value) -> Bases | None:
        return self._bases(self[block], block.type.shape)

    def _sources(self, value: Value) -> list[Value]:
        op = value.op
        if op is None:
            return [self.initial[value]] if value in self.initial else []
        if op.name in CONTROL:
            writers = next(writers for writers, readers in flows(op) if value in readers)
            return [writer.operands[position] for writer, position in writers]
        if op.name == "wgmma_wait":
            return [op.operands[op.results.index(value)]]
        return _blocks([op.indices] if op.name == "gather" else op.operands) if op.name in _FOLLOWING else []

    def _derive(self, value: Value, sources: list[Value]) -> DistributedLayout:
        source = next((each for each in sources if self.bases(each)), None)
        if source is None:
            return next((self[each] for each in sources if isinstance(self[each], CoalescedLayout)), AUTO)
        if not is_legal(value.type.shape):
            return AUTO
        op = value.op
        if op is not None and op.name == "reduce":
            return SliceLayout(op.attrs["axes"][0], self[source])
        if op is not None and op.name in ("reshape", "permute", "part", "assemble"):
            return self._rearranged(op, source)
        return self[source]

    def _rearranged(self, op: Op, source: Value) -> DistributedLayout:
        layout = self[source]
        bases = self.bases(source)
        shape = op.result.type.shape
        assert bases is not None
        if op.name == "reshape":
            wider = source.type.shape
            while isinstance(layout, SliceLayout) and len(wider) < len(shape):  # as `x[:, None]` undoes a slice
                wider = layout.parent_shape(wider)
                layout = layout.parent
            return layout if wider == shape else bases.as_layout(shape)
        if op.name == "permute":
            if isinstance(layout, BlockedLayout):
                return layout.permuted(op.attrs["order"])
            return bases.relabel(functools.partial(apply, permutation(source.type.shape, op.attrs["order"]))).as_layout(
                shape
            )
        bits = op.attrs["bits"]
        if op.name == "part" and source.type.shape == (*shape, 2) and bits == 1 and bits in bases.registers:
            return SliceLayout(len(shape), layout)
        if (
            op.name == "assemble"
            and isinstance(layout, BlockedLayout)
            and shape == (*source.type.shape, 2)
            and bits == 1
        ):
            return layout.joined()
        if op.name == "part":
            return bases.relabel(lambda basis: squeeze(basis, bits)).as_layout(shape)
        bases = bases.relabel(lambda basis: spread(basis, bits))
        return bases._replace(registers=(*bits_of(bits), *bases.registers)).as_layout(shape)

    def anchor(self, kernel: Kernel) -> None:
        """Refuse blocks that meet but whose layouts differ, and give each op that cares its layout."""
        for op in kernel.body.find(*CONTROL):
            for writers, _ in flows(op):
                self._common([writer.operands[at] for writer, at in writers], "that one variable is given", op)
        for op in kernel.body.find(*_ALIKE):
            if (bases := self._common(op.operands, "of the operands", op)) and op.name in _ANCHORED:
                op.attrs["layout"] = bases.anchor

    def _common(self, values: list[Value], whose: str, op: Op) -> Bases | None:
        laid_out = [(block, bases) for block in _blocks(values) if (bases := self.bases(block))]
        for (first, ours), (second, theirs) in itertools.pairwise(laid_out):
            if theirs.in_ir != ours.in_ir:
                message = f"the layouts {whose} differ: {self[first]} and {self[second]}"
                raise CompilationError(f"{message}. Use `gl.convert_layout` on one.", op.location)
        return laid_out[0][1] if laid_out else None
