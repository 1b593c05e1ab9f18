"""The type rule of each op. It may take for granted that each operand, result and attribute is of its declared kind.

A rule says whether the op's types agree. Where it can name what is wrong, it raises `Fault` instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from minitri.ir.core import Op, Region, Value, flows
from minitri.ir.formats import FORMATS, group_of, scaled_operands, standard_of
from minitri.ir.fragments import panels_of
from minitri.ir.layout import is_legal
from minitri.ir.ops.queries import first_warps, remote_rank, rows_of
from minitri.ir.tensor_layouts import can_be_scaled
from minitri.ir.types import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    MBARRIER,
    U8,
    U16,
    Buffer,
    DType,
    Element,
    Pending,
    Pointer,
    Type,
)
from minitri.target import DOT_DEPTH_BYTES, WARPGROUP, WGMMA_COLUMNS, WGMMA_ROWS, WIDEST_ACCESS

_SUMS = {F16: (F16, F32), E4M3: (F16, F32), E5M2: (F16, F32), BF16: (F32,), F32: (F32,), F64: (F64,), I8: (I32,)}


class Fault(Exception):
    """Ends the sentence that begins with an op's name."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Fault(fault)


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _scalars(values: Iterable[Value]) -> list[Type]:
    return [Type(value.type.element) for value in values]


def _takes_and_yields(region: Region, takes: Sequence[Type], yields: Sequence[Type]) -> bool:
    return _types(region.arguments) == takes and _types(region.yielded) == yields


def _keeps_element(op: Op) -> bool:
    return all(operand.type.element == op.result.type.element for operand in op.operands)


def _has_axis(block: Type, *axes: int) -> bool:
    require(all(axis < len(block.shape) for axis in axes), "names an axis that its block lacks")
    require(len(set(axes)) == len(axes), "names an axis twice")
    return True


def anything(op: Op) -> bool:
    return True


# Sources of values


def constant(op: Op) -> bool:
    element = op.result.type.element
    value = op.attrs["value"]
    if element.is_float:
        return isinstance(value, float)
    return isinstance(value, int) and (not isinstance(element, DType) or element.wrap(value) == value)


def arange(op: Op) -> bool:
    return op.result.type.element is I32 and len(op.result.type.shape) == 1


def gives_i32(op: Op) -> bool:
    return op.result.type == Type(I32)


# Elementwise ops


def one_shape(op: Op) -> bool:
    return len({(value.type.shape, value.type.layout) for value in op.operands + op.results}) <= 1


def same(op: Op) -> bool:
    return all(operand.type == op.result.type for operand in op.operands)


def numbers(op: Op) -> bool:
    require(isinstance(op.result.type.element, DType), "takes numbers")
    return same(op)


def integers(op: Op) -> bool:
    require(op.result.type.element.is_integer, "takes integers")
    return same(op)


def floats(op: Op) -> bool:
    require(op.result.type.element.is_float, "takes floats")
    return same(op)


def division(op: Op) -> bool:
    if "unsigned" in op.attrs:
        require(op.result.type.element is not BOOL, "of i1 cannot be `unsigned`")
    if "narrow" in op.attrs:
        require("unsigned" in op.attrs and op.result.type.element is I64, "can be `narrow` only if `unsigned`, of i64")
    if "count" in op.attrs:
        require(op.name == "div" and op.result.type.element is F32, "can be by a `count` only as a `div` of f32")
    return integers(op) if op.attrs.keys() & {"unsigned", "nonnegative"} else numbers(op)


def comparison(op: Op) -> bool:
    may_be_narrow = "narrow" not in op.attrs or op.lhs.type.element is I64
    return op.lhs.type == op.rhs.type and op.result.type == op.lhs.type.of(BOOL) and may_be_narrow


def warp_reaches(op: Op) -> bool:
    return op.source.type.element is F32 and op.result.type == Type(BOOL)


def any_held(op: Op) -> bool:
    return op.source.type.element is BOOL and op.result.type == Type(BOOL)


