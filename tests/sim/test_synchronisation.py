"""Barriers, global memory and residency: each check finds its fault, and lets the nearest legal program through."""

import attrs
import numpy as np
import pytest
from sim.harness import run

from minitri.sim import Checks, SimulationError

ALL = Checks.all()
# %mine is a thread's word of x, %next its neighbour's and %far another warp's. %p0 is the first warp, %p1 the first
# thread and %p3 the first block. %p4 also holds in the first warp, but comes from memory.
PROLOGUE = """.reg .b64 %mine, %next, %far; .reg .b32 %own;
mad.wide.u32 %mine, %t, 4, %x; xor.b64 %next, %mine, 4;
 xor.b32 %r9, %t, 32; mad.wide.u32 %far, %r9, 4, %x;
mad.lo.u32 %own, %t, 16, %smem; add.u32 %r8, %t, 1;
setp.lt.u32 %p0, %t, 32; setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p3, %block, 0;
ld.global.b32 %r9, [%flag+12]; add.u32 %r9, %r9, %t; setp.lt.u32 %p4, %r9, 32;
"""
STORE = "st.global.b32 [%mine], %r8;"
LOAD_FAR = "ld.global.b32 %r1, [%far];"
SYNC = "bar.sync 0;"
COPY = "@%p1 cp.async.cg.shared.global [%own], [%x], 16;"
MBARRIER = "@%p1 mbarrier.init.shared.b64 [%smem+1024], 1; bar.sync 0;"
BULK_LOAD = """@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+1024], 256;
@%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%x], 256, [%smem+1024];"""
BY_COPIES = "@%p1 cp.async.mbarrier.arrive.noinc.shared.b64 [%smem+1024];"
AWAIT = "W: mbarrier.try_wait.parity.shared.b64 %p2, [%smem+1024], 0; @!%p2 bra W;"
FILL = "st.shared.v4.b32 [%own], {%r8, %r8, %r8, %r8};"
BULK_STORE = f"""{FILL} fence.proxy.async; bar.sync 0;
@%p1 cp.async.bulk.global.shared::cta.bulk_group [%x], [%smem], 256; cp.async.bulk.commit_group;"""
SCATTER = "\n.loc 1 {} 0\nst.global.b32 [%mine], %r8;\n.loc 1 {} 0\nst.global.b32 [%far], %r8;\n"
TWO_TRIPS = "mov.u32 %r2, 0; L:\n.loc 1 5 0\n{} add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 2; @%p2 bra L;"
SWAPPING = "st.global.b32 [%mine], %r8; mov.b64 %mine, %far;"


def either_side(condition, one, other):
    return f"@{condition} bra ONE; {other} bra END; ONE: {one} END: fence.sc.cta;"


