"""Warp roles and barriers: the block's, a role's, and mbarriers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from minitri.ir import Op, Value
from minitri.ir.layout import bits_of
from minitri.ir.ops.queries import first_warps, remote_rank
from minitri.ptxgen.emitter import Emitter, Handler, Role
from minitri.ptxgen.shared_memory import SharedBlock
from minitri.ptxgen.writer import Register
from minitri.target import WARPGROUP, Feature

# Named barriers: 0 is the whole block's, each role has the next, 13 is spare, and the last two are for ping-pong.
_TURNS = 14


def _roles(emitter: Emitter, op: Op) -> None:
    """A branch on the warp's number leads to each role. The first in the text is what is left over."""
    writer = emitter.writer
    kernel = emitter.kernel
    starts = [32 * first for first in first_warps(op)]
    labels = [writer.label("role") for _ in op.regions]
    # Coming from a shuffle tells ptxas that the whole warp agrees.
    warp = writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
    if len(labels) > 1:
        writer.do(f"bra.uni {labels[-1]}", writer.compute("p", "setp.lt.u32", warp, 32 * op.attrs["warps"][-1]))
    # All of a warpgroup must run the same `setmaxnreg`, so the roles that share one part only after it.
    sharing = [number for number, start in enumerate(starts) if op.attrs["registers"] and start % WARPGROUP]

    def branch(numbers: list[int]) -> None:
        for number in reversed(numbers):
            writer.do(f"bra.uni {labels[number]}", writer.compute("p", "setp.ge.u32", warp, starts[number]))

    branch([number for number in range(1, len(labels) - 1) if number not in sharing])
    at_launch = kernel.registers_at_launch
    for number, region in enumerate(op.regions):
        if number:
            writer.do("ret")
            writer.raw(f"{labels[number]}:")
        with writer.scope():
            if op.attrs["registers"] and number not in sharing:
                count = op.attrs["registers"][number]
                writer.do(f"setmaxnreg.{'inc' if count > at_launch else 'dec'}.sync.aligned.u32 {count}")
                branch([other for other in sharing if starts[other] // WARPGROUP == starts[number] // WARPGROUP])
            emitter.role = Role(op.attrs["warps"][number], len(labels) - number, op.attrs["elected"][number])
            if kernel.launch.spread > 1:
                count = 32 * emitter.role.warps
                emitter.number_through_cluster(
                    writer.compute("r", "and.b32", emitter.thread_in_block, count - 1), count
                )
            if emitter.role.is_elected:
                _elect(emitter, warp, starts[number])
            emitter.emit(region)


def _elect(emitter: Emitter, warp: Register, first_thread: int) -> None:
    """ptxas knows that an elected thread is alone. For any other it would wrap each TMA in a loop over the lanes."""
    writer = emitter.writer
    elected = writer.fresh("p")
    writer.do("ret", writer.compute("p", "setp.ne.u32", warp, first_thread))
    writer.do(f"elect.sync _|{elected}, -1")
    writer.do("ret", f"!{elected}")


@contextlib.contextmanager
def one_thread(emitter: Emitter) -> Iterator[None]:
    """Code for one thread of the role's first warp. Unless it is elected, ptxas may loop over the lanes."""
    writer = emitter.writer
    if emitter.role.is_elected:
        yield
        return
    with contextlib.ExitStack() as branches:
        if emitter.role.warps > 1:
            with writer.before_loop():
                warp = writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
                in_role = writer.compute("r", "and.b32", warp, 32 * emitter.role.warps - 1)
            branches.enter_context(writer.only_if(writer.compute("p", "setp.eq.u32", in_role, 0)))
        elected = writer.fresh("p")
        writer.do(f"elect.sync _|{elected}, -1")
        branches.enter_context(writer.only_if(elected))
        yield


def _barrier(emitter: Emitter, op: Op) -> None:
    role = emitter.role
    if "number" in op.attrs:
        emitter.writer.do(f"bar.sync {op.attrs['number']}, {op.attrs['threads']}")
    else:
        emitter.writer.do(f"bar.sync {role.barrier}, {32 * role.warps}" if role.barrier else "bar.sync 0")


def _ping_pong(emitter: Emitter, op: Op) -> None:
    """Each warpgroup waits at a named barrier of its own, where the other arrives without waiting."""
    writer = emitter.writer
    action = op.attrs["action"]
    with writer.before_loop():
        warp = writer.compute("r", "shfl.sync.idx.b32", emitter.thread, 0, 31, -1)
        group = writer.compute("r", "bfe.u32", warp, 7, 1)
        barrier = writer.compute("r", "xor.b32", group, _TURNS + (action != "take"))
    is_second = writer.compute("p", "setp.ne.u32", group, 0) if action == "start" else None
    writer.do(f"bar.{'sync' if action == 'take' else 'arrive'} {barrier}, 256", is_second)


def mbarrier_address(emitter: Emitter, barrier: Value) -> str:
    return SharedBlock(emitter, barrier).at(0)


def _init(emitter: Emitter, op: Op) -> None:
    address = mbarrier_address(emitter, op.barrier)
    emitter.writer.do(f"mbarrier.init.shared::cta.b64 {address}, {op.attrs['arrivals']}", emitter.leader())


def _invalidate(emitter: Emitter, op: Op) -> None:
    emitter.writer.do(f"mbarrier.inval.shared::cta.b64 {mbarrier_address(emitter, op.barrier)}", emitter.leader())


def _signalled(emitter: Emitter, op: Op) -> tuple[str, str]:
    """The state space and the address of an op's mbarrier, which may lie in another block."""
    if rank := remote_rank(op):
        return "shared::cluster", SharedBlock(emitter, op.barrier, emitter.scalar(rank)).at(0)
    return "shared::cta", mbarrier_address(emitter, op.barrier)


def _expect(emitter: Emitter, op: Op) -> None:
    space, address = _signalled(emitter, op)
    opcode = f"arrive.expect_tx.{space}.b64 _," if op.attrs["arrive"] else f"expect_tx.relaxed.cta.{space}.b64"
    emitter.writer.do(f"mbarrier.{opcode} {address}, {op.attrs['bytes']}", emitter.leader())


def _arrive(emitter: Emitter, op: Op) -> None:
    """In a cluster, lane i of each warp arrives in block i."""
    writer = emitter.writer
    blocks = emitter.kernel.launch.cluster if "cluster" in op.attrs else 1
    speaks = emitter.thread_lacks(32 - blocks) if op.attrs["by"] == "warp" and not emitter.role.is_elected else None
    when = emitter.both(emitter.scalar(op.condition), emitter.leader() if op.attrs["by"] == "role" else speaks)
    count = f", {op.attrs['arrivals']}" if "arrivals" in op.attrs else ""
    if blocks == 1:
        space, address = _signalled(emitter, op)
        order = ".release.cluster" if "releases" in op.attrs else ""
        writer.do(f"mbarrier.arrive{order}.{space}.b64 _, {address}{count}", when)
        return
    barrier = SharedBlock(emitter, op.barrier)
    rank = emitter.thread_term(bits_of(blocks - 1)) or 0
    remote = writer.compute("r", "mapa.shared::cluster.u32", barrier.base, rank)
    writer.do(f"mbarrier.arrive.shared::cluster.b64 _, [{remote}+{barrier.skip}]{count}", when)


def _wait(emitter: Emitter, op: Op) -> None:
    writer = emitter.writer
    address = mbarrier_address(emitter, op.barrier)
    phase = emitter.scalar(op.phase)
    again = writer.label("wait")
    is_over = writer.fresh("p")
    test = "try_wait" if writer.target.has(Feature.TMA) else "test_wait"  # older GPUs cannot suspend a thread
    scope = ".acquire.cluster" if "cluster" in op.attrs else ""
    writer.raw(f"{again}:")
    writer.do(f"mbarrier.{test}.parity{scope}.shared::cta.b64 {is_over}, {address}, {phase}")
    writer.do(f"bra {again}", f"!{is_over}")


def _arrive_after_copies(emitter: Emitter, op: Op) -> None:
    opcode = "cp.async.mbarrier.arrive" + ("" if "extra" in op.attrs else ".noinc")
    emitter.writer.do(f"{opcode}.shared::cta.b64 {mbarrier_address(emitter, op.barrier)}")


HANDLERS: dict[str, Handler] = {
    "roles": _roles,
    "barrier": _barrier,
    "warp_barrier": lambda emitter, op: emitter.writer.do("bar.warp.sync -1"),
    "ping_pong": _ping_pong,
    "mbarrier_init": _init,
    "mbarrier_invalidate": _invalidate,
    "mbarrier_init_fence": lambda emitter, op: emitter.writer.do("fence.mbarrier_init.release.cluster"),
    "mbarrier_expect": _expect,
    "mbarrier_arrive": _arrive,
    "mbarrier_wait": _wait,
    "cp_async_arrive": _arrive_after_copies,
}
