"""The ops that have no regions. Each is prepared once, as a function of a program and of its operands' arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from minitri.debug.arithmetic import routine_for, storage
from minitri.debug.assembly import Assembly
from minitri.debug.memory import Fault, element_at
from minitri.debug.shared import OPERATIONS
from minitri.ir import Buffer, Builder, Kernel, Op, Pointer, Type, Value
from minitri.ir.formats import SPACED
from minitri.ir.layout import bits_of as single_bits
from minitri.ir.layout import round_up
from minitri.ir.ops import ELEMENTWISE
from minitri.ir.scaling import in_software
from minitri.ir.types import F32, DType
from minitri.ptxgen.constants import encode
from minitri.sim.instructions.matrix import accumulate
from minitri.sim.operands import widen
from minitri.sim.types import Array, bits_of
from minitri.target import DOT_DEPTH_BYTES

if TYPE_CHECKING:
    from minitri.debug.program import Program

Step = Callable[..., Sequence[Array]]


def prepare(op: Op, kernel: Kernel) -> Step:
    if "formats" in op.attrs:
        return _scaled_in_place(op, kernel) if op.name == "tcgen05_mma" else _scaled_dot(op, kernel)
    if op.name in _ON_ARRAYS:
        function = _ON_ARRAYS[op.name]
        return lambda program, *operands: [np.asarray(function(op, *operands))]
    if op.name in _IN_PROGRAM:
        effect = _IN_PROGRAM[op.name]
        return lambda program, *operands: effect(op, program, *operands)
    if op.name in OPERATIONS:
        operation = OPERATIONS[op.name]
        return lambda program, *operands: [cast(Array, operation(op, program, *operands))][: len(op.results)]
    if op.name == "constant":
        results = [_constant(op)]
        return lambda program: results
    if op.name == "asm":
        return Assembly(op, kernel)
    if op.name not in ELEMENTWISE:
        raise Fault(f"the debugger cannot evaluate the op `{op.name}`")
    routine = routine_for(op, kernel.target)
    return lambda program, *operands: routine(*operands)


def _scaled_dot(dot: Op, kernel: Kernel) -> Step:
    builder = Builder()
    result = in_software(builder, dot)
    steps = [(op, prepare(op, kernel)) for op in builder.ops]

    def run(program: Program, *operands: Array) -> list[Array]:
        arrays = dict(zip(dot.operands, operands, strict=True))
        for op, step in steps:
            (arrays[op.result],) = step(program, *(arrays[each] for each in op.operands))
        return [arrays[result]]

    return run


def _scaled_in_place(op: Op, kernel: Kernel) -> Step:
    """As the dot of blocks that hold what the buffers do, with no gaps."""
    buffers = [op.a, op.b, op.accumulator, *op.scales]
    formats = op.attrs["formats"]
    kept: list[Any] = [...] * len(buffers)
    for side in (side for side in (0, 1) if formats[side] == SPACED):
        filled = np.arange(op.a.type.shape[1]) % 16 < 8
        kept[side] = filled if side else (..., filled)
    shapes = [np.empty(buffer.type.shape)[index].shape for buffer, index in zip(buffers, kept, strict=True)]
    blocks = [Value(Type(buffer.type.element, shape)) for buffer, shape in zip(buffers, shapes, strict=True)]
    packed = tuple("e2m1" if name == SPACED else name for name in formats)
    multiply = _scaled_dot(Builder().op("scaled_dot", blocks, [blocks[2].type], formats=packed, scaled=(0, 1)), kernel)

    def run(program: Program, a: Array, b: Array, address: Array, condition: Array, *scales: Array) -> list[Array]:
        held = map(program.shared.read, buffers, (a, b, address, *scales))
        left, right, total, *factors = (array[index] for array, index in zip(held, kept, strict=True))
        (total,) = multiply(program, left, right, total if condition else np.zeros_like(total), *factors)
        program.shared.write(op.accumulator, address, total)
        return []

    return run


def _constant(op: Op) -> Array:
    element = op.result.type.element
    number = op.attrs["value"]
    bits = encode(element, number) if isinstance(element, DType) and element.is_float else number % 256**element.bytes
    return np.broadcast_to(np.array(bits, f"u{element.bytes}").view(storage(element)), op.result.type.shape)


def _offset(op: Op, pointer: Array, distance: Array) -> Array:
    element = op.result.type.element
    assert isinstance(element, Pointer)
    return pointer + distance.astype(np.int64) * element.pointee.bytes


def _slice(op: Op, source: Array) -> Array:
    by_axis = zip(op.attrs["starts"], op.attrs["strides"], op.result.type.shape, strict=True)
    return source[np.ix_(*(start + stride * np.arange(count) for start, stride, count in by_axis))]


def _places(size: int, bits: int, index: int) -> Array:
    """Which elements of a block have `index` in these bits of their position."""
    pattern = sum(bit for place, bit in enumerate(single_bits(bits)) if index >> place & 1)
    places: Array = np.arange(size) & bits == pattern
    return places


def _part(op: Op, source: Array) -> Array:
    return source.ravel()[_places(source.size, op.attrs["bits"], op.attrs["index"])].reshape(op.result.type.shape)


def _assemble(op: Op, *parts: Array) -> Array:
    whole = np.empty(op.result.type.size, parts[0].dtype)
    for index, part in enumerate(parts):
        whole[_places(len(whole), op.attrs["bits"], index)] = part.ravel()
    return whole.reshape(op.result.type.shape)


def _gather(op: Op, source: Array, indices: Array) -> Array:
    """An index that is out of range gives some element, as it does when compiled."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[op.attrs["axis"]] = indices.astype(np.int64) % source.shape[op.attrs["axis"]]
    return source[tuple(index)]


