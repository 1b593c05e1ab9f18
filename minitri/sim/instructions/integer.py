"""Integer arithmetic, logic and comparison."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minitri.sim.decoder import Opcode
from minitri.sim.instructions.elementwise import Function, Operation, in_halves, moves_bits, operation, uniform
from minitri.sim.types import PAIRS, PRED, S32, S64, SIGNED, U8, U32, U64, UNSIGNED, Array, DType, bits_of


def _divide(a: Array, b: Array) -> Any:
    """Rounds towards zero. Division by zero is unspecified; NVIDIA's GPUs give all ones."""
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Any:
    return np.where(b == 0, ~b, np.fmod(a, b))


_SIMPLE: dict[str, tuple[Function, int]] = {
    "add": (np.add, 2),
    "sub": (np.subtract, 2),
    "div": (_divide, 2),
    "rem": (_remainder, 2),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "abs": (np.abs, 1),
    "neg": (np.negative, 1),
    "cnot": (lambda a: (a == 0).astype(a.dtype), 1),
    "sad": (lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
}


@operation(" ".join(_SIMPLE), "sat cc relu")
def _simple(opcode: Opcode, _: int) -> Operation:
    if "cc" in opcode:
        return _with_carry(opcode, 2)
    function, arity = _SIMPLE[opcode.name]
    if "sat" in opcode:
        return uniform(lambda a, b: function(a.astype(S64), b).clip(-(2**31), 2**31 - 1).astype(S32), S32, 2)
    compute = (lambda a, b: np.maximum(function(a, b), 0)) if "relu" in opcode else function
    if opcode.types[-1] in PAIRS:
        return in_halves(uniform(compute, PAIRS[opcode.types[-1]], arity))
    return uniform(compute, opcode.dtype, arity)


def _doubled(dtype: DType) -> DType:
    return (SIGNED if dtype.kind == "i" else UNSIGNED)[2 * dtype.itemsize]


def _high_product(a: Array, b: Array) -> Any:
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=_doubled(a.dtype)) >> 8 * a.itemsize).astype(a.dtype)
    x = a.view(U64)
    y = b.view(U64)
    x_high = x >> 32
    x_low = x & 0xFFFFFFFF
    y_high = y >> 32
    y_low = y & 0xFFFFFFFF
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


@operation("mul mad", "lo hi wide cc")
def _multiply(opcode: Opcode, _: int) -> Operation:
    if "cc" in opcode:
        return _with_carry(opcode, 3)
    dtype = opcode.dtype
    result = _doubled(dtype) if "wide" in opcode else dtype
    products: dict[str, Any] = {
        "lo": np.multiply,
        "hi": _high_product,
        "wide": functools.partial(np.multiply, dtype=result),
    }
    product = products[opcode.choice(products)]
    if opcode.name == "mul":
        return Operation(product, (result,), (dtype, dtype))
    return Operation(lambda a, b, c: product(a, b) + c, (result,), (dtype, dtype, result))


@operation("addc subc madc", "lo hi cc")
def _with_carry(opcode: Opcode, _: int) -> Operation:
    dtype = opcode.dtype
    kind = opcode.name[:3]
    carries_in = opcode.name.endswith("c")
    arity = 3 if kind == "mad" else 2

    def compute(*operands: Array) -> Any:
        a = operands[0]
        b = operands[arity - 1]
        if kind == "mad":
            a = _high_product(a, operands[1]) if "hi" in opcode else a * operands[1]
        a = bits_of(a)
        b = bits_of(b)
        carry = operands[-1] if carries_in else np.zeros(len(a), bool)
        result = a - b - carry if kind == "sub" else a + b + carry
        smaller, larger = (a, b) if kind == "sub" else (result, a)
        return (result, (smaller < larger) | (carry & (smaller == larger))) if "cc" in opcode else result

    return Operation(compute, (dtype, PRED) if "cc" in opcode else (dtype,), (dtype,) * arity + (PRED,) * carries_in)


@operation("dp4a")
def _dot_bytes(opcode: Opcode, _: int) -> Operation:
    a_type, b_type = ((SIGNED if name[0] == "s" else UNSIGNED)[1] for name in opcode.types)
    return uniform(
        lambda a, b, c: np.multiply(a.view(a_type), b.view(b_type), dtype=S32).reshape(-1, 4).sum(1, dtype=S32) + c,
        S32,
        3,
    )


