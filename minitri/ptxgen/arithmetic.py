"""Chooses the instructions for an elementwise op, given the registers that hold one thread's elements.

Each family of types has its own rules: `integers.py`, `halves.py`, and here bools, f32 and f64. A type that
lacks an operation borrows it from a wider one.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir.core import Op
from minitri.ir.fold import fold
from minitri.ir.ops import COMPARISONS
from minitri.ir.types import BF16, BOOL, F16, F32, F64, I32, I64, U8, U32, U64, DType, Element
from minitri.ptxgen import halves, integers
from minitri.ptxgen.casts import bitcast, cast, odd_one, ptx_type
from minitri.ptxgen.constants import constant, immediates
from minitri.ptxgen.packing import word_if_packed
from minitri.ptxgen.writer import REGISTER_TYPES, Register, Writer, kind_of
from minitri.target import Feature

__all__ = ["constant", "elementwise"]

Operands = Sequence[list[Register]]

_CANONICAL_NAN = 0x7FFFFFFF  # what the instructions on f32 give
_ON_BOOLS = {
    "and": "and",
    "mul": "and",
    "min": "and",
    "or": "or",
    "max": "or",
    "xor": "xor",
    "add": "xor",
    "sub": "xor",
}
_COMPARING_BOOLS = {"eq": "xor", "ne": "xor", "gt": "and", "lt": "and", "ge": "or", "le": "or"}


def elementwise(writer: Writer, op: Op, operands: list[list[Register]]) -> list[Register]:
    """The registers of the op's result."""
    name = op.name
    result = op.result.type
    if name == "cast":
        source = U32 if "nonnegative" in op.attrs else op.source.type.dtype
        return cast(writer, source, result.dtype, operands[0], op.attrs.get("rounding"))
    if name == "bitcast":
        return bitcast(writer, op.source.type.element, result.element, operands[0])
    if name == "select":
        return select(writer, result.element, *operands)
    if "narrow" in op.attrs:
        low_words = (cast(writer, I64, I32, side) for side in operands)
        if name in COMPARISONS:
            return compare(writer, name, I32, *low_words)
        return cast(writer, U32, I64, integers.divide_naturals(writer, name, I32, *low_words))
    if "count" in op.attrs:
        # These are the steps of div.full, less its scaling of divisors whose reciprocal would not be normal.
        dividend, divisor = operands
        return _floats(writer, "mul", F32, [dividend, _each(writer, "r", "rcp.approx.ftz.f32", [F32], [divisor])])
    if name in COMPARISONS:
        return compare(writer, name, op.lhs.type.element, *operands)
    if name == "instruction":
        return _each(writer, kind_of(result.element), op.attrs["ptx"], [v.type.element for v in op.operands], operands)
    if op.attrs.get("unsigned"):
        return integers.divide_naturals(writer, name, result.dtype, *operands)
    if op.attrs.get("propagate_nan") and result.dtype.is_float:
        name += ".NaN"
    return arithmetic(writer, name, result.dtype, operands)


def arithmetic(writer: Writer, name: str, dtype: DType, operands: Operands) -> list[Register]:
    """Any op whose operands and result have one type. min.NaN and max.NaN are the forms that keep a NaN."""
    if dtype is BOOL:
        if name in _ON_BOOLS:
            return [logic(writer, _ON_BOOLS[name], a, b) for a, b in zip(*operands, strict=True)]
        return _in_wider_type(writer, name, dtype, U8, operands)
    if dtype.is_integer:
        if name == "abs":
            return [integers.magnitude(writer, dtype, register) for register in operands[0]]
        return integers.binary(writer, name, dtype, *operands)
    if dtype.bits == 8 and name == "abs":
        return [writer.compute("r", "and.b32", register, 0x7F) for register in operands[0]]
    if dtype.bits < 32 and name in ("div", "rem"):
        return _in_wider_type(writer, name, dtype, F32, operands)
    if dtype.bits == 8:
        return _in_wider_type(writer, name, dtype, F16, operands)
    if dtype is BF16 and not writer.target.has(Feature.BF16):
        return _bf16_in_software(writer, name, operands)
    if dtype.bits == 16 and name.startswith(("min", "max")) and not writer.target.has(Feature.HALF_EXTREMES):
        return _in_wider_type(writer, name, dtype, F32, operands)
    if dtype.bits == 16:
        return halves.arithmetic(writer, name, dtype, operands)
    return _floats(writer, name, dtype, operands)


def logic(writer: Writer, name: str, a: Register, b: Register) -> Register:
    """The and, or or xor of two predicates."""
    if a in writer.constants:
        a, b = b, a
    if b not in writer.constants:
        return writer.compute("p", f"{name}.pred", a, b)
    is_true = bool(writer.constants[b] & 1)
    if name == "xor":
        return writer.compute("p", "not.pred", a) if is_true else a
    return a if is_true == (name == "and") else b


def compare(writer: Writer, name: str, element: Element, left: list[Register], right: list[Register]) -> list[Register]:
    if element is BOOL:
        return [_compare_bools(writer, name, a, b) for a, b in zip(left, right, strict=True)]
    if isinstance(element, DType) and (wider := _compared_as(writer, element)):
        left = cast(writer, element, wider, left)
        right = cast(writer, element, wider, right)
        element = wider
    if not element.is_float and all(register in writer.constants for register in left + right):
        dtype = element if isinstance(element, DType) else U64
        numbers = ([dtype.wrap(writer.constants[register]) for register in side] for side in (left, right))
        return [writer.constant("p", fold(name, dtype, a, b) or 0) for a, b in zip(*numbers, strict=True)]
    test = "neu" if name == "ne" and element.is_float else name
    return _each(writer, "p", f"setp.{test}.{ptx_type(element)}", [element] * 2, [left, right])


