"""Tensor memory, and the dots that work in it. `ir/tensor_layouts.py` has the layouts that they rely on.

These instructions are asynchronous, and a barrier does not order them by itself. So each has a fence on either side:
one for whatever barrier came before it, and one for whatever barrier follows.
"""

from __future__ import annotations

from minitri.ir import Buffer, Op, Value
from minitri.ir.formats import SPACED, standard_of
from minitri.ir.fragments import depth_bits, wgmma_steps
from minitri.ir.layout import LANE_BITS, log2, span
from minitri.ir.tensor_layouts import LANES, TensorTransfer, address_of, dot_tile, tensor_copy, tensor_transfer
from minitri.ptxgen.clusters import multicast_mask
from minitri.ptxgen.descriptors import MatrixDescriptor
from minitri.ptxgen.emitter import Emitter, Handler, Sum
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.roles import mbarrier_address, one_thread
from minitri.ptxgen.shared_memory import SharedBlock
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register, braces
from minitri.target import DOT_DEPTH_BYTES, TENSOR_LANES

_AFTER_A_BARRIER = "tcgen05.fence::after_thread_sync"
_BEFORE_A_BARRIER = "tcgen05.fence::before_thread_sync"
_DESCRIPTOR_VERSION = 1 << 46
# For each type of operand: the kind of instruction, and the type's number in that kind.
_KINDS = {
    "f16": ("f16", 0),
    "bf16": ("f16", 1),
    "f32": ("tf32", 2),
    "e4m3": ("f8f6f4", 0),
    "e5m2": ("f8f6f4", 1),
    "u8": ("i8", 0),
    "i8": ("i8", 1),
}
_SUMS = {"f16": 0, "f32": 1, "i32": 2}
_SCALED_KINDS = {
    "MXFP8": "mxf8f6f4.block_scale.block32",
    "MXFP4": "mxf4.block_scale.block32",
    "NVFP4": "mxf4nvf4.block_scale.block16",
}
_SCALED_FORMATS = {"e4m3": 0, "e5m2": 1, "e2m1": 1, SPACED: 5}  # each one's number in its kinds


def _group(emitter: Emitter) -> str:
    """All of a kernel's instructions must name the same."""
    return f"cta_group::{2 if emitter.kernel.launch.paired else 1}"


def _is_first_warp(emitter: Emitter) -> Register:
    return emitter.writer.compute("p", "setp.lt.u32", emitter.thread_in_block, 32)


