"""The types that a kernel sees, with the names and the methods that Triton gives them."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from minitri.errors import CompilationError
from minitri.ir import types as ir
from minitri.lang.semantics.constants import constexpr, constexpr_type, unwrap

TRITON_MAX_TENSOR_NUMEL = 1 << 20

# name: (bits, how the IR holds it). The IR has no e4b15, so its bits travel as a byte and only casts understand them.
_FORMATS: dict[str, tuple[int, ir.DType | None]] = {
    "void": (0, None), "int1": (1, ir.BOOL),
    "int8": (8, ir.I8), "int16": (16, ir.I16), "int32": (32, ir.I32), "int64": (64, ir.I64),
    "uint8": (8, ir.U8), "uint16": (16, ir.U16), "uint32": (32, ir.U32), "uint64": (64, ir.U64),
    "fp8e4nv": (8, ir.E4M3), "fp8e5": (8, ir.E5M2), "fp8e4b15": (8, ir.U8), "fp8e4b8": (8, None), "fp8e5b16": (8, None),
    "fp16": (16, ir.F16), "bf16": (16, ir.BF16), "fp32": (32, ir.F32), "fp64": (64, ir.F64),
}  # fmt: skip
_MANTISSA_AND_BIAS = {
    "fp8e4b15": (3, 15), "fp8e4nv": (3, 7), "fp8e4b8": (3, 8), "fp8e5": (2, 15), "fp8e5b16": (2, 16),
    "fp16": (10, 15), "bf16": (7, 127), "fp32": (23, 127), "fp64": (52, 1023),
}  # fmt: skip
_NUMBER_TYPES: dict[str, dtype] = {}


def _is_named(name: str) -> Callable[[dtype], bool]:
    return lambda self: self.name == name


class dtype:
    """A number type, and the base of pointer and block types."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES: ClassVar = list(_MANTISSA_AND_BIAS)
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar = ["void"]

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.IntEnum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    element_ty: dtype  # of pointers and blocks only

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        # There is one object for each number type, since kernels compare them with `is`.
        known = _NUMBER_TYPES.get(arguments[0]) if cls is dtype and arguments else None
        return known or super().__new__(cls)

    def __getnewargs__(self) -> tuple[str]:
        return (self.name,)

    def __init__(self, name: str) -> None:
        self.name: str = unwrap(name)
        if self.name not in _FORMATS:
            raise ValueError(f"there is no dtype named {self.name!r}")
        _NUMBER_TYPES.setdefault(self.name, self)
        self.primitive_bitwidth = _FORMATS[self.name][0]
        self.itemsize = self.primitive_bitwidth // 8
        if self.is_int():
            self.int_bitwidth = self.primitive_bitwidth
            self.int_signedness = dtype.SIGNEDNESS.SIGNED if self.is_int_signed() else dtype.SIGNEDNESS.UNSIGNED
        elif self.is_floating():
            self.fp_mantissa_width, self.exponent_bias = _MANTISSA_AND_BIAS[self.name]

    @property
    def element(self) -> ir.Element:
        """This type in the IR."""
        element = _FORMATS[self.name][1]
        if element is None:
            raise CompilationError(f"the type {self} is not supported on NVIDIA GPUs")
        return element

    @property
    def scalar(self) -> dtype:
        return self

    is_void = _is_named("void")
    is_int1 = _is_named("int1")
    is_int8 = _is_named("int8")
    is_int16 = _is_named("int16")
    is_int32 = _is_named("int32")
    is_int64 = _is_named("int64")
    is_uint8 = _is_named("uint8")
    is_uint16 = _is_named("uint16")
    is_uint32 = _is_named("uint32")
    is_uint64 = _is_named("uint64")
    is_fp8e4nv = _is_named("fp8e4nv")
    is_fp8e5 = _is_named("fp8e5")
    is_fp8e4b15 = _is_named("fp8e4b15")
    is_fp8e4b8 = _is_named("fp8e4b8")
    is_fp8e5b16 = _is_named("fp8e5b16")
    is_fp16 = _is_named("fp16")
    is_bf16 = _is_named("bf16")
    is_fp32 = _is_named("fp32")
    is_fp64 = _is_named("fp64")

    def is_floating(self) -> bool:
        return self.name in _MANTISSA_AND_BIAS

    def is_standard_floating(self) -> bool:
        return self.name in dtype.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_int(self) -> bool:
        return self.name.startswith(("int", "uint"))

    def is_int_signed(self) -> bool:
        return self.name in dtype.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in dtype.UINT_TYPES

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in _FORMATS

    def kind(self) -> KIND:
        return dtype.KIND(2 if self.is_floating() else not self.is_bool())

    def get_int_min_value(self) -> int:
        return -(1 << self.int_bitwidth - 1) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return self.get_int_min_value() + (1 << self.int_bitwidth) - 1

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def codegen_name(self) -> str:
        """The name that `minitri.language` has for this type."""
        return self.name.replace("fp", "float").replace("bf16", "bfloat16")

    def __eq__(self, other: object) -> bool:
        other = other.value if isinstance(other, constexpr) else other
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        # Inductor writes this into the modules that it generates, which import `triton`.
        return f"triton.language.{self.codegen_name()}" if self.name in _FORMATS else self.name


