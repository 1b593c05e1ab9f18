"""The simulator fails PTX that goes wrong on a real GPU, and passes the same PTX once it is mended.

The files in `miscompiled/` are what minitri emitted at commit f48b994, for sm_90a.
"""

import struct
from pathlib import Path

import numpy as np
import pytest
from sim.harness import mapped

from minitri.ir.upgrade import upgrade_ptx
from minitri.sim import Checks, Kernel, Memory, SimulationError, encode_tensor_map

ALL = Checks.all()
I32 = np.int32
ENDLESS = 2**31 - 1


def ptx_of(name, old="", new=""):
    text = (Path(__file__).parent / "miscompiled" / f"{name}.ptx").read_text()
    assert old in text
    return text.replace(old, new)


def launch(ptx, blocks, threads, shared_bytes, arrays, integers=(), maps=(), checks=ALL, **options):
    """Each of `maps` is the position of an array, and then the rest of the arguments of `encode_tensor_map`."""
    memory = Memory()
    places = {id(array): mapped(memory, array) for array in arrays}
    addresses = [places[id(array)] for array in arrays]
    params = struct.pack(f"{len(addresses)}Q{len(integers)}i", *addresses, *integers)
    for position, *shape in maps:
        params += bytes(-len(params) % 64) + encode_tensor_map(addresses[position], *shape)
    Kernel(ptx).launch(memory, (blocks,), threads, shared_bytes, params, checks, **options)


def fault(run, *arguments, **options):
    with pytest.raises(SimulationError) as raised:
        run(*arguments, **options)
    return raised.value


def small_integers(dtype, *shapes):
    generator = np.random.default_rng(0)
    return [generator.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def multiply_cast_operands(ptx):
    a, b, c = small_integers(np.float32, (64, 512), (512, 64), (64, 64))
    shape = 64, ENDLESS, ENDLESS
    maps = [
        (0, 4, shape, (2048, 16), (32, 64, 1), 128),
        (1, 4, shape, (256, 16), (32, 64, 1), 128),
        (2, 4, shape, (256, 16), (16, 64, 1), 64),
    ]
    launch(ptx, 1, 256, 114736, [a, b, c], (64, 512, 1, 1, 1), maps)
    np.testing.assert_array_equal(c, a @ b)


FENCE = "fence.proxy.async.shared::cta; "
PRODUCER_WAITS = "mbarrier.try_wait.parity.shared::cta.b64 %p8"


def test_a_slot_is_refilled_after_unfenced_reads():
    error = fault(multiply_cast_operands, ptx_of("cast_operands"))
    assert error.kind == "proxy" and "cp.async.bulk" in error.ptx_text and "ld.shared" in error.other.text


@pytest.mark.parametrize("place", ["bar.warp.sync", "mbarrier.arrive.expect_tx"], ids=["reader", "producer"])
def test_a_fence_on_the_path_from_the_reads_mends_it(place):
    multiply_cast_operands(ptx_of("cast_operands", place, FENCE + place))


def test_a_fence_before_the_producer_waits_does_not():
    assert (
        fault(multiply_cast_operands, ptx_of("cast_operands", PRODUCER_WAITS, FENCE + PRODUCER_WAITS)).kind == "proxy"
    )


def scan_by_looking_back(seed, checks=ALL):
    """Each program ranks the keys of its tile in 8 bins, and adds up the counts of earlier tiles from their flags."""
    rows = 2
    tiles = 5
    keys = np.random.default_rng(0).integers(0, 8, (rows, tiles * 2048)).astype(I32)
    ranks = np.zeros_like(keys)
    arrays = keys, np.zeros(rows * 8 * tiles, I32), ranks
    launch(ptx_of("look_back_scan"), rows * tiles, 256, 96, arrays, (rows, tiles), checks=checks, seed=seed)
    np.testing.assert_array_equal(ranks, sum(np.cumsum(keys == each, 1) * (keys == each) for each in range(8)))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_warps_that_read_a_flag_for_themselves_lose_step(seed):
    error = fault(scan_by_looking_back, seed)
    assert (error.kind, error.ptx_text, error.other.text) == ("barrier", "bar.sync 0", "bar.sync 0")
    assert error.ptx_line != error.other.line


def test_the_scan_is_right_only_while_its_warps_keep_step():
    scan_by_looking_back(seed=0)
    with pytest.raises(AssertionError, match="not equal"):
        scan_by_looking_back(seed=1, checks=Checks.none())


def multiply_with_inline_barrier(ptx):
    a, b = small_integers(np.float16, (128, 256), (256, 64))
    c = np.zeros((128, 64), np.float32)
    maps = [
        (0, 2, (32, ENDLESS, ENDLESS), (512, 16), (32, 64, 1), 64),
        (1, 2, (64, ENDLESS), (128,), (64, 32), 128),
        (2, 4, (64, ENDLESS), (256,), (32, 64), 128),
    ]
    launch(ptx, 2, 256, 65632, [a, b, c], (256,), maps, seed=1)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


def test_an_arrival_by_copies_may_overtake_the_expected_bytes():
    ptx = ptx_of("inline_bar_sync", "bar.sync 0; mov", "bar.sync 1, 128; mov")
    error = fault(multiply_with_inline_barrier, ptx)
    assert error.kind == "race" and ".noinc" in error.ptx_text and "expect_tx" in error.other.text
    multiply_with_inline_barrier(upgrade_ptx(ptx, "minitri-ir 1"))


def test_an_inline_barrier_waits_for_the_producer():
    ptx = upgrade_ptx(ptx_of("inline_bar_sync"), "minitri-ir 1")
    error = fault(multiply_with_inline_barrier, ptx)
    assert (error.kind, error.ptx_text, error.other.text) == ("deadlock", "bar.sync 0", "bar.sync 3, 256")
    multiply_with_inline_barrier(ptx.replace("bar.sync 0; mov", "bar.sync 1, 128; mov"))


def test_special_registers_show_a_persistent_launch():
    """Ten programs of 128 threads, which store %nctaid and %ntid and find their rows by %ctaid, run on six blocks."""
    a, b = small_integers(np.float16, (640, 64), (64, 64))
    c = np.zeros((640, 64), np.float32)
    seen = np.zeros((10, 2), I32)
    maps = [
        (0, 2, (32, 64, 2**30, 2**30), (128, 16, 2**34), (32, 64, 1, 1), 64),
        (1, 2, (64, ENDLESS), (128,), (64, 32), 128),
        (2, 4, (64, 64, 2**30, 2**30), (256, 16, 2**34), (32, 64, 1, 1), 128),
    ]
    launch(ptx_of("inline_special_registers"), 6, 256, 65632, [a, b, c, seen], (64, 10, 1, 1), maps)
    assert (seen == [6, 256]).all() and not c[384:].any()
    np.testing.assert_array_equal(c[:384], a[:384].astype(np.float32) @ b)


def sum_across_a_grid_barrier(programs, **options):
    x, y = small_integers(I32, programs * 8192, programs * 8192)
    total, arrived, gave_up, out = (np.zeros(size, I32) for size in (1, 1, programs, programs))
    launch(ptx_of("grid_barrier"), programs, 128, 49188, [x, y, total, arrived, gave_up, out], (8192,), **options)
    assert not gave_up.any() and (out == x @ y).all()


def test_pipelining_leaves_no_room_for_the_programs_of_a_grid_barrier():
    error = fault(sum_across_a_grid_barrier, 6, multiprocessors=1)
    assert error.kind == "residency" and "atom" in error.ptx_text
    assert "2 more cannot start" in error.reason and "49188 bytes of shared memory" in error.reason


def test_the_grid_barrier_holds_where_its_programs_fit():
    sum_across_a_grid_barrier(4, multiprocessors=1, seed=1)
    sum_across_a_grid_barrier(12, seed=2)


def read_after_a_flag(ptx, seed):
    """Program 1 stores the data and releases a flag. Program 0 polls it, acquires it, and loads the data."""
    out = np.zeros(512, I32)
    launch(ptx, 2, 128, 4, [np.zeros(512, I32), np.zeros(256, I32), out], seed=seed)
    np.testing.assert_array_equal(out, np.arange(512) + 1)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("name", "mend"), [("unused_acquire", "bar.sync 0;"), ("unused_block_of_acquires", "fence.acq_rel.gpu;")]
)
def test_an_acquire_whose_result_is_unused_is_weakened(name, mend, seed):
    error = fault(read_after_a_flag, ptx_of(name), seed)
    assert error.kind == "race" and "no release and acquire" in error.reason
    assert error.ptx_text.startswith("ld.global") and error.other.text.startswith("st.global")
    read_after_a_flag(ptx_of(name, "ld.global.v4", mend + "ld.global.v4"), seed)


