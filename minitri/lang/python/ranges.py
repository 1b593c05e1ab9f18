"""What loops are written with. These only hold their arguments; `loops.py` acts on them."""

from __future__ import annotations

from typing import Any

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.constants import unwrap


class range:
    """Python's `range` for a run-time loop, with hints for the compiler."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: Any = None,
        loop_unroll_factor: Any = None,
        disallow_acc_multi_buffer: Any = False,
        flatten: Any = False,
        warp_specialize: Any = False,
        disable_licm: Any = False,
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


class static_range:
    """A range of constants. The loop is unrolled, and its index is a constant in each copy."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        plain = range(arg1, arg2, step)
        bounds = plain.start, plain.end, plain.step
        self.start, self.end, self.step = (checks.integer(each, "each argument of `static_range`") for each in bounds)


class condition:
    """The test of a `while` loop, with a hint for the compiler."""

    def __init__(self, arg1: Any, disable_licm: Any = False) -> None:
        self.condition = unwrap(arg1)
        self.disable_licm = checks.flag(disable_licm, "`disable_licm`")

    def __bool__(self) -> bool:
        raise CompilationError("`tl.condition` must be the whole test of a `while` loop, and hold no `:=`")
