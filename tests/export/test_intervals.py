"""C's evaluation of guards against the launcher's own, and of formulas against Python."""

import ctypes

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minitri.export.exporting import fixed_part
from minitri.export.formulas import Formulas
from minitri.export.signature import Slot
from minitri.export.steps import Steps
from minitri.ir.expressions import OPERATORS, evaluate
from minitri.lang.semantics import dtypes
from tests.export.toolchain import compile_c

SLOTS = Slot("a", dtypes.int64), Slot("b", dtypes.int64), Slot("c", dtypes.uint64)
GRID = 7, 1, 65535
LARGEST = 2**63 - 1
PROGRAM = """
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
{intervals}
int run(int64_t (*rows)[4], int count, const int64_t *numbers, const int64_t *grid, int64_t *result) {{
    minitri_step steps[999];
    minitri_interval values[999];
    minitri_argument arguments[3] = {{{{NULL, numbers[0], 0}}, {{NULL, numbers[1], 0}}, {{NULL, numbers[2], 0}}}};
    for (int at = 0; at < count; at++)
        steps[at] = (minitri_step){{(minitri_operation)rows[at][0], rows[at][1], rows[at][2], rows[at][3]}};
    minitri_evaluate(steps, count, arguments, grid, values);
    result[0] = values[count - 1].low;
    result[1] = values[count - 1].high;
    return values[count - 1].known + minitri_is_number(values[count - 1]);
}}
"""


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    """Gives an expression's interval, or None if it is unknown."""
    source = tmp_path_factory.mktemp("intervals") / "intervals.c"
    source.write_text(PROGRAM.format(intervals=fixed_part("intervals")))
    compile_c("-O2", "-Wno-missing-prototypes", "-shared", "-fPIC", source, "-o", source.with_suffix(".so"))
    library = ctypes.CDLL(str(source.with_suffix(".so")))
    operations = fixed_part("intervals").partition("enum {")[2].partition("}")[0].replace(",", " ").split()

    def words(numbers):
        return (ctypes.c_int64 * len(numbers))(*numbers)

    def interval(expression, arguments):
        steps = Steps(SLOTS, range(3))
        count = steps.add(expression) + 1
        fields = [field for row in steps.rows for field in row.strip("{}").split(", ")]
        rows = words([operations.index(field) if field in operations else int(field) for field in fields])
        result = words([0, 0])
        return tuple(result) if library.run(rows, count, words(arguments), words(GRID), result) else None

    return interval


def expressions(numbers):
    leaves = numbers | st.tuples(st.sampled_from(["parameter", "grid"]), st.integers(0, 2))
    types = st.sampled_from([(-128, 127), (0, 255), (-(2**31), 2**31 - 1), (0, 2**32 - 1), (0, 2**64 - 1)])

    def grow(inner):
        wrapped = st.tuples(types, inner).map(lambda pair: ("fits", *pair[0], pair[1]))
        return st.tuples(st.sampled_from(sorted(OPERATORS)), inner, inner) | wrapped

    return st.recursive(leaves | st.tuples(st.just("between"), leaves, leaves), grow, max_leaves=6)


def parts(expression):
    yield expression
    if not isinstance(expression, int) and expression[0] not in ("parameter", "grid"):
        for operand in expression[3 if expression[0] == "fits" else 1 :]:
            yield from parts(operand)


SMALL = st.integers(-300, 300)
EDGES = st.sampled_from([sign * 2**bits + by for bits in (31, 32, 62) for sign in (1, -1) for by in (-1, 0, 1)])
INT64 = SMALL | EDGES | st.sampled_from([LARGEST, -LARGEST, -LARGEST - 1, -1])


@example(("between", ("fits", -128, 127, 2**64), -LARGEST), (0, 0, 0))
@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(expressions(INT64 | st.just(2**64)), st.tuples(INT64, INT64, INT64.map(lambda x: x % 2**64)))
def test_c_bounds_an_expression_as_python_does_unless_it_overflows(in_c, expression, arguments):
    for part in parts(expression):
        low, high = evaluate(part, arguments, GRID)
        found = in_c(part, arguments)
        if all(abs(bound) <= LARGEST for each in parts(part) for bound in evaluate(each, arguments, GRID)):
            assert found == (low, high)
        else:
            assert found in (None, (low, high))


@pytest.mark.parametrize(
    "formula",
    [
        "cdiv(a, B) * triton.cdiv(b, 3)", "a // b + a % b - -a // B", "min(a, b) - max(a, -B)", "a < b <= B",
        "a == b or not a >= 2", "a != 1 and b > a", "(a or 7) + (a and b // a)", "a == 0 or b % a",
    ],
)  # fmt: skip
def test_a_formula_means_what_it_does_in_python(in_c, formula):
    expression = Formulas(SLOTS, {"B": 4}).read(formula)
    for a in range(-9, 10):
        for b in (-5, -1, 1, 3, 4):
            names = {"a": a, "b": b, "B": 4, "cdiv": lambda x, y: -(-x // y)}
            assert in_c(expression, (a, b, 0)) == (eval(formula.replace("triton.", ""), names),) * 2
