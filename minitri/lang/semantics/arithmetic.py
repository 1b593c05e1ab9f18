"""Operators, and the other functions that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeGuard

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.constants import PropagateNan
from minitri.lang.semantics.context import builtin, current, foreign_builtin
from minitri.lang.semantics.conversions import (
    Operand,
    as_tensor,
    common_shape,
    constant,
    convert,
    expand,
    operand,
    reinterpret,
    unify,
)
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.dtypes import bfloat16, dtype, float32, get_int_dtype, int1, int32, int64, uint8, uint32
from minitri.lang.semantics.promotion import adapts, common_type
from minitri.lang.semantics.tensor import emit, emit_op, method, tensor


def _apply(name: str, *operands: tensor, **attrs: Any) -> tensor:
    """An op whose operands and result have one type. No GPU has arithmetic on fp8, so that goes through fp32."""
    first = operands[0]
    if first.dtype.is_fp8():
        return convert(_apply(name, *(convert(each, float32) for each in operands), **attrs), first.dtype)
    return emit(name, first.dtype, first.shape, *operands, **attrs)


def _is_pointer(value: Any) -> TypeGuard[tensor]:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def _move(pointer: tensor, elements: Any, backwards: bool = False) -> tensor:
    count = as_tensor(elements)
    if not count.dtype.is_int():
        raise CompilationError(f"a pointer is moved by an integer, not by {count.dtype}")
    count = convert(count, int64 if count.dtype.int_bitwidth == 64 or count.dtype == uint32 else int32)
    if backwards:
        count = _apply("sub", constant(0, count.dtype, count.shape), count)
    shape = common_shape(pointer, count)
    return emit("offset", pointer.dtype, shape, expand(pointer, shape), expand(count, shape))


def _wrapping(name: str, x: Any, y: Any, sanitize_overflow: Any) -> tensor:
    a, b = unify(x, y)
    if current().checks_overflow and sanitize_overflow and a.dtype.is_int():
        _assert_fits(name, a, b)
    return _apply(name, a, b)


def _assert_fits(name: str, a: tensor, b: tensor) -> None:
    if a.dtype.int_bitwidth < 64:
        exact = _apply(name, convert(a, int64), convert(b, int64))
        fits = (exact >= a.dtype.get_int_min_value()) & (exact <= a.dtype.get_int_max_value())
        emit_op(
            "assert", [fits.handle], (), message=f"int{a.dtype.int_bitwidth} overflow detected for operation {name}"
        )


@continuous
@builtin
def add(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """x + y, with a choice of whether an overflow is checked.

    Args:
        x: A number or a pointer, or a block of them.
        y: What is added. The shapes broadcast.
        sanitize_overflow: Under `debug=True`, stop the kernel if an integer under 64 bits wraps.

    Example::

        total = tl.add(at, n, sanitize_overflow=False)  # int32[64]
    """
    if _is_pointer(x):
        return _move(x, y)
    return _move(y, x) if _is_pointer(y) else _wrapping("add", x, y, sanitize_overflow)


@continuous
@builtin
def sub(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """x - y, with a choice of whether an overflow is checked.

    Args:
        x: A number or a pointer, or a block of them.
        y: What is taken away. The shapes broadcast.
        sanitize_overflow: Under `debug=True`, stop the kernel if an integer under 64 bits wraps.

    Example::

        left = tl.sub(n, at, sanitize_overflow=False)  # int32[64]
    """
    return _move(x, y, backwards=True) if _is_pointer(x) else _wrapping("sub", x, y, sanitize_overflow)


@continuous
@builtin
def mul(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """x * y, with a choice of whether an overflow is checked.

    Args:
        x: A block or a scalar.
        y: The second operand. The shapes broadcast.
        sanitize_overflow: Under `debug=True`, stop the kernel if an integer under 64 bits wraps.

    Example::

        hashed = tl.mul(at, 0x45D9F3B, sanitize_overflow=False)  # int32[64]
    """
    return _wrapping("mul", x, y, sanitize_overflow)


def _true_divide(x: Any, y: Any) -> tensor:
    a, b = unify(x, y, divides=True)
    return _apply("div", convert(a, float32), convert(b, float32)) if a.dtype.is_int() else _apply("div", a, b)


def _remainder(x: Any, y: Any) -> tensor:
    return _apply("rem", *unify(x, y, divides=True))


def _integers(symbol: str, x: Any, y: Any, divides: bool = False) -> tuple[tensor, tensor]:
    a, b = unify(x, y, divides)
    if not a.dtype.is_int():
        raise CompilationError(f"`{symbol}` needs integers, not {as_tensor(x).dtype} and {as_tensor(y).dtype}")
    return a, b


def _on_integers(name: str, symbol: str, x: Any, y: Any) -> tensor:
    return _apply(name, *_integers(symbol, x, y, divides=name == "div"))


def _shift_right(x: Any, y: Any) -> tensor:
    a, b = _integers(">>", x, y)
    # The sign is kept if the left operand had one before it was promoted.
    shifted_as = get_int_dtype(a.dtype.int_bitwidth, (x if isinstance(x, tensor) else y).dtype.is_int_signed())
    return convert(_apply("shr", convert(a, shifted_as), convert(b, shifted_as)), a.dtype)


def _common(*values: Any) -> list[tensor]:
    """Operands in their common type and shape. A Python number takes the tensors' type if it can.

    Unlike in `unify`, one that is out of range keeps its own type, so that `int8 < 300` has its plain meaning.
    """
    operands = [operand(value) for value in values]
    types = [each.dtype for each in operands if isinstance(each, tensor)]
    if types:
        joint = functools.reduce(common_type, types)
        operands = [x if isinstance(x, tensor) or not adapts(x, joint) else constant(x, joint) for x in operands]
    tensors = [as_tensor(each) for each in operands]
    target = functools.reduce(common_type, [each.dtype for each in tensors])
    shape = common_shape(*tensors)
    return [convert(each, target, shape) for each in tensors]


def _compare(name: str, x: Any, y: Any) -> tensor:
    a, b = _common(x, y)
    if a.dtype.is_fp8():
        a = convert(a, float32)
        b = convert(b, float32)
    return emit(name, int1, a.shape, a, b)


def _logical(name: str, x: Any, y: Any) -> tensor:
    a = as_tensor(x)
    b = as_tensor(y)
    if not (a.dtype.is_bool() and b.dtype.is_bool()):
        raise CompilationError(f"`{name}` needs booleans (int1), not {a.dtype} and {b.dtype}: compare with zero first")
    return _apply(name, *unify(a, b))


@method
@builtin
def logical_and(self: tensor, other: Operand) -> tensor:
    """True where both are. Unlike `&`, it takes only booleans.

    Args:
        other: The second condition. The shapes broadcast.

    Example::

        inside = (at >= 4).logical_and(at < n)  # int1[64]
    """
    return _logical("and", self, other)


@method
@builtin
def logical_or(self: tensor, other: Operand) -> tensor:
    """True where either is. Unlike `|`, it takes only booleans.

    Args:
        other: The second condition. The shapes broadcast.

    Example::

        outside = (at < 4).logical_or(at >= n)  # int1[64]
    """
    return _logical("or", self, other)


def logical_not(x: tensor) -> tensor:
    return ~convert(x, int1)


def _negate(x: tensor) -> tensor:
    checks.require(not x.dtype.is_ptr(), "a pointer cannot be negated")
    if x.dtype.is_fp8():
        return reinterpret(reinterpret(x, uint8) ^ 0x80, x.dtype)
    if x.dtype.is_floating():  # 0.0 - x would leave a zero positive
        return _apply("sub", constant(-0.0, x.dtype, x.shape), x)
    return _wrapping("sub", constant(0, x.dtype, x.shape), x, sanitize_overflow=True)


def _invert(x: tensor) -> tensor:
    checks.require(x.dtype.is_int(), f"`~` needs an integer, not {x.dtype}")
    return _apply("xor", x, constant(-1, x.dtype, x.shape))


# By the names that Python's `operator` module gives them.
OPERATORS: dict[str, Callable[[Any, Any], tensor]] = {
    "add": add.__wrapped__,  # type: ignore[attr-defined]
    "sub": sub.__wrapped__,  # type: ignore[attr-defined]
    "mul": mul.__wrapped__,  # type: ignore[attr-defined]
    "truediv": _true_divide,
    "floordiv": functools.partial(_on_integers, "div", "//"),
    "mod": _remainder,
    "and": functools.partial(_on_integers, "and", "&"),
    "or": functools.partial(_on_integers, "or", "|"),
    "xor": functools.partial(_on_integers, "xor", "^"),
    "lshift": functools.partial(_on_integers, "shl", "<<"),
    "rshift": _shift_right,
    **{name: functools.partial(_compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}

for _name, _function in OPERATORS.items():
    setattr(tensor, f"__{_name}__", foreign_builtin(lambda x, y, _semantic=None, apply=_function: apply(x, y)))
    setattr(tensor, f"__r{_name}__", foreign_builtin(lambda y, x, _semantic=None, apply=_function: apply(x, y)))
for _name, _unary in {"neg": _negate, "invert": _invert, "not": logical_not, "pos": as_tensor}.items():
    setattr(tensor, f"__{_name}__", foreign_builtin(lambda x, _semantic=None, apply=_unary: apply(x)))


@continuous
@builtin
def where(condition: Operand, x: Operand, y: Operand) -> tensor:
    """`x` where the condition holds, else `y`. Both are evaluated, so this cannot keep a load within bounds.

    Args:
        condition: A boolean, or a number that is compared with zero. All three shapes broadcast.
        x: The value where the condition is true.
        y: The value where it is false.

    Example::

        leaky = tl.where(x > 0, x, 0.01 * x)  # fp32[16, 64]
    """
    return _select(condition, x, y)


@builtin
def lazy_where(condition: Operand, x: Operand, y: Operand) -> tensor:
    """`where`, for an `x` that is costly and often wanted by no element of a warp. `skip-arms` branches round it."""
    return _select(condition, x, y, lazy=True)


def _select(condition: Operand, x: Operand, y: Operand, **attrs: bool) -> tensor:
    if _is_pointer(x) and _is_pointer(y):
        checks.require(x.dtype == y.dtype, f"`where` cannot choose between {x.dtype} and {y.dtype}")
        a = x
        b = y
    else:
        a, b = unify(x, y)
    shape = common_shape(operand(condition), a, b)
    test = convert(condition, int1, shape)
    return emit("select", a.dtype, shape, test, expand(a, shape), expand(b, shape), **attrs)


def widen_bfloat16(value: Any) -> tensor:
    x = as_tensor(value)
    return convert(x, float32) if x.dtype == bfloat16 else x


def _extreme(name: str, x: Any, y: Any, propagate_nan: Any) -> tensor:
    checks.require(isinstance(propagate_nan, PropagateNan), "`propagate_nan` must be tl.PropagateNan.NONE or .ALL")
    a, b = _common(x, y)
    if propagate_nan is PropagateNan.ALL and a.dtype.is_floating():
        return _apply(name, a, b, propagate_nan=True)
    return _apply(name, a, b)


@continuous
@builtin
def minimum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The lesser of each pair of elements. For the least element of one block, use `min`.

    Args:
        x: A block or a scalar.
        y: The second operand. The shapes broadcast.
        propagate_nan: With `tl.PropagateNan.ALL` a NaN operand gives NaN. By default it is passed over.

    Example::

        capped = tl.minimum(x, 6.0)  # fp32[16, 64]
    """
    return _extreme("min", x, y, propagate_nan)


