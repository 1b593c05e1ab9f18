"""Loads, stores and atomics."""

from __future__ import annotations

import math
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import (
    Extents,
    Operand,
    as_mask,
    common_shape,
    constant,
    convert,
    expand,
    reinterpret,
    reshaped,
)
from minitri.lang.semantics.dtypes import dtype, get_int_dtype, int1, int8, pointer_type
from minitri.lang.semantics.tensor import describe, emit, emit_op, method, tensor
from minitri.lang.semantics.tiles import block_pointer


def _pointer(value: Any, action: str) -> tensor:
    if not (isinstance(value, tensor) and value.dtype.is_ptr()):
        raise CompilationError(f"`{action}` needs a pointer, not {describe(value)}")
    only_reads = action in ("load", "atomic_load", "atomic_poll")
    checks.require(only_reads or not value.dtype.is_const(), f"`{action}` cannot write through a const pointer")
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


def _stored(value: Any, pointer: tensor) -> tensor:
    """A value as it goes to memory. A bool's byte is 0 or 1, whatever number it is made from."""
    element = pointer.dtype.element_ty
    value = convert(_fit(value, pointer, "a value"), element, pointer.shape)
    return convert(value, int8) if element.is_bool() else value


def padding_value(padding_option: Any, element: dtype) -> float:
    if checks.choice(padding_option, "`padding_option`", ("zero", "nan")) != "nan":
        return 0
    checks.require(element.is_floating(), f"{element} cannot be padded with NaN")
    return math.nan


@builtin
def load(
    pointer: tensor | block_pointer,
    mask: Operand | None = None,
    other: Operand | None = None,
    boundary_check: Extents | None = (),
    padding_option: str | None = "",
    cache_modifier: str | None = "",
    eviction_policy: str | None = "",
    volatile: bool = False,
) -> tensor:
    """Read global memory. The result has the shape of the pointers, and the type that they point at.

    Args:
        pointer: A pointer, a block of pointers, or a block pointer from `make_block_ptr`.
        mask: Where this is false nothing is read. It is not for block pointers.
        other: The result where `mask` is false. The default is zero.
        boundary_check: The axes along which a block pointer may reach outside its array.
        padding_option: What a block pointer reads outside the array: "zero" or "nan".
        cache_modifier: PTX's cache operator: ".ca", ".cg", ".cs" or ".cv".
        eviction_policy: How long the caches should keep the data: "evict_first" or "evict_last".
        volatile: Read memory afresh each time, since another program may have changed it.

    Example::

        row = tl.load(x_ptr + at, mask=at < n, other=0.0)  # fp32[64]
    """
    hints = _cache_hints(cache_modifier, (".ca", ".cg", ".cs", ".cv"), eviction_policy)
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
    pointer: tensor | block_pointer,
    value: Operand,
    mask: Operand | None = None,
    boundary_check: Extents | None = (),
    cache_modifier: str | None = "",
    eviction_policy: str | None = "",
) -> None:
    """Write global memory.

    Args:
        pointer: A pointer, a block of pointers, or a block pointer from `make_block_ptr`.
        value: What to write. It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false nothing is written. It is not for block pointers.
        boundary_check: The axes along which a block pointer may reach outside its array.
        cache_modifier: PTX's cache operator: ".wb", ".cg", ".cs" or ".wt".
        eviction_policy: How long the caches should keep the data: "evict_first" or "evict_last".

    Example::

        tl.store(out_ptr + at, tl.sum(x, axis=0), mask=at < n)
    """
    hints = _cache_hints(cache_modifier, (".wb", ".cg", ".cs", ".wt"), eviction_policy)
    if isinstance(pointer, block_pointer):
        checks.require(mask is None, "a block pointer takes `boundary_check`, not `mask`")
        pointer.check_value(value)
        pointer, mask = pointer.access(boundary_check)
    else:
        checks.require(not boundary_check, "boundary checks are for block pointers")
    address = _bools_as_bytes(_pointer(pointer, "store"))
    value = _stored(value, pointer)
    mask = as_mask(_fit(mask, address, "a mask"), address.shape)
    emit_op("store", [address.handle, mask.handle, value.handle], (), **hints)


setattr(block_pointer, "store", store)  # noqa: B010


def _order(sem: Any, choices: tuple[str, ...], scope: Any) -> dict[str, str]:
    """An atomic's attributes. The first of the choices is the default."""
    return {
        "sem": checks.choice(sem, "`sem`", choices, choices[0]),
        "scope": checks.choice(scope, "`scope`", ("gpu", "cta", "sys"), "gpu"),
    }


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
    order = _order(sem, ("acq_rel", "acquire", "release", "relaxed"), scope)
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


