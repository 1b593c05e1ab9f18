"""Checks that an op stands where it can run, and that the launch plan provides what it needs."""

from __future__ import annotations

import attrs

from minitri.ir.core import Kernel, Op
from minitri.ir.declarations import A_RING, DEFINITIONS, Stage, Trait
from minitri.ir.ops import ALLOCATIONS, CONTROL
from minitri.ir.ops.queries import remote_rank, rows_of, widest_atomic
from minitri.ir.ops.type_rules import require
from minitri.ir.storage import alignment, allocation_of, footprint, slots_of, space_of
from minitri.ir.types import Buffer
from minitri.target import COLUMN_BYTES, WARPGROUP


@attrs.frozen
class Place:
    """Who runs a region."""

    kernel: Kernel
    warps: int
    parent: Op | None = None
    has_roles_to_come: bool = False  # all the block's threads run it, before they part
    is_elected: bool = False  # its role runs in one thread
    is_per_element: bool = False  # it is the function of a map or a reduction, which each thread runs by itself
    is_divergent: bool = False  # not all the threads of the role reach it

    @staticmethod
    def top_of(kernel: Kernel) -> Place:
        return Place(kernel, kernel.warps, has_roles_to_come=any(op.name == "roles" for op in kernel.body.ops))

    def inside(self, op: Op, number: int) -> Place:
        """The place of one of an op's regions."""
        if op.name == "roles":
            warps = op.attrs["warps"][number] * self.kernel.launch.spread
            return Place(self.kernel, warps, op, is_elected=op.attrs["elected"][number])
        if op.name in CONTROL:
            return attrs.evolve(self, parent=op, is_divergent=self.is_divergent or "divergent" in op.attrs)
        return attrs.evolve(self, parent=op, is_per_element=True)


def check_placement(op: Op, place: Place) -> None:
    kernel = place.kernel
    if place.is_per_element:
        is_scalar = not any(value.type.shape for value in (*op.operands, *op.results))
        require(is_scalar, "takes a block, inside a function of single elements")
        require(DEFINITIONS[op.name].since is Stage.SOURCE, "cannot stand inside a function of single elements")
    if Trait.CONVERGES in DEFINITIONS[op.name].traits:
        # The user's own barrier or dot, under the user's own branch on %tid, is the user's to answer for.
        is_reached = not place.is_elected and (not place.is_divergent or op.name in ("barrier", "mma"))
        require(is_reached, "must be reached by all the threads of its role")
    if op.name == "roles":
        _check_roles(op, place)
    if op.name == "ring":
        require(place.parent is None and place.has_roles_to_come, "must stand at the top of a kernel that has roles")
    if op.name in ALLOCATIONS and kernel.stage >= Stage.ALLOCATED:
        require("offset" in op.attrs, "needs the attribute `offset`")
        require(op.attrs["offset"] % alignment(op) == 0, f"must lie at a multiple of {alignment(op)} bytes")
        room = kernel.launch.shared if space_of(op) == "shared" else kernel.launch.columns * COLUMN_BYTES
        require(op.attrs["offset"] + footprint(op) <= room, f"ends past the launch's {space_of(op)} memory")
        is_reserved = space_of(op) == "shared" or kernel.body.ops[1].name == "tensor_reserve"
        require(is_reserved, "needs a `tensor_reserve` as the kernel's second op")
    if op.name == "tensor_reserve":
        require(kernel.body.ops[1] is op, "must be the kernel's second op")
    if op.name == "atomic" and kernel.stage is Stage.FINAL:
        require(op.attrs.get("vector", 1) <= widest_atomic(kernel.target, op), "has a vector that no instruction takes")
    if op.name == "asm":
        require("calls" not in op.attrs or op.attrs.get("libraries"), "`calls` a function, and has no `libraries`")
    if op.name == "tensor_free":
        last_role = place.parent.body if place.parent and place.parent.name == "roles" else kernel.body
        require(op in last_role.ops and kernel.launch.columns, "must end the last role of a launch that has `columns`")
    if op.name == "slot" and op.slot.constant is not None:
        require(0 <= op.slot.constant < (slots_of(allocation_of(op.buffer)) or 1), "names a slot that is not there")
    if op.name == "for" and kernel.stage >= Stage.TILE:
        require(op.step.constant != 0, "has a step of zero")
    if "map" in op.attrs:
        _check_tensor_map(op, kernel)
    if op.name == "ping_pong":
        require(32 * place.warps == 2 * WARPGROUP, "is for a role of two warpgroups")
    if op.name == "barrier":
        require(op.attrs.get("threads", 0) <= kernel.threads, "waits for more threads than the block has")
    if "multicast" in op.attrs:
        require(kernel.launch.cluster == 2, "is for a cluster of two blocks")
    if "paired" in op.attrs or op.name == "tcgen05_mma":
        require(kernel.launch.paired == ("paired" in op.attrs), "must be `paired` if, and only if, the launch is")
    if op.name == "cluster_load":
        require(op.attrs["rank"] < kernel.launch.cluster, "names a block that the cluster lacks")
    if "cluster" in op.attrs or remote_rank(op):
        require(kernel.launch.cluster > 1, "is for a cluster")
    if bits := max((op.attrs.get("copies", 0), *op.attrs.get("reach", ()))):
        require(bits < kernel.launch.cluster, "names a block that the cluster lacks")
    if place.has_roles_to_come:
        makes_a_block = any(result.type.shape and not isinstance(result.type, Buffer) for result in op.results)
        turns_a_ring = op.name != "allocate" and any(A_RING.admits(operand.type) for operand in op.operands)
        require(not makes_a_block and not turns_a_ring, "must stand in one of the roles")
    if op.name == "yield" and place.parent is None:
        require(not op.operands, "gives nothing at the end of a kernel")
        has_its_threads = place.has_roles_to_come or kernel.threads * kernel.launch.spread == 32 * kernel.warps
        require(has_its_threads, "ends a kernel whose `threads` are not its warps'")
        if kernel.launch.resident:
            blocks = (each for each in kernel.body.find("program_id") if "physical" in each.attrs)
            require(any(blocks), "ends a kernel whose blocks are `resident`, and do not loop over the programs")