def select(op: Op) -> bool:
    return op.if_true.type == op.if_false.type == op.result.type and op.condition.type == op.result.type.of(BOOL)


def cast(op: Op) -> bool:
    if "nonnegative" in op.attrs and (op.source.type.element, op.result.type.element) != (I32, I64):
        return False
    return one_shape(op) and all(isinstance(value.type.element, DType) for value in (op.source, op.result))


def bitcast(op: Op) -> bool:
    return one_shape(op) and op.source.type.element.bits == op.result.type.element.bits


def offset(op: Op) -> bool:
    moves_a_pointer = isinstance(op.pointer.type.element, Pointer) and op.distance.type.element.is_integer
    return one_shape(op) and moves_a_pointer and op.result.type == op.pointer.type


def instruction(op: Op) -> bool:
    require(re.fullmatch(r"[\w.:]+", op.attrs["ptx"], re.ASCII), "takes one opcode")
    return one_shape(op)


def map_(op: Op) -> bool:
    return one_shape(op) and _takes_and_yields(op.body, _scalars(op.operands), _scalars(op.results))


def _has_origin(op: Op, *names: str) -> None:
    """Its attributes that say where its tile lies, if it has any, must each have a number for each axis."""
    if op.attrs.keys() & names:
        shape = op.operands[0].type.shape if op.operands else None
        fits = shape and is_legal(shape) and all(len(op.attrs.get(name, ())) == len(shape) for name in names)
        require(fits, f"needs a number for each axis of a tile in {' and '.join(f'`{name}`' for name in names)}")


def print_(op: Op) -> bool:
    _has_origin(op, "origin", "whole")
    require(len(op.attrs.get("formats", op.operands)) == len(op.operands), "needs a format for each value")
    return one_shape(op)


def mark(op: Op) -> bool:
    raise Fault("is for the debugger, and cannot be compiled")


def condition(op: Op) -> bool:
    return op.condition.type.element is BOOL


# Shapes


def broadcast(op: Op) -> bool:
    small = op.source.type.shape
    large = op.result.type.shape
    fits = not small or (len(small) == len(large) and all(s in (1, n) for s, n in zip(small, large, strict=True)))
    return fits and _keeps_element(op)


def reshape(op: Op) -> bool:
    return op.source.type.size == op.result.type.size and _keeps_element(op)


def convert(op: Op) -> bool:
    return op.source.type.shape == op.result.type.shape != () and _keeps_element(op)


def permute(op: Op) -> bool:
    shape = op.source.type.shape
    order = op.attrs["order"]
    require(sorted(order) == list(range(len(shape))), "must name each axis once")
    return op.result.type.shape == tuple(shape[axis] for axis in order) and _keeps_element(op)


def slice_(op: Op) -> bool:
    by_axis = op.source.type.shape, op.result.type.shape, op.attrs["starts"], op.attrs["strides"]
    require(len(set(map(len, by_axis))) == 1 and all(by_axis), "needs a start and a stride for each axis")
    for extent, count, start, stride in zip(*by_axis, strict=True):
        is_inside = start < extent and 0 < abs(stride) <= extent and 0 <= start + (count - 1) * stride < extent
        require(is_inside, "reaches outside its block")
    return _keeps_element(op)


def concat(op: Op) -> bool:
    axis = op.attrs["axis"]
    shapes = [value.type.shape for value in (*op.parts, op.result)]
    if not all(_has_axis(value.type, axis) for value in (*op.parts, op.result)):
        return False
    others_agree = len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1
    return others_agree and sum(shape[axis] for shape in shapes[:-1]) == shapes[-1][axis] and _keeps_element(op)


def _has_index_bits(op: Op) -> None:
    require(all(is_legal(value.type.shape) for value in op.operands + op.results), "needs powers of two")


