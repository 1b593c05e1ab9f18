"""Warp roles, the mbarrier rings between them, and the copy engine (TMA).

An mbarrier counts arrivals, and bytes that copies have yet to deliver. When both reach zero it flips its phase and
starts again. Each slot of a ring has two: `full`, which the consumers wait on, and `empty`, for the producer. Both
sides walk round the ring with a slot number and the phase to wait for. The producer starts with the phase that a
fresh barrier counts as already over, since every slot starts empty.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from minitri.ir import Op, Value
from minitri.ir.layout import axis_stride
from minitri.ir.targets import WARPGROUP
from minitri.ptxgen.emitter import Element, Emitter, Handler, Sum
from minitri.ptxgen.shared_memory import SharedBlock, allocate
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register, braces

_FULL, _EMPTY, _PAIR = 0, 8, 16  # bytes
_TURNS = 4  # this named barrier and the next; 0 is the whole block's, 1 and 2 are the roles', and 3 is both roles'


def _settings(ring: Value) -> dict[str, int]:
    assert ring.op is not None
    return ring.op.attrs


def _cluster(emitter: Emitter) -> int:
    return int(emitter.kernel.attrs.get("cluster", 1))


def _meet_cluster(emitter: Emitter) -> None:
    emitter.writer.do("barrier.cluster.arrive")
    emitter.writer.do("barrier.cluster.wait")


def _barrier(emitter: Emitter, ring: Value, slot: Element, which: int) -> str:
    block = SharedBlock(emitter, ring)
    if isinstance(slot, Sum) and slot.register is None:
        return block.at(slot.constant * _PAIR + which)
    return block.at(which, emitter.writer.compute("r", "mul.lo.s32", emitter.added(slot, "r"), _PAIR))


def _ring(emitter: Emitter, op: Op) -> None:
    emitter.elements[op.result] = allocate(emitter, op)[0]
    first = emitter.thread_lacks(1023)
    for slot in range(op.attrs["slots"]):
        for which, arrivals in ((_FULL, op.attrs["writers"]), (_EMPTY, emitter.warps * _cluster(emitter))):
            barrier = _barrier(emitter, op.result, Sum(None, slot), which)
            emitter.writer.do(f"mbarrier.init.shared::cta.b64 {barrier}, {arrivals}", first)


def _specialize(emitter: Emitter, op: Op) -> None:
    """The consumers are the block's first warps, so that their threads keep their numbers."""
    writer, consumers = emitter.writer, emitter.warps * 32
    rings = [ring.result for ring in emitter.kernel.body.find("ring")]
    for number in range(len(emitter.kernel.attrs.get("tensor_maps", ()))):
        writer.do(f"prefetch.tensormap [{_map_address(emitter, number)}]", emitter.thread_lacks(1023))
    writer.do("fence.mbarrier_init.release.cluster")
    if _cluster(emitter) > 1:
        _meet_cluster(emitter)
    else:
        writer.do("bar.sync 0")
    warp = writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
    label = writer.label("consumers")
    writer.do(f"bra.uni {label}", writer.compute("p", "setp.lt.u32", warp, consumers))
    for is_consumer, (region, threads) in enumerate(zip(op.regions, (WARPGROUP, consumers), strict=True)):
        with writer.scope():
            if op.attrs["registers"]:
                change = "inc" if is_consumer else "dec"
                writer.do(f"setmaxnreg.{change}.sync.aligned.u32 {op.attrs['registers'][is_consumer]}")
            is_alone = not is_consumer and _settings(rings[0])["writers"] == 1
            if is_alone:
                # ptxas knows that an elected thread is alone, and else would wrap each TMA in a loop over the lanes.
                elected = writer.fresh("p")
                writer.do("ret", writer.compute("p", "setp.ne.u32", warp, consumers))
                writer.do(f"elect.sync _|{elected}, -1")
                writer.do("ret", f"!{elected}")
            emitter.warps, emitter.barrier = threads // 32, f"bar.sync {2 - is_consumer}, {threads}"
            for ring in rings:
                phase = int(not is_consumer and "meeting" not in _settings(ring))
                cursor = writer.variable(writer.constant("r", 0))
                emitter.cursors[ring] = cursor, writer.variable(writer.constant("r", phase))
            emitter.emit(region)
        if not is_consumer:
            if not is_alone:
                writer.do("cp.async.wait_all")
            writer.do("ret")
            writer.raw(f"{label}:")
    if _cluster(emitter) > 1:  # a block's barriers must outlive the other block's last release
        _meet_cluster(emitter)


