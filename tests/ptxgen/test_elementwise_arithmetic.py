"""Every operator on every type, against NumPy."""

import operator

import numpy as np
import pytest
from ptxgen.straight_line import FLOATS, INTEGERS, NUMPY, Elements, Program, assert_same, nearest, samples

from minitri.ir import types as ir

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def on_integers(name, dtype, left, right):
    """The answer in Python's unbounded integers, wrapped."""
    function = {
        "div": truncated, "rem": lambda a, b: a - truncated(a, b) * b, "mulhi": lambda a, b: a * b >> dtype.bits,
        "and": operator.and_, "or": operator.or_, "shl": operator.lshift, "shr": operator.rshift,
        "min": min, "max": max,
    }.get(name) or getattr(operator, name)  # fmt: skip
    return np.array([dtype.wrap(function(a, b)) for a, b in zip(left.tolist(), right.tolist())], NUMPY[dtype])


def defined(name, dtype, right):
    """A right operand for which the operation has a meaning."""
    if name in ("shl", "shr"):
        return right % right.dtype.type(dtype.bits)
    return np.where(right == 0, right.dtype.type(3), right) if name in ("div", "rem") else right


INTEGER_OPERATORS = ("add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "mulhi", "min", "max")


class Expectations(list):
    def expect(self, program, elements, expected, context):
        self.append((program.store(elements), expected, context))
        if elements.dtype in INTEGERS and elements.dtype.bits < 32:  # the register's upper bits must be right too
            self.expect(program, program.apply("cast", elements, to=ir.I32), expected.astype(np.int32), context)

    def check(self, program):
        program.run()
        for actual, expected, context in self:
            assert_same(actual, expected, context)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators(dtype):
    program, expectations = Program(4096), Expectations()
    a, b = samples(dtype, 4096, 1), samples(dtype, 4096, 2)
    x = program.load(a)
    for name in INTEGER_OPERATORS:
        right = defined(name, dtype, b)
        expectations.expect(
            program, program.apply(name, x, program.load(right)), on_integers(name, dtype, a, right), name
        )
    for name in COMPARISONS:
        expectations.expect(program, program.apply(name, x, program.load(b)), getattr(operator, name)(a, b), name)
    expectations.expect(program, program.apply("abs", x), np.abs(a), "abs")
    expectations.check(program)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_with_constants(dtype):
    program, expectations = Program(256, width=2), Expectations()
    a = samples(dtype, 256)
    x = program.load(a)
    values = {0, 1, 2, 3, 4, 7, 10, 15, 641, 3 << 40, -1, -2, -7, -16, *dtype.limits, 2 ** (dtype.bits - 1) + 1}
    for name in INTEGER_OPERATORS:
        for value in np.unique(defined(name, dtype, np.array([dtype.wrap(each) for each in values], a.dtype))):
            known, array = program.constant(dtype, int(value)), np.full_like(a, value)
            expectations.expect(
                program, program.apply(name, x, known), on_integers(name, dtype, a, array), (name, value)
            )
        other, right = np.full_like(a, dtype.wrap(-100)), defined(name, dtype, a)
        left = program.constant(dtype, -100)
        expectations.expect(program, program.apply(name, left, program.load(right)),
                            on_integers(name, dtype, other, right), name)  # fmt: skip
        expectations.expect(program, program.apply(name, left, known), on_integers(name, dtype, other, array), name)
    expectations.check(program)


@pytest.mark.parametrize("dtype", [ir.I64, ir.U64], ids=str)
@pytest.mark.parametrize("names", [("div", "rem"), ("rem", "div")])
@pytest.mark.parametrize("mask", [2**31 - 1, 2**63 - 1])
def test_a_wide_quotient_and_its_remainder_share_one_branch(dtype, names, mask):
    program, expectations = Program(256), Expectations()
    a, b = samples(dtype, 256, 1) & mask, defined("div", dtype, samples(dtype, 256, 2) & mask)
    x, y = program.load(a), program.load(b)
    for name in names:
        expectations.expect(program, program.apply(name, x, y), on_integers(name, dtype, a, b), name)
    expectations.check(program)
    assert program.opcodes().count("setp.ne.u32") == 1


def test_division_by_a_constant_is_a_multiplication():
    for dtype in (ir.I32, ir.U32, ir.I64, ir.U64):
        program = Program(4)
        program.store(program.apply("rem", program.load(np.zeros(4, NUMPY[dtype])), program.constant(dtype, 7)))
        assert not [opcode for opcode in program.opcodes() if opcode.startswith(("div", "rem"))]


@pytest.mark.parametrize("seed", range(12))
def test_chains_of_masks_shifts_and_casts(seed):
    """These are the operations that are noted as bit fields rather than carried out."""
    random = np.random.default_rng(seed)
    program, expectations = Program(64, ("sm_80", "sm_90a")[seed % 2], (1, 2, 4)[seed % 3]), Expectations()
    types = [ir.I8, ir.U8, ir.I8, ir.U8, ir.I16, ir.U16, ir.I32, ir.U32, ir.I64]
    for _ in range(25):
        array = samples(types[random.integers(len(types))], 64, seed)
        value = program.load(array)
        for name in random.choice(["and", "shr", "shr", "shl", "add", "cast", "cast"], 5):
            if name == "cast":
                target = types[random.integers(len(types))]
                value, array = program.apply("cast", value, to=target), array.astype(NUMPY[target])
            else:
                number = int(random.choice([1, 3, 15, 63, 127]) if name == "and" else random.integers(8))
                array = on_integers(name, value.dtype, array, np.full(64, number))
                value = program.apply(str(name), value, program.constant(value.dtype, number))
            expectations.expect(program, value, array, name)
            for half in (ir.F16, ir.BF16):
                expectations.expect(program, program.apply("cast", value, to=half), nearest(array, half), (name, half))
    expectations.check(program)


def test_operators_on_bools():
    program, expectations = Program(64), Expectations()
    a, b, c = (samples(ir.BOOL, 64, seed) for seed in range(3))
    x = program.load(a)
    functions = {"add": np.not_equal, "sub": np.not_equal, "xor": np.not_equal, "mul": np.logical_and,
                 "and": np.logical_and, "min": np.logical_and, "or": np.logical_or, "max": np.logical_or}  # fmt: skip
    for y, right in [
        (program.load(b), b),
        *((program.constant(ir.BOOL, bit), np.full(64, bit)) for bit in (False, True)),
    ]:
        for name, function in (functions | {name: getattr(operator, name) for name in COMPARISONS}).items():
            expectations.expect(program, program.apply(name, x, y), function(a, right), name)
        expectations.expect(program, program.apply("select", y, x, program.load(c)), np.where(right, a, c), "select")
    expectations.check(program)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_operators(dtype, arch, width):
    program, expectations = Program(2048, arch, width), Expectations()
    arrays = [samples(dtype, 2048, seed) for seed in range(2)]
    (x, y), (a, b) = map(program.load, arrays), (array.astype(np.float64) for array in arrays)
    for name, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}.items():
        expected = nearest(function(a, b), ir.F16) if dtype.bits == 8 and name != "div" else function(a, b)
        expectations.expect(program, program.apply(name, x, y), nearest(expected, dtype), name)
    scaled = nearest(a * float(nearest(np.array([0.3]), dtype)[0]), ir.F16 if dtype.bits == 8 else dtype)
    expectations.expect(program, program.apply("mul", x, program.constant(dtype, 0.3)), nearest(scaled, dtype), "0.3")
    for name in COMPARISONS:
        expectations.expect(program, program.apply(name, x, y), getattr(operator, name)(a, b), name)
    expectations.expect(program, program.apply("abs", x), np.abs(arrays[0]), "abs")
    zero = np.where((a == 0) & (b == 0), 1.0, b)  # NumPy does not order the zeros
    z = program.load(zero.astype(NUMPY[dtype]))
    for name, keeps, function in [
        ("min", 0, np.fmin),
        ("max", 0, np.fmax),
        ("min", 1, np.minimum),
        ("max", 1, np.maximum),
    ]:
        expected = function(*(np.where(np.isnan(each), np.nan, each) for each in (a, zero)))
        expectations.expect(program, program.apply(name, x, z, propagate_nan=keeps), nearest(expected, dtype), name)
    expectations.check(program)