def part(op: Op) -> bool:
    _has_index_bits(op)
    whole = op.source.type.size
    parts = 1 << op.attrs["bits"].bit_count()
    require(op.attrs["bits"] < whole and op.attrs["index"] < parts, "names a part that its block lacks")
    return bool(op.result.type.size * parts == whole and _keeps_element(op))


def assemble(op: Op) -> bool:
    _has_index_bits(op)
    whole = op.result.type.size
    parts = 1 << op.attrs["bits"].bit_count()
    require(len(op.operands) == parts and op.attrs["bits"] < whole, "needs a part for each value of `bits`")
    return all(operand.type.size * parts == whole for operand in op.operands) and _keeps_element(op)


# Across elements


def _combines(op: Op) -> bool:
    scalars = _scalars(op.operands)
    alike = all(len({(x.type.shape, x.type.layout) for x in values}) == 1 for values in (op.operands, op.results))
    return alike and _scalars(op.results) == scalars and _takes_and_yields(op.body, scalars * 2, scalars)


def reduce(op: Op) -> bool:
    block = op.blocks[0].type
    kept = tuple(extent for axis, extent in enumerate(block.shape) if axis not in op.attrs["axes"])
    return _has_axis(block, *op.attrs["axes"]) and _combines(op) and op.results[0].type.shape == kept


def scan(op: Op) -> bool:
    return _has_axis(op.blocks[0].type, op.attrs["axis"]) and _combines(op) and one_shape(op)


def gather(op: Op) -> bool:
    source = op.source.type
    indices = op.indices.type
    if not _has_axis(source, op.attrs["axis"]) or len(source.shape) != len(indices.shape):
        return False
    others_fit = all(n <= source.shape[axis] or axis == op.attrs["axis"] for axis, n in enumerate(indices.shape))
    return others_fit and indices.element.is_integer and op.result.type == indices.of(source.element)


def histogram(op: Op) -> bool:
    return op.source.type.element.is_integer and op.mask.type == op.source.type.of(BOOL) and arange(op)


# Dots


def _matrices(op: Op) -> bool:
    a, b, c = _types(op.operands[:3])
    require(len(a.shape) == len(b.shape) in (2, 3), "takes matrices, or batches of them")
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    fits = b.shape == (*batch, depth, columns) and c.shape == (*batch, rows, columns)
    return fits and op.result.type.of(op.result.type.element) == c.of(c.element)


def scaled_dot(op: Op) -> bool:
    sides = op.attrs.get("scaled", (0, 1))
    require(sides in ((), (0,), (1,), (0, 1)) and len(sides) == len(op.scales), "needs one scale for each scaled side")
    require(len(op.a.type.shape) == len(op.b.type.shape) >= 2, "takes matrices, or batches of them")
    a, b = scaled_operands(op)
    for each in (a, b):
        held_as = FORMATS.get(each.format, U8)
        element = each.block.type.element
        require(element in (held_as, U8 if held_as.bytes == 1 else U16), f"cannot take {element} as {each.format}")
        if each.scale is not None:
            group = group_of(each.scale)
            wanted = each.shape_of_scale(group)
            require(each.scale.type.element in (U8, I8, E4M3), "takes scales of u8, i8 or e4m3")
            fits = each.depth % group == 0 and each.scale.type.shape in (wanted, wanted[-2:])
            require(fits, f"needs a scale for every {group} numbers along K")
    sums = F32, (*a.shape[:-1], b.shape[-1])
    are_sums = all((each.type.element, each.type.shape) == sums for each in (op.accumulator, *op.results))
    return are_sums and b.shape[:-1] == (*a.shape[:-2], a.depth)


def check_dot_elements(op: Op) -> None:
    a, b, c = (operand.type.element for operand in op.operands[:3])
    require(a in _SUMS and (a is b or {a, b} == {E4M3, E5M2}), f"cannot multiply {a} by {b}")
    require(isinstance(a, DType) and c in _SUMS[a], f"cannot sum products of {a} in {c}")


