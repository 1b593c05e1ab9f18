"""mbarriers: barriers in shared memory that count arrivals and bytes, and that threads wait on by phase."""

from collections.abc import Callable, Iterator

import numpy as np

from minitri.sim import hazards
from minitri.sim.barriers import MBarrier
from minitri.sim.decoder import Decoder, instruction
from minitri.sim.errors import Fault
from minitri.sim.instructions.access import space_of
from minitri.sim.instructions.ordering import ORDERINGS
from minitri.sim.lanes import WARP, Lanes, pack
from minitri.sim.machine import Machine
from minitri.sim.memory import SHARED_WINDOW
from minitri.sim.program import Step
from minitri.sim.shared import SHARED_START
from minitri.sim.types import PRED, U32, U64, Array

_MODIFIERS = ORDERINGS + " shared shared::cta shared::cluster"
_MARK = 0x7FF7_BA22_7FF7_BA22
"""What an mbarrier's eight bytes hold. Its state is kept elsewhere; the mark shows when a store has destroyed it."""


def locator(decoder: Decoder, pointer: str) -> Callable[[Machine, Lanes], Array]:
    """Gives the position in shared memory of each lane's mbarrier."""
    address = decoder.address(pointer)
    window = SHARED_WINDOW if space_of(decoder.opcode) == "generic" else 0
    decoder.program.uses_channels = True
    return lambda machine, lanes: machine.shared.locate(address(machine, lanes) - window, 8, lanes.index)