@pytest.mark.parametrize("dtype", [ir.F16, ir.BF16, ir.F32], ids=str)
def test_fma_rounds_once(dtype):
    program = Program(256, "sm_80")
    a = np.random.default_rng(0).uniform(1, 2, 256).astype(NUMPY[dtype])
    x, exact = program.load(a), a.astype(np.float64) ** 2
    error = program.store(program.apply("fma", x, x, program.load(nearest(-exact, dtype))))
    program.run()
    assert_same(error, nearest(exact - nearest(exact, dtype).astype(np.float64), dtype))


def test_bf16_in_software_has_the_bits_of_the_instructions():
    """The first sum is a tie in f32 and not in fact, which rounding twice would get wrong."""
    arrays = [samples(ir.BF16, 8192, seed) for seed in range(3)]
    for array, value in zip(arrays, (1.0625, 1.0625, 2.0**-60)):
        array[0] = value
    singles = samples(ir.F32, 8192)
    results = []
    for arch in ("sm_75", "sm_90a"):
        program = Program(8192, arch, fp_fusion=False)
        x, y, z = map(program.load, arrays)
        computed = [program.apply("fma", x, y, z), *(program.apply(name, x, y) for name in ("add", "sub", "mul"))]
        computed += [program.apply(name, x, y, propagate_nan=keeps) for name in ("min", "max") for keeps in (0, 1)]
        computed += [program.apply("cast", program.load(singles), to=ir.BF16, rounding=way) for way in (None, "rtz")]
        results.append([program.store(each) for each in computed])
        program.run()
    assert results[0][0][0] == 1.1328125
    in_software, by_instructions = (np.concatenate(each) for each in results)
    assert_same(in_software, by_instructions)
    assert set(in_software.view(np.uint16)[in_software != in_software]) == {0x7FFF}  # the NaN of the PTX manual


