"""Checks that an op's layouts fit the warps that run it, and that its instructions can work with them.

Only `convert` moves an element to another thread at will. Every other op dictates its result's layout, given its
operands'.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from minitri.ir import transfers
from minitri.ir.core import Op, Value, broadcast_mask
from minitri.ir.declarations import Stage
from minitri.ir.fragments import fewest_steps, fragment_bits, lacking_for_dots, operand_layout, scale_layout
from minitri.ir.layout import Layout, axis_bits, axis_mask, log2, replicated, stays_in_warp
from minitri.ir.ops import ACCESSES, ELEMENTWISE
from minitri.ir.ops.queries import rows_of
from minitri.ir.ops.type_rules import require
from minitri.ir.tensor_layouts import for_dot, tensor_transfer
from minitri.ir.types import Buffer
from minitri.ir.verifier.form import covers
from minitri.ir.verifier.placement import Place
from minitri.target import SENT_WORD, WARPGROUP, Feature

# If each block of a cluster is a program, only ops that move nothing between threads can take a layout over blocks.
_LOCAL = ELEMENTWISE - {"asm"} | {"constant", "arange", "broadcast", "reshape", "permute", "load", "store"}
_PASS_ON = "for", "while", "if", "yield"


class _Layouts:
    def __init__(self, op: Op, place: Place) -> None:
        self.op = op
        self.place = place
        self.stage = place.kernel.stage

    def of(self, value: Value) -> Layout:
        """To these rules a cluster's blocks are just more warps."""
        return (value.type.layout or replicated(self.place.warps)).over_blocks(1)

    def gives(self, value: Value, *layouts: Layout) -> None:
        """A single element is in every thread, so it has no other layout to disagree with."""
        agrees = value.type.size == 1 or self.of(value) in layouts
        require(agrees, f"needs the layout {layouts[0]} where it has {self.of(value)}")

    def stays_in_warp(self, mask: int) -> None:
        crosses = sum(self.of(self.op.blocks[0]).warps) & mask
        require(self.stage < Stage.LOWERED or not crosses, "crosses warps")


def check_layouts(op: Op, place: Place) -> None:
    kernel = place.kernel
    if kernel.stage < Stage.LAID_OUT:
        if op.name in ("mma", "wgmma"):
            require("layout" in op.attrs, "needs the attribute `layout` until there are layouts")
            _check_sum(op, Layout(*op.attrs["layout"]), place)
        elif "layout" in op.attrs:
            anchor = Layout(*op.attrs["layout"])
            shaped = (value.type for value in (*op.operands, *op.results) if not isinstance(value.type, Buffer))
            size = next((block.size for block in shaped if block.shape), 0)
            fits = covers(anchor, size) and 1 << len(anchor.warps) == place.warps
            require(fits, f"needs a `layout` that covers each element, with {place.warps} warps")
        return
    is_spread = kernel.launch.spread > 1
    for layout in filter(None, (value.type.layout for value in (*op.operands, *op.results))):
        blocks = 1 << len(layout.blocks)
        warps = (blocks if is_spread else 1) << len(layout.warps)
        require(warps == place.warps, f"has a layout for {warps} warps where {place.warps} run")
        if layout.blocks or (is_spread and kernel.stage >= Stage.ALLOCATED):
            require(blocks == kernel.launch.cluster, f"has a layout for {blocks} blocks, which is not the cluster")
        if layout.blocks and not is_spread:
            require(op.name in _LOCAL or op.name in _PASS_ON, "cannot take a block that is spread over a cluster")
            require(all(layout.blocks) or op.name != "store", "would store each element from several blocks")
    if rule := _RULES.get(op.name):
        rule(op, _Layouts(op, place))


def _reshape(op: Op, layouts: _Layouts) -> None:
    layouts.gives(op.result, layouts.of(op.source))


def _broadcast(op: Op, layouts: _Layouts) -> None:
    layouts.gives(op.source, layouts.of(op.result).without(broadcast_mask(op)))


def _permute(op: Op, layouts: _Layouts) -> None:
    layouts.gives(op.result, layouts.of(op.source).permuted(op.source.type.shape, op.attrs["order"]))


def _part(op: Op, layouts: _Layouts) -> None:
    require("alike" in op.attrs or not sum(layouts.of(op.source).warps) & op.attrs["bits"], "crosses warps")
    layouts.gives(op.result, layouts.of(op.source).without(op.attrs["bits"]))