@method
@builtin
def atomic_add(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically add `val` to memory, and give the old values. It takes halves, and numbers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        ticket = tl.atomic_add(count_ptr, 1)  # int32
        tl.atomic_add(out_ptr + at, tl.sum(x, axis=0), mask=at < n, sem="relaxed")
    """
    return atomic("add", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_min(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically lower memory to `val`, and give the old values. It takes numbers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        tl.atomic_min(out_ptr, tl.min(x))
    """
    return atomic("min", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_max(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically raise memory to `val`, and give the old values. It takes numbers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        tl.atomic_max(out_ptr, tl.max(x))
    """
    return atomic("max", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_and(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically clear the bits that `val` lacks, and give the old values. It takes integers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        flags = tl.atomic_and(count_ptr, ~4)  # int32
    """
    return atomic("and", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_or(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically set the bits of `val`, and give the old values. It takes integers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        flags = tl.atomic_or(count_ptr, 4)  # int32
    """
    return atomic("or", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_xor(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically flip the bits of `val`, and give the old values. It takes integers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        flags = tl.atomic_xor(count_ptr, 4)  # int32
    """
    return atomic("xor", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_xchg(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically write `val`, and give the old values. It takes numbers of 32 or 64 bits.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        was_locked = tl.atomic_xchg(count_ptr, 0, sem="release")  # int32
    """
    return atomic("exch", pointer, (val,), mask, sem, scope)


@method
@builtin
def atomic_cas(pointer: tensor, cmp: Operand, val: Operand, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically write `val` where memory holds the bits of `cmp`, and give the old values.

    Args:
        pointer: A pointer, or a block of pointers.
        cmp: What memory must hold. It has 16, 32 or 64 bits.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        sem: The memory order: "acq_rel" (the default), "acquire", "release" or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        while tl.atomic_cas(count_ptr, 0, 1) != 0:
            pass
    """
    return atomic("cas", pointer, (cmp, val), None, sem, scope)


def _of_numbers(pointer: Any, action: str) -> tensor:
    address = _pointer(pointer, action)
    checks.require(not address.dtype.element_ty.is_ptr(), f"`{action}` does not support {address.dtype.element_ty}")
    return address


@method
@builtin
def atomic_load(
    pointer: tensor, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Read what other programs may be writing.

    Args:
        pointer: A pointer, or a block of pointers.
        mask: Where this is false nothing is read, and the result is zero.
        sem: The memory order: "acquire" (the default) or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        progress = tl.atomic_load(count_ptr)  # int32
    """
    address = _bools_as_bytes(_of_numbers(pointer, "atomic_load"))
    shape = common_shape(address, mask) if address.shape else ()
    address = expand(address, shape)
    element = address.dtype.element_ty
    operands = address, as_mask(_fit(mask, address, "a mask"), shape), constant(0, element, shape)
    loaded = emit("atomic", element, shape, *operands, kind="load", **_order(sem, ("acquire", "relaxed"), scope))
    return convert(loaded, pointer.dtype.element_ty)


@method
@builtin
def atomic_store(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> None:
    """Write what other programs may be reading.

    Args:
        pointer: A pointer, or a block of pointers.
        val: It is broadcast to the pointers' shape, and cast to the type that they point at.
        mask: Where this is false, memory is not touched.
        sem: The memory order: "release" (the default) or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).

    Example::

        tl.store(out_ptr + at, tl.sum(x, axis=0))
        tl.atomic_store(count_ptr, 1)
    """
    address = _bools_as_bytes(_of_numbers(pointer, "atomic_store"))
    value = _stored(val, pointer)
    operands = address, as_mask(_fit(mask, address, "a mask"), address.shape), value
    emit("atomic", value.dtype, value.shape, *operands, kind="store", **_order(sem, ("release", "relaxed"), scope))


@builtin
def polled_for(pointer: Any, expected_value: Any) -> tensor:
    """What `atomic_poll` compares memory with, in the type and the shape of the memory."""
    element = _pointer(pointer, "atomic_poll").dtype.element_ty
    if not element.is_int() or element.primitive_bitwidth < 16:
        raise CompilationError(f"`atomic_poll` needs integers of 16, 32 or 64 bits, not {element}")
    return convert(_fit(expected_value, pointer, "`expected_value`"), element, pointer.shape)