@pytest.mark.parametrize("dtype", [ir.F32, ir.F64], ids=str)
def test_float_remainder_has_the_sign_of_the_dividend(dtype):
    program = Program(8)
    a = np.array([7.5, -7.5, 7.5, 1, np.inf, 3, 0.25, 5], NUMPY[dtype])
    b = np.array([2, 2, -2, np.inf, 2, 0, 1, np.nan], NUMPY[dtype])
    result = program.store(program.apply("rem", program.load(a), program.load(b)))
    program.run()
    assert_same(result, np.fmod(a, b))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_select(dtype):
    program, expectations = Program(256), Expectations()
    a, b, mask = samples(dtype, 256, 1), samples(dtype, 256, 2), samples(ir.BOOL, 256)
    x, y, condition = program.load(a), program.load(b), program.load(mask)
    by_row = Elements(ir.BOOL, condition.registers[:1] * 4)
    expectations.expect(program, program.apply("select", condition, x, y), np.where(mask, a, b), "each")
    expectations.expect(program, program.apply("select", by_row, x, program.constant(dtype, 3)),
                        np.where(mask[::4].repeat(4), a, NUMPY[dtype](3)), "rows")  # fmt: skip
    expectations.check(program)


@pytest.mark.parametrize("dtype", NUMPY, ids=str)
@pytest.mark.parametrize("width", [1, 2, 8])
def test_what_is_loaded_and_stored_is_never_unpacked(dtype, width):
    program, array = Program(256, width=width), samples(dtype, 256)
    copy = program.store(program.load(array))
    program.run()
    assert_same(copy, array)
    assert program.opcodes() == []


def test_halves_are_computed_in_pairs():
    for fp_fusion, expected in ((True, ["mul.f16x2", "add.f16x2"]), (False, ["mul.rn.f16x2", "add.rn.f16x2"])):
        program = Program(2, width=2, fp_fusion=fp_fusion)
        x = program.load(np.zeros(2, np.float16))
        program.store(program.apply("add", program.apply("mul", x, x), x))
        assert program.opcodes() == expected
        assert "{" not in program.writer.text()


def test_both_halves_of_a_product_come_from_one_instruction():
    program = Program(1, width=1)
    x, factor = program.load(np.zeros(1, np.uint32)), program.constant(ir.U32, 0xD2511F53)
    program.store(program.apply("mulhi", factor, x))
    program.store(program.apply("mul", factor, x))
    assert program.opcodes() == ["mul.wide.u32"]
