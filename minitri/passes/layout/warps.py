"""The choice of warps: give a loop of dots a second warpgroup, where one cannot hold its sums.

`num_warps` changes no result, so it is a hint. Four warps whose accumulators fill their registers leave no room for a
producer beside a second block, nor for overlapping a dot with arithmetic. Eight warps hold half as much each.
The same is done for a dot that the target has no tensor cores for, if its sums alone would not fit.

    %acc = dot ... : f32[128, 256]      =>      schedule {warps=8}
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Op


def warps(context: Context, crowded_loop: Op | None) -> None:
    """No op changes, since no block has a layout yet. Layout inference reads the number from the schedule."""
    if crowded_loop:
        asked = context.kernel.options.num_warps
        message = f"the block has {context.warps} warps, not {asked}, so that each holds fewer sums"
        context.did(crowded_loop, message, warps=context.warps)
