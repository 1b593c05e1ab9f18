"""Statements, and the inlining of a function's body."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.python import ranges
from minitri.lang.python.context import MAX_CALL_DEPTH, PythonContext, current
from minitri.lang.python.expressions import apply_operator, call_with, evaluate, index_into, refuse, unpack
from minitri.lang.python.frame import RESULT, RETURNED, SKIP, STOP, Frame, walrus_names
from minitri.lang.python.joins import Fork, unless_skipped
from minitri.lang.python.loops import for_loop, while_loop
from minitri.lang.python.python_builtins import attribute, items_of
from minitri.lang.python.source import SourceFunction, marks_constexpr
from minitri.lang.semantics import checks
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.conversions import decay
from minitri.lang.semantics.debugging import device_assert, static_assert
from minitri.lang.semantics.indexing import updated
from minitri.lang.semantics.primitives import HINTS
from minitri.lang.semantics.tensor import describe, tensor

Pending = list[ast.stmt]  # the statements that are still to run, last first


class _End(ast.stmt):
    """Ends a function or a loop's body as `return` or `continue` would. An `if` that has taken in all the statements
    after it can then tell which variables nothing will read."""


_END = _End(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def run(frame: Frame, statements: Sequence[ast.stmt]) -> None:
    _drain(frame, list(reversed(statements)))


def _drain(frame: Frame, pending: Pending) -> None:
    while pending and frame.scope[SKIP] is False:
        node = pending.pop()
        try:
            frame.context.reach(frame, None if node is _END else node)
            if type(node) is ast.If:
                _if(frame, node, pending)
            else:
                (_EXECUTORS.get(type(node)) or refuse)(frame, node)
            if pending and pending[-1] is not _END and isinstance(frame.scope[SKIP], tensor):
                unless_skipped(frame, functools.partial(_drain, frame, pending))
        except Exception as error:
            raise frame.blame(error, node) from None
    pending.clear()


def _if(frame: Frame, node: ast.If, pending: Pending) -> None:
    test = evaluate(frame, node.test)
    if not isinstance(test, tensor):  # the arm not taken is never looked at
        pending += reversed(node.body if frame.context.decide(test) else node.orelse)
        return
    frame.at(node.test)
    fork = Fork(frame, test)
    frame.branch_depth += 1
    fork.extend(0, functools.partial(run, frame, node.body))
    fork.extend(1, functools.partial(run, frame, node.orelse))
    frame.branch_depth -= 1
    if fork.has_left(0) != fork.has_left(1):  # an early exit: what follows belongs to the other arm, and needs no flag
        fork.extend(int(fork.has_left(0)), lambda: unless_skipped(frame, functools.partial(_drain, frame, pending)))
    fork.finish()


def _expression(frame: Frame, node: ast.Expr) -> None:
    if not isinstance(call := node.value, ast.Call):
        evaluate(frame, call)
        return
    function = evaluate(frame, call.func)
    if advice := getattr(function, "_must_use_result", False):
        unused = f"the result of `{ast.unparse(call.func)}` is not being used."
        raise CompilationError(f"{unused} {advice}" if isinstance(advice, str) else unused)
    if function is static_assert and call.args and evaluate(frame, call.args[0]) is True:
        return  # without looking at the message, which need make sense only when the assertion fails
    result = call_with(frame, call, function)
    # Triton's hints mark their operand, so they work as statements. Under a branch the promise may not hold outside it.
    if _is_hint(function) and not frame.branch_depth and (name := _hinted_name(frame, call)) in frame.scope:
        frame.bind(name, result)


def _is_hint(function: Any) -> bool:
    return any(function is hint for hint in HINTS)


def _hinted_name(frame: Frame, hint: ast.Call) -> str:
    """The variable that a hint is about, through any hints within it. Empty if it is about some other expression."""
    match [*hint.args, *(keyword.value for keyword in hint.keywords if keyword.arg == "input")]:
        case [ast.Name(name), *_]:
            return name
        case [ast.Call(function) as inner, *_] if _is_dotted_name(function) and _is_hint(evaluate(frame, function)):
            return _hinted_name(frame, inner)
    return ""


def _is_dotted_name(node: ast.expr) -> bool:
    """Such an expression can be evaluated a second time, since it calls nothing."""
    return _is_dotted_name(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _assign_to(frame: Frame, target: ast.expr, value: Any, bind: Callable[[str, Any], None] | None = None) -> None:
    for place, item in list(unpack(target, value)):
        if isinstance(place, ast.Subscript):
            _assign_to_part(frame, place, item)
        else:
            (bind or frame.bind)(place, item)


def _assign_to_part(frame: Frame, target: ast.Subscript, value: Any) -> None:
    _change(frame, target, lambda read: value)


def _change(frame: Frame, target: ast.expr, new_value: Callable[[Callable[[], Any]], Any]) -> None:
    """Assign what `new_value` gives, which is handed a way to read the old value. Each index is evaluated once.

    Blocks never change. `x[i] = v` gives the name a new block, and any other name for the old one keeps it.
    """
    if not isinstance(target, ast.Subscript):
        _assign_to(frame, target, new_value(lambda: evaluate(frame, target)))
        return

    def new_block(read: Callable[[], Any]) -> tensor:
        block = read()
        index = index_into(frame, block, target)
        frame.at(target)
        if not isinstance(block, tensor):
            raise CompilationError(f"only part of a tensor can be assigned to, and {describe(block)} cannot be changed")
        value = new_value(lambda: block[index])
        frame.at(target)
        return updated(block, index, value)

    _change(frame, target.value, new_block)


def _is_meta_constant(frame: Frame, node: ast.Assign) -> bool:
    """Kernels of the `**META` style predate `tl.constexpr`, and count on `BLOCK = META["BLOCK"]` being constant."""
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    targets = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    if targets & frame.scope.keys() or not any(each.id in frame.meta_names for each in names):
        return False
    frame.meta_names |= targets
    return True


def _assign(frame: Frame, node: ast.Assign) -> None:
    value = evaluate(frame, node.value)
    bind = frame.assign
    if type(value) is not tensor:
        frame.at(node)
        if frame.meta_names and _is_meta_constant(frame, node):
            bind = frame.bind
    for target in node.targets:
        _assign_to(frame, target, value, bind)


def _annotated_assign(frame: Frame, node: ast.AnnAssign) -> None:
    # Python does not evaluate a local's annotation, so any may be written. A bare name may be an alias.
    annotation = ast.unparse(node.annotation)
    stays_constant = marks_constexpr(annotation) or frame.function.__globals__.get(annotation) is constexpr
    if node.value is None:
        if stays_constant and isinstance(node.target, ast.Name):
            frame.declare_constant(node.target.id)
        return
    value = evaluate(frame, node.value)
    frame.at(node)
    _assign_to(frame, node.target, value if stays_constant else decay(value))


def _augmented_assign(frame: Frame, node: ast.AugAssign) -> None:
    def combined(read: Callable[[], Any]) -> Any:
        value = apply_operator(frame, node, node.op, read(), evaluate(frame, node.value))
        if type(value) is not tensor:
            frame.at(node)
        return decay(value)

    _change(frame, node.target, combined)


def _assert(frame: Frame, node: ast.Assert) -> None:
    test = evaluate(frame, node.test)
    message = "" if node.msg is None else evaluate(frame, node.msg)
    frame.at(node)
    holds = test if isinstance(test, tensor) else frame.context.reads.apply(bool, test)
    frame.context.call(device_assert, (holds, message), {})


def _import(frame: Frame, node: ast.Import) -> None:
    """This is for `import pdb; pdb.set_trace()`, which is how Triton's manual says to stop in a kernel."""
    if not frame.context.is_for_debugger:
        refuse(frame, node)
    for alias in node.names:
        module = importlib.import_module(alias.name)
        package = alias.name.partition(".")[0]
        frame.bind(alias.asname or package, module if alias.asname else importlib.import_module(package))