def _advance(emitter: Emitter, ring: Value, which: int) -> Element:
    """Wait on the next slot's barrier, and give its number."""
    writer, slots = emitter.writer, _settings(ring)["slots"]
    cursor, phase = emitter.cursors[ring]
    slot: Element = writer.variable(cursor) if slots > 1 else Sum(None, 0)
    barrier, again, passed = _barrier(emitter, ring, slot, which), writer.label("wait"), writer.fresh("p")
    writer.raw(f"{again}:")
    writer.do(f"mbarrier.try_wait.parity.shared::cta.b64 {passed}, {barrier}, {phase}")
    writer.do(f"bra {again}", f"!{passed}")
    wraps = None
    if isinstance(slot, str):
        wraps = writer.compute("p", "setp.eq.u32", slot, slots - 1)
        writer.do(f"selp.b32 {cursor}, 0, {writer.compute('r', 'add.s32', slot, 1)}, {wraps}")
    writer.do(f"xor.b32 {phase}, {phase}, 1", wraps)
    return slot


def _leader(emitter: Emitter, ring: Value) -> Register | None:
    return emitter.thread_lacks(WARPGROUP - 1) if _settings(ring)["writers"] > 1 else None


def _reserve(emitter: Emitter, op: Op) -> Elements:
    ring = op.operands[0]
    slot = _advance(emitter, ring, _EMPTY)
    if expected := op.attrs["bytes"]:
        full, leader = _barrier(emitter, ring, slot, _FULL), _leader(emitter, ring)
        # A producer of one thread arrives at once: the bytes alone then keep the slot from counting as full.
        opcode = (
            "mbarrier.expect_tx.relaxed.cta.shared::cta.b64"
            if leader
            else "mbarrier.arrive.expect_tx.shared::cta.b64 _,"
        )
        emitter.writer.do(f"{opcode} {full}, {expected}", leader)
    return [[slot]]


def _publish(emitter: Emitter, op: Op) -> None:
    full = _barrier(emitter, op.operands[0], emitter.elements[op.operands[1]][0], _FULL)
    emitter.writer.do(f"cp.async.mbarrier.arrive.noinc.shared::cta.b64 {full}")


def _release(emitter: Emitter, op: Op) -> None:
    """One lane speaks for each warp, to each block of the cluster."""
    (ring, slot), writer, blocks = op.operands, emitter.writer, _cluster(emitter)
    when: Register | None = emitter.thread_lacks(32 - blocks)
    if op.attrs.get("optional"):
        when = emitter.both(when, writer.compute("p", "setp.ge.s32", emitter.scalar(slot), 0))
    if op.attrs.get("read_by_lanes"):
        writer.do("bar.warp.sync -1")
    empty, space = _barrier(emitter, ring, emitter.elements[slot][0], _EMPTY), "cta"
    if blocks > 1:
        base, plus, offset = empty[1:-1].partition("+")
        remote = writer.compute("r", "mapa.shared::cluster.u32", base, emitter.thread_term([1]) or 0)
        empty, space = f"[{remote}{plus}{offset}]", "cluster"
    writer.do(f"mbarrier.arrive.shared::{space}.b64 _, {empty}", when)


def _meet(emitter: Emitter, op: Op) -> None:
    if op.operands:
        emitter.writer.do(f"mbarrier.arrive.shared::cta.b64 _, {_barrier(emitter, op.operands[0], Sum(None), _FULL)}")
        _advance(emitter, op.operands[0], _FULL)
    else:
        emitter.writer.do(f"bar.sync 3, {emitter.kernel.attrs['threads']}" if "roles" in op.attrs else emitter.barrier)