def _assemble(op: Op, layouts: _Layouts) -> None:
    for part in op.operands:
        layouts.gives(part, layouts.of(op.result).without(op.attrs["bits"]))


def _reduce(op: Op, layouts: _Layouts) -> None:
    block = op.blocks[0]
    mask = axis_mask(block.type.shape, *op.attrs["axes"])
    layouts.stays_in_warp(mask)
    layouts.gives(op.results[0], layouts.of(block).without(mask), layouts.of(block).scattered(mask))


def _scan(op: Op, layouts: _Layouts) -> None:
    layouts.stays_in_warp(axis_mask(op.blocks[0].type.shape, op.attrs["axis"]))


def _convert(op: Op, layouts: _Layouts) -> None:
    stays = stays_in_warp(layouts.of(op.source), layouts.of(op.result))
    require(layouts.stage < Stage.LOWERED or stays, "crosses warps")


def _access(op: Op, layouts: _Layouts) -> None:
    if "axis" not in op.attrs:
        require(op.name != "cp_async", "needs the attribute `vector`")
        return
    shape = op.pointer.type.shape
    widest = op.attrs.get("ragged", op.attrs["vector"])
    require(widest <= layouts.of(op.pointer).run(shape, op.attrs["axis"]), "has a vector that no one thread holds")
    if op.name == "cp_async":
        buffer = op.buffer.type
        assert isinstance(buffer, Buffer)
        offsets = [buffer.shared_layout.offset(bit) for bit in axis_bits(shape, op.attrs["axis"])[: log2(widest)]]
        in_a_row = [buffer.element.bytes << position for position in range(len(offsets))]
        require(offsets == in_a_row, "has a vector whose elements are not neighbours in the buffer")


def _check_transfer(name: object, layout: Layout, buffer: Value, order: tuple[int, ...] = ()) -> None:
    assert isinstance(buffer.type, Buffer)
    require(name, "needs its transfer to be chosen")
    way = transfers.named(name, layout, buffer.type.shared_layout, buffer.type.element.bytes, order)
    require(way, "names a transfer that its layouts do not allow")


def _stays_in_block(value: Value, buffer: Value) -> None:
    assert isinstance(buffer.type, Buffer)
    blocks = buffer.type.shared_layout.blocks
    held = value.type.layout.over_blocks(1 << len(blocks)).blocks if value.type.layout else ()
    pairs = itertools.zip_longest(held, blocks, fillvalue=0)
    require(all(kept in (0, basis) for basis, kept in pairs), "reaches for elements that lie in another block")


def _cluster_store(op: Op, layouts: _Layouts) -> None:
    assert isinstance(op.buffer.type, Buffer)
    require(op.buffer.type.shared_layout.blocks, "needs a buffer that is distributed over a cluster")
    _check_transfer(op.attrs["transfer"], layouts.of(op.value), op.buffer)
    kind, together = op.attrs["transfer"]
    require(kind == "vector", "cannot use stmatrix")
    width = op.value.type.element.bytes << len(together)
    require(op.name != "cluster_send" or width >= SENT_WORD, "moves only whole words")


def _shared_load(op: Op, layouts: _Layouts) -> None:
    _stays_in_block(op.result, op.buffer)
    if layouts.stage is Stage.FINAL:
        _check_transfer(op.attrs.get("transfer"), layouts.of(op.result), op.buffer)


def _shared_store(op: Op, layouts: _Layouts) -> None:
    _stays_in_block(op.value, op.buffer)
    if layouts.stage is Stage.FINAL:
        _check_transfer(op.attrs.get("transfer"), layouts.of(op.value), op.buffer)
        allows_matrices = layouts.place.kernel.target.has(Feature.STMATRIX) and not layouts.of(op.value).copies
        require(allows_matrices or op.attrs["transfer"][0] == "vector", "cannot use stmatrix here")


def _tensor_transfer(op: Op, layouts: _Layouts) -> None:
    assert isinstance(op.buffer.type, Buffer)
    _stays_in_block(op.result if op.results else op.value, op.buffer)
    layout = layouts.of(op.result if op.results else op.value)
    require(tensor_transfer(layout, op.buffer.type), "has a layout in which no warp can reach its elements")
    require(layouts.stage < Stage.FINAL or "words" in op.attrs, "needs its `words` to be chosen")