# name: (kind, switch, the faulty program, the legal one)
WITHIN_A_BLOCK = {
    "an arrival by copies overtakes the expected bytes": (
        "race",
        "races",
        MBARRIER + BULK_LOAD.replace("arrive.expect_tx.shared.b64 _,", "expect_tx.shared.b64") + BY_COPIES + AWAIT,
        MBARRIER.replace(", 1;", ", 2;") + BULK_LOAD + BY_COPIES + AWAIT,
    ),
    "whole block at two places": (
        "barrier",
        "barriers",
        either_side("%p0", SYNC, SYNC),
        either_side("%p0", "barrier.sync 0;", "barrier.sync 0;"),
    ),
    "parted by data and not by role": (
        "barrier",
        "barriers",
        either_side("%p4", "bar.sync 1, 64;", "bar.sync 1, 64;"),
        either_side("%p0", "bar.sync 1, 64;", "bar.sync 1, 64;"),
    ),
    "roles within a loop": (
        "barrier",
        "barriers",
        TWO_TRIPS.format("@%p4 bar.sync 1, 64;") + "bar.sync 1, 64;",
        TWO_TRIPS.format(either_side("%p0", "bar.sync 1, 64;", "bar.sync 1, 64;")),
    ),
    "only one of them waits": (
        "barrier",
        "barriers",
        "@%p4 bar.sync 1, 64; @!%p4 bar.sync 1, 64;",
        "@%p4 bar.arrive 1, 64; @!%p4 bar.sync 1, 64;",
    ),
    "different counts": (
        "barrier",
        None,
        "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 32;",
        "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64;",
    ),
    "a warp left earlier": ("barrier", "barriers", "@%p4 ret;" + SYNC, "@%p0 ret;" + SYNC),
    "a warp leaves later": ("barrier", "barriers", "@%p4 " + SYNC, "@%p0 " + SYNC),
    "refill after a read": (
        "proxy",
        "proxy_fences",
        MBARRIER + "ld.shared.b32 %r1, [%own];" + SYNC + BULK_LOAD + AWAIT,
        MBARRIER + "ld.shared.b32 %r1, [%own]; fence.proxy.async;" + SYNC + BULK_LOAD + AWAIT,
    ),
    "refill after a write": (
        "proxy",
        "proxy_fences",
        MBARRIER + FILL + "fence.proxy.async.global;" + SYNC + BULK_LOAD + AWAIT,
        MBARRIER + FILL + SYNC + "fence.proxy.async.shared::cta;" + BULK_LOAD + AWAIT,
    ),
    "load after store": ("race", "block_races", STORE + LOAD_FAR, STORE + SYNC + LOAD_FAR),
    "store after load": ("race", "block_races", LOAD_FAR + STORE, "ld.global.b32 %r1, [%mine];" + STORE),
    "within a warp": (
        "race",
        "block_races",
        STORE + "ld.global.b32 %r1, [%next];",
        STORE + "bar.warp.sync -1; ld.global.b32 %r1, [%next];",
    ),
    "the last of many readers stores": (
        "race",
        "block_races",
        "ld.global.b32 %r1, [%x]; setp.eq.u32 %p2, %t, 63; @%p2 st.global.b32 [%x], 1;",
        "ld.global.b32 %r1, [%x]; setp.eq.u32 %p2, %t, 63; @%p2 st.global.b32 [%x], 0;",
    ),
    "a byte of a vector": (
        "race",
        "block_races",
        "@%p1 st.global.v4.b32 [%x], {1, 2, 3, 4}; ld.global.u8 %r1, [%x+15];",
        "@%p1 st.global.v4.b32 [%x], {1, 2, 3, 4}; ld.global.u8 %r1, [%x+16];",
    ),
    "two stores of the source": ("race", "block_races", SCATTER.format(5, 6), SCATTER.format(5, 5)),
    "two trips of one store": ("race", "block_races", TWO_TRIPS.format(SWAPPING), TWO_TRIPS.format(SWAPPING + SYNC)),
    "atomics": (
        "race",
        "block_races",
        "red.global.add.u32 [%mine], 1;" + LOAD_FAR,
        "red.global.add.u32 [%mine], 1; st.volatile.global.b32 [%next], 1; ld.volatile.global.b32 %r1, [%far];",
    ),
    "another thread's copy": (
        "race",
        "block_races",
        COPY + SYNC + "cp.async.wait_all; @!%p1 " + STORE,
        COPY + "cp.async.wait_all;" + SYNC + "@!%p1 " + STORE,
    ),
    "copy after store": ("race", "block_races", STORE + COPY, STORE + SYNC + COPY),
    "source of a bulk load": (
        "race",
        "block_races",
        MBARRIER + BULK_LOAD + SYNC + STORE + AWAIT,
        MBARRIER + BULK_LOAD + AWAIT + STORE,
    ),
    "bulk load of ordinary stores": (
        "proxy",
        "proxy_fences",
        STORE + "fence.proxy.async.shared::cta;" + MBARRIER + BULK_LOAD + AWAIT,
        STORE + "fence.proxy.async.global;" + MBARRIER + BULK_LOAD + AWAIT,
    ),
    "target of a bulk store": (
        "race",
        "block_races",
        BULK_STORE + "cp.async.bulk.wait_group.read 0;" + SYNC + LOAD_FAR,
        BULK_STORE + "cp.async.bulk.wait_group 0;" + SYNC + LOAD_FAR,
    ),
}


def launch(body, blocks=1, checks=ALL, **options):
    x = np.zeros(64, np.uint32)
    flag = np.zeros(4, np.uint32)
    preamble = '.file 1 "kernel.py"'
    run(
        PROLOGUE + body,
        threads=64,
        blocks=blocks,
        shared_bytes=1032,
        checks=checks,
        preamble=preamble,
        x=x,
        flag=flag,
        **options,
    )
    return x


@pytest.mark.parametrize("name", WITHIN_A_BLOCK)
def test_within_a_block(name):
    kind, switch, faulty, legal = WITHIN_A_BLOCK[name]
    for seed in range(4):
        launch(legal, seed=seed)
    with pytest.raises(SimulationError) as raised:
        launch(faulty)
    assert raised.value.kind == kind and raised.value.other is not None
    if switch and name != "roles within a loop":  # which then waits for ever
        launch(faulty, checks=attrs.evolve(ALL, **{switch: False}))


