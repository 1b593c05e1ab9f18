"""C is given only pointers, and must still be right for arrays that overlap and for those that int32 cannot span."""

import numpy as np
import pytest

import minitri
import minitri.language as tl
from tests.export.toolchain import ptx_only

FAR = 1_100_000_000


@minitri.jit
def write_then_read(first_ptr, second_ptr, out_ptr):
    at = tl.arange(0, 1024)
    tl.store(first_ptr + at, at)
    tl.store(out_ptr + at, tl.load(second_ptr + 1023 - at))


@minitri.jit
def far_rows(x_ptr, out_ptr, stride):
    row = tl.program_id(0)
    at = tl.arange(0, 128)
    tl.store(out_ptr + row * 128 + at, tl.load(x_ptr + (row * stride + at)))


@pytest.fixture(scope="module")
def reverse(toolchain):
    return toolchain.build(ptx_only(write_then_read, "*i32, *i32, *i32", grid="1", targets=80))


@pytest.fixture(scope="module")
def gather(toolchain):
    return toolchain.build(ptx_only(far_rows, "*i8, *i8, i32", grid="3", targets=80))


def zeros(count=1024):
    return minitri.zeros(count, np.int32)


def test_arrays_that_are_apart_get_the_fastest_variant(reverse, mock_gpu):
    second, out = minitri.to_device(np.arange(1024, dtype=np.int32) * 3), zeros()
    assert reverse(zeros(), second, out).endswith("alignment 1")
    np.testing.assert_array_equal(out.numpy(), np.arange(1024)[::-1] * 3)
    assert len(mock_gpu.calls("cuPointerGetAttributes")) == 3


@pytest.mark.parametrize("sizes", [{}, {"first_ptr_bytes": 4096, "second_ptr_bytes": 4096}, {"first_ptr_bytes": 4096}])
def test_a_program_sees_its_own_writes_through_another_pointer(reverse, mock_gpu, sizes):
    both, out = zeros(1028), zeros()
    assert reverse(both, both.data_ptr() + 16, out, **sizes).endswith("without noalias")
    np.testing.assert_array_equal(out.numpy(), np.r_[4:1024, [0] * 4][::-1])


def test_stated_sizes_tell_neighbours_apart_without_the_driver(reverse, mock_gpu):
    arena = zeros(3 * 1024)
    pointers = [arena.data_ptr() + 4096 * at for at in range(3)]
    sizes = dict.fromkeys(["first_ptr_bytes", "second_ptr_bytes", "out_ptr_bytes"], 4096)
    assert reverse(*pointers, **sizes).endswith("alignment 1") and not mock_gpu.calls("cuPointerGetAttributes")
    assert reverse(*pointers, **sizes | {"first_ptr_bytes": 4097}).endswith("without noalias")
    assert "noalias" in reverse(*pointers, **sizes | {"first_ptr_bytes": 2**64 - 1})


def test_an_array_may_span_ranges_that_were_reserved_end_to_end(reverse, mock_gpu):
    both, out = zeros(1536), zeros()
    mock_gpu.reservations = [(both.data_ptr() + 2048 * at, 2048) for at in range(3)]
    assert reverse(both, both.data_ptr() + 2048, out).endswith("without noalias")
    np.testing.assert_array_equal(out.numpy(), np.r_[512:1024, [0] * 512][::-1])
    assert reverse(both, zeros(), out).endswith("alignment 1")


def test_memory_that_the_driver_does_not_know_may_be_anything(reverse, mock_gpu):
    out = zeros()
    mock_gpu.failures["cuPointerGetAttributes"] = 1
    assert "noalias" in reverse(zeros(), zeros(), out)


@pytest.mark.parametrize("pieces", [0, 1, 3, 40], ids="{} ranges".format)
def test_offsets_into_a_huge_array_are_exact(gather, mock_gpu, pieces):
    huge = np.zeros(2 * FAR + 4000, np.uint8)  # its pages cost nothing until they are touched
    rows = np.random.default_rng(0).integers(1, 99, (3, 128), np.uint8)
    for row in range(3):
        huge[row * FAR :][:128] = rows[row]
    address = mock_gpu.memory.map(huge)
    mock_gpu.reservations = [(address + at * (len(huge) // pieces), len(huge) // pieces) for at in range(pieces)]
    out = minitri.zeros((3, 128), np.uint8)
    assert "int32-offsets" in gather(address, out, FAR)
    np.testing.assert_array_equal(out.numpy(), rows)
    mock_gpu.memory.free(address)
    assert gather(minitri.to_device(rows[::-1]), out, 128).endswith("alignment 1")
    np.testing.assert_array_equal(out.numpy(), rows[::-1])


def test_what_is_assumed_is_not_tested(toolchain, mock_gpu):
    assume = "noalias", "int32-offsets"
    exported = ptx_only(write_then_read, "*i32, *i32, *i32", grid="1", targets=80, assume=assume)
    arena = minitri.to_device(np.arange(3 * 1024, dtype=np.int32))
    assert toolchain.build(exported)(*(arena.data_ptr() + 4096 * at for at in range(3))).endswith("alignment 1")
    np.testing.assert_array_equal(arena.numpy()[2048:], np.arange(1024, 2048)[::-1])
    assert not mock_gpu.calls("cuPointerGetAttributes") and "NOT tested: noalias" in exported.header