def select(
    writer: Writer, element: Element, conditions: list[Register], chosen: list[Register], others: list[Register]
) -> list[Register]:
    """`chosen` where the condition holds, else `others`."""
    kind = kind_of(element)
    opcode = f"selp.{element.name if element in (F32, F64) else REGISTER_TYPES[kind]}"
    results = []
    for condition, a, b, first, second in zip(
        conditions, chosen, others, immediates(writer, element, chosen), immediates(writer, element, others),
        strict=True,
    ):  # fmt: skip
        if a == b or condition in writer.constants:
            results.append(a if writer.constants.get(condition, 1) & 1 else b)
        elif kind == "p":
            otherwise = logic(writer, "and", writer.compute("p", "not.pred", condition), b)
            results.append(logic(writer, "or", logic(writer, "and", condition, a), otherwise))
        else:
            results.append(writer.compute(kind, opcode, first, second, condition))
    if kind == "h":
        # Neighbours that share a condition, as under a mask of whole rows, are chosen together and stay packed.
        for low in range(0, len(results) - 1, 2):
            condition = conditions[low]
            pair = slice(low, low + 2)
            is_packed = word_if_packed(writer, *chosen[pair]) or word_if_packed(writer, *others[pair])
            if is_packed and condition == conditions[low + 1] and condition not in writer.constants:
                words = writer.join(*chosen[pair]), writer.join(*others[pair])
                results[pair] = writer.split(writer.compute("r", "selp.b32", *words, condition))
    return results


def _compare_bools(writer: Writer, name: str, a: Register, b: Register) -> Register:
    """False is less than true. ptxas folds the logic into the comparisons that made the predicates."""
    if name in ("lt", "le"):
        a, b = b, a
    if name != "ne":
        b = logic(writer, "xor", b, writer.constant("p", 1))
    return logic(writer, _COMPARING_BOOLS[name], a, b)


def _compared_as(writer: Writer, dtype: DType) -> DType | None:
    """The type that stands in for one that has no comparison of its own."""
    if dtype is BF16 and not writer.target.has(Feature.BF16_ARITHMETIC):
        return F32
    return F16 if dtype.is_float and dtype.bits == 8 else None


def _each(writer: Writer, kind: str, opcode: str, elements: Sequence[Element], operands: Operands) -> list[Register]:
    """The same instruction for each element."""
    if len(operands) > 1:
        columns = [immediates(writer, *column) for column in zip(elements, operands, strict=True)]
        return [writer.compute(kind, opcode, *row) for row in zip(*columns, strict=True)]
    return [writer.compute(kind, opcode, register) for register in operands[0]]


def _in_wider_type(writer: Writer, name: str, dtype: DType, wider: DType, operands: Operands) -> list[Register]:
    widened = [cast(writer, dtype, wider, operand) for operand in operands]
    return cast(writer, wider, dtype, arithmetic(writer, name, wider, widened))


def _bf16_in_software(writer: Writer, name: str, operands: Operands) -> list[Register]:
    """f32 has over twice bf16's digits, so to round a sum or a product to each in turn is to round it once.

    That does not hold for a fused multiply-add, which is rounded to odd on the way.
    """
    widened = [cast(writer, BF16, F32, operand) for operand in operands]
    if name == "fma":
        below, above = (_each(writer, "r", f"fma.{way}.f32", [F32] * 3, widened) for way in ("rm", "rp"))
        results = [odd_one(writer, *pair) for pair in zip(below, above, strict=True)]
    else:
        results = _floats(writer, name, F32, widened)
    is_exact = name not in ("add", "sub", "mul", "fma")
    return cast(writer, F32, BF16, results, "rtz" if is_exact else None)


def _floats(writer: Writer, name: str, dtype: DType, operands: Operands) -> list[Register]:
    kind = kind_of(dtype)

    def each(opcode: str, *columns: list[Register]) -> list[Register]:
        return _each(writer, kind, f"{opcode}.{dtype}", [dtype] * len(columns), columns)

    if name == "rem":
        # As in Triton, x - trunc(x / y) * y, which is not the exact remainder when the quotient is large.
        x, y = operands
        quotient = each(f"cvt.rzi.{dtype}", each("div.rn", x, y))
        is_infinite = compare(writer, "eq", dtype, each("abs", y), [constant(writer, dtype, float("inf"))] * len(y))
        return select(writer, dtype, is_infinite, x, each("fma.rn", each("neg", quotient), y, x))
    if name.endswith(".NaN") and (dtype is F64 or not writer.target.has(Feature.NAN_EXTREMES)):
        has_nan = _each(writer, "p", f"setp.nan.{dtype}", [dtype, dtype], operands)
        nan = constant(writer, F64, float("nan")) if dtype is F64 else writer.constant("r", _CANONICAL_NAN)
        return select(writer, dtype, has_nan, [nan] * len(has_nan), each(name.removesuffix(".NaN"), *operands))
    if name == "div":
        return each("div.full" if dtype is F32 else "div.rn", *operands)
    # ptxas fuses a product with a sum unless their rounding is spelled out.
    rounds = name == "fma" or (name in ("add", "sub", "mul") and not writer.fp_fusion)
    return each(f"{name}.rn" if rounds else name, *operands)
