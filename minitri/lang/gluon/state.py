"""What is kept while a Gluon kernel is built, and how the builtins emit ops that only some GPUs have."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from minitri.errors import CompilationError
from minitri.ir import Op, Region, Type, Value
from minitri.ir.ops import DEFINITIONS
from minitri.ir.ops.type_rules import Fault
from minitri.ir.types import TOKEN
from minitri.lang.gluon.layouts import Bases, DistributedLayout, require_threads
from minitri.lang.gluon.tracking import Layouts
from minitri.lang.python.joins import Branch
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import current
from minitri.lang.semantics.conversions import as_tensor
from minitri.lang.semantics.dialect import Dialect
from minitri.lang.semantics.tensor import describe, emit_op, tensor
from minitri.target import LARGEST_CLUSTER, TARGETS, Feature

if TYPE_CHECKING:
    from minitri.lang.gluon.roles import Specialisation
    from minitri.lang.gluon.tma import Tensor


class State(Dialect):
    def __init__(self) -> None:
        self.layouts = Layouts()
        self.allocations: dict[Value, Value] = {}  # each with the value that a variable's name is given to
        self.tensors: list[Tensor] = []  # one for each tensor map
        self.specialisations: list[Specialisation] = []
        self.swizzled: DistributedLayout | None = None  # one whose elements do not lie just as it says
        self.partition_warps: int | None = None  # while a function of `warp_specialize` is being built

    @property
    def warps(self) -> int:
        return self.partition_warps or current().options.num_warps

    @property
    def blocks(self) -> int:
        """Those of the cluster that runs one program."""
        return current().options.num_ctas

    def require_blocks(self, layout: Any, bases: Sequence[int]) -> None:
        """A layout has one of these bases for each bit of a block's rank."""
        own = 1 << len(bases)
        hint = f" A cluster has at most {LARGEST_CLUSTER}." if own > LARGEST_CLUSTER else ""
        message = f"{layout} is for {own} {'blocks' if bases else 'block'}, and `num_ctas` is {self.blocks}.{hint}"
        checks.require(own == self.blocks, message.removesuffix("."))
        require_feature(Feature.CLUSTERS if bases else None, "a layout over several blocks")

    def require_fitting(self, layout: DistributedLayout, bases: Bases) -> None:
        """A layout is for the threads and the blocks that run this code."""
        require_threads(layout, bases, self.warps)
        self.require_blocks(layout, bases.blocks)
        if layout.is_swizzled:
            self.swizzled = layout

    def starts_as(self, variable: Value, initial: Value) -> None:
        self.layouts.initial[variable] = initial

    def with_layout(self, block: tensor, layout: Any) -> tensor:
        """Note the layout of a block that has just been made."""
        if not isinstance(layout, DistributedLayout):
            raise CompilationError(f"expected a distributed layout such as `gl.BlockedLayout`, not {describe(layout)}")
        if block.shape:
            if bases := layout.on(block.shape):
                self.require_fitting(layout, bases)
            self.layouts.known[block.handle] = layout
        return block

    def anchored(self, block: tensor, layout: Any) -> tensor:
        """As `with_layout`, and the op that made the block is held to it."""
        self.with_layout(block, layout)
        if block.shape and block.handle.op and (bases := self.layouts.bases(block.handle)):
            block.handle.op.attrs["layout"] = bases.anchor
        return block


def state() -> State:
    dialect = current().dialect
    if not isinstance(dialect, State):
        raise CompilationError("this is part of Gluon, so the kernel must be marked `@gluon.jit`")
    return dialect


def require_feature(feature: Feature | None, what: str) -> None:
    target = TARGETS[current().options.target]
    if feature and not target.has(feature):
        raise CompilationError(f"{what} needs {feature.value}, which {target.name} lacks")


def emit_checked(what: str, name: str, operands: Sequence[Value], results: Sequence[Type] = (), /, **attrs: Any) -> Op:
    """Append an op, which its own declaration checks. `what` is the author's name for it."""
    state()
    definition = DEFINITIONS[name]
    require_feature(definition.feature, what)
    for attribute, value in attrs.items():
        kind = definition.required.get(attribute) or definition.optional[attribute]
        checks.require(kind.admits(value), f"in {what}, {kind.complaint(attribute, value)}")
    op = emit_op(name, list(operands), results, **attrs)
    try:
        checks.require(definition.rule(op), f"the types of the operands of {what} do not agree")
    except Fault as fault:
        raise CompilationError(f"{what} {fault}") from None
    return op


def token() -> Value:
    """Gluon's waits go by count alone, so no token leads from one op to the next."""
    return emit_op("token", [], [Type(TOKEN)]).result


@contextlib.contextmanager
def only_if(predicate: Any) -> Iterator[None]:
    """The ops that are emitted in here run where a scalar is true."""
    known = predicate.handle.constant if isinstance(predicate, tensor) else checks.flag(predicate, "`pred`")
    if known is None:
        branch = Branch(as_tensor(predicate))
        with current().inside(branch.regions[0]):
            yield
        branch.finish()
    else:
        with contextlib.nullcontext() if known else current().inside(Region()):
            yield
