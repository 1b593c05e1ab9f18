"""A program's shared and tensor memory, and their ops. Only a kernel that is scheduled by hand has any.

A buffer's value is its address, with the number of its allocation in the high bits. Every copy and every dot is over
as soon as it starts, so a missing wait changes nothing here. `minitri check` finds those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import attrs
import numpy as np

from minitri.debug.arithmetic import storage
from minitri.debug.memory import Fault, update_units
from minitri.ir import Buffer, Op, Type, Value
from minitri.ir.expressions import evaluate
from minitri.ir.storage import footprint
from minitri.sim.barriers import shortfall
from minitri.sim.rounding import nearest_tf32
from minitri.sim.tensor_map import pixels_of
from minitri.sim.types import Array

if TYPE_CHECKING:
    from minitri.debug.program import Program

_ALLOCATION = 1 << 32
_TOKEN = np.array(0)


def address_of(number: int) -> Array:
    return np.array(number * _ALLOCATION + _ALLOCATION // 2)


@attrs.define
class MBarrier:
    count: int
    missing: int
    bytes_missing: int = 0
    phase: int = 0

    def __str__(self) -> str:
        return shortfall(self.phase, self.count, self.missing, self.bytes_missing)


@functools.lru_cache(256)
def _offsets(buffer: Type) -> Array:
    """Of each element, in bytes."""
    assert isinstance(buffer, Buffer)
    layout = buffer.shared_layout
    offsets = np.array([layout.origin])
    for basis in layout.offsets:
        offsets = np.concatenate([offsets, offsets ^ basis])
    gaps = sum(offsets // interval * gap for interval, gap in layout.padding)
    return np.reshape(offsets + gaps, buffer.shape)


class SharedMemory:
    def __init__(self, allocations: Sequence[Op], changed: Callable[[], None]) -> None:
        self._allocations = allocations
        self._bytes: dict[int, Array] = {}
        self._mbarriers: dict[int, MBarrier] = {}
        self.changed = changed

    def allocate(self, op: Op) -> Array:
        return address_of(self._allocations.index(op))

    def locate(self, buffer: Value, address: Array, indices: Array | None = None) -> tuple[Array, Array]:
        """An allocation as elements of a buffer's type, and where among them the buffer's are, or those indices."""
        number = int(address) // _ALLOCATION
        element = buffer.type.element
        if number not in self._bytes:
            self._bytes[number] = np.zeros(-(-footprint(self._allocations[number]) // 8) * 8, np.uint8)
        elements = self._bytes[number].view(storage(element))
        within = _offsets(buffer.type) // element.bytes if indices is None else indices
        places = (address - address_of(number)) // element.bytes + within
        if places.size and not 0 <= places.min() <= places.max() < len(elements):
            raise Fault("this buffer lies outside its allocation")
        return elements, places

    def read(self, buffer: Value, address: Array, indices: Array | None = None) -> Array:
        elements, places = self.locate(buffer, address, indices)
        return np.asarray(elements[places])

    def write(self, buffer: Value, address: Array, values: Array) -> None:
        elements, places = self.locate(buffer, address)
        elements[places] = values
        self.changed()

    def start_mbarrier(self, address: Array, count: int) -> None:
        self._mbarriers[int(address)] = MBarrier(count, count)

    def mbarrier(self, address: Array) -> MBarrier:
        if int(address) not in self._mbarriers:
            raise Fault("this mbarrier is not initialised")
        return self._mbarriers[int(address)]

    def signal(self, address: Array, arrivals: int = 0, bytes_expected: int = 0) -> None:
        barrier = self.mbarrier(address)
        if arrivals > barrier.missing:
            raise Fault(f"this arrival is one too many: {barrier}")
        barrier.missing -= arrivals
        barrier.bytes_missing += bytes_expected
        if not barrier.missing and not barrier.bytes_missing:
            barrier.phase += 1
            barrier.missing = barrier.count
        self.changed()


def _view(op: Op, program: Program, address: Array, *distance: Array) -> Array:
    return np.asarray(address + op.attrs.get("skip", 0) + sum(map(int, distance)))


def _update(op: Op, program: Program, address: Array, indices: Array, mask: Array, value: Array) -> Array:
    elements, places = program.shared.locate(op.buffer, address, indices[mask])
    old = np.zeros(value.shape, value.dtype)
    kind = "exch" if op.attrs["kind"] == "store" else op.attrs["kind"]
    old[mask] = update_units(kind, elements.view(f"u{value.itemsize}"), places, [value[mask]]).view(value.dtype)
    program.shared.changed()
    return old


def _copy(op: Op, program: Program, pointer: Array, mask: Array, address: Array) -> None:
    zeros = np.zeros(pointer.shape, storage(op.buffer.type.element))
    loaded = program.launch.memory.load(pointer, mask, zeros, program.launch.origins(op.pointer))
    program.shared.write(op.buffer, address, loaded)


def _box(op: Op, program: Program, corner: Sequence[Array]) -> tuple[Array, Array]:
    """The address in its tensor of each element of a buffer, and whether it is inside the tensor."""
    launch = program.launch
    tensor = launch.kernel.launch.tensor_maps[op.attrs["map"]]
    shape = op.buffer.type.shape
    steps = [np.indices(shape)[axis] for axis in op.attrs["axes"]]
    if tensor.window:
        rank = len(tensor.shape)
        extents = [evaluate(extent, launch.values, launch.grid)[0] for extent in tensor.shape[1:]]
        pixels = pixels_of(tensor.window, extents, [*map(int, corner[1:rank])], shape[0])
        if pixels is None:
            raise Fault("the first pixel lies outside the descriptor's window")
        corner = [corner[0], *(pixels + [*map(int, corner[rank:]), 0]).T]
        steps += steps[1:] * len(tensor.window)
    pointers = np.full(shape, launch.values[tensor.base], np.int64)
    mask = np.ones(shape, bool)
    for axis, (start, *sizes) in enumerate(zip(corner, tensor.shape, (tensor.element, *tensor.strides), strict=True)):
        extent, stride = (evaluate(size, launch.values, launch.grid)[0] for size in sizes)
        step = steps[axis] if axis < len(steps) else 0
        position = start.astype(np.int64)[step] if start.shape else int(start) + step
        pointers += position * stride
        mask &= (position >= 0) & (position < extent)
    return pointers, mask


def _load_box(op: Op, program: Program, address: Array, barrier: Array, *corner: Array) -> None:
    tensor = program.launch.kernel.launch.tensor_maps[op.attrs["map"]]
    padding = np.full(op.buffer.type.shape, np.nan if tensor.pads_with_nan else 0, storage(op.buffer.type.element))
    loaded = program.launch.memory.load(*_box(op, program, corner), padding, frozenset([tensor.base]))
    program.shared.write(op.buffer, address, nearest_tf32(loaded) if tensor.dtype == "tf32" else loaded)
    program.shared.signal(barrier, bytes_expected=-loaded.nbytes)


def _store_box(op: Op, program: Program, token: Array, address: Array, *corner: Array) -> Array:
    origins = frozenset([program.launch.kernel.launch.tensor_maps[op.attrs["map"]].base])
    values = program.shared.read(op.buffer, address)
    if "kind" in op.attrs:
        program.launch.memory.atomic(op.attrs["kind"], *_box(op, program, corner), [values], origins)
    else:
        program.launch.memory.store(*_box(op, program, corner), values, origins)
    return token


def _try_cancel(op: Op, program: Program, address: Array, barrier: Array) -> None:
    """It may always fail, and here it does, so each program does its own work. The simulator reads zeros so."""
    reply = np.zeros(2, np.int64)
    program.shared.write(op.buffer, address, reply)
    program.shared.signal(barrier, bytes_expected=-reply.nbytes)


def _arrive(op: Op, program: Program, address: Array, condition: Array) -> None:
    arrivers = {"role": 1, "warp": program.warps, "thread": 32 * program.warps}[op.attrs["by"]]
    program.shared.signal(address, bool(condition) * arrivers * op.attrs.get("arrivals", 1))


def _address(op: Op, program: Program, address: Array) -> NoReturn:
    raise Fault("the debugger has no threads, so it cannot run inline PTX that takes a buffer")


def _nothing(op: Op, program: Program, *operands: Array) -> None:
    """For the ops that only order others."""


OPERATIONS: dict[str, Callable[..., Array | None]] = {
    "allocate": lambda op, program: program.shared.allocate(op),
    "view": _view,
    "address": _address,
    "shared_load": lambda op, program, address: program.shared.read(op.buffer, address),
    "shared_gather": lambda op, program, address, indices: program.shared.read(op.buffer, address, indices),
    "shared_store": lambda op, program, address, value: program.shared.write(op.buffer, address, value),
    "shared_update": _update,
    "tensor_load": lambda op, program, address: program.shared.read(op.buffer, address),
    "tensor_store": lambda op, program, address, value: program.shared.write(op.buffer, address, value),
    "tcgen05_copy": lambda op, program, source, at: program.shared.write(
        op.buffer, at, program.shared.read(op.source, source)
    ),
    "tcgen05_commit": lambda op, program, address: program.shared.signal(address, 1),
    "cp_async": _copy,
    "try_cancel": _try_cancel,
    "tma_load": _load_box,
    "tma_store": _store_box,
    "mbarrier_init": lambda op, program, address: program.shared.start_mbarrier(address, op.attrs["arrivals"]),
    "mbarrier_arrive": _arrive,
    "mbarrier_expect": lambda op, program, at: program.shared.signal(at, op.attrs["arrive"], op.attrs["bytes"]),
    "cp_async_arrive": lambda op, program, at: program.shared.signal(
        at, 32 * program.warps * ("extra" not in op.attrs)
    ),
    **dict.fromkeys(("token", "cp_async_commit"), lambda op, program, *tokens: _TOKEN),
    **dict.fromkeys(("cp_async_wait", "tma_store_wait", "proxy_fence", "keep_alive", "mbarrier_invalidate"), _nothing),
}
"""Each gives its op's one result, if it has one."""
