"""`triton_call`. JAX uses a GPU where the kernels do, and else the CPU."""

import collections
import os
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri.driver import backend
from minitri.tools.tensor_descriptor import TensorDescriptor

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU's memory too
jax = pytest.importorskip("jax")
jnp = jax.numpy

from minitri.compat.jax import call  # noqa: E402
from minitri.jax import strides_from_shape, triton_call  # noqa: E402


@pytest.fixture(autouse=True)
def _jax_device():
    with jax.default_device(jax.devices("cpu" if backend.uses_simulator() else None)[0]):
        yield


def values(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@minitri.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < n) + tl.load(y_ptr + at, at < n), at < n)


@minitri.jit
def copy(x_ptr, n, out_ptr, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < n), at < n)


@minitri.jit
def scale(x_ptr, factor, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(x_ptr + at, tl.load(x_ptr + at) * factor)


@minitri.jit
def total(x_ptr, n, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, at < n, 0)))


@minitri.jit
def matmul(a, b, c, K, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK
    column = tl.program_id(1) * BLOCK
    result = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        result = tl.dot(a.load([row, k]), b.load([k, column]), result)
    c.store([row, column], result)


def blocks_for(n):
    return lambda meta: minitri.cdiv(n, meta["BLOCK"])


def plus(x, y):
    return triton_call(x, y, kernel=add, out_shape=x, grid=blocks_for(x.size), n=x.size, BLOCK=64)


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_call_works_between_jaxs_own_operations(wrap):
    x, y = values(10, 13), values(13, 10, seed=1)
    function = wrap(lambda x, y: plus(plus(2 * x, y.T), x) - 1)
    for shift in range(3):
        np.testing.assert_array_equal(function(jnp.asarray(x + shift), jnp.asarray(y)), 3 * (x + shift) + y.T - 1)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("shape", [(), (0,), (5, 20)])
def test_types_and_shapes(dtype, shape):
    x = values(*shape, dtype=dtype)
    result = jax.jit(lambda x: triton_call(x, x.size, kernel=copy, out_type=x, grid=blocks_for(x.size)))(x)
    assert (result.dtype, result.shape) == (x.dtype, shape) and np.asarray(result).tobytes() == x.tobytes()


def test_tuples_go_in_and_a_pytree_comes_out():
    Pair = collections.namedtuple("Pair", "first second")

    @minitri.jit
    def both(pair, bias, difference_ptr, sum_ptr, unused=None):
        at = tl.arange(0, 16)
        first, second = tl.load(pair.first + at), tl.load(pair.second + at)
        tl.store(difference_ptr + at, first - second + tl.load(bias))
        tl.store(sum_ptr + at, first + second)

    x, y = values(16), values(16, seed=1)
    shapes = {"a": x, "b": [jax.ShapeDtypeStruct((4, 4), jnp.int32)]}
    result = jax.jit(lambda bias: triton_call(Pair(x, y), bias, kernel=both, out_shape=shapes, grid=1))(0.5)
    np.testing.assert_array_equal(result["a"], x - y + 0.5)
    np.testing.assert_array_equal(result["b"][0], (x + y).reshape(4, 4))
    assert strides_from_shape((2, 3, 4)) == (12, 4, 1)


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_an_aliased_input_starts_the_output_and_is_not_changed(wrap):
    x, y = jnp.asarray(values(16)), jnp.asarray(values(16, seed=1))
    alias = {"out_shape": x, "grid": (1,), "input_output_aliases": {0: 0}}
    np.testing.assert_array_equal(wrap(lambda x: triton_call(x, 3.0, 16, kernel=scale, **alias))(x), 3 * values(16))
    # This kernel has a parameter for the output too, and leaves the last half of it alone.
    result = wrap(lambda x, y: triton_call(x, y, kernel=add, n=8, BLOCK=16, **alias))(x, y)
    np.testing.assert_array_equal(result, values(16) + values(16, seed=1) * (np.arange(16) < 8))
    np.testing.assert_array_equal(x, values(16))


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_ref_is_changed_in_place(wrap):
    ref = jax.new_ref(jnp.asarray(values(16)))
    assert wrap(lambda ref: triton_call(ref, ref, ref, 16, kernel=add, grid=1, BLOCK=16))(ref) is None
    np.testing.assert_array_equal(ref[...], 2 * values(16))


@pytest.mark.filterwarnings("ignore:this is the time that the simulator took")
@pytest.mark.parametrize("zeroed", [(0,), lambda meta: [0] if meta["BLOCK"] < meta["n"] else []])
@pytest.mark.parametrize("fastest", [0, 1])
def test_an_autotuned_kernel_gets_its_configurations_grid_and_a_zeroed_output(zeroed, fastest):
    times = iter([fastest, 1 - fastest])

    def bench(run, quantiles):
        run()
        run()
        return next(times)

    configs = [minitri.Config({"BLOCK": 32}), minitri.Config({"BLOCK": 64})]
    tuned = minitri.autotune(configs, ["n"], do_bench=bench, cache_results=False)(total)
    kernel = minitri.heuristics({"n": lambda named: named["x_ptr"].shape[0]})(tuned)
    x, scalar = values(200) + 4, jax.ShapeDtypeStruct((), jnp.float32)
    options = {"kernel": kernel, "out_shape": scalar, "grid": blocks_for(200), "zeroed_outputs": zeroed}
    function = jax.jit(lambda x: triton_call(x, **options))
    assert [float(function(x)) for _ in range(2)] == [x.sum()] * 2
    assert tuned.best_config is configs[fastest]


def test_a_configurations_hook_may_clear_an_output():
    configs = [minitri.Config({"BLOCK": n}, pre_hook=lambda named: named["out_ptr"].zero_()) for n in (32, 64)]
    kernel, x = minitri.autotune(configs, ["n"])(total), values(100)
    assert triton_call(x, 100, kernel=kernel, out_shape=x[:1], grid=blocks_for(100)).tolist() == [x.sum()]


def test_a_grids_function_sees_its_variables_as_they_were_at_the_call():
    @jax.jit
    def function(x):
        results = []
        for n in (200, 10):
            grid = lambda meta: (minitri.cdiv(n, meta["BLOCK"]),)  # noqa: B023, E731
            results.append(triton_call(x, n, kernel=total, out_shape=x[0], grid=grid, zeroed_outputs=[0], BLOCK=32))
        return results

    assert function(jnp.ones(200)) == [200, 10]


def test_calls_that_differ_only_in_a_numbers_sign_or_type_are_not_confused():
    x = jnp.ones(16)
    options = {"kernel": scale, "out_shape": x, "grid": 1, "input_output_aliases": {0: 0}, "N": 16}
    signs = [bool(np.signbit(triton_call(x, factor, **options)[0])) for factor in (0.0, -0.0, 0)]
    assert signs == [False, True, False]


def test_a_matmul_on_descriptors_has_the_bits_of_a_plain_launch():
    a, b = (np.random.default_rng(seed).standard_normal((128, 128)).astype(np.float16) for seed in (0, 1))

    def described(*arrays):
        return [TensorDescriptor.from_tensor(array, [64, 64]) for array in arrays]

    @jax.jit
    def function(a, b):
        c = jax.new_ref(jnp.zeros((128, 128)))
        triton_call(*described(a, b, c), 128, kernel=matmul, grid=(2, 2), BLOCK=64)
        return c[...]

    c = minitri.zeros((128, 128))
    matmul[2, 2](*described(minitri.to_device(a), minitri.to_device(b), c), 128, BLOCK=64)
    np.testing.assert_array_equal(function(a, b), c.numpy())
    np.testing.assert_allclose(c.numpy(), a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)


def test_vmap_scan_and_a_custom_gradient():
    @jax.custom_vjp
    def double(x):
        return plus(x, x)

    double.defvjp(lambda x: (double(x), None), lambda _, gradient: (double(gradient),))
    x, y = values(3, 20), values(20, seed=1)
    np.testing.assert_array_equal(jax.vmap(plus, (0, None))(x, y), x + y)
    np.testing.assert_array_equal(jax.lax.scan(lambda sum, row: (plus(sum, row), None), y, x)[0], y + x.sum(0))
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: (double(x) ** 2).sum()))(y), 8 * y)


