"""Each checker finds its fault, and lets the nearest legal program through."""

import pickle

import attrs
import numpy as np
import pytest
from sim.harness import run

from minitri.sim import Checks, SimulationError

# %own and %mine are a thread's word in shared and global memory; %next is its neighbour's, %far another warp's.
PROLOGUE = """.reg .b32 %own, %next, %far; .reg .b64 %mine;
mad.lo.u32 %own, %t, 4, %smem; xor.b32 %next, %own, 4; xor.b32 %far, %own, 128; mad.wide.u32 %mine, %t, 4, %x;
setp.lt.u32 %p0, %t, 32; setp.eq.u32 %p1, %t, 0;
"""
WRITE, READ_NEXT, READ_FAR = "st.shared.b32 [%own], %t;", "ld.shared.b32 %r1, [%next];", "ld.shared.b32 %r1, [%far];"
OUTPUT = "st.global.b32 [%mine], %r1;"
COPY = "cp.async.ca.shared.global [%own], [%mine], 4; cp.async.commit_group;"
HALF = "mov.b16 %h0, 0x3C00; mov.b32 %r1, {%h0, %h1};"
MBARRIER = "@%p1 mbarrier.init.shared.b64 [%smem+256], {}; bar.sync 0;"
ARRIVE = "mbarrier.arrive.shared.b64 _, [%smem+256];"
AWAIT = "W: mbarrier.{}_wait.parity.shared.b64 %p2, [%smem+256], 0; @!%p2 bra W;"

# name: (kind, the faulty program, the legal one)
CASES = {
    "unset register": ("poison", "add.u32 %r1, %r2, 1;" + OUTPUT, "add.u32 %r1, %r2, 1; mov.u32 %r1, 0;" + OUTPUT),
    "set in some lanes": ("poison", "@%p0 mov.u32 %r1, 1;" + OUTPUT, "@%p0 mov.u32 %r1, 1; @%p0 " + OUTPUT),
    "selected": (
        "poison",
        "@%p0 mov.u32 %r2, 1; selp.b32 %r1, 0, %r2, %p0;" + OUTPUT,
        "@%p0 mov.u32 %r2, 1; selp.b32 %r1, %r2, 0, %p0;" + OUTPUT,
    ),
    "shuffled": (
        "poison",
        "@%p1 mov.u32 %r2, 1; shfl.sync.idx.b32 %r1, %r2, 1, 31, -1; @%p0 " + OUTPUT,
        "@%p1 mov.u32 %r2, 1; shfl.sync.idx.b32 %r1, %r2, 0, 31, -1; @%p0 " + OUTPUT,
    ),
    "branch": (
        "poison",
        "or.pred %p2, %p5, %p0; @%p2 ret;",
        "and.pred %p2, %p5, %p0; and.pred %p2, %p2, !%p0; @%p2 ret;",
    ),
    "guard of arithmetic": ("poison", "mov.u32 %r1, 0; @%p5 mov.u32 %r1, 1;" + OUTPUT, "@%p5 mov.u32 %r1, 1;"),
    "address": ("poison", "ld.global.b32 %r1, [%rd5];", "setp.gt.u32 %p2, %t, 99; @%p2 ld.global.b32 %r1, [%rd5];"),
    "unset shared memory": ("poison", "@%p0 " + WRITE + "bar.sync 0;" + READ_FAR + OUTPUT, READ_FAR),
    "half of a pair": (
        "poison",
        HALF + "add.f16x2 %r1, %r1, %r1; st.shared.b32 [%own], %r1; ld.shared.b16 %h2, [%own+2]; st.b16 [%mine], %h2;",
        HALF + "add.f16x2 %r1, %r1, %r1; st.shared.b32 [%own], %r1; ld.shared.b16 %h2, [%own]; st.b16 [%mine], %h2;",
    ),
    "byte of a word": (
        "poison",
        HALF + "shr.u32 %r1, %r1, 8;" + OUTPUT,
        HALF + "prmt.b32 %r1, %r1, 0, 0x1010;" + OUTPUT,
    ),
    "past the end": ("bounds", "ld.global.b32 %r1, [%mine+4];", "@%p0 ld.global.b32 %r1, [%mine+4];"),
    "before the start": ("bounds", "st.global.b32 [%mine+-4], 0;", "@!%p1 st.global.b32 [%mine+-4], 0;"),
    "past shared memory": ("bounds", "st.shared.b32 [%own+264], %t;", "st.shared.b32 [%own+256], %t;"),
    "copy past the end": (
        "bounds",
        "cp.async.ca.shared.global [%own], [%mine+4], 4, 1;",
        "cp.async.ca.shared.global [%own], [%mine+4], 4, !%p0;",
    ),
    "global vector": ("alignment", "@%p0 ld.global.v2.b32 {%r1, %r2}, [%mine];", "ld.global.v2.b32 {%r1, %r2}, [%x];"),
    "shared word": ("alignment", "ld.shared.b32 %r1, [%own+2];", "ld.shared.b16 %h1, [%own+2];"),
    "within a warp": ("race", WRITE + READ_NEXT, WRITE + "bar.warp.sync -1;" + READ_NEXT),
    "between warps": ("race", WRITE + "bar.warp.sync -1;" + READ_FAR, WRITE + "bar.sync 0;" + READ_FAR),
    "write after read": ("race", READ_FAR + "ld.shared.b32 %r2, [%own];" + WRITE, READ_FAR + "bar.sync 0;" + WRITE),
    "in one instruction": ("race", "st.shared.b32 [%smem], %t;", "st.shared.b32 [%smem], 7;"),
    "write after write": (
        "race",
        WRITE + "st.shared.b32 [%far], %t;",
        WRITE + "xor.b32 %r1, %t, 32; st.shared.b32 [%far], %r1;",
    ),
    "neighbouring bytes": (
        "race",
        "add.u32 %r2, %smem, %t; st.shared.b8 [%r2], %t; ld.shared.b8 %r1, [%r2+1];",
        "add.u32 %r2, %smem, %t; st.shared.b8 [%r2], %t; ld.shared.b8 %r1, [%r2];",
    ),
    "atomic and load": (
        "race",
        "red.shared.add.u32 [%smem], 1; ld.shared.b32 %r1, [%smem];",
        "red.shared.add.u32 [%own], 1; red.shared.add.u32 [%far], 1;",
    ),
    "arriving does not acquire": (
        "race",
        WRITE + "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64; @%p0 " + READ_FAR,
        WRITE + "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64; @!%p0 " + READ_FAR,
    ),
    "one lane arrives for its warp": (
        "race",
        MBARRIER.format(1) + f"@%p0 {WRITE} @%p1 {ARRIVE} @%p0 ret;" + AWAIT.format("try") + READ_FAR,
        MBARRIER.format(1) + f"@%p0 {WRITE} bar.warp.sync -1; @%p1 {ARRIVE} @%p0 ret;" + AWAIT.format("try") + READ_FAR,
    ),
    "copy not awaited": ("async", COPY + "bar.sync 0;" + READ_FAR, COPY + "cp.async.wait_all; bar.sync 0;" + READ_FAR),
    "newest group left": (
        "async",
        COPY + "cp.async.wait_group 1; ld.shared.b32 %r1, [%own];",
        COPY + "cp.async.commit_group; cp.async.wait_group 1; ld.shared.b32 %r1, [%own];",
    ),
    "wait after the barrier": (
        "race",
        COPY + "bar.sync 0; cp.async.wait_group 0;" + READ_FAR,
        COPY + "cp.async.wait_group 0; bar.sync 0;" + READ_FAR,
    ),
    "source of a copy": (
        "async",
        COPY + "st.global.b32 [%mine], 5; cp.async.wait_all;",
        COPY + "cp.async.wait_all; st.global.b32 [%mine], 5;",
    ),
    "different barriers": ("deadlock", "@%p0 bar.sync 0; @!%p0 bar.sync 1;", "@%p0 ret; bar.sync 1;"),
    "an arrival short": (
        "deadlock",
        MBARRIER.format(65) + ARRIVE + AWAIT.format("test"),
        MBARRIER.format(64) + "@!%p0 bra LATE;" + ARRIVE + AWAIT.format("test") + "ret; LATE:" + ARRIVE,
    ),
    "mbarrier overwritten": (
        "barrier",
        MBARRIER.format(64) + "st.shared.b32 [%smem+260], 0; bar.sync 0;" + ARRIVE,
        MBARRIER.format(64) + "st.shared.b32 [%smem+264], 0; bar.sync 0;" + ARRIVE,
    ),
    "trap": ("trap", "@%p1 trap;", "@%p1 ret; @%p1 trap;"),
}
SWITCHES = {"poison": "poison", "bounds": "bounds", "race": "races", "async": "async_ownership"}


