"""A tensor, as a kernel loads and stores it one block at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from minitri.ir.launch import Window
from minitri.runtime.tensors import strides_from_shape


@dataclasses.dataclass
class TensorDescriptor:
    """Strides are in elements. A load past the edge gives the `padding`, and a store there is dropped.

    With `round_f32_to_tf32`, loads round to the nearest tf32, which the tensor cores would otherwise truncate to.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False
    layout: Any = dataclasses.field(default=None, kw_only=True, repr=False)  # for a language that has shared layouts

    @property
    def window(self) -> Window:
        """That of a descriptor for im2col."""
        return ()

    def __post_init__(self) -> None:
        rank = len(self.shape)
        sides = len(self.block_shape) + len(self.window)
        itemsize = self.base.dtype.itemsize
        rules = {
            "the rank must be 1 to 5": 1 <= rank <= 5,
            "shape, strides and block shape must be as long": len(self.strides) == rank == sides,
            "each extent must be positive": all(extent > 0 for extent in self.shape),
            "each side of the block must be positive": all(side > 0 for side in self.block_shape),
            "the last axis must be contiguous": tuple(self.strides[-1:]) == (1,),
            "the other strides must be multiples of 16 bytes": all(s * itemsize % 16 == 0 for s in self.strides[:-1]),
            "the base must be aligned to 16 bytes": _address(self.base) % 16 == 0,
            "the padding must be 'zero', or 'nan' for floats": (
                self.padding == "zero" or (self.padding == "nan" and "int" not in str(self.base.dtype))
            ),
            "`round_f32_to_tf32` needs float32 elements": (
                not self.round_f32_to_tf32 or str(self.base.dtype).endswith(("float32", "fp32"))
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                given = f"shape {tuple(self.shape)}, strides {tuple(self.strides)}, block {tuple(self.block_shape)}"
                raise ValueError(f"invalid tensor descriptor ({given}): {rule}")

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> TensorDescriptor:
        return TensorDescriptor(tensor, tensor.shape, strides_of(tensor), block_shape, padding, round_f32_to_tf32)


def strides_of(tensor: Any) -> Any:
    """In elements. JAX's arrays state none, and reach a kernel in row-major order."""
    if hasattr(tensor, "stride"):
        return tensor.stride()
    if hasattr(tensor, "strides"):
        return [stride // tensor.itemsize for stride in tensor.strides]
    return strides_from_shape(tensor.shape)


def _address(base: Any) -> int:
    """Zero where it cannot be known, as for the tensors that torch.compile traces with."""
    if hasattr(base, "data_ptr") and type(base).__name__ not in ("FakeTensor", "FunctionalTensor"):
        return int(base.data_ptr())
    return int(base.ctypes.data) if hasattr(base, "ctypes") else 0