def _check_roles(op: Op, place: Place) -> None:
    kernel = place.kernel
    warps = op.attrs["warps"]
    require(place.parent is None and kernel.body.ops[-2] is op, "must be the kernel's last op")
    own = kernel.warps // kernel.launch.spread
    require(warps[-1] == own, f"must give its last role the kernel's {own} warps")
    require(32 * sum(warps) == kernel.threads, f"must have the launch's {kernel.threads} threads")
    require(len(warps) <= 12, "has more roles than there are named barriers")
    if op.attrs["registers"]:
        require(kernel.launch.blocks, "trades registers, so the launch must say how many `blocks` share them")
        wanted = sum(32 * count * each for count, each in zip(warps, op.attrs["registers"], strict=True))
        require(wanted <= kernel.registers_at_launch * kernel.threads, "asks for more registers than the block has")


def _check_tensor_map(op: Op, kernel: Kernel) -> None:
    require(op.attrs["map"] < len(kernel.launch.tensor_maps), "names a tensor map that the launch lacks")
    tensor = kernel.launch.tensor_maps[op.attrs["map"]]
    if op.name in ("tensor_map_claim", "tensor_map_update", "tensor_map_free"):
        require(tensor.copies and tensor.strides, "needs a tensor map that has `copies` and a pitch")
    if not op.name.startswith("tma_"):
        return
    buffer = op.buffer.type
    assert isinstance(buffer, Buffer)
    count = len(tensor.shape) + len(tensor.window)
    require(len(op.coordinates) == count, "needs a coordinate for each axis of its tensor map")
    is_a_load = op.name == "tma_load" and not rows_of(op) and tensor.box[1:] == buffer.shape[:1]
    require(not tensor.window or is_a_load, "can only load a whole column of pixels through a map with a `window`")
    fits = all(buffer.shape[axis] % side == 0 for side, axis in zip(tensor.box, op.attrs["axes"], strict=False))
    require(fits and tensor.element == buffer.element.bytes, "has a buffer that is not made of its tensor map's boxes")
    whole = buffer.shape[op.attrs["axes"][0]]
    width = op.attrs.get("width", whole)
    require(0 < width <= whole, "has a `width` that its buffer lacks")
    rest = width % tensor.box[0]
    require(bool(rest) == ("last_map" in op.attrs), "needs a `last_map` just when its `width` ends within a box")
    if rest:
        last = kernel.launch.tensor_maps[op.attrs["last_map"] :][:1]
        narrow = attrs.evolve(tensor, box=(rest, *tensor.box[1:]))
        require(
            last == (narrow,) and tensor.swizzle and not tensor.copies, "has a `last_map` that is not its last box's"
        )
