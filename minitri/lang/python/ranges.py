"""What loops are written with. These only hold their arguments; `loops.py` acts on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.conversions import Operand
from minitri.lang.semantics.tensor import tensor


class range:
    """Python's `range` for a run-time loop, with hints for the compiler. No hint changes a result.

    Args:
        arg1: The start, or the end if it is the only bound.
        arg2: The end, which is not reached.
        step: What is added on each iteration. It may be negative.
        num_stages: How many iterations' loads may be in flight at once.
        loop_unroll_factor: How many copies of the body to make.
        disallow_acc_multi_buffer: Ask for one copy only of a dot's accumulator.
        flatten: Ask for this loop and the one inside it to be pipelined as one.
        warp_specialize: Ask for the loads to be given warps of their own.
        disable_licm: Leave inside the loop what does not change in it.

    Example::

        total = tl.zeros((64,), tl.float32)
        for start in tl.range(0, n, 64, num_stages=3):
            total += tl.load(x_ptr + start + at, mask=start + at < n)
    """

    def __init__(
        self,
        arg1: Operand,
        arg2: Operand | None = None,
        step: Operand | None = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        self.start, self.end = unwrap((0, arg1) if arg2 is None else (arg1, arg2))
        self.step = 1 if step is None else unwrap(step)
        counts = {"num_stages": num_stages, "unroll": loop_unroll_factor}
        flags = {
            "disallow_acc_multi_buffer": disallow_acc_multi_buffer,
            "flatten": flatten,
            "warp_specialize": warp_specialize,
            "disable_licm": disable_licm,
        }
        self.hints: dict[str, Any] = {
            **{name: checks.integer(count, f"`{name}`") for name, count in counts.items() if count is not None},
            **{name: True for name, value in flags.items() if checks.flag(value, f"`{name}`")},
        }

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[tensor]: ...


class static_range:
    """A range of constants. The loop is unrolled, and its index is a constant in each copy.

    Args:
        arg1: The start, or the end if it is the only bound.
        arg2: The end, which is not reached.
        step: What is added on each iteration. It may be negative.

    Example::

        for level in tl.static_range(6):
            x += tl.shift(x, 2**level)
    """

    def __init__(self, arg1: int, arg2: int | None = None, step: int | None = None) -> None:
        plain = range(arg1, arg2, step)
        bounds = plain.start, plain.end, plain.step
        self.start, self.end, self.step = (checks.integer(each, "each argument of `static_range`") for each in bounds)

    if TYPE_CHECKING:
        # The index is an int that also has the methods of a tensor.
        def __iter__(self) -> Iterator[Any]: ...


class condition:
    """The test of a `while` loop, with a hint for the compiler.

    Args:
        arg1: The test, a scalar.
        disable_licm: Leave inside the loop what does not change in it.

    Example::

        while tl.condition(tl.max(x) > 1, disable_licm=True):
            x *= 0.5
    """

    def __init__(self, arg1: Operand, disable_licm: bool = False) -> None:
        self.condition = unwrap(arg1)
        self.disable_licm = checks.flag(disable_licm, "`disable_licm`")

    def __bool__(self) -> bool:
        raise CompilationError("`tl.condition` must be the whole test of a `while` loop, and hold no `:=`")
