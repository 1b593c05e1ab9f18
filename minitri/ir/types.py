"""The types of IR values: blocks in registers, buffers in on-chip memory, and the handles of asynchronous work."""

from __future__ import annotations

import math

import attrs

from minitri.ir.layout import Layout, Shape, SharedLayout, round_up, shape_without
from minitri.target import COLUMN_BYTES, TENSOR_ALIGNMENT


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


@attrs.frozen(eq=False, repr=False)
class Handle:
    """An element that is no number, and that only the ops made for it can take."""

    name: str
    bytes: int = 0

    bits = 0
    is_float = False
    is_integer = False
    is_signed = False

    def __repr__(self) -> str:
        return self.name


TOKEN = Handle("token")  # stands for all the copies of one kind that a role has started so far
RING = Handle("ring")  # a queue of slots, which one role fills and another empties
MBARRIER = Handle("mbarrier", 8)
ELEMENTS: dict[str, DType | Handle] = {**DTYPES, **{each.name: each for each in (TOKEN, RING, MBARRIER)}}
SPACES = "shared", "tensor"  # the memories that a buffer may lie in, where the target has them

Element = DType | Pointer | Handle


@attrs.frozen(repr=False)
class Type:
    """A block of elements. A scalar has the shape ().

    From the stage `legal` on, every extent is a power of two. From `laid-out` on, each block has a layout, which says
    which thread holds which element. A scalar needs none, since every thread holds it.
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
        return type(self)(self.element, self.shape, layout if self.shape else None)

    def __repr__(self) -> str:
        if not self.shape:
            return self.element.name
        return f"{self.element.name}[{', '.join(map(str, self.shape))}]" + (f" {self.layout}" if self.layout else "")


@attrs.frozen(repr=False)
class Pending(Type):
    """The sum that a wgmma is still working on. It is its token: only a wait, or another wgmma, can take it."""

    @staticmethod
    def of_block(block: Type) -> Pending:
        return Pending(block.element, block.shape, block.layout)

    def __repr__(self) -> str:
        return f"pending {self.of(self.element)!r}"


@attrs.frozen(repr=False)
class Buffer(Type):
    """A block in on-chip memory."""

    shared_layout: SharedLayout = attrs.field(kw_only=True)
    space: str = attrs.field(default="shared", kw_only=True)

    @property
    def bytes(self) -> int:
        """In one block. Tensor memory is taken by whole columns."""
        if self.space == "tensor":
            return max(round_up(self.reach), COLUMN_BYTES)
        return self.size * self.element.bytes >> sum(self.shared_layout.blocks).bit_count()

    @property
    def in_a_block(self) -> Buffer:
        """The part that each block has, if the buffer is distributed over a cluster."""
        layout = self.shared_layout
        if not layout.blocks:
            return self
        away = sum(layout.blocks)
        offsets = tuple(offset for position, offset in enumerate(layout.offsets) if not away >> position & 1)
        part = attrs.evolve(layout, offsets=offsets, blocks=())
        return attrs.evolve(self, shape=shape_without(self.shape, away), shared_layout=part)

    @property
    def reach(self) -> int:
        """The bytes from the buffer's start to the end of its last element, with any gaps."""
        layout = self.shared_layout
        return layout.padded(layout.varying | layout.origin) + self.element.bytes

    @property
    def slot_bytes(self) -> int:
        """From one slot of an allocation to the next. The copy engine writes only at multiples of 128."""
        least = TENSOR_ALIGNMENT if self.space == "tensor" else 128
        return self.bytes if self.element is MBARRIER else max(self.bytes, least)

    def __repr__(self) -> str:
        return f"{self.space} {self.element.name}[{', '.join(map(str, self.shape))}] {self.shared_layout}"


BARRIER_BUFFER = Buffer(MBARRIER, shared_layout=SharedLayout(()))
