"""What a Python function takes from outside itself, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from typing import NamedTuple

_REACH_OUTSIDE = frozenset(("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_BUILD_CLASS", "LOAD_NAME"))


class OuterNames(NamedTuple):
    paths: tuple[tuple[str, ...], ...]  # each global or free variable, with the attributes that follow it
    is_complete: bool  # false if the function can reach more than these, as through an `import`


@functools.lru_cache(maxsize=4096)
def outer_names(code: types.CodeType) -> OuterNames:
    """For `lambda x: math.log2(x) * SCALE`, the paths are ("math", "log2") and ("SCALE",)."""
    paths: list[list[str]] = []
    is_complete = True
    in_path = False
    for instruction in _instructions(code):
        name = instruction.opname
        if name == "EXTENDED_ARG":
            continue
        if name == "LOAD_GLOBAL" or (name == "LOAD_DEREF" and instruction.argval in code.co_freevars):
            paths.append([instruction.argval])
            in_path = True
        elif in_path and name in ("LOAD_ATTR", "LOAD_METHOD") and not instruction.is_jump_target:
            paths[-1].append(instruction.argval)
        else:
            in_path = False
            is_nonlocal = name == "STORE_DEREF" and instruction.argval in code.co_freevars
            is_complete &= name not in _REACH_OUTSIDE and not is_nonlocal
    return OuterNames(tuple(dict.fromkeys(map(tuple, paths))), is_complete)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
