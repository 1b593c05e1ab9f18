"""The debugger's results, against NumPy's and against the compiled kernel's on the simulator."""

import itertools

import numpy as np
import pytest
from fuzz.case import assert_right, defined
from fuzz.generate import ROUND, generate, kind_of
from lang.building import NUMPY_TYPES, assert_same, compute, kernel_of, sample
from lang.test_scaled_dot import operand, scales
from support.arrays import has

import minitri
import minitri.language as tl
from minitri import knobs
from minitri.language.extra import libdevice
from minitri.target import Feature
from minitri.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.simulator
FLOATS = "fp8e4nv", "fp8e5", "fp16", "bf16", "fp32", "fp64"
INTEGERS = "int1", "int8", "uint8", "int16", "uint32", "int32", "int64", "uint64"


def both_ways(text, **given):
    """The results of the debugger, and of the compiled kernel."""
    compiled = compute(text, **given)
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        return compute(text, **given), compiled


@np.errstate(invalid="ignore")
def assert_same_bits(text, **given):
    for position, (ours, theirs) in enumerate(zip(*both_ways(text, **given), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        is_number = ~np.isnan(theirs.astype(np.float64))
        assert np.isnan(ours[~is_number].astype(np.float64)).all()
        assert ours[is_number].tobytes() == theirs[is_number].tobytes(), f"result {position} differs"


def test_a_scaled_dot():
    (x, a), (y, b) = operand("e2m1", (16, 64), -1, 0), operand("e4m3", (64, 16), -2, 1)
    v, t = scales((16, 2), 2)
    for result in both_ways("tl.dot_scaled(a, None, 'e2m1', b, t, 'e4m3')", a=a, b=b, t=t):
        assert_same(result, np.float32(x @ (y * v.T)))


def any_bits(name, seed=0, count=128):
    """Half are random bits, with NaNs and extremes among them, and half are ordinary numbers."""
    generator = np.random.default_rng(seed)
    dtype = np.dtype(NUMPY_TYPES[name])
    if name == "int1":
        return generator.random(count) < 0.5
    values = generator.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    values[::2] = generator.uniform(0 if name[0] == "u" else -9, 9, count // 2).astype(dtype)
    return values


# Kernels of the kind "launches" ask for their threads' numbers, and those of "barriers" may wait inside inline PTX.
@pytest.mark.parametrize("seed", [x for x in range(2 * len(ROUND)) if kind_of(x).name not in ("launches", "barriers")])
def test_a_generated_kernel_agrees_with_numpy(interpreting, seed):
    case, memories = generate(seed)
    arrays = case.inputs(memories)
    with defined(case.source) as kernel:
        launched = kernel[case.grid](*(arrays.get(x, x) for x in case.arguments.values()), **case.options)
    assert repr(launched) == "<interpreted kernel kernel>"
    for array, name in case.arrays.items():
        if array.sharing < array.sharing.UNDETERMINED:
            assert_right(name, arrays[array], memories[array])


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_casts_have_the_compilers_bits(name):
    casts = [f"x.to(tl.dtype({target!r}))" for target in FLOATS + INTEGERS]
    if name == "fp32":
        casts += [f"x.to(tl.dtype({target!r}), fp_downcast_rounding='rtz')" for target in FLOATS[:4]]
    assert_same_bits(f"({', '.join(casts)})", x=any_bits(name))


@pytest.mark.parametrize("name", FLOATS + INTEGERS[1:])
def test_arithmetic_has_the_compilers_bits(name):
    shared = "x + y, x - y, x * y, -x, tl.abs(x), tl.minimum(x, y), x < y, x != y, tl.where(x > y, x, y)"
    if name in FLOATS:
        own = "x / y, x % y, tl.fma(x, y, x), tl.maximum(x, y, tl.PropagateNan.ALL)"
    else:
        own = "x // (y | 1), x % (y | 1), x << y, x >> y, x ^ ~y"
    assert_same_bits(f"({shared}, {own})", x=any_bits(name), y=any_bits(name, seed=1))


@pytest.mark.parametrize("name", ["fp32", "fp64"])
def test_libdevice_has_the_compilers_bits(name):
    calls = "tl.exp(x), tl.log2(x), tl.sigmoid(x), lib.tanh(x), lib.erf(x), lib.pow(x, y), lib.atan2(x, y), lib.rint(x)"
    assert_same_bits(f"({calls})", x=any_bits(name), y=any_bits(name, seed=1), lib=libdevice)


def test_random_numbers_have_the_compilers_bits():
    assert_same_bits("(tl.randint(7, x), tl.rand(7, x), tl.randn(7, x))", x=any_bits("int32"))


def test_blocks_of_any_size_and_their_slices(interpreting):
    x = sample((5, 12))
    text = "x[:, 0] = 7\n(x[1:, ::-3], x[i], tl.sum(x, 0), tl.cumsum(x, 1, True), tl.sort(x), tl.cat(x, x[:2]), x.T)"
    results = compute(text, x=x, i=np.int32(-2))
    x[:, 0] = 7
    backwards = x[:, ::-1].cumsum(1)[:, ::-1]
    assert_same(results, [x[1:, ::-3], x[-2], x.sum(0), backwards, np.sort(x), np.concatenate([x, x[:2]]), x.T])


@pytest.mark.parametrize("depth", [4, 5, 16])
def test_a_dot_drops_the_bits_that_tensor_cores_do(depth):
    a = np.random.default_rng(0).uniform(1, 2, (16, depth)).astype(np.float32)
    ours, theirs = both_ways(
        "(tl.dot(a, b), tl.dot(a, b, input_precision='ieee'))", a=a, b=np.eye(depth, 16, dtype="f")
    )
    assert_same(ours, theirs)
    assert (ours[0] == ours[1]).all() == (depth == 4 or not has(Feature.TF32))


@minitri.jit
def collatz_steps(n):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


def test_a_function_of_elements_may_loop(interpreting):
    result = compute("tl.map_elementwise(f, x)", x=np.int32([1, 6, 27]), f=collatz_steps)
    assert result.tolist() == [0, 8, 111]


def test_inline_ptx_computes_packs_and_reaches_memory(interpreting):
    body = """
        at = tl.arange(0, 8)
        x = tl.inline_asm_elementwise("ld.global.u8 $0, [$1];", "=r,l", [p + at], tl.int32, False, 1)
        swapped = tl.inline_asm_elementwise("prmt.b32 $0, $1, 0, 0x123;", "=r,r", [x.to(tl.uint8)], tl.uint8, True, 4)
        own = tl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", [], tl.int32, True, 1)
        tl.inline_asm_elementwise("st.global.u8 [$1], $2;", "=r,l,r", [out + own * 8 + at, swapped + own], tl.int32, False, 1)
    """  # noqa: E501
    x = sample(8, np.uint8, 0, 99)
    out = np.zeros((2, 8), np.uint8)
    kernel_of("p, out", body)[(2,)](x, out)
    assert_same(out, x.reshape(2, 4)[:, ::-1].ravel() + np.uint8([[0], [1]]))


def test_a_float_argument_keeps_its_digits(interpreting):
    out = np.zeros(1)
    kernel_of("out, a", "tl.store(out, 1 - a)")[(1,)](out, 0.1)
    assert out[0] == 1 - 0.1


def test_offsets_into_a_large_array_are_exact(interpreting):
    huge = np.zeros(9 << 28, np.int8)  # its pages cost nothing until they are touched
    huge[(1 << 31) + 8] = 5
    out = np.zeros(2, np.int64)
    body = "at = n * 2\ntl.store(out, tl.load(p + at))\ntl.store(out + 1, at)"
    kernel_of("p, out, n", body)[(1,)](huge, out, (1 << 30) + 4)
    assert out.tolist() == [5, 8 - (1 << 31)]


@pytest.mark.parametrize("wait", ["while tl.load(turn) < goal:\n    tries += step", "tl.atomic_poll(turn, goal)"])
def test_a_program_may_wait_for_a_later_one(interpreting, wait):
    body = f"goal = 2 - tl.program_id(0)\ntries = 0\n{wait}\ntl.store(turn + 1 + tl.atomic_add(turn, 1), goal + 10)"
    for step in 0, 1:
        turn = np.zeros(4, np.int32)
        kernel_of("turn, step", body)[(3,)](turn, step)
        assert turn.tolist() == [3, 10, 11, 12]


def test_programs_run_in_the_order_of_the_grid(interpreting):
    out = np.zeros(13, np.int32)
    body = (
        "tl.store(out + 1 + tl.atomic_add(out, 1), tl.program_id(0) + 10 * tl.program_id(1) + 100 * tl.program_id(2))"
    )
    kernel_of("out", body)[(3, 2, 2)](out)
    assert out[1:].tolist() == [x + 10 * y + 100 * z for z, y, x in itertools.product(range(2), range(2), range(3))]


def test_arrays_on_either_device(interpreting, each_device):
    body = """
        at = tl.arange(0, 4)
        far = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(far + at, tl.load(far + at) + described.load([4]))
        tl.store(host + at, tl.load(far + at))
        tl.inline_asm_elementwise("st.global.f32 [$1], $2;", "=r,l,0", [host + 4, tl.load(host)], tl.int32, False, 1)
        tl.store(host + 5, tl.load(alias))
    """
    x = minitri.to_device(np.arange(8, dtype=np.float32))
    far = minitri.to_device(np.full(4, 10, np.float32))
    table = minitri.to_device(np.array([far.address], np.int64))
    host = np.zeros(6, np.float32)
    kernel_of("described, table, host, alias", body)[(1,)](TensorDescriptor(x, [8], [1], [4]), table, host, host[4:])
    assert far.numpy().tolist() == [14, 15, 16, 17]
    assert host.tolist() == [14, 15, 16, 17, 14, 14]


def test_an_autotuner_times_nothing(interpreting, each_device):
    kernel = kernel_of("count, STEP: tl.constexpr", "tl.static_assert(STEP > 1)\nprint(tl.atomic_add(count, STEP))")
    tuned = minitri.autotune([minitri.Config({"STEP": step}) for step in (1, 2, 3)], [], do_bench=pytest.fail)(kernel)
    count = np.zeros(1, np.int32)
    tuned[(1,)](count)
    assert count[0] == 2


def test_what_a_launch_gives_can_be_inspected_and_launched(interpreting, capsys):
    kernel = kernel_of("out, N: tl.constexpr", "if N < 0:\n    breakpoint()\nprint(N)\ntl.store(out, N)")
    out = np.zeros(1, np.int32)
    warm = kernel.warmup(out, 3, grid=(1,), num_warps=2)
    assert out[0] == 0 and warm.metadata.num_warps == 2 and "st.global" in warm.asm["ptx"]
    warm[(1,)](out)
    assert out[0] == 3 and capsys.readouterr().out == "3\n"


def test_the_switch_holds_for_warm_launches_and_a_changed_global_is_seen(capsys):
    kernel = kernel_of("out", "print(tl.load(out) + SHIFT)", SHIFT=tl.constexpr(1))
    out = minitri.zeros(1, np.int32)
    for is_on in False, False, True, True, False:
        with knobs.runtime.scope():
            knobs.runtime.interpret = is_on
            kernel[(1,)](out)
            if is_on:
                kernel.__globals__["SHIFT"] = tl.constexpr(2)
    assert capsys.readouterr().out.splitlines() == ["pid (0, 0, 0) 1"] * 2 + ["1", "2", "pid (0, 0, 0) 2"]
