"""A host descriptor with `round_f32_to_tf32`: what it loads is rounded to ten bits of mantissa."""

from __future__ import annotations

from typing import Any

from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import reinterpret
from minitri.lang.semantics.descriptors import tensor_descriptor
from minitri.lang.semantics.dtypes import float32, int32
from minitri.lang.semantics.tensor import tensor

_DROPPED_BITS = 13
_UNIT = 1 << _DROPPED_BITS
_EXPONENT = 0x7F800000


def _rounded(values: tensor) -> tensor:
    """To nearest, and on a tie to even, as TMA does. Infinities and NaNs stay as they are."""
    bits = reinterpret(values, int32)
    is_finite = (bits & _EXPONENT) != _EXPONENT
    finite = where(is_finite, bits, 0)  # the sum below could overflow for a NaN, which `debug` would report
    nearest = (finite + (_UNIT // 2 - 1) + (finite >> _DROPPED_BITS & 1)) & -_UNIT
    return reinterpret(where(is_finite, nearest, bits), float32)


class tf32_descriptor(tensor_descriptor):
    @classmethod
    def like(cls, plain: tensor_descriptor) -> tf32_descriptor:
        return cls(plain.base, plain.shape, plain.strides, plain.block_shape, plain.padding)

    @property
    def fixed(self) -> Any:
        return *super().fixed, "tf32"

    @builtin
    def load(self, offsets: Any) -> tensor:
        return _rounded(super().load(offsets))

    @builtin
    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        return _rounded(super().gather(x_offsets, y_offset))