def test_a_plain_launch_on_tracers_says_what_to_do():
    with pytest.raises(TypeError, match="'x_ptr' is being traced by JAX.*minitri.jax.triton_call"):
        jax.jit(lambda x: add[(1,)](x, x, x, 16, BLOCK=16))(values(16))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda x: {"out_ptr": x}, TypeError, r"1 outputs .* left for them are \[\]"),
        (lambda x: {"out_ptr": x, "out_shape": None}, TypeError, "the call has no effect"),
        (lambda x: {"out_ptr": x, "out_shape": None, "has_side_effect": True}, ValueError, "may write to 'out_ptr'"),
        (lambda x: {"out_shape": (16,)}, TypeError, "ShapeDtypeStruct"),
        (lambda x: {"out_type": x}, TypeError, "give only one"),
        (lambda x: {"BLOCK": x[0]}, TypeError, "'BLOCK' must be a constant.*static_argnames"),
        (lambda x: {"BLOCK": "wide"}, minitri.CompilationError, "arange"),
        (lambda x: {"BLOKC": 16}, KeyError, "no parameter 'BLOKC'"),
        (lambda x: {"x_ptr": x}, TypeError, "add: multiple values"),
        (lambda x: {"grid": (x[0].astype(int),)}, TypeError, "grid must be known.*static_argnames"),
        (lambda x: {"grid": x[0].astype(int)}, TypeError, "grid must be known.*static_argnames"),
        (lambda x: {"grid": lambda meta: x[:2].astype(int)}, TypeError, "grid must be known.*static_argnames"),
        (lambda x: {"zeroed_outputs": [1]}, ValueError, "there are 1 outputs"),
        (lambda x: {"input_output_aliases": {2: 0}}, ValueError, "maps 2 to 0, but the call has 2 arrays"),
        (lambda x: {"input_output_aliases": {0: 0, 1: 0}}, ValueError, "another input"),
        (lambda x: {"input_output_aliases": {0: 0}, "out_shape": x[:8]}, ValueError, "the input is a"),
        (lambda x: {"stream": 0}, TypeError, "runs on XLA's"),
        (lambda x: {"kernel": add.fn}, TypeError, "@minitri.jit"),
    ],
)
def test_a_mistake_is_reported_while_tracing(change, error, words):
    def function(x):
        return triton_call(x, x, **{"kernel": add, "out_shape": x, "grid": 1, "n": 16, "BLOCK": 16} | change(x))

    with pytest.raises(error, match=words):
        jax.eval_shape(function, values(16))


