"""Bulk copies by the tensor memory accelerator (TMA): whole boxes of a tensor, or plain runs of bytes."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from minitri.sim import hazards
from minitri.sim.decoder import Address, Decoder, elements, instruction, integer
from minitri.sim.descriptors import swizzled
from minitri.sim.errors import Fault
from minitri.sim.instructions.atomics import UPDATES, updater
from minitri.sim.instructions.mbarrier import barrier_at, locator, multicast
from minitri.sim.instructions.tensor_maps import hold_map, read_map
from minitri.sim.lanes import Lanes
from minitri.sim.machine import BulkStore, Machine
from minitri.sim.memory import check_alignment
from minitri.sim.program import Step, for_each_lane
from minitri.sim.races import Manner
from minitri.sim.rounding import nearest_tf32
from minitri.sim.shared import in_block
from minitri.sim.tensor_map import OFFSET_LIMITS, PADDED_FP4, TensorMap, pixels_of
from minitri.sim.types import F32, S32, TYPES, U16, U32, U64, UNITS, UNSIGNED, Array, DType

_MODIFIERS = "[1-5]d tile global shared::cta shared::cluster mbarrier::complete_tx::bytes bulk_group L2::cache_hint"
_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7


class Box(NamedTuple):
    """The global side of a copy."""

    tile: Array
    """A buffer with the whole box's shape, holding the value for out-of-bounds elements."""
    inside: tuple[slice | Array, ...]
    """The part of the tile that lies within the tensor."""
    memory: Array
    """That part in global memory."""
    address: int
    swizzle_bytes: int
    alignment: int
    element_type: str
    map_address: int = 0
    position: int = 0
    """How many boxes of the same instruction lie before it in shared memory."""
    rows: Array | None = None
    """For im2col, whose `memory` is a copy: how far each of its rows lies from `address`."""

    @property
    def is_padded(self) -> bool:
        return self.element_type == PADDED_FP4

    def chunks(self, start: int, lane: int) -> Array:
        """The shared addresses of the tile's 16-byte chunks, as one row."""
        check_alignment(np.array([start]), self.alignment, np.array([lane]), "shared")
        row = self.tile.shape[-1] * self.tile.itemsize * (1 + self.is_padded)
        pitch = max(row, self.swizzle_bytes)  # a narrower row still takes the swizzle's whole width
        rows = self.tile.size // self.tile.shape[-1]
        offsets = (self.position * rows + np.arange(rows)[:, None]) * pitch + np.arange(0, row, 16)
        return swizzled(start + offsets.ravel(), self.swizzle_bytes)[None]

    def contents(self) -> tuple[Array, Array | None]:
        """What a load writes to those chunks, and its poison: nothing says what padding holds."""
        if not self.is_padded:
            return self.tile.reshape(1, -1).view(UNITS[16]), None
        shadows = np.zeros((self.tile.nbytes // 8, 2), U64)
        shadows[:, 1] = ~np.uint64(0)
        data = shadows.copy()
        data[:, 0] = self.tile.ravel().view(U64)
        return data.reshape(1, -1).view(UNITS[16]), shadows.reshape(1, -1).view(UNITS[16])

    def pieces(self) -> tuple[Array, int]:
        """The addresses of the aligned pieces that make up `memory`, in order, and their size."""
        *outer, length = self.memory.shape
        size = math.gcd(length * self.memory.itemsize, self.address, 16)
        addresses = self.address + np.arange(0, length * self.memory.itemsize, size)
        if self.rows is not None:
            return (self.rows[:, None] + addresses).ravel(), size
        for extent, stride in reversed(list(zip(outer, self.memory.strides, strict=False))):
            addresses = (np.arange(extent)[:, None] * stride + addresses).ravel()
        return addresses, size


BoxFinder = Callable[[Machine, Lanes], Box]


def _scalar(machine: Machine, lane: Lanes, slot: int, dtype: DType = S32) -> int:
    machine.registers.require_defined(slot, lane, "the operand of a bulk copy")
    return int(machine.registers.read(slot, dtype)[lane.index[0]])


def _tensor_boxes(decoder: Decoder, text: str, stores: bool, offsets: list[int]) -> list[BoxFinder]:
    """One box, or for a gather or a scatter, four of one row each. `offsets` are the registers of im2col's."""
    match = re.fullmatch(r"\[\s*([^,]+?)\s*,\s*(\{.*\})\s*\]", text, re.DOTALL)
    slots = [decoder.source(part, S32) for part in elements(match[2])] if match else []
    corners = [slots]
    if ("tile::scatter4" if stores else "tile::gather4") in decoder.opcode:
        corners = [[slots[0], slots[row]] for row in range(1, 5)]
    if match is None or f"{len(corners[0])}d" not in decoder.opcode:
        raise Fault("syntax", "expected a tensor map and a coordinate for each axis")
    pointer = decoder.address(f"[{match[1]}]")
    return [_tensor_box(pointer, corner, stores, position, offsets) for position, corner in enumerate(corners)]


def _tensor_box(pointer: Address, slots: list[int], stores: bool, position: int, offsets: list[int]) -> BoxFinder:
    def find(machine: Machine, lanes: Lanes) -> Box:
        lane = int(lanes.index[0])
        address = pointer(machine, lanes)
        check_alignment(address, 64, lanes.index, "tensor map", machine.memory)
        tensor = read_map(machine, int(address[0]), lane)
        corner = [_scalar(machine, lanes, slot) for slot in slots]
        dtype = UNSIGNED[tensor.element_bytes]
        if len(corner) != len(tensor.shape):
            raise Fault("launch", f"the tensor map has {len(tensor.shape)} axes, and the copy {len(corner)}", lane)
        if len(offsets) != len(tensor.window):
            raise Fault("launch", "a tensor map for im2col, and no other, takes .im2col and its offsets", lane)
        if position and tensor.box[1] != 1:
            raise Fault("launch", "a gather or a scatter needs a tensor map whose box has one row", lane)
        if (stores or position) and tensor.swizzle_bytes > tensor.box[0] * tensor.element_bytes:
            raise Fault("unsupported", "a row of a store or a gather is narrower than its swizzle", lane)
        if tensor.element_type == PADDED_FP4:
            if stores or corner[0] % 128:
                raise Fault("alignment", "padded fp4 can only be loaded, from a multiple of 128 values", lane)
            corner[0] //= 2
            tensor = attrs.evolve(tensor, shape=(tensor.shape[0] // 2, *tensor.shape[1:]), box=(64, *tensor.box[1:]))
        if corner[0] * tensor.element_bytes % 16:
            raise Fault("alignment", f"the box at {corner} does not start on a multiple of 16 bytes", lane)
        if stores and min(corner) < 0:
            raise Fault("bounds", f"a store's box cannot start at the negative coordinates {corner}", lane)
        machine.memory.span(tensor.address, 0, lane)  # a GPU may fault on an unmapped base, wherever the box is
        tile = np.full(tensor.box[::-1], _NAN_FILL % 256**dtype.itemsize if tensor.fill_nan else 0, dtype)
        details = tensor.swizzle_bytes, 128, tensor.element_type, int(address[0]), position
        if offsets:
            moves = [_scalar(machine, lanes, slot, U16) for slot in offsets]
            taken, memory, origin, rows = _pixels(machine, tensor, corner, moves, lane)
            return Box(tile, taken, memory, origin, *details, rows)
        first = [max(start, 0) for start in corner]
        counts = [
            max(min(start + size, extent) - low, 0)
            for start, size, extent, low in zip(corner, tensor.box, tensor.shape, first, strict=True)
        ]
        memory = np.zeros(counts[::-1], dtype)
        origin = 0
        if all(counts):
            offset = sum(low * stride for low, stride in zip(first, tensor.strides, strict=True))
            reach = sum((count - 1) * stride for count, stride in zip(counts, tensor.strides, strict=True))
            origin = (tensor.address + offset) % 2**64
            data = machine.memory.span(origin, reach + tensor.element_bytes, lane)
            memory = np.ndarray(counts[::-1], dtype, data, strides=tensor.strides[::-1])
        inside = [
            slice(low - start, low - start + count) for low, start, count in zip(first, corner, counts, strict=True)
        ]
        return Box(tile, tuple(inside[::-1]), memory, origin, *details)

    return find


def _pixels(
    machine: Machine, tensor: TensorMap, corner: list[int], offsets: list[int], lane: int
) -> tuple[tuple[Array, slice], Array, int, Array]:
    """For im2col: a `Box`'s `inside`, `memory`, `address` and `rows`."""
    channel, *start = corner
    pixels = pixels_of(tensor.window, tensor.shape[1:], start, tensor.box[1])
    if pixels is None:
        raise Fault("bounds", f"the first pixel of an im2col load, at {start}, lies outside its window", lane)
    if max(offsets) >= OFFSET_LIMITS[len(offsets)]:
        raise Fault(
            "bounds", f"the offsets of this im2col load must be from 0 to {OFFSET_LIMITS[len(offsets)] - 1}", lane
        )
    pixels += [*offsets, 0]
    first = max(channel, 0)
    count = max(min(channel + tensor.box[0], tensor.shape[0]) - first, 0)
    (inside,) = np.nonzero(((pixels >= 0) & (pixels < tensor.shape[1:])).all(axis=1) & (count > 0))
    origin = tensor.address + first * tensor.element_bytes
    rows = pixels[inside] @ tensor.strides[1:]
    memory = np.zeros((len(rows), count), UNSIGNED[tensor.element_bytes])
    if len(rows):
        length = count * tensor.element_bytes
        data = machine.memory.span(origin + int(rows.min()), int(np.ptp(rows)) + length, lane)
        memory = data[(rows - rows.min())[:, None] + np.arange(length)].view(memory.dtype)
    return (inside, slice(first - channel, first - channel + count)), memory, origin, rows


def _linear_box(decoder: Decoder, text: str, size_text: str) -> BoxFinder:
    pointer = decoder.address(text)
    size_slot = decoder.source(size_text, U32)
    element_type = decoder.opcode.types[0] if decoder.opcode.types else "u8"
    dtype = UNSIGNED[TYPES[element_type].itemsize]

    def find(machine: Machine, lanes: Lanes) -> Box:
        lane = int(lanes.index[0])
        address = pointer(machine, lanes)
        size = _scalar(machine, lanes, size_slot)
        check_alignment(address, 16, lanes.index, "global", machine.memory)
        if size % 16 or size <= 0:
            raise Fault("alignment", f"a bulk copy of {size} bytes is not a positive multiple of 16", lane)
        memory = machine.memory.span(int(address[0]), size, lane).view(dtype)
        return Box(np.zeros_like(memory), (slice(None),), memory, int(address[0]), 0, 16, element_type)

    return find


Copier = Callable[[Machine, Lanes, Box], None]


def _load(decoder: Decoder, rest: list[str]) -> Copier:
    target = decoder.address(decoder.operands[0])
    locate = locator(decoder, rest[0])
    place = decoder.statement.place
    mask = decoder.source(rest[1], U16) if "multicast::cluster" in decoder.opcode else None
    group = 2 if "cta_group::2" in decoder.opcode else 1
    decoder.program.has_bulk_loads = True
    manner = Manner(decoder.instruction, "the read of a bulk copy", "load", is_cached=False, is_proxy_read=True)

    def copy(machine: Machine, lane: Lanes, box: Box) -> None:
        shared = machine.shared
        thread = int(lane.index[0])
        if machine.observer:
            machine.observer.bulk_copy(place, "load", box.memory.nbytes)
        box.tile[box.inside] = box.memory
        if box.element_type == "tf32":
            box.tile.view(F32)[...] = nearest_tf32(box.tile.view(F32))
        data, shadows = box.contents()
        chunks = box.chunks(int(target(machine, lane)[0]), thread)
        position = int(locate(machine, lane)[0])
        receivers = [(chunks, position)]
        if mask is not None:  # each block in the mask gets the data, and the signal, at the same offsets
            signals = multicast(machine, position, _scalar(machine, lane, mask))
            # In a pair, the signal goes to the same member as the one whose mbarrier the instruction names.
            member = position // shared.stride % group
            receivers = [
                (in_block(chunks, rank), at + (member - rank % group) * shared.stride) for rank, at in signals.items()
            ]
        flights = []
        for addresses, position in receivers:
            barrier = barrier_at(machine, position, lane.index, lane.bits)
            flat = shared.locate(addresses, 16, lane.index)
            if flat[0, 0] // shared.stride // group != position // shared.stride // group:
                where = "pairs of blocks" if group == 2 else "blocks, which needs .cta_group::2"
                raise Fault("barrier", f"the data and the mbarrier of a bulk copy lie in different {where}", thread)
            if access := shared.store(hazards.BULK_WRITE, place, flat, data, shadows, lane.index, lane.bits):
                access.announce(slice(None), barrier.channel, access.time)
                flights.append(access)
            barrier.deliver(box.tile.nbytes)
        hold_map(machine, manner.instruction, box.map_address, thread, flights)
        if machine.races and box.memory.size:
            addresses, size = box.pieces()
            machine.races.access(manner, np.full(len(addresses), thread), addresses, size, flights=flights)

    return copy


def _store(decoder: Decoder) -> Copier:
    source = decoder.address(decoder.operands[1])
    place = decoder.statement.place
    reduction = decoder.opcode.choice(UPDATES) if "reduce" in decoder.opcode.name else None
    manner = Manner(decoder.instruction, "the write of a bulk copy", "atomic" if reduction else "store")

    def copy(machine: Machine, lane: Lanes, box: Box) -> None:
        shared = machine.shared
        thread = int(lane.index[0])
        flat = shared.locate(box.chunks(int(source(machine, lane)[0]), thread), 16, lane.index)
        access = shared.record(hazards.BULK_READ, place, flat, 16, lane.index, lane.bits)
        machine.bulk_stores.issue(BulkStore(place, access), lane.bits)
        chunks, shadows = shared.load(flat, 16)
        if shadows is not None and shadows.view(box.tile.dtype).reshape(box.tile.shape)[box.inside].any():
            raise Fault("poison", "a bulk copy stores poison: shared memory that holds nothing defined", thread)
        values = chunks.view(box.tile.dtype).reshape(box.tile.shape)[box.inside]
        if reduction:
            if not box.element_type:
                raise Fault("launch", "a reducing copy needs a tensor map that was given an element_type", thread)
            dtype = TYPES[box.element_type]
            values = updater(reduction, dtype, "global")(box.memory.view(dtype), values.view(dtype)).view(values.dtype)
        if not box.memory.flags.writeable:
            raise Fault("bounds", "store to read-only memory", thread)
        if machine.observer:
            machine.observer.bulk_copy(place, "store", box.memory.nbytes)
        if machine.races and box.memory.size:
            addresses, size = box.pieces()
            old, new = (each.ravel().view(UNITS[size]) for each in (box.memory, values))
            write = hazards.Event(lane.index)
            machine.bulk_writes.issue(write, lane.bits)
            machine.races.access(manner, np.full(len(addresses), thread), addresses, size, (old, new), [write])
        box.memory[...] = values
        machine.memory.version += 1

    return copy


@instruction(
    "cp.async.bulk cp.async.bulk.tensor",
    _MODIFIERS + " multicast::cluster cta_group::[12] tile::gather4 tile::scatter4 im2col",
)
@instruction("cp.reduce.async.bulk cp.reduce.async.bulk.tensor", " ".join([_MODIFIERS, *UPDATES, "noftz"]))
def _bulk_copy(decoder: Decoder) -> Step:
    spaces = [word.partition("::")[0] for word in decoder.opcode.modifiers if word.startswith(("global", "shared"))]
    if sorted(spaces) != ["global", "shared"]:
        raise Fault("unsupported", "bulk copies are simulated only between global and shared memory")
    stores = spaces[0] == "global"
    rest = decoder.operands[2:]
    text = decoder.operands[0 if stores else 1]
    if decoder.opcode.name.endswith("tensor"):
        offsets = []
        if "im2col" in decoder.opcode:
            if stores or len(rest) < 2:
                raise Fault("syntax", ".im2col is for a load, which takes offsets after its mbarrier")
            offsets = [decoder.source(part, U16) for part in elements(rest[1])]
            rest = [rest[0], *rest[2:]]
        finders = _tensor_boxes(decoder, text, stores, offsets)
    else:
        finders = [_linear_box(decoder, text, rest[0])]
        rest = rest[1:]
    copy = _store(decoder) if stores else _load(decoder, rest)

    def copy_boxes(machine: Machine, lane: Lanes) -> None:
        for find in finders:
            copy(machine, lane, find(machine, lane))

    return for_each_lane(copy_boxes)


@instruction("cp.async.bulk.prefetch", _MODIFIERS + " tensor L2")
def _prefetch(decoder: Decoder) -> Step:
    return lambda machine, lanes: None


@instruction("cp.async.bulk.commit_group")
def _commit(decoder: Decoder) -> Step:
    def step(machine: Machine, lanes: Lanes) -> None:
        machine.bulk_stores.commit(lanes.bits)
        machine.bulk_writes.commit(lanes.bits)

    return step


@instruction("cp.async.bulk.wait_group", "read")
def _wait(decoder: Decoder) -> Step:
    keep = integer(decoder.expect(1)[0])
    awaits_writes = "read" not in decoder.opcode

    def step(machine: Machine, lanes: Lanes) -> None:
        for store, bits in machine.bulk_stores.wait(lanes.bits, keep):
            if store.access:
                store.access.finish(machine.lanes(bits).flags, machine.clocks.tick())
        if awaits_writes:
            for write, bits in machine.bulk_writes.wait(lanes.bits, keep):
                write.finish(machine.lanes(bits).flags, machine.clocks.tick())

    return step
