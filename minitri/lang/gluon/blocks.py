"""Blocks that are made with a layout, changes of layout, and what a kernel can ask of its threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.ir.scaling import unpack_fp4
from minitri.ir.types import BF16, F16
from minitri.lang.gluon.layouts import DistributedLayout, DistributedLinearLayout
from minitri.lang.gluon.shared_layouts import SharedLayout
from minitri.lang.gluon.state import emit_checked, state
from minitri.lang.gluon.tensor_layouts import TensorLayout
from minitri.lang.gluon.tracking import AUTO
from minitri.lang.semantics import checks, dtypes, reductions, shapes
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import Extents, Operand, as_tensor
from minitri.lang.semantics.primitives import debug_barrier
from minitri.lang.semantics.tensor import describe, emit, tensor


class distributed_type(dtypes.block_type):
    """The type of a block, with its layout."""

    def __init__(self, element_ty: dtypes.dtype, shape: Sequence[int], layout: DistributedLayout) -> None:
        super().__init__(element_ty, shape)
        self.layout: DistributedLayout = unwrap(layout)
        self.name = f"<{self.shape}, {self.element_ty}, {self.layout}>"

    def with_element_ty(self, element_ty: dtypes.dtype) -> dtypes.dtype:
        return distributed_type(element_ty, self.shape, self.layout)


def as_block(value: Any, what: str) -> tensor:
    if not isinstance(value, tensor) or not value.shape:
        raise CompilationError(f"{what} must be a block, not {describe(value)}")
    return value


@builtin
def arange(start: int, end: int, layout: DistributedLayout | None = None) -> tensor:
    """start, start + 1, ... up to but not including `end`, as int32."""
    return state().with_layout(shapes.arange(start, end), layout or AUTO)


@builtin
def full(shape: Extents, value: Operand, dtype: dtypes.dtype, layout: DistributedLayout | None = None) -> tensor:
    """A block whose elements are all the same."""
    return state().with_layout(shapes.full(shape, value, dtype), layout or AUTO)


@builtin
def zeros(shape: Extents, dtype: dtypes.dtype, layout: DistributedLayout | None = None) -> tensor:
    """A block of zeros."""
    return full(shape, 0, dtype, layout)


@builtin
def full_like(
    input: tensor,
    value: Operand,
    shape: Extents | None = None,
    dtype: dtypes.dtype | None = None,
    layout: DistributedLayout | None = None,
) -> tensor:
    """As `full`, with whatever is not given taken from `input`."""
    model = as_tensor(input)
    layout = layout or state().layouts[model.handle]
    return full(model.shape if shape is None else shape, value, dtype or model.dtype, layout)


@builtin
def zeros_like(
    input: tensor,
    shape: Extents | None = None,
    dtype: dtypes.dtype | None = None,
    layout: DistributedLayout | None = None,
) -> tensor:
    """As `zeros`, with whatever is not given taken from `input`."""
    return full_like(input, 0, shape, dtype, layout)


def _in_layout(block: tensor, layout: Any) -> tensor:
    return state().anchored(emit("hint", block.dtype, block.shape, block), layout)


@builtin
def convert_layout(value: tensor, layout: DistributedLayout, assert_trivial: bool = False) -> tensor:
    """The same elements in another layout. With `assert_trivial`, it is an error if any would change threads."""
    block = as_block(value, "the operand of `convert_layout`")
    layouts = state().layouts
    # With both sides held, the conversion stays where it is written.
    converted = _in_layout(_in_layout(block, layouts[block.handle]), layout)
    before, after = (layouts.bases(each.handle) for each in (block, converted))
    if checks.flag(assert_trivial, "`assert_trivial`") and before and after and before.in_ir != after.in_ir:
        raise CompilationError(
            f"the conversion from {layouts[block.handle]} to {layout} is not trivial. As linear layouts they are\n"
            f"{before.as_layout(block.shape)}\n{after.as_layout(block.shape)}"
        )
    return converted


@builtin
def set_auto_layout(value: tensor, layout: DistributedLayout) -> tensor:
    """Settle the layout of a block that has `AutoLayout`."""
    block = as_block(value, "the operand of `set_auto_layout`")
    own = state().layouts[block.handle]
    checks.require(own.on(block.shape) is None, f"`set_auto_layout` needs a block with `AutoLayout`, not {own}")
    return _in_layout(block, layout)


@builtin
def to_linear_layout(layout: DistributedLayout | SharedLayout | TensorLayout, shape: Extents) -> Any:
    """A layout's bases on a shape, as a `DistributedLinearLayout` or a `SharedLinearLayout`."""
    extents = checks.shape(shape)
    if isinstance(layout, SharedLayout | TensorLayout):
        return layout.as_linear(extents)
    checks.require(isinstance(layout, DistributedLayout), f"expected a layout, not {describe(layout)}")
    bases = layout.on(extents)
    return bases.as_layout(extents) if bases and not isinstance(layout, DistributedLinearLayout) else layout


@builtin
def histogram(
    input: tensor, num_bins: int, mask: Operand | None = None, layout: DistributedLayout | None = None
) -> tensor:
    """How often each of 0 ... num_bins - 1 occurs, in `layout`."""
    return _in_layout(reductions.histogram(input, num_bins, mask), layout or AUTO)


@builtin
def fp4_to_fp(src: tensor, elem_type: dtypes.dtype, axis: int) -> tensor:
    """Each byte's two e2m1 numbers, the low one first, as neighbours along an axis."""
    pairs = as_block(src, "the operand of `fp4_to_fp`")
    checks.require(pairs.dtype in (dtypes.int8, dtypes.uint8), f"`fp4_to_fp` takes bytes, not {pairs.dtype}")
    checks.require(elem_type in (dtypes.float16, dtypes.bfloat16), "`fp4_to_fp` gives fp16 or bf16")
    along = checks.axis(axis, len(pairs.shape))
    half = F16 if elem_type == dtypes.float16 else BF16
    numbers = unpack_fp4(current(), pairs.to(dtypes.uint8).handle, along, half)
    checks.shape(numbers.type.shape)
    return tensor(numbers, elem_type)


@builtin
def num_warps() -> int:
    """The warps that run this code: a partition's own, inside `warp_specialize`."""
    return state().warps


@builtin
def num_ctas() -> int:
    """The blocks that run one program."""
    return state().blocks


@builtin
def barrier(*, cluster: bool = False) -> None:
    """Wait for all the threads that run this code in this block, or in the whole `cluster`."""
    if checks.flag(cluster, "`cluster`") and state().blocks > 1:
        emit_checked("a barrier of the cluster", "cluster_barrier", [])
    else:
        debug_barrier()


@builtin
def cluster_barrier(relaxed: bool = False) -> None:
    """Wait for the threads that run this code in all the blocks. Even if `relaxed`, it orders their accesses."""
    barrier(cluster=True)