class pointer_type(dtype):
    """An address in global memory. Nothing may be stored through a `const` one."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty = unwrap(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise TypeError(f"a pointer points at a dtype, not at {self.element_ty!r}")
        self.address_space = address_space
        self.const = const
        self.name = f"{'const_' if const else ''}pointer<{self.element_ty}>"
        self.primitive_bitwidth = 64

    @property
    def element(self) -> ir.Element:
        return ir.Pointer(self.element_ty.element)

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const


class block_type(dtype):
    """A block of numbers or pointers."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty = unwrap(element_ty)
        self.shape = unwrap(shape)
        self.numel = math.prod(self.shape)
        self.name = f"<{self.shape}, {self.element_ty}>"

    @property
    def element(self) -> ir.Element:
        return self.element_ty.element

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return int(self.numel * (self.element_ty.primitive_bitwidth // 8))

    def is_block(self) -> bool:
        return True

    def get_block_shapes(self) -> Sequence[int]:
        return tuple(self.shape)

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return block_type(element_ty, self.shape)


class tuple_type:
    """The types of a tuple's items, and their names in a namedtuple."""

    def __init__(self, types: Sequence[Any], fields: Sequence[str] | None = None) -> None:
        self.types = list(types)
        self.fields = list(fields or [""] * len(types))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.types)

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, constexpr_type) and isinstance(other.value, tuple):  # a tuple of constants is a constant
            return self.types == [constexpr_type(item) for item in other.value]
        return isinstance(other, tuple_type) and (self.types, self.fields) == (other.types, other.fields)

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.types))})"


class tensor_descriptor_type:
    """The type of a tensor descriptor, which is told by the block that it loads."""

    def __init__(self, block_type: block_type, shape_type: Any = None, strides_type: Any = None) -> None:
        self.block_type = block_type
        self.shape_type = shape_type
        self.strides_type = strides_type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tensor_descriptor_type) and self.block_type == other.block_type

    def __repr__(self) -> str:
        return f"tensor_descriptor<{self.block_type}>"


void = dtype("void")
int1 = dtype("int1")
int8, int16, int32, int64 = map(dtype, dtype.SINT_TYPES)
uint8, uint16, uint32, uint64 = map(dtype, dtype.UINT_TYPES[1:])
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16, float16, bfloat16, float32, float64 = map(
    dtype, dtype.FP_TYPES
)
pi32_t = pointer_type(int32)

_INTEGERS = {
    (integer.int_bitwidth, integer.is_int_signed()): integer
    for integer in (int1, int8, int16, int32, int64, uint8, uint16, uint32, uint64)
} | {(1, True): int1}
# The names that signatures use: i32, u8, fp16.
SHORT_NAMES = {"B": int1} | {
    f"{'i' if signed else 'u'}{bits}": integer for (bits, signed), integer in _INTEGERS.items()
} | {name: dtype(name) for name in dtype.FP_TYPES}  # fmt: skip


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type of this width and signedness."""
    if (key := (unwrap(bitwidth), bool(signed))) not in _INTEGERS:
        raise ValueError(f"there is no integer type of {bitwidth} bits")
    return _INTEGERS[key]


def str_to_ty(name: Any, c: Any = None) -> Any:
    """The type that a signature spells `name`: "i32", "*fp16", "*kfp16" (const), "tensordesc<fp16[64, 32]>"."""
    if isinstance(name, tuple):
        return tuple_type([str_to_ty(item, c) for item in name], getattr(name, "_fields", None))
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    if name.startswith("constexpr"):
        return constexpr_type(c)
    if match := re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\].*>", name):
        return tensor_descriptor_type(block_type(str_to_ty(match[1]), [int(size) for size in match[2].split(",")]))
    if name not in SHORT_NAMES:
        raise ValueError(f"{name!r} does not name a type; the number types are {', '.join(SHORT_NAMES)}")
    return SHORT_NAMES[name]