def barrier_at(machine: Machine, position: int, threads: Array, bits: int) -> MBarrier:
    barrier = machine.mbarriers.get(position)
    if barrier is None or machine.shared.data.view(U64)[position // 8] != _MARK:
        state = "was overwritten" if barrier else "is not initialised"
        offset = position % machine.shared.stride - SHARED_START
        raise Fault("barrier", f"the mbarrier at offset {offset} of shared memory {state}", int(threads[0]))
    if machine.shared.hazards and barrier.initialised:
        machine.shared.hazards.require_after(barrier.initialised, threads, bits)
    return barrier


def multicast(machine: Machine, position: int, mask: int) -> dict[int, int]:
    """For the rank of each block in the mask, the position of its mbarrier at the same offset as this one."""
    stride = machine.shared.stride
    in_first_block = position - position // stride % machine.cluster * stride
    return {rank: in_first_block + rank * stride for rank in range(machine.cluster) if mask >> rank & 1}


def by_barrier(machine: Machine, lanes: Lanes, positions: Array) -> Iterator[tuple[MBarrier, Array]]:
    """Each mbarrier that the lanes address, with those lanes."""
    for position in dict.fromkeys(positions.tolist()):
        threads = lanes.index[positions == position]
        yield barrier_at(machine, position, threads, lanes.bits), threads


def _operand(machine: Machine, lanes: Lanes, slot: int) -> Array:
    machine.registers.require_defined(slot, lanes, "the operand of an mbarrier")
    return machine.registers.read(slot, U32)


@instruction("mbarrier.init", _MODIFIERS)
def _initialise(decoder: Decoder) -> Step:
    pointer, count_text = decoder.expect(2)
    locate = locator(decoder, pointer)
    count = decoder.source(count_text, U32)
    place = decoder.statement.place
    decoder.accesses_shared(8)

    def step(machine: Machine, lanes: Lanes) -> None:
        shared = machine.shared
        counts = _operand(machine, lanes, count)
        for position, lane in dict(zip(locate(machine, lanes).tolist(), lanes.index.tolist(), strict=True)).items():
            if not 0 < counts[lane] < 2**20:
                raise Fault("barrier", f"an mbarrier cannot count {counts[lane]} arrivals", lane)
            mark = np.array([_MARK], U64)
            access = shared.store(
                hazards.BARRIER_INIT, place, np.array([position]), mark, None, np.array([lane]), 1 << lane
            )
            channel = machine.clocks.channel(("mbarrier", position % (shared.stride * machine.cluster)))
            machine.mbarriers[position] = MBarrier(int(counts[lane]), machine.clocks, channel, access)

    return step


@instruction("mbarrier.inval", _MODIFIERS)
def _invalidate(decoder: Decoder) -> Step:
    locate = locator(decoder, decoder.expect(1)[0])

    def step(machine: Machine, lanes: Lanes) -> None:
        for position in locate(machine, lanes).tolist():
            machine.mbarriers.pop(position, None)

    return step


@instruction("mbarrier.expect_tx mbarrier.complete_tx", _MODIFIERS)
def _count_bytes(decoder: Decoder) -> Step:
    pointer, count_text = decoder.expect(2)
    locate = locator(decoder, pointer)
    count = decoder.source(count_text, U32)
    sign = -1 if decoder.opcode.name == "mbarrier.expect_tx" else 1
    place = decoder.statement.place

    def step(machine: Machine, lanes: Lanes) -> None:
        counts = _operand(machine, lanes, count)
        for barrier, threads in by_barrier(machine, lanes, locate(machine, lanes)):
            barrier.unvouched = place if sign < 0 else barrier.unvouched
            barrier.deliver(sign * int(counts[threads].sum()))

    return step


@instruction("mbarrier.arrive mbarrier.arrive_drop", _MODIFIERS + " expect_tx noComplete")
def _arrive(decoder: Decoder) -> Step:
    opcode = decoder.opcode
    (token_text, pointer, *rest) = decoder.expect(2, 3)
    token = None if token_text == "_" else decoder.destination(token_text, U64)
    locate = locator(decoder, pointer)
    count = decoder.source(rest[0] if rest else "1", U32)
    place = decoder.statement.place

    def step(machine: Machine, lanes: Lanes) -> None:
        counts = _operand(machine, lanes, count)
        phases = np.zeros(machine.width, U64)
        for barrier, threads in by_barrier(machine, lanes, locate(machine, lanes)):
            arrivals = counts[threads].tolist()
            barrier.unvouched = None
            if "expect_tx" in opcode:
                barrier.bytes_missing += sum(arrivals)
                barrier.expected_at = place
                arrivals = [1] * len(threads)
            if opcode.name == "mbarrier.arrive_drop":
                barrier.count -= sum(arrivals)
            phases[threads] = barrier.arrive(threads, arrivals, releases="relaxed" not in opcode)
        machine.memory.version += 1
        if token is not None:
            machine.registers.write(token, phases, lanes)

    return step


@instruction("mbarrier.try_wait mbarrier.test_wait", _MODIFIERS + " parity")
def _wait(decoder: Decoder) -> Step:
    """`try_wait` may suspend a thread. Here it does so until the phase ends, unless it has a time limit."""
    result, pointer, phase_text, *limit = decoder.expect(3, 4)
    output = decoder.destination(result, PRED)
    locate = locator(decoder, pointer)
    phase = decoder.source(phase_text, U32 if "parity" in decoder.opcode else U64)
    suspends = decoder.opcode.name == "mbarrier.try_wait" and not limit
    place = decoder.statement.place

    def step(machine: Machine, lanes: Lanes) -> int:
        awaited = _operand(machine, lanes, phase) & 1
        ended = np.zeros(machine.width, bool)
        unready = None
        for barrier, threads in by_barrier(machine, lanes, locate(machine, lanes)):
            passing = threads[awaited[threads] != barrier.phase & 1]
            if len(passing):
                ended[passing] = True
                barrier.seen()
                machine.clocks.acquire(barrier.published, np.unique(passing // WARP))
            if len(passing) < len(threads) and not unready:
                unready = machine.awaited[place] = barrier
        waiting = lanes.bits & ~pack(ended)
        if not suspends:
            machine.polled |= waiting != 0
            machine.registers.write(output, ended, lanes)
            return 0
        if waiting != lanes.bits:
            machine.registers.write(output, ended, machine.lanes(lanes.bits & ~waiting))
        return waiting

    return step
