"""Builtins that are one op each: the grid, promises to the compiler, and PTX written by hand."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from minitri.errors import CompilationError
from minitri.ir import Type
from minitri.ir.layout import Shape, is_legal
from minitri.lang.semantics import checks, dtypes
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import (
    Extents,
    Operand,
    as_tensor,
    common_shape,
    constant,
    convert,
    expand,
    operand,
    reshaped,
)
from minitri.lang.semantics.dtypes import dtype, int1, int32
from minitri.lang.semantics.shapes import concat, part, ravel
from minitri.lang.semantics.tensor import emit, emit_op, tensor

Hinted = TypeVar("Hinted", bound=Operand)


def _grid_axis(axis: Any) -> int:
    index = checks.integer(axis, "an axis of the grid")
    checks.require(index in (0, 1, 2), f"an axis of the grid is 0, 1 or 2, not {index}")
    return index


@builtin
def program_id(axis: int) -> tensor:
    """This program's position along an axis of the grid, counting from zero.

    Args:
        axis: 0, 1 or 2.

    Example::

        mine = tl.program_id(0) * 64 + tl.arange(0, 64)  # int32[64]
    """
    return emit("program_id", int32, (), axis=_grid_axis(axis))


@builtin
def num_programs(axis: int) -> tensor:
    """How many programs the grid has along an axis.

    Args:
        axis: 0, 1 or 2.

    Example::

        for row in range(tl.program_id(0), n, tl.num_programs(0)):
            tl.store(out_ptr + row * 64 + at, 0.0)
    """
    return emit("num_programs", int32, (), axis=_grid_axis(axis))


@builtin
def debug_barrier() -> None:
    """Wait for all the program's threads. What they wrote before is then visible to each other.

    Example::

        tl.debug_barrier()
    """
    emit_op("barrier", [], ())


@builtin
def assume(cond: Operand) -> None:
    """Promise the compiler that a condition holds. If it does not, the kernel's result is undefined.

    Args:
        cond: A boolean, such as a comparison of a run-time integer with a bound.

    Example::

        tl.assume(n > 0)
    """
    emit_op("assume", [convert(cond, int1).handle], ())


def _hint(name: str, attribute: str, input: Hinted, values: Extents) -> Hinted:
    by_axis = tuple(checks.integer(each, f"each value of `{name}`") for each in checks.sequence(values))
    if not isinstance(x := operand(input), tensor):
        return cast(Hinted, x)
    checks.require(len(by_axis) == max(len(x.shape), 1), f"`{name}` needs one value for each axis of {x}")
    if x.dtype.is_floating() or min(by_axis) < 1:
        return input
    # The analysis deals in powers of two, and what is promised of 24 holds of 8.
    attrs = {attribute: tuple(each & -each for each in by_axis)}
    return cast(Hinted, emit("hint", x.dtype, x.shape, x, **attrs))


@builtin
def multiple_of(input: Hinted, values: Extents) -> Hinted:
    """Give `input`, with the promise that along each axis every run of consecutive values starts at a multiple.

    Args:
        input: Integers or pointers. The promise about a pointer is in bytes.
        values: The divisor, or one for each axis.

    Example::

        start = tl.multiple_of(tl.load(count_ptr), 16)  # int32
    """
    return _hint("multiple_of", "divisibility", input, values)


@builtin
def max_contiguous(input: Hinted, values: Extents) -> Hinted:
    """Give `input`, with the promise that along each axis every aligned group of elements counts up by one.

    Args:
        input: Integers or pointers.
        values: The size of a group, or one for each axis.

    Example::

        columns = tl.max_contiguous(tl.multiple_of(at % n, 16), 16)  # int32[64]
    """
    return _hint("max_contiguous", "contiguity", input, values)


@builtin
def max_constancy(input: Hinted, values: Extents) -> Hinted:
    """Give `input`, with the promise that along each axis the elements of every aligned group are equal.

    Args:
        input: Integers or pointers.
        values: The size of a group, or one for each axis.

    Example::

        pages = tl.max_constancy(tl.load(count_ptr + at), 16)  # int32[64]
    """
    return _hint("max_constancy", "constancy", input, values)


HINTS = (multiple_of, max_contiguous, max_constancy)


@builtin
def instruction(ptx: Any, dtype: Any, *operands: Any) -> tensor:
    """One PTX instruction, such as "ex2.approx.f32", for each element. Its result has the type `dtype`.

    Tensors keep their types. A Python float takes that of the first floating tensor, and an int is an int32.
    """
    shape = common_shape(*operands)
    floats = [each.dtype for each in operands if isinstance(each, tensor) and each.dtype.is_floating()]
    inputs = [constant(each, floats[0]) if isinstance(each, float) and floats else as_tensor(each) for each in operands]
    return emit("instruction", checks.scalar_type(dtype), shape, *(expand(each, shape) for each in inputs), ptx=ptx)


def _registers(types: list[dtype], pack: int) -> int:
    """How many registers `pack` elements of each type take. Narrow elements share registers of 32 bits."""
    return sum(-(-pack // max(32 // each.primitive_bitwidth, 1)) for each in types)


def check_constraints(text: str, constraints: str, outputs: int, inputs: int) -> str:
    """The constraints without spaces or clobbers, once they are seen to fit the operands and the text."""
    items = [item for item in "".join(constraints.split()).split(",") if item and not item.startswith("~")]
    for item in items:
        checks.require(re.fullmatch(r"(=&?)?[bchrlfdn]|\d+", item), f"{item!r} is not a constraint of inline PTX")
    if [item.startswith("=") for item in items] != [True] * outputs + [False] * inputs:
        raise CompilationError(
            f"the constraints {constraints!r} must name {outputs} output registers (with `=`) and then {inputs} inputs"
        )
    for number in re.findall(r"\$\{?(\d+)", text.replace("$$", "")):
        checks.require(int(number) < len(items), f"the asm uses ${number}, but there are only {len(items)} operands")
    return ",".join(items)


def _asm(inputs: list[tensor], types: list[dtype], shape: Shape, **attrs: Any) -> tuple[tensor, ...]:
    operands = [expand(each, shape).handle for each in inputs]
    return tuple(map(tensor, emit_op("asm", operands, [Type(t.element, shape) for t in types], **attrs).results, types))


def _asm_on_neighbours(inputs: list[tensor], types: list[dtype], shape: Shape, **attrs: Any) -> tuple[tensor, ...]:
    """Triton does not say which elements share a pack, but kernels that unpack bits count on getting neighbours.

    Each place in a pack becomes a block of its own, so that no choice of layout can change the grouping.
    """
    pack = attrs["pack"]
    if not is_legal(shape):
        return _asm_on_any_size(inputs, types, shape, **attrs)
    packs = (math.prod(shape) // pack,)
    places = [part(expand(x, shape), pack - 1, place, packs) if x.shape else x for x in inputs for place in range(pack)]
    results = _asm(places, [each for each in types for _ in range(pack)], packs, **attrs, apart=True)
    return tuple(
        emit("assemble", each, shape, *results[number * pack : (number + 1) * pack], bits=pack - 1)
        for number, each in enumerate(types)
    )


def _asm_on_any_size(inputs: list[tensor], types: list[dtype], shape: Shape, **attrs: Any) -> tuple[tensor, ...]:
    """Unless each row is whole packs, packs run on from row to row, and the first elements fill up the last."""
    pack = attrs["pack"]
    size = math.prod(shape)
    is_whole = shape[-1] % pack == 0
    packs = (*shape[:-1], shape[-1] // pack, pack) if is_whole else (-(-size // pack), pack)
    places = []
    for x in (expand(each, shape) for each in inputs):
        filled = concat([ravel(x), ravel(x)[: -size % pack]], 0) if size % pack else x
        places += [reshaped(filled, packs)[..., place : place + 1] for place in range(pack)]
    results = _asm(places, [each for each in types for _ in range(pack)], (*packs[:-1], 1), **attrs, apart=True)
    joined = (concat(results[first : first + pack], len(packs) - 1) for first in range(0, len(results), pack))
    return tuple(reshaped(ravel(each)[:size] if size % pack else each, shape) for each in joined)


@builtin
def inline_asm_elementwise(
    asm: str,
    constraints: str,
    args: Operand | Sequence[Operand],
    dtype: dtypes.dtype | Sequence[dtypes.dtype],
    is_pure: bool,
    pack: int,
) -> Any:
    """Run PTX on the elements of some blocks.

    Args:
        asm: The PTX. $0, $1, ... are the registers of the results and then of `args`.
        constraints: The kind of each register, such as "=r,r". Those of results begin with `=`.
        args: The inputs. Their shapes broadcast.
        dtype: The type of the result. A tuple of types gives a tuple of results.
        is_pure: Whether the PTX has no effect but its results, so that it may be moved, repeated or dropped.
        pack: How many elements each run of the PTX takes. Narrow elements share registers of 32 bits.

    Example::

        quick = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)  # fp32[16, 64]
    """
    text = checks.string(asm, "`asm`")
    pack = checks.integer(pack, "`pack`")
    checks.require(pack >= 1 and not pack & pack - 1, f"`pack` must be a power of two, not {pack}")
    types = [checks.scalar_type(each) for each in checks.sequence(dtype)]
    inputs = [as_tensor(each) for each in checks.sequence(args)]
    counts = _registers(types, pack), _registers([each.dtype for each in inputs], pack)
    constraints = check_constraints(text, checks.string(constraints, "`constraints`"), *counts)
    attrs = {"text": text, "constraints": constraints, "pack": pack, "pure": checks.flag(is_pure, "`is_pure`")}
    shape = common_shape(*inputs)
    # Taking neighbours from other threads leaves copies, and text with an effect would then have it twice.
    run = _asm_on_neighbours if attrs["pure"] and 1 < pack <= math.prod(shape) else _asm
    results = run(inputs, types, shape, **attrs)
    return results if isinstance(dtype, tuple) else results[0]