def launch(body, checks=None, **options):
    x = np.zeros(64, np.uint32)
    run(PROLOGUE + body, threads=64, blocks=3, shared_bytes=512, checks=checks, x=x, **options)
    return x


@pytest.mark.parametrize("name", CASES)
def test_fault_is_found_and_legal_neighbour_is_not(name):
    kind, faulty, legal = CASES[name]
    launch(legal)
    with pytest.raises(SimulationError) as error:
        launch(faulty)
    assert error.value.kind == kind
    if kind in SWITCHES and name != "address":  # an undefined address is also a wrong one
        launch(faulty, attrs.evolve(Checks(), **{SWITCHES[kind]: False}))


def test_a_reader_need_follow_only_one_of_two_equal_writers():
    body = "and.b32 %r2, %t, 31; mad.lo.u32 %r3, %r2, 4, %smem; st.shared.b32 [%r3], %r2; bar.warp.sync -1;"
    x = launch(body + "xor.b32 %r3, %r3, 4; ld.shared.b32 %r1, [%r3];" + OUTPUT)
    assert np.array_equal(x, np.arange(64) % 32 ^ 1)


def test_a_race_is_found_after_a_long_history():
    loop = f"mov.u32 %r5, 0; L: {WRITE} bar.warp.sync -1; {READ_NEXT} bar.warp.sync -1;"
    loop += "add.u32 %r5, %r5, 1; setp.lt.u32 %p2, %r5, 1500; @%p2 bra L;"
    with pytest.raises(SimulationError, match="race") as error:
        launch(loop + READ_FAR)
    assert "%far" in error.value.ptx_text


def test_an_error_says_where_and_survives_pickling():
    body = ".loc 1 17 4\nsetp.eq.u32 %p2, %block, 2;\n@%p2 ld.global.b32 %r1, [%mine+8];"
    with pytest.raises(SimulationError) as raised:
        launch(body, preamble='.file 1 "dir//kernel.py"')
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.source_file, error.source_line, error.ptx_text) == ("dir//kernel.py", 17, body.splitlines()[-1][:-1])
    assert (error.block, error.thread, error.allocation) == ((2, 0, 0), 62, "x")
    for words in ["offset 256", "'x'", "kernel.py:17", f"PTX line {error.ptx_line}", "block (2, 0, 0), thread 62"]:
        assert words in str(error)


def test_a_race_names_both_instructions():
    with pytest.raises(SimulationError) as raised:
        launch(WRITE + READ_FAR)
    assert (raised.value.other.text + ";", raised.value.ptx_text + ";") == (WRITE, READ_FAR)