@operation("dp2a", "lo hi")
def _dot_halves(opcode: Opcode, _: int) -> Operation:
    a_types, b_types = (SIGNED if name[0] == "s" else UNSIGNED for name in opcode.types)
    pair = slice(2, 4) if opcode.choice(("lo", "hi")) == "hi" else slice(0, 2)

    def compute(a: Array, b: Array, c: Array) -> Any:
        halves = a.view(a_types[2]).reshape(-1, 2)
        return np.multiply(halves, b.view(b_types[1]).reshape(-1, 4)[:, pair], dtype=S32).sum(1, dtype=S32) + c

    return uniform(compute, S32, 3)


# A defined zero decides an AND, and a defined one an OR, whatever the other operand is.


def _and_shadow(values: Sequence[Array], shadows: Sequence[Array]) -> Any:
    return (shadows[0] | shadows[1]) & (values[0] | shadows[0]) & (values[1] | shadows[1])


def _or_shadow(values: Sequence[Array], shadows: Sequence[Array]) -> Any:
    return _and_shadow([~value for value in values], shadows)


@operation("and or xor not")
def _logic(opcode: Opcode, _: int) -> Operation:
    return {
        "and": uniform(np.bitwise_and, opcode.dtype, 2, _and_shadow),
        "or": uniform(np.bitwise_or, opcode.dtype, 2, _or_shadow),
        "xor": uniform(np.bitwise_xor, opcode.dtype, 2, lambda _, shadows: shadows[0] | shadows[1]),
        "not": uniform(np.invert, opcode.dtype, 1, lambda _, shadows: shadows[0]),
    }[opcode.name]


