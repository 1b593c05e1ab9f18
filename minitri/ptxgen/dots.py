"""Dots, as mma.sync, wgmma or plain multiply-adds. `ir/fragments.py` has the layouts that they rely on."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from minitri.ir import Buffer, Op, Value
from minitri.ir.formats import standard_of
from minitri.ir.fragments import (
    depth_bits,
    fragment_bits,
    iterations_along_depth,
    operand_layout,
    projection,
    scale_rows,
    steps_written,
    tile_registers,
    wgmma_steps,
    wgmma_width,
    wgmma_writes,
    word_elements,
)
from minitri.ir.layout import apply, axis_bits, bits_of, log2, span
from minitri.ir.types import F16, F64, I32, DType
from minitri.ptxgen.casts import cast
from minitri.ptxgen.descriptors import MatrixDescriptor
from minitri.ptxgen.emitter import Emitter, Handler
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.shared_memory import Counter, Reader
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register, Writer, braces, kind_of
from minitri.target import Feature, Target

_OPERAND_NAMES = {"f32": "tf32", "i8": "s8"}
# For each standard: the shape and the kind of a block-scaled mma.sync, and the type of its scales.
_SCALED = {
    "MXFP8": ("m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X", "ue8m0"),
    "MXFP4": ("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::2X", "ue8m0"),
    "NVFP4": ("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X", "ue4m3"),
}


def _types(op: Op) -> tuple[str, str]:
    """The accumulator's type, and the two operands', as an opcode has them."""
    a, b, c = (operand.type.element.name for operand in op.operands[:3])
    return "s32" if c == "i32" else c, ".".join(_OPERAND_NAMES.get(name, name) for name in (a, b))


def _operand(
    emitter: Emitter, op: Op, side: int, order: tuple[int, ...] = (), counter: Counter | None = None
) -> Mapping[int, Register]:
    operand = op.operands[side]
    if not isinstance(operand.type, Buffer):
        return emitter.by_index(operand)
    layout = operand_layout(op, side, emitter.layout(op.result))
    return Reader(emitter, operand, op.attrs["transfers"][side], layout, order, counter=counter)


def _words(emitter: Emitter, element: DType, registers: list[Register]) -> list[Register]:
    return registers if element is F64 else pack(emitter.writer, element, registers)


class _Fragments:
    """The registers of A or B that one tensor-core instruction takes."""

    def __init__(self, emitter: Emitter, op: Op, side: int) -> None:
        self.emitter = emitter
        self.element = op.operands[side].type.dtype
        self.projection = projection(op, side)
        depth = depth_bits(op, side)
        word = log2(word_elements(op))
        self.within = fragment_bits(op, side, emitter.layout(op.result))
        self.steps = span(tuple(depth[2 if self.element is F64 else word + 3 :]))
        self.held = _operand(emitter, op, side, self.within)
        self.known: dict[int, list[Register]] = {}

    def __call__(self, tile: int, step: int) -> str:
        return braces(self.words(tile, step))

    def words(self, tile: int, step: int) -> list[Register]:
        first = apply(self.projection, tile) | self.steps[step]
        if first not in self.known:
            registers = [self.held[first | each] for each in span(self.within)]
            self.known[first] = _words(self.emitter, self.element, registers)
        return self.known[first]


class _Piece(NamedTuple):
    """The words of the three fragments that one instruction takes."""

    a: slice
    b: slice
    sums: slice


_ALL = slice(None)


def _mma_shape(target: Target, element: DType) -> tuple[str, list[_Piece]]:
    """The instruction's shape, and how many of them make up 16 rows by 32 bytes of K, or 8 rows of f64.

    A's four words are the upper and the lower eight rows for the first 16 bytes of K, and then for the second. B has a
    word for each of those halves. So the smaller instructions take the same fragments, a part at a time.
    """
    if element is F64:
        return "m8n8k4", [_Piece(_ALL, _ALL, _ALL)]
    if target.has(Feature.DEEP_MMA):
        return f"m16n8k{32 // element.bytes}", [_Piece(_ALL, _ALL, _ALL)]

    def nth(number: int, length: int) -> slice:
        return slice(number * length, (number + 1) * length)

    if element is F16:
        return "m16n8k8", [_Piece(nth(half, 2), nth(half, 1), _ALL) for half in (0, 1)]
    return "m8n8k16", [
        _Piece(nth(2 * half + rows, 1), nth(half, 1), nth(rows, 2)) for half in (0, 1) for rows in (0, 1)
    ]


class _Scales:
    """The register with the scales of A or B for one instruction, and the selectors of its first byte and lane."""

    def __init__(self, emitter: Emitter, op: Op, side: int, steps: int) -> None:
        scale = op.scales[side]
        self.writer = emitter.writer
        self.element = scale.type.dtype
        self.rows = scale_rows(op, side)
        self.count = scale.type.shape[-1] // steps
        self.held = emitter.by_index(scale)

    def __call__(self, tile: int, step: int) -> str:
        first = apply(self.rows, tile) | step * self.count
        (word,) = pack(self.writer, self.element, [self.held[first + each] for each in range(self.count)])
        return f"{word}, {{0, 0}}"


def _mma_opcode(op: Op, shape: str) -> str:
    if op.scales:
        form, scale = _SCALED[str(standard_of(op))]
        return f"mma.sync.aligned.{form}.f32.{'.'.join(op.attrs['formats'])}.f32.{scale}"
    element = op.result.type.element
    result, operands = _types(op)
    saturate = ".satfinite" if element is I32 else ""
    return f"mma.sync.aligned.{shape}.row.col{saturate}.{result}.{operands}.{result}"


def _mma(emitter: Emitter, op: Op) -> Elements:
    if op.attrs["unit"] == "fma":
        return _multiply_add(emitter, op)
    writer = emitter.writer
    layout = emitter.layout(op.result)
    element = op.result.type.dtype
    a = _Fragments(emitter, op, 0)
    b = _Fragments(emitter, op, 1)
    sums = emitter.by_index(op.accumulator)
    column, row = tile_registers(op, layout)
    within = span((column,) if element is F64 else (column, row))
    shape, pieces = _mma_shape(writer.target, a.element)
    opcode = _mma_opcode(op, shape)
    scales = [_Scales(emitter, op, side, len(a.steps)) for side in range(len(op.scales))]
    tiles = span(tuple(basis for basis in layout.registers if basis not in (column, row)))
    words = {tile: _words(emitter, element, [sums[tile | each] for each in within]) for tile in tiles}
    for step, piece, tile in itertools.product(range(len(a.steps)), pieces, tiles):
        before = words[tile][piece.sums]
        after = words[tile][piece.sums] = [writer.fresh(word[1]) for word in before]
        fragments = after, a.words(tile, step)[piece.a], b.words(tile, step)[piece.b], before
        operands = *map(braces, fragments), *(each(tile, step) for each in scales)
        writer.define(after, f"{opcode} {', '.join(operands)}")
    for tile, after in words.items():
        registers = after if element is F64 else unpack(writer, element, after, len(within))
        sums.update(zip((tile | each for each in within), registers, strict=True))
    return [[sums[index] for index in layout.held]]


def _widened(emitter: Emitter, op: Op, side: int, iteration: Register | None) -> Callable[[int], Register]:
    """The elements of A or B by index, in the type of the sum. In a loop, K counts from the start of the iteration."""
    counter = Counter(iteration, depth_bits(op, side)[log2(steps_written(op)) :]) if iteration else None
    held = _operand(emitter, op, side, counter=counter)
    source = op.operands[side].type.dtype
    target = op.result.type.dtype
    return functools.cache(lambda index: cast(emitter.writer, source, target, [held[index]])[0])


def _factors(
    emitter: Emitter, op: Op, indices: Sequence[int], iteration: Register | None = None
) -> Iterator[tuple[int, Register, Register]]:
    """Step by step along K, the index of each of these sums and the two elements whose product it gains."""
    a = _widened(emitter, op, 0, iteration)
    b = _widened(emitter, op, 1, iteration)
    rows, columns = ([apply(projection(op, side), index) for index in indices] for side in (0, 1))
    steps = (span(tuple(depth_bits(op, side)))[: steps_written(op)] for side in (0, 1))
    for across, down in zip(*steps, strict=True):
        for index, row, column in zip(indices, rows, columns, strict=True):
            yield index, a(row | across), b(column | down)


@contextlib.contextmanager
def _repeated(writer: Writer, count: int) -> Iterator[Register]:
    """Code that runs so many times. Gives the number of the iteration."""
    iteration = writer.variable(writer.constant("r", 0))
    top = writer.label("loop")
    with writer.scope(is_inner_loop=True):
        writer.raw(f"{top}:")
        writer.raw('.pragma "nounroll";')
        yield iteration
        writer.do(f"add.s32 {iteration}, {iteration}, 1")
        # A plain `bra` promises nothing about the other threads, which may have taken another way round the dot.
        writer.do(f"bra {top}", writer.compute("p", "setp.ne.s32", iteration, count))


def _multiply_add(emitter: Emitter, op: Op) -> Elements:
    writer = emitter.writer
    element = op.result.type.dtype
    held = emitter.layout(op.result).held
    opcode = "mad.lo.s32" if element is I32 else f"fma.rn.{element.name}"
    sums = dict(zip(held, emitter.registers(op.accumulator), strict=True))
    if "unrolled" not in op.attrs:
        for index, a, b in _factors(emitter, op, held):
            sums[index] = writer.compute(kind_of(element), opcode, a, b, sums[index])
        return [list(sums.values())]
    apart = op.attrs.get("apart", 0)
    for first in span(tuple(bits_of(apart))):
        indices = [index for index in held if index & apart == first]
        # The loop sums into copies, since the accumulator's registers may be shared, or be read again later.
        sums.update({index: writer.variable(sums[index]) for index in indices})
        with _repeated(writer, iterations_along_depth(op)) as iteration:
            for index, a, b in _factors(emitter, op, indices, iteration):
                writer.define([sums[index]], f"{opcode} {sums[index]}, {a}, {b}, {sums[index]}")
    return [list(sums.values())]


class _Descriptors:
    """Those of the tiles of A or B that a warpgroup's instructions read."""

    def __init__(self, emitter: Emitter, op: Op, side: int) -> None:
        buffer = op.operands[side].type
        assert isinstance(buffer, Buffer)
        self.projection = projection(op, side)
        self.steps = span(tuple(depth_bits(op, side)[log2(32 // buffer.element.bytes) :]))
        # Each warpgroup has its own rows or columns. Coming from a shuffle tells ptxas that the whole warp agrees.
        warps = emitter.layout(op.result).warps
        groups = [buffer.shared_layout.offset(apply(self.projection, basis)) for basis in warps[2:]]
        with emitter.writer.before_loop():
            thread = emitter.writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
        own = emitter.thread_term([0] * 7 + groups, thread=thread)
        self.matrix = MatrixDescriptor(emitter, op.operands[side], 1 - side, own)

    def __call__(self, tile: int, step: int) -> str:
        return self.matrix(apply(self.projection, tile), self.steps[step])


def _may_overwrite(emitter: Emitter, value: Value) -> bool:
    """Whether a value has registers of its own, and this is its one use."""
    if len(emitter.users[value]) > 1 or value.type.element is F16:
        return False
    if value.op is None:
        return value in emitter.region.arguments
    return value.op.name in ("wgmma", "wgmma_wait", "for", "if") and value.op in emitter.region.ops


def _rescaled_variable(emitter: Emitter, op: Op) -> Value | None:
    """The loop's variable, where a wgmma is all of `acc = wgmma(a, b, f(acc))` and nothing else reads `acc`.

    If the sum is made in other registers than the variable's, ptxas may keep both sets and copy between them.
    """
    start = op.accumulator
    region = emitter.region
    waits = emitter.users[op.result]
    if start.op is None or start.op.name not in ("mul", "add", "sub", "div") or start.type.element is F16:
        return None
    if len(waits) != 1 or waits[0].name != "wgmma_wait" or not {start.op, waits[0]} <= set(region.ops):
        return None
    for variable, yielded in zip(reversed(region.arguments), reversed(region.yielded), strict=False):
        if yielded.op is waits[0] and emitter.users[variable] == [start.op] and emitter.users[start] == [op]:
            return variable
    return None


def _at_home(emitter: Emitter, op: Op, words: list[Register], is_wanted: bool = True) -> list[Register]:
    """The registers of an op's home, which get these words if those are wanted and are not there already."""
    home = emitter.homes.setdefault(op.attrs.get("home", op), [emitter.writer.fresh("r") for _ in words])
    for target, source in zip(home, words, strict=True) if is_wanted else ():
        emitter.writer.move(target, source)
    return home


def _as_pending(emitter: Emitter, op: Op) -> Elements:
    registers = emitter.registers(op.source)
    return [_at_home(emitter, op, registers) if "home" in op.attrs else registers]


def _wgmma(emitter: Emitter, op: Op) -> Elements:
    """Gives the accumulator's words, in the layout's order. They must be left alone until `wgmma_wait`."""
    writer = emitter.writer
    layout = emitter.layout(op.result)
    start = op.accumulator
    element = start.type.dtype
    size = op.a.type.element.bytes
    from_zero = start.constant == 0
    words = _words(emitter, element, emitter.registers(start))
    firsts = layout.held[:: 4 // element.bytes]
    keeps = "0" if from_zero else emitter.scalar(op.condition) if op.operands[3:] else "1"
    if "home" in op.attrs:
        words = _at_home(emitter, op, words, is_wanted=not from_zero)
    elif emitter.kernel.options.by_hand and (variable := _rescaled_variable(emitter, op)):
        emitter.homes[op] = [*emitter.registers(variable)]
        words = _at_home(emitter, op, words)
    elif not _may_overwrite(emitter, start):
        # No instruction writes the padding, which keeps its zeros. To set any other register while a wgmma is running
        # would have ptxas serialise them all.
        words = [
            writer.fresh("r") if from_zero and wgmma_writes(op, first) else writer.variable(word)
            for first, word in zip(firsts, words, strict=True)
        ]
    word_of = dict(zip(firsts, words, strict=True))

    widest = op.attrs["columns"]
    columns = [bit for bit in axis_bits(start.type.shape, 1)[3:] if bit in layout.registers and bit < widest]
    within = (*tile_registers(op, layout), *columns)
    a = _Descriptors(emitter, op, 0) if isinstance(op.a.type, Buffer) else _Fragments(emitter, op, 0)
    b = _Descriptors(emitter, op, 1)
    result, operands = _types(op)
    saturate = ".satfinite" if element is I32 else ""
    flags = "" if element is I32 else ", 1, 1"
    if size == 2:
        flags += "".join(f", {int(side.matrix.is_transposed)}" for side in (a, b) if isinstance(side, _Descriptors))
    lines = []
    for step in range(wgmma_steps(op)):
        for tile in span(tuple(basis for basis in layout.registers if basis not in within)):
            if not (width := wgmma_width(op, tile, 8 << len(columns))):
                continue
            opcode = f"wgmma.mma_async.sync.aligned.m64n{width}k{32 // size}{saturate}.{result}.{operands}"
            sums = braces([word_of[tile | each] for each in span(within)[: width // 2 : 4 // element.bytes]])
            lines.append(f"{opcode} {sums}, {a(tile, step)}, {b(tile, step)}, {1 if step else keeps}{flags}")
    for line in ("wgmma.fence.sync.aligned", *lines, "wgmma.commit_group.sync.aligned"):
        writer.do(line)
    return [words]


def _wait(emitter: Emitter, op: Op) -> Elements:
    emitter.writer.do(f"wgmma.wait_group.sync.aligned {op.attrs['pending']}")
    sums = []
    for started, result in zip(op.operands, op.results, strict=False):
        words = emitter.registers(started)
        if emitter.home(started):  # another sum may come to live there
            words = list(map(emitter.writer.variable, words))
        sums.append(unpack(emitter.writer, result.type.element, words, len(emitter.layout(result).held)))
    return sums


HANDLERS: dict[str, Handler] = {
    "mma": _mma,
    "wgmma": _wgmma,
    "wgmma_wait": _wait,
    "as_pending": _as_pending,
}
