"""Expressions. On constants they mean what they do in Python; on tensors they emit ops."""

from __future__ import annotations

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.python.aggregates import Aggregate
from minitri.lang.python.context import MAX_EXPANSIONS
from minitri.lang.python.frame import Frame, walrus_names
from minitri.lang.python.joins import choose, choose_and_assign
from minitri.lang.python.python_builtins import attribute, items_of
from minitri.lang.semantics import checks, printing
from minitri.lang.semantics.arithmetic import OPERATORS, logical_and, logical_not, logical_or
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.conversions import as_tensor, decay
from minitri.lang.semantics.digits import derived
from minitri.lang.semantics.tensor import describe, is_constant, tensor

# By the names of Python's `operator` module, which are also the keys of `OPERATORS`.
_OPERATOR_NAMES: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NOT_ON_TENSORS = {"pow": "`**` on tensors: multiply, or use `libdevice.pow`", "matmul": "`@`: use `tl.dot`"}
_MAX_CONSTANT_BITS = 1 << 16


def evaluate(frame: Frame, node: ast.expr) -> Any:
    try:
        return (_EVALUATORS.get(type(node)) or refuse)(frame, node)
    except Exception as error:
        raise frame.blame(error, node) from None


def refuse(frame: Frame, node: ast.AST) -> Any:
    raise CompilationError(f"unsupported syntax: a kernel cannot contain `{type(node).__name__}`")


def _check_size(name: str, a: Any, b: Any) -> None:
    """Refuse constants that would take minutes or gigabytes to work out."""
    if name == "mul" and isinstance(b, tuple | str):
        a, b = b, a
    if name == "mul" and isinstance(a, tuple | str) and isinstance(b, int):
        checks.require(len(a) * b <= MAX_EXPANSIONS, "this constant is too long")
    elif isinstance(a, int) and isinstance(b, int):
        bits = {"pow": (abs(a) - 1).bit_length() * b, "lshift": b, "mul": a.bit_length() + b.bit_length()}[name]
        checks.require(bits <= _MAX_CONSTANT_BITS, "this constant is too large")


def _reflected(frame: Frame, name: str, a: Any, b: Aggregate) -> Any:
    """What the right operand's method gives, such as `__radd__`. As in Python, TypeError means that it has none."""
    method = getattr(b, f"__{_MIRRORED.get(name, f'r{name}')}__", None)
    result = NotImplemented if method is None else frame.context.reads.apply(method, a)
    if result is NotImplemented:
        raise TypeError
    return result


def apply_operator(frame: Frame, node: ast.expr | ast.stmt, kind: ast.AST, a: Any, b: Any) -> Any:
    name = _OPERATOR_NAMES[type(kind)]
    has_aggregate = isinstance(a, Aggregate) or isinstance(b, Aggregate)
    if (type(a) is tensor or type(b) is tensor) and not has_aggregate:
        if name in _NOT_ON_TENSORS:
            raise CompilationError(f"there is no {_NOT_ON_TENSORS[name]}")
        if name in ("eq", "ne") and (a is None or b is None):
            return name == "ne"
        frame.at(node)
        result = OPERATORS[name](a, b)
        return result if name == "mod" else derived(result, OPERATORS[name], (a, b))  # a remainder has steps
    if name in ("pow", "lshift", "mul"):
        _check_size(name, a, b)
    if has_aggregate:
        frame.at(node)
    try:
        if type(a) is tensor:  # whose own operator would refuse the aggregate, and not leave it to answer
            return _reflected(frame, name, a, b)
        return frame.context.reads.apply(getattr(operator, f"__{name}__"), a, b)
    except TypeError:
        raise CompilationError(f"this operator does not apply to {describe(a)} and {describe(b)}") from None


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    return apply_operator(frame, node, node.op, evaluate(frame, node.left), evaluate(frame, node.right))


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    value = evaluate(frame, node.operand)
    if isinstance(value, tensor | Aggregate):
        frame.at(node)
    if isinstance(node.op, ast.Not):
        if isinstance(value, Aggregate) and hasattr(value, "__not__"):
            return frame.context.call(attribute(value, "__not__"), (), {})
        return logical_not(value) if isinstance(value, tensor) else frame.context.reads.apply(operator.not_, value)
    operation = getattr(operator, _OPERATOR_NAMES[type(node.op)])
    return derived(frame.context.reads.apply(operation, value), operation, (value,))