RELEASE = "bar.sync 0; @%p1 st.release.gpu.global.b32 [%flag], 1;"
RELAXED = "ld.relaxed.gpu.global.b32 %r1, [%flag];"
ACQUIRE = "ld.global.acquire.gpu.b32 %r1, [%flag];"


def hand_over(signal=RELEASE, poll=ACQUIRE, then=SYNC, read=LOAD_FAR):
    """The first block stores and signals. In the others one thread polls, and then all read."""
    return f"""@!%p3 bra READER; {STORE} {signal} ret;
        READER: @!%p1 bra SEEN;
        SPIN: nanosleep.u32 20; {poll} setp.eq.u32 %p2, %r1, 0; @%p2 bra SPIN;
        SEEN: {then} {read}"""


HANDOVERS = {
    "release and acquire": (True, hand_over()),
    "atomics of the system": (
        True,
        hand_over(
            "bar.sync 0; @%p1 red.release.sys.global.add.u32 [%flag], 1;",
            "atom.acquire.sys.global.or.b32 %r1, [%flag], 0;",
        ),
    ),
    "fences": (True, hand_over("membar.gl; bar.sync 0; @%p1 st.relaxed.gpu.b32 [%flag], 1;", RELAXED + "membar.sys;")),
    "a fence after the barrier": (True, hand_over(poll=RELAXED, then=SYNC + "fence.acq_rel.gpu;")),
    "volatile": (True, hand_over("bar.sync 0; @%p1 st.volatile.b32 [%flag], 1;", "ld.volatile.b32 %r1, [%flag];")),
    "data past the cache": (True, hand_over(poll=RELAXED, read="ld.global.cg.b32 %r1, [%far];")),
    "a copy past the cache": (True, hand_over(poll=RELAXED, read=COPY)),
    "nothing but a flag": (
        True,
        hand_over("@%p1 st.global.cg.b32 [%flag], 1;", "ld.volatile.b32 %r1, [%flag];", read=""),
    ),
    "no acquire": (False, hand_over(poll=RELAXED)),
    "no release": (False, hand_over(RELEASE.replace("release", "relaxed"))),
    "no release, past the cache": (False, hand_over(RELEASE.replace("release", "relaxed"), read=COPY)),
    "no barrier before the release": (False, hand_over(RELEASE.replace(SYNC, ""))),
    "no barrier after the acquire": (False, hand_over(then="")),
    "a fence in another warp": (False, hand_over(poll=RELAXED, then="@!%p0 fence.acq_rel.gpu;" + SYNC)),
    "the scope of a block": (False, hand_over(poll=ACQUIRE.replace("gpu", "cta"))),
    "a store after the release": (False, hand_over(RELEASE + "st.global.b32 [%mine], 99;")),
    "a poll by an ordinary load": (False, hand_over(poll="ld.global.b32 %r1, [%flag];", read="")),
}


@pytest.mark.parametrize("name", HANDOVERS)
@pytest.mark.parametrize("seed", [0, 1])
def test_between_blocks(name, seed):
    is_legal, body = HANDOVERS[name]
    if is_legal:
        launch(body, blocks=3, seed=seed)
        return
    with pytest.raises(SimulationError, match="no release and acquire") as raised:
        launch(body, blocks=3, seed=seed)
    assert raised.value.other is not None
    launch(body, blocks=3, seed=seed, checks=Checks())


def test_order_passes_along_a_chain_of_blocks_in_several_batches():
    """Each block waits for its turn. Only the last reads what the first stored."""
    body = f"""@%p3 {STORE} bar.sync 0; @!%p1 bra DONE;
        SPIN: {ACQUIRE} setp.ne.u32 %p2, %r1, %block; @%p2 bra SPIN; red.release.gpu.global.add.u32 [%flag], 1;
        DONE: bar.sync 0; setp.eq.u32 %p2, %block, 39; @%p2 {LOAD_FAR} bar.sync 0; @%p2 st.global.b32 [%mine], %r1;"""
    x = launch(body, blocks=40, seed=1, multiprocessors=1)
    np.testing.assert_array_equal(x, (np.arange(64) ^ 32) + 1)


