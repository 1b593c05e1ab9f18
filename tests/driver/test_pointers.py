"""Memory that is not the GPU's own: a peer's, and the host's."""

import mmap
from types import SimpleNamespace

import numpy as np
import pytest
from support import mock_cuda
from support.kernels import afresh, put, scale

import minitri
import minitri.language as tl
from minitri.driver import backend

HERE, THERE = mock_cuda.CONTEXTS


def interface_to(array, **fields):
    interface = {"version": 3, "shape": array.shape, "typestr": array.dtype.str, "data": (array.ctypes.data, False)}
    return SimpleNamespace(__cuda_array_interface__=interface | fields)


def pointer_to(array):
    return SimpleNamespace(dtype=array.dtype, device="cpu", data_ptr=lambda: array.ctypes.data)


def tensor_over(array):
    return pytest.importorskip("torch").from_numpy(array)


def reinterpreted_tensor_over(array):
    return minitri.reinterpret(tensor_over(array.view(np.int32)), tl.float32)


each_lender = pytest.mark.parametrize("lend", [interface_to, pointer_to, tensor_over, reinterpreted_tensor_over])


@pytest.fixture
def peer(mock_gpu):
    mock_gpu.context = HERE
    mock_gpu.can_access_peer = True
    return minitri.DeviceArray(4, device=backend.device_number(1)).zero_()


@each_lender
def test_registered_memory_is_reached_at_the_devices_address_in_every_launch(mock_gpu, lend):
    data = np.ones(32, np.float32)
    mock_gpu.register(data)
    kernel = afresh(scale)
    for _ in range(3):
        kernel[(1,)](lend(data[16:]), lend(data[16:]), 8, 2.0)
    assert data.tolist() == [1] * 16 + [8] * 8 + [1] * 8
    assert not mock_gpu.calls("cuMemcpyHtoDAsync")


@pytest.mark.gpu
@each_lender
def test_registered_memory_works_on_a_real_gpu(lend):
    from cuda.bindings import driver as cu

    data = np.frombuffer(mmap.mmap(-1, 1 << 16), np.float32)
    data[:] = 1
    minitri.synchronize()  # which gives this thread a context
    assert not cu.cuMemHostRegister(data.ctypes.data, data.nbytes, cu.CU_MEMHOSTREGISTER_DEVICEMAP)[0]
    try:
        for _ in range(3):
            scale[(1,)](lend(data[16:32]), lend(data[16:32]), 8, 2.0)
        minitri.synchronize()
    finally:
        cu.cuMemHostUnregister(data.ctypes.data)
    assert data[:32].tolist() == [1] * 16 + [8] * 8 + [1] * 8


@pytest.mark.gpu
def test_a_real_driver_tells_its_own_memory_from_the_hosts():
    device = backend.current_device()
    array = minitri.zeros(1000)
    host = np.zeros(1)
    assert device.device_address(array.address + 8) == array.address + 8
    assert device.unreachable(host.ctypes.data) == "in host memory" and device.allocation(host.ctypes.data) is None
    low, high = device.allocation(array.address + 8)
    assert low == array.address and high >= low + array.nbytes and device.free_bytes() > 0


def test_peer_access_is_enabled_once_and_one_way(mock_gpu, peer):
    for _ in range(3):
        put[(1,)](peer, 2.0)
    assert peer.numpy()[0] == 2
    assert mock_gpu.peers == {(HERE, THERE)} and len(mock_gpu.calls("cuCtxEnablePeerAccess")) == 1


def test_access_that_another_library_enabled_is_used(mock_gpu, peer):
    mock_gpu.peers.add((HERE, THERE))
    put[(1,)](SimpleNamespace(dtype=peer.dtype, data_ptr=peer.data_ptr), 2.0)
    assert peer.numpy()[0] == 2 and not mock_gpu.calls("cuCtxEnablePeerAccess")


def test_a_gpu_with_too_many_peers_refuses_the_array_by_name(mock_gpu, peer):
    mock_gpu.failures["cuCtxEnablePeerAccess"] = 711
    with pytest.raises(ValueError, match="'out_ptr' is on cuda:1"):
        put[(1,)](peer, 2.0)


@pytest.mark.parametrize(
    ("how", "stream", "context"),
    [
        ("itself", 1, THERE),
        ("dlpack", 1, THERE),
        ("interface", 1, THERE),
        ("interface", 0x50, THERE),
        ("interface", 0x50, HERE),
    ],
)
def test_a_peers_stream_is_ordered_in_its_own_context(mock_gpu, peer, how, stream, context):
    mock_gpu.stream_contexts = {0x50: context, 0x60: HERE}
    lender = {
        "itself": peer,
        "dlpack": SimpleNamespace(__dlpack__=peer.__dlpack__, __dlpack_device__=peer.__dlpack_device__),
        "interface": SimpleNamespace(__cuda_array_interface__=peer.__cuda_array_interface__ | {"stream": stream}),
    }[how]
    for _ in range(2):
        mock_gpu.log.clear()
        put[(1,)](lender, 2.0, stream=0x60)
        records = [(mock_gpu.event_contexts[event], on) for event, on in mock_gpu.calls("cuEventRecord")]
        assert records[-2:] == [(context, stream), (HERE, 0x60)]
    assert peer.numpy()[0] == 2
