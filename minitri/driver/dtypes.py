"""The IR's number types, as the array libraries know them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from minitri.ir.types import DTYPES, DType

NUMPY_NAMES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
TRITON_NAMES = {
    **{name: name for name in NUMPY_NAMES if name[0] in "iu"},
    **{f"f{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bf16": "bf16",
    "e4m3": "fp8e4nv",
    "e5m2": "fp8e5",
}
_BY_NAME = {alias: DTYPES[name] for table in (NUMPY_NAMES, TRITON_NAMES) for name, alias in table.items()} | {
    "u1": DTYPES["i1"],
    "int1": DTYPES["i1"],
    "fp8e4b15": DTYPES["u8"],  # the IR has no such type, and holds its bits
    "float8e4nv": DTYPES["e4m3"],
    "float8e5": DTYPES["e5m2"],
}

# Both NumPy and Triton have these names. NumPy counts bytes where Triton counts bits, so its "i8" is int64.
_COUNTED_IN_BYTES = frozenset({"i1", "u1", "i8", "u8"})


@functools.lru_cache(maxsize=256)
def element_type(dtype: Any) -> DType | None:
    """The IR's type for a dtype of NumPy, torch or the language, or for its name. None if there is none."""
    return _BY_NAME.get(str(np.dtype(dtype) if isinstance(dtype, type) else dtype).rpartition(".")[2])


def numpy_type(dtype: Any) -> np.dtype[Any]:
    """NumPy's dtype for one of the IR, torch or the language, or for whatever `numpy.dtype` accepts."""
    if isinstance(dtype, np.dtype):
        return dtype
    if isinstance(dtype, str) and dtype in _COUNTED_IN_BYTES:
        return np.dtype(dtype)
    known = dtype if isinstance(dtype, DType) else element_type(dtype)
    if known is None:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    name = NUMPY_NAMES[known.name]
    if not hasattr(np, name):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))  # type: ignore[no-any-return]
    return np.dtype(name)


def typestr(dtype: np.dtype[Any]) -> str:
    """A dtype in the array interfaces. They have no name for bfloat16 or fp8, which therefore go as raw bytes."""
    return dtype.str if hasattr(np, dtype.name) else f"<V{dtype.itemsize}"


def from_typestr(text: str) -> np.dtype[Any]:
    """ml_dtypes calls e5m2, and no other type, a float of one byte. NumPy itself cannot read that."""
    return numpy_type(DTYPES["e5m2"]) if text[1:] == "f1" else np.dtype(text)


def float_bits(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):
        return int(np.array(value).astype(numpy_type(dtype)).view(f"u{dtype.bytes}"))
