"""A planted fault of each kind is reported at its line, with its program, its element and its argument."""

import numpy as np
import pytest
from support.findings import found, ramp, where

import minitri
import minitri.language as tl
from minitri import settings
from minitri.check import checking

pytestmark = pytest.mark.simulator


@minitri.jit
def copy(x_ptr, out_ptr, reads, writes, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < reads)  # load
    tl.store(out_ptr + at, x, mask=at < writes)  # store


@minitri.jit
def copy_tile(x_ptr, out_ptr, stride, width):
    rows, columns = tl.program_id(1) * 16 + tl.arange(0, 16)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(x_ptr + rows * stride + columns, mask=columns < width)  # load
    tl.store(out_ptr + rows * 64 + columns, x)


# Bounds


@pytest.mark.parametrize("place", [np.asarray, minitri.to_device])
@pytest.mark.parametrize(("size", "warps"), [(1000, 4), (1001, 1), (1023, 8)])
def test_a_load_past_the_end(place, size, warps):
    finding = found(lambda: copy[(2,)](place(ramp(size)), place(ramp(1024)), 1024, 1024, 512, num_warps=warps))
    assert (finding.kind, *where(finding.step)) == ("bounds", "load", (1, 0, 0), (size - 512,), "x_ptr")
    assert f"`x_ptr + {size}` is outside `x_ptr`, which has shape [{size}]" in finding.reason


def test_a_store_past_the_end_is_not_made():
    whole = np.zeros(256, np.float32)
    finding = found(lambda: copy[(2,)](ramp(256), whole[:199], 256, 200, 128))
    assert (finding.kind, *where(finding.step)) == ("bounds", "store", (1, 0, 0), (71,), "out_ptr")
    assert not whole[199:].any()


def test_a_warm_launch_is_checked_too():
    x, short = minitri.to_device(ramp(256)), minitri.to_device(ramp(240))
    for _ in range(2):
        copy[(2,)](x, x, 256, 256, 128)
    assert where(found(lambda: copy[(2,)](x, short, 256, 256, 128)).step) == ("store", (1, 0, 0), (112,), "out_ptr")


def test_an_element_of_a_tile():
    finding = found(lambda: copy_tile[2, 2](ramp(31 * 64 + 37), ramp(32, 64), 64, 64))
    assert where(finding.step) == ("load", (1, 1, 0), (15, 5), "x_ptr")


def test_the_gap_in_a_view():
    finding = found(lambda: copy_tile[2, 1](ramp(20, 64)[:, :40], ramp(32, 64), 64, 41))
    assert (finding.kind, *where(finding.step)) == ("view", "load", (1, 0, 0), (0, 8), "x_ptr")


@pytest.mark.parametrize("view", [lambda x: x[::2], lambda x: np.broadcast_to(x[:6:5], (3, 2))])
def test_a_read_between_the_elements_of_a_view(view):
    finding = found(lambda: copy[(1,)](view(ramp(32)), ramp(4), 2, 2, 4))
    assert (finding.kind, *where(finding.step)) == ("view", "load", (0, 0, 0), (1,), "x_ptr")
    assert "lies between its elements" in finding.reason and "`x_ptr` is not contiguous" in str(finding)


def test_a_read_between_elements_through_an_address_that_was_a_number():
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        tl.store(out_ptr, tl.load((x_ptr.to(tl.int64) + 4).to(tl.pointer_type(tl.float32))))  # load

    finding = found(lambda: kernel[(1,)](ramp(8)[::2], ramp(1)))
    assert (finding.kind, *where(finding.step)) == ("view", "load", (0, 0, 0), (), "x_ptr")


def test_a_stride_in_bytes_gets_a_hint():
    x = ramp(16, 32)
    finding = found(lambda: copy_tile[(1,)](x, ramp(16, 64), x.strides[0], 32))
    assert finding.kind == "bounds" and "`stride` is 128, as in the strides of `x_ptr` in bytes" in str(finding)
    # This width equals the stride in bytes too, but it goes into no address.
    assert not found(lambda: copy_tile[2, 1](x, ramp(16, 64), 32, 128)).notes