def _turn(emitter: Emitter, op: Op) -> None:
    """Each warpgroup waits at a named barrier of its own, where the other arrives without waiting."""
    writer, action = emitter.writer, op.attrs["action"]
    with writer.before_loop():
        group = writer.compute("r", "shr.u32", writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1), 7)
        barrier = writer.compute("r", "xor.b32", group, _TURNS + (action != "take"))
    is_second = writer.compute("p", "setp.ne.u32", group, 0) if action == "start" else None
    writer.do(f"bar.{'sync' if action == 'take' else 'arrive'} {barrier}, 256", is_second)


def _map_address(emitter: Emitter, number: int) -> Register:
    return emitter.writer.compute("d", "cvta.param.u64", emitter.writer.compute("d", "mov.b64", f"$map_{number}"))


def _boxes(emitter: Emitter, op: Op, coordinates: list[Value]) -> Iterator[tuple[str, str]]:
    """The shared address and the place in the tensor of each box that the buffer is made of."""
    block, box = SharedBlock(emitter, op.operands[0]), emitter.kernel.attrs["tensor_maps"][op.attrs["map"]]["box"]
    shape, axes, tensor = block.type.shape, op.attrs["axes"], _map_address(emitter, op.attrs["map"])
    corner = [emitter.scalar(coordinate) for coordinate in coordinates]
    for steps in itertools.product(*(range(0, shape[axis], extent) for axis, extent in zip(axes, box, strict=False))):
        index = sum(step * axis_stride(shape, axis) for axis, step in zip(axes, steps, strict=True))
        moved = [emitter.added(Sum(*each), "r") for each in zip(corner, steps, strict=False)] + corner[len(steps) :]
        yield block.at(block.type.arrangement.offset(index)), f"[{tensor}, {braces(moved)}]"


def _box_load(emitter: Emitter, op: Op) -> None:
    _, ring, slot, *coordinates = op.operands
    opcode = f"cp.async.bulk.tensor.{len(coordinates)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    full = _barrier(emitter, ring, emitter.elements[slot][0], _FULL)
    writer = emitter.writer
    for number, (shared, tensor) in enumerate(_boxes(emitter, op, coordinates)):
        if op.attrs.get("multicast"):  # each block starts every other box, for both
            is_mine = writer.compute("p", "setp.eq.u32", writer.compute("r", "mov.u32", "%cluster_ctarank"), number % 2)
            writer.do(f"{opcode}.multicast::cluster {shared}, {tensor}, {full}, {writer.constant('h', 3)}", is_mine)
        else:
            writer.do(f"{opcode} {shared}, {tensor}, {full}", _leader(emitter, ring))


def _box_store(emitter: Emitter, op: Op) -> None:
    coordinates, first = op.operands[1:], emitter.thread_lacks(1023)
    opcode = f"cp.async.bulk.tensor.{len(coordinates)}d.global.shared::cta.bulk_group"
    for shared, tensor in _boxes(emitter, op, coordinates):
        emitter.writer.do(f"{opcode} {tensor}, {shared}", first)
    emitter.writer.do("cp.async.bulk.commit_group", first)


def _box_wait(emitter: Emitter, op: Op) -> None:
    opcode = "cp.async.bulk.wait_group" + ("" if op.attrs.get("written") else ".read")
    emitter.writer.do(f"{opcode} {op.attrs['pending']}", emitter.thread_lacks(1023))


HANDLERS: dict[str, Handler] = {
    "specialize": _specialize,
    "ring": _ring,
    "ring_reserve": _reserve,
    "ring_publish": _publish,
    "ring_take": lambda emitter, op: [[_advance(emitter, op.operands[0], _FULL)]],
    "ring_release": _release,
    "barrier": _meet,
    "turn": _turn,
    "box_load": _box_load,
    "box_store": _box_store,
    "box_wait": _box_wait,
}
