"""Runs ptxas, and runs it again with a bound on registers where its own choice is known to be poor.

A kernel whose schedule has a `register_bound` is assembled once, with that.
"""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable

from minitri.driver import ptxas
from minitri.external.linking import needs_linking
from minitri.ptxgen.module import ROOM, WAITS
from minitri.schedule.policy import FULL_OCCUPANCY, HEAVY_SPILL, MANY_LOADS
from minitri.target import MOST_REGISTERS, REGISTERS


def assemble_well(assembler: ptxas.Ptxas, ptx: str, gpu: str, options: tuple[str, ...]) -> ptxas.Assembly:
    @functools.cache
    def with_directive(directive: str) -> ptxas.Assembly:
        return assembler.assemble(ptx.replace("\n.reqntid", f"\n{directive}\n.reqntid", 1), gpu, options)

    if needs_linking(ptx):  # only the linker will know how many registers the library's functions take
        return assembler.assemble(ptx, gpu, (*options, "--compile-only"))
    first = assembler.assemble(ptx, gpu, options)
    if options or re.search("maxnreg|minncta|wgmma|tcgen05", ptx):
        return first
    if first.registers > MOST_REGISTERS and first.spilt_bytes >= HEAVY_SPILL:
        return first  # no bound can give it more registers, and it would spill more with fewer
    return (_fewest_registers if WAITS in ptx else _second_try)(first, ptx, with_directive)


def _threads(ptx: str) -> int:
    stated = re.search(r"\.reqntid (\d+)", ptx)
    return int(stated[1]) if stated else 0


def _second_try(first: ptxas.Assembly, ptx: str, with_directive: Callable[[str], ptxas.Assembly]) -> ptxas.Assembly:
    # A multiprocessor holds 2,048 threads of 32 registers, but only 1,536 of 33. ptxas sometimes stops just short.
    is_just_over = FULL_OCCUPANCY < first.registers <= FULL_OCCUPANCY + 4 and first.local_bytes < HEAVY_SPILL
    # If even all the registers would not do, it tends to take the fewest, and spills several times as much.
    has_given_up = first.registers <= 64 and first.local_bytes >= HEAVY_SPILL
    # It delays loads to save registers. If no second block fits even so, that buys nothing, and all the warps wait.
    is_alone = REGISTERS // 2 < first.registers * _threads(ptx) <= REGISTERS * 7 // 8 and "mma.sync" not in ptx
    # It cannot know the size of dynamic shared memory, and so saves registers for blocks that could never come.
    room = re.search(rf"{ROOM}(\d+)", ptx)
    blocks = max(int(room[1]), 1) if room else 0
    is_stingy = 0 < 2 * first.registers * _threads(ptx) * blocks <= REGISTERS and ptx.count("ld.global") >= MANY_LOADS
    if is_stingy:
        second = with_directive(f".minnctapersm {blocks}")
    elif is_just_over or has_given_up or is_alone:
        second = with_directive(f".maxnreg {FULL_OCCUPANCY}" if is_just_over else ".minnctapersm 1")
    else:
        return first
    return first if second.local_bytes > first.local_bytes else second


def _fewest_registers(
    first: ptxas.Assembly, ptx: str, with_directive: Callable[[str], ptxas.Assembly]
) -> ptxas.Assembly:
    """Programs that wait for each other must all fit at once, so ptxas may spend no registers on speed.

    Of the bounds that make room for one more block, this takes the lowest with which nothing more is spilt.
    """
    threads = _threads(ptx) or 32
    steps = {REGISTERS // (threads * blocks) // 8 * 8 for blocks in range(1, 33)}
    bounds = sorted(bound for bound in steps if FULL_OCCUPANCY <= bound < first.registers)

    def suffices(bound: int) -> bool:
        return with_directive(f".maxnreg {bound}").local_bytes <= first.local_bytes

    lowest = bisect.bisect_left(bounds, True, key=suffices)
    return with_directive(f".maxnreg {bounds[lowest]}") if lowest < len(bounds) else first