def test_a_reversed_view_shows_its_strides_and_gets_a_hint():
    finding = found(lambda: copy[(1,)](ramp(128)[::-1], ramp(128), 128, 128, 128))
    assert finding.kind == "bounds" and "shape [128] and strides [-1]" in finding.reason
    assert "`x_ptr` is not contiguous" in finding.notes[0]


def test_an_overrun_into_another_argument():
    whole = ramp(512)
    finding = found(lambda: copy[(2,)](whole[100:], whole[:200], 256, 201, 128))
    assert (finding.kind, *where(finding.step)) == ("bounds", "store", (1, 0, 0), (72,), "out_ptr")
    assert "That memory is `x_ptr + 100`" in finding.reason


def test_views_of_a_torch_tensor():
    torch = pytest.importorskip("torch")
    whole = torch.ones(512)
    finding = found(lambda: copy[(2,)](whole[200:], whole[:200], 256, 201, 128))
    assert finding.kind == "bounds" and "That memory is `x_ptr + 0`" in finding.reason
    finding = found(lambda: copy[(2,)](whole[:200], torch.ones(256), 256, 256, 128))
    assert (finding.kind, *where(finding.step)) == ("view", "load", (1, 0, 0), (72,), "x_ptr")
    with checking(ignore=["view"]) as checker:
        copy[(2,)](whole[:200], torch.ones(256), 256, 256, 128)
    assert checker.launches == 1


@minitri.jit
def previous(pointer):
    return tl.load(pointer - 1)  # callee


def test_a_scalar_in_a_called_function_shows_the_call():
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        tl.store(out_ptr + tl.program_id(0), previous(x_ptr + 2 - tl.program_id(0)))

    finding = found(lambda: kernel[(3,)](ramp(4), ramp(4)))
    assert where(finding.step) == ("callee", (2, 0, 0), (), "x_ptr")
    assert "`x_ptr - 1`" in finding.reason and "in kernel" in str(finding)


def test_a_pointer_from_a_table():
    @minitri.jit
    def kernel(table_ptr):
        pointer = tl.load(table_ptr).to(tl.pointer_type(tl.float32))
        tl.atomic_add(pointer + tl.arange(0, 64), 1.0)  # atomic

    target = minitri.zeros(60)
    finding = found(lambda: kernel[(1,)](np.array([target.data_ptr()])))
    assert (finding.kind, *where(finding.step)) == ("bounds", "atomic", (0, 0, 0), (60,), "")


def test_the_last_trip_of_a_loop_that_would_be_pipelined():
    @minitri.jit
    def kernel(a_ptr, b_ptr, c_ptr, K):
        m, k = tl.arange(0, 64), tl.arange(0, 32)
        total = tl.zeros((64, 64), tl.float32)
        for done in range(0, K, 32):
            a = tl.load(a_ptr + m[:, None] * K + done + k, mask=done + k < K)
            b = tl.load(b_ptr + (done + k)[:, None] * 64 + m)  # b
            total = tl.dot(a, b, total)
        tl.store(c_ptr + m[:, None] * 64 + m, total)

    a, b = np.ones((64, 80), np.float16), np.ones((80, 64), np.float16)
    assert where(found(lambda: kernel[(1,)](a, b, ramp(64, 64), 80)).step) == ("b", (0, 0, 0), (16, 0), "b_ptr")


# Alignment


def test_an_untrue_promise_of_alignment():
    @minitri.jit
    def kernel(x_ptr, out_ptr, stride):
        start = tl.multiple_of(tl.program_id(0) * stride, 4)
        x = tl.load(x_ptr + start + tl.arange(0, 512))  # load
        tl.store(out_ptr + tl.program_id(0) * 512 + tl.arange(0, 512), x)

    finding = found(lambda: kernel[(2,)](minitri.zeros(2048), minitri.zeros(1024), 513))
    assert (finding.kind, *where(finding.step)) == ("alignment", "load", (1, 0, 0), (0,), "x_ptr")
    assert "`x_ptr + 513` is 4 bytes past a multiple of 16" in finding.reason
    assert "`tl.multiple_of` is false: the value is 1 past a multiple of 4" in str(finding)