def _look_up_bits(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros_like(a)
    for row in range(8):
        if int(table[0]) >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _look_up_shadow(values: Sequence[Array], shadows: Sequence[Array]) -> Array:
    """A bit is poison if some choice of the poisoned inputs would change it."""
    actual = _look_up_bits(*values)
    result = np.zeros_like(actual)
    for flips in range(1, 8):
        a, b, c = (values[index] ^ shadows[index] if flips >> index & 1 else values[index] for index in range(3))
        result |= actual ^ _look_up_bits(a, b, c, values[3])
    return result


@operation("lop3")
def _lop3(opcode: Opcode, _: int) -> Operation:
    return uniform(_look_up_bits, U32, 4, _look_up_shadow)


@operation("shl shr")
def _shift(opcode: Opcode, _: int) -> Operation:
    dtype = opcode.dtype
    direction = np.left_shift if opcode.name == "shl" else np.right_shift

    def shift(value: Array, amount: Array) -> Any:
        # NumPy, like PTX, shifts everything out when the amount is the width or more.
        return direction(value, np.minimum(amount, 64).astype(dtype))

    function = direction if dtype == U32 else shift
    return Operation(function, (dtype,), (dtype, U32), moves_bits(function, 1))


def _bit_count(opcode: Opcode, count: Array) -> Any:
    """A position or a length in a word, where that may be 32 or more."""
    return np.minimum(count, 32) if opcode.choice(("clamp", "wrap")) == "clamp" else count & 31


@operation("shf", "l r wrap clamp")
def _funnel_shift(opcode: Opcode, _: int) -> Operation:
    def shift(low: Array, high: Array, amount: Array) -> Any:
        both = high.astype(U64) << 32 | low
        amount = _bit_count(opcode, amount)
        return (both << amount >> 32 if "l" in opcode else both >> amount).astype(U32)

    return uniform(shift, U32, 3, moves_bits(shift, 2))


def _field_mask(length: Array, dtype: DType) -> Any:
    return ~(~np.zeros(1, dtype) << length.astype(dtype))


@operation("bfe")
def _extract(opcode: Opcode, _: int) -> Operation:
    dtype = opcode.dtype

    def extract(value: Array, start: Array, length: Array) -> Any:
        length = length & 255
        shifted = value >> (start & 255).astype(dtype)
        mask = _field_mask(length, dtype)
        if dtype.kind == "u":
            return shifted & mask
        negative = (length != 0) & (shifted >> (length.astype(dtype) - 1) & 1 != 0)
        return np.where(negative, shifted | ~mask, shifted & mask)

    return Operation(extract, (dtype,), (dtype, U32, U32), moves_bits(extract, 1))


@operation("bfi")
def _insert(opcode: Opcode, _: int) -> Operation:
    dtype = opcode.dtype

    def insert(field: Array, value: Array, start: Array, length: Array) -> Any:
        start = (start & 255).astype(dtype)
        mask = _field_mask(length & 255, dtype) << start
        return value & ~mask | field << start & mask

    return Operation(insert, (dtype,), (dtype, dtype, U32, U32), moves_bits(insert, 2))


@operation("bmsk", "clamp wrap")
def _mask(opcode: Opcode, _: int) -> Operation:
    def mask(start: Array, length: Array) -> Any:
        return _field_mask(_bit_count(opcode, length), U32) << _bit_count(opcode, start)

    return uniform(mask, U32, 2)


@operation("szext", "clamp wrap")
def _extend(opcode: Opcode, _: int) -> Operation:
    dtype = opcode.dtype

    def extend(value: Array, length: Array) -> Any:
        unused = (32 - _bit_count(opcode, length)).astype(dtype)
        return value << unused >> unused

    return Operation(extend, (dtype,), (dtype, U32), moves_bits(extend, 1))


@operation("fns")
def _find_nth_set(opcode: Opcode, _: int) -> Operation:
    """The position of the n-th set bit, counted from `base` in the direction of n's sign. All ones if there is none."""

    def find(mask: Array, base: Array, n: Array) -> Any:
        places = base[:, None] + np.sign(n)[:, None] * np.arange(32)
        is_set = (places >= 0) & (places < 32) & (mask[:, None] >> (places & 31) & 1 != 0)
        # An n of 0 stays at `base`, and so asks only about that bit.
        is_nth = is_set & (is_set.cumsum(1) == np.maximum(np.abs(n.astype(S64)), 1)[:, None])
        return np.where(is_nth, places, -1).max(1).astype(U32)

    return Operation(find, (U32,), (U32, U32, S32))


def _permute(a: Array, b: Array, selector: Array) -> Any:
    choices = selector[:, None] >> np.arange(0, 16, 4, dtype=U32)
    chosen = ((b.astype(U64) << 32 | a)[:, None] >> (choices & 7) * 8).astype(U8)
    return np.where(choices & 8, (chosen >> 7) * 255, chosen).view(U32).ravel()


@operation("prmt")
def _prmt(opcode: Opcode, _: int) -> Operation:
    return uniform(_permute, U32, 3, moves_bits(_permute, 2))


def _bit_length(value: Array) -> Any:
    for step in range(value.itemsize.bit_length() + 2):
        value = value | value >> (1 << step)
    return np.bitwise_count(value).astype(U32)


@operation("popc clz bfind", "shiftamt")
def _count(opcode: Opcode, _: int) -> Operation:
    width = 8 * opcode.dtype.itemsize

    def find(value: Array) -> Any:
        length = _bit_length(bits_of(np.where(value < 0, ~value, value)))
        return np.where(length == 0, length - 1, width - length) if "shiftamt" in opcode else length - 1

    functions: dict[str, Function] = {
        "popc": lambda value: np.bitwise_count(value).astype(U32),
        "clz": lambda value: width - _bit_length(value),
        "bfind": find,
    }
    return Operation(functions[opcode.name], (U32,), (opcode.dtype,))


@operation("brev")
def _reverse(opcode: Opcode, _: int) -> Operation:
    def reverse(value: Array) -> Any:
        return np.packbits(np.unpackbits(value.byteswap().view(U8)), bitorder="little").view(value.dtype)

    return uniform(reverse, opcode.dtype, 1, moves_bits(reverse))


COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMBINE: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def comparison(opcode: Opcode, test: Function, dtype: DType) -> Operation:
    """A `setp` or `set`, which may combine its test with a further predicate."""
    compare: Function = (lambda a, b: ~test(a, b)) if "opposite" in opcode else test
    name = opcode.choice(_COMBINE, "")
    result = Operation(compare, (PRED,), (dtype, dtype))
    if name:

        def shadow(values: Sequence[Array], shadows: Sequence[Array]) -> Any:
            flags = [compare(*values[:2]), values[2]]
            spoilt = [(shadows[0] | shadows[1]) != 0, shadows[2]]
            return (
                spoilt[0] | spoilt[1] if name == "xor" else {"and": _and_shadow, "or": _or_shadow}[name](flags, spoilt)
            )

        result = Operation(lambda a, b, c: _COMBINE[name](compare(a, b), c), (PRED,), (dtype, dtype, PRED), shadow)
    if opcode.name == "setp":
        return result
    true = {"f32": np.float32(1), "u32": np.uint32(2**32 - 1), "s32": np.int32(-1)}[opcode.types[0]]
    return Operation(lambda *values: result.function(*values) * true, (U32,), result.sources)


@operation("setp set", " ".join([*COMPARISONS, *_UNSIGNED_COMPARISONS, *_COMBINE]))
def _compare(opcode: Opcode, _: int) -> Operation:
    name = opcode.choice((*COMPARISONS, *_UNSIGNED_COMPARISONS))
    return comparison(opcode, COMPARISONS[_UNSIGNED_COMPARISONS.get(name, name)], opcode.dtype)
