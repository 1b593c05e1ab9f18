"""Control flow, warps, memory spaces, atomics and launches."""

import struct

import numpy as np
import pytest
from ml_dtypes import bfloat16
from sim.harness import evaluate, module, run

from minitri.sim import Kernel, Memory, SimulationError

LANES = np.arange(64, dtype=np.uint32)
OWN = "mad.wide.u32 %rd0, %t, 4, %out;"


def test_divergent_loops_meet_again():
    text = """mov.u32 %d, 0; mov.u32 %r1, %a;
        AGAIN: setp.eq.u32 %p0, %r1, 0; @%p0 bra DONE; add.u32 %d, %d, %r1; sub.u32 %r1, %r1, 1; bra AGAIN;
        DONE: shfl.sync.bfly.b32 %d, %d, 1, 31, -1"""
    assert np.array_equal(evaluate(text, "u4", LANES), (LANES * (LANES + 1) // 2)[LANES ^ 1])


def test_a_shuffle_waits_for_lanes_that_took_a_later_path():
    text = """mov.u32 %r1, %a; setp.lt.u32 %p0, %a, 7; @%p0 bra COLD;
        JOIN: shfl.sync.idx.b32 %d, %r1, 3, 31, -1; bra END;
        COLD: add.u32 %r1, %r1, 100; bra JOIN;
        END: fence.sc.cta"""
    assert evaluate(text, "u4", LANES).tolist() == [103] * 32 + [35] * 32


def test_inner_scopes_have_their_own_registers_and_labels():
    block = "{ .reg .b32 %r1; .reg .pred p; mov.u32 %r1, 0; L: add.u32 %r1, %r1, 1; add.u32 %d, %d, 1;"
    block += " setp.lt.u32 p, %r1, 3; @p bra L; }"
    text = f"mov.u32 %r1, %a; mov.u32 %d, 0; {block} /* ; */ {block} add.u32 %d, %d, %r1"
    assert np.array_equal(evaluate(text, "u4", LANES), LANES + 6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("shfl.sync.up.b32 %d|%p0, %a, 2, 0, -1; @!%p0 mov.u32 %d, 99", lambda i: i - 2 if i % 32 >= 2 else 99),
        ("shfl.sync.down.b32 %d, %a, 3, 0x181f, -1", lambda i: i + 3 if i % 8 < 5 else i),
        ("add.u32 %r1, %a, 5; shfl.sync.idx.b32 %d, %a, %r1, 31, -1", lambda i: i // 32 * 32 + (i + 5) % 32),
        ("setp.lt.u32 %p0, %a, 35; vote.sync.ballot.b32 %d, !%p0, -1", lambda i: 0 if i < 32 else 2**32 - 8),
        ("setp.lt.u32 %p0, %a, 35; vote.sync.all.pred %p0, %p0, -1; selp.b32 %d, 1, 0, %p0", lambda i: i < 32),
        ("redux.sync.add.u32 %d, %a, -1", lambda i: 496 + i // 32 * 1024),
        ("and.b32 %r1, %a, 16; shl.b32 %r1, 0xffff, %r1; redux.sync.max.s32 %d, %a, %r1", lambda i: i | 15),
        ("shr.u32 %r1, %a, 2; match.any.sync.b32 %d, %r1, -1", lambda i: 15 << (i & 28)),
        ("elect.sync _|%p0, -1; selp.b32 %d, 1, 0, %p0", lambda i: i % 32 == 0),
        (
            "mov.u32 %d, 0; setp.ge.u32 %p0, %a, 3; @%p0 bra L; activemask.b32 %d; L: fence.sc.cta",
            lambda i: 7 * (i < 3),
        ),
        ("mov.u32 %d, %lanemask_lt", lambda i: 2 ** (i % 32) - 1),
    ],
)
def test_warp_instructions(text, expected):
    assert evaluate(text, "u4", LANES).tolist() == [expected(i) for i in range(64)]


def test_every_block_of_a_large_grid_runs_once():
    body = """mov.u32 %r0, %ctaid.z; mov.u32 %r1, %nctaid.y; mov.u32 %r2, %ctaid.y; mad.lo.u32 %r0, %r0, %r1, %r2;
        mad.lo.u32 %r0, %r0, 70, %block; mad.wide.u32 %rd0, %r0, 4, %out; red.global.add.u32 [%rd0], %r0;"""
    memory = Memory()
    address = memory.allocate(4 * 1050)
    out = memory.view(address, 4 * 1050).view(np.uint32)
    out[:] = 0
    Kernel(module(body, ["out"])).launch(memory, (70, 5, 3), 40, 0, struct.pack("Q", address))
    assert np.array_equal(out, 40 * np.arange(1050))


def test_generic_addresses_reach_every_space():
    out = np.zeros(32, np.int32)
    body = f""".local .align 4 .b8 own[8]; .shared .align 4 .b32 fixed[32]; {OWN}
        mov.u64 %rd1, own; cvta.local.u64 %rd1, %rd1; mov.u64 %rd2, fixed; cvta.shared.u64 %rd2, %rd2;
        mad.wide.u32 %rd2, %t, 4, %rd2; setp.lt.u32 %p0, %t, 9; selp.b64 %rd1, %rd1, %rd2, %p0;
        ld.const.s8 %r1, [table+2]; mul.lo.s32 %r1, %r1, %t; st.u32 [%rd1], %r1; ld.u32 %r2, [%rd1];
        st.u32 [%rd0], %r2;"""
    run(body, preamble=".const .align 1 .b8 table[4] = {1, 2, 253};", out=out)
    assert np.array_equal(out, -3 * np.arange(32))


def test_one_load_may_reach_several_allocations():
    x, y, out = np.array([5], np.int32), np.array([6], np.int32), np.zeros(32, np.int32)
    body = f"{OWN} setp.lt.u32 %p0, %t, 3; selp.b64 %rd1, %x, %y, %p0; ld.global.nc.L1::evict_last.b32 %r1, [%rd1];"
    run(body + "st.global.b32 [%rd0], %r1;", x=x, y=y, out=out)
    assert out.tolist() == [5] * 3 + [6] * 29


@pytest.mark.parametrize("space", ["global", "shared"])
def test_atomics_give_each_thread_its_own_ticket(space):
    out, counter = np.zeros(64, np.uint32), np.zeros(2, np.uint32)
    base = "%counter" if space == "global" else "smem"
    body = f"""{OWN} st.shared.b64 [%smem], 0; bar.sync 0; and.b32 %r1, %t, 1; mov.u64 %rd1, {base};
        mad.wide.u32 %rd1, %r1, 4, %rd1; atom.{space}.relaxed.gpu.add.u32 %r2, [%rd1], 1; st.global.b32 [%rd0], %r2;"""
    run(body, threads=64, shared_bytes=8, out=out, counter=counter)
    assert sorted(out[::2]) == sorted(out[1::2]) == list(range(32))


@pytest.mark.parametrize(
    ("text", "dtype", "before", "after"),
    [
        ("red.global.max.s32 [%x], %t;", "i4", [-5], [31]),
        ("red.global.inc.u32 [%x], 9;", "u4", [0], [2]),
        ("atom.global.cas.b32 %r1, [%x], %t, 40;", "u4", [7], [40]),
        ("red.global.add.f64 [%x], 0.5;", "f8", [1], [17]),
        ("mov.b32 %r1, 0x40003C00; red.global.add.noftz.f16x2 [%x], %r1;", "f2", [0, 1], [32, 65]),
        ("mov.b16 %h0, 0x3F80; red.global.add.noftz.bf16 [%x], %h0;", bfloat16, [250], [256]),
        ("atom.global.add.v4.f32 {%r1, %r2, %r3, _}, [%x], {1.0, 2.0, 3.0, 4.0};", "f4", [0] * 4, [32, 64, 96, 128]),
    ],
)
def test_atomic_updates(text, dtype, before, after):
    x = np.array(before, dtype)
    run(text, x=x)
    assert x.tolist() == after


def test_a_spin_lock_between_blocks():
    state = np.zeros(2, np.int32)
    body = """setp.eq.u32 %p0, %t, 0;
        SPIN: @%p0 atom.global.acquire.gpu.cas.b32 %r1, [%state], 0, 1; @%p0 st.shared.b32 [%smem], %r1; bar.sync 0;
        ld.shared.b32 %r2, [%smem]; bar.sync 0; setp.ne.u32 %p1, %r2, 0; @%p1 bra SPIN;
        ld.global.b32 %r3, [%state+4]; add.u32 %r3, %r3, 1; bar.sync 0; @%p0 st.global.b32 [%state+4], %r3;
        @%p0 atom.global.release.gpu.exch.b32 %r1, [%state], 0;"""
    run(body, threads=64, blocks=12, shared_bytes=4, state=state)
    assert state.tolist() == [0, 12]


WAIT_FOR_ALL = """setp.ne.u32 %p0, %t, 0; @%p0 bra JOIN; red.global.add.u32 [%count], 1; mov.u32 %r2, 0;
    SPIN: {} ld.volatile.global.b32 %r1, [%count]; setp.lt.u32 %p1, %r1, 40; @%p1 bra SPIN;
    JOIN: bar.sync 0;"""


COUNTING = [
    "",
    "add.u32 %r2, %r2, 1;",
    "red.global.add.u32 [%count+4], 1;",
    "add.u32 %r2, %r2, 1; st.global.b32 [%count+4], %r2;",
]


@pytest.mark.parametrize("counting", COUNTING)
def test_blocks_may_wait_for_blocks_of_a_later_batch(counting):
    count = np.zeros(2, np.int32)
    run(WAIT_FOR_ALL.format(counting), threads=1024, blocks=40, count=count)
    assert count[0] == 40


@pytest.mark.parametrize("counting", COUNTING)
def test_a_spin_that_nothing_ends_is_a_deadlock(counting):
    with pytest.raises(SimulationError, match="deadlock(.|\n)*ld.volatile"):
        run(WAIT_FOR_ALL.format(counting), threads=1024, blocks=39, count=np.zeros(2, np.int32))


def test_a_spin_on_an_ordinary_load_is_a_deadlock():
    with pytest.raises(SimulationError, match="deadlock(.|\n)*ld.global"):
        run("L: ld.global.b32 %r0, [%x]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;", x=np.zeros(1, np.int32))


def test_a_loop_that_a_count_in_memory_ends_is_no_deadlock():
    """The registers are the same at each trip's end, and only memory shows the progress."""
    x = np.zeros(1, np.int32)
    body = """L: red.global.add.u32 [%x], 1; ld.volatile.global.b32 %r0, [%x]; setp.lt.u32 %p0, %r0, 2000;
        mov.u32 %r0, 0; @%p0 bra L;"""
    run(body, threads=1, x=x)
    assert x[0] == 2000


def test_a_counted_loop_of_idle_atomics_is_no_deadlock():
    x = np.array([99], np.int32)
    body = """mov.u32 %r0, 0; L: atom.global.max.s32 %r1, [%x], 0; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 200;
        @%p0 bra L; st.global.b32 [%x], %r0;"""
    run(body, x=x)
    assert x[0] == 200


def text_variable(name, text):
    return f".global .align 1 .b8 {name}[{len(text) + 1}] = {{{', '.join(map(str, text.encode()))}}};"


def test_printing(capsys):
    preamble = ".extern .func (.param .b32 result) vprintf (.param .b64 a, .param .b64 b);"
    body = """.local .align 8 .b8 depot[24]; st.local.b32 [depot], %t; st.local.f64 [depot+8], 2.5;
        st.local.b64 [depot+16], -3; cvta.local.u64 %rd1, depot; cvta.global.u64 %rd0, format;
        { .param .b64 param0; .param .b64 param1; .param .b32 retval0;
          st.param.b64 [param0], %rd0; st.param.b64 [param1+0], %rd1;
          call.uni (retval0),
          vprintf, (param0, param1);
          ld.param.b32 %r1, [retval0]; }"""
    run(body, threads=2, preamble=preamble + text_variable("format", "%2u: %.2f %lli%%\n"))
    assert capsys.readouterr().out == " 0: 2.50 -3%\n 1: 2.50 -3%\n"


def test_a_failed_assertion():
    body = """setp.ne.u32 %p0, %t, 5; @%p0 ret; cvta.global.u64 %rd0, words; cvta.global.u64 %rd1, file;
        { .param .b64 a, b, d, e; .param .b32 c; st.param.b64 [a], %rd0; st.param.b64 [b], %rd1; st.param.b32 [c], 12;
          st.param.b64 [d], %rd1; st.param.b64 [e], 1; call.uni __assertfail, (a, b, c, d, e); }"""
    prototype = ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);"
    with pytest.raises(SimulationError, match="k.py:12.*x > 0") as error:
        run(body, preamble=prototype + text_variable("words", "x > 0") + text_variable("file", "k.py"))
    assert (error.value.kind, error.value.thread) == ("assert", 5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("frobnicate.b32 %r0, %r1;", "unknown instruction"),
        ("add.sideways.s32 %r0, %r1, 1;", "unknown instruction"),
        ("popc.f32 %r0, %r1;", "unknown form"),
        ("add.s32 %r0, %r1;", "takes 3 operands"),
        ("add.s32 %r0, %r160, 1;", "%r160 is not declared"),
        ("add.s32 %r0, %rd1, 1;", "64 bits"),
        ("bra NOWHERE;", "no label"),
        ("ld.global.v2.b32 {%r0}, [%rd0];", "vector size"),
        (".bogus 1;", "declaration"),
    ],
)
def test_bad_text_is_refused_with_its_line(text, words):
    ptx = module(text, [])
    with pytest.raises(SimulationError, match=words) as error:
        Kernel(ptx)
    assert ptx.splitlines()[error.value.ptx_line - 1] == text


def test_bad_launches_are_refused():
    kernel = Kernel(module("", ["x"]).replace(")\n{", ") .reqntid 64\n{"))
    with pytest.raises(SimulationError, match="requires blocks of"):
        kernel.launch(Memory(), threads=32, params=bytes(8))
    with pytest.raises(SimulationError, match="need 8 bytes"):
        kernel.launch(Memory(), threads=64, params=bytes(4))
    with pytest.raises(SimulationError, match="among the entries"):
        Kernel(module("", []), "other")


def test_mapped_memory_is_the_array_itself():
    memory, array = Memory(), np.zeros(100, np.uint8)[3:]
    address = memory.map(array)
    memory.view(address + 2, 1)[0] = 9
    assert (array[2], address % 256) == (9, array.ctypes.data % 256)
    memory.rename(address, "weights")
    with pytest.raises(SimulationError, match="weights"):
        memory.view(address, 98)
    memory.free(address)
    with pytest.raises(SimulationError, match="freed"):
        memory.view(address, 1)


def test_a_block_has_no_more_shared_memory_than_the_largest_gpu_gives():
    last, out = 227 * 1024 - 4, np.zeros(1, np.int32)
    body = f"st.shared.b32 [%smem + {last}], 7; ld.shared.b32 %r0, [%smem + {last}]; st.global.b32 [%out], %r0;"
    run(body, threads=1, shared_bytes=last + 4, out=out)
    assert out[0] == 7
    with pytest.raises(SimulationError, match="bytes of shared memory, not 232449"):
        run(body, threads=1, shared_bytes=last + 5, out=out)
