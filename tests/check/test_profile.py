"""The profile's counts, against what can be worked out by hand."""

import linecache

import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri.check import checking

pytestmark = pytest.mark.simulator


def profiled(launch):
    """The counts of the one kernel that is launched, by the label in each line's comment."""
    with checking(profile=True) as checker:
        launch()
    (profile,) = checker.profiles.values()
    return {linecache.getline(*place).partition("# ")[2].strip(): counts for place, counts in profile.lines.items()}


@pytest.mark.parametrize(("stride", "sectors", "efficiency"), [(1, 4, 1), (2, 8, 0.5), (9, 32, 0.125), (0, 1, 0.125)])
def test_sectors(stride, sectors, efficiency):
    @minitri.jit
    def kernel(x_ptr, out_ptr, stride):
        x = tl.load(x_ptr + tl.arange(0, 128) * stride)  # load
        tl.store(out_ptr + tl.program_id(0) * 128 + tl.arange(0, 128), x)  # store

    lines = profiled(lambda: kernel[(3,)](minitri.zeros(2048), minitri.empty(384), stride))
    load, store = lines["load"], lines["store"]
    assert (load.load_requests, load.load_sectors, load.sector_efficiency) == (12, 12 * sectors, efficiency)
    assert (store.loaded, store.stored, store.store_sectors, store.sector_efficiency) == (0, 1536, 48, 1)


@pytest.mark.parametrize(("stride", "ways"), [(0, 1), (1, 1), (2, 2), (32, 32), (33, 1)])
def test_bank_conflicts(stride, ways):
    @minitri.jit
    def kernel(x_ptr, index_ptr, out_ptr):
        x = tl.load(x_ptr + tl.arange(0, 1024))
        y = tl.gather(x, tl.load(index_ptr + tl.arange(0, 32)), 0)  # gather
        tl.store(out_ptr + tl.arange(0, 32), y)

    index = np.arange(32, dtype=np.int32) * stride
    gather = profiled(lambda: kernel[(1,)](minitri.zeros(1024), index, minitri.empty(32), num_warps=1))["gather"]
    assert (gather.wavefronts, gather.conflicts) == (1024 // 32 + ways, ways - 1)


@pytest.mark.parametrize(("arch", "bulk"), [("sm_80", False), ("sm_90a", True)])
def test_a_matmul_as_it_is_really_compiled(arch, bulk):
    @minitri.jit
    def kernel(a_ptr, b_ptr, c_ptr, K):
        m, k = tl.arange(0, 128), tl.arange(0, 64)
        total = tl.zeros((128, 128), tl.float32)
        for done in range(0, K, 64):
            a = tl.load(a_ptr + m[:, None] * K + done + k)
            b = tl.load(b_ptr + (done + k)[:, None] * 128 + m)
            total = tl.dot(a, b, total)  # dot
        tl.store(c_ptr + m[:, None] * 128 + m, total)

    a, c = minitri.zeros((128, 192), np.float16), minitri.empty((128, 128))
    with checking(profile=True) as checker:
        kernel[(1,)](a, a, c, 192, num_warps=8, arch=arch)
    (profile,) = checker.profiles.values()
    total = profile.total
    assert (total.loaded, total.stored, total.flops) == (2 * a.nbytes, c.nbytes, 2 * 128 * 128 * 192)
    assert (total.bulk >= 2 * a.nbytes) == bulk
    assert ["# dot" in linecache.getline(*place) for place, counts in profile.lines.items() if counts.flops] == [True]


@pytest.mark.parametrize(("repeats", "wavefronts"), [(1, 2), (2, 1)])
def test_lanes_in_pairs_load_eight_bytes_in_one_wavefront(repeats, wavefronts):
    @minitri.jit
    def kernel(x_ptr, index_ptr, out_ptr):
        at = tl.arange(0, 32)
        tl.store(out_ptr + at, tl.gather(tl.load(x_ptr + at), tl.load(index_ptr + at), 0))  # gather

    index = np.arange(32, dtype=np.int32) // repeats
    gather = profiled(lambda: kernel[(1,)](np.zeros(32), index, np.zeros(32), num_warps=1))["gather"]
    assert (gather.wavefronts, gather.conflicts) == (2 + wavefronts, 0)


def test_a_profiled_launch_takes_effect_once(capsys):
    @minitri.jit
    def kernel(count_ptr):
        tl.device_print("before", tl.atomic_add(count_ptr, 1))  # atomic

    count = np.zeros(1, np.int32)
    lines = profiled(lambda: [kernel[(1,)](count) for _ in range(2)])
    assert (count[0], lines["atomic"].stored, capsys.readouterr().out.count("before")) == (2, 8, 2)


@pytest.mark.parametrize(("start", "sectors"), [(0, 4), (4, 5)])
def test_where_the_host_put_an_array_makes_no_difference(start, sectors):
    @minitri.jit
    def kernel(x_ptr):
        tl.store(x_ptr + tl.arange(0, 32), 1.0)  # store

    memory = bytearray(512)
    aligned = -np.frombuffer(memory).ctypes.data % 32
    for skew in (0, 16):
        x = np.frombuffer(memory, np.float32, 64, aligned + skew)[start:]
        assert profiled(lambda x=x: kernel[(1,)](x, num_warps=1))["store"].store_sectors == sectors


def test_nothing_is_left_in_place():
    @minitri.jit
    def kernel(out_ptr):
        tl.store(out_ptr + tl.program_id(0), 1)

    empty, out = np.empty, minitri.zeros(2, np.int32)
    with checking(profile=True) as checker:
        kernel[(1,)](out)
    kernel[(2,)](out)
    assert np.empty is empty and checker.launches == 1
