"""Arrays that cross between streams, and between libraries while a graph is being captured."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support import mock_cuda
from support.kernels import put, scale

import minitri
import minitri.language as tl


def on_stream(array, stream):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | {"stream": stream})


def only_dlpack(array):
    return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)


def streams_launched_on(driver):
    return [arguments[8] for arguments in driver.calls("cuLaunchKernel")]


@pytest.fixture
def settled(mock_gpu):
    """An array with no pending work."""
    array = minitri.zeros(1)
    minitri.synchronize()
    mock_gpu.log.clear()
    return array


@pytest.mark.parametrize(("stream", "named"), [(None, 1), (0x50, 0x50)])
def test_an_exported_array_names_the_stream_with_its_work(mock_gpu, settled, monkeypatch, stream, named):
    mock_cuda.pretend_cupy_is_on(0x50, monkeypatch)
    for _ in range(2):
        put[(1,)](settled, 2.0, stream=stream)
        assert settled.__cuda_array_interface__["stream"] == named
        settled.__dlpack__(stream=0x70)
        assert mock_gpu.calls("cuEventRecord")[-1][1] == named and mock_gpu.calls("cuStreamWaitEvent")[-1][0] == 0x70
        minitri.synchronize()


@pytest.mark.parametrize("export", [lambda x: x.__cuda_array_interface__, lambda x: x.__dlpack__(stream=0x70)])
def test_work_on_a_stream_that_may_be_gone_is_finished_before_an_export(mock_gpu, settled, export):
    for _ in range(2):  # the second launch is warm
        put[(1,)](settled, 2.0, stream=0x60)
        mock_gpu.log.clear()
        export(settled)
        export(settled)
        assert len(mock_gpu.calls("cuCtxSynchronize")) == 1
        assert not any(0x60 in arguments for _, arguments in mock_gpu.log)


def test_an_export_during_a_capture_waits_for_nothing(mock_gpu, settled, monkeypatch):
    mock_cuda.pretend_cupy_is_on(0x50, monkeypatch)
    put[(1,)](settled, 2.0, stream=0x60)
    mock_gpu.capturing.add(0x50)
    settled.__dlpack__(stream=0x50)
    assert settled.__cuda_array_interface__["stream"] is None and not mock_gpu.calls("cuEventRecord")


def test_a_launch_joins_the_capture_of_its_arrays_stream(mock_gpu, settled):
    captured, outside = on_stream(settled, 0x50), on_stream(settled, 1)
    mock_gpu.capturing.add(0x50)
    scale[(1,)](outside, captured, 1, 2.0)
    assert streams_launched_on(mock_gpu) == [0x50] and not mock_gpu.calls("cuEventRecord")


@pytest.mark.parametrize("theirs", [1, 2, 0x50])
def test_a_captured_launch_leaves_other_streams_out(mock_gpu, settled, theirs):
    array = on_stream(settled, theirs)
    mock_gpu.capturing.add(0x60)
    put[(1,)](array, 2.0, stream=0x60)
    assert streams_launched_on(mock_gpu) == [0x60] and mock_gpu.capturing == {0x60}


@pytest.mark.parametrize("stream", [None, 0x50])
def test_a_lender_is_asked_for_no_order_during_a_capture(mock_gpu, settled, monkeypatch, stream):
    asked = []
    lender = only_dlpack(settled)
    lender.__dlpack__ = lambda stream, max_version: asked.append(stream) or settled.__dlpack__(stream=stream)
    if stream is None:
        mock_cuda.pretend_cupy_is_on(0x50, monkeypatch)
    mock_gpu.capturing.add(0x50)
    put[(1,)](lender, 2.0, stream=stream)
    assert set(asked) == {-1} and streams_launched_on(mock_gpu) == [0x50]


@minitri.jit
def put_late(out_ptr, value, steps):
    for _ in range(steps):
        tl.atomic_add(out_ptr + 1, 1.0)
    tl.store(out_ptr, value)


@pytest.mark.gpu
@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize("borrow", ["asarray", "from_dlpack"])
def test_cupy_sees_work_that_is_pending_on_another_stream(borrow, is_current):
    cupy = pytest.importorskip("cupy")
    array, stream = minitri.zeros(2), cupy.cuda.Stream(non_blocking=True)
    for value in (2.0, 3.0, 4.0):
        minitri.synchronize()
        put_late[(1,)](array, value, 20_000, stream=stream)
        with stream if is_current else cupy.cuda.Stream(non_blocking=True):
            assert getattr(cupy, borrow)(array).get()[0] == value


@pytest.mark.gpu
def test_torch_sees_work_that_is_pending_on_a_stream_that_it_has_left():
    torch = pytest.importorskip("torch")
    array, stream = minitri.zeros(2), torch.cuda.Stream()
    for value in (2.0, 3.0, 4.0):
        minitri.synchronize()
        with torch.cuda.stream(stream):
            put_late[(1,)](array, value, 20_000)
        assert torch.from_dlpack(array)[0].item() == value


@pytest.mark.gpu
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("lend", [lambda x: x, only_dlpack], ids=["interface", "dlpack"])
def test_cupy_can_capture_a_launch(lend, non_blocking):
    cupy = pytest.importorskip("cupy")
    x, stream = cupy.ones(128, cupy.float32), cupy.cuda.Stream(non_blocking=non_blocking)
    scale[(1,)](lend(x), lend(x), 128, 3.0)
    minitri.synchronize()
    with stream:
        stream.begin_capture()
        try:
            scale[(1,)](lend(x), lend(x), 128, 2.0)
        finally:
            graph = stream.end_capture()
        graph.launch()
        graph.launch()
    stream.synchronize()
    assert x.tolist() == [12] * 128


@pytest.mark.gpu
@pytest.mark.parametrize("lend", [lambda x: x, only_dlpack], ids=["interface", "dlpack"])
def test_torch_can_capture_a_launch_on_cupys_arrays(lend):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x, graph = cupy.ones(128, cupy.float32), torch.cuda.CUDAGraph()
    scale[(1,)](lend(x), lend(x), 128, 3.0)
    with torch.cuda.graph(graph):
        scale[(1,)](lend(x), lend(x), 128, 2.0)
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    assert x.tolist() == [12] * 128


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_jaxs_arrays_can_be_read(dtype, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.arange(8).astype(dtype)).block_until_ready()
    for lent in (x, only_dlpack(x)):
        out = minitri.zeros(8)
        widen[(1,)](lent, out)
        assert out.numpy().tolist() == list(range(8))


@minitri.jit
def widen(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 8), tl.load(x_ptr + tl.arange(0, 8)).to(tl.float32))
