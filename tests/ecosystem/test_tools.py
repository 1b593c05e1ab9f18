"""The helpers that Triton keeps in `triton.tools` and `triton.testing`."""

import os
import time
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, sample

import minitri
import minitri.language as tl
from minitri import testing
from minitri.compat.triton.kernel_times import kernel_milliseconds
from minitri.tools.ragged_tma import atomic_add_ragged, create_ragged_descriptor, load_ragged, store_ragged
from minitri.tools.tensor_descriptor import TensorDescriptor


@pytest.mark.parametrize(("shape", "axis"), [((40, 12), 0), ((40, 2, 12), 0), ((2, 40, 12), 1), ((2, 40, 12), -2)])
def test_ragged_accesses_stay_within_their_sequence(shape, axis):
    @minitri.jit
    def kernel(source, target, total, corner, AXIS: tl.constexpr):
        box = load_ragged(source, 7, 9, corner, AXIS)
        store_ragged(target, 20, 13, corner, box, AXIS)
        atomic_add_ragged(total, 3, 5, corner, box, AXIS)

    arrays = [sample(shape), np.ones(shape, np.float32), np.ones(shape, np.float32)]
    block, corner = [min(extent, 16) if extent != 12 else 16 for extent in shape], [2 * (n == 40) for n in shape]
    kernel[(1,)](*(create_ragged_descriptor(each, block, axis) for each in arrays), tuple(corner), axis)
    source, target, total = (np.moveaxis(each, axis, 0) for each in arrays)
    stored, added = np.ones_like(source), np.ones_like(source)
    stored[22:29], stored[29:33] = source[9:16], 0
    added[5:8] += source[9:12]
    assert_same([target, total], [stored, added])


@pytest.mark.parametrize(("shape", "axis"), [((8, 8), 1), ((8, 8), -1), ((8, 8), 2), ((2, 2, 8, 8), 0)])
def test_what_cannot_be_ragged(shape, axis):
    with pytest.raises(ValueError, match="cannot be ragged"):
        create_ragged_descriptor(sample(shape), shape, axis)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_fp4_numbers(torch):
    from minitri.tools.mxfp import MXFP4Tensor

    values = np.arange(-63, 63, dtype=np.float32).reshape(9, 14) / 8
    expected, coded = values.astype(ml_dtypes.float4_e2m1fn), MXFP4Tensor(torch.from_numpy(values))
    codes = expected.view(np.uint8)
    assert_same([coded.data.numpy(), coded.to(torch.float32).numpy()], [codes, np.float32(expected)])
    assert_same(coded.to_packed_tensor(1).numpy(), codes[:, ::2] + 16 * codes[:, 1::2])
    assert_same(coded.unpack_packed_tensor(coded.to_packed_tensor(0), 0, (9, 14)).numpy(), codes)
    assert MXFP4Tensor(size=1000).random().data.unique().tolist() == list(range(16))


def test_scales(torch):
    from minitri.tools.mxfp import MXScaleTensor

    scales = MXScaleTensor(torch.tensor([1, 7.999, 0.3, 2.0**127, 1e-44, 0, -1, np.inf]))
    assert_same(scales.to(torch.float32).numpy(), np.float32([1, 4, 0.25, 2.0**127, 2.0**-127, *[np.nan] * 3]))
    assert MXScaleTensor(size=(9, 99)).random(0.25, 2).to(torch.float32).unique().tolist() == [0.25, 0.5, 1, 2]


def test_an_axis_that_is_not_there_cannot_be_packed(torch):
    from minitri.tools.mxfp import MXFP4Tensor

    with pytest.raises(AssertionError, match="rank 2 has no axis 2"):
        MXFP4Tensor(size=(4, 4)).random().to_packed_tensor(dim=2)


def test_a_ragged_sequence_can_be_named_as_in_either_release():
    @minitri.jit
    def kernel(source, target, BOTH: tl.constexpr):
        box = load_ragged(source, batch_offset=2, batch_size=3, coords=[0, 0])
        store_ragged(target, slice_off=0, slice_size=4, coords=[0, 0], data=box)
        atomic_add_ragged(target, 4, batch_size=2, coords=[0, 0], data=box, batch_offset=BOTH)

    source, target = sample((8, 4)), np.ones((8, 4), np.float32)
    descriptors = [create_ragged_descriptor(each, [4, 4]) for each in (source, target)]
    kernel[(1,)](*descriptors, None)
    assert_same(target, np.concatenate([source[2:5], np.zeros((1, 4)), source[2:4] + 1, np.ones((2, 4))], dtype="f"))
    with pytest.raises(minitri.CompilationError, match="one of `slice_off` and `batch_offset`"):
        kernel[(1,)](*descriptors, 4)


