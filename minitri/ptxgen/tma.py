"""The copy engine. One thread starts each instruction, which moves one box between a tensor and shared memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from minitri.ir import Op
from minitri.ir.layout import axis_stride
from minitri.ptxgen.emitter import Emitter, Handler, Sum
from minitri.ptxgen.roles import mbarrier_address
from minitri.ptxgen.shared_memory import SharedBlock
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register, braces

_BOTH_BLOCKS = 0b11


def _map_address(emitter: Emitter, op: Op) -> Register:
    writer = emitter.writer
    return writer.compute("d", "cvta.param.u64", writer.compute("d", "mov.b64", f"$map_{op.attrs['map']}"))


def _boxes(emitter: Emitter, op: Op) -> Iterator[tuple[str, str]]:
    """The shared address and the place in the tensor of each box that the buffer is made of."""
    block = SharedBlock(emitter, op.buffer)
    shape = block.type.shape
    axes = op.attrs["axes"]
    box = emitter.kernel.launch.tensor_maps[op.attrs["map"]].box
    tensor = _map_address(emitter, op)
    corner = [emitter.scalar(coordinate) for coordinate in op.coordinates]
    for steps in itertools.product(*(range(0, shape[axis], extent) for axis, extent in zip(axes, box, strict=False))):
        index = sum(step * axis_stride(shape, axis) for axis, step in zip(axes, steps, strict=True))
        moved = [emitter.added(Sum(*each), "r") for each in zip(corner, steps, strict=False)] + corner[len(steps) :]
        yield block.at(block.type.shared_layout.offset(index)), f"[{tensor}, {braces(moved)}]"


def _load(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    opcode = f"cp.async.bulk.tensor.{len(op.coordinates)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    barrier = mbarrier_address(emitter, op.barrier)
    for number, (shared, tensor) in enumerate(_boxes(emitter, op)):
        if "multicast" not in op.attrs:
            writer.do(f"{opcode} {shared}, {tensor}, {barrier}", emitter.leader())
            continue
        # Each block starts every other box, for both.
        is_mine = emitter.both(emitter.leader(), writer.compute("p", "setp.eq.u32", emitter.rank, number % 2))
        blocks = writer.constant("h", _BOTH_BLOCKS)
        writer.do(f"{opcode}.multicast::cluster {shared}, {tensor}, {barrier}, {blocks}", is_mine)


def _store(emitter: Emitter, op: Op) -> Elements:
    leader = emitter.leader()
    opcode = f"cp.async.bulk.tensor.{len(op.coordinates)}d.global.shared::cta.bulk_group"
    for shared, tensor in _boxes(emitter, op):
        emitter.writer.do(f"{opcode} {tensor}, {shared}", leader)
    emitter.writer.do("cp.async.bulk.commit_group", leader)
    return [[]]


def _wait(emitter: Emitter, op: Op) -> None:
    opcode = "cp.async.bulk.wait_group" + ("" if op.attrs.get("written") else ".read")
    emitter.writer.do(f"{opcode} {op.attrs['pending']}", emitter.leader())


def _prefetch(emitter: Emitter, op: Op) -> None:
    emitter.writer.do(f"prefetch.tensormap [{_map_address(emitter, op)}]", emitter.leader())


HANDLERS: dict[str, Handler] = {
    "tma_load": _load,
    "tma_store": _store,
    "tma_store_wait": _wait,
    "tensor_map_prefetch": _prefetch,
}
