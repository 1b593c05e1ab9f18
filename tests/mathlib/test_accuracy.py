"""Each function's error against mpmath is within the bound that docs/math.md gives."""

import numpy as np
import pytest

from scripts.measure_math import CASES, PAGE, measure


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name} {case.note}".strip())
def test_error_is_within_its_bound(case, dtype):
    is_slow_in_mpmath = case.name in ("y0", "y1", "erfinv", "erfcinv", "normcdfinv")
    error, arguments = measure(case, dtype, 128 if is_slow_in_mpmath else 512)
    assert error <= case.bounds[dtype is np.float64], arguments


def test_the_page_gives_these_bounds():
    table = PAGE.read_text().partition("<!-- measured -->")[2].partition("<!-- end -->")[0]
    rows = [line.split(" | ") for line in table.splitlines()]
    documented = [(row[0], float(row[3]), float(row[5].strip(" |"))) for row in rows if row[0].startswith("| `")]
    assert documented == [(f"| `{case.name}`", *case.bounds) for case in CASES]
