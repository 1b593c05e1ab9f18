"""cp.async: each thread copies up to 16 bytes from global to shared memory, and waits for them later."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from minitri.sim import hazards
from minitri.sim.decoder import Decoder, instruction, integer
from minitri.sim.errors import Fault
from minitri.sim.instructions.mbarrier import by_barrier, locator
from minitri.sim.lanes import Lanes
from minitri.sim.machine import Copy, Machine
from minitri.sim.memory import check_alignment
from minitri.sim.program import Step
from minitri.sim.races import Manner
from minitri.sim.types import PRED, U8, U32, UNITS, Array


def _pieces(addresses: Array, lengths: Array, size: int) -> Iterator[tuple[Array | slice, Array, int]]:
    """What copies read, as rows, addresses and a size: first the whole copies, and then the others' single bytes."""
    whole = lengths == size
    if whole.all():
        yield slice(None), addresses, size
        return
    if whole.any():
        yield np.flatnonzero(whole), addresses[whole], size
    rows, offsets = np.nonzero(np.arange(size) < (lengths * ~whole)[:, None])
    if len(rows):
        yield rows, addresses[rows] + offsets, 1


def _fetch(machine: Machine, addresses: Array, lengths: Array, size: int, threads: Array) -> Array:
    """The first `lengths` bytes at each address, padded with zeros. The rest are not read, and may be out of bounds."""
    if (lengths > size).any():
        raise Fault("bounds", "the source size exceeds the copy size", int(threads[(lengths > size).argmax()]))
    units = np.zeros(len(addresses), UNITS[size])
    for rows, starts, count in _pieces(addresses, lengths, size):
        values = machine.memory.load(starts, count, threads[rows], machine.checks.bounds)
        if count == size:
            units[rows] = values
        else:
            check_alignment(addresses[rows], size, threads[rows], "global", machine.memory)
            units.view(U8).reshape(-1, size)[rows, starts - addresses[rows]] = values
    return units


@instruction("cp.async", r"ca cg shared shared::cta global L2::\w+")
def _copy(decoder: Decoder) -> Step:
    hinted = "L2::cache_hint" in decoder.opcode
    place = decoder.statement.place
    target_text, source_text, size_text, *rest = decoder.expect(3 + hinted, 4 + hinted)
    target = decoder.address(target_text)
    source = decoder.address(source_text)
    size = integer(size_text)
    if size not in ((16,) if "cg" in decoder.opcode else (4, 8, 16)):
        raise Fault("syntax", "cp.async copies 4, 8 or 16 bytes, and with .cg only 16")
    length_text = rest[0] if len(rest) > hinted else size_text
    negated = length_text[0] == "!"
    register = decoder.register(length_text.lstrip("!"))
    ignores = register is not None and decoder.program.types[register] is PRED
    length = decoder.source(length_text.lstrip("!"), PRED if ignores else U32)
    decoder.accesses_shared(size)
    manner = Manner(decoder.instruction, "the read of a cp.async", "load", is_cached="cg" not in decoder.opcode)

    def step(machine: Machine, lanes: Lanes) -> None:
        registers = machine.registers
        threads = lanes.index
        registers.require_defined(length, lanes, "the size of a copy")
        lengths = lanes.pick((registers.values[length] == negated) * size if ignores else registers.read(length, U32))
        addresses = source(machine, lanes)
        with contextlib.ExitStack() as stack:
            if machine.observer:
                for count in np.unique(lengths[lengths > 0]).tolist():
                    alike = lengths == count
                    stack.enter_context(machine.observed(place, "copy", threads[alike], addresses[alike], count))
            data = _fetch(machine, addresses, lengths, size, threads)
            flat = machine.shared.locate(target(machine, lanes), size, threads)
            access = machine.shared.store(hazards.CP_ASYNC, place, flat, data, None, threads, lanes.bits)
            if machine.races:
                for rows, starts, count in _pieces(addresses, lengths, size):
                    machine.races.access(manner, threads[rows], starts, count, flights=[access] if access else [])
        if access:
            copy = Copy(access, addresses, lengths, data, machine.memory.version, np.ones(len(threads), bool))
            machine.copies.issue(copy, lanes.bits)
            if machine.launch.program.announces_copies:
                machine.unannounced.issue(copy, lanes.bits)

    return step


def _finish(machine: Machine, copy: Copy, bits: int) -> None:
    """The copy read its source when it was issued, but could have read it as late as this."""
    rows = machine.lanes(bits).flags[copy.access.threads] & copy.running
    copy.running[rows] = False
    if machine.checks.async_ownership and copy.version != machine.memory.version and rows.any():
        threads = copy.access.threads[rows]
        latest = _fetch(machine, copy.addresses[rows], copy.lengths[rows], copy.data.itemsize, threads)
        if latest.tobytes() != copy.data[rows].tobytes():
            lane = int(threads[(latest != copy.data[rows]).argmax()])
            reason = "the global source of a cp.async was written before this wait for it"
            raise Fault("async", reason, lane, other=copy.access.place)


@instruction("cp.async.commit_group")
def _commit(decoder: Decoder) -> Step:
    return lambda machine, lanes: machine.copies.commit(lanes.bits)


@instruction("cp.async.wait_group cp.async.wait_all")
def _wait(decoder: Decoder) -> Step:
    everything = decoder.opcode.name == "cp.async.wait_all"
    keep = 0 if everything else integer(decoder.expect(1)[0])

    def step(machine: Machine, lanes: Lanes) -> None:
        if everything:
            machine.copies.commit(lanes.bits)
        for copy, bits in machine.copies.wait(lanes.bits, keep):
            _finish(machine, copy, bits)
            copy.access.finish(machine.lanes(bits).flags, machine.clocks.tick())

    return step


@instruction("cp.async.mbarrier.arrive", "noinc shared shared::cta")
def _arrive_when_done(decoder: Decoder) -> Step:
    """The arrival tells of the thread's copies, and of nothing else that it did."""
    locate = locator(decoder, decoder.expect(1)[0])
    counts = "noinc" in decoder.opcode
    decoder.program.announces_copies = True

    def step(machine: Machine, lanes: Lanes) -> None:
        barriers = list(by_barrier(machine, lanes, locate(machine, lanes)))
        channels = np.zeros(machine.width, np.intp)
        time = machine.clocks.tick()
        for barrier, threads in barriers:
            channels[threads] = barrier.channel
        machine.unannounced.commit(lanes.bits)
        for copy, bits in machine.unannounced.wait(lanes.bits, 0):
            rows = machine.lanes(bits).flags[copy.access.threads]
            copy.access.announce(rows, channels[copy.access.threads[rows]], time)
            for barrier, threads in barriers:
                own = bits if len(barriers) == 1 else bits & sum(1 << thread for thread in threads.tolist())
                barrier.awaited.append(functools.partial(_finish, machine, copy, own))
        for barrier, threads in barriers:
            if counts:  # without .noinc the arrival is added to those expected, and cancels out
                if barrier.unvouched and barrier.missing <= len(threads) and machine.checks.races:
                    reason = "this arrival may overtake an earlier expect_tx, and end the phase before its bytes come"
                    raise Fault("race", reason, int(threads[0]), other=barrier.unvouched)
                barrier.arrive(threads, [1] * len(threads), releases=False)
        machine.memory.version += 1

    return step
