"""Turning values into tensors of a wanted type and shape. The IR does nothing implicitly, so every op starts here."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

from minitri import ir
from minitri.errors import CompilationError
from minitri.ir.layout import Shape
from minitri.lang.semantics import checks, digits, dtypes
from minitri.lang.semantics.constants import constexpr, like
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.dtypes import dtype, float8e4b15, float16, float32, float64, int1, int64, uint8, uint16
from minitri.lang.semantics.overflow import warn_if_too_large
from minitri.lang.semantics.promotion import common_type, literal_type, weak_type
from minitri.lang.semantics.tensor import describe, emit, method, tensor

Operand: TypeAlias = tensor | float  # to a type checker, ints and bools are floats
Extents: TypeAlias = int | Sequence[int]  # a constant for each axis
PerAxis: TypeAlias = Operand | Sequence[Operand]  # a constant or a run-time scalar for each axis


def operand(value: Any) -> Operand:
    """A tensor or a Python number."""
    if type(value) in (tensor, int, float, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, constexpr):
        return operand(value.value)
    if isinstance(value, numbers.Real):  # NumPy's scalars, and enums of integers
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise CompilationError(f"expected a tensor or a number, not {describe(value)}")


def constant(number: float, element_type: dtype, shape: Shape = ()) -> tensor:
    """A block of one number. An integer wraps."""
    if not -1 < number < 1:
        warn_if_too_large(number, element_type)
    if element_type == float8e4b15 and number:
        return convert(constant(number, float32, shape), element_type)
    element = element_type.element
    if element.is_float:
        number = float(number)
    else:
        number = element.wrap(int(number)) if isinstance(element, ir.DType) else int(number)
    return emit("constant", element_type, shape, value=number)


def as_tensor(value: Any) -> tensor:
    value = operand(value)
    if isinstance(value, tensor):
        return value
    x = convert(value, literal_type(value))
    return digits.literal(x, value) if x.dtype is float32 else x


def decay(value: Any) -> Any:
    """What assigning does to a value: its numbers become run-time scalars."""
    if isinstance(value, tuple):
        return like(value, [decay(item) for item in value])
    return value if type(value) is tensor or not isinstance(value, int | float | numbers.Real) else as_tensor(value)


def convert(value: Any, target: dtype, shape: Shape | None = None) -> tensor:
    """The same number in another type, broadcast to `shape` if that is given."""
    value = operand(value)
    if not isinstance(value, tensor):
        own = literal_type(value)
        if own is float32:
            (value,) = struct.unpack("f", struct.pack("f", value))
        if target.is_floating() or (own.is_int() and target.is_int()):
            return constant(bool(value) if target.is_bool() else value, target, shape or ())
        warn_if_too_large(value, target)
        value = constant(value, own)
    if value.dtype is not target and value.dtype != target:
        value = _cast(value, target)
    return value if shape is None else expand(value, shape)


def _cast(x: tensor, target: dtype, **attrs: Any) -> tensor:
    source = x.dtype
    if source.is_ptr() or target.is_ptr():
        return _cast_address(x, target)
    if target is float64 and x.formula is not None and x.formula.has_argument:
        return convert(digits.in_float64(x), target)
    if source == float8e4b15:
        # e4b15 is fp16 without the top bit of the exponent and the low seven of the mantissa.
        bits = convert(reinterpret(x, uint8), uint16)
        return convert(reinterpret((bits & 0x80) << 8 | (bits & 0x7F) << 7, float16), target)
    if target == float8e4b15:
        half = x if source == float16 else _cast(convert(x, float32), float16, rounding="rtz")
        bits = reinterpret(half, uint16)
        magnitude = emit("min", uint16, x.shape, bits & 0x7FFF, constant(0x3F00, uint16, x.shape))
        return reinterpret(convert(bits >> 8 & 0x80 | magnitude + 0x40 >> 7, uint8), target)
    if (source.is_fp8() and target.is_int()) or (source.is_int() and target.is_fp8()):
        x = convert(x, float32)
    return emit("cast", target, x.shape, x, **attrs)


def _cast_address(x: tensor, target: dtype) -> tensor:
    if x.dtype.is_floating() or target.is_floating() or target.primitive_bitwidth not in (1, 64):
        raise CompilationError(f"cannot cast {x.dtype} to {target}: a pointer is an integer of 64 bits")
    if target.is_bool():
        return convert(reinterpret(x, int64), int1)
    return reinterpret(x if x.dtype.primitive_bitwidth == 64 else convert(x, int64), target)


def reinterpret(x: tensor, target: dtype) -> tensor:
    """The same bits as another type of the same width."""
    return tensor(x.handle, target) if x.handle.type.element == target.element else emit("bitcast", target, x.shape, x)


def reshaped(x: tensor, shape: Shape) -> tensor:
    if x.shape == shape:
        return x
    return emit("reshape", x.dtype, shape, x) if x.shape else expand(x, shape)


def expand(x: tensor, shape: Shape) -> tensor:
    """Broadcast as NumPy does, adding axes in front."""
    if x.shape == shape:
        return x
    if x.shape:
        padded = (1,) * (len(shape) - len(x.shape)) + x.shape
        if len(padded) != len(shape) or any(
            small not in (1, large) for small, large in zip(padded, shape, strict=True)
        ):
            raise CompilationError(f"cannot broadcast the shape {list(x.shape)} to {list(shape)}")
        if (x := reshaped(x, padded)).shape == shape:
            return x
    if (number := x.handle.constant) is not None:
        return emit("constant", x.dtype, shape, value=number)
    return emit("broadcast", x.dtype, shape, x)


def common_shape(*values: Any) -> Shape:
    """The shape that these all broadcast to. What is not a tensor counts as a scalar."""
    shape: Shape = ()
    for value in values:
        if not isinstance(value, tensor) or not value.shape or value.shape == shape:
            continue
        if not shape:
            shape = value.shape
            continue
        rank = max(len(shape), len(value.shape))
        pairs = list(zip(*((1,) * (rank - len(each)) + each for each in (shape, value.shape)), strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise CompilationError(
                f"the shapes {list(shape)} and {list(value.shape)} are incompatible for broadcasting"
            )
        shape = checks.shape(tuple(map(max, pairs)))
    return shape


def unify(a: Any, b: Any, divides: bool = False) -> tuple[tensor, tensor]:
    """Two operands in their common type and shape. A Python number is weak: see `weak_type`."""
    a = operand(a)
    b = operand(b)
    if isinstance(a, tensor):
        if isinstance(b, tensor):
            target = common_type(a.dtype, b.dtype, divides)
            shape = common_shape(a, b)
            return convert(a, target, shape), convert(b, target, shape)
        target = weak_type(b, a.dtype, divides)
        return convert(a, target), constant(b, target, a.shape)
    if isinstance(b, tensor):
        return unify(b, a, divides)[::-1]
    target = common_type(literal_type(a), literal_type(b), divides)
    return constant(a, target), constant(b, target)


def as_scalar(value: Any, what: str) -> tensor:
    x = as_tensor(value)
    if x.numel != 1:
        raise CompilationError(f"{what} must be a scalar, not a block of shape {list(x.shape)}")
    return reshaped(x, ())


def as_mask(value: Any, shape: Shape) -> tensor:
    """A mask argument at full shape. None lets everything through."""
    if value is None or isinstance(value, int):
        return constant(value is None or bool(value), int1, shape)
    mask = as_tensor(value)
    if not mask.dtype.is_bool():
        raise CompilationError(f"a mask must be boolean (int1), not {mask.dtype}")
    return expand(mask, shape)


@builtin
def to_tensor(x: Operand) -> tensor:
    """A number as a run-time scalar.

    Args:
        x: A Python number. A tensor is given back as it is.

    Example::

        one = tl.to_tensor(1.0)  # fp32
    """
    return as_tensor(x)


@method
@builtin
def cast(input: Operand, dtype: dtypes.dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    """Convert to another type. Floats are truncated to integers, and casts to fp8 saturate. It is also `x.to(dtype)`.

    Args:
        input: A block or a scalar.
        dtype: The type of the result.
        fp_downcast_rounding: How a float is narrowed: "rtne" (to nearest, the default) or "rtz" (toward zero).
        bitcast: Keep the bits and not the value. The two types must have the same size.

    Example::

        half = x.to(tl.float16)  # fp16[16, 64]
        bits = tl.cast(x, tl.int32, bitcast=True)  # int32[16, 64]
    """
    x = as_tensor(input)
    target = checks.scalar_type(dtype)
    if x.dtype == target:
        return digits.with_formula(x, None) if x.formula else x  # to ask for float32 is to ask for its rounding
    if checks.flag(bitcast, "`bitcast`") and not (x.dtype.is_ptr() or target.is_ptr()):
        if x.dtype.primitive_bitwidth != target.primitive_bitwidth:
            raise CompilationError(f"cannot bitcast {x.dtype} to {target}, which has another size")
        return reinterpret(x, target)
    rounding = checks.choice(fp_downcast_rounding, "`fp_downcast_rounding`", ("rtne", "rtz"))
    narrows = x.dtype.is_floating() and target.is_floating() and target.primitive_bitwidth < x.dtype.primitive_bitwidth
    if rounding and not narrows:
        raise CompilationError(f"`fp_downcast_rounding` is for narrowing a float, not for {x.dtype} to {target}")
    return _cast(x, target, rounding="rtz") if rounding == "rtz" else _cast(x, target)


setattr(tensor, "to", cast)  # noqa: B010
