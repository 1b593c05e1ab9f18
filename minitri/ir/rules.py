"""The type rules that `ops.py` refers to. Each says whether an op's operands, results and regions agree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from minitri.ir.core import Op, Region, Value, flows
from minitri.ir.types import BOOL, I32, Buffer, DType, Pointer, Type


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _scalars(values: Iterable[Value]) -> list[Type]:
    return [Type(value.type.element) for value in values]


def _takes_and_yields(region: Region, takes: Sequence[Type], yields: Sequence[Type]) -> bool:
    return _types(region.arguments) == takes and _types(region.yielded) == yields


def _keeps_element(op: Op) -> bool:
    return all(operand.type.element == op.result.type.element for operand in op.operands)


def no_results(op: Op) -> bool:
    return not op.results


def constant(op: Op) -> bool:
    element, value = op.result.type.element, op.attrs["value"]
    if element.is_float:
        return isinstance(value, float)
    return isinstance(value, int) and (isinstance(element, Pointer) or element.wrap(value) == value)


def arange(op: Op) -> bool:
    return op.result.type.element is I32 and len(op.result.type.shape) == 1


def scalar_i32(op: Op) -> bool:
    return op.result.type == Type(I32)


def one_shape(op: Op) -> bool:
    return len({(value.type.shape, value.type.layout) for value in op.operands + op.results}) <= 1


def same(op: Op) -> bool:
    return all(operand.type == op.result.type for operand in op.operands)


def comparison(op: Op) -> bool:
    a, b = _types(op.operands)
    return a == b and op.result.type == a.of(BOOL)


def select(op: Op) -> bool:
    condition, a, b = _types(op.operands)
    return a == b == op.result.type and condition == a.of(BOOL)


def cast(op: Op) -> bool:
    return one_shape(op) and all(isinstance(value.type.element, DType) for value in (op.operands[0], op.result))


def bitcast(op: Op) -> bool:
    return one_shape(op) and op.operands[0].type.element.bits == op.result.type.element.bits


def offset(op: Op) -> bool:
    pointer, elements = _types(op.operands)
    return (
        one_shape(op)
        and isinstance(pointer.element, Pointer)
        and elements.element.is_integer
        and op.result.type == pointer
    )


def map_(op: Op) -> bool:
    return one_shape(op) and _takes_and_yields(op.body, _scalars(op.operands), _scalars(op.results))


def broadcast(op: Op) -> bool:
    small, large = op.operands[0].type.shape, op.result.type.shape
    fits = not small or (len(small) == len(large) and all(s in (1, n) for s, n in zip(small, large, strict=True)))
    return fits and _keeps_element(op)


def reshape(op: Op) -> bool:
    return op.operands[0].type.size == op.result.type.size and _keeps_element(op)


def permute(op: Op) -> bool:
    shape, order = op.operands[0].type.shape, op.attrs["order"]
    return sorted(order) == list(range(len(shape))) and op.result.type.shape == tuple(shape[axis] for axis in order)


def part(op: Op) -> bool:
    whole, parts = op.operands[0].type.size, 1 << op.attrs["bits"].bit_count()
    in_range = op.attrs["bits"] < whole and 0 <= op.attrs["index"] < parts
    return bool(in_range and op.result.type.size * parts == whole and _keeps_element(op))


def assemble(op: Op) -> bool:
    whole, parts = op.result.type.size, 1 << op.attrs["bits"].bit_count()
    sized = all(operand.type.size * parts == whole for operand in op.operands)
    return bool(len(op.operands) == parts and op.attrs["bits"] < whole and sized and _keeps_element(op))


def _combines(op: Op) -> bool:
    scalars = _scalars(op.operands)
    alike = len({(value.type.shape, value.type.layout) for value in op.operands}) == 1
    return alike and _scalars(op.results) == scalars and _takes_and_yields(op.body, scalars * 2, scalars)


def reduce(op: Op) -> bool:
    kept = tuple(extent for axis, extent in enumerate(op.operands[0].type.shape) if axis not in op.attrs["axes"])
    return _combines(op) and all(result.type.shape == kept for result in op.results)


def scan(op: Op) -> bool:
    return _combines(op) and one_shape(op) and 0 <= op.attrs["axis"] < len(op.operands[0].type.shape)


def gather(op: Op) -> bool:
    source, indices = _types(op.operands)
    return indices.element.is_integer and op.result.type == indices.of(source.element)


def histogram(op: Op) -> bool:
    values, mask = _types(op.operands)
    return values.element.is_integer and mask == values.of(BOOL) and arange(op)


def dot(op: Op) -> bool:
    a, b, c = _types(op.operands)
    (*batch, rows, depth), columns = a.shape, b.shape[-1]
    return b.shape == (*batch, depth, columns) and c.shape == (*batch, rows, columns) and op.result.type == c


def _accesses(op: Op, data: Sequence[Value]) -> bool:
    pointer, mask = _types(op.operands[:2])
    if not isinstance(pointer.element, Pointer) or pointer.element.pointee is BOOL:
        return False
    return mask == pointer.of(BOOL) and all(value.type == pointer.of(pointer.element.pointee) for value in data)


def load(op: Op) -> bool:
    return _accesses(op, [op.operands[2], op.result])


def store(op: Op) -> bool:
    return _accesses(op, op.operands[2:]) and not op.results


def atomic(op: Op) -> bool:
    return _accesses(op, [*op.operands[2:], op.result]) and len(op.operands) == 3 + (op.attrs["kind"] == "cas")


def _variables_agree(op: Op) -> bool:
    return all(
        len({*_types(readers), *(writer.operands[position].type for writer, position in writers)}) == 1
        for writers, readers in flows(op)
    )


def for_(op: Op) -> bool:
    counters = set(_types(op.operands[:3] + op.body.arguments[:2]))
    counts = {len(op.operands) - 3, len(op.body.arguments) - 2, len(op.body.yielded), len(op.results)}
    return counters == {Type(op.operands[0].type.dtype)} and len(counts) == 1 and _variables_agree(op)


def while_(op: Op) -> bool:
    types = _types(op.operands)
    test, body = op.regions
    regions_agree = _takes_and_yields(test, types, [Type(BOOL)]) and _takes_and_yields(body, types, types)
    return regions_agree and _types(op.results) == types


def if_(op: Op) -> bool:
    regions_agree = all(_takes_and_yields(region, [], _types(op.results)) for region in op.regions)
    return op.operands[0].type == Type(BOOL) and regions_agree


def passes_on(op: Op) -> bool:
    return _types(op.operands[: len(op.results)]) == _types(op.results)


def gives_buffer(op: Op) -> bool:
    return isinstance(op.result.type, Buffer)


def takes_buffer(op: Op) -> bool:
    return isinstance(op.operands[0].type, Buffer)


def view(op: Op) -> bool:
    return takes_buffer(op) and gives_buffer(op)


def shared_store(op: Op) -> bool:
    buffer, value = _types(op.operands)
    return takes_buffer(op) and (buffer.element, buffer.size) == (value.element, value.size)


def shared_load(op: Op) -> bool:
    return takes_buffer(op) and reshape(op)
