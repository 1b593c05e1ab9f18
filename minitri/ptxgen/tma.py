"""The copy engine. One thread starts each instruction, which moves one box between a tensor and shared memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs

from minitri.ir import Op, Value
from minitri.ir.launch import TensorMap
from minitri.ir.layout import apply, axis_bits, axis_stride, log2, span
from minitri.ir.ops.queries import rows_of
from minitri.ptxgen.clusters import is_first_block, multicast_mask
from minitri.ptxgen.emitter import Emitter, Handler, Sum
from minitri.ptxgen.roles import mbarrier_address, one_thread
from minitri.ptxgen.shared_memory import SharedBlock
from minitri.ptxgen.tensor_maps import map_address
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register, braces
from minitri.target import PAIR, Feature

_LOADS_IN_FLIGHT = 8  # in each thread, where the threads copy a box


def _map(emitter: Emitter, op: Op) -> TensorMap:
    number: int = op.attrs["map"]
    return emitter.kernel.launch.tensor_maps[number]


def _boxes(emitter: Emitter, op: Op) -> Iterator[tuple[str, str]]:
    """The shared address and the place in the tensor of each box that the buffer is made of."""
    block = SharedBlock(emitter, op.buffer)
    shape = block.type.shape
    axes = op.attrs["axes"]
    box = _map(emitter, op).box
    whole = map_address(emitter, op)
    corner = [emitter.scalar(coordinate) for coordinate in op.coordinates[: len(_map(emitter, op).shape)]]
    widths = op.attrs.get("width", shape[axes[0]]), *(shape[axis] for axis in axes[1:])
    for steps in itertools.product(*(range(0, width, side) for width, side in zip(widths, box, strict=False))):
        index = sum(step * axis_stride(shape, axis) for axis, step in zip(axes, steps, strict=True))
        tensor = map_address(emitter, op, "last_map") if steps[0] + box[0] > widths[0] else whole
        moved = [emitter.added(Sum(*each), "r") for each in zip(corner, steps, strict=False)] + corner[len(steps) :]
        yield block.address((), index), f"[{tensor}, {braces([_as_counted(emitter, op, moved[0]), *moved[1:]])}]"


def _as_counted(emitter: Emitter, op: Op, column: Register) -> Register:
    """The engine counts e2m1 in numbers, which come two to a byte."""
    is_packed = _map(emitter, op).dtype == "e2m1"
    return emitter.writer.compute("r", "shl.b32", column, 1) if is_packed else column


def _fours(emitter: Emitter, op: Op, rows: Value) -> Iterator[tuple[str, str]]:
    """As `_boxes`, for each four rows that the thread gathers or scatters. The engine applies the swizzle itself."""
    block = SharedBlock(emitter, op.buffer)
    swizzled = block.type.shared_layout
    block.type = attrs.evolve(block.type, shared_layout=attrs.evolve(swizzled.unswizzled(), origin=swizzled.origin))
    width = block.type.shape[1]
    layout = emitter.layout(rows)
    held = emitter.by_index(rows)
    tensor = map_address(emitter, op)
    for step in range(0, width, _map(emitter, op).box[0]):
        column = _as_counted(emitter, op, emitter.added(Sum(emitter.scalar(op.coordinates[0]), step), "r"))
        for first in span(layout.registers[2:]):
            shared = block.address([basis * width for basis in layout.threads], first * width + step)
            yield shared, f"[{tensor}, {braces([column, *(held[first + row] for row in range(4))])}]"


def _load(emitter: Emitter, op: Op) -> None:
    if rows := rows_of(op):
        _start_load(emitter, op, emitter.owner_in_block(rows))
    # A role that the passes have made is already one elected thread, wherever the loads are many.
    elif emitter.kernel.options.by_hand:
        with one_thread(emitter):
            _start_load(emitter, op, None)
    else:
        _start_load(emitter, op, emitter.leader())


def _start_load(emitter: Emitter, op: Op, leader: Register | None) -> None:
    writer = emitter.writer
    # A copy engine that cannot reach other blocks has `shared::cluster` emulated by a call. That is slow, and ptxas
    # then ignores `setmaxnreg`.
    rows = rows_of(op)
    is_plain_gather = rows and op.attrs.keys().isdisjoint(("copies", "paired"))
    space = "cluster" if emitter.kernel.target.has(Feature.MULTICAST) and not is_plain_gather else "cta"
    rank = len(_map(emitter, op).shape)
    offsets = [writer.compute("h", "cvt.u16.u32", emitter.scalar(each)) for each in op.coordinates[rank:]]
    mode = ".tile::gather4" if rows else ""
    opcode = f"cp.async.bulk.tensor.{rank}d{mode}.shared::{space}.global{'.im2col' if offsets else ''}"
    opcode += ".mbarrier::complete_tx::bytes"
    barrier = mbarrier_address(emitter, op.barrier)
    if "paired" in op.attrs:
        opcode += ".cta_group::2"
        first = writer.compute("r", "and.b32", emitter.rank, -2) if emitter.kernel.launch.cluster > 2 else 0
        barrier = SharedBlock(emitter, op.barrier, first).at(0)
    rest = f"{barrier}, {braces(offsets)}" if offsets else barrier
    copies = PAIR if "multicast" in op.attrs else op.attrs.get("copies", 0)
    for number, (shared, tensor) in enumerate(_fours(emitter, op, rows) if rows else _boxes(emitter, op)):
        if not copies:
            writer.do(f"{opcode} {shared}, {tensor}, {rest}", leader)
            continue
        if "multicast" in op.attrs:  # each block starts every other box, for both
            is_mine = emitter.both(leader, writer.compute("p", "setp.eq.u32", emitter.rank, number % 2))
        else:
            is_mine = emitter.both(leader, is_first_block(emitter, copies))
        blocks = multicast_mask(emitter, [copies])
        writer.do(f"{opcode}.multicast::cluster {shared}, {tensor}, {rest}, {blocks}", is_mine)


def _counter(emitter: Emitter, op: Op) -> Register | None:
    """Each thread has groups of stores of its own."""
    return None if "by_all" in op.attrs else emitter.leader()


def _store(emitter: Emitter, op: Op) -> Elements:
    rows = rows_of(op)
    starter = emitter.owner_in_block(rows) if rows else emitter.leader()
    starter = emitter.both(starter, is_first_block(emitter, op.attrs.get("copies", 0)))
    copy, combine = ("cp.reduce", f".{op.attrs['kind']}") if "kind" in op.attrs else ("cp", "")
    mode = ".tile::scatter4" if rows else ""
    opcode = f"{copy}.async.bulk.tensor.{len(op.coordinates)}d{mode}.global.shared::cta{combine}.bulk_group"
    for shared, tensor in _fours(emitter, op, rows) if rows else _boxes(emitter, op):
        emitter.writer.do(f"{opcode} {tensor}, {shared}", starter)
    emitter.writer.do("cp.async.bulk.commit_group", _counter(emitter, op))
    return [[]]


def _wait(emitter: Emitter, op: Op) -> None:
    opcode = "cp.async.bulk.wait_group" + ("" if op.attrs.get("written") else ".read")
    emitter.writer.do(f"{opcode} {op.attrs['pending']}", _counter(emitter, op))


def _copy_box(emitter: Emitter, op: Op) -> None:
    """A loop, so that what is seldom run takes few registers. Elements are numbered along the rows."""
    writer = emitter.writer
    block = SharedBlock(emitter, op.buffer)
    shape = block.type.shape
    size = block.type.element.bytes
    inner, outer = op.attrs["axes"]
    offsets = tuple(block.type.shared_layout.offset(bit) for axis in (inner, outer) for bit in axis_bits(shape, axis))
    address, pitch, *bounds = map(emitter.scalar, op.operands[1:])
    threads = 32 * emitter.role.warps
    steps = range(0, min(block.type.size, _LOADS_IN_FLIGHT * threads), threads)
    first = writer.variable(writer.compute("r", "and.b32", emitter.thread, threads - 1))
    again = writer.label("copy")
    writer.raw(f"{again}:")
    writer.raw('.pragma "nounroll";')
    with writer.scope():
        with writer.scope(is_inner_loop=True):  # or the term would be taken out of the loop that it changes in
            own = emitter.thread_term(offsets, thread=first)
        stores = []
        for step in steps:
            number = writer.compute("r", "add.u32", first, step)
            column = writer.compute("r", "and.b32", number, shape[inner] - 1)
            row = writer.compute("r", "shr.u32", number, log2(shape[inner]))
            is_read = None
            for index, start, count in zip((column, row), bounds[::2], bounds[1::2], strict=True):
                is_inside = writer.compute("p", "setp.lt.u32", writer.compute("r", "sub.u32", index, start), count)
                is_read = emitter.both(is_read, is_inside)
            source = writer.compute("d", "mad.lo.s64", writer.compute("d", "cvt.u64.u32", row), pitch, address)
            source = writer.compute("d", "mad.wide.u32", column, size, source)
            element = writer.variable(writer.constant("d" if size == 8 else "r", 0))
            writer.do(f"ld.global.u{8 * size} {element}, [{source}]", is_read)
            offset = writer.compute("r", "xor.b32", own or 0, apply(offsets, step))
            stores.append(f"st.shared.u{8 * size} {block.at(0, offset)}, {element}")
        for store in stores:
            writer.do(store)
    writer.do(f"add.u32 {first}, {first}, {len(steps) * threads}")
    writer.do(f"bra {again}", writer.compute("p", "setp.lt.u32", first, block.type.size))
    writer.do("fence.proxy.async.shared::cta")


HANDLERS: dict[str, Handler] = {
    "tma_load": _load,
    "tma_store": _store,
    "tma_store_wait": _wait,
    "copy_box": _copy_box,
}