def test_a_pointer_cast_to_a_wider_type():
    @minitri.jit
    def kernel(bytes_ptr):
        tl.store((bytes_ptr + 2).to(tl.pointer_type(tl.int32)), 7)  # store

    finding = found(lambda: kernel[(1,)](minitri.zeros(16, np.uint8)))
    assert (finding.kind, *where(finding.step)) == ("alignment", "store", (0, 0, 0), (), "bytes_ptr")


# Memory that nothing wrote


def torch_empty(size, dtype):
    torch = pytest.importorskip("torch")
    return torch.zeros(1).new_empty(size, dtype=getattr(torch, np.dtype(dtype).name))


@pytest.mark.parametrize("make", [minitri.empty, lambda size, dtype: np.empty(size, dtype), torch_empty])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_kernel_reads_more_than_the_last_one_wrote(make, dtype):
    def launch():
        between = make(256, dtype)
        copy[(2,)](ramp(256, dtype=dtype), between, 256, 201, 128)
        copy[(2,)](between, ramp(256, dtype=dtype), 201, 256, 128)
        copy[(2,)](between, ramp(256, dtype=dtype), 203, 256, 128)

    finding = found(launch)
    assert (finding.kind, *where(finding.step)) == ("unwritten", "load", (1, 0, 0), (73,), "x_ptr")


def test_the_host_fills_only_part_of_an_array():
    def launch():
        x = np.empty_like(ramp(300))
        x[:170] = np.nan
        copy[(2,)](x[20:], ramp(256), 256, 256, 128)

    assert where(found(launch).step) == ("load", (1, 0, 0), (22,), "x_ptr")


def test_an_atomic_adds_to_an_empty_array():
    @minitri.jit
    def kernel(total_ptr):
        tl.atomic_add(total_ptr, 1.0)  # atomic

    finding = found(lambda: kernel[(2,)](minitri.empty(1)))
    assert (finding.kind, *where(finding.step)) == ("unwritten", "atomic", (0, 0, 0), (), "total_ptr")


# Races


def test_programs_store_to_overlapping_blocks():
    @minitri.jit
    def kernel(out_ptr):
        at = tl.program_id(0) * 127 + tl.arange(0, 128)
        tl.store(out_ptr + at, tl.program_id(0) + 1)  # store

    finding = found(lambda: kernel[(2,)](np.zeros(256, np.int32)))
    assert (finding.kind, *where(finding.step)) == ("race", "store", (1, 0, 0), (0,), "out_ptr")
    assert where(finding.other) == ("store", (0, 0, 0), (127,), "out_ptr")


def test_a_sum_without_an_atomic():
    @minitri.jit
    def kernel(total_ptr):
        total = tl.load(total_ptr)  # load
        tl.store(total_ptr, total + 1)  # store

    finding = found(lambda: kernel[(4,)](np.zeros(1, np.int32)))
    assert (finding.kind, where(finding.step)[0], where(finding.other)[0]) == ("race", "store", "load")
    assert finding.step.program != finding.other.program


@pytest.mark.parametrize(("writer", "reader"), [(0, 1), (0, 299), (299, 0)])
def test_one_program_loads_what_another_stores(writer, reader):
    """The simulator runs 128 of these programs at a time, so the accesses come in both orders."""

    @minitri.jit
    def kernel(x_ptr, out_ptr, writer, reader):
        at = tl.arange(0, 8)
        tl.store(x_ptr + at, 5.0, mask=tl.program_id(0) == writer)  # store
        if tl.program_id(0) == reader:
            tl.store(out_ptr + at, tl.load(x_ptr + 7 + at))  # load

    finding = found(lambda: kernel[(300,)](ramp(16), ramp(8), writer, reader))
    assert {where(finding.step), where(finding.other)} == {
        ("store", (writer, 0, 0), (7,), "x_ptr"),
        ("load", (reader, 0, 0), (0,), "x_ptr"),
    }


