"""Make offsets exact where int32 cannot span an array.

`row * stride + column` wraps at 2 ** 31, and a kernel that was tested on small arrays then reads and writes the wrong
memory. The launcher knows each array's size. So this pass asks it to check, and for a large array it is run again, to
compute in 64 bits the sums and products on the way to that array's addresses.

    %o = add (mul %row, %stride), %i          %o = add (mul %row, %stride), %i        for `store %q, %o`, and wraps
    %m = lt %o, %n                     =>     %w = add (mul (i64 %row), (i64 %stride)), (i64 %i)
    %x = load (offset %p, %o), %m             %x = load (offset %p, %w), (lt %w, (i64 %n))

The way back from an address ends at `%`, `>>`, bitwise logic and narrowing, since that is how a hash is brought into
range, and a hash is meant to wrap. But what compares or divides an offset, or a sum with one, takes the exact value:
a mask, or a flat index that is taken apart. Every other use of a value keeps its int32 twin.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from minitri.ir import Builder, Kernel, Op, Pointer, Region, Value, rewrite
from minitri.ir.core import flows
from minitri.ir.launch import INT32_OFFSETS, OFFSET_MARGIN
from minitri.ir.ops import COMPARISONS, CONTROL, REARRANGING
from minitri.ir.types import I32, I64
from minitri.passes.analysis.structure import Structure, describe
from minitri.passes.context import Context
from minitri.passes.cse import merge_common_values

_SPAN = (1 << 31) - OFFSET_MARGIN  # elements
_OVERFLOWING = ("add", "sub", "mul", "shl")
_ADDITIVE = frozenset(("add", "sub", "min", "max", "abs", "select", "hint", "cast", *REARRANGING))
_DIVIDING = ("div", "rem", "shr", "and")
_ARITHMETIC = _ADDITIVE | {*_OVERFLOWING, *_DIVIDING, "or", "xor"}


def widen_offsets(context: Context) -> None:
    kernel = context.kernel
    large = {at for group in context.exceptions(INT32_OFFSETS) for at in group}
    if large:
        merge_common_values(context)  # a mask is known to be made from an offset by their being one value
    flow = _Flow(kernel)
    limits: dict[int, int] = {}
    widened: set[Op] = set()
    for op in flow.at_risk():
        origins = flow.structure.origins(op.result)
        if large and (origins is None or origins & large):
            widened.add(op)
            context.did(op, f"the offset into {describe(kernel, origins)} is exact, since int32 may not span the array")
            continue
        for at in origins or ():
            pointer = op.result.type.element
            assert isinstance(pointer, Pointer)
            limits[at] = min(limits.get(at, 1 << 64), _SPAN * pointer.pointee.bytes)
    kernel.attrs.pop("small", None)
    if limits:
        kernel.attrs["small"] = tuple(sorted(limits.items()))
    if widened:
        _Twins(flow, widened).add_to(kernel.body)
    _widen_where_observed(kernel)


def _is_index(value: Value) -> bool:
    return value.type.element in (I32, I64)


def _closure(start: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


class _Flow:
    """How a kernel's integers flow into each other, and into its addresses."""

    def __init__(self, kernel: Kernel) -> None:
        self.structure = Structure(kernel)
        makers = kernel.body.find("offset", "bitcast")
        self.addresses = [
            op for op in makers if isinstance(op.result.type.element, Pointer) and _is_index(op.operands[-1])
        ]
        self.comparisons = [op for op in kernel.body.find(*COMPARISONS) if _is_index(op.operands[0])]
        self.heirs: dict[Value, list[Value]] = {}
        ends = [operand for op in self.addresses + self.comparisons for operand in op.operands if _is_index(operand)]
        for value in _closure(ends, self.sources):
            for source in self.sources(value):
                self.heirs.setdefault(source, []).append(value)

    def sources(self, value: Value) -> list[Value]:
        """The integers that a value is computed from. A narrowing cast asks for the wrap, and so has none."""
        op = value.op
        if (loop := self.structure.owner.get(value)) and loop.name == "for" and value is loop.body.arguments[0]:
            return loop.operands[:3]
        if op is None or op.name not in _ARITHMETIC:
            return self.structure.assigned.get(value, [])
        return [] if op.name == "cast" and value.type.element is I32 else list(filter(_is_index, op.operands))

    def terms(self, value: Value) -> list[Value]:
        """The sources that have to be exact, if the value is to be."""
        if value.made_by("shr", "and", "or", "xor"):
            return []
        sources = self.sources(value)
        return sources[1:] if value.made_by("rem") else sources[:1] if value.made_by("shl") else sources

    def following(self, values: Iterable[Value], within: Callable[[Value], bool]) -> set[Value]:
        return _closure(values, lambda value: filter(within, self.heirs.get(value, ())))

    def changed_by_exactness(self, exact: set[Value]) -> set[Value]:
        """Those of some exact values that int32 may get wrong."""
        overflowing = (value for value in exact if value.made_by(*_OVERFLOWING) and value.type.element is I32)
        return self.following(overflowing, exact.__contains__)

    def at_risk(self) -> list[Op]:
        """The addresses whose offsets may overflow."""
        risky = self.changed_by_exactness(_closure((op.operands[-1] for op in self.addresses), self.terms))
        return [op for op in self.addresses if op.operands[-1] in risky]


