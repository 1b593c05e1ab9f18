"""Names that tell apart the compiled variants of one function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from minitri.driver.device import Grid
from minitri.ir.launch import FEW_PROGRAMS, FULL_GRID
from minitri.lang.semantics.arguments import Argument, BuildOptions, Constant, Descriptor, Parameter
from minitri.runtime.compiler import Request

OF_THE_GRID = FEW_PROGRAMS, FULL_GRID
"""The launcher sets these switches by the grid's size. Such a variant gives nothing up, so they are not shown."""


def switches_off(request: Request) -> str:
    return " ".join(switch for switch in request.options.disabled if switch not in OF_THE_GRID)


def brief(constant: Any) -> str:
    text = getattr(constant, "__name__", None) or (repr if isinstance(constant, str) else str)(constant)
    return text if len(text) <= 40 else text[:37] + "..."


def _facts_of(name: str, argument: Argument) -> Iterator[tuple[tuple[str, str], str]]:
    match argument:
        case Constant():
            yield (name, "value"), f"{name}={brief(argument.value)}"
        case Parameter(type=kind, divisor=divisor):
            yield (name, "value"), f"{name}: {f'*{kind.element_ty}' if kind.is_ptr() else kind}"
            if kind.is_ptr():
                yield (name, "divisor"), f"{name} aligned to {divisor} B"
            elif kind.is_int():
                yield (name, "divisor"), f"{name} a multiple of {divisor}" if divisor > 1 else f"{name} maybe odd"
        case Descriptor():
            yield from _facts_of(name, argument.base)
            yield (name, "block"), f"{name} in blocks of {' x '.join(map(str, argument.block_shape))}"
            yield (name, "padding"), f"{name} padded with {argument.padding}"
            yield from _facts_of(f"{name}.shape", argument.shape)
            yield from _facts_of(f"{name}.strides", argument.strides)
        case _:
            for at, item in enumerate(argument):
                yield from _facts_of(f"{name}[{at}]", item)


def _facts(request: Request) -> dict[tuple[str, str], str]:
    """All that a variant is compiled for, each fact under a key that it shares with its rivals."""
    options = request.options
    facts = dict(fact for name, argument in request.arguments.items() for fact in _facts_of(name, argument))
    for field in attrs.fields(BuildOptions):
        facts[field.name, "option"] = f"{field.name}={brief(getattr(options.build, field.name))}"
    facts["target", "option"] = options.build.target
    facts["disabled", "option"] = f"without {off}" if (off := switches_off(request)) else ""
    facts["schedule", "option"] = repr(options.schedule) if options.schedule else ""
    return facts


def parameter_types(request: Request) -> list[str]:
    """Those of the arguments that are not compiled in."""
    passed = ((name, each) for name, each in request.arguments.items() if not isinstance(each, Constant))
    return [text for name, each in passed for (_, kind), text in _facts_of(name, each) if kind == "value"]


def labels(requests: Sequence[Request], grids: Sequence[Grid | None]) -> list[str]:
    """Each kernel's name, and if it has namesakes, how it differs from them."""
    names = [request.function.__name__ for request in requests]
    facts = list(map(_facts, requests))
    found = []
    for name, own in zip(names, facts, strict=True):
        rivals = [other for namesake, other in zip(names, facts, strict=True) if namesake == name]
        differences = [text for key, text in own.items() if text and any(each.get(key) != text for each in rivals)]
        found.append(f"{name} ({', '.join(differences)})" if differences else name)
    # One variant may be explained for launches of two sizes.
    sized = list(zip(found, [math.prod(grid) if grid else None for grid in grids], strict=True))
    found = [
        f"{label}, {size:,} {'program' if size == 1 else 'programs'}"
        if size and any(other == label and theirs != size for other, theirs in sized)
        else label
        for label, size in sized
    ]
    # Two functions may have one name.
    return [
        f"{label} #{found[: at + 1].count(label)}" if found.count(label) > 1 else label
        for at, label in enumerate(found)
    ]
