"""Checks an op against its declaration, and a kernel's records against its parameters."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Sequence

from minitri.ir.core import Kernel, Op, Value
from minitri.ir.declarations import BLOCK, DEFINITIONS, Definition, OperandKind, Stage
from minitri.ir.expressions import parameters_in
from minitri.ir.layout import LANE_BITS, Layout, bits_of, is_legal
from minitri.ir.ops.tile import SHARING
from minitri.ir.ops.type_rules import Fault, require
from minitri.ir.transfers import rank
from minitri.ir.types import BOOL, MBARRIER, Buffer, Handle, Pointer, Type
from minitri.target import LONGEST_SIDE, Feature


def check_header(kernel: Kernel) -> None:
    parameters = kernel.parameters
    launch = kernel.launch
    require(re.fullmatch(r"[A-Za-z_$][\w$]*", kernel.name, re.ASCII), f"{kernel.name!r} cannot be a name in PTX")
    for parameter in parameters:
        is_scalar = BLOCK.admits(parameter.type) and not parameter.type.shape
        require(is_scalar, "a kernel's parameters are numbers and pointers, not blocks")
    fault = f"`divisors` must have a power of two for each of the {len(parameters)} parameters"
    require(len(kernel.options.divisors) == len(parameters), fault)

    pointers = {at for at, each in enumerate(parameters) if isinstance(each.type.element, Pointer)}
    integers = {at for at, each in enumerate(parameters) if each.type.element.is_integer}
    groups = [*launch.overlapping, *(group for _, *both in launch.disjoint for group in both)]
    arrays = [*(at for group in groups for at in group), *(at for at, _ in launch.small)]
    expressions = [expression for _, expression, _, _ in launch.requires]
    for tensor in launch.tensor_maps:
        is_whole = 0 < len(tensor.shape) == len(tensor.box) + len(tensor.window) == len(tensor.strides) + 1 <= 5
        require(is_whole, "a tensor map needs an extent and a side for each axis, and a stride for all but the first")
        require(not tensor.window or len(tensor.box) == 2, "a tensor map with a `window` has a box of two sides")
        require(max(tensor.box[:1] if tensor.window else tensor.box) <= LONGEST_SIDE, "a tensor map's box is too large")
        arrays.append(tensor.base)
        expressions += [*tensor.shape, *tensor.strides]
    listed = [*(launch.read or ()), *(launch.written or ()), *(launch.sensitive or ())]
    require(all(at < len(parameters) for at in listed), "the launch plan names a parameter that the kernel lacks")
    require(pointers.issuperset(arrays), "the launch plan takes a parameter for an array that is not one")
    read = (at for expression in expressions for at in parameters_in(expression))
    require(integers.issuperset(read), "an expression of the launch plan reads a parameter that is no integer")

    target = kernel.target
    require(
        launch.shared <= target.shared_limit, f"{target.name} has only {target.shared_limit} bytes of shared memory"
    )
    require(launch.cluster == 1 or target.has(Feature.CLUSTERS), f"{target.name} has no clusters")
    require(
        not launch.paired or launch.cluster == max(launch.spread, 2),
        "blocks are `paired` in a cluster of two, or in a spread program",
    )
    is_spread_well = launch.blocks_of_a_program in (1, 0 if launch.resident else launch.cluster)
    require(
        is_spread_well, "a program that is `spread` or `split` takes a whole cluster, and its blocks are not `resident`"
    )
    require(not launch.tensor_maps or target.has(Feature.TMA), f"{target.name} has no TMA")
    is_overstated = any(entry.foreign or entry.copies for entry in launch.tensor_maps)
    require(not is_overstated or target.has(Feature.OVERSTATED_MAPS), f"{target.name} has no overstated tensor maps")


def check_form(op: Op, kernel: Kernel) -> None:
    if op.name not in DEFINITIONS:
        raise Fault(f"is not an op{_suggestion(op.name, DEFINITIONS)}")
    definition = DEFINITIONS[op.name]
    _check_operands(op, definition)
    _check_values("result", op.results, definition.results)
    _check_attributes(op, definition)
    require(definition.regions in (None, len(op.regions)), f"takes {definition.regions} regions")
    require(all(result.op is op for result in op.results), "has a result that belongs to another op")
    for value in op.definitions():
        _check_type(value.type, kernel)
    is_written = kernel.options.by_hand and definition.since <= Stage.SELECTED
    if not (Stage.SOURCE if is_written else definition.since) <= kernel.stage <= definition.until:
        stages = f"from `{definition.since}` to `{definition.until}`"
        raise Fault(f"belongs to the stages {stages}, and the kernel is at `{kernel.stage}`")
    feature = Feature.TCGEN05 if "by_dots" in op.attrs else definition.feature
    if feature and not kernel.target.has(feature):
        raise Fault(f"needs {feature.value}, which {kernel.target.name} lacks")


def check_types(op: Op) -> None:
    require(DEFINITIONS[op.name].rule(op), "has types that do not agree")
    if op.attrs.keys() & SHARING.keys():
        _check_sharing(op)


def _suggestion(name: str, known: Collection[str]) -> str:
    return "".join(f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, known, 1))


def _check_operands(op: Op, definition: Definition) -> None:
    declared = list(definition.operands.items())
    least = sum(kind.least for _, kind in declared)
    most = [kind.most for _, kind in declared]
    if len(op.operands) < least or (None not in most and len(op.operands) > sum(filter(None, most))):
        raise Fault(f"takes the operands ({', '.join(definition.operands)})")
    for position, operand in enumerate(op.operands):
        name, kind = declared[min(position, len(declared) - 1)]
        if not kind.admits(operand.type):
            raise Fault(f"takes {kind.description} as its `{name}`, not {operand.type!r}")


def _check_values(noun: str, values: Sequence[Value], kind: OperandKind) -> None:
    if len(values) < kind.least or (kind.most is not None and len(values) > kind.most):
        raise Fault(f"cannot have {len(values)} {noun}s")
    for value in values:
        if not kind.admits(value.type):
            raise Fault(f"has {kind.description} as its {noun}, not {value.type!r}")


def _check_attributes(op: Op, definition: Definition) -> None:
    for name, value in op.attrs.items():
        kind = definition.required.get(name) or definition.optional.get(name)
        if kind is None:
            raise Fault(f"has no attribute `{name}`{_suggestion(name, [*definition.required, *definition.optional])}")
        if not kind.admits(value):
            raise Fault(f"has an attribute of the wrong kind: {kind.complaint(name, value)}")
    for name in definition.required:
        require(name in op.attrs, f"needs the attribute `{name}`")


def _check_sharing(op: Op) -> None:
    steps = op.attrs.get("steps", ())
    bits = op.attrs.get("same", 0) | sum(bit for bit, _ in steps) | op.attrs.get("only", (0,))[0]
    require(len(op.results) == 1 and op.result.type.shape, "shares elements, but does not give one block")
    has_bits = is_legal(op.result.type.shape) and bits < op.result.type.size
    require(has_bits, "shares elements by index bits that its block lacks")
    element = op.result.type.element
    require(not steps or (element.is_integer and element.bits >= 32), "can have `steps` only for 32 or 64-bit integers")
    require("only" not in op.attrs or element is BOOL, "can have `only` only for i1")


def covers(layout: Layout, size: int) -> bool:
    """Whether each element of a block of this size has its holders."""
    bases = layout.registers + layout.threads
    return len(layout.lanes) == LANE_BITS and sorted(filter(None, bases)) == bits_of(size - 1)


def _check_type(block: Type, kernel: Kernel) -> None:
    require(all(extent > 0 for extent in block.shape), "needs extents that are positive")
    may_be_any_size = kernel.stage is Stage.SOURCE and type(block) is Type
    require(may_be_any_size or is_legal(block.shape), "needs extents that are powers of two, past the stage `source`")
    require(not block.shape or not isinstance(block.element, Handle), f"cannot have a block of {block.element}")
    if isinstance(block, Buffer):
        require(block.space in kernel.target.memories, f"needs {block.space} memory, which {kernel.target.name} lacks")
        require(block.element is MBARRIER or not isinstance(block.element, Handle), "has a buffer of handles")
        offsets = block.shared_layout.offsets
        ranks = block.shared_layout.blocks
        away = [basis for basis in ranks if basis]
        require(not ranks or 1 << len(ranks) == kernel.launch.spread, "has a buffer for other blocks than its own")
        is_dealt = len(set(away)) == len(away) and set(away) <= set(bits_of(block.size - 1))
        moves = any(map(block.shared_layout.offset, away))
        require(is_dealt and not moves, "needs index bits of their own for a buffer's `blocks`")
        is_aligned = all(offset % block.element.bytes == 0 for offset in (*offsets, block.shared_layout.origin))
        is_one_to_one = len(offsets) == rank(offsets) + len(away) == len(bits_of(block.size - 1))
        require(is_aligned and is_one_to_one, "needs a shared layout that gives each element a place of its own")
    elif kernel.stage < Stage.LAID_OUT:
        require(block.layout is None, f"has a layout, though the kernel is only at the stage `{kernel.stage}`")
    elif block.shape:
        require(block.layout and covers(block.layout, block.size), "needs a layout that covers each element")
