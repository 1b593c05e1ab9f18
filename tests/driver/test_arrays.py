"""Arrays of each library as arguments, and minitri's own arrays going out."""

import copy
import gc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support.kernels import put, scale

import minitri
import minitri.language as tl
from minitri.driver import backend, dlpack


@minitri.jit
def copy_strided(x_ptr, out_ptr, x_step, out_step, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out_ptr + at * out_step, tl.load(x_ptr + at * x_step))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_a_device_array_round_trips(each_device, dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype).transpose(2, 0, 1)
    array = minitri.to_device(values)
    assert (array.shape, array.dtype, array.stride(), array.stride(-2)) == ((4, 2, 3), values.dtype, (6, 3, 1), 3)
    assert array.strides == values.copy().strides and array.data_ptr() % 16 == 0
    for same in (array, array.clone(), copy.deepcopy(array)):
        assert same.numpy().tobytes() == values.tobytes()
    assert not minitri.zeros_like(array).numpy().any() and minitri.empty_like(array, tl.float16).dtype == np.float16


def test_odd_device_arrays(each_device):
    assert minitri.to_device(np.float32(3)).numpy() == 3
    assert minitri.zeros((0, 3)).numpy().shape == (0, 3)
    assert minitri.to_device(np.arange(3, dtype=">i4")).numpy().tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="complex64"):
        minitri.zeros(1, np.complex64)


def test_numpy_views_are_read_and_written_in_place(each_device):
    x, out = np.arange(20, dtype=np.float32), np.full((8, 3), -1, np.float32)
    copy_strided[(1,)](x[17:1:-2], out[:, 1], -2, 3, 8)
    np.testing.assert_array_equal(out, np.stack([-np.ones(8), x[17:1:-2], -np.ones(8)], 1))


def test_overlapping_numpy_arguments_share_their_memory(each_device):
    @minitri.jit
    def write_then_read(first, second, out_ptr):
        tl.store(first + 3, 7)
        tl.debug_barrier()
        tl.store(out_ptr, tl.load(second))

    data, out = np.zeros(8, np.int32), np.zeros(1, np.int32)
    write_then_read[(1,)](data[:5], data[3:], out)
    assert out[0] == 7 and data.tolist() == [0, 0, 0, 7, 0, 0, 0, 0]


def test_only_written_arrays_are_copied_back(mock_gpu):
    before = set(mock_gpu.allocations)
    scale[(1,)](np.ones(16, np.float32), np.ones(16, np.float32), 16, 2.0)
    assert [len(mock_gpu.calls(f"cuMemcpy{way}Async")) for way in ("HtoD", "DtoH")] == [2, 1]
    assert set(mock_gpu.allocations) <= before


def test_a_read_only_array_may_be_read_and_not_written(each_device):
    frozen, out = np.broadcast_to(np.float32(2), (8,)), np.zeros(8, np.float32)
    copy_strided[(1,)](frozen, out, 0, 1, 8)
    assert out.tolist() == [2] * 8
    with pytest.raises(ValueError, match="'out_ptr' is read-only"):
        copy_strided[(1,)](out, frozen, 1, 0, 8)


def test_an_empty_array_does_nothing(each_device):
    out = np.ones(4, np.float32)
    scale[(1,)](np.zeros(0, np.float32), out[:0], 0, 2.0)
    assert out.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("array", "error", "words"),
    [
        (np.zeros(2, ">f4"), TypeError, "'out_ptr' is byte-swapped"),
        (np.zeros(2, np.complex64), TypeError, "'out_ptr' has elements of type complex64"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "'out_ptr' is not aligned"),
    ],
)
def test_unusable_arrays_are_refused_by_name(array, error, words):
    with pytest.raises(error, match=words):
        put[(1,)](array, 2.0)


def test_reinterpreting_changes_the_type_and_not_the_bytes(each_device):
    for bits in (np.zeros(1, np.int32), minitri.zeros(1, np.int32)):
        put[(1,)](minitri.reinterpret(bits, tl.float32), 2.0)
        assert np.asarray(bits)[0] == 0x40000000


def test_offsets_past_two_to_the_31(tmp_path):
    @minitri.jit
    def far(out_ptr, at):
        tl.store(out_ptr + at, 7)

    size = 2**31 + 32
    if backend.uses_simulator():  # a sparse file, of which one page is touched
        array = np.memmap(tmp_path / "large", np.uint8, "w+", shape=size)
    else:
        array = minitri.zeros(size, np.uint8)
    far[(1,)](array, size - 2)
    assert np.asarray(array)[-3:].tolist() == [0, 7, 0]


