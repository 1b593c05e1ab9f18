"""Dots: by multiply-adds, by mma.sync and by wgmma. The sum's layout says how the work is shared out."""

from __future__ import annotations

from typing import Any

from minitri.errors import CompilationError
from minitri.ir import Buffer, Value
from minitri.ir.fragments import lacking_for_dots, panels_of
from minitri.ir.layout import axis_bits, log2, shape_without
from minitri.lang.gluon.blocks import as_block
from minitri.lang.gluon.clusters import require_pieces_of_a_dot
from minitri.lang.gluon.layouts import BlockedLayout, DotOperandLayout, NVMMADistributedLayout
from minitri.lang.gluon.shared import allocations_of, as_descriptor, shared_memory_descriptor
from minitri.lang.gluon.state import emit_checked, require_feature, state
from minitri.lang.semantics import checks, shapes
from minitri.lang.semantics.arithmetic import add, where
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import Operand, as_scalar, constant, convert, reshaped
from minitri.lang.semantics.dtypes import float32, int1
from minitri.lang.semantics.tensor import emit_op, tensor
from minitri.target import TARGETS, WGMMA_ROWS, Feature


class warpgroup_mma_accumulator(tensor):
    """A sum that a wgmma may still be working on. Only a wait, or another wgmma, can take it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"{super().__repr__()} that a `warpgroup_mma` is still summing: pass it to `warpgroup_mma_wait` first"


def _sum(acc: Any, what: str, kind: type, version: int | None = None) -> tuple[tensor, Any]:
    block = as_block(acc, f"the accumulator of {what}")
    layout: Any = state().layouts[block.handle]
    is_right = isinstance(layout, kind) and (version is None or layout.version[0] == version)  # type: ignore[attr-defined]
    wanted = f"`{kind.__name__}`" + (f" of version {version}" if version else "")
    checks.require(is_right, f"the accumulator of {what} needs the layout {wanted}, and has {layout}")
    return block, layout


def _operand(value: Any, side: int, parent: Any, what: str) -> tensor:
    block = as_block(value, f"an operand of {what}")
    layout = state().layouts[block.handle]
    is_right = isinstance(layout, DotOperandLayout) and (layout.operand_index, layout.parent) == (side, parent)
    wanted = f"`DotOperandLayout({side}, ...)` with the accumulator's layout as its parent"
    checks.require(is_right, f"{'AB'[side]} of {what} needs {wanted}, and has {layout}")
    return block


def _by_threads(what: str, unit: str, a: tensor, b: tensor, c: tensor, layout: Any) -> tensor:
    op = emit_checked(what, "mma", [a.handle, b.handle, c.handle], [c.handle.type], unit=unit)
    return state().anchored(tensor(op.result, c.dtype), layout)


@builtin
def dot_fma(a: tensor, b: tensor, acc: tensor) -> tensor:
    """a @ b + acc by multiply-adds. Each thread holds all of K."""
    c, layout = _sum(acc, "`dot_fma`", BlockedLayout)
    left, right = (convert(_operand(each, side, layout, "`dot_fma`"), c.dtype) for side, each in enumerate((a, b)))
    return _by_threads("`dot_fma`", "fma", left, right, c, layout)


def _in_instruction_order(operand: tensor, side: int) -> tensor:
    """Reorder K so that each thread holds what the instruction takes from it: one 32-bit word of every four.

    With another `k_width` it holds other elements of K. Any order will do for a sum, if A and B have the same.
    """
    bases = state().layouts.bases(operand.handle)
    assert bases is not None
    depth = axis_bits(operand.shape, len(operand.shape) - 1 - side)
    in_lanes = [bit for bit in bases.lanes[:2] if bit]
    word = log2(max(4 // operand.dtype.itemsize, 1))
    if len(in_lanes) < 2 or len(depth) < word + 2 or in_lanes == depth[word : word + 2]:
        return operand
    is_wider = in_lanes[0] > depth[word]
    passed = [bit for bit in depth if depth[word] <= bit < in_lanes[0] or in_lanes[1] < bit <= depth[word + 1]]
    high, low = (4, 1 << len(passed)) if is_wider else (1 << len(passed), 4)
    below = min(in_lanes + passed)
    split = reshaped(operand, (operand.numel // (high * low * below), high, low, below))
    return reshaped(shapes.permute(split, 0, 2, 1, 3), operand.shape)


@builtin
def mma_v2(a: tensor, b: tensor, acc: tensor, input_precision: str | None = None) -> tensor:
    """a @ b + acc by mma.sync. fp32 is taken as tf32, unless `input_precision` is "ieee"."""
    c, layout = _sum(acc, "`mma_v2`", NVMMADistributedLayout, 2)
    left, right = (_operand(each, side, layout, "`mma_v2`") for side, each in enumerate((a, b)))
    if checks.choice(input_precision, "`input_precision`", ("tf32", "ieee")) == "ieee" and left.dtype == float32:
        return _by_threads("`mma_v2`", "fma", left, right, c, layout)
    lacking = lacking_for_dots(TARGETS[current().options.target], left.handle.type.element)
    require_feature(lacking, f"`mma_v2` of {'fp8' if left.dtype.is_fp8() else left.dtype}")
    widths: Any = {getattr(state().layouts[each.handle], "k_width", None) for each in (left, right)}
    checks.require(len(widths) == 1, "A and B of `mma_v2` need the same `k_width`")
    return _by_threads("`mma_v2`", "mma", _in_instruction_order(left, 0), _in_instruction_order(right, 1), c, layout)


def _in_shared_memory(operand: shared_memory_descriptor, side: int) -> Value:
    buffer = operand.buffer
    checks.require(len(buffer.shape) == 2, f"`warpgroup_mma` takes matrices, not {operand}")
    if panels_of(buffer, 1 - side) is None:
        raise CompilationError(
            f"`warpgroup_mma` cannot read {operand}. It needs an `NVMMASharedLayout` whose rows run along K unless the "
            "elements have 16 bits. With no swizzle, they must be 16 bytes long."
        )
    return operand.view()


@builtin
def warpgroup_mma_init(value: tensor) -> tensor:
    """A block as the sum of a wgmma that is already over, to start a loop with."""
    require_feature(Feature.WGMMA, "`warpgroup_mma_init`")
    block = as_block(value, "the operand of `warpgroup_mma_init`")
    return warpgroup_mma_accumulator(block.handle, block.dtype)


@builtin
def warpgroup_mma(
    a: tensor | shared_memory_descriptor,
    b: shared_memory_descriptor,
    acc: tensor,
    *,
    use_acc: Operand = True,
    precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    is_async: bool = False,
) -> tensor:
    """a @ b + acc by wgmma, or a @ b unless `use_acc`. With `is_async` the sum must go to `warpgroup_mma_wait`."""
    what = "`warpgroup_mma`"
    require_feature(Feature.WGMMA, what)
    c, layout = _sum(acc, what, NVMMADistributedLayout, 3)
    checks.choice(precision, "`precision`", ("tf32",))
    checks.require(layout.warps_per_cta[0] >= 4, f"{what} needs a warpgroup's four warps along the rows, not {layout}")
    left = _in_shared_memory(a, 0) if isinstance(a, shared_memory_descriptor) else _operand(a, 0, layout, what).handle
    right = _in_shared_memory(as_descriptor(b, f"B of {what}"), 1)
    blocks = layout.bases(c.shape).blocks
    checks.require(
        not blocks or shape_without(c.shape, sum(blocks))[0] >= WGMMA_ROWS, f"{what} needs 64 rows in each block"
    )
    buffers = [each.type if isinstance(each.type, Buffer) else None for each in (left, right)]
    require_pieces_of_a_dot(what, blocks, c.shape, buffers)
    keeps = convert(as_scalar(use_acc, "`use_acc`") if isinstance(use_acc, tensor) else use_acc, int1).handle
    # The tensor cores add fp8 products with few bits, so the author may ask for them to be summed apart.
    is_apart = b.dtype.is_fp8() and c.dtype == float32 and max_num_imprecise_acc is not None
    start = constant(0, c.dtype, c.shape) if is_apart or keeps.constant == 0 else c
    condition = [keeps] if keeps.constant is None and not is_apart else []
    # Which sums are pending is settled once the loops round them are whole (`sums.py`).
    op = emit_checked(what, "wgmma", [left, right, start.handle, *condition], [c.handle.type])
    result = state().anchored(warpgroup_mma_accumulator(op.result, c.dtype), layout)
    if is_apart:
        before, product = warpgroup_mma_wait(0, (c, result))
        return add(product, where(tensor(keeps, int1), before, 0.0))
    return result if checks.flag(is_async, "`is_async`") else warpgroup_mma_wait(0, (result,))


@builtin
def warpgroup_mma_wait(num_outstanding: int = 0, deps: Any = None) -> Any:
    """Wait for all the wgmmas but the last `num_outstanding`. Gives `deps`, whose sums can then be used."""
    require_feature(Feature.WGMMA, "`warpgroup_mma_wait`")
    checks.require(deps is not None, "`warpgroup_mma_wait` needs `deps`: the sums that it is for")
    pending = checks.integer(num_outstanding, "`num_outstanding`")
    checks.require(pending >= 0, "`num_outstanding` cannot be negative")
    items = checks.sequence(deps)
    sums = [each.handle for each in items if isinstance(each, tensor)]
    op = emit_op("wgmma_wait", sums + allocations_of(items), [each.type for each in sums], pending=pending)
    results = iter(op.results)
    awaited = tuple(tensor(next(results), each.dtype) if isinstance(each, tensor) else each for each in items)
    return awaited[0] if len(awaited) == 1 else awaited
