"""Tells torch.compile which arguments a user's kernel reads and writes.

torch finds that out by having Triton translate the kernel, and walking the MLIR. If it cannot, it takes every tensor
to be written: it copies them all, and refuses inputs that need gradients. So minitri answers with objects that look
like MLIR's. They hold one function, whose body has a load or a store of an argument for each access of the kernel's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from minitri import ir
from minitri.analysis.aliasing import Aliasing
from minitri.analysis.def_use import DefUse
from minitri.lang.semantics.arguments import Argument, Descriptor
from minitri.runtime.compiler import Request
from minitri.runtime.options import parse_options
from minitri.runtime.source import ASTSource, GPUTarget
from minitri.runtime.specialise import parameters_of

_SPELLINGS = {
    "load": ("tt.load",),
    "store": ("tt.store",),
    "atomic": ("tt.load", "tt.atomic_rmw"),
    "asm": ("tt.load", "tt.store"),
}


class _Identified:
    def id(self) -> int:
        return id(self)


@attrs.define(eq=False)
class _Body(_Identified):
    """Both the function's region and its one block."""

    arguments: list[_Identified]

    def get_num_arguments(self) -> int:
        return len(self.arguments)

    def get_argument(self, position: int) -> _Identified:
        return self.arguments[position]

    def get_parent(self) -> _Body:
        return self


@attrs.define(eq=False)
class _Operation:
    name: str
    block: _Body | None
    operands: Sequence[_Identified] = ()
    regions: Sequence[_Body] = ()
    symbol: str = ""

    def get_name(self) -> str:
        return self.name

    def get_block(self) -> _Body | None:
        return self.block

    def get_num_operands(self) -> int:
        return len(self.operands)

    def get_operand(self, position: int) -> _Identified:
        return self.operands[position]

    def get_num_results(self) -> int:
        return 0

    def get_num_regions(self) -> int:
        return len(self.regions)

    def get_region(self, position: int) -> _Body:
        return self.regions[position]

    def get_str_attr(self, name: str) -> str | None:
        return self.symbol if name == "sym_name" else None


@attrs.frozen
class Module:
    kernel: ir.Kernel
    operations: list[_Operation]

    def verify(self) -> bool:
        ir.verify(self.kernel)
        return True

    def walk(self, visit: Callable[[_Operation], object]) -> None:
        for operation in self.operations:
            visit(operation)

    def __str__(self) -> str:
        return ir.to_text(self.kernel)


def _accesses(kernel: ir.Kernel) -> Iterator[tuple[str, int]]:
    """Triton's name for each access, and the position of a parameter that it may go through."""
    def_use = DefUse(kernel)
    aliasing = Aliasing(def_use)
    for op in kernel.body.find(*_SPELLINGS):
        if op.attrs.get("pure"):
            continue
        addresses = op.operands if op.name == "asm" else op.operands[:1]
        origins = None if op.name == "asm" else aliasing.origins(addresses[0])
        if origins is None:  # it has been an integer, so take every pointer that it was computed from
            sources = [value for value in def_use.slice(addresses) if isinstance(value.type.element, ir.Pointer)]
            origins = frozenset(def_use.parameters[value] for value in sources if value in def_use.parameters)
        yield from ((name, position) for name in _SPELLINGS[op.name] for position in sorted(origins))


def _width(argument: Argument) -> int:
    """How many of the function's arguments torch counts for it: a descriptor has its sizes and strides."""
    return 1 + 2 * len(argument.shape) if isinstance(argument, Descriptor) else 1


def make_ir(
    self: ASTSource, target: GPUTarget, options: Any, codegen_fns: Any, module_map: Any, context: Any
) -> Module:
    """A method of `ASTSource`. torch chooses how to call it by counting its parameters."""
    # Older versions of torch make a constant of every number, with 2 for a size that is not known yet. A branch on it
    # would then hide the accesses of the other arm, so numbers are given back their types.
    constants = {path: x for path, x in self.constants.items() if _is_constant(self, path)}
    arguments = ASTSource(self.fn, self.signature, constants).arguments()
    kernel = Request(self.fn, arguments, parse_options({}, target.arch)).build()
    body = _Body([])
    owners = []
    for position, argument in enumerate(arguments.values()):
        values = [_Identified() for _ in range(_width(argument))]
        owners += [values[0] for _ in parameters_of(argument)]
        if (position,) not in self.constants:
            body.arguments += values
    operations = [_Operation(name, body, [owners[position]]) for name, position in _accesses(kernel)]
    ending = [_Operation("tt.return", body), _Operation("tt.func", None, regions=[body], symbol=self.name)]
    return Module(kernel, operations + ending)


def _is_constant(source: ASTSource, path: tuple[int, ...]) -> bool:
    return len(path) > 1 or source.signature.get(source.fn.arg_names[path[0]], "constexpr") == "constexpr"