def test_one_program_clears_what_the_others_add_to():
    @minitri.jit
    def kernel(total_ptr):
        if tl.program_id(0) == 0:
            tl.store(total_ptr, 0)  # store
        tl.atomic_add(total_ptr, 1)  # atomic

    finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32)))
    assert (where(finding.step)[:2], where(finding.other)[:2]) == (("atomic", (1, 0, 0)), ("store", (0, 0, 0)))


@pytest.mark.parametrize(("sem", "scope"), [("relaxed", "gpu"), ("acq_rel", "cta")])
def test_a_lock_that_orders_nothing(sem, scope):
    @minitri.jit
    def kernel(lock_ptr, total_ptr, SEM: tl.constexpr, SCOPE: tl.constexpr):
        while tl.atomic_cas(lock_ptr, 0, 1, sem=SEM, scope=SCOPE) == 1:
            pass
        total = tl.load(total_ptr)  # load
        tl.store(total_ptr, total + 1)  # store
        tl.atomic_xchg(lock_ptr, 0, sem=SEM, scope=SCOPE)

    finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32), np.zeros(1, np.int32), sem, scope))
    assert (finding.kind, where(finding.step)[0], where(finding.other)[0]) == ("race", "load", "store")


def test_a_store_after_the_lock_is_given_up():
    @minitri.jit
    def kernel(lock_ptr, total_ptr):
        while tl.atomic_cas(lock_ptr, 0, 1) == 1:
            pass
        total = tl.load(total_ptr)
        tl.atomic_xchg(lock_ptr, 0)
        tl.store(total_ptr, total + 1)  # store

    finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32), np.zeros(1, np.int32)))
    assert finding.kind == "race" and "store" in (where(finding.step)[0], where(finding.other)[0])


@pytest.mark.parametrize("twin", [4, 100, 515, 1023], ids=["same thread", "other warp", "other register", "last"])
def test_a_store_names_an_address_twice(twin):
    @minitri.jit
    def scatter(index_ptr, out_ptr):
        at = tl.arange(0, 1024)
        tl.store(out_ptr + tl.load(index_ptr + at), at + 1)  # store

    index = np.arange(1024, dtype=np.int32)
    index[twin] = 5
    finding = found(lambda: scatter[(1,)](index, np.zeros(1024, np.int32)))
    assert finding.kind == "race" and "two elements" in finding.reason and "`out_ptr + 5`" in finding.reason
    assert {where(finding.step), where(finding.other)} == {("store", (0, 0, 0), (at,), "out_ptr") for at in (5, twin)}


def test_inline_ptx_races_with_its_own_program():
    @minitri.jit
    def kernel(x_ptr):
        at = x_ptr + tl.arange(0, 128)
        text: tl.constexpr = "ld.global.b32 $0, [$1+4]; st.global.b32 [$1], $0;"
        tl.inline_asm_elementwise(text, "=r,l", [at], tl.float32, False, 1)  # asm

    finding = found(lambda: kernel[(1,)](ramp(129)))
    assert (finding.kind, where(finding.step)[0], where(finding.other)[0]) == ("race", "asm", "asm")
    assert "the same program's load of `x_ptr + 1`" in finding.reason


# Deadlocks


def test_a_lock_that_is_never_given_up():
    @minitri.jit
    def kernel(lock_ptr, tries_ptr):
        tries = 0
        while tl.atomic_cas(lock_ptr, 0, 1) == 1:  # spin
            tries += 1
        tl.store(tries_ptr + tl.program_id(0), tries)

    finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32), np.zeros(3, np.int32)))
    assert (finding.kind, *where(finding.step)) == ("deadlock", "spin", (1, 0, 0), (), "lock_ptr")


def test_a_wait_for_more_programs_than_there_are():
    @minitri.jit
    def kernel(count_ptr, tries_ptr):
        tl.atomic_add(count_ptr, 1)
        while tl.load(count_ptr, volatile=True) <= tl.num_programs(0):  # spin
            tl.atomic_add(tries_ptr, 1)

    finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32), np.zeros(1, np.int32)))
    assert (finding.kind, *where(finding.step)) == ("deadlock", "spin", (0, 0, 0), (), "count_ptr")


