"""A tensor, as the copy engine moves it one block at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minitri.ir.launch import Window
from minitri.lang.gluon.shared_layouts import NVMMASharedLayout
from minitri.lang.semantics.constants import unwrap
from minitri.runtime import tensor_descriptor

__all__ = ["TensorDescriptor", "TensorDescriptorIm2Col"]

_CORNER_LIMITS = {3: 1 << 15, 4: 1 << 7, 5: 1 << 4}  # for a tensor of each rank
_LONGEST_STEP = 8


class TensorDescriptor(tensor_descriptor.TensorDescriptor):
    """As Triton's, with the layout that a block has in shared memory."""

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> None:
        if not isinstance(unwrap(layout), NVMMASharedLayout):
            raise ValueError(f"invalid tensor descriptor: the layout must be an `NVMMASharedLayout`, not {layout!r}")
        super().__init__(base, shape, strides, block_shape, padding, round_f32_to_tf32, layout=unwrap(layout))

    @staticmethod
    def from_tensor(  # type: ignore[override]
        tensor: Any,
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        strides = tensor_descriptor.strides_of(tensor)
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, layout, padding, round_f32_to_tf32)


class TensorDescriptorIm2Col(TensorDescriptor):
    """A batch of images, with the channels last. A block is (pixels, channels).

    Its pixels follow each other through a window of each image, `element_strides` apart. The window's corners are
    given by their distances from the image's.
    """

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
        element_strides: Sequence[int] | None = None,
        pixel_box_lower_corner: Sequence[int] | None = None,
        pixel_box_upper_corner: Sequence[int] | None = None,
    ) -> None:
        rank = len(shape)
        self.element_strides = steps = list(element_strides or [1] * rank)
        self.pixel_box_lower_corner = lower = list(pixel_box_lower_corner or ())
        self.pixel_box_upper_corner = upper = list(pixel_box_upper_corner or ())
        limit = _CORNER_LIMITS.get(rank, 0)
        rules = {
            "the rank must be 3 to 5, and the block (pixels, channels)": limit and len(block_shape) == 2,
            "each corner needs a number for each axis of an image": len(lower) == len(upper) == rank - 2,
            f"the corners must be from {-limit} to {limit - 1}": all(-limit <= each < limit for each in lower + upper),
            "the window must not be empty": all(a < n + b for a, n, b in zip(lower, shape[1:], upper, strict=False)),
            f"`element_strides` must be 1 to {_LONGEST_STEP} for each axis, and 1 for the first and the last": (
                len(steps) == rank and steps[:1] == steps[-1:] == [1] and all(1 <= x <= _LONGEST_STEP for x in steps)
            ),
        }
        for rule in (rule for rule, holds in rules.items() if not holds):
            raise ValueError(f"invalid im2col descriptor (shape {tuple(shape)}, corners {lower} and {upper}): {rule}")
        super().__init__(base, shape, strides, block_shape, layout, padding, round_f32_to_tf32)

    @property
    def window(self) -> Window:
        axes = zip(self.pixel_box_lower_corner, self.pixel_box_upper_corner, self.element_strides[1:-1], strict=True)
        return tuple((int(lower), int(upper), int(step)) for lower, upper, step in axes)[::-1]

    @staticmethod
    def from_tensor(  # type: ignore[override]
        tensor: Any, block_shape: Sequence[int], layout: NVMMASharedLayout, *arguments: Any, **keywords: Any
    ) -> TensorDescriptorIm2Col:
        """The other arguments are the constructor's, from `padding` on."""
        strides = tensor_descriptor.strides_of(tensor)
        return TensorDescriptorIm2Col(tensor, tensor.shape, strides, block_shape, layout, *arguments, **keywords)