def _reserve(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    word = SharedBlock(emitter, op.buffer).at(0)
    columns = emitter.kernel.launch.columns
    if emitter.kernel.launch.paired:  # the other block must have started
        emitter.handlers["cluster_barrier"](emitter, op)
    with writer.only_if(_is_first_warp(emitter)):
        writer.do(f"tcgen05.alloc.{_group(emitter)}.sync.aligned.shared::cta.b32 {word}, {columns}")
        writer.do(f"tcgen05.relinquish_alloc_permit.{_group(emitter)}.sync.aligned")  # or no other block gets any
    writer.do(_BEFORE_A_BARRIER)
    writer.do("bar.sync 0")
    writer.do(_AFTER_A_BARRIER)
    address = writer.fresh("r")
    writer.do(f"ld.shared.b32 {address}, {word}")
    emitter.tensor_memory = writer.compute("r", "shfl.sync.idx.b32", address, 0, 31, -1)


def _free(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    columns = emitter.kernel.launch.columns
    emitter.handlers["cluster_barrier" if emitter.kernel.launch.paired else "barrier"](emitter, op)
    with writer.only_if(_is_first_warp(emitter)):
        writer.do(_AFTER_A_BARRIER)
        writer.do(f"tcgen05.dealloc.{_group(emitter)}.sync.aligned.b32 {emitter.tensor_memory}, {columns}")


def _address(emitter: Emitter, buffer: Value, index: int, term: Register | None = None) -> str:
    """Of the element with this index. `term` is the warp's part."""
    block = SharedBlock(emitter, buffer)
    base = emitter.writer.compute("r", "add.s32", block.base, term) if term else block.base
    layout = block.type.shared_layout
    return emitter.address(Sum(base, block.skip + address_of(layout.offset(index) ^ layout.origin)), "r")


class _Move:
    """The instructions with which each warp moves its part of a block."""

    def __init__(self, emitter: Emitter, op: Op, block: Value, packing: str) -> None:
        buffer = op.buffer
        assert isinstance(buffer.type, Buffer)
        layout = emitter.layout(block)
        way = tensor_transfer(layout, buffer.type, op.attrs["words"])
        assert way is not None
        offset = buffer.type.shared_layout.offset
        self.emitter = emitter
        self.buffer = buffer
        self.way: TensorTransfer = way
        self.suffix = f"sync.aligned.{way.shape}.x{way.repeats}{packing * way.joins_columns}.b32"
        self.second_half = f", {address_of(offset(layout.lanes[-1]))}" if way.shape == "16x32bx2" else ""
        warps = [*LANES[5:], *map(offset, layout.warps[2:])]
        with emitter.writer.before_loop():  # coming from a shuffle tells ptxas that the whole warp agrees
            thread = emitter.writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
        self.term = emitter.thread_term([0] * LANE_BITS + list(map(address_of, warps)), thread=thread)

    def address(self, index: int) -> str:
        return _address(self.emitter, self.buffer, index, self.term) + self.second_half


def _load(emitter: Emitter, op: Op) -> Elements:
    writer = emitter.writer
    move = _Move(emitter, op, op.result, ".pack::16b")
    element = op.result.type.element
    within = span(move.way.together)
    loaded = {}
    writer.do(_AFTER_A_BARRIER)
    for first in span(move.way.apart):
        loaded[first] = [writer.fresh("r") for _ in range(len(within) // move.way.in_a_word)]
        writer.do(f"tcgen05.ld.{move.suffix} {braces(loaded[first])}, {move.address(first)}")
    writer.do("tcgen05.wait::ld.sync.aligned")
    writer.do(_BEFORE_A_BARRIER)
    held: dict[int, Register] = {}
    for first, words in loaded.items():
        elements = [each for word in words for each in unpack(writer, element, [word], move.way.in_a_word)]
        held.update(zip((first | each for each in within), elements, strict=True))
    return [[held[index] for index in emitter.layout(op.result).held]]


def _store(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    move = _Move(emitter, op, op.value, ".unpack::16b")
    held = emitter.by_index(op.value)
    element = op.value.type.element
    step = move.way.in_a_word
    owner = emitter.owner_in_block(op.value, -TENSOR_LANES)  # each of a warpgroup's warps has lanes of its own to fill
    writer.do(_AFTER_A_BARRIER)
    for first in span(move.way.apart):
        elements = [held[first | each] for each in span(move.way.together)]
        words = [pack(writer, element, elements[at : at + step])[0] for at in range(0, len(elements), step)]
        writer.do(f"tcgen05.st.{move.suffix} {move.address(first)}, {braces(words)}", owner)
    writer.do("tcgen05.wait::st.sync.aligned")
    writer.do(_BEFORE_A_BARRIER)


def _type_fields(op: Op) -> dict[int, int]:
    if op.scales:
        a, b = (_SCALED_FORMATS[name] for name in op.attrs["formats"])
        return {7: a, 10: b, 23: standard_of(op) != "NVFP4"}
    a, b = (_KINDS[operand.type.element.name][1] for operand in (op.a, op.b))
    return {4: _SUMS[op.accumulator.type.element.name], 7: a, 10: b}


def _scales_of_a_step(emitter: Emitter, op: Op, corner: tuple[int, int], step: int) -> tuple[list[str], int]:
    """The addresses of an instruction's scales, and the fields of its descriptor that name their first byte."""
    if not op.scales:
        return [], 0
    count = op.scales[0].type.shape[1]
    cell, byte = divmod(step * count // wgmma_steps(op), 4)
    pairs = zip(op.scales, corner, strict=True)
    return [_address(emitter, scale, row * count + 4 * cell) for scale, row in pairs], byte << 29 | byte << 4


def _instruction_descriptor(op: Op, rows: int, columns: int, a: MatrixDescriptor | None, b: MatrixDescriptor) -> int:
    """What wgmma has in its opcode, tcgen05.mma takes as the fields of a number."""
    fields = {
        **_type_fields(op),
        15: bool(a and a.is_transposed),
        16: b.is_transposed,
        17: columns // 8,
        24: rows // 16 * (2 if "paired" in op.attrs else 1),
    }
    return sum(value << bit for bit, value in fields.items())


def _mma(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    height, width = op.accumulator.type.shape
    depth = op.a.type.shape[1]
    assert isinstance(op.accumulator.type, Buffer)
    rows, columns = dot_tile(op.accumulator.type)
    in_a_step = log2(DOT_DEPTH_BYTES // op.a.type.element.bytes)
    across, down = (span(tuple(depth_bits(op, side)[in_a_step:])) for side in (0, 1))
    assert isinstance(op.a.type, Buffer)
    kind = _SCALED_KINDS[str(standard_of(op))] if op.scales else _KINDS[op.a.type.element.name][0]
    opcode = f"tcgen05.mma.{_group(emitter)}.kind::{kind}"
    keeps = emitter.scalar(op.condition)
    with one_thread(emitter):
        a = None if op.a.type.space == "tensor" else MatrixDescriptor(emitter, op.a, 1, flags=_DESCRIPTOR_VERSION)
        b = MatrixDescriptor(emitter, op.b, 0, flags=_DESCRIPTOR_VERSION)
        description = _instruction_descriptor(op, rows, columns, a, b)
        writer.do(_AFTER_A_BARRIER)
        for row in range(0, height, rows):
            for column in range(0, width, columns):
                total = _address(emitter, op.accumulator, row * width + column)
                for step in range(wgmma_steps(op)):
                    left = a(row * depth, across[step]) if a else _address(emitter, op.a, row * depth | across[step])
                    adds = writer.constant("p", 1) if step else keeps
                    scales, first_bytes = _scales_of_a_step(emitter, op, (row, column), step)
                    operands = total, left, b(column, down[step]), writer.constant("r", description | first_bytes)
                    writer.do(f"{opcode} {', '.join((*operands, *scales, adds))}")


def _copy(emitter: Emitter, op: Op) -> None:
    assert isinstance(op.source.type, Buffer) and isinstance(op.buffer.type, Buffer)
    way = tensor_copy(op.source.type, op.buffer.type)
    assert way is not None
    with one_thread(emitter):
        source = MatrixDescriptor(emitter, op.source, way.panels, flags=_DESCRIPTOR_VERSION)
        emitter.writer.do(_AFTER_A_BARRIER)
        for first in span(way.apart):
            target = _address(emitter, op.buffer, first)
            emitter.writer.do(f"tcgen05.cp.{_group(emitter)}.{way.shape} {target}, {source(first, 0)}")


def _commit(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    opcode = f"tcgen05.commit.{_group(emitter)}.mbarrier::arrive::one.shared::cluster"
    barrier = mbarrier_address(emitter, op.barrier)
    with one_thread(emitter):
        if reach := op.attrs.get("reach"):
            writer.do(f"{opcode}.multicast::cluster.b64 {barrier}, {multicast_mask(emitter, reach)}")
        else:
            writer.do(f"{opcode}.b64 {barrier}")


HANDLERS: dict[str, Handler] = {
    "tensor_reserve": _reserve,
    "tensor_free": _free,
    "tensor_load": _load,
    "tensor_store": _store,
    "tcgen05_mma": _mma,
    "tcgen05_copy": _copy,
    "tcgen05_commit": _commit,
}
