"""Constants, ranges and elementwise ops.

Integer sums are kept apart from their constant terms. A thread's elements of `base + arange` differ only by
constants, so they share one register, and in the end one address with immediate offsets:

    ld.global.v4.b32 {...}, [%d4];
    ld.global.v4.b32 {...}, [%d4+2048];
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from minitri.ir import Op, Pointer, Region, Value
from minitri.ir.fold import fold
from minitri.ir.launch import OFFSET_MARGIN
from minitri.ir.layout import log2
from minitri.ir.ops import ELEMENTWISE
from minitri.ir.types import BOOL, F32, I32, I64, U32
from minitri.ptxgen import arithmetic, debugging
from minitri.ptxgen.casts import cast
from minitri.ptxgen.emitter import Element, Emitter, Handler, Sum
from minitri.ptxgen.inline import inline_asm
from minitri.ptxgen.writer import Register, kind_of

Elements = Sequence[Sequence[Element]]


def _is_summed(value: Value) -> bool:
    return value.type.element.bits >= 32 and not value.type.element.is_float


def _constant(emitter: Emitter, op: Op) -> Elements:
    element = op.result.type.element
    number = op.attrs["value"]
    each: Element
    if _is_summed(op.result):
        each = Sum(None, (I32 if element.bits == 32 else I64).wrap(number))
    else:
        each = arithmetic.constant(emitter.writer, element, number)
    return [[each] * len(emitter.layout(op.result).held)]


def _arange(emitter: Emitter, op: Op) -> Elements:
    layout = emitter.layout(op.result)
    own = emitter.thread_term(layout.threads)
    return [[Sum(own, op.attrs["start"] + index) for index in layout.held]]


def _program_register(emitter: Emitter) -> str:
    return "clusterid" if emitter.kernel.launch.blocks_of_a_program > 1 else "ctaid"


def _grid(emitter: Emitter, op: Op) -> Elements:
    axis = op.attrs["axis"]
    if op.name == "num_programs" and emitter.kernel.launch.takes_grid and not op.attrs.get("physical"):
        return [[emitter.writer.compute("r", "ld.param.u32", f"[$grid_{axis}]")]]
    special = f"%{'n' if op.name == 'num_programs' else ''}{_program_register(emitter)}"
    return [[emitter.writer.compute("r", "mov.u32", f"{special}.{'xyz'[axis]}")]]


def _alike(lists: Sequence[Sequence[Element]]) -> list[list]:  # type: ignore[type-arg]
    """In the region of a reduction, one op may stand for many elements, and a constant for as many."""
    count = max(map(len, lists), default=1)
    return [list(each) * (count // len(each)) for each in lists]


def _elementwise(emitter: Emitter, op: Op) -> Elements:
    return [arithmetic.elementwise(emitter.writer, op, _alike([emitter.registers(x) for x in op.operands]))]


def _asm(emitter: Emitter, op: Op) -> Elements:
    operands = _alike([emitter.registers(operand) for operand in op.operands])
    count = len(operands[0]) if operands else len(emitter.layout(op.results[0]).held) if op.results else 1
    return inline_asm(emitter.writer, op, operands, count)


def _pairwise(emitter: Emitter, op: Op, function: Callable[[Sum, Sum], Element]) -> Elements:
    pairs = list(zip(*_alike([emitter.elements[operand] for operand in op.operands]), strict=True))
    results = {pair: function(*(Sum(x) if isinstance(x, str) else x for x in pair)) for pair in dict.fromkeys(pairs)}
    return [[results[pair] for pair in pairs]]


def _linear(emitter: Emitter, op: Op) -> Elements:
    """add, sub, mul and shl, which all distribute over a sum even when they wrap."""
    shift = op.rhs.constant
    if not _is_summed(op.result) or (op.name == "shl" and shift not in range(op.result.type.element.bits)):
        return _elementwise(emitter, op)
    kind = kind_of(op.result.type.element)
    signed = I32 if kind == "r" else I64
    compute = emitter.writer.compute
    suffix = f"s{signed.bits}"

    def add(a: Sum, b: Sum) -> Element:
        if a.register and b.register:
            register: Register | None = compute(kind, f"{op.name}.{suffix}", a.register, b.register)
        else:
            negated = b.register and op.name == "sub"
            register = compute(kind, f"neg.{suffix}", b.register or 0) if negated else a.register or b.register
        return Sum(register, signed.wrap(a.constant + b.constant if op.name == "add" else a.constant - b.constant))

    def multiply(a: Sum, b: Sum) -> Element:
        a, b = (a, Sum(None, 1 << shift)) if op.name == "shl" else (b, a) if a.register is None else (a, b)
        if b.register is not None:
            return compute(kind, f"mul.lo.{suffix}", emitter.added(a, kind), emitter.added(b, kind))
        register = a.register and compute(kind, f"mul.lo.{suffix}", a.register, signed.wrap(b.constant))
        return Sum(register, signed.wrap(a.constant * b.constant))

    if op.name == "mul" and op.result.type.element is U32:  # hashes, which want the high half as well
        return _elementwise(emitter, op)
    return _pairwise(emitter, op, add if op.name in ("add", "sub") else multiply)


def _cast(emitter: Emitter, op: Op) -> Elements:
    """A range is far from overflow, so it may be widened term by term."""
    elements = emitter.elements[op.source]
    sums = [x for x in elements if isinstance(x, Sum) and emitter.bounds(x)]
    if len(sums) < len(elements) or (op.source.type.element, op.result.type.element) != (I32, I64):
        return _elementwise(emitter, op)

    def widened(term: Register) -> Register:
        wide = emitter.writer.compute("d", "cvt.u64.u32", term)
        emitter.thread_terms[wide] = emitter.thread_terms[term]
        return wide

    return [[Sum(x.register and widened(x.register), x.constant) for x in sums]]


def _order(emitter: Emitter, op: Op) -> Elements:
    """lt, le, gt and ge. A range's bound mostly falls clear of a register, which then has one answer in all threads.

    So where a row of 384 is padded to 512, a quarter of the loads and of the arithmetic is never written.
    """
    (answers,) = _elementwise(emitter, op)
    element = op.lhs.type.element
    if element is not I32 and element is not I64:
        return [answers]

    def settled(answer: Element, *sides: Element) -> Element:
        left, right = map(emitter.bounds, sides)
        extremes = {fold(op.name, I64, left[end], right[1 - end]) for end in (0, 1)} if left and right else set()
        return emitter.writer.constant("p", extremes.pop() or 0) if len(extremes) == 1 else answer

    sides = _alike([emitter.elements[operand] for operand in op.operands])
    return [[settled(*each) for each in zip(answers, *sides, strict=True)]]


def _bitcast(emitter: Emitter, op: Op) -> Elements:
    same = _is_summed(op.source) and _is_summed(op.result)
    return [emitter.elements[op.source]] if same else _elementwise(emitter, op)


def _anchors(offsets: Sequence[Element]) -> dict[Sum, int]:
    """For offsets that differ only by constants, the constant of one that is widened for all of them.

    That one may be masked off, and have wrapped. So it is the least, and at most `OFFSET_MARGIN` below the others: an
    offset into an array that int32 spans is never so near the type's least value.
    """
    anchors: dict[Sum, int] = {}
    latest: dict[Register | None, int] = {}
    for offset in sorted({Sum(x) if isinstance(x, str) else x for x in offsets}, key=lambda each: each.constant):
        if offset.constant - latest.setdefault(offset.register, offset.constant) > OFFSET_MARGIN:
            latest[offset.register] = offset.constant
        anchors[offset] = latest[offset.register]
    return anchors


def _offset(emitter: Emitter, op: Op) -> Elements:
    pointer = op.result.type.element
    counts = op.distance
    assert isinstance(pointer, Pointer)
    size = pointer.pointee.bytes
    element = counts.type.dtype
    compute = emitter.writer.compute
    anchors = _anchors(emitter.elements[counts])

    def move(base: Sum, count: Sum) -> Element:
        if element not in (I32, I64) and element.bits < 64:
            whole = emitter.added(count, kind_of(element))
            count = Sum(cast(emitter.writer, element, I32, [whole], None)[0] if element is BOOL else whole)
        if count.register is None:
            return Sum(base.register, I64.wrap(base.constant + count.constant * size))
        start = base.register or emitter.writer.constant("d", 0)
        if element.bits == 64:  # a shift and an addition become two instructions, and a multiply-add three
            scaled = compute("d", "shl.b64", count.register, log2(size)) if size > 1 else count.register
            return Sum(compute("d", "add.s64", start, scaled), I64.wrap(base.constant + count.constant * size))
        anchor = anchors.get(count, count.constant)
        first = emitter.added(Sum(count.register, anchor), "r")
        moved = compute(
            "d", "add.s64", start, compute("d", f"mul.wide.{'u' if element is U32 else 's'}32", first, size)
        )
        return Sum(moved, base.constant + (count.constant - anchor) * size)

    return _pairwise(emitter, op, move)


def call(emitter: Emitter, region: Region, arguments: Sequence[Sequence[Register]]) -> list[list[Register]]:
    """Run a region of scalars on each position of some lists."""
    count = len(arguments[0]) if arguments else 1
    is_straight = all(op.name in ELEMENTWISE or op.name == "constant" for op in region.ops[:-1])
    if count > 1 and not is_straight:
        runs = [call(emitter, region, [[each[at]] for each in arguments]) for at in range(count)]
        return [[run[position][0] for run in runs] for position in range(len(region.yielded))]
    was_uniform = emitter.is_uniform
    emitter.is_uniform = False
    emitter.elements.update(zip(region.arguments, arguments, strict=True))
    emitter.emit(region)
    emitter.is_uniform = was_uniform
    return [registers * (count // len(registers)) for registers in map(emitter.registers, region.yielded)]


def _warp_reaches(emitter: Emitter, op: Op) -> Elements:
    writer = emitter.writer
    elements = dict.fromkeys(emitter.registers(op.source))
    largest = functools.reduce(functools.partial(writer.compute, "r", "max.f32"), elements)
    reaches = arithmetic.compare(writer, "ge", F32, [largest], [arithmetic.constant(writer, F32, op.attrs["bound"])])
    return [[writer.compute("p", "vote.sync.any.pred", *reaches, -1)]]


def _any_held(emitter: Emitter, op: Op) -> Elements:
    either = functools.partial(arithmetic.logic, emitter.writer, "or")
    return [[functools.reduce(either, dict.fromkeys(emitter.registers(op.source)))]]


def _print(emitter: Emitter, op: Op) -> None:
    print_elements = functools.partial(debugging.print_elements, emitter.writer, op, _program_register(emitter))
    if not op.operands:
        print_elements((), [], [], emitter.thread_lacks(32 * emitter.warps - 1))
        return
    first = op.operands[0]
    layout = emitter.layout(first)
    indices = [emitter.added(Sum(emitter.thread_term(layout.threads), index), "r") for index in layout.held]
    values = [emitter.registers(operand) for operand in op.operands]
    print_elements(first.type.shape, indices, values, emitter.owner(first))


def _assert(emitter: Emitter, op: Op) -> None:
    condition = op.condition
    owner = emitter.owner(condition) if emitter.is_uniform else None
    debugging.assert_elements(emitter.writer, op, emitter.registers(condition), owner)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("add", "sub", "mul", "shl"), _linear),
    **dict.fromkeys(("program_id", "num_programs"), _grid),
    **dict.fromkeys(("lt", "le", "gt", "ge"), _order),
    "constant": _constant,
    "arange": _arange,
    "cast": _cast,
    "bitcast": _bitcast,
    "offset": _offset,
    "asm": _asm,
    "map": lambda emitter, op: call(emitter, op.body, _alike([emitter.registers(x) for x in op.operands])),
    "warp_reaches": _warp_reaches,
    "any_held": _any_held,
    "hint": lambda emitter, op: [emitter.elements[op.source]],
    "token": lambda emitter, op: [[]],
    "assume": lambda emitter, op: None,
    "print": _print,
    "assert": _assert,
}
