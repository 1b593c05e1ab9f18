"""Functions, calls and indexed branches."""

import numpy as np
import pytest
from sim.harness import module, run

from minitri.sim import Checks, Kernel, SimulationError

T = np.arange(64, dtype=np.int32)
STORE = "mad.wide.u32 %out, %t, 4, %out; st.global.b32 [%out], %r0;"
TWICE = ".func (.reg .b32 y) twice(.reg .b32 x) { add.s32 y, x, x; ret; }"
# Each level keeps its own n in local memory, and hands the next one its address.
TRIANGLE = """
.func (.reg .b32 sum) triangle(.reg .b64 address) {
  .local .b32 own;
  .reg .b32 n; .reg .b64 mine; .reg .pred done;
  ld.b32 n, [address];
  mov.b32 sum, 0;
  setp.eq.s32 done, n, 0;
  @done ret;
  sub.s32 n, n, 1;
  st.local.b32 [own], n;
  cvta.local.u64 mine, own;
  call (sum), triangle, (mine);
  ld.b32 n, [address];
  add.s32 sum, sum, n;
}"""


def results(body, preamble, **options):
    out = np.zeros_like(T)
    run(body + STORE, threads=64, preamble=preamble, checks=Checks.all(), out=out, **options)
    return out


@pytest.mark.parametrize("seed", [0, 3])
def test_each_thread_returns_to_its_own_caller(seed):
    body = """and.b32 %r1, %t, 1; setp.eq.b32 %p0, %r1, 0;
        @%p0 call (%r0), twice, (%t);
        @!%p0 call (%r0), twice, (500);
        shfl.sync.bfly.b32 %r2, %r0, 1, 31, -1; sub.s32 %r0, %r0, %r2;"""
    np.testing.assert_array_equal(results(body, TWICE, seed=seed), np.where(T % 2, 1002 - 2 * T, 2 * T - 1000))


def recursion(depth):
    body = f".local .b32 n; {depth} st.local.b32 [n], %r1; cvta.local.u64 %rd0, n; call (%r0), triangle, (%rd0);"
    return results(body, TRIANGLE)


def test_recursion_has_a_frame_for_each_level():
    np.testing.assert_array_equal(recursion("mov.b32 %r1, %t;"), T * (T + 1) // 2)


def test_endless_recursion_is_a_fault():
    with pytest.raises(SimulationError, match="calls nest more than 64 deep") as caught:
        recursion("mov.b32 %r1, -1;")
    assert "call (sum), triangle" in caught.value.ptx_text


def test_a_parameter_is_read_through_its_address():
    pick = """.func (.param .b32 y) pick(.param .align 4 .b8 pair[8], .reg .b32 i) {
        .reg .b64 %a; .reg .b32 %v;
        mov.b64 %a, pair; mad.wide.u32 %a, i, 4, %a; ld.param.b32 %v, [%a]; st.param.b32 [y], %v; ret; }"""
    body = """.param .align 4 .b8 given[8]; st.param.b32 [given], 7; st.param.b32 [given+4], %t;
        and.b32 %r1, %t, 1; call (%r0), pick, (given, %r1);"""
    np.testing.assert_array_equal(results(body, pick), np.where(T % 2, T, 7))


def test_a_call_through_a_pointer():
    body = "mov.u64 %rd0, twice; {} form: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (%r0), %rd0, (%t), form;"
    np.testing.assert_array_equal(results(body.format(""), TWICE), 2 * T)
    with pytest.raises(SimulationError, match="%rd0 does not point to a function"):
        results(body.format("add.u64 %rd0, %rd0, 8;"), TWICE)


def test_an_indexed_branch():
    body = """rem.u32 %r1, %t, {}; table: .branchtargets one, ten, one; mov.b32 %r0, 0; brx.idx %r1, table;
        ten: add.s32 %r0, %r0, 9; one: add.s32 %r0, %r0, 1;"""
    np.testing.assert_array_equal(results(body.format(3), ""), np.where(T % 3 == 1, 10, 1))
    with pytest.raises(SimulationError, match="no target number 3"):
        results(body.format(4), "")


def test_exit_in_a_function_ends_the_thread():
    leave = ".func leave(.reg .b32 x) { .reg .pred p; setp.ge.u32 p, x, 10; @p exit; }"
    np.testing.assert_array_equal(results("call leave, (%t); mov.b32 %r0, 1;", leave), T < 10)


def test_a_result_that_nothing_wrote_is_poison():
    with pytest.raises(SimulationError, match="poison"):
        results("call (%r0), lazy;", ".func (.param .b32 y) lazy() { ret; }")


def test_a_function_that_waits_for_nobody_is_a_deadlock():
    wait = """.func wait(.reg .b64 flag) { .reg .b32 v; .reg .pred p;
        again: ld.volatile.global.b32 v, [flag]; setp.eq.b32 p, v, 0; @p bra again; }"""
    with pytest.raises(SimulationError, match="deadlock"):
        results("call wait, (%out); mov.b32 %r0, 0;", wait)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("call (%r0), absent, (%t);", "cannot call absent"),
        ("call (%r0), twice, (%t, %t);", "twice has 1 arguments, and the call has 2"),
        (".param .b64 wide; call (%r0), twice, (wide);", "x of twice has 4 bytes, and wide has 8"),
    ],
)
def test_a_call_that_does_not_fit(body, message):
    with pytest.raises(SimulationError, match=message) as caught:
        Kernel(module(body, [], TWICE))
    assert caught.value.ptx_text.startswith("call")


def test_text_with_a_byte_order_mark_and_carriage_returns():
    text = "\ufeff" + module("call (%r0), twice, (%t);", [], TWICE).replace("\n", "\r\n") + "\0"
    assert Kernel(text).name == "test"