def test_a_failure_at_the_launch_comes_back_through_xla():
    def fail_unless_tracing(named):
        if named["x_ptr"].data_ptr():
            raise OSError("the hook failed")

    kernel = minitri.autotune([minitri.Config({"BLOCK": 16}, pre_hook=fail_unless_tracing)], [])(copy)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the hook failed"):
        jax.jit(lambda x: triton_call(x, 16, kernel=kernel, out_shape=x, grid=1))(values(16)).block_until_ready()
    np.testing.assert_array_equal(plus(values(16), values(16)), 2 * values(16))


def test_on_a_gpu_the_kernel_runs_on_xlas_stream_and_buffers(mock_gpu, monkeypatch):
    """Device arrays lend themselves as XLA's buffers do, and so can play their part."""
    x, out = minitri.to_device(values(100)), minitri.ones(1)

    def buffer_callback(launch, types, **options):
        return lambda *_: launch(SimpleNamespace(stream=0x70), [out], x) or [out]

    monkeypatch.setattr(call, "buffer_callback", buffer_callback)
    mock_gpu.log.clear()
    triton_call(values(100), 100, kernel=total, out_shape=out, grid=2, zeroed_outputs=[0], BLOCK=64)
    assert mock_gpu.calls("cuMemsetD8Async") == [(out.address, 0, 4, 0x70)]
    assert [arguments[8] for arguments in mock_gpu.calls("cuLaunchKernel")] == [0x70]
    assert not [name for name, _ in mock_gpu.log if name.startswith(("cuMemcpy", "cuMemAlloc"))]
    assert out.item() == values(100).sum() and backend.current_place()[1] == 0


def test_the_manuals_examples_print_what_they_say(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs" / "jax.md").read_text(encoding="utf-8")
    text = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page))
    (tmp_path / "example.py").write_text(text)
    runpy.run_path(str(tmp_path / "example.py"))
    assert capsys.readouterr().out.splitlines() == re.findall(r"# (.*)", text) != []