def _raise(frame: Frame, node: ast.Raise) -> None:
    raise CompilationError(
        f"compiling has reached `{ast.unparse(node)}`, which is unsupported syntax anywhere but in a branch that "
        "constants rule out"
    )


def _return(frame: Frame, node: ast.Return) -> None:
    value = None if node.value is None else evaluate(frame, node.value)
    frame.at(node)
    frame.scope.update({RESULT: value, SKIP: True, STOP: True, RETURNED: True})


def _end(frame: Frame, node: ast.stmt) -> None:
    frame.scope[SKIP] = True


def _break(frame: Frame, node: ast.Break | ast.Continue) -> None:
    checks.require(frame.carried is not None, "`break` and `continue` must be inside a loop")
    frame.scope.update({SKIP: True, STOP: isinstance(node, ast.Break)})


def _unroll(frame: Frame, node: ast.For, items: Sequence[Any]) -> None:
    def iteration(item: Any) -> None:
        _assign_to(frame, node.target, item)
        run(frame, node.body)
        frame.context.repeat(frame, node)
        frame.scope[SKIP] = frame.scope[STOP]

    outer = frame.carried
    frame.carried = _Everything()
    for item in frame.context.unrolled(items):
        unless_skipped(frame, functools.partial(iteration, item))
    frame.carried = outer
    frame.scope[SKIP] = frame.scope[STOP] = frame.scope[RETURNED]