def _box(op: Op, layouts: _Layouts) -> None:
    if rows := rows_of(op):
        require(layouts.place.kernel.target.has(Feature.TCGEN05), "cannot gather or scatter on this target")
        require(layouts.of(rows).registers[:2] == (1, 2), "needs each four rows in one thread")
        require(op.name == "tma_load" or "by_all" in op.attrs, "scatters, so it must be counted `by_all`")


def _check_sum(dot: Op, layout: Layout, place: Place) -> None:
    """The instructions fix which lane has which row and column (`fragments.py`)."""
    shape = dot.result.type.shape
    require(covers(layout, dot.result.type.size), "needs a layout that covers each element")
    require(1 << len(layout.warps) == place.warps, f"has a layout that is not for its {place.warps} warps")
    if dot.attrs.get("unit") == "fma":
        return
    if lacking := lacking_for_dots(place.kernel.target, dot.a.type.element):
        require(False, f"needs {lacking.value}, which {place.kernel.target.name} lacks")
    if dot.scales:
        target = place.kernel.target
        needed = Feature.SCALED_MMA if dot.name == "mma" else Feature.TCGEN05
        require(target.has(needed), f"with scales needs another target than {target.name}")
    rows = axis_mask(shape, len(shape) - 2)
    columns = axis_mask(shape, len(shape) - 1)
    fits = not sum(layout.lanes[:2]) & ~columns and not sum(layout.lanes[2:]) & ~rows
    second_column = layout.lanes[0] >> 1 or int(shape[-1] > 1)
    fits = fits and second_column in (0, *layout.registers)
    if dot.name == "wgmma":
        require(32 * place.warps >= WARPGROUP, "needs a whole warpgroup")
        fits = (
            fits and layout.lanes[:2] == (2, 4) and all(basis & rows for basis in layout.lanes[2:] + layout.warps[:2])
        )
        fits = fits and bool(sum(layout.registers) & rows)
        if not place.kernel.target.has(Feature.WGMMA):
            require(place.kernel.stage < Stage.ALLOCATED, f"needs wgmma, which {place.kernel.target.name} lacks")
            fits = fits and bool(tensor_transfer(layout, for_dot(dot.result.type)))
    require(fits, "has a sum whose layout the tensor cores cannot give")


def _dot(op: Op, layouts: _Layouts) -> None:
    sums = layouts.of(op.result)
    _check_sum(op, sums, layouts.place)
    is_final = layouts.stage is Stage.FINAL
    require(not is_final or op.name == "mma" or "columns" in op.attrs, "needs its `columns` to be chosen")
    for side, scale in enumerate(op.scales):
        layouts.gives(scale, scale_layout(op, side, sums))
    for side, operand in enumerate((op.a, op.b)):
        wanted = operand_layout(op, side, sums)
        if not isinstance(operand.type, Buffer):
            layouts.gives(operand, wanted)
        elif is_final and op.name == "mma":
            name = op.attrs.get("transfers", (None, None))[side]
            _check_transfer(name, wanted, operand, fragment_bits(op, side, sums))
    if is_final and ("unrolled" in op.attrs or "apart" in op.attrs):
        _check_rolled(op, sums)


def _check_rolled(dot: Op, sums: Layout) -> None:
    require(dot.attrs["unit"] == "fma", "can be a loop only if it is by multiply-adds")
    require("unrolled" in dot.attrs, "has sums `apart` only if it is a loop")
    in_buffers = all(isinstance(operand.type, Buffer) for operand in (dot.a, dot.b))
    require(in_buffers, "can be a loop only if both operands are in buffers")
    is_whole = fewest_steps(dot) <= dot.attrs["unrolled"] < dot.a.type.shape[-1]
    require(is_whole, "needs `unrolled` to be less than K, and no less than what one read of an operand spans")
    require(not dot.attrs.get("apart", 0) & ~sum(sums.registers), "can set `apart` only sums that one thread holds")


_RULES: dict[str, Callable[[Op, _Layouts], None]] = {
    **dict.fromkeys((*ACCESSES, "cp_async"), _access),
    "reshape": _reshape,
    "broadcast": _broadcast,
    "permute": _permute,
    "part": _part,
    "assemble": _assemble,
    "reduce": _reduce,
    "scan": _scan,
    "convert": _convert,
    "shared_load": _shared_load,
    "shared_store": _shared_store,
    "cluster_store": _cluster_store,
    "cluster_send": _cluster_store,
    "tensor_load": _tensor_transfer,
    "tensor_store": _tensor_transfer,
    "tma_load": _box,
    "tma_store": _box,
    "mma": _dot,
    "wgmma": _dot,
}