def _short_circuit(frame: Frame, node: ast.expr, values: Iterator[Any], is_and: bool) -> Any:
    """A constant can end the evaluation. Tensors are all evaluated, and then combined.

    An aggregate counts as a tensor if it has the method that a tensor is combined by.
    """
    of_tensors = logical_and if is_and else logical_or
    method = of_tensors.__name__

    def combine(a: Any, b: Any) -> Any:
        if isinstance(a, tensor) and isinstance(b, tensor):
            return of_tensors(a, b)
        owner, other = (a, b) if isinstance(a, Aggregate) else (b, a)
        return frame.context.call(attribute(owner, method), (other,), {})

    operands = []
    value = None
    for value in values:
        if isinstance(value, tensor | Aggregate) and hasattr(value, method):
            operands.append(value)
        elif frame.context.decide(value) != is_and:
            return value
    if not operands:
        return value
    frame.at(node)
    return functools.reduce(combine, operands)


def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    result = _short_circuit(frame, node, (evaluate(frame, each) for each in node.values), isinstance(node.op, ast.And))
    if isinstance(result, tensor) and result.shape and not frame.function.is_library and (place := frame.locate(node)):
        message = "`and` and `or` on blocks evaluate both sides: write `&` and `|`"
        warnings.warn_explicit(message, UserWarning, place.file, place.line)
    return result


def _compare(frame: Frame, node: ast.Compare) -> Any:
    def links() -> Iterator[Any]:
        a = evaluate(frame, node.left)
        for kind, right in zip(node.ops, node.comparators, strict=True):
            b = evaluate(frame, right)
            if isinstance(kind, ast.Is | ast.IsNot):
                yield (a is b) == isinstance(kind, ast.Is)
            elif isinstance(kind, ast.In | ast.NotIn):
                yield frame.context.reads.apply(operator.contains, b, a) == isinstance(kind, ast.In)
            else:
                yield apply_operator(frame, node, kind, a, b)
            a = b

    return next(links()) if len(node.ops) == 1 else _short_circuit(frame, node, links(), is_and=True)


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    test = evaluate(frame, node.test)
    if not isinstance(test, tensor):
        return evaluate(frame, node.body if frame.context.decide(test) else node.orelse)
    frame.at(node)
    arms = [functools.partial(evaluate, frame, arm) for arm in (node.body, node.orelse)]
    return decay(choose_and_assign(frame, test, *arms) if walrus_names(node) else choose(test, *arms))


def _walrus(frame: Frame, node: ast.NamedExpr) -> Any:
    value = evaluate(frame, node.value)
    frame.at(node)
    frame.assign(node.target.id, value)
    return frame.scope[node.target.id]


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    owner = evaluate(frame, node.value)
    if node.attr == "T" or isinstance(owner, int | float):  # these may emit ops
        frame.at(node)
    return attribute(owner, node.attr)


def index_into(frame: Frame, owner: Any, node: ast.Subscript) -> Any:
    """A kernel's lists are tuples, so `x[[0, 1]]` would pass for `x[0, 1]`, where NumPy takes two rows."""
    index = evaluate(frame, node.slice)
    is_list = isinstance(owner, tensor) and isinstance(node.slice, ast.List | ast.ListComp)
    if is_list and any(isinstance(item, int | tensor) for item in index):
        frame.at(node)
        raise CompilationError("a tensor cannot be indexed by a list. To pick many elements, use `tl.gather`.")
    return index


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    owner = evaluate(frame, node.value)
    index = index_into(frame, owner, node)
    if isinstance(owner, int | float):  # such as a helper's result, which Triton 3.6 makes a tensor
        frame.at(node)
        owner = as_tensor(owner)
    if isinstance(owner, tensor | Aggregate) and hasattr(owner, "__getitem__"):
        frame.at(node)
    elif not is_constant(index):
        raise CompilationError(f"{describe(owner)} must be indexed by a constexpr, not by {describe(index)}")
    elif not hasattr(owner, "__getitem__") and not isinstance(owner, type):
        raise CompilationError(f"{describe(owner)} cannot be indexed")
    if isinstance(owner, tensor):
        return derived(owner[index], operator.getitem, (owner, index))
    if isinstance(owner, tuple):
        if isinstance(index, int) and not -len(owner) <= index < len(owner):
            raise CompilationError(f"the index {index} is out of range for {describe(owner)}{checks.if_empty(owner)}")
        return unwrap(owner[index])
    return unwrap(frame.context.reads.apply(operator.getitem, owner, index))


