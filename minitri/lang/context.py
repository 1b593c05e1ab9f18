"""The kernel that this thread is building, and the decorator that makes a Python function part of the language.

Builtins reach the builder through `current()` and not through an argument, so that they can be written with
ordinary operators on tensors.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from minitri.errors import CompilationError
from minitri.ir import Builder, Region
from minitri.lang.arguments import BuildOptions
from minitri.lang.constants import unwrap

if TYPE_CHECKING:
    from minitri.lang.reads import Reads

# The limits lie far above what real kernels use. They turn a runaway into an error.
MAX_OPS = 100_000
MAX_EXPANSIONS = 50_000  # unrolled iterations and inlined calls
MAX_CALL_DEPTH = 50
MAX_NESTING = 64
_STEADY = 4  # iterations of one cost, with no branch on a constant, from which that of the rest is known

Function = TypeVar("Function", bound=Callable[..., Any])
Caller = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]


class Context(Builder):
    """A builder that also knows the options, and how to call any function of the language."""

    def __init__(self, options: BuildOptions, call: Caller, reads: Reads, may_skip: bool) -> None:
        super().__init__()
        self.reads = reads
        self.options, self.call = options, call
        self.op_count = self.expansions = self.decisions = self.nesting = 0
        self.in_library = False
        self.calls: list[Any] = []  # the functions being inlined, outermost first
        self.may_skip, self.has_skipped = may_skip, False
        self._recursions: dict[tuple[Any, str], tuple[int, int, Any]] = {}  # the ops, expansions and result of each

    def without_ops(self) -> Context:
        """A context with the same options, in which Python functions can be run again once the kernel is built."""
        return Context(self.options, self.call, type(self.reads)(), may_skip=False)

    @property
    def checks_overflow(self) -> bool:
        """Whether integer arithmetic asserts that it does not wrap. The library's wraps on purpose."""
        return self.options.debug and self.options.sanitize_overflow and not self.in_library

    def expand(self) -> None:
        """Count one unrolled iteration or inlined call."""
        self.expansions += 1
        self._check_room(0, 0)

    def _check_room(self, ops: int, expansions: int) -> None:
        if self.expansions + expansions > MAX_EXPANSIONS or self.op_count + ops > MAX_OPS:
            raise CompilationError(
                f"the kernel is too large once unrolled and inlined: the limits are {MAX_EXPANSIONS} iterations and "
                f"calls, and {MAX_OPS} operations. Use `range` in place of `tl.static_range`."
            )

    def decide(self, test: Any) -> bool:
        """The truth of a constant that chooses which code is built."""
        self.decisions += not self.in_library  # the library's choices go by type, and so repeat
        return test if type(test) is bool else bool(self.reads.apply(bool, test))

    def unrolled(self, items: Sequence[Any]) -> Iterator[Any]:
        """The items, counted as iterations. Where each costs the same, an excess is refused before it is built."""
        self._check_room(0, len(items))
        last, alike = (0, 0), 0
        for done, item in enumerate(items, 1):
            ops, expansions, decisions = self.op_count, self.expansions, self.decisions
            self.expand()
            yield item
            cost = self.op_count - ops, self.expansions - expansions
            last, alike = cost, alike + 1 if cost == last and self.decisions == decisions else 0
            if alike >= _STEADY:
                self._check_room(*(each * (len(items) - done) for each in cost))

    def recur(self, function: Any, variables: Mapping[str, Any], build: Callable[[], Any]) -> Any:
        """Inline a function within itself. Once that has gone on for long, a call that repeats another is only counted.

        So a recursion that branches reaches the limits in a few steps. If it does not, the kernel must be built again.
        """
        key = function, repr(variables)  # where a tensor shows as its type
        if self.may_skip and self.expansions > MAX_EXPANSIONS // 16 and key in self._recursions:
            ops, expansions, result = self._recursions[key]
            self.op_count, self.expansions, self.has_skipped = self.op_count + ops, self.expansions + expansions, True
            return result
        ops, expansions, result = self.op_count, self.expansions, build()
        self._recursions[key] = self.op_count - ops, self.expansions - expansions, result
        return result

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Append to a region, which may have been built into before."""
        if self.nesting >= MAX_NESTING:
            raise CompilationError(f"run-time loops, branches and early exits nest more than {MAX_NESTING} deep")
        outer, location, self.ops = self.ops, self.location, region.ops
        self.nesting += 1
        try:
            yield
        finally:
            self.ops, self.location = outer, location
            self.nesting -= 1


active: contextvars.ContextVar[Context] = contextvars.ContextVar("the kernel being built")


def current() -> Context:
    try:
        return active.get()
    except LookupError:
        raise ValueError("the functions of `minitri.language` work only inside a @jit function") from None


# What each builtin wraps. Calls from kernels go straight there, since their arguments need no unwrapping.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def builtin(function: Function) -> Function:
    """Make a Python function that emits IR callable from kernels, and from builtins written for Triton."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, _semantic: Any = None, _generator: Any = None, **keywords: Any) -> Any:
        current()
        return function(*map(unwrap, arguments), **{name: unwrap(value) for name, value in keywords.items()})

    IMPLEMENTATIONS[wrapper] = function
    return foreign_builtin(cast(Function, wrapper))


def foreign_builtin(function: Function) -> Function:
    """Triton's `builtin`: the function is given `constexpr` objects, and `_semantic` if it has that parameter."""
    function.__dict__["__triton_builtin__"] = True
    return function


def is_builtin(function: Any) -> bool:
    return bool(getattr(function, "__triton_builtin__", False))


def must_use_result(x: Any, s: str | bool = True) -> Any:
    """Make it an error to call a function and drop its result. Given a string, add that to the error."""
    if isinstance(x, str):
        return lambda function: must_use_result(function, x)
    x._must_use_result = s
    return x