def test_pipelining_puts_loads_that_pass_by_the_cache_through_it():
    """The data follows a relaxed poll, which is enough for the `.cg` loads of the source."""

    def run(ptx):
        out = np.zeros(128, I32)
        launch(ptx, 2, 128, 1540, [np.zeros(1025, I32), np.zeros(1, I32), out], (1024,))
        np.testing.assert_array_equal(out, np.roll(np.arange(1024), -1).reshape(8, 128).sum(0))

    error = fault(run, ptx_of("pipelined_cg_loads"))
    assert error.kind == "race" and "cp.async.ca" in error.ptx_text
    run(ptx_of("pipelined_cg_loads", "cp.async.ca", "fence.acq_rel.gpu; cp.async.ca"))


def read_then_clear(ptx, **options):
    """Widens an array into another, and clears it through a second argument."""
    x = np.arange(1, 4097).astype(np.float16)
    source = x.copy()
    wide = np.zeros(4096, np.float32)
    launch(ptx, 2, 128, 0, [source, source, wide], **options)
    np.testing.assert_array_equal(wide, x)


def test_one_array_through_two_arguments_races():
    error = fault(read_then_clear, ptx_of("read_then_clear"))
    assert error.kind == "race" and error.ptx_text.startswith("st.global") and error.other.text.startswith("ld.global")
    first_store = "st.global.v4.b32 [%d6],"
    read_then_clear(ptx_of("read_then_clear", first_store, "bar.sync 0;" + first_store), seed=1)


def test_that_race_gives_wrong_results_once_warps_drift():
    read_then_clear(ptx_of("read_then_clear"), checks=Checks())
    with pytest.raises(AssertionError, match="not equal"):
        read_then_clear(ptx_of("read_then_clear"), checks=Checks(), seed=1)
