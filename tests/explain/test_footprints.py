"""What each program touches, as worked out from the IR, is what it touches when it runs."""

import numpy as np
import pytest
from support.explained import FLOAT

import minitri
import minitri.language as tl
from minitri.explain.pictures import draw_all
from minitri.explain.pictures.programs import boxes_of


def faults(explanation):
    return [finding.message for finding in explanation.findings if finding.section == "fault"]


def caption(explanation):
    return next(picture.caption for picture in draw_all(explanation) if picture.kind == "programs")


# Each of these adds 2 ** program to the elements that it touches, so the array tells afterwards who was there.


@minitri.jit
def tiles(out_ptr, table_ptr, down, across):
    rows = tl.program_id(0) * 6 + tl.arange(0, 6)[:, None]
    columns = tl.arange(0, 24)[None, :]
    tl.atomic_or(out_ptr + rows * down + columns * across, 1 << tl.program_id(0), (rows < 20) & (columns <= rows))


@minitri.jit
def loops(out_ptr, table_ptr, down, across):
    program = tl.program_id(0)
    at = out_ptr + tl.arange(0, 4) * across
    for row in range(19 - program, 3, -5):
        if row % 3 != 0:
            tl.atomic_or(at + row * down, 1 << program)
        at += across
    left = program
    while left > 0:
        tl.atomic_or(out_ptr + left * down + 20 * across, 1 << program)
        left //= 2


@minitri.jit
def looked_up(out_ptr, table_ptr, down, across):
    program = tl.program_id(0)
    at = tl.arange(0, 4)
    rows = tl.load(table_ptr + program * 3 + at, at < 3, other=0)
    hashed = ((rows * 1103515245 + program).to(tl.uint32) >> 7) % 24
    tl.atomic_or(out_ptr + (tl.max(rows) - rows) * down + hashed.to(tl.int32) * across, 1 << program)


VIEWS = {
    "rows": lambda: np.zeros((20, 24), np.int32),
    "columns": lambda: np.zeros((24, 20), np.int32).T,
    "gaps": lambda: np.zeros((40, 30), np.int32)[::-2, 3:27],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kernel", [tiles, loops, looked_up], ids=lambda kernel: kernel.__name__)
def test_it_agrees_with_a_launch(kernel, view):
    out = VIEWS[view]()
    arguments = out, np.arange(12, dtype=np.int32) * 7 % 20, *(stride // 4 for stride in out.strides)
    explanation = kernel.explain(*arguments, grid=(4,))
    kernel[(4,)](*arguments)
    assert out.any() and not faults(explanation) and not explanation.footprints.unknown
    for program in range(4):
        region = explanation.footprints.programs[program, 0, 0][0, True]
        np.testing.assert_array_equal(region.cells, out >> program & 1)
        assert region.bounds == [(axis.min(), axis.max() + 1) for axis in np.nonzero(out >> program & 1)]
        drawn = np.zeros_like(out)
        for x, y, width, height in boxes_of(region.cells):
            drawn[y : y + height, x : x + width] += 1
        np.testing.assert_array_equal(drawn, region.cells)


@minitri.jit
def fill(x_ptr, n, MASKED: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(x_ptr + at, 1.0, at < n if MASKED else None)


def test_a_large_grid_is_sampled_and_its_last_program_is_checked():
    x = np.empty(1_000_001, np.float32)
    careful, careless = (fill.explain(x, x.size, masked, grid=(977,)) for masked in (True, False))
    assert not faults(careful) and "Only 128 of the programs" in caption(careful)
    assert faults(careless) == [
        "program (976, 0, 0) writes `x_ptr` out of bounds, at offset 1000001. The array has 1000001 elements"
    ]
    assert "Faults" in str(careless) and "Faults" not in str(careful)


def test_with_no_grid_or_no_array_nothing_is_guessed():
    assert fill.explain(FLOAT, 5, True).footprints is None
    assert fill.explain(np.float32, 5, True, grid=(1,)).footprints is None


@minitri.jit
def chase(next_ptr, x_ptr):
    at = tl.atomic_add(next_ptr, 1)
    tl.store(x_ptr + at, 1.0)
    if tl.load(x_ptr) > 0:
        tl.store(x_ptr - 1, 1.0)


def test_what_depends_on_data_that_changes_is_left_out():
    explanation = chase.explain(np.full(1, 1 << 20, np.int32), FLOAT, grid=(2,))
    lines = [op.location.line for op in explanation["front end"].kernel.body.find("store")]
    assert not faults(explanation) and caption(explanation).endswith(f"left out: lines {lines[0]}, {lines[1]}.")


@minitri.jit
def forever(flag_ptr):
    while tl.load(flag_ptr) == 0:
        pass


def test_a_program_that_never_ends_is_cut_short():
    assert "only its start is shown" in caption(forever.explain(np.zeros(1, np.int32), grid=(2,)))
