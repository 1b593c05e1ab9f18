"""Slices, indices, updates and shifts, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, compute, kernel_of, sample
from support.remarks import applied

import minitri
from minitri import settings
from minitri.errors import CompilationError

INDICES = [
    "2", "-1, 3", ":, 5", "1:3", ":, :16", ":, 16:", ":, 3:-4", "::2, 1::2", "::-1", ":, -2:3:-3", "..., ::5",
    "None, 1:, None, 7", "-99:99, 4:5", "i", ":, -i", "i, i", "i - 4, 8:", "1:, ..., i",
]  # fmt: skip
each_index = pytest.mark.parametrize("index", INDICES)
each_shape = pytest.mark.parametrize("shape", [(8, 32), (6, 40)])
I = np.int32(3)  # noqa: E741


def numpy_index(text):
    return eval(f"np.s_[{text}]", {"np": np, "i": 3})


def numbered(shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


@each_shape
@each_index
def test_taking_part_of_data_and_of_a_formula(shape, index):
    x = numbered(shape)
    text = f"y = tl.arange(0, {shape[0]})[:, None] * {shape[1]} + tl.arange(0, {shape[1]})\nx[{index}], y[{index}]"
    assert_same(compute(text, x=x, i=I), [x[numpy_index(index)]] * 2)


@each_shape
@each_index
def test_replacing_part_of_a_block_leaves_its_other_names_alone(shape, index):
    x = numbered(shape)
    filled, added = x.copy(), x.copy()
    filled[numpy_index(index)] = -1
    added[numpy_index(index)] *= 2
    text = f"y = z = x\ny[{index}] = -1\nz[{index}] += x[{index}]\nx, y, z"
    assert_same(compute(text, x=x, i=I), [x, filled, added])


def test_an_update_broadcasts_casts_and_goes_round_a_loop():
    text = """
        for row in range(1, i + 1):
            if row != 2:
                x[row], x[0, :3] = x[row - 1] + 1, v
        x[4:][:, 1:4] = v
        x
    """.rstrip()
    x, v = sample((6, 5)), np.int8([7, 8, 9])
    found = compute(text, x=x, v=v, i=I)
    for row in (1, 3):
        x[row], x[0, :3] = x[row - 1] + 1, v
    x[4:, 1:4] = v
    assert_same(found, x)


@pytest.mark.parametrize("statement", ["x[{0}] += 1", "x[{0}][:] = x[3] + 1", "x[:][{0}][:] += 1"])
def test_an_update_evaluates_its_index_once(statement):
    x = numbered((6, 5))
    found = compute(statement.format("tl.atomic_add(i_ptr, 1)") + "\nx, tl.load(i_ptr)", x=x, i=I)
    x[3] += 1
    assert_same(found, [x, I + 1])


def test_slicing_a_formula_again_and_again_does_not_multiply_it():
    text = "x = tl.arange(0, 64)\nfor _ in tl.static_range(24):\n    x = x[1:] + x[:-1]\nx"
    x = numbered(64)
    for _ in range(24):
        x = x[1:] + x[:-1]
    assert_same(compute(text), x)


def test_a_long_formula_can_be_sliced_and_reshaped():
    text = "x = tl.arange(0, 12)\nfor step in tl.static_range(400):\n    x = x * 3 + step\nx[1:], x.reshape(3, 4)"
    x = numbered(12)
    for step in range(400):
        x = x * 3 + step
    assert_same(compute(text), [x[1:], x.reshape(3, 4)])


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, ml_dtypes.float8_e4m3fn, np.float16, np.float64])
def test_an_index_at_run_time_keeps_the_bits(dtype):
    x = np.array([[np.nan, -0.0, 1]] * 5 if np.dtype(dtype).kind not in "ib" else [[1, 0, 1]] * 5).astype(dtype)
    assert compute("x[i]", x=x, i=I).tobytes() == x[3].tobytes()


def test_a_pointer_can_be_picked():
    x = np.zeros(8, np.int32)
    kernel_of("p, i", "tl.store((p + tl.arange(0, 8))[i], 1)\ntl.store((p + tl.arange(0, 7))[-1], 2)")[(1,)](x, 2)
    assert x.tolist() == [0, 0, 1, 0, 0, 0, 2, 0]


@pytest.mark.simulator
def test_an_index_out_of_range_is_caught_under_debug():
    kernel = kernel_of("p, i", "tl.store(p, tl.arange(0, 6)[i])")
    with pytest.raises(Exception, match="out of range for axis 0"):
        kernel[(1,)](np.zeros(1, np.int32), 6, debug=True)
        minitri.synchronize()


@each_shape
@pytest.mark.parametrize("amount", [0, 1, -1, 16, -19, 45, -100])
def test_shifting_and_rolling(shape, amount):
    x = numbered(shape)
    rolled = np.roll(x, amount, 1)
    sources = np.arange(shape[1]) - amount
    shifted = np.where((sources >= 0) & (sources < shape[1]), rolled, np.int32(-5))
    text = f"tl.roll(x, {amount}), x.roll(n, 1), tl.shift(x, {amount}, fill=-5), x.T.shift(n, 0, -5).T"
    assert_same(compute(text, x=x, n=np.int32(amount)), [rolled, rolled, shifted, shifted])


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("at[1:4]", [1, 2, 3]),
        ("at[i] + tl.zeros((3,), tl.int32)", [35] * 3),
        ("tl.roll(at, i)[:3]", [5, 6, 7]),
        ("tl.shift(at, -i)[:3]", [35, 36, 37]),
    ],
)
def test_an_exact_offset_stays_exact_when_it_is_moved(text, sources):
    body = f"""
        at = tl.load(pages + tl.arange(0, 40)) * pitch
        tl.store(out + tl.arange(0, 3), (p + ({text})).to(tl.int64) - p.to(tl.int64))
    """
    pages, out = numbered(40) + 2**20, np.zeros(3, np.int64)
    kernel = kernel_of("p, pages, out, pitch, i", body)
    kernel[(1,)](np.zeros(1, np.int8), pages, out, 4096, 35, disable="int32-offsets")
    assert_same(out, np.int64(pages[sources]) * 4096)


def test_a_constant_takes_new_axes():
    assert_same(compute("tl.cdiv(9, 4)[None, None]"), np.int32([[3]]))


def test_squeezing():
    x = numbered((3, 1, 4))
    assert_same(compute("x.squeeze(-2), tl.unsqueeze(x, 3)", x=x), [x[:, 0], x[..., None]])


@pytest.mark.parametrize(
    ("index", "cost"),
    [
        (":, 64:", "costs nothing"),
        ("32:", "costs nothing"),
        (":, ::2", "costs nothing"),
        (":, 4:8", "takes shuffles"),
        ("5", "through shared memory"),
        (":, 1:", "through shared memory"),
    ],
)
def test_a_remark_says_what_a_slice_cost(index, cost):
    body = f"""
        x = tl.load(p + tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128))[{index}]
        tl.store(q + tl.arange(0, x.numel).reshape(x.shape), x)
    """
    x = numbered((64, 128))
    out = np.zeros_like(x[numpy_index(index)], order="C")
    compiled = kernel_of("p, q", body)[(1,)](x, out)
    assert_same(out, x[numpy_index(index)])
    (remark,) = (each for each in compiled.remarks if "the slice" in each.message)
    assert cost in remark.message
    assert ("shfl" in compiled.asm["ptx"], "st.shared" in compiled.asm["ptx"]) == ("shuffles" in cost, "shared" in cost)


def test_a_few_elements_of_a_large_block_take_few_registers():
    body = "tl.store(q + tl.arange(0, 4), tl.load(p + tl.arange(0, 16384))[8996:9000])"
    x, out = numbered(16384), np.zeros(4, np.int32)
    compiled = kernel_of("p, q", body)[(1,)](x, out, num_warps=8)
    assert_same(out, x[8996:9000])
    assert compiled.metadata.shared <= 128


@pytest.mark.simulator
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("tokens", "columns"), [(64, ":64"), (64, "64:"), (40, "64:"), (136, ":64")])
def test_a_dot_reads_a_slice_of_a_staged_tile_where_it_lies(arch, tokens, columns):
    body = f"""
        rows, acc = tl.arange(0, 64)[:, None], tl.zeros((64, 64), tl.float32)
        queries = tl.load(q + rows * 128 + tl.arange(0, 128))
        for step in range(n):
            keys = tl.load(k + (step * {tokens} + tl.arange(0, {tokens}))[:, None] * 128 + tl.arange(0, 128))
            acc = tl.dot(tl.dot(queries, keys.T).to(tl.float16), keys[:, {columns}], acc)
        tl.store(out + rows * 64 + tl.arange(0, 64), acc)
    """
    q, k = sample((64, 128), np.float16, -1, 2), sample((4 * tokens, 128), np.float16, -1, 2, seed=1)
    out = np.zeros((64, 64), np.float32)
    compiled = kernel_of("q, k, out, n", body)[(1,)](q, k, out, 4, arch=arch)
    assert_same(out, np.float32(q) @ k.T @ k[numpy_index(f":, {columns}")])
    assert "the slice costs nothing" in applied(compiled, "dots")
    loop = compiled.asm["ttgir"].rpartition(" = for ")[2].partition("yield")[0]
    assert "shared_load" not in loop and "shared_store" not in loop


@pytest.mark.simulator
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("depth", [":40", ":8", "32:", "32:52", "::2", "55:15:-1"])
def test_what_a_slice_leaves_out_does_not_enter_a_dot(arch, depth):
    a, b = np.full((2, 64, 56), np.inf, np.float16)
    taken = numpy_index(f":, {depth}")
    a[taken], b[taken] = (sample(a[taken].shape, np.float16, -3, 3, seed) for seed in (0, 1))
    with settings.override(arch=arch):
        found = compute(f"tl.dot(a[:, {depth}], b.T[{depth}])", a=a, b=b)
    assert_same(found, np.float32(a[taken] @ b[taken].T))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x[6]", "index 6 is out of range for axis 0"),
        ("x[:, -41]", "out of range for axis 1"),
        ("x[0, 0, 0]", "too many indices"),
        ("x[3:3]", "cannot be empty"),
        ("x[::0]", "cannot be zero"),
        ("x[i : i + 2]", "must be a constexpr integer"),
        ("x[..., ...]", "only one"),
        ("x[1.5]", "not by the constant 1.5"),
        ("x[x > 0]", "tl.gather"),
        ("x[[0, 1]]", "cannot be indexed by a list"),
        ("x[[i + row for row in range(2)]] = 0\nx", "cannot be indexed by a list"),
        ("x[0] = x\nx", "cannot broadcast"),
        ("y = (1, 2)\ny[0] = 3\nx", "only part of a tensor"),
        ("tl.squeeze(x, 0)", "does not have the extent 1"),
        ("tl.shift(x, x)", "the amount of a shift"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(text, x=numbered((6, 40)), i=I)
