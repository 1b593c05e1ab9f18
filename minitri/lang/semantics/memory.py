"""Loads, stores and atomics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_mask, common_shape, convert, expand, reinterpret, reshaped
from minitri.lang.semantics.dtypes import dtype, get_int_dtype, int1, int8, pointer_type
from minitri.lang.semantics.tensor import describe, emit, emit_op, method, tensor
from minitri.lang.semantics.tiles import block_pointer


def _pointer(value: Any, action: str) -> tensor:
    if not (isinstance(value, tensor) and value.dtype.is_ptr()):
        raise CompilationError(f"`{action}` needs a pointer, not {describe(value)}")
    checks.require(action == "load" or not value.dtype.is_const(), f"`{action}` cannot write through a const pointer")
    return value


def _bools_as_bytes(pointer: tensor) -> tensor:
    return reinterpret(pointer, pointer_type(int8)) if pointer.dtype.element_ty.is_bool() else pointer


def _cache_hints(cache_modifier: Any, choices: tuple[str, ...], eviction_policy: Any) -> dict[str, Any]:
    cache = checks.choice(cache_modifier, "`cache_modifier`", choices)
    evict = checks.choice(eviction_policy, "`eviction_policy`", ("evict_first", "evict_last"))
    hints = {"cache": cache.removeprefix("."), "evict": evict.removeprefix("evict_")}
    return {name: hint for name, hint in hints.items() if hint}


def _fit(value: Any, pointer: tensor, what: str) -> Any:
    """Refuse what has more elements than there are pointers: they would race for the same addresses."""
    if not isinstance(value, tensor) or common_shape(pointer, value) == pointer.shape:
        return value
    if value.numel == 1:
        return reshaped(value, ())
    raise CompilationError(f"{what} of shape {list(value.shape)} does not fit pointers of shape {list(pointer.shape)}")


def padding_value(padding_option: Any, element: dtype) -> float:
    if checks.choice(padding_option, "`padding_option`", ("zero", "nan")) != "nan":
        return 0
    checks.require(element.is_floating(), f"{element} cannot be padded with NaN")
    return math.nan


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    volatile: Any = False,
) -> tensor:
    """Read global memory. Where `mask` is false nothing is read, and the result is `other`, or zero."""
    hints = _cache_hints(cache_modifier, (".ca", ".cg", ".cv"), eviction_policy)
    if checks.flag(volatile, "`volatile`"):
        hints["volatile"] = True
    if isinstance(pointer, block_pointer):
        checks.require(mask is None and other is None, "a block pointer takes `boundary_check`, not `mask` or `other`")
        other = padding_value(padding_option, pointer.base.dtype.element_ty)
        pointer, mask = pointer.access(boundary_check)
    else:
        pointer = _pointer(pointer, "load")
        checks.require(mask is not None or other is None, "`other` cannot be given without a `mask`")
        checks.require(not (boundary_check or padding_option), "boundary checks and padding are for block pointers")
        if not pointer.shape:
            mask = _fit(mask, pointer, "a mask")
            other = _fit(other, pointer, "`other`")
    shape = common_shape(pointer, mask, other)
    address = expand(_bools_as_bytes(pointer), shape)
    element = address.dtype.element_ty
    operands = address, as_mask(mask, shape), convert(0 if other is None else other, element, shape)
    loaded = emit("load", element, shape, *operands, **hints)
    return convert(loaded, int1) if pointer.dtype.element_ty.is_bool() else loaded


@method
@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: Any = "",
    eviction_policy: Any = "",
) -> None:
    """Write global memory where `mask` is true. The value is cast to the type that the pointer points at."""
    hints = _cache_hints(cache_modifier, (".wb", ".cg", ".cs", ".wt"), eviction_policy)
    if isinstance(pointer, block_pointer):
        checks.require(mask is None, "a block pointer takes `boundary_check`, not `mask`")
        pointer.check_value(value)
        pointer, mask = pointer.access(boundary_check)
    else:
        checks.require(not boundary_check, "boundary checks are for block pointers")
    address = _bools_as_bytes(_pointer(pointer, "store"))
    value = convert(_fit(value, address, "a value"), address.dtype.element_ty, address.shape)
    mask = as_mask(_fit(mask, address, "a mask"), address.shape)
    emit_op("store", [address.handle, mask.handle, value.handle], (), **hints)


setattr(block_pointer, "store", store)  # noqa: B010


def atomic(
    kind: str, pointer: Any, values: tuple[Any, ...], mask: Any, sem: Any, scope: Any, orders_halves: bool = False
) -> tensor:
    """Any atomic, by its name in the IR. As in Triton, only a descriptor takes the `min` and `max` of halves."""
    name = f"atomic_{'xchg' if kind == 'exch' else kind}"
    address = _pointer(pointer, name)
    element = address.dtype.element_ty
    takes_halves = kind == "cas" or ((kind == "add" or orders_halves) and element.is_floating())
    is_bitwise_on_floats = kind in ("and", "or", "xor") and element.is_floating()
    if element.primitive_bitwidth < (16 if takes_halves else 32) or is_bitwise_on_floats:
        raise CompilationError(f"`{name}` does not support {element}")
    mask = as_mask(_fit(mask, address, "a mask"), address.shape)
    operands = [convert(_fit(value, address, "a value"), element, address.shape) for value in values]
    order = {
        "sem": checks.choice(sem, "`sem`", ("acq_rel", "acquire", "release", "relaxed"), "acq_rel"),
        "scope": checks.choice(scope, "`scope`", ("gpu", "cta", "sys"), "gpu"),
    }
    if kind in ("min", "max") and element.is_floating() and element.primitive_bitwidth > 16:
        return _float_extreme(kind, address, operands[0], mask, order)
    return emit("atomic", element, address.shape, address, mask, *operands, kind=kind, **order)


def _float_extreme(kind: str, address: tensor, value: tensor, mask: tensor, order: dict[str, str]) -> tensor:
    """The hardware has no atomic min or max of floats. But the bits of non-negative floats are ordered as signed
    integers are, and those of negative floats as unsigned integers in reverse."""

    def on_bits(kind: str, signed: bool, chosen: tensor) -> tensor:
        bits = get_int_dtype(value.dtype.primitive_bitwidth, signed)
        operands = reinterpret(address, pointer_type(bits)), mask & chosen, reinterpret(value, bits)
        return reinterpret(emit("atomic", bits, address.shape, *operands, kind=kind, **order), value.dtype)

    negative = reinterpret(value, get_int_dtype(value.dtype.primitive_bitwidth, signed=True)) < 0
    opposite = "min" if kind == "max" else "max"
    return where(negative, on_bits(opposite, False, negative), on_bits(kind, True, ~negative))


def _masked_atomic(name: str, kind: str, effect: str) -> Callable[..., tensor]:
    def function(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> tensor:
        return atomic(kind, pointer, (val,), mask, sem, scope)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Atomically {effect}, where `mask` is true. Gives the old values."
    return method(builtin(function))


atomic_add = _masked_atomic("atomic_add", "add", "add `val` to memory")
atomic_min = _masked_atomic("atomic_min", "min", "lower memory to `val`")
atomic_max = _masked_atomic("atomic_max", "max", "raise memory to `val`")
atomic_and = _masked_atomic("atomic_and", "and", "clear the bits that `val` lacks")
atomic_or = _masked_atomic("atomic_or", "or", "set the bits of `val`")
atomic_xor = _masked_atomic("atomic_xor", "xor", "flip the bits of `val`")
atomic_xchg = _masked_atomic("atomic_xchg", "exch", "write `val`")


@method
@builtin
def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> tensor:
    """Atomically write `val` where memory holds the bits of `cmp`. Gives the old values."""
    return atomic("cas", pointer, (cmp, val), None, sem, scope)
