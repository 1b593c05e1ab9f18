"""Distributed shared memory: give each block of a cluster its own part of a buffer.

So far a spread program has been treated as one large block. Its top warp bits now become the blocks' ranks. Each buffer
is cut so that a block has the elements that it reads, and the writers bring them there. Reads then stay fast and local,
and no block has to stay alive for another to read from.

    %s = allocate : shared f32[8]                %s = allocate : shared f32[8] <offsets ... blocks [0]>
    shared_store %s, %sums               =>      cluster_store %s, %sums
    %all = shared_load %s                        %all = shared_load %s

Where each block already holds what it is to read, the store stays an ordinary one.
"""

from __future__ import annotations

import attrs

from minitri.context import Context
from minitri.errors import CompilationError
from minitri.ir import Buffer, Op, Value, transfers
from minitri.ir.layout import Layout, replicated


def distribute(context: Context) -> None:
    blocks = context.kernel.launch.spread
    users = context.analyses.users
    for op in context.analyses.ops:
        for value in op.definitions():
            if value.type.layout:
                value.type = value.type.laid_out(value.type.layout.over_blocks(blocks))
    # Those of `lower-conversions` are each for one store and one load. An author's are distributed already, and are
    # reached through views. A lasting one hands a scalar from role to role within each block.
    for load in context.analyses.find("shared_load"):
        if (allocation := load.buffer.made_by("allocate")) and "lasting" not in allocation.attrs:
            others = [op for op in users[load.buffer] if op is not load]
            if [op.name for op in others] != ["shared_store"]:
                raise CompilationError("a buffer cut among blocks needs one store and one load", load.location)
            _distribute(context, others[0], load)


def _layout(context: Context, value: Value) -> Layout:
    return value.type.layout or replicated(context.warps).over_blocks(context.kernel.launch.spread)


def _distribute(context: Context, store: Op, load: Op) -> None:
    source = _layout(context, store.value)
    target = _layout(context, load.result)
    # A round trip that changes no layout is there to hand the first holder's value to the others.
    is_handed_round = source == target
    is_remote = source.blocks != transfers.owning_bits(source, target) or (is_handed_round and not all(source.blocks))
    size = store.value.type.element.bytes
    shared_layout = transfers.distributed_buffer_layout(source, target, size, stmatrix=not is_remote)
    if not context.enabled("swizzle"):
        shared_layout = shared_layout.unswizzled()
    buffer = load.buffer
    assert isinstance(buffer.type, Buffer)
    buffer.type = attrs.evolve(buffer.type, shared_layout=shared_layout)
    if is_remote:
        store.name = "cluster_store"
        store.attrs["transfer"] = transfers.plan(source, shared_layout, size, False).name
        store.attrs.update({"first": True} if is_handed_round else {})
        context.did(store, f"each block gets {buffer.type.bytes} bytes through distributed shared memory", "remote")
