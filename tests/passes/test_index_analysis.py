"""What the analyses say of random integer expressions holds of every element, program and iteration."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from minitri.analysis.affine import AffineAnalysis
from minitri.analysis.axis_info import AxisAnalysis, power_dividing
from minitri.analysis.def_use import DefUse
from minitri.analysis.ranges import RangeAnalysis
from minitri.ir import Builder, Kernel, Region, Type, Value, verify
from minitri.ir.expressions import evaluate
from minitri.ir.options import Options
from minitri.ir.types import BOOL, I8, I16, I32, I64, U8, U32

thorough = settings(max_examples=250, deadline=None, derandomize=True, database=None)
SHAPE, PROGRAMS = (4, 16), 3
NUMBERS = (0, 1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 24, 31, 32, 48, 64, 120, 248, -1, -4, -8, -16, -20, -64)
MEANINGS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "min": np.minimum, "max": np.maximum, "shl": np.left_shift, "shr": np.right_shift,
    "div": lambda a, b: (a - np.fmod(a, b)) // b, "rem": np.fmod,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
}  # fmt: skip


class Sample:
    """A kernel of random arithmetic inside a loop, and each value's elements in each run of the loop's body."""

    def __init__(self, random):
        self.random, self.builder = random, Builder()
        self.arguments = [random.choice(NUMBERS) for _ in range(3)]
        parameters, step = [Value(Type(I32)) for _ in self.arguments], random.choice((1, 4, 16, -8))
        start, stop = self.arguments[0], self.arguments[0] + 3 * step - random.choice((0, step // 2))
        runs = [
            (pid, iteration, index)
            for pid in range(PROGRAMS)
            for iteration, index in enumerate(range(start, stop, step))
        ]
        bounds = [parameters[0], *(self.builder.constant(number, Type(I32)) for number in (stop, step))]
        pid = self.builder.value("program_id", type=Type(I32), axis=0)
        with self.builder.region(Type(I32), Type(I32)) as body:
            self.values = dict(zip([pid, *body.arguments[::-1]], np.array(runs).T))
            self.values |= {each: np.full(len(runs), number) for each, number in zip(parameters, self.arguments)}
            self.runs, self.scalars = len(runs), list(self.values)
            self.blocks = [self.line(0), self.line(1), self.line(1)]
            for _ in range(8):
                self.grow()
            self.builder.finish()
        self.builder.op("for", bounds, [], [body])
        self.builder.finish()
        divisors = tuple(min(power_dividing(number), 16) for number in self.arguments)
        self.kernel = Kernel("sample", Region(parameters, self.builder.ops), Options(divisors=divisors))
        verify(self.kernel)

    def note(self, value, elements):
        self.values[value] = np.broadcast_to(elements, (self.runs, *value.type.shape))
        return value

    def spread(self, value):
        elements = self.values[value]
        return self.note(
            self.builder.broadcast(value, SHAPE), elements if value.type.shape else elements[:, None, None]
        )

    def line(self, axis):
        start, shape = self.random.choice((0, 0, 4, 16)), [(SHAPE[0], 1), (1, SHAPE[1])][axis]
        line = self.builder.value("arange", type=Type(I32, (SHAPE[axis],)), start=start)
        elements = np.arange(start, start + SHAPE[axis])
        return self.spread(self.note(self.builder.reshape(self.note(line, elements), shape), elements.reshape(shape)))

    def cast(self, value, dtype):
        low = dtype.limits[0] if dtype.bits < 64 else 0
        elements = self.values[value] if dtype.bits == 64 else (self.values[value] - low) % (1 << dtype.bits) + low
        return self.note(self.builder.cast(value, dtype), elements)

    def operand(self, dtype):
        kind = self.random.randrange(4)
        if kind < 2:
            constant = self.builder.constant(self.random.choice(NUMBERS), Type(dtype, SHAPE))
            return self.note(constant, constant.constant)
        chosen = self.random.choice(self.blocks) if kind == 2 else self.spread(self.random.choice(self.scalars))
        return self.cast(chosen, dtype)

    def apply(self, name, a, b):
        """None if the result is undefined, as the overflow of a wide signed type is on its way into an address."""
        dtype, (x, y) = a.type.dtype, (self.values[a], self.values[b])
        if name in ("div", "rem") and not y.all() or name in ("shl", "shr") and not ((y >= 0) & (y < 8)).all():
            return None
        if np.abs(x).max() * float(np.abs(y).max()) > 1 << 60:
            return None
        elements = MEANINGS[name](x, y).astype(np.int64)
        if dtype in (I32, I64) and np.abs(elements).max() >= 1 << 31:
            return None
        result, low = self.builder.value(name, a, b), dtype.limits[0]
        wraps = dtype not in (I32, I64) and result.type.element is not BOOL
        return self.note(result, (elements - low) % (1 << dtype.bits) + low if wraps else elements)

    def grow(self):
        random, a = self.random, self.random.choice(self.blocks[-3:])
        name, dtype = random.choice([*MEANINGS, "add", "add", "add", "sub", "mul", "rem", "cast", "turn"]), a.type.dtype
        if name == "cast":
            self.blocks.append(self.cast(a, random.choice((I8, U8, I16, U32, I32, I32, I64))))
        elif name == "turn":
            turned = self.builder.value("permute", a, type=Type(dtype, SHAPE[::-1]), order=(1, 0))
            elements = self.values[self.note(turned, self.values[a].swapaxes(1, 2))]
            self.blocks.append(self.note(self.builder.reshape(turned, SHAPE), elements.reshape(-1, *SHAPE)))
        elif result := self.apply(name, *[a, self.operand(dtype)][:: random.choice((1, 1, 1, -1))]):
            if result.type.element is BOOL:
                chosen = result, a, self.operand(dtype)
                result = self.note(self.builder.value("select", *chosen), np.where(*map(self.values.get, chosen)))
            self.blocks.append(result)

    def polynomial(self, polynomial):
        terms = (math.prod(map(self.values.get, atoms), start=factor) for atoms, factor in polynomial.terms.items())
        return sum(terms, np.zeros(self.runs, np.int64))

    def affine(self, form, shape):
        total = np.multiply.outer(self.polynomial(form.base), np.ones(shape, np.int64))
        for stride, index in zip(form.strides, np.indices(shape)):
            total = total + np.multiply.outer(self.polynomial(stride), index)
        return total


samples = st.randoms(use_true_random=True).map(Sample)


@thorough
@given(samples)
def test_steps_divisors_and_signs(sample):
    analysis = AxisAnalysis(sample.kernel)
    for value, elements in sample.values.items():
        facts, flat, index = analysis[value], elements.reshape(sample.runs, -1), np.arange(value.type.size)
        modulus, known = 1 << min(value.type.element.bits, 62), 0
        for position, step in enumerate(facts.steps):
            if step is not None:
                low, known = index[index >> position & 1 == 0], known | 1 << position
                assert not ((flat[:, low + (1 << position)] - flat[:, low] - step % modulus) % modulus).any(), value.op
        assert not (flat[:, index & known == 0] % min(facts.divisor, modulus)).any(), value.op
        assert not facts.nonnegative or flat.min() >= 0, value.op


@thorough
@given(samples)
def test_affine_forms_and_the_bounds_of_masks(sample):
    analysis = AffineAnalysis(DefUse(sample.kernel))
    for value, elements in sample.values.items():
        if value.type.element is BOOL:
            (form,) = analysis.below_zero(value)
            assert form is None or np.array_equal(sample.affine(form, SHAPE) < 0, elements), value.op
        elif form := analysis(value):
            np.testing.assert_array_equal(sample.affine(form, value.type.shape), elements, str(value.op))


@thorough
@given(samples)
def test_the_launcher_s_intervals_cover_every_element(sample):
    ranges = RangeAnalysis(DefUse(sample.kernel))
    for value, elements in sample.values.items():
        if (expression := ranges.expression(value)) is not None:
            low, high = evaluate(expression, sample.arguments, (PROGRAMS, 1, 1))
            assert low <= elements.min() and elements.max() <= high, value.op
            assert low == high or not ranges.is_fixed(value), value.op