def test_an_array_on_another_device_is_refused_by_name(mock_gpu):
    put[(1,)](minitri.zeros(1), 2.0)
    elsewhere = minitri.DeviceArray(1, device=backend.device_number(1))
    with pytest.raises(
        ValueError, match="'out_ptr' is on cuda:1, which offers no peer access to it, but the kernel runs on cuda:0"
    ):
        put[(1,)](elsewhere, 2.0)
    host = np.zeros(1, np.float32)
    with pytest.raises(ValueError, match="'out_ptr' is in host memory"):
        put[(1,)](SimpleNamespace(dtype=host.dtype, data_ptr=lambda: host.ctypes.data), 2.0)


def test_a_kernel_is_loaded_on_each_device_as_needed(mock_gpu):
    for ordinal, context in ((0, 0x1000), (1, 0x2000), (0, 0x1000)):
        mock_gpu.context = context
        out = minitri.zeros(1)
        put[(1,)](out, 2.0 + ordinal)
        assert (out.device.ordinal, out.numpy()[0]) == (ordinal, 2 + ordinal)


def test_the_cuda_array_interface_keeps_its_stream_rule(mock_gpu):
    array = minitri.zeros(1)
    foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | {"stream": 0x50})
    mock_gpu.log.clear()
    put[(1,)](foreign, 2.0, stream=0x60)
    streams = {"cuEventRecord": 1, "cuStreamWaitEvent": 0, "cuLaunchKernel": 8}
    order = [(name, arguments[streams[name]]) for name, arguments in mock_gpu.log if name in streams]
    record, wait, launch = streams
    assert order == [(record, 0x50), (wait, 0x60), (launch, 0x60), (record, 0x60), (wait, 0x50)]
    assert array.numpy()[0] == 2 and not mock_gpu.calls("cuMemcpyHtoDAsync")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_goes_in(each_device):
    on_device, on_host = minitri.to_device(np.arange(8).astype(ml_dtypes.bfloat16)), np.zeros((8, 2), np.float32)
    copy_strided[(1,)](OnlyDLPack(on_device), OnlyDLPack(on_host[:, 1]), 1, 2, 8)
    assert on_host.T.tolist() == [[0] * 8, list(range(8))]


def test_read_only_dlpack_may_be_read_and_not_written(each_device):
    frozen = np.arange(8, dtype=np.float32)
    frozen.flags.writeable = False
    out = np.zeros(8, np.float32)
    copy_strided[(1,)](OnlyDLPack(frozen), out, 1, 1, 8)
    assert out.tolist() == list(range(8))
    with pytest.raises(ValueError, match="'out_ptr' is read-only"):
        put[(1,)](OnlyDLPack(frozen), 2.0)


def test_a_lender_from_before_versioned_capsules_goes_in(each_device):
    array = minitri.zeros(1)
    lender = OnlyDLPack(array)
    lender.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)
    put[(1,)](lender, 2.0)
    assert array.numpy()[0] == 2


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, bool, np.int16])
def test_every_type_crosses_the_cuda_array_interface(mock_gpu, dtype):
    values = np.arange(8).astype(dtype)
    array = minitri.to_device(values)
    interface = array.__cuda_array_interface__
    assert np.dtype(interface["typestr"]).itemsize == values.itemsize
    lenders = [SimpleNamespace(dtype=array.dtype), OnlyDLPack(array)]
    if values.dtype.kind != "V":
        lenders.append(SimpleNamespace(__cuda_array_interface__=interface | {"typestr": values.dtype.str}))
    for lender in lenders:
        vars(lender).setdefault("__cuda_array_interface__", interface)
        out = np.zeros(8, np.float32)
        copy_strided[(1,)](lender, out, 1, 1, 8)
        assert out.tolist() == values.astype(np.float32).tolist()


def test_a_dlpack_capsule_keeps_its_array_alive(mock_gpu):
    array = minitri.zeros((2, 3), np.int16)
    address, capsule = array.data_ptr(), array.__dlpack__(stream=0x70)
    del array
    gc.collect()
    assert dlpack.read(capsule)[:3:2] == (address, (2, 3)) and address in mock_gpu.allocations
    del capsule
    assert address not in mock_gpu.allocations


