"""Builtins that are one op each: the grid, promises to the compiler, and PTX written by hand."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from minitri.errors import CompilationError
from minitri.ir import Type
from minitri.ir.layout import Shape, is_legal
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor, common_shape, constant, convert, expand, operand, reshaped
from minitri.lang.semantics.dtypes import dtype, int1, int32
from minitri.lang.semantics.shapes import concat, part, ravel
from minitri.lang.semantics.tensor import emit, emit_op, tensor


def _grid_axis(axis: Any) -> int:
    index = checks.integer(axis, "an axis of the grid")
    checks.require(index in (0, 1, 2), f"an axis of the grid is 0, 1 or 2, not {index}")
    return index


@builtin
def program_id(axis: Any) -> tensor:
    """This program's position along an axis of the grid."""
    return emit("program_id", int32, (), axis=_grid_axis(axis))


@builtin
def num_programs(axis: Any) -> tensor:
    """The extent of an axis of the grid."""
    return emit("num_programs", int32, (), axis=_grid_axis(axis))


@builtin
def debug_barrier() -> None:
    """Wait for all the program's threads. What they wrote before is then visible to each other."""
    emit_op("barrier", [], ())


@builtin
def assume(cond: Any) -> None:
    """Promise that a condition holds."""
    emit_op("assume", [convert(cond, int1).handle], ())


def _hint(name: str, attribute: str, promise: str) -> Callable[..., Any]:
    def function(input: Any, values: Any) -> Any:
        by_axis = tuple(checks.integer(each, f"each value of `{name}`") for each in checks.sequence(values))
        if not isinstance(x := operand(input), tensor):
            return x
        checks.require(len(by_axis) == max(len(x.shape), 1), f"`{name}` needs one value for each axis of {x}")
        if x.dtype.is_floating() or min(by_axis) < 1:
            return x
        # The analysis deals in powers of two, and what is promised of 24 holds of 8.
        attrs = {attribute: tuple(each & -each for each in by_axis)}
        return emit("hint", x.dtype, x.shape, x, **attrs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Promise that along each axis {promise}."
    return builtin(function)


multiple_of = _hint("multiple_of", "divisibility", "every run of consecutive values starts at a multiple of `values`")
max_contiguous = _hint("max_contiguous", "contiguity", "each aligned group of `values` elements counts up by one")
max_constancy = _hint("max_constancy", "constancy", "each aligned group of `values` elements is equal")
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


def _check_constraints(text: str, constraints: str, outputs: int, inputs: int) -> str:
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
def inline_asm_elementwise(asm: Any, constraints: Any, args: Any, dtype: Any, is_pure: Any, pack: Any) -> Any:
    """Run PTX on `pack` elements at a time. $0, $1, ... are the registers of the results and then of `args`."""
    text = checks.string(asm, "`asm`")
    pack = checks.integer(pack, "`pack`")
    checks.require(pack >= 1 and not pack & pack - 1, f"`pack` must be a power of two, not {pack}")
    types = [checks.scalar_type(each) for each in checks.sequence(dtype)]
    inputs = [as_tensor(each) for each in checks.sequence(args)]
    counts = _registers(types, pack), _registers([each.dtype for each in inputs], pack)
    constraints = _check_constraints(text, checks.string(constraints, "`constraints`"), *counts)
    attrs = {"text": text, "constraints": constraints, "pack": pack, "pure": checks.flag(is_pure, "`is_pure`")}
    shape = common_shape(*inputs)
    # Taking neighbours from other threads leaves copies, and text with an effect would then have it twice.
    run = _asm_on_neighbours if attrs["pure"] and 1 < pack <= math.prod(shape) else _asm
    results = run(inputs, types, shape, **attrs)
    return results if isinstance(dtype, tuple) else results[0]
