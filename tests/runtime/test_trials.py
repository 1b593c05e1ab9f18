"""Tuning leaves every array as one launch of the winner would, and times each run on the original inputs."""

from types import SimpleNamespace

import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri import Config
from minitri.driver import backend, backup
from minitri.runtime import timing
from minitri.tools.tensor_descriptor import TensorDescriptor

CONFIGS = [Config({"STEP": 2}), Config({"STEP": 3})]


def last_wins():
    """A timer that runs the kernel twice."""
    answers = iter(range(100, 0, -1))

    def do_bench(call, quantiles):
        call()
        call()
        return next(answers)

    return do_bench


def tuned(kernel, configs=CONFIGS, **keywords):
    return minitri.autotune(configs, [], **{"do_bench": last_wins(), "cache_results": False} | keywords)(kernel)


@minitri.jit
def add_step(x_ptr, out_ptr, STEP: tl.constexpr, stride=1):
    at = tl.arange(0, 4) * stride
    tl.store(out_ptr + at, tl.load(x_ptr + at) + STEP)


@minitri.jit
def take_ticket(counter_ptr, out_ptr, STEP: tl.constexpr):
    """A second run on the same counter would write out of bounds."""
    tl.store(out_ptr + tl.atomic_add(counter_ptr, 1), STEP)


@minitri.jit
def mark(out_ptr, STEP: tl.constexpr):
    tl.store(out_ptr + STEP, 1)


def only(array, *names):
    return SimpleNamespace(array=array, **{name: getattr(array, name) for name in names})


def as_torch(values):
    torch = pytest.importorskip("torch")
    if not backend.uses_simulator() and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    return torch.tensor(values, device=minitri.runtime.driver.active.get_active_torch_device())


def to_list(array):
    return array.tolist() if hasattr(array, "tolist") else array.numpy().tolist()


@pytest.mark.parametrize("make", [np.array, minitri.to_device, as_torch])
def test_one_array_through_two_arguments(each_device, make):
    x = make([10, 20, 30, 40])
    tuned(add_step)[(1,)](x, out_ptr=x)
    assert to_list(x) == [13, 23, 33, 43]


@pytest.mark.parametrize("make", [np.array, as_torch])
def test_views_that_overlap(each_device, make):
    x = make(list(range(10)))
    tuned(add_step)[(1,)](x[::2], x[2::2], stride=2)
    assert to_list(x) == [0, 1, 3, 3, 5, 5, 7, 7, 9, 9]


def test_a_kernel_may_go_past_the_end_of_a_tensors_view():
    x = as_torch([0, 1, 2, 3, 4])
    tuned(add_step)[(1,)](x[1], x[1])
    assert to_list(x) == [0, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "names", [("__cuda_array_interface__",), ("__dlpack__", "__dlpack_device__"), ("data_ptr", "dtype")], ids=str
)
def test_arrays_of_other_libraries(mock_gpu, names):
    x = minitri.to_device([10, 20, 30, 40])
    tuned(add_step)[(1,)](only(x, *names), only(x, *names))
    assert to_list(x) == [13, 23, 33, 43]


def test_the_base_of_another_librarys_view_is_restored(mock_gpu):
    x = minitri.to_device([10, 20, 30, 40])
    first = SimpleNamespace(base=x, __cuda_array_interface__=x.__cuda_array_interface__ | {"shape": (1,)})
    tuned(add_step)[(1,)](first, first)
    assert to_list(x) == [13, 23, 33, 43]


def test_arrays_in_tuples_and_descriptors(each_device):
    @minitri.jit
    def kernel(one, pair, descriptor, STEP: tl.constexpr):
        tl.atomic_add(pair[1][0], STEP * one * pair[0])
        descriptor.store([0], descriptor.load([0]) + STEP)

    def set_block(named):
        named["descriptor"].block_shape = [4]

    total, x = minitri.to_device(np.int32([10])), minitri.to_device(np.arange(8, dtype=np.int32))
    configs = [Config(config.kwargs, pre_hook=set_block) for config in CONFIGS]
    tuned(kernel, configs)[(1,)](1, (1, (total,)), TensorDescriptor.from_tensor(x, [8]))
    assert to_list(total) == [13] and to_list(x) == [3, 4, 5, 6, 4, 5, 6, 7]


def test_an_array_that_a_heuristic_supplies():
    x = np.zeros(4, np.int32)
    tuned(minitri.heuristics({"out_ptr": lambda named: named["x_ptr"]})(add_step))[(1,)](x)
    assert to_list(x) == [3] * 4


@pytest.mark.parametrize("make", [np.array, minitri.to_device])
@pytest.mark.parametrize("each_device", ["cuda"], indirect=True)
def test_arrays_that_are_reached_through_addresses(each_device, make):
    @minitri.jit
    def kernel(table_ptr, address, pointer: tl.pointer_type(tl.int32), STEP: tl.constexpr):
        tl.atomic_add(tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.int32)), STEP)
        tl.atomic_add(address.to(tl.pointer_type(tl.int32)), STEP)
        tl.atomic_add(pointer, STEP)

    totals = [minitri.zeros(1, np.int32) for _ in range(4)]
    addresses = [total.data_ptr() for total in totals]
    tuned(kernel)[(2,)](make(addresses[:2]), *addresses[2:])
    assert list(map(to_list, totals)) == [[3], [3], [6], [6]]


