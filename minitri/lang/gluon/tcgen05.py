"""The work that one thread starts for Blackwell's tensor cores: dots and copies, and the commits that await them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from minitri.errors import CompilationError
from minitri.ir import Buffer
from minitri.ir.formats import SPACED
from minitri.ir.layout import axis_stride, bits_of, log2, span, spread
from minitri.lang.gluon.buffers import Descriptor
from minitri.lang.gluon.clusters import require_pieces_of_a_dot
from minitri.lang.gluon.mbarriers import own_barrier
from minitri.lang.gluon.shared import as_descriptor, is_spaced, shared_memory_descriptor
from minitri.lang.gluon.state import emit_checked, only_if, require_feature
from minitri.lang.gluon.tensor_memory import in_tensor_memory, tensor_memory_descriptor
from minitri.lang.python.source import constexpr_function
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Operand, as_scalar, convert
from minitri.lang.semantics.dtypes import int1
from minitri.lang.semantics.shapes import resized
from minitri.lang.semantics.tensor import describe
from minitri.target import PAIR, Feature

_Barriers = Sequence[shared_memory_descriptor] | None
_FORMATS = "e2m1", "e4m3", "e5m2"


def _operands(what: str, a: Any, b: Any, acc: Any) -> tuple[Any, shared_memory_descriptor, tensor_memory_descriptor]:
    require_feature(Feature.TCGEN05, what)
    if not isinstance(a, shared_memory_descriptor | tensor_memory_descriptor):
        raise CompilationError(f"A of {what} must be in shared or tensor memory, and this is {describe(a)}")
    checks.require(a.rank == as_descriptor(b, f"B of {what}").rank == 2, f"{what} takes matrices, not {a} and {b}")
    return a, b, in_tensor_memory(acc, f"the accumulator of {what}")


def _multiply(what: str, operands: Sequence[Any], buffers: Sequence[Buffer], use_acc: Any, **attributes: Any) -> None:
    """The operands are A, B, the sum and any scales. `buffers` has each as the tensor cores count it."""
    a, b, total = (list(each.shape) for each in buffers[:3])
    checks.require([*a, b[1]] == [total[0], b[0], total[1]], f"{what} cannot add {a} times {b} to {total}")
    is_paired = bool(getattr(operands[2].layout, "two_ctas", False))
    require_pieces_of_a_dot(
        what, buffers[2].shared_layout.blocks, buffers[2].shape, buffers[:2], buffers[3:], is_paired
    )
    views = [operand.view(buffer.in_a_block) for operand, buffer in zip(operands, buffers, strict=True)]
    keeps = convert(as_scalar(use_acc, "`use_acc`"), int1)
    attributes |= {"paired": True} if is_paired else {}
    emit_checked(what, "tcgen05_mma", [*views[:3], keeps.handle, *views[3:]], **attributes)


def _commit_to_all(mbarriers: _Barriers, predicates: Any, operands: Sequence[Any], multicast: Any) -> None:
    in_shared_memory = [each for each in operands if isinstance(each, shared_memory_descriptor)]
    descs = in_shared_memory if checks.flag(multicast, "`multicast`") else []
    barriers = checks.sequence(mbarriers or ())
    conditions = [True] * len(barriers) if predicates is None else checks.sequence(predicates)
    checks.require(len(conditions) == len(barriers), "`mbarrier_preds` needs a predicate for each of `mbarriers`")
    for barrier, condition in zip(barriers, conditions, strict=True):
        tcgen05_commit(barrier, condition, descs)


@builtin
def tcgen05_mma(
    a: shared_memory_descriptor | tensor_memory_descriptor,
    b: shared_memory_descriptor,
    acc: tensor_memory_descriptor,
    *,
    use_acc: Operand = True,
    pred: Operand = True,
    multicast: bool = False,
    mbarriers: _Barriers = None,
    mbarrier_preds: Sequence[Operand] | None = None,
) -> None:
    """Start acc += a @ b, or acc = a @ b unless `use_acc`. It is then committed to each of `mbarriers`."""
    what = "`tcgen05_mma`"
    matrices = _operands(what, a, b, acc)
    require_feature(Feature.TCGEN05_INTEGERS if acc.dtype.is_int() else None, f"{what} of integers")
    with only_if(pred):
        _multiply(what, matrices, [each.buffer for each in matrices], use_acc)
        _commit_to_all(mbarriers, mbarrier_preds, matrices, multicast)


def _with_gaps(operand: shared_memory_descriptor, depth: int) -> Buffer:
    """An operand that is `fp4_padded`, as the tensor cores count it: with a byte for each number along K."""
    layout = operand.buffer.shared_layout
    shape = resized(operand.shape, depth, 2 * operand.shape[depth])
    at = log2(8 * axis_stride(shape, depth))
    offsets = *layout.offsets[:at], 8, *layout.offsets[at:]
    blocks = tuple(spread(basis, 1 << at) for basis in layout.blocks)
    return Buffer(operand.dtype.element, shape, shared_layout=attrs.evolve(layout, offsets=offsets, blocks=blocks))


@builtin
def tcgen05_mma_scaled(
    a: shared_memory_descriptor | tensor_memory_descriptor,
    b: shared_memory_descriptor,
    acc: tensor_memory_descriptor,
    a_scale: tensor_memory_descriptor,
    b_scale: tensor_memory_descriptor,
    a_type: str,
    b_type: str,
    *,
    use_acc: Operand = True,
    pred: Operand = True,
    multicast: bool = False,
    mbarriers: _Barriers = None,
    mbarrier_preds: Sequence[Operand] | None = None,
) -> None:
    """As `tcgen05_mma`, with a scale for each 32 numbers along K, or for each 16 if the scales are e4m3."""
    what = "`tcgen05_mma_scaled`"
    *operands, total = _operands(what, a, b, acc)
    scales = [in_tensor_memory(each, f"a scale of {what}") for each in (a_scale, b_scale)]
    formats = [checks.choice(each, f"a type of {what}", _FORMATS) for each in (a_type, b_type)]
    for side, (operand, name) in enumerate(zip(operands, formats, strict=True)):
        checks.require(name in _FORMATS, f"a type of {what} must be one of {', '.join(_FORMATS)}")
        checks.require(name == "e2m1" or not is_spaced(operand.layout), f"`fp4_padded` is not for {name}")
        formats[side] = SPACED if is_spaced(operand.layout) else name
    checks.require(formats.count("e2m1") != 1, f"beside fp8, {what} needs e2m1 in shared memory that is `fp4_padded`")
    with only_if(pred):
        buffers = [_with_gaps(x, 1 - side) if formats[side] == SPACED else x.buffer for side, x in enumerate(operands)]
        buffers += [each.buffer for each in (total, *scales)]
        _multiply(what, [*operands, total, *scales], buffers, use_acc, formats=tuple(formats))
        _commit_to_all(mbarriers, mbarrier_preds, operands, multicast)


@builtin
def tcgen05_copy(src: shared_memory_descriptor, dst: tensor_memory_descriptor) -> None:
    """Start a copy from shared to tensor memory. Later dots come after it, and anything else must await a commit."""
    what = "`tcgen05_copy`"
    source = as_descriptor(src, f"the source of {what}")
    target = in_tensor_memory(dst, f"the destination of {what}")
    checks.require((source.dtype, source.shape) == (target.dtype, target.shape), f"{target} cannot hold {source}")
    checks.require(
        source.blocks == target.blocks, f"{what} stays in each block, and {target} is not cut as {source} is"
    )
    emit_checked(what, "tcgen05_copy", [each.view(each.buffer.in_a_block) for each in (source, target)])


@builtin
def tcgen05_commit(barrier: shared_memory_descriptor, pred: Operand = True, descs: Sequence[Descriptor] = ()) -> None:
    """Arrive once at the barrier when the dots and copies so far are over.

    It also arrives in each block that has the same piece of one of `descs`, and in both blocks of a pair.
    """
    what = "`tcgen05_commit`"
    reach = {as_descriptor(each, f"each of `descs` of {what}").copies for each in checks.sequence(descs)} - {0}
    attributes: dict[str, Any] = {"reach": tuple(sorted(reach))} if reach else {}
    with only_if(pred):
        emit_checked(what, "tcgen05_commit", [own_barrier(barrier, what)], **attributes)


@constexpr_function
def tcgen05_mma_barrier_count(smems: Sequence[Descriptor], multicast: bool, two_ctas: bool = False) -> int:
    """The commits that reach an mbarrier: one from each block, or each pair, that shares a piece of an operand."""
    ranks = {rank for each in smems for rank in span(tuple(bits_of(each.copies)))} if multicast else set()
    return sum(not (two_ctas and rank & PAIR) for rank in ranks | {0})