TICKETS = """mad.lo.u32 %r0, %block, 2, %warpid; mad.wide.u32 %rd0, %r0, 4, %out; setp.ne.u32 %p0, %laneid, 0; @%p0 ret;
    atom.global.add.u32 %r1, [%count], 1; st.global.b32 [%rd0], %r1;"""


def tickets(blocks, **options):
    """The order in which each block's two warps come to an atomic."""
    out = np.zeros((blocks, 2), np.int32)
    run(TICKETS, threads=64, blocks=blocks, checks=ALL, out=out, count=np.zeros(1, np.int32), **options)
    assert sorted(out.ravel()) == [*range(2 * blocks)]
    return out


def test_a_seed_decides_the_order_of_warps_and_blocks():
    assert tickets(4).ravel().tolist() == [*range(8)]
    orders = [tickets(4, seed=seed) for seed in range(1, 9)]
    np.testing.assert_array_equal(tickets(4, seed=1), orders[0])
    assert len({order.tobytes() for order in orders}) == 8
    assert any((abs(order[:, 0] - order[:, 1]) > 1).any() for order in orders)


def test_blocks_run_out_of_order_only_among_those_resident():
    """32 fit at once, so a block starts only when all but 31 of those before it have ended."""
    for seed in range(1, 4):
        out = tickets(100, seed=seed, multiprocessors=1)
        ended_before = (out.max(axis=1) < out.min(axis=1)[:, None]).sum(axis=1)
        assert (ended_before >= np.arange(100) - 31).all()
    assert any(tickets(800, seed=seed)[:256].min() > 0 for seed in range(1, 4))


GRID_BARRIER = """setp.ne.u32 %p0, %t, 0; @%p0 bra JOIN; red.global.add.u32 [%count], 1;
    { .reg .pred p; .reg .b32 n;
      SPIN: ld.global.acquire.gpu.b32 n, [%count]; setp.lt.u32 p, n, %nctaid.x; @p bra SPIN; }
    JOIN: bar.sync 0;"""


@pytest.mark.parametrize(
    ("options", "fitting", "cause"),
    [
        ({"threads": 32}, 32, "at most 32 blocks"),
        ({"threads": 640}, 3, "640 threads"),
        ({"shared_bytes": 56 * 1024}, 4, "shared memory"),
        ({"shared_bytes": 56 * 1024 + 1}, 3, "shared memory"),
        ({"threads": 128, "directives": ".maxnreg 100"}, 4, "100 registers"),
        ({"threads": 128, "directives": ".minnctapersm 3"}, 3, "168 registers"),
    ],
)
def test_a_grid_barrier_needs_every_block_resident(options, fitting, cause):
    def meet(blocks, **more):
        count = np.zeros(1, np.int32)
        run(GRID_BARRIER, blocks=blocks, count=count, **{"checks": ALL, "multiprocessors": 2, **options, **more})
        assert count[0] == blocks

    meet(2 * fitting, seed=1)
    with pytest.raises(SimulationError, match=f"residency: .* 1 more cannot start.*{cause}") as raised:
        meet(2 * fitting + 1)
    assert "ld.global.acquire" in raised.value.ptx_text
    if "directives" in options:  # the kernel may well use fewer registers than it is allowed
        meet(2 * fitting + 1, checks=Checks())


def test_a_block_that_ends_makes_room_for_another():
    """The first block waits for all the others, which pass through the one place that is left."""
    count = np.zeros(1, np.int32)
    body = GRID_BARRIER.replace("1;\n", "1; setp.ne.u32 %p1, %block, 0; @%p1 bra JOIN;\n")
    run(body, threads=1024, blocks=9, checks=ALL, multiprocessors=1, count=count)
    assert count[0] == 9


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_barrier_that_reduces(seed):
    body = """setp.lt.u32 %p2, %t, 40; ld.global.b32 %r4, [%mine];
        bar.red.popc.u32 %r1, 0, !%p2; barrier.red.and.aligned.pred %p5, 1, 64, %p2; bar.cta.red.or.pred %p6, 0, %p1;
        @%p5 add.u32 %r1, %r1, 100; @%p6 add.u32 %r1, %r1, 1000; st.global.b32 [%far], %r1;"""
    assert (launch(body, seed=seed) == 1024).all()


def test_blocks_are_spread_over_the_multiprocessors():
    out = np.zeros((5, 2), np.int32)
    body = "mad.wide.u32 %rd0, %block, 8, %out; st.global.v2.b32 [%rd0], {%smid, %nsmid};"
    run(body, blocks=5, out=out)
    assert out.tolist() == [[block, 132] for block in range(5)]