def test_what_the_losers_wrote_is_undone(each_device):
    out = minitri.to_device([7, 7, 7, 7])
    clearing = Config({"STEP": 0}, pre_hook=lambda named: named["out_ptr"].zero_())
    tuned(mark, [clearing, *CONFIGS])[(1,)](out)
    assert to_list(out) == [7, 7, 7, 1]


@pytest.mark.parametrize("keywords", [{}, {"do_bench": None, "warmup": 0.1, "rep": 0.1}], ids=["own", "default"])
def test_every_run_finds_its_counter_as_it_was(each_device, keywords):
    counter, out = minitri.zeros(1, np.int32), minitri.zeros(2, np.int32)
    kernel = tuned(take_ticket, **keywords)
    kernel[(2,)](counter, out)
    assert to_list(counter) == [2] and to_list(out) == [kernel.best_config.kwargs["STEP"]] * 2


@pytest.mark.parametrize("keywords", [{}, {"restore_value": ["counter_ptr"]}, {"reset_to_zero": ["counter_ptr"]}])
@pytest.mark.parametrize("timer", [timing.do_bench, timing.do_bench_cudagraph])
def test_restoring_is_not_timed(mock_gpu, timer, keywords):
    counter, out = minitri.zeros(1, np.int32), minitri.zeros(1, np.int32)
    timed = []

    def do_bench(call, quantiles):
        timer(call, rep=0.01)
        work = ("cuEventRecord", "cuLaunchKernel", "cuMemcpyAsync", "cuMemsetD8Async")
        timed.append([name for name, _ in mock_gpu.log if name in work][-8:])
        return 1

    tuned(take_ticket, do_bench=do_bench, **keywords)[(1,)](counter, out)
    assert len(timed) > 2  # the configurations, and then the winner's schedules
    assert timed == [["cuMemcpyAsync", "cuEventRecord", "cuLaunchKernel", "cuEventRecord"] * 2] * len(timed)


def test_only_what_is_written_is_copied_and_the_copies_are_freed(mock_gpu):
    x, out = minitri.zeros(100, np.int32), minitri.zeros(4, np.int32)
    before = set(mock_gpu.allocations)
    tuned(add_step)[(1,)](x, out)
    assert [arguments[2] for arguments in mock_gpu.calls("cuMemcpyAsync")] == [16] * 4
    assert set(mock_gpu.allocations) <= before


def test_an_interrupted_tuning_leaves_no_trace(each_device):
    def interrupt(call, quantiles):
        call()
        raise KeyboardInterrupt

    x = minitri.to_device([1, 2, 3, 4])
    with pytest.raises(KeyboardInterrupt):
        tuned(add_step, do_bench=interrupt)[(1,)](x, x)
    assert to_list(x) == [1, 2, 3, 4]


@pytest.mark.parametrize("keywords", [{}, {"restore_value": ["x_ptr"]}])
def test_an_array_that_fills_the_gpu_is_kept_on_the_host(mock_gpu, keywords):
    x = minitri.zeros(1000, np.int32)
    mock_gpu.free_bytes = 100
    tuned(add_step, **keywords)[(1,)](x, x)
    assert to_list(x) == [3] * 4 + [0] * 996


def test_with_no_room_anywhere_the_first_that_fits_runs_and_is_not_stored(mock_gpu, fresh_cache, monkeypatch):
    x = minitri.zeros(1000, np.int32)
    mock_gpu.free_bytes = 100
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="add_step is not tuned.*4,000 bytes"):
        patch.setattr(backup, "_MOST_ON_HOST", 100)
        tuned(add_step, cache_results=True)[(1,)](x, x)
    assert to_list(x)[0] == 2
    tuned(add_step, cache_results=True)[(1,)](x, x)
    assert to_list(x)[0] == 5


def test_a_launch_on_a_given_stream_is_timed_on_the_timers_stream(mock_gpu):
    x = minitri.zeros(4, np.int32)
    tuned(add_step)[(1,)](x, x, stream=0x60)
    assert [arguments[8] for arguments in mock_gpu.calls("cuLaunchKernel")] == [0, 0, 0, 0, 0x60]
    assert to_list(x) == [3] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("use_cuda_graph", [False, True])
@pytest.mark.parametrize("library", ["torch", "pinned", "cupy"])
def test_tuning_in_place_on_a_side_stream_of_a_real_gpu(library, use_cuda_graph):
    torch = pytest.importorskip("torch")
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        side = cupy.cuda.Stream(non_blocking=True)
    else:
        side = torch.cuda.stream(torch.cuda.Stream())
    kernel = tuned(add_step, do_bench=None, use_cuda_graph=use_cuda_graph)
    with side:
        x = cupy.arange(5) if library == "cupy" else torch.arange(5, device="cuda")
        x = x.cpu().pin_memory() if library == "pinned" else x
        x *= 10
        kernel[(1,)](x[1:2], x[1:2])
        minitri.synchronize()
        step = kernel.best_config.kwargs["STEP"]
        assert x.tolist() == [0, 10 + step, 20 + step, 30 + step, 40 + step]


@pytest.mark.gpu
def test_a_real_gpu_with_no_room_to_spare_tunes_in_place(monkeypatch):
    monkeypatch.setattr(backend.current_device(), "free_bytes", lambda: 0)
    x = minitri.zeros(1 << 20, np.int32)
    kernel = tuned(add_step, do_bench=None)
    kernel[(1,)](x, x)
    assert x.numpy().sum() == 4 * kernel.best_config.kwargs["STEP"] and len(kernel.configs_timings) == 2
