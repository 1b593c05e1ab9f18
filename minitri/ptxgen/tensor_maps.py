"""Tensor maps: those that the launcher passes, and the copies of them that a kernel rewrites.

The copy engine reads a map from global memory only, and a launch brings no scratch. So the module has rooms of its own,
each behind a lock, and a block takes one for as long as it runs. That holds for launches on several streams too.
"""

from __future__ import annotations

from typing import NamedTuple

from minitri.errors import IRError
from minitri.ir import Op
from minitri.ptxgen.emitter import Emitter, Handler
from minitri.ptxgen.writer import Note, Register, braces

_MAP_BYTES = 128
_ROOMS = 1024
_ROOMS_A_MULTIPROCESSOR = 4  # each looks among its own first


class _Copies(NamedTuple):
    """The variables of the thread that keeps a map's copies."""

    lock: Register
    room: Register
    current: Register  # the offset of the copy in use
    extent: Register
    pitch: Register


_COPIES = Note[int, _Copies]()


def map_address(emitter: Emitter, op: Op, attribute: str = "map") -> Register:
    """The generic address of the map that an op's attribute names."""
    writer = emitter.writer
    number = op.attrs[attribute]
    if not emitter.kernel.launch.tensor_maps[number].copies or op.name == "tensor_map_prefetch":
        return writer.compute("d", "cvta.param.u64", writer.compute("d", "mov.b64", f"$map_{number}"))
    return writer.compute("d", "cvta.global.u64", _current(emitter, _copies(emitter, op)))


def _copies(emitter: Emitter, op: Op) -> _Copies:
    copies = emitter.writer.recall(_COPIES, op.attrs["map"])
    if copies is None:
        raise IRError(f"a `{op.name}` comes before the `tensor_map_claim` for its map")
    return copies


def _current(emitter: Emitter, copies: _Copies) -> Register:
    writer = emitter.writer
    return writer.compute("d", "mad.wide.u32", writer.variable(copies.current), 1, copies.room)


def _leader(emitter: Emitter) -> Register:
    return emitter.leader() or emitter.writer.constant("p", 1)


def _claim(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    number = op.attrs["map"]
    size = emitter.kernel.launch.tensor_maps[number].copies * _MAP_BYTES
    rooms = f"$rooms_{number}"
    locks = f"$locks_{number}"
    writer.declarations[rooms] = f".global .align {_MAP_BYTES} .b8 {rooms}[{_ROOMS * size}];"
    writer.declarations[locks] = f".global .align 4 .b32 {locks}[{_ROOMS}];"
    # No pitch is zero, so the first update makes a copy.
    copies = _Copies(*(writer.variable(writer.constant(kind, 0)) for kind in "ddrrd"))
    writer.remember(_COPIES, number, copies)
    with writer.only_if(_leader(emitter)):
        multiprocessor = writer.compute("r", "mov.u32", "%smid")
        tried = writer.variable(writer.compute("r", "mul.lo.u32", multiprocessor, _ROOMS_A_MULTIPROCESSOR))
        again = writer.label("claim")
        writer.raw(f"{again}:")
        room = writer.compute("r", "and.b32", tried, _ROOMS - 1)
        writer.do(f"mad.wide.u32 {copies.lock}, {room}, 4, {writer.compute('d', 'mov.u64', locks)}")
        writer.do(f"mad.wide.u32 {copies.room}, {room}, {size}, {writer.compute('d', 'mov.u64', rooms)}")
        writer.do(f"add.u32 {tried}, {tried}, 1")
        was_taken = writer.fresh("r")
        writer.do(f"atom.acquire.gpu.global.cas.b32 {was_taken}, [{copies.lock}], 0, 1")
        writer.do(f"bra {again}", writer.compute("p", "setp.ne.u32", was_taken, 0))


def _update(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    number = op.attrs["map"]
    copies = _copies(emitter, op)
    extent = emitter.scalar(op.extent)
    pitch = emitter.scalar(op.pitch)
    new_extent = writer.compute("p", "setp.ne.u32", extent, writer.variable(copies.extent))
    new_pitch = writer.compute("p", "setp.ne.u64", pitch, writer.variable(copies.pitch))
    is_new = writer.compute("p", "or.pred", new_extent, new_pitch)
    with writer.only_if(writer.compute("p", "and.pred", is_new, _leader(emitter))):
        writer.move(copies.extent, extent)
        writer.move(copies.pitch, pitch)
        size = emitter.kernel.launch.tensor_maps[number].copies * _MAP_BYTES
        writer.do(f"add.u32 {copies.current}, {copies.current}, {_MAP_BYTES}")
        writer.move(copies.current, 0, writer.compute("p", "setp.eq.u32", copies.current, size))
        copy = _current(emitter, copies)
        for offset in range(0, _MAP_BYTES, 16):
            words = braces([writer.fresh("r") for _ in range(4)])
            writer.do(f"ld.param.v4.b32 {words}, [$map_{number}+{offset}]")
            writer.do(f"st.global.v4.b32 [{copy}+{offset}], {words}")
        writer.do(f"tensormap.replace.tile.global_dim.global.b1024.b32 [{copy}], 0, {extent}")
        writer.do(f"tensormap.replace.tile.global_stride.global.b1024.b64 [{copy}], 0, {pitch}")
        writer.do("fence.proxy.tensormap::generic.release.gpu")
        generic = writer.compute("d", "cvta.global.u64", copy)
        writer.do(f"fence.proxy.tensormap::generic.acquire.gpu [{generic}], {_MAP_BYTES}")
        # ptxas may start a later load before the fence is over, unless a wait for bulk copies stands between them.
        writer.do("cp.async.bulk.commit_group")
        writer.do("cp.async.bulk.wait_group.read 0")


def _free(emitter: Emitter, op: Op) -> None:
    emitter.writer.do(f"st.release.gpu.global.b32 [{_copies(emitter, op).lock}], 0", emitter.leader())


def _prefetch(emitter: Emitter, op: Op) -> None:
    emitter.writer.do(f"prefetch.tensormap [{map_address(emitter, op)}]", emitter.leader())


HANDLERS: dict[str, Handler] = {
    "tensor_map_claim": _claim,
    "tensor_map_update": _update,
    "tensor_map_free": _free,
    "tensor_map_prefetch": _prefetch,
}