def dot(op: Op) -> bool:
    if "formats" in op.attrs:
        agree = scaled_dot(op)
        require(standard_of(op), "takes scales only for MXFP8, MXFP4 or NVFP4")
        is_whole = len(op.a.type.shape) == 2 and is_legal(op.a.type.shape) and is_legal(op.b.type.shape)
        require(is_whole and op.a.type.shape[-1] >= DOT_DEPTH_BYTES, "with scales needs whole instructions' matrices")
        return agree
    require(not op.scales, "needs `formats` for its scales")
    check_dot_elements(op)
    return _matrices(op)


def _on_tensor_cores(op: Op) -> bool:
    agree = dot(op)
    require(op.a.type.shape[-1] * op.a.type.element.bytes >= DOT_DEPTH_BYTES, "needs a K of 32 bytes or more")
    return agree


def mma(op: Op) -> bool:
    if op.attrs["unit"] == "mma":
        return _on_tensor_cores(op)
    require(not op.scales and "formats" not in op.attrs, "by multiply-adds takes no scales")
    require(op.result.type.element in (F16, F32, F64, I32), "by multiply-adds takes f16, f32, f64 or i32")
    widens = op.a.type.element is op.b.type.element is BF16 and op.result.type.element is F32
    return _matrices(op) and (widens or _keeps_element(op))


def wgmma(op: Op) -> bool:
    if not _on_tensor_cores(op):
        return False
    shape = op.result.type.shape
    is_whole = len(shape) == 2 and shape[0] >= WGMMA_ROWS and shape[1] >= WGMMA_COLUMNS[0]
    require(is_whole, "needs a sum of at least 64 rows and 8 columns")
    require(op.result.type.element is not F64, "does not take f64")
    require(not op.scales or can_be_scaled(shape), "with scales needs a sum of at least 128 rows and 32 columns")
    require(not op.scales or isinstance(op.a.type, Buffer), "with scales needs its A in a buffer")
    # A sum of halves lies in pairs while it is pending, and in single registers otherwise.
    require(not isinstance(op.accumulator.type, Pending) or op.result.type.element is not F16, "cannot chain f16 sums")
    for depth, operand in ((1, op.a), (0, op.b)):
        if isinstance(operand.type, Buffer):
            require(panels_of(operand.type, depth), "cannot read a buffer with this layout")
    return all(condition.type == Type(BOOL) for condition in op.operands[3:4])


def wgmma_wait(op: Op) -> bool:
    sums = [operand.type for operand in op.operands if isinstance(operand.type, Pending)]
    return _types(op.operands[: len(sums)]) == sums == [Pending.of_block(result.type) for result in op.results]


def as_pending(op: Op) -> bool:
    return op.result.type == Pending.of_block(op.source.type) and op.source.type.element in (F32, I32)


# Global memory


def _accesses(op: Op, data: Sequence[Type]) -> bool:
    pointer = op.pointer.type
    require(isinstance(pointer.element, Pointer), "takes pointers")
    assert isinstance(pointer.element, Pointer)
    pointee = pointer.element.pointee
    require(pointee is not BOOL, "cannot access i1, which lies in memory as i8")
    _has_origin(op, "origin")
    require("origin" in op.attrs or "tile_of" not in op.attrs, "needs an `origin` with its `tile_of`")
    if given := op.attrs.keys() & {"axis", "run", "vector", "ragged"}:
        _has_index_bits(op)
        require(given >= {"axis", "run", "vector"}, "needs all of `axis`, `run` and `vector`, or none")
        _has_axis(pointer, op.attrs["axis"])
        widest = op.attrs.get("ragged", op.attrs["vector"])
        require("ragged" not in given or widest > op.attrs["vector"], "must have `ragged` above `vector`")
        require(
            widest <= op.attrs["run"] <= pointer.shape[op.attrs["axis"]], "has a vector longer than its run or axis"
        )
        require(widest * pointee.bytes <= WIDEST_ACCESS, f"has a vector of over {WIDEST_ACCESS} bytes")
    return op.mask.type == pointer.of(BOOL) and all(each == pointer.of(pointee) for each in data)


