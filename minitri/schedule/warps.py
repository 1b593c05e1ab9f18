"""How many warps compute."""

from __future__ import annotations

from minitri.analysis.def_use import loops_of_dots
from minitri.analysis.inline import accesses_memory, sees_the_launch, writes_memory
from minitri.analysis.resources import FOR_ADDRESSES, registers_needed, registers_of_loops
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.fragments import needs_multiply_adds
from minitri.ir.remarks import Reason, switched_off
from minitri.schedule import policy
from minitri.schedule.choices import HINTS, decide
from minitri.target import MOST_REGISTERS, MOST_THREADS, REGISTERS, Feature


def choose_warps(context: Context) -> Op | None:
    """Gives the loop for whose sake the block gets more warps than were asked for, if there is one."""
    loop = _choose(context)
    kernel = context.kernel
    bound = kernel.schedule.register_bound
    if bound and (kernel.options.maxnreg or kernel.launch.waits or -(-bound // 8) * 8 * kernel.threads > REGISTERS):
        decide(context, register_bound=None)
    return loop


def _choose(context: Context) -> Op | None:
    kernel = context.kernel
    asked = kernel.options.num_warps
    forced = kernel.schedule.warps
    if forced is not None:
        forced = _enough_for_the_sums(context, forced) if forced < asked else forced
        why = None
        if forced != asked:
            why = obstacle_to_other_warps(context) if context.enabled("warps") else switched_off("warps")
        if why:
            context.declined(None, f"the block keeps its {asked} warps", why)
        decide(context, warps=asked if why else forced)
        return None
    loop = _crowded_loop(context) if context.enabled("warps") and context.enabled(HINTS) else None
    decide(context, warps=2 * asked if loop else asked)
    return loop


def _enough_for_the_sums(context: Context, warps: int) -> int:
    """ptxas can take minutes over a dot whose sums alone are spilt, and a tuner that halves the warps would wait."""
    sums = [dot.result for dot in context.analyses.find("dot")]
    while 32 * warps < MOST_THREADS and any(registers_needed([each], warps) > MOST_REGISTERS for each in sums):
        warps *= 2
    return warps


def obstacle_to_other_warps(context: Context) -> Reason | None:
    """Why the number of warps could show."""
    if context.kernel.launch.waits:
        return Reason("programs-wait", "the programs may count on all running at once")
    if context.kernel.options.maxnreg:
        return Reason("fixed-size", "`maxnreg` was chosen for this number of warps", "leave out `maxnreg`.")
    if sees_the_launch(context.kernel):
        return Reason("asm-sees-launch", "the kernel may count on its number of threads")
    if any(accesses_memory(op) and writes_memory(op) for op in context.analyses.find("asm")):
        return Reason("asm-writes", "its inline PTX writes memory once for each thread that holds an element")
    return None


def _overflows(context: Context, dot: Op) -> bool:
    """Whether the target has only multiply-adds for it, and its sums alone would be spilt, which is slow to compile."""
    needed = registers_needed([dot.result], context.warps, FOR_ADDRESSES)
    return needs_multiply_adds(context.target, dot.a.type.element) and needed > policy.CROWDED_REGISTERS


def _crowded_loop(context: Context) -> Op | None:
    if "dot" not in context.analyses.names or context.warps != 4 or context.kernel.options.maxnreg:
        return None
    uses_wgmma = context.target.has(Feature.ASYNC_DOTS) and context.enabled("wgmma")
    loops = loops_of_dots(context.kernel.body)
    if not uses_wgmma and not any(_overflows(context, dot) for loop in loops for dot in loop.body.find("dot")):
        return None
    if registers_of_loops(loops, context.warps) <= policy.CROWDED_REGISTERS:
        return None
    sums = [dot.result for loop in loops for dot in loop.body.find("dot")]
    carried = [[each for each in loop.variables if each.type.element.is_float] for loop in loops]
    alive_together = [*carried, *([each] for each in sums)]
    most_alive = max(registers_needed(each, context.warps, FOR_ADDRESSES) for each in alive_together)
    spills = most_alive > policy.CROWDED_REGISTERS
    fewest_rows = policy.ROWS_FOR_TWO_WARPGROUPS // (2 if spills else 1)
    why = obstacle_to_other_warps(context)
    if uses_wgmma and any(len(each.type.shape) > 2 or each.type.shape[0] < fewest_rows for each in sums):
        why = Reason("few-rows", "they have too few rows for two warpgroups")
    if why:
        context.declined(loops[0], "the sums crowd the registers, but the block keeps its warps", why)
    return None if why else loops[0]
