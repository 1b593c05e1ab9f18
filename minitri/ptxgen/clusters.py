"""Accesses to the shared memory of other blocks of a cluster, and the cluster's barrier."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minitri.ir import Buffer, Op, transfers
from minitri.ir.layout import bits_of, log2, span
from minitri.ptxgen.emitter import Emitter, Handler
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.shared_memory import Reader, SharedBlock, word_list, word_type
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register


def is_first_block(emitter: Emitter, bits: int) -> Register | None:
    """Whether this is the first of the blocks whose ranks differ only in these bits. None if there is just one."""
    writer = emitter.writer
    with writer.before_loop():
        return (
            writer.compute("p", "setp.eq.u32", writer.compute("r", "and.b32", emitter.rank, bits), 0) if bits else None
        )


def multicast_mask(emitter: Emitter, reach: Sequence[int]) -> Register:
    """It has a bit for each block whose rank differs from this one's only in one of these sets of bits."""
    writer = emitter.writer
    every_bit = emitter.kernel.launch.cluster - 1
    if every_bit in reach:
        return writer.constant("h", (2 << every_bit) - 1)
    with writer.before_loop():
        masks = []
        for bits in reach:
            from_the_first = writer.constant("r", sum(1 << rank for rank in span(tuple(bits_of(bits)))))
            first = writer.compute("r", "and.b32", emitter.rank, every_bit & ~bits)
            masks.append(writer.compute("r", "shl.b32", from_the_first, first))
        mask = functools.reduce(functools.partial(writer.compute, "r", "or.b32"), masks)
        return writer.compute("h", "cvt.u16.u32", mask)


def _store(emitter: Emitter, op: Op) -> None:
    """Each bit of the receiver's rank is a bit of the element's index, or the sender's own, or takes both values.

    In the last case, threads that hold copies share the receivers out, and a thread stores once for each that is left.
    """
    writer = emitter.writer
    value = op.value
    layout = emitter.layout(value)
    buffer = SharedBlock(emitter, op.buffer)
    owning = buffer.type.shared_layout.blocks
    way = buffer.way(op.attrs["transfer"], layout)

    def rank_of(index: int) -> int:
        return sum(1 << bit for bit, basis in enumerate(owning) if basis & index)

    ranks = [rank_of(basis) for basis in layout.threads]  # what each bit of the thread's number adds to the receiver's
    idle = 0 if "first" in op.attrs else layout.copies
    helping = 0
    repeated = []
    for bit in (bit for bit, basis in enumerate(owning) if not basis):
        if "each" in op.attrs:
            ranks[log2(emitter.block_threads) + bit] |= 1 << bit
            continue
        # A block that has a copy serves itself. Failing that, the lowest idle bit helps, which is a lane's if any is.
        helpers = [*bits_of(idle & emitter.block_threads << bit), *bits_of(idle & ~helping & emitter.block_threads - 1)]
        if helpers:
            helping |= helpers[0]
            ranks[log2(helpers[0])] = 1 << bit
        else:
            repeated.append(1 << bit)

    sends = emitter.owner_in_block(value) if "each" in op.attrs else emitter.owner(value, among=~helping)
    held = emitter.by_index(value)
    kind = word_type(way.width)
    for first in span(way.apart):
        words = word_list(pack(writer, value.type.element, [held[first | each] for each in span(way.together)]))
        for other in span(tuple(repeated)):
            rank = emitter.thread_term(ranks, rank_of(first) | other) or 0
            address = SharedBlock(emitter, op.buffer, rank).address(way.addressed, first)
            if op.name == "cluster_send":
                barrier = SharedBlock(emitter, op.barrier, rank).at(0)
                opcode = f"st.async.shared::cluster.mbarrier::complete_tx::bytes{kind}"
                writer.do(f"{opcode} {address}, {words}, {barrier}", sends)
            else:
                writer.do(f"st.shared::cluster{kind} {address}, {words}", sends)


def _load(emitter: Emitter, op: Op) -> Elements:
    """ldmatrix cannot reach another block, which leaves one way to make the transfer."""
    buffer = op.buffer.type
    layout = emitter.layout(op.result)
    assert isinstance(buffer, Buffer)
    way = transfers.plan(layout, buffer.shared_layout, buffer.element.bytes, False)
    reader = Reader(emitter, op.buffer, way.name, layout, rank=op.attrs["rank"])
    return [[reader[index] for index in layout.held]]


def _opaque(emitter: Emitter, op: Op) -> Elements:
    """It adds a zero that ptxas does not know of: a grid's last axis is under 2¹⁶."""
    writer = emitter.writer
    element = op.result.type.element
    registers = emitter.registers(op.source)
    zero = writer.compute("r", "shr.u32", writer.compute("r", "mov.u32", "%clusterid.z"), 16)
    words = [writer.compute("r", "add.s32", word, zero) for word in pack(writer, element, registers)]
    return [unpack(writer, element, words, len(registers))]


def _barrier(emitter: Emitter, op: Op) -> None:
    emitter.writer.do("barrier.cluster.arrive")
    emitter.writer.do("barrier.cluster.wait")


def _try_cancel(emitter: Emitter, op: Op) -> None:
    others = emitter.kernel.launch.spread - 1
    multicast = ".multicast::cluster::all" if others else ""
    opcode = f"clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{multicast}.b128"
    reply, barrier = (SharedBlock(emitter, each).at(0) for each in op.operands)
    emitter.writer.do(f"{opcode} {reply}, {barrier}", emitter.both(emitter.leader(), is_first_block(emitter, others)))


HANDLERS: dict[str, Handler] = {
    "cluster_rank": lambda emitter, op: [[emitter.rank]],
    "opaque": _opaque,
    "cluster_load": _load,
    "cluster_store": _store,
    "cluster_send": _store,
    "try_cancel": _try_cancel,
    "cluster_barrier": _barrier,
    "cluster_arrive": lambda emitter, op: emitter.writer.do("barrier.cluster.arrive.relaxed"),
    "cluster_wait": lambda emitter, op: emitter.writer.do("barrier.cluster.wait"),
}