def _slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*(None if each is None else evaluate(frame, each) for each in (node.lower, node.upper, node.step)))


def _items(frame: Frame, nodes: Sequence[ast.expr], are_printed: bool = False) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += items_of(evaluate(frame, node.value))
        elif are_printed and isinstance(node, ast.JoinedStr):
            items.append(_message(frame, node))
        else:
            items.append(evaluate(frame, node))
    return items


def call_with(frame: Frame, node: ast.Call, function: Any) -> Any:
    arguments = _items(frame, node.args, are_printed=function is printing.print or function is printing.device_print)
    keywords = dict[str, Any]()
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        keywords.update({keyword.arg: value} if keyword.arg else frame.context.reads.apply(dict, value))
    frame.at(node)
    return frame.context.call(function, arguments, keywords)


def unpack(target: ast.expr, value: Any) -> Iterator[tuple[str | ast.Subscript, Any]]:
    """The names and the parts of blocks in an assignment's target, each with its part of the value."""
    if isinstance(target, ast.Name | ast.Subscript):
        yield target.id if isinstance(target, ast.Name) else target, value
        return
    if not isinstance(target, ast.Tuple | ast.List):
        raise CompilationError("only names and parts of tensors can be assigned to: an aggregate cannot be changed")
    targets = list(target.elts)
    items = list(items_of(value))
    for position, each in enumerate(targets):
        if isinstance(each, ast.Starred) and (count := len(items) - len(targets) + 1) >= 0:
            targets[position] = each.value
            items[position : position + count] = [tuple(items[position : position + count])]
    # Triton ignores items left over, and so kernels written for it may have some.
    if len(items) < len(targets):
        raise CompilationError(f"cannot unpack {len(items)} values into {len(targets)} names{checks.if_empty(value)}")
    for each, item in zip(targets, items, strict=False):
        yield from unpack(each, item)


def _comprehension(frame: Frame, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
    def results(clauses: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not clauses:
            yield evaluate(frame, node.elt)
            return
        for item in frame.context.unrolled(items_of(evaluate(frame, clauses[0].iter))):
            for name, each in unpack(clauses[0].target, item):
                frame.scope[checks.string(name, "what a comprehension assigns to")] = each
            if all(frame.context.decide(evaluate(frame, test)) for test in clauses[0].ifs):
                yield from results(clauses[1:])

    outer = frame.scope
    frame.scope = dict(frame.scope)
    items = tuple(results(node.generators))
    outer.update({name: frame.scope[name] for name in walrus_names(node) if name in frame.scope})
    frame.scope = outer
    return items


def _message(frame: Frame, node: ast.JoinedStr) -> str | printing.Message:
    """An f-string that is given straight to a print, and so may show run-time values."""
    pieces: list[str | printing.Field] = []
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            pieces.append(evaluate(frame, part))
        elif is_constant(value := evaluate(frame, part.value)):
            pieces.append(_formatted(frame, part, value))
        else:
            spec = evaluate(frame, part.format_spec) if part.format_spec else ""
            pieces.append(printing.Field(value, spec, chr(part.conversion) if part.conversion >= 0 else ""))
    texts = [each for each in pieces if isinstance(each, str)]
    return "".join(texts) if len(texts) == len(pieces) else printing.Message(tuple(pieces))


def _formatted(frame: Frame, node: ast.FormattedValue, value: Any) -> Any:
    if node.conversion >= 0:
        value = frame.context.reads.apply({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], value)
    if not is_constant(value):
        raise CompilationError(
            f"an f-string is filled in while compiling, so it cannot show {describe(value)}, unless it is itself an "
            "argument of `print`"
        )
    return frame.context.reads.apply(format, value, evaluate(frame, node.format_spec) if node.format_spec else "")


_EVALUATORS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: frame.look_up(node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Tuple: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.List: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.ListComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.NamedExpr: _walrus,
    ast.Call: lambda frame, node: call_with(frame, node, evaluate(frame, node.func)),
    ast.JoinedStr: lambda frame, node: "".join(evaluate(frame, each) for each in node.values),
    ast.FormattedValue: lambda frame, node: _formatted(frame, node, evaluate(frame, node.value)),
}
