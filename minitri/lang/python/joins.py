"""Run-time branches. Both arms are built, and whatever differs between them becomes a result of the `if`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minitri.errors import CompilationError
from minitri.ir import Region, Value
from minitri.lang.python.frame import RESULT, RETURNED, RUNNING, SKIP, STOP, Frame
from minitri.lang.semantics.constants import like
from minitri.lang.semantics.context import current
from minitri.lang.semantics.conversions import as_scalar, constant, convert
from minitri.lang.semantics.digits import Formula, derived, in_float64, with_formula
from minitri.lang.semantics.dtypes import dtype, float64, int1
from minitri.lang.semantics.promotion import literal_type, weak_type
from minitri.lang.semantics.tensor import Struct, describe, emit_op, is_constant, map_tensors, tensor

ABSENT: Any = object()  # in an arm that has left early, a value that nothing will read


class Mismatch(CompilationError):
    """Two values that one variable cannot hold."""

    @classmethod
    def of(cls, a: Any, b: Any) -> Mismatch:
        return cls(f"{describe(a)} on one path and {describe(b)} on another")


def as_condition(value: tensor) -> tensor:
    if value.numel != 1:
        raise CompilationError(
            f"the truth of a block ({value}) is ambiguous: a condition must be a scalar. "
            "Use `tl.where` to choose by element, or reduce the block first."
        )
    return convert(as_scalar(value, "a condition"), int1)


def same_constant(a: Any, b: Any) -> bool:
    if type(a) is type(b) is float:  # 0.0 and -0.0 differ, and a NaN is the same as another
        return bool(a.hex() == b.hex())
    return a is b or (type(a) is type(b) and is_constant(a) and is_constant(b) and bool(a == b))


def adopts(number: Any, x: Any) -> bool:
    """Whether a Python number can stand for a tensor of the same type as `x`."""
    if not (isinstance(number, int | float) and isinstance(x, tensor)) or x.dtype.is_ptr():
        return False
    return weak_type(number, x.dtype) == x.dtype


def zip_values(leaf: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Pair up two values of one structure, and make a third from what `leaf` gives for each pair."""
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return like(a, [zip_values(leaf, *pair) for pair in zip(a, b, strict=True)])
    if isinstance(a, Struct) and type(a) is type(b) and a.fixed == b.fixed:
        return a.with_parts(zip_values(leaf, a.parts, b.parts))
    return leaf(a, b)


class Branch:
    """An `if` op that is being built."""

    def __init__(self, condition: tensor) -> None:
        self.condition = as_condition(condition)
        self.regions = Region(), Region()
        self.op = emit_op("if", [self.condition.handle], (), *self.regions)
        self._yielded: tuple[list[Value], list[Value]] = [], []
        self._results: dict[tuple[int, int], tensor] = {}

    def join(self, a: Any, b: Any) -> Any:
        """The value that is `a` after the first arm and `b` after the second."""
        if a is b:
            return a
        if a is ABSENT:
            return map_tensors(lambda x: self._result(0, x, x.dtype, x.shape), b)
        if b is ABSENT:
            return map_tensors(lambda x: self._result(x, 0, x.dtype, x.shape), a)
        return zip_values(self._join_leaves, a, b)

    def _join_leaves(self, a: Any, b: Any) -> Any:
        if isinstance(a, tensor) and isinstance(b, tensor):
            if a.dtype == b.dtype and a.shape == b.shape:
                return a if a.handle is b.handle and a.formula is b.formula else self._result(a, b, a.dtype, a.shape)
        elif same_constant(a, b):
            return a
        elif a is True and b is False:
            return self.condition
        elif adopts(a, b) or adopts(b, a):
            model = a if isinstance(a, tensor) else b
            return self._result(a, b, model.dtype, model.shape)
        elif isinstance(a, int | float) and isinstance(b, int | float) and literal_type(a) == literal_type(b):
            return self._result(a, b, literal_type(a), ())
        raise Mismatch.of(a, b)

    def _result(self, a: Any, b: Any, element: dtype, shape: tuple[int, ...]) -> tensor:
        # The three flags are often the same pair. Sharing their result lets `unless_skipped` see that.
        key = id(a), id(b)
        if element.is_bool() and key in self._results:
            return self._results[key]
        for value, region, yielded in zip((a, b), self.regions, self._yielded, strict=True):
            with current().inside(region):
                yielded.append((value if isinstance(value, tensor) else constant(value, element, shape)).handle)
        self.op.results.append(Value(yielded[-1].type, op=self.op))
        result = tensor(self.op.results[-1], element)
        if element.is_bool():
            self._results[key] = result
        formula = derived(result, self._result, (a, b)).formula
        if formula is None:
            return result
        widen = functools.cache(lambda: self._wide_result(a, b, shape))
        return with_formula(result, Formula(widen, (), formula.has_argument, arms=(a, b)))

    def _wide_result(self, a: Any, b: Any, shape: tuple[int, ...]) -> tensor:
        """Give the finished `if` one more result: that of `a` and `b` in float64."""
        for value, region in zip((a, b), self.regions, strict=True):
            end = region.ops.pop()
            with current().inside(region):
                end.operands.append(convert(in_float64(value), float64, shape).handle)
            region.ops.append(end)
        self.op.results.append(Value(end.operands[-1].type, op=self.op))
        return tensor(self.op.results[-1], float64)

    def finish(self) -> None:
        for region, yielded in zip(self.regions, self._yielded, strict=True):
            with current().inside(region):
                emit_op("yield", yielded, ())