@pytest.mark.simulator
def test_numpy_can_borrow_a_simulated_array():
    array = minitri.zeros(1)
    view = np.from_dlpack(array)
    put[(1,)](array, 2.0)
    assert view[0] == 2 and not hasattr(array, "__cuda_array_interface__")


def test_torch_tensors_go_in_and_out_without_a_copy():
    torch = pytest.importorskip("torch")
    device = minitri.runtime.driver.active.get_active_torch_device()
    x, out = torch.arange(16, device=device).bfloat16(), torch.zeros(8, 2, device=device)
    for start in (3, 8, 0):
        copy_strided[(1,)](x[start:], out[0, 1], 1, 2, 8)
        assert out.T.tolist() == [[0] * 8, list(range(start, start + 8))]
    array = minitri.zeros(1, ml_dtypes.bfloat16)
    borrowed = torch.from_dlpack(array)
    put[(1,)](array, 2.0)
    assert (borrowed.dtype, borrowed.item()) == (torch.bfloat16, 2)


@minitri.jit
def copy_or_pad(x_ptr, out_ptr, address_ptr, n):
    at = tl.arange(0, 4)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < n, 7))
    tl.store(address_ptr, x_ptr.to(tl.int64))


def test_an_empty_torch_tensor_is_a_null_pointer_even_if_it_has_storage():
    torch = pytest.importorskip("torch")
    device = minitri.runtime.driver.active.get_active_torch_device()
    whole = torch.arange(8.0, device=device)
    out = whole[4:]
    address = torch.ones(1, dtype=torch.int64, device=device)
    for x in whole[2:2], whole[:2], whole.view(2, 4)[:, :0], whole.new_empty(0), whole[:4]:
        n = x.numel()
        for given in x, minitri.reinterpret(x, tl.float32):
            out.zero_()
            copy_or_pad[(1,)](given, out, address, n)
            assert out.tolist() == [*range(n), *[7] * (4 - n)]
            assert bool(address) == bool(n)


def test_a_torch_tensor_on_the_host_is_refused_on_a_gpu(each_device):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(1, device="meta" if each_device.is_simulated else "cpu")
    with pytest.raises(ValueError, match="'out_ptr' is (in host memory|on meta)"):
        put[(1,)](tensor, 2.0)


@pytest.mark.gpu
def test_launches_follow_torchs_stream_and_can_be_captured():
    torch = pytest.importorskip("torch")
    x, graph = torch.ones(128, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(10_000_000)
        x += 1
        scale[(1,)](x, x, 128, 3.0)
    torch.cuda.synchronize()
    doomed = minitri.zeros(1)
    with torch.cuda.graph(graph):
        del doomed
        scale[(1,)](x, x, 128, 2.0)
    graph.replay()
    graph.replay()
    assert x.tolist() == [24] * 128


@pytest.mark.gpu
def test_pinned_memory_and_cupy_arrays_go_in():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    pinned, out = torch.arange(8.0).pin_memory(), minitri.zeros(8)
    with cupy.cuda.Stream(non_blocking=True):
        middle = cupy.zeros(8, cupy.float32)
        copy_strided[(1,)](pinned, middle, 1, 1, 8)
        middle += 1
        copy_strided[(1,)](OnlyDLPack(middle), out, 1, 1, 8)
        assert cupy.asarray(out).tolist() == cupy.from_dlpack(out).tolist() == list(range(1, 9))


def test_a_wrapper_may_keep_its_tensor_as_data():
    torch = pytest.importorskip("torch")
    out = torch.zeros(1, device=minitri.runtime.driver.active.get_active_torch_device())
    put[(1,)](SimpleNamespace(data=out, dtype=out.dtype, data_ptr=out.data_ptr), 2.0)
    assert out.item() == 2


@pytest.mark.parametrize("name", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "<i8", "int8"])
def test_a_dtypes_name_means_what_it_does_in_numpy(name):
    values = np.array([0, 1, 2, 3, 100, 101, 126, 127], np.int64)
    array = minitri.to_device(values)
    for found, expected in [
        (minitri.full(3, 100, name), np.full(3, 100, name)),
        (array.astype(name), values.astype(name)),
        (array.view(name), values.view(name)),
    ]:
        assert (found.dtype, found.numpy().tobytes()) == (expected.dtype, expected.tobytes())