@continuous
@builtin
def maximum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The greater of each pair of elements. For the greatest element of one block, use `max`.

    Args:
        x: A block or a scalar.
        y: The second operand. The shapes broadcast.
        propagate_nan: With `tl.PropagateNan.ALL` a NaN operand gives NaN. By default it is passed over.

    Example::

        relu = tl.maximum(x, 0.0)  # fp32[16, 64]
    """
    return _extreme("max", x, y, propagate_nan)


@continuous
@builtin
def clamp(x: Operand, min: Operand, max: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`x`, brought into the range from `min` to `max`.

    Args:
        x: A block or a scalar.
        min: The least value of the result.
        max: The greatest value of the result.
        propagate_nan: With `tl.PropagateNan.ALL` a NaN operand gives NaN. By default it is passed over.

    Example::

        unit = tl.clamp(x, -1.0, 1.0)  # fp32[16, 64]
    """
    low, high, x = _common(min, max, x)
    return _extreme("min", _extreme("max", x, low, propagate_nan), high, propagate_nan)


@method
@continuous
@builtin
def abs(x: Operand) -> tensor:
    """The magnitude. That of the least signed integer is itself.

    Args:
        x: A block or a scalar.

    Example::

        distance = tl.abs(x - y)  # fp32[16, 64]
    """
    value = as_tensor(x)
    checks.require(not value.dtype.is_ptr(), "a pointer has no absolute value")
    if value.dtype.is_fp8():
        return reinterpret(reinterpret(value, uint8) & 0x7F, value.dtype)
    return value if value.dtype.is_int_unsigned() else _apply("abs", value)