def test_a_wait_for_programs_that_cannot_start():
    @minitri.jit
    def kernel(count_ptr):
        tl.atomic_add(count_ptr, 1)
        while tl.load(count_ptr, volatile=True) < tl.num_programs(0):  # spin
            pass

    with settings.override(sim_multiprocessors=1):
        finding = found(lambda: kernel[(3,)](np.zeros(1, np.int32), num_warps=32))
    assert (finding.kind, *where(finding.step)) == ("residency", "spin", (0, 0, 0), (), "count_ptr")
    assert "1 more cannot start" in finding.reason


# Overflow


def test_a_product_overflows():
    """The offset wraps right round to zero, so the access itself is in bounds."""

    @minitri.jit
    def kernel(x_ptr, out_ptr, stride):
        rows = tl.program_id(0) * 4 + tl.arange(0, 4)
        starts = rows * stride  # product
        at = starts.to(tl.int64)[:, None] + tl.arange(0, 8)
        x = tl.load(x_ptr + at, mask=(rows % 4 == 0)[:, None])  # load
        tl.store(out_ptr + tl.program_id(0), tl.sum(x))

    finding = found(lambda: kernel[(2,)](ramp(8), ramp(2), 1 << 30))
    assert (finding.kind, *where(finding.step)) == ("overflow", "product", (1, 0, 0), (0, 0), "x_ptr")
    assert where(finding.other)[0] == "load"


def test_a_sum_overflows_in_one_element():
    @minitri.jit
    def kernel(out_ptr, start):
        at = start + tl.arange(0, 256)  # sum
        tl.store(out_ptr + (at.to(tl.int64) - start), 1.0)

    finding = found(lambda: kernel[(1,)](ramp(256), 2**31 - 77))
    assert (finding.kind, *where(finding.step)) == ("overflow", "sum", (0, 0, 0), (77,), "out_ptr")


def test_an_offset_overflows_in_a_loop_and_is_used_after_it():
    @minitri.jit
    def kernel(out_ptr, step, trips):
        offset = 0
        for _ in range(trips):
            if step > 0:
                offset += step  # sum
        while trips > 0:
            trips -= 1
            offset *= 1
        tl.store(out_ptr + offset, 1.0)

    finding = found(lambda: kernel[(1,)](ramp(4), 1 << 30, 4))
    assert (finding.kind, *where(finding.step)) == ("overflow", "sum", (0, 0, 0), (), "out_ptr")


def test_a_wide_index_is_narrowed():
    @minitri.jit
    def kernel(index_ptr, out_ptr):
        at = tl.load(index_ptr + tl.arange(0, 4)).to(tl.int32)  # conversion
        tl.store(out_ptr + at, 1.0)

    finding = found(lambda: kernel[(1,)](np.array([0, 1, 2**32 + 2, 3]), ramp(4)))
    assert (finding.kind, *where(finding.step)) == ("overflow", "conversion", (0, 0, 0), (2,), "out_ptr")


# What the kernel does for itself


def test_a_load_in_inline_ptx():
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        at = tl.arange(0, 128)
        x = tl.inline_asm_elementwise("ld.global.b32 $0, [$1];", "=r,l", [x_ptr + at], tl.float32, False, 1)  # asm
        tl.store(out_ptr + at, x)

    finding = found(lambda: kernel[(1,)](ramp(100), ramp(128)))
    assert (finding.kind, *where(finding.step)) == ("bounds", "asm", (0, 0, 0), (), "x_ptr")


def test_a_kernel_from_a_file_of_ptx(tmp_path):
    (tmp_path / "copy.ptx").write_text(copy[(2,)](ramp(256), ramp(256), 256, 256, 128).asm["ptx"])
    finding = found(lambda: minitri.compile(tmp_path / "copy.ptx")[(2,)](ramp(256), ramp(240), 256, 256))
    assert (finding.kind, *where(finding.step)) == ("bounds", "store", (1, 0, 0), (), "out_ptr")
