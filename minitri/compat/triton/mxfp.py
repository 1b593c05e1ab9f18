"""The microscaling formats as torch tensors of bytes, for making the operands of `tl.dot_scaled` on the host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch

_E2M1 = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0
_BIAS = 127
_NAN = 255  # of e8m0


def _check_axis(codes: Any, dim: int) -> None:
    if not -codes.ndim <= dim < codes.ndim:
        raise AssertionError(f"a tensor of rank {codes.ndim} has no axis {dim}")  # the class that Triton raises


class _Coded:
    """Numbers from `data`, or room for `size` random ones. The attribute `data` has a byte for each."""

    _numbers: ClassVar[Sequence[float]]  # by code

    def __init__(self, data: Any = None, size: int | tuple[int, ...] | None = None, device: Any = None) -> None:
        if data is not None:
            self.data = self._encode(data).to(torch.uint8)
            self.size = tuple(data.shape)
            self.device = data.device
        elif size is not None:
            self.size = size if isinstance(size, tuple) else (size,)
            self.device = device
        else:
            raise ValueError(f"an {type(self).__name__} needs `data` or a `size`")

    @staticmethod
    def _encode(values: Any) -> Any:
        raise NotImplementedError

    def _draw(self, least: int, greatest: int) -> Self:
        self.data = torch.randint(least, greatest + 1, self.size, dtype=torch.uint8, device=self.device)
        return self

    def to(self, dtype: Any) -> Any:
        """The numbers, as a tensor of a floating type."""
        return torch.tensor(self._numbers, dtype=dtype, device=self.data.device)[self.data.long()]


class MXFP4Tensor(_Coded):
    """e2m1 numbers. Others round to nearest even and saturate, as does a NaN."""

    _numbers = (*_E2M1, *(-each for each in _E2M1))

    @staticmethod
    def _encode(values: Any) -> Any:
        size = values.abs()
        codes = 8 * values.signbit()
        for below, (low, high) in enumerate(itertools.pairwise(_E2M1)):
            codes += ~(size < (low + high) / 2 if below % 2 else size <= (low + high) / 2)
        return codes

    def random(self) -> Self:
        return self._draw(0, 15)

    def to_packed_tensor(self, dim: int) -> Any:
        """Two numbers to a byte along an axis, low bits first. An odd extent is padded with zero."""
        _check_axis(self.data, dim)
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., ::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: Any, dim: int, original_shape: Sequence[int]) -> Any:
        """The inverse of `to_packed_tensor`: a byte for each number."""
        _check_axis(packed_tensor, dim)
        pairs = packed_tensor.movedim(dim, -1)
        codes = torch.stack((pairs & 15, pairs >> 4), -1).flatten(-2)
        return codes[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Coded):
    """e8m0 scales, which are powers of two. Other numbers round down, or are NaN if not positive and finite."""

    _numbers = (*(2.0 ** (code - _BIAS) for code in range(_NAN)), math.nan)

    @staticmethod
    def _encode(values: Any) -> Any:
        codes = (values.double().frexp().exponent - 1 + _BIAS).clamp(0, _NAN - 1)
        return codes.where((values > 0) & values.isfinite(), _NAN)

    def random(self, low: float | None = None, high: float | None = None) -> Self:
        """Scales whose exponents are spread evenly between those of `low` and `high`."""
        least, greatest = (
            limit if bound is None else min(max(int(math.log2(bound)) + _BIAS, 0), _NAN - 1)
            for bound, limit in ((low, 0), (high, _NAN - 1))
        )
        if least > greatest:
            raise ValueError(f"`low` ({low}) is greater than `high` ({high})")
        return self._draw(least, greatest)
