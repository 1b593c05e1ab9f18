"""Several programs side by side in one block."""

import numpy as np
import pytest
from fuzz.case import Array, Sharing, compare

import minitri
import minitri.language as tl
from minitri.schedule import policy

MANY = policy.FEW_PROGRAMS + 3


def refusals(compiled):
    return [remark.code for remark in compiled.remarks if remark.origin == "coarsen" and not remark.applied]


@minitri.jit
def scale_rows(x, scales, out, WIDTH: tl.constexpr):
    row = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    at = row * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at) * tl.load(scales + row))


@minitri.jit
def sum_rows(x, out, WIDTH: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH))))


@minitri.jit
def sum_down_columns(x, out, rows, columns, BLOCK: tl.constexpr):
    row = tl.arange(0, BLOCK)
    at = (tl.program_id(0) * rows + row) * columns + tl.program_id(1)
    tl.store(out + at, tl.cumsum(tl.load(x + at, row < rows, 0.0)), row < rows)


@pytest.mark.parametrize(("grid", "programs"), [((5, 3), None), ((MANY // 5, 5), 16)])
def test_light_programs_share_a_block_only_where_there_are_many(grid, programs):
    rows = grid[0] * grid[1]
    x = np.random.default_rng(0).normal(size=(rows, 32)).astype(np.float32)
    scales = np.arange(rows, dtype=np.float32)
    out = np.zeros_like(x)
    assert scale_rows[grid](x, scales, out, 32).schedule.programs == programs
    np.testing.assert_array_equal(out, x * scales[:, None])


@pytest.mark.parametrize(("width", "programs"), [(64, 16), (512, 1)])
def test_the_order_of_a_sum_does_not_depend_on_the_grid(width, programs):
    """So tiny programs share a block on every grid, and those that are only light on none."""
    x = np.random.default_rng(0).normal(size=(MANY, width)).astype(np.float32)
    few, many = np.zeros(3, np.float32), np.zeros(MANY, np.float32)
    assert sum_rows[(3,)](x, few, width).program.programs == programs
    assert sum_rows[(MANY,)](x, many, width).program.programs == programs
    np.testing.assert_allclose(many, x.sum(1, np.float64), atol=1e-4)
    assert few.tobytes() == many[:3].tobytes()


def test_programs_that_take_a_column_each_share_a_block_on_any_grid():
    x = np.random.default_rng(0).normal(size=(3, 100, 21)).astype(np.float32)
    alone, together = np.zeros_like(x), np.zeros_like(x)
    assert sum_down_columns[1, 21](x, alone, 100, 21, 128).schedule.programs == 8
    assert sum_down_columns[3, 21](x, together, 100, 21, 128).schedule.programs == 8
    np.testing.assert_allclose(together, x.astype(np.float64).cumsum(1), atol=1e-4)
    assert alone[0].tobytes() == together[0].tobytes()


@minitri.jit
def branching(x, lengths, out, count, programs):
    program = tl.program_id(0)
    if program >= programs:
        return
    at = program * 64 + tl.arange(0, 64)
    row = tl.load(x + at)
    if tl.load(lengths + program) > 0:
        row = row * 2 + tl.max(row)
        tl.atomic_add(count, 1)
    else:
        row = tl.flip(row, 0)
    tl.store(out + at, row)


@pytest.mark.parametrize("programs", [2, 8])
def test_programs_may_take_different_branches(programs):
    count = Array("int32", sharing=Sharing.CONTENDED)
    arrays = Array("int32"), Array("int32"), Array("int32"), count
    assert compare(branching, (13,), *arrays, 11, schedule={"programs": programs}).program.programs == programs


@minitri.jit
def count_programs(count):
    tl.atomic_add(count + tl.program_id(1), 1)


@pytest.mark.parametrize(("grid", "programs"), [((1, 7), 4), ((3, 7), 1)])
def test_programs_on_an_axis_that_the_kernel_does_not_read_all_run(grid, programs):
    count = np.zeros(8, np.int32)
    assert count_programs[grid](count, schedule={"programs": 4}).program.programs == programs
    assert count.tolist() == [grid[0]] * 7 + [0]


@minitri.jit
def draws_a_ticket(count, out):
    tl.store(out + tl.atomic_add(count, 1), tl.program_id(0) + 1)


@minitri.jit
def uneven(count, out):
    for _ in range(tl.program_id(0)):
        tl.atomic_add(count, 1)
    tl.store(out + tl.program_id(0), 1)


@pytest.mark.parametrize(("kernel", "why", "total"), [(draws_a_ticket, "listens", 5), (uneven, "uneven-work", 10)])
def test_programs_that_cannot_run_in_step_keep_their_blocks(kernel, why, total):
    count, out = np.zeros(1, np.int32), np.zeros(5, np.int32)
    compiled = kernel[(5,)](count, out, schedule={"programs": 4})
    assert why in refusals(compiled) and compiled.schedule.programs == 1
    assert count[0] == total and out.all()


@pytest.mark.parametrize("stage", ["ttgir", "ptx"])
def test_a_stage_that_was_saved_from_a_small_grid_runs_a_large_one(stage, tmp_path):
    x, scales = np.ones((8, 32), np.float32), np.arange(8, dtype=np.float32)
    out = np.zeros_like(x)
    path = tmp_path / f"kernel.{stage}"
    saved = scale_rows[1, 1](x, scales, out, 32).asm[stage]
    path.write_text(saved.replace(f"0, {policy.FEW_PROGRAMS})", "0, 2)"))  # so that a small grid counts as large
    compiled = minitri.compile(path)
    assert compiled[3, 1](x, scales, out) is not compiled
    assert out[:4, 0].tolist() == [0, 1, 2, 0]


@minitri.jit
def loads_by_asm(x, out):
    row = tl.program_id(0)
    if row > 0:
        at = (row - 1) * 32 + tl.arange(0, 32)
        tl.store(out + at, tl.inline_asm_elementwise("ld.global.nc.b32 $0, [$1];", "=r,l", [x + at], tl.int32, True, 1))


def test_asm_that_may_fault_is_run_only_by_the_programs_that_reach_it():
    x = np.arange(4 * 32, dtype=np.int32)
    out = np.zeros_like(x)
    assert "runs-unmasked" in refusals(loads_by_asm[(5,)](x, out, schedule={"programs": 4}))
    np.testing.assert_array_equal(out, x)


@minitri.jit
def hashed(x, out):
    line = tl.arange(0, 32)
    mixed = line
    for _ in tl.static_range(12):
        mixed = mixed * mixed + 1
    tl.store(out + tl.program_id(0) * 32 + line, tl.load(x + (mixed & 31)))


def test_an_index_may_be_hashed_beyond_any_guess_at_its_stride():
    compare(hashed, (3,), Array("int32"), Array("int32"), disable="few-programs")


@minitri.jit
def sum_over_time(x, out, head_stride, time_stride):
    at = tl.program_id(0) * 8 + tl.program_id(1) * head_stride + tl.arange(0, 128) * time_stride
    tl.store(out + tl.program_id(0) * 8 + tl.program_id(1), tl.sum(tl.load(x + at)))


def test_the_order_of_a_sum_does_not_depend_on_the_divisors_of_strides():
    x = np.random.default_rng(0).normal(size=(8, 128, 16, 8)).astype(np.float32)
    firsts = set()
    for batch in (3, 16):
        out = np.zeros((batch, 8), np.float32)
        sum_over_time[batch, 8](x[:, :, :batch].copy(), out, 128 * batch * 8, batch * 8)
        np.testing.assert_allclose(out.T, x[:, :, :batch, 0].astype(np.float64).sum(1), atol=1e-4)
        firsts.add(out[0].tobytes())
    assert len(firsts) == 1


@minitri.jit
def some_rows_each(x, out, rows, each, WIDTH: tl.constexpr):
    for turn in range(each):
        row = tl.program_id(0) * each + turn
        values = tl.load(x + row * WIDTH + tl.arange(0, WIDTH), row < rows, 0.0)
        tl.store(out + row, tl.sum(values), row < rows)


@minitri.jit
def one_head_each(x, out, rows, batch, WIDTH: tl.constexpr):
    for sample in range(batch):
        row = sample * tl.num_programs(0) + tl.program_id(0)
        tl.store(out + row, tl.sum(tl.load(x + row * WIDTH + tl.arange(0, WIDTH))))


@pytest.mark.parametrize("kernel", [some_rows_each, one_head_each])
@pytest.mark.parametrize("width", [32, 128, 512])
def test_the_order_of_a_sum_does_not_depend_on_whether_a_loop_has_one_row(kernel, width):
    x = np.random.default_rng(0).normal(size=(16 * 16, width)).astype(np.float32)
    firsts = set()
    for batch in (1, 2, 3, 16):
        out = np.zeros(16 * batch, np.float32)
        kernel[(16,)](x, out, len(out), batch, width)
        np.testing.assert_allclose(out, x[: len(out)].astype(np.float64).sum(1), atol=1e-4)
        firsts.add(out[:16].tobytes())
    assert len(firsts) == 1


@minitri.jit
def transposed_by_rows(x, out, rows, columns, WAVES: tl.constexpr, ALSO_FLAT: tl.constexpr):
    number = tl.program_id(0).to(tl.int64)
    across = tl.cdiv(columns, 64)
    row = number // across
    column = number % across * 64 + tl.arange(0, 64)
    value = tl.load(x + column * rows + row, mask=column < columns)
    for _ in tl.static_range(WAVES):
        value = tl.sin(value)
    tl.store(out + row * columns + column, value + (number * 0.0 if ALSO_FLAT else 0.0), mask=column < columns)


@pytest.mark.parametrize(("missing", "also_flat"), [(0, False), (1, False), (0, True)])
def test_a_flat_grid_is_coarsened_down_its_columns_if_its_last_row_is_whole(missing, also_flat):
    rows, columns = 2741, 144
    x = np.arange(columns * rows, dtype=np.float32).reshape(columns, rows)
    out = np.zeros((rows, columns), np.float32)
    compiled = transposed_by_rows[(3 * rows - missing,)](x, out, rows, columns, 0, also_flat)
    expected = x.T.copy()
    expected[-1, 128:] *= not missing
    np.testing.assert_array_equal(out, expected)
    is_by_columns = any("quotients" in each.message for each in compiled.remarks)
    assert is_by_columns == (not missing and not also_flat)


def test_programs_with_much_arithmetic_are_not_coarsened_for_their_sectors():
    compiled = transposed_by_rows.warmup(np.float32, np.float32, 2741, 144, 3, False, grid=(1,)).without("few-programs")
    assert not any("share sectors" in each.message for each in compiled.remarks)


@minitri.jit
def plus_what_is_shared(x, shared, out, HOW: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    if HOW == "quotient":
        result = tl.load(shared) / tl.load(shared + 1) + tl.load(x + at)
    else:
        result = tl.extra.libdevice.erfcinv(tl.load(x + at) * 0.3)
    tl.store(out + at, result)


@pytest.mark.parametrize("how", ["quotient", "branches"])
def test_whether_a_product_is_fused_does_not_depend_on_the_grid(how):
    x = np.random.default_rng(0).random((8200, 128), np.float32)
    shared = np.float32([1, 3])
    alone, among_many = np.zeros((2, *x.shape), np.float32)
    few = plus_what_is_shared[(4,)](x, shared, alone, how)
    many = plus_what_is_shared[(8200,)](x, shared, among_many, how)
    assert few.schedule == many.schedule
    np.testing.assert_array_equal(alone[:4], among_many[:4])
