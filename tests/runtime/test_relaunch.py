"""A compiled kernel that is given other arguments gives their result, or says why it cannot."""

import numpy as np
import pytest
from support.kernels import afresh, put, scale
from support.tensors import Tensor

import minitri
import minitri.language as tl
from minitri.compiler import ASTSource
from minitri.runtime.dispatch import Dispatcher

SIGNATURE = {"x_ptr": "*fp32", "out_ptr": "*fp32", "n": "i32", "factor": "i32", "BLOCK": "constexpr"}
VALUES = np.arange(1, 5)


def by_grid(kernel, *arguments):
    kernel[(1,)](*arguments)


def by_run(kernel, *arguments):
    is_simulated = minitri.driver.backend.uses_simulator()
    given = [Tensor(x) if isinstance(x, minitri.DeviceArray) and not is_simulated else x for x in arguments]
    kernel.run(1, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, *given)


@pytest.fixture(params=[by_grid, by_run])
def launch(request, each_device):
    return request.param


def scaled(launch, kernel, dtype, factor, *constants):
    out = minitri.zeros(4)
    launch(kernel, minitri.to_device(VALUES.astype(dtype)), out, 4, factor, *constants)
    return out.numpy().tolist()


@pytest.mark.parametrize("is_stated", [False, True])
def test_an_argument_that_was_one_may_be_anything(launch, is_stated):
    if is_stated:
        kernel = minitri.compile(ASTSource(afresh(scale), SIGNATURE, {"factor": 1, "BLOCK": 128}))
    else:
        kernel = afresh(scale).warmup(np.float32, np.float32, 4, 1, grid=(1,))
    for factor in (1, 1, 5, 1, 17, True, False, 0.5):
        assert scaled(launch, kernel, np.float32, factor, 128) == (VALUES * factor).tolist()


def test_placeholders_and_constexpr_arguments_are_ignored(launch):
    kernel = afresh(scale).warmup(np.float32, np.float32, 4, 1, grid=(1,))
    for constants in ((), (None,), (2,), ("",)):
        assert scaled(launch, kernel, np.float32, None, *constants) == VALUES.tolist()


def test_an_integer_is_a_placeholder_for_a_stated_none_and_an_array_is_not(launch):
    @minitri.jit
    def biased(bias_ptr, out_ptr, value):
        tl.store(out_ptr, value if bias_ptr is None else value + tl.load(bias_ptr))

    signature = {"bias_ptr": "constexpr", "out_ptr": "*i32", "value": "i32"}
    kernel = minitri.compile(ASTSource(biased, signature, {"bias_ptr": None}))
    out = minitri.zeros(1, np.int32)
    for bias, wanted in ((-1, 5), (-1, 5), (minitri.to_device(np.int32([2])), 7), (None, 5)):
        launch(kernel, bias, out.zero_(), 5)
        assert out.numpy()[0] == wanted


def test_another_dtype_gets_its_own_kernel(launch):
    kernel = afresh(scale).warmup(np.float32, np.float32, 4, 2, grid=(1,))
    for dtype in (np.float32, np.float32, np.float64, np.float64, np.int32, np.uint8, np.float32):
        assert scaled(launch, kernel, dtype, 2) == (2 * VALUES).tolist()


@pytest.mark.parametrize("first", [True, 2, None])
def test_a_number_of_another_type_gets_its_own_kernel(launch, first):
    @minitri.jit
    def put_any(out_ptr, value):
        tl.store(out_ptr, -1 if value is None else value)

    out = minitri.zeros(1, np.float64)
    kernel = put_any[(1,)](out, first)
    for value in (False, 0, 16, 1 << 40, 2.5, True):
        launch(kernel, out, value)
        assert out.numpy()[0] == value


def test_an_item_of_a_tuple_that_was_one(launch):
    @minitri.jit
    def add(out_ptr, pair):
        tl.store(out_ptr, 10 * pair[0] + pair[1])

    out = minitri.zeros(1, np.int32)
    kernel = add[(1,)](out, (1, 2))
    for pair in ((1, 2), (1, 6), (3, 6), (1, 1), (3, 2)):
        launch(kernel, out, pair)
        assert out.numpy()[0] == 10 * pair[0] + pair[1]


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.float16])
def test_a_stated_type_refuses_another(launch, dtype):
    kernel = minitri.compile(ASTSource(afresh(scale), SIGNATURE, {"BLOCK": 128}))
    assert scaled(launch, kernel, np.float32, 2) == (2 * VALUES).tolist()
    with pytest.raises(TypeError, match="'x_ptr' has elements of type .* compiled for fp32.*reinterpret"):
        scaled(launch, kernel, dtype, 2)


def test_a_stated_bool_refuses_other_numbers(launch):
    kernel = minitri.compile(ASTSource(afresh(put), {"out_ptr": "*i32", "value": "i1"}))
    out = minitri.zeros(1, np.int32)
    launch(kernel, out, 0)
    with pytest.raises(TypeError, match="'value' must be a bool"):
        launch(kernel, out, 16)


def test_integers_stand_for_a_stated_type_that_numpy_lacks(launch):
    kernel = minitri.compile(ASTSource(afresh(put), {"out_ptr": "*bf16", "value": "fp32"}))
    out = minitri.zeros(1, np.int16)
    launch(kernel, out, 1.0)
    assert out.numpy()[0] == 0x3F80


def test_bytes_stand_for_a_type_that_was_stated(launch):
    raw = minitri.to_device(VALUES.astype(np.float32).view(np.uint8))
    out = minitri.zeros(4)
    stated = minitri.compile(ASTSource(afresh(scale), SIGNATURE, {"BLOCK": 128}))
    reinterpreted = afresh(scale)[(1,)](minitri.reinterpret(raw, tl.float32), out, 4, 2)
    for kernel in (stated, reinterpreted):
        for x in (raw, minitri.reinterpret(raw, tl.float32)):
            launch(kernel, x, out.zero_(), 4, 3)
            assert out.numpy().tolist() == (3 * VALUES).tolist()


@pytest.mark.parametrize("way", ["function", "compiled"])
def test_an_ordinary_cpu_tensor_is_refused_after_a_pinned_one(mock_gpu, monkeypatch, way):
    torch = pytest.importorskip("torch")
    pinned, ordinary = (torch.zeros(16) for _ in range(2))
    device = minitri.driver.backend.current_device()
    unreachable = device.unreachable
    monkeypatch.setattr(device, "unreachable", lambda at: None if at == pinned.data_ptr() else unreachable(at))
    mock_gpu.runs_kernels = False
    kernel = afresh(put) if way == "function" else afresh(put).warmup(np.float32, 2.0, grid=(1,))
    kernel[(1,)](pinned, 2.0)
    with monkeypatch.context() as warm:
        warm.setattr(Dispatcher, "prepare", None)
        kernel[(1,)](pinned, 2.0)
    with pytest.raises(ValueError, match="'out_ptr' is in host memory"):
        kernel[(1,)](ordinary, 2.0)
    assert len(mock_gpu.calls("cuLaunchKernel")) == 2
