"""Cluster launch control: a program that is running cancels one that has not started, and then does its work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import attrs

from minitri.ir import Buffer, Type
from minitri.ir.layout import SharedLayout, log2
from minitri.ir.types import I64
from minitri.lang.gluon.mbarriers import own_barrier
from minitri.lang.gluon.shared import as_descriptor, shared_memory_descriptor
from minitri.lang.gluon.state import emit_checked, require_feature, state
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.dtypes import int32, int64
from minitri.lang.semantics.primitives import inline_asm_elementwise
from minitri.lang.semantics.tensor import Struct, tensor
from minitri.target import Feature

_QUERY = "clusterlaunchcontrol.query_cancel"


def _reply(value: Any, what: str) -> shared_memory_descriptor:
    require_feature(Feature.TCGEN05, what)
    memory = as_descriptor(value, f"the reply of {what}")
    checks.require((memory.dtype, memory.shape) == (int64, (2,)), f"the reply of {what} is two int64, not {memory}")
    checks.require(not any(memory.blocks), f"each block needs all of the reply of {what}, and this is {memory}")
    return memory


@attrs.frozen(eq=False)
class clc_result(Struct):
    """The reply to `try_cancel`. Only the hardware knows what its bits mean."""

    _halves: tuple[tensor, ...]

    @property
    def parts(self) -> tuple[Any, ...]:
        return self._halves

    def with_parts(self, parts: Sequence[Any]) -> Self:
        return type(self)(tuple(parts))

    @property
    def type(self) -> Any:
        return clc_result

    @property
    def fixed(self) -> Any:
        return clc_result

    def _ask(self, question: str) -> Any:
        text = f"{{ .reg .b128 reply; .reg .pred yes; mov.b128 reply, {{$1, $2}}; {question} }}"
        return inline_asm_elementwise(text, "=r,l,l", self._halves, int32, True, 1)

    @builtin
    def is_canceled(self) -> Any:
        """Whether a program was cancelled. If none was, this one must not try again."""
        return self._ask(f"{_QUERY}.is_canceled.pred.b128 yes, reply; selp.b32 $0, 1, 0, yes;") != 0

    @builtin
    def program_id(self, dim: int) -> Any:
        """Of the program that was cancelled."""
        axis = checks.axis(dim, 3)
        block = self._ask(f"{_QUERY}.get_first_ctaid::{'xyz'[axis]}.b32.b128 $0, reply;")
        return block >> log2(state().blocks) if axis == 0 and state().blocks > 1 else block


@builtin
def try_cancel(result: shared_memory_descriptor, barrier: shared_memory_descriptor) -> None:
    """Start cancelling some program that has not started. The reply's 16 bytes count at each block's barrier."""
    what = "`clc.try_cancel`"
    emit_checked(what, "try_cancel", [_reply(result, what).view(), own_barrier(barrier, what)])


@builtin
def load_result(src: shared_memory_descriptor) -> clc_result:
    """The reply, once its barrier has been awaited."""
    what = "`clc.load_result`"
    memory = _reply(src, what)
    halves = (memory.view(Buffer(I64, shared_layout=SharedLayout((), origin=byte))) for byte in (0, I64.bytes))
    return clc_result(tuple(tensor(emit_checked(what, "shared_load", [x], [Type(I64)]).result, int64) for x in halves))