def _histogram(op: Op, source: Array, mask: Array) -> Array:
    bins = op.result.type.size
    values = source.astype(np.int64)
    return np.bincount(values[mask & (values >= 0) & (values < bins)], minlength=bins).astype(np.int32)


def _dot(op: Op, a: Array, b: Array, accumulator: Array) -> Array:
    depth = round_up(a.shape[-1])
    if op.name == "dot":
        truncates = op.attrs["precision"] == "tf32" and depth * F32.bytes >= DOT_DEPTH_BYTES
    else:
        truncates = op.attrs.get("unit") != "fma"
    if op.a.type.element is F32 and truncates:
        a, b = (widen(bits_of(each), "tf32") for each in (a, b))
    total = a.astype(np.float64) @ b.astype(np.float64) + accumulator.astype(np.float64)
    return accumulate(total, accumulator.dtype, saturates=op.name != "tcgen05_mma")


_ON_ARRAYS: dict[str, Callable[..., Array]] = {
    "arange": lambda op: (op.attrs["start"] + np.arange(op.result.type.size)).astype(np.int32),
    "hint": lambda op, source: source,
    "offset": _offset,
    "broadcast": lambda op, source: np.broadcast_to(source, op.result.type.shape),
    "reshape": lambda op, source: source.reshape(op.result.type.shape),
    "permute": lambda op, source: source.transpose(op.attrs["order"]),
    "slice": _slice,
    "concat": lambda op, *parts: np.concatenate(parts, op.attrs["axis"]),
    "part": _part,
    "assemble": _assemble,
    "gather": _gather,
    "histogram": _histogram,
    "dot": _dot,
    "mma": _dot,
    "as_pending": lambda op, source: source,
}


def _load(op: Op, program: Program, pointer: Array, mask: Array, other: Array) -> list[Array]:
    return [program.launch.memory.load(pointer, mask, other, program.origins(op.pointer))]


def _store(op: Op, program: Program, pointer: Array, mask: Array, value: Array) -> list[Array]:
    program.launch.memory.store(pointer, mask, value, program.origins(op.pointer))
    return []


def _atomic(op: Op, program: Program, pointer: Array, mask: Array, *values: Array) -> list[Array]:
    kind = op.attrs["kind"]
    if kind == "load":
        return _load(op, program, pointer, mask, np.zeros_like(values[0]))
    origins = program.origins(op.pointer)
    return [program.launch.memory.atomic("exch" if kind == "store" else kind, pointer, mask, values, origins)]


def _wgmma(op: Op, program: Program, a: Array, b: Array, accumulator: Array, *condition: Array) -> list[Array]:
    left = program.shared.read(op.a, a) if isinstance(op.a.type, Buffer) else a
    start = accumulator if all(condition) else np.zeros_like(accumulator)
    return [_dot(op, left, program.shared.read(op.b, b), start)]


def _tcgen05_mma(op: Op, program: Program, a: Array, b: Array, address: Array, condition: Array) -> list[Array]:
    left, right, total = map(program.shared.read, op.operands, (a, b, address))
    program.shared.write(op.accumulator, address, _dot(op, left, right, total if condition else np.zeros_like(total)))
    return []


def _require(op: Op, program: Program, holds: Array) -> list[Array]:
    if not holds.all():
        what = "the assertion" if op.name == "assert" else "the assumption"
        message = op.attrs.get("message")
        raise Fault(f"{element_at(int(holds.argmin()), holds.shape)}{what} is false" + f": {message}" * bool(message))
    return []


_IN_PROGRAM: dict[str, Step] = {
    "program_id": lambda op, program: [np.array(program.position[op.attrs["axis"]], np.int32)],
    "num_programs": lambda op, program: [np.array(program.launch.grid[op.attrs["axis"]], np.int32)],
    "load": _load,
    "store": _store,
    "atomic": _atomic,
    "assert": _require,
    "assume": _require,
    "barrier": lambda op, program: [],
    "wgmma": _wgmma,
    "tcgen05_mma": _tcgen05_mma,
    "wgmma_wait": lambda op, program, *awaited: awaited[: len(op.results)],
}