@pytest.mark.parametrize("debug", [False, True])
def test_a_descriptor_can_round_what_it_loads_to_tf32(debug):
    @minitri.jit
    def kernel(source, whole, rows):
        whole.store([0, 0], source.load([0, 0]))
        rows.store([0, 0], tl.sum(source.gather(tl.zeros([8], tl.int32), 0), 0, keep_dims=True) / 8)

    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, -1 - 2.0**-11 - 2.0**-23, 2 - 2.0**-12, np.inf, np.nan]
    values = np.concatenate([ties, np.random.default_rng(0).uniform(1, 999, 58)], dtype=np.float32)[None]
    values.view(np.uint32)[0, 5] = 0x7FFFFFFF
    arrays = [minitri.to_device(values), minitri.zeros((1, 64)), minitri.zeros((1, 64))]
    # In this range fp16 has the same ten bits.
    for rounds, expected in (False, values), (True, np.float32(np.float16(values))), (False, values):
        source = TensorDescriptor.from_tensor(arrays[0], [1, 64], round_f32_to_tf32=rounds)
        kernel[(1,)](source, *(TensorDescriptor.from_tensor(each, [1, 64]) for each in arrays[1:]), debug=debug)
        np.testing.assert_array_equal(arrays[1].numpy(), expected)
        np.testing.assert_allclose(arrays[2].numpy(), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="`round_f32_to_tf32` needs float32"):
        TensorDescriptor.from_tensor(np.zeros(8, np.float16), [8], round_f32_to_tf32=True)


def test_cublas_takes_its_second_operand_transposed(torch):
    a, b, c = (sample(shape) for shape in ((4, 8), (6, 8), (4, 6)))
    out = torch.empty(4, 6)
    testing.cublas().matmul(*map(torch.from_numpy, (a, b)), out)
    np.testing.assert_allclose(out, a @ b.T, atol=1e-4)
    testing.cublas().gemm(*map(torch.from_numpy, (a, b, c)), out, 2.0, -3.0)
    np.testing.assert_allclose(out, 2 * a @ b.T - 3 * c, atol=1e-4)


@pytest.mark.simulator
def test_a_librarys_own_timer_works_on_the_simulator(torch):
    active = minitri.runtime.driver.active
    interface, cache = active.get_device_interface(), active.get_empty_cache_for_benchmark().fill_(1)
    start, end = interface.Event(enable_timing=True), interface.Event(enable_timing=True)
    start.record()
    active.clear_cache(cache)
    time.sleep(0.02)
    end.record()
    interface.synchronize()
    assert start.elapsed_time(end) >= 20 and not cache.any()
    assert testing.do_bench_proton(lambda: time.sleep(0.02)) >= 20


def test_only_kernels_count_towards_a_profiled_time():
    def event(name, start, duration, device="CUDA"):
        kind = SimpleNamespace(name=device)
        answers = {"name": name, "start_ns": start, "duration_ns": duration, "device_type": kind}
        return SimpleNamespace(**{question: lambda answer=answer: answer for question, answer in answers.items()})

    eviction = "vectorized_elementwise_kernel<4, at::native::FillFunctor<c10::complex<double> >"
    first = [event(eviction, 0, 99), event("add", 1, 2e6), event("Memset (Device)", 2, 99), event("add", 3, 1e6)]
    second = [event(eviction, 4, 99), event("cuLaunchKernel", 5, 99, "CPU"), event("add", 6, 5e6)]
    assert kernel_milliseconds(second + first) == [3, 5]


@pytest.mark.simulator
@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
def test_clocks_are_reset_even_if_they_cannot_be_held(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\necho "$3" >> {tmp_path}/log\necho 1200\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with testing.set_gpu_clock(1200, 1200) as (_, bandwidth):
        assert bandwidth == pytest.approx(1.2 * 2 * 5120 / 8)
    with pytest.raises(RuntimeError, match="memory clock runs at 1200 MHz"), testing.set_gpu_clock(1200, 900):
        pass
    orders = [line.partition("=")[0] for line in (tmp_path / "log").read_text().split() if "query" not in line]
    assert orders == ["--lock-gpu-clocks", "--lock-memory-clocks", "--reset-memory-clocks", "--reset-gpu-clocks"] * 2


def test_cuda_memcheck_refuses_the_cases_that_it_would_check():
    test = testing.cuda_memcheck(size=4)(lambda size: size)
    assert test(size=8) == 8
    with pytest.raises(NotImplementedError, match="cuda_memcheck"):
        test(size=4)