@continuous
@builtin
def fma(x: Operand, y: Operand, z: Operand) -> tensor:
    """x * y + z, rounded once.

    Args:
        x: The first factor.
        y: The second factor.
        z: What is added to the product. All three shapes broadcast.

    Example::

        shifted = tl.fma(x, y, 1.0)  # fp32[16, 64]
    """
    a, b, c = _common(x, y, z)
    return _apply("fma", a, b, c) if a.dtype.is_floating() else a * b + c


@continuous
@builtin
def fdiv(x: Operand, y: Operand, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """x / y, where at least one is a float. By default a float32 quotient is within 2 ulps.

    Args:
        x: The dividend.
        y: The divisor.
        ieee_rounding: Round a float32 quotient correctly.
        approx: Use the fastest instruction, which needs abs(y) between 2 ** -126 and 2 ** 126.

    Example::

        ratio = tl.fdiv(x, y, ieee_rounding=True)  # fp32[16, 64]
    """
    is_exact = checks.flag(ieee_rounding, "`ieee_rounding`")
    is_rough = checks.flag(approx, "`approx`")
    checks.require(not (is_exact and is_rough), "`fdiv` takes `ieee_rounding` or `approx`, not both")
    a, b = unify(x, y, divides=True)
    checks.require(a.dtype.is_floating(), "`fdiv` needs at least one float: divide integers with `/` or `//`")
    if a.dtype == float32 and (is_exact or is_rough):  # float64 is always rounded correctly
        return emit("instruction", float32, a.shape, a, b, ptx="div.rn.f32" if is_exact else "div.approx.f32")
    return _apply("div", a, b)


@builtin
def umulhi(x: Operand, y: Operand) -> tensor:
    """The upper half of the product, with both operands read as unsigned.

    Args:
        x: An integer of 32 or 64 bits, or a block of them.
        y: The second operand. The shapes broadcast.

    Example::

        bucket = tl.umulhi(tl.randint(seed, at), 100)  # uint32[64]
    """
    a, b = _common(x, y)
    if not a.dtype.is_int() or a.dtype.int_bitwidth < 32:
        raise CompilationError(f"`umulhi` needs integers of 32 or 64 bits, not {a.dtype}")
    unsigned: dtype = get_int_dtype(a.dtype.int_bitwidth, signed=False)
    return convert(_apply("mulhi", convert(a, unsigned), convert(b, unsigned)), a.dtype)