def _with_test_in_body(node: ast.While) -> ast.While:
    """The same loop as `while True`. What a loop's test assigns could not otherwise be seen from its body."""
    leave = ast.copy_location(ast.Break(), node.test)
    test = ast.copy_location(ast.If(node.test, [], [leave]), node.test)
    return ast.copy_location(ast.While(ast.copy_location(ast.Constant(True), node.test), [test, *node.body], []), node)


def _iterate(frame: Frame, node: ast.For | ast.While) -> None:
    run(frame, [*node.body, _END])
    frame.context.repeat(frame, node)


def _loop(frame: Frame, node: ast.For | ast.While) -> None:
    checks.require(not node.orelse, "unsupported syntax: a loop in a kernel cannot have an `else`")
    if isinstance(node, ast.While) and walrus_names(node.test):
        node = _with_test_in_body(node)
    body = functools.partial(_iterate, frame, node)
    if isinstance(node, ast.While):
        frame.at(node)
        while_loop(frame, node, lambda: evaluate(frame, node.test), body)
        return
    iterable = evaluate(frame, node.iter)
    frame.at(node)
    if isinstance(iterable, ranges.range):
        for_loop(frame, node, iterable, body)
    else:
        _unroll(frame, node, items_of(iterable))


def _with(frame: Frame, node: ast.With) -> None:
    managers = []
    for item in node.items:
        managers.append(manager := evaluate(frame, item.context_expr))
        frame.at(item.context_expr)
        entered = frame.context.call(attribute(manager, "__enter__"), (), {})
        if item.optional_vars:
            _assign_to(frame, item.optional_vars, entered)
    # An early exit only sets flags, so that every path gets to `__exit__`.
    run(frame, node.body)
    frame.context.reach(frame, node)
    frame.at(node)
    for manager in reversed(managers):
        frame.context.call(attribute(manager, "__exit__"), (None, None, None), {})


_EXECUTORS: dict[type, Callable[[Frame, Any], None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated_assign,
    ast.AugAssign: _augmented_assign,
    ast.Assert: _assert,
    ast.Import: _import,
    ast.Raise: _raise,
    ast.Pass: lambda frame, node: None,
    ast.Return: _return,
    ast.Break: _break,
    ast.Continue: _break,
    ast.For: _loop,
    ast.While: _loop,
    ast.With: _with,
    _End: _end,
}


def _bind(function: SourceFunction, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Match arguments to the parameters that the function declares."""
    declared = function.tree.args
    name = function.__name__
    positional = [each.arg for each in declared.posonlyargs + declared.args]
    named = positional + [each.arg for each in declared.kwonlyargs]
    variables: dict[str, Any] = dict(zip(positional, arguments, strict=False))
    if declared.vararg:
        variables[declared.vararg.arg] = tuple(arguments[len(positional) :])
    elif len(arguments) > len(positional):
        raise CompilationError(f"`{name}` takes {len(positional)} positional arguments, and was given {len(arguments)}")
    if declared.kwarg:
        variables[declared.kwarg.arg] = {key: value for key, value in keywords.items() if key not in named}
    for key, value in keywords.items():
        checks.require(key in named or declared.kwarg, f"`{name}` has no parameter `{key}`")
        if key in named:
            checks.require(key not in variables, f"`{name}` was given `{key}` twice")
            variables[key] = value
    for key in named:
        if key not in variables:
            default = getattr(function.signature.parameters.get(key), "default", inspect.Parameter.empty)
            checks.require(default is not inspect.Parameter.empty, f"`{name}` is missing the argument `{key}`")
            variables[key] = unwrap(default)
    return variables


def inline(function: SourceFunction, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Build a function's body in place, and give what it returns."""
    context = current()
    context.expand()
    if len(context.calls) >= MAX_CALL_DEPTH:
        raise CompilationError(
            f"calls nest more than {MAX_CALL_DEPTH} deep. All are inlined, so a recursion must end on constants."
        )
    variables = _bind(function, arguments, keywords)
    if function in context.calls:
        return context.recur(function, variables, functools.partial(_run_call, context, function, variables))
    return _run_call(context, function, variables)


def _run_call(context: PythonContext, function: SourceFunction, variables: dict[str, Any]) -> Any:
    frame = Frame(function, context, variables)
    if not function.is_library:
        context.reads.note(function.src, getattr, function, "_src")
    if meta := function.tree.args.kwarg:
        frame.meta_names.add(meta.arg)
    outer = context.in_library
    context.in_library = function.is_library
    context.calls.append(function)
    context.enter(frame)
    run(frame, [*function.tree.body, _END])
    context.leave(frame)
    context.calls.pop()
    context.in_library = outer
    context.location = frame.caller
    return frame.scope.get(RESULT)