def load(op: Op) -> bool:
    return _accesses(op, [op.other.type, op.result.type])


def store(op: Op) -> bool:
    return _accesses(op, [op.value.type])


def _can_update(kind: str, element: Element) -> None:
    least = 8 if kind in ("load", "store") else 16
    require(element.bits >= least, f"needs elements of at least {least} bits")
    require(kind not in ("and", "or", "xor") or element.is_integer, f"'{kind}' takes integers")


def atomic(op: Op) -> bool:
    kind = op.attrs["kind"]
    require(len(op.operands) == 3 + (kind == "cas"), "takes a replacement if, and only if, its kind is 'cas'")
    _can_update(kind, op.result.type.element)
    require("ragged" not in op.attrs, "cannot be ragged")
    return _accesses(op, _types([*op.operands[2:], op.result]))


# Control


def for_(op: Op) -> bool:
    counter = op.start.type
    require(not counter.shape and counter.element.is_integer and counter.element is not BOOL, "counts in an integer")
    counts = {len(op.initial), len(op.body.arguments) - 2, len(op.body.yielded), len(op.results)}
    if len(counts) > 1 or set(_types([*op.bounds, op.index, op.iteration])) != {counter}:
        return False
    if "counted" in op.attrs:
        require(abs(op.step.constant or 0).bit_count() == 1, "can be `counted` only if its step is a power of two")
    return all(
        len({*_types(readers), *(writer.operands[position].type for writer, position in writers)}) == 1
        for writers, readers in flows(op)
    )


def while_(op: Op) -> bool:
    types = _types(op.operands)
    test, body = op.regions
    regions_agree = _takes_and_yields(test, types, [Type(BOOL)]) and _takes_and_yields(body, types, types)
    return regions_agree and _types(op.results) == types


def if_(op: Op) -> bool:
    regions_agree = all(_takes_and_yields(region, [], _types(op.results)) for region in op.regions)
    return op.condition.type == Type(BOOL) and regions_agree


def barrier(op: Op) -> bool:
    require(len(op.attrs) != 1, "needs both `number` and `threads`, or neither")
    require(op.attrs.get("threads", 0) % 32 == 0, "is for whole warps")
    return True


# Buffers


def allocate(op: Op) -> bool:
    require(not (op.operands and "slots" in op.attrs), "takes its `slots` from its ring")
    buffer = _buffer(op.result)
    is_dense = buffer.reach == buffer.bytes or buffer.space == "tensor"
    require(is_dense, "needs a shared layout that gives each element a place of its own")
    return True


def _buffer(value: Value) -> Buffer:
    assert isinstance(value.type, Buffer)
    return value.type


def slot(op: Op) -> bool:
    require(op.buffer.made_by("allocate"), "takes an allocation")
    return op.result.type == op.buffer.type and op.slot.type == Type(I32)


def view(op: Op) -> bool:
    whole = _buffer(op.buffer)
    seen = _buffer(op.result)
    skip = op.attrs.get("skip", 0)
    require(skip % seen.bytes == 0, "must skip a multiple of its own size")
    slots = allocation.attrs.get("slots", 1) if (allocation := op.buffer.made_by("allocate")) else 1
    fits = skip + seen.reach <= whole.slot_bytes * slots and all(each.type == Type(I32) for each in op.operands[1:])
    return fits and seen.space == whole.space and (seen.element is MBARRIER) == (whole.element is MBARRIER)


def _holds(buffer: Value, block: Type) -> bool:
    return (buffer.type.element, buffer.type.size) == (block.element, block.size)


def shared_store(op: Op) -> bool:
    return _holds(op.buffer, op.value.type)


def shared_load(op: Op) -> bool:
    return _holds(op.buffer, op.result.type)


def shared_gather(op: Op) -> bool:
    ranks = remote_rank(op)
    require(not ranks or ranks.type == op.indices.type, "needs a rank for each index")
    return op.indices.type.element is I32 and op.result.type == op.indices.type.of(op.buffer.type.element)


