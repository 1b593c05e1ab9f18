"""Give a loop of dots a second warpgroup, where one cannot hold its sums.

`num_warps` changes no result, so it is a hint. Four warps whose accumulators fill their registers leave no room for a
producer beside a second block, nor for overlapping a dot with arithmetic. Eight warps hold half as much each.

    num_warps=4, f32[128, 256]: 256 registers a thread       =>       num_warps=8: 128 registers a thread
"""

from __future__ import annotations

from minitri.passes.analysis.inline import sees_the_launch
from minitri.passes.analysis.occupancy import MOST_WITH_A_PRODUCER, registers_for, registers_needed
from minitri.passes.analysis.structure import loops_of_dots
from minitri.passes.context import Context


def widen_blocks(context: Context) -> None:
    kernel = context.kernel
    if not context.target.is_hopper or context.warps != 4 or not context.enabled("wgmma") or kernel.attrs["maxnreg"]:
        return
    loops = loops_of_dots(kernel.body)
    if not loops or registers_needed(loops, context.warps) <= MOST_WITH_A_PRODUCER:
        return
    dots = [dot for loop in loops for dot in loop.body.find("dot")]
    # Warpgroups that share rows repeat the arithmetic between dots, which only a spill is worse than.
    spills = any(registers_for(dot.result, context.warps) > MOST_WITH_A_PRODUCER for dot in dots)
    if any(len(dot.result.type.shape) > 2 or dot.result.type.shape[0] < (64 if spills else 128) for dot in dots):
        context.declined(loops[0], "the sums crowd the registers, but have too few rows for two warpgroups")
    elif "waits" in kernel.attrs:
        context.declined(loops[0], "the sums crowd the registers, but the programs may count on all running at once")
    elif sees_the_launch(kernel):
        context.declined(loops[0], "the sums crowd the registers, but the kernel may count on its number of threads")
    else:
        kernel.attrs["num_warps"] = 8
        context.did(loops[0], "the block has 8 warps, not 4, so that each holds fewer sums")
