"""The types of IR values: blocks in registers, and buffers in shared memory."""

from __future__ import annotations

import math

import attrs

from minitri.ir.layout import Layout, Shape, SharedLayout


@attrs.frozen(eq=False, repr=False)
class DType:
    """A number type. There is one object for each, so compare with `is` or `==` alike."""

    name: str
    bits: int
    is_float: bool = False
    is_signed: bool = False

    @property
    def is_integer(self) -> bool:
        return not self.is_float

    @property
    def bytes(self) -> int:
        """Size in memory, where a bool takes a byte."""
        return max(self.bits // 8, 1)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        low = -(1 << self.bits - 1) if self.is_signed else 0
        return low, low + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        """What an integer becomes in this type."""
        low = self.limits[0]
        return (value - low & (1 << self.bits) - 1) + low

    def __repr__(self) -> str:
        return self.name


BOOL = DType("i1", 1)
I8, I16, I32, I64 = (DType(f"i{bits}", bits, is_signed=True) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"u{bits}", bits) for bits in (8, 16, 32, 64))
E4M3, E5M2, F16, BF16, F32, F64 = (
    DType(name, bits, is_float=True, is_signed=True)
    for name, bits in (("e4m3", 8), ("e5m2", 8), ("f16", 16), ("bf16", 16), ("f32", 32), ("f64", 64))
)
DTYPES = {t.name: t for t in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, E4M3, E5M2, F16, BF16, F32, F64)}


@attrs.frozen(repr=False)
class Pointer:
    """A 64-bit address in global memory."""

    pointee: Element

    bits = 64
    bytes = 8
    is_float = False
    is_integer = False
    is_signed = False

    @property
    def name(self) -> str:
        return f"*{self.pointee.name}"

    def __repr__(self) -> str:
        return self.name


Element = DType | Pointer


@attrs.frozen(repr=False)
class Type:
    """A block of elements. Every extent is a power of two, and a scalar has the shape ().

    In tile IR there is no layout. In GPU IR each block has one, which says where its elements live; a scalar
    needs none, since every thread holds it.
    """

    element: Element
    shape: Shape = ()
    layout: Layout | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The element, where it is known to be a number."""
        assert isinstance(self.element, DType), self
        return self.element

    def of(self, element: Element) -> Type:
        return Type(element, self.shape, self.layout)

    def laid_out(self, layout: Layout | None) -> Type:
        return Type(self.element, self.shape, layout if self.shape else None)

    def __repr__(self) -> str:
        if not self.shape:
            return self.element.name
        return f"{self.element.name}[{', '.join(map(str, self.shape))}]" + (f" {self.layout}" if self.layout else "")


@attrs.frozen(repr=False)
class Buffer(Type):
    """A block in shared memory."""

    arrangement: SharedLayout = attrs.field(kw_only=True)

    @property
    def bytes(self) -> int:
        return self.size * self.element.bytes

    @property
    def slot_bytes(self) -> int:
        """From one slot of an allocation to the next. The copy engine writes only at multiples of 128."""
        return max(self.bytes, 128)

    def __repr__(self) -> str:
        return f"shared {self.element.name}[{', '.join(map(str, self.shape))}] {self.arrangement}"