def shared_update(op: Op) -> bool:
    _can_update(op.attrs["kind"], op.result.type.element)
    return shared_gather(op) and op.value.type == op.result.type and op.mask.type == op.indices.type.of(BOOL)


def shared_count(op: Op) -> bool:
    return op.buffer.type.element is op.indices.type.element is I32 and op.mask.type == op.indices.type.of(BOOL)


def cp_async(op: Op) -> bool:
    buffer = op.buffer.type
    agree = _accesses(op, [op.pointer.type.of(buffer.element)]) and buffer.shape == op.pointer.type.shape
    require(
        "vector" not in op.attrs or op.attrs["vector"] * buffer.element.bytes >= 4, "moves at least 4 bytes at a time"
    )
    return agree


def tma(op: Op) -> bool:
    if rows_of(op):
        require(op.attrs["axes"] == (1, 0) and len(op.buffer.type.shape) == 2, "gathers or scatters only a matrix")
        require(op.attrs.keys().isdisjoint(("kind", "multicast")), "gathers or scatters only plainly")
        found = [(each.type.element, each.type.shape) for each in op.coordinates]
        return found == [(I32, ()), (I32, op.buffer.type.shape[:1])]
    require(0 < len(op.attrs["axes"]) <= len(op.coordinates), "needs a coordinate for each of its `axes`")
    return _has_axis(op.buffer.type, *op.attrs["axes"]) and all(each.type == Type(I32) for each in op.coordinates)


def reply(op: Op) -> bool:
    buffer = _buffer(op.buffer)
    return buffer.element is I64 and buffer.shared_layout.offsets == (8,) and buffer.reach == 16


def tensor_map_update(op: Op) -> bool:
    return [each.type for each in op.operands] == [Type(I32), Type(I64)]


def copy_box(op: Op) -> bool:
    require(len(op.attrs["axes"]) == 2 and _has_axis(op.buffer.type, *op.attrs["axes"]), "needs two `axes`")
    return [each.type for each in op.operands[1:]] == [Type(I64)] * 2 + [Type(I32)] * 4


# Roles


def roles(op: Op) -> bool:
    count = len(op.regions)
    warps = op.attrs["warps"]
    require(count and len(warps) == len(op.attrs["elected"]) == count, "needs `warps` and `elected` for each region")
    require(len(op.attrs["registers"]) in (0, count), "needs `registers` for each region, or for none")
    in_a_group = WARPGROUP // 32
    if op.attrs["registers"]:
        counts = {
            (first // in_a_group, each) for first, each in zip(first_warps(op), op.attrs["registers"], strict=True)
        }
        is_whole = sum(warps) % in_a_group == 0 and len(counts) == len(dict(counts))
        require(is_whole, "trades registers only between whole warpgroups")
    # The low bits of a thread's number in the block are its number in its role, and must keep warpgroups together.
    for first, own in zip(first_warps(op), warps, strict=True):
        require(first % min(own, in_a_group) == 0, "must start each role at a multiple of its warps")
    return all(_takes_and_yields(region, [], []) for region in op.regions)


def takes_slot(op: Op) -> bool:
    return op.slot.type == Type(I32)


def mbarrier_expect(op: Op) -> bool:
    rank = remote_rank(op)
    return not rank or (rank.type == Type(I32) and op.attrs["arrive"])


def mbarrier_arrive(op: Op) -> bool:
    rank = remote_rank(op)
    require(
        not rank or (rank.type == Type(I32) and "cluster" not in op.attrs), "takes an i32 `rank`, or else `cluster`"
    )
    require(rank or "releases" not in op.attrs, "`releases` only to a `rank`")
    require("cluster" not in op.attrs or op.attrs["by"] == "warp", "reaches a cluster only by warps")
    return op.condition.type == Type(BOOL)


def mbarrier_wait(op: Op) -> bool:
    return op.phase.type == Type(I32)