def choose(condition: tensor, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if condition else second()`, at run time."""
    branch = Branch(condition)
    values = []
    for region, arm in zip(branch.regions, (first, second), strict=True):
        with current().inside(region):
            values.append(arm())
    result = _join_expression(branch, *values)
    branch.finish()
    return result


def _join_expression(branch: Branch, a: Any, b: Any) -> Any:
    try:
        return branch.join(a, b)
    except Mismatch as error:
        raise CompilationError(f"inconsistent types: this expression is {error.error_message}") from None


class Fork:
    """A branch between statements. Each arm has its own copy of the variables, until they are joined."""

    def __init__(self, frame: Frame, condition: tensor) -> None:
        self.frame = frame
        self.before = frame.scope
        self.branch = Branch(condition)
        self.scopes = [dict(frame.scope), dict(frame.scope)]

    def extend(self, arm: int, action: Callable[[], None]) -> None:
        """Run statements at the end of an arm."""
        self.frame.scope = self.scopes[arm]
        with self.frame.context.inside(self.branch.regions[arm]):
            action()
        self.scopes[arm] = self.frame.scope

    def has_left(self, arm: int) -> bool:
        return self.scopes[arm][SKIP] is True

    def _final(self, arm: int, name: str) -> Any:
        """A variable at the end of an arm. KeyError means that it may be read later and yet is not bound."""
        scope = self.scopes[arm]
        carried = self.frame.carried
        if name == RESULT or name in RUNNING:
            return scope.get(name, ABSENT)
        if not self.has_left(arm):
            return scope[name]
        return ABSENT if carried is None or scope[RETURNED] is True or name not in carried else scope.get(name, ABSENT)

    def finish(self) -> None:
        frame = self.frame
        frame.scope = {}
        for name in self.scopes[0] | self.scopes[1]:
            try:
                a = self._final(0, name)
                b = self._final(1, name)
            except KeyError:
                frame.lose(name, "only one arm of a run-time `if` assigns it")
                continue
            old = self.before.get(name, ABSENT)
            if (a is old or a is ABSENT) and (b is old or b is ABSENT):
                if a is not ABSENT or b is not ABSENT:
                    frame.scope[name] = old
            else:
                self._join(name, a, b)
        self.branch.finish()

    def _join(self, name: str, a: Any, b: Any) -> None:
        try:
            self.frame.bind(name, self.branch.join(a, b))
        except Mismatch as error:
            if name == RESULT:
                raise CompilationError(f"inconsistent return types: the result is {error.error_message}") from None
            if not (is_constant(a) and is_constant(b)):
                raise CompilationError(
                    f"mismatched types: after this `if`, `{name}` is {error.error_message}"
                ) from None
            self.frame.lose(name, f"it is {error.error_message}, and the path is chosen at run time")


def choose_and_assign(frame: Frame, condition: tensor, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """As `choose`, for arms that assign variables with `:=`."""
    fork = Fork(frame, condition)
    values = []
    fork.extend(0, lambda: values.append(first()))
    fork.extend(1, lambda: values.append(second()))
    result = _join_expression(fork.branch, *values)
    fork.finish()
    return result


def unless_skipped(frame: Frame, action: Callable[[], None]) -> None:
    """Run statements on those paths that have not left by `continue`, `break` or `return`."""
    skip = frame.scope[SKIP]
    if not isinstance(skip, tensor):
        if not skip:
            action()
        return
    fork = Fork(frame, skip)
    fork.scopes[0].update({flag: True for flag in (SKIP, STOP, RETURNED) if frame.scope[flag] is skip})
    fork.scopes[1].update(RUNNING)
    fork.extend(1, action)
    fork.finish()