class _Twins:
    """Gives each value that exactness may change a twin, for addresses and masks to use."""

    def __init__(self, flow: _Flow, addresses: set[Op]) -> None:
        self.flow = flow
        self.addresses = addresses
        self.users = set(flow.addresses)  # the ops that take twins in place of their operands
        self.exact = _closure((op.operands[-1] for op in addresses), flow.terms)
        while self._take_in_comparisons_and_divisions():
            pass
        needed = _closure((x for op in self.users for x in op.operands if _is_index(x)), flow.sources)
        self.twinned = flow.following(flow.changed_by_exactness(self.exact), needed.__contains__)
        self.twins: dict[Value, Value] = {}

    def _take_in_comparisons_and_divisions(self) -> bool:
        """Make exact what compares or divides an offset, or a sum with one. Gives whether there was any such."""
        flow = self.flow
        sums = flow.following(flow.changed_by_exactness(self.exact), _is_additive)
        divisions = {op for value in sums for heir in flow.heirs.get(value, ()) if (op := heir.made_by(*_DIVIDING))}
        ops = [op for op in (*flow.comparisons, *divisions) if not sums.isdisjoint(op.operands)]
        self.users.update(op for op in ops if op.name in COMPARISONS)
        more = _closure((x for op in ops for x in (*op.operands, *op.results) if _is_index(x)), flow.terms)
        has_grown = not more <= self.exact
        self.exact |= more
        return has_grown

    def _read(self, builder: Builder, value: Value, exactly: bool) -> Value:
        if not _is_index(value):
            return value
        return builder.cast(self.twins.get(value, value), I64 if exactly else value.type.element)

    def add_to(self, region: Region, yielded: Sequence[tuple[Value, bool]] = ()) -> None:
        """The region comes to yield the twins of `yielded` too, each exactly or not."""
        builder = Builder()
        for op in region.ops:
            builder.location = op.location
            if op.name in CONTROL:
                self._add_variables(builder, op)
            elif op.name == "yield":
                op.operands += [self._read(builder, value, exactly) for value, exactly in yielded]
            elif op in self.users:
                exactly = op in self.addresses or op.name in COMPARISONS
                op.operands = [self._read(builder, operand, exactly) for operand in op.operands]
            elif op.regions:
                self.add_to(op.body)
            builder.ops.append(op)
            if op.name in _ARITHMETIC and op.result in self.twinned:
                self.twins[op.result] = self._twin(builder, op)
        region.ops = builder.ops

    def _twin(self, builder: Builder, op: Op) -> Value:
        exactly = op.result in self.exact
        operands = [self._read(builder, operand, exactly and operand in self.exact) for operand in op.operands]
        block = op.result.type.of(I64) if exactly else op.result.type
        if op.name == "cast":
            return builder.cast(operands[0], block.element)
        operands = [builder.cast(each, block.element) if _is_index(each) else each for each in operands]
        return builder.value(op.name, *operands, type=block, **op.attrs)

    def _add_variables(self, builder: Builder, op: Op) -> None:
        yielded: dict[Op, list[tuple[Value, bool]]] = {region.ops[-1]: [] for region in op.regions}
        for writers, readers in list(flows(op)):
            if self.twinned.isdisjoint(readers):
                continue
            exactly = not self.exact.isdisjoint(readers)
            for writer, position in writers:
                if writer is op:
                    op.operands.append(self._read(builder, op.operands[position], exactly))
                else:
                    yielded[writer].append((writer.operands[position], exactly))
            for reader in readers:
                twin = Value(reader.type.of(I64) if exactly else reader.type, reader.name, reader.op)
                (op.results if reader.op else self.flow.structure.region[reader].arguments).append(twin)
                self.twins[reader] = twin
        if op.name == "for" and op.body.arguments[0] in self.twinned:
            self._count_in_64_bits(builder, op, yielded[op.body.ops[-1]])
            return
        for region in op.regions:
            self.add_to(region, yielded[region.ops[-1]])

    def _count_in_64_bits(self, builder: Builder, loop: Op, yielded: Sequence[tuple[Value, bool]]) -> None:
        """A loop from one offset to another. The old counters are the new ones, narrowed."""
        body = loop.body
        loop.operands[:3] = [self._read(builder, bound, bound in self.exact) for bound in loop.operands[:3]]
        loop.operands[:3] = [builder.cast(bound, I64) for bound in loop.operands[:3]]
        old = body.arguments[:2]
        body.arguments[:2] = [Value(counter.type.of(I64), counter.name) for counter in old]
        self.twins[old[0]] = body.arguments[0]
        self.add_to(body, yielded)
        top = Builder(location=loop.location)
        body.substitute({x: top.cast(wide, x.type.element) for x, wide in zip(old, body.arguments, strict=False)})
        body.ops[:0] = top.ops


def _is_additive(value: Value) -> bool:
    return value.op is None or value.op.name in _ADDITIVE or value.op.name in CONTROL


def _widen_where_observed(kernel: Kernel) -> None:
    """`ptxgen` widens one offset for many, which is right only for addresses that lie in an array.

    An address that is read as a number may lie anywhere, so each of its offsets is widened by itself.
    """
    observed = [
        operand
        for op in kernel.body.find("bitcast", "store", "print", *COMPARISONS)
        for operand in op.operands[op.name == "store" :]
        if operand.type.shape and isinstance(operand.type.element, Pointer)
        if op.name != "bitcast" or op.result.type.element.is_integer
    ]
    if not observed:
        return
    sources = set(Structure(kernel).slice(observed, until=lambda value: not isinstance(value.type.element, Pointer)))

    def widen(op: Op, builder: Builder) -> None:
        if op.name == "offset" and op.result in sources and op.operands[1].type.element is I32:
            op.operands[1] = builder.cast(op.operands[1], I64)

    rewrite(kernel.body, widen)
