"""What a kernel's author can change, for each reason that a pass gives for declining."""

from __future__ import annotations

import re

# The first pattern that a reason holds gives the advice.
_ADVICE = {
    r"may not be aligned": (
        "pad the rows so that each starts at a multiple of 16 bytes. If they do already, say so with `tl.multiple_of`."
    ),
    r"mask may change": "round the mask's bound up to a multiple of 16 bytes, and pad the array to match.",
    r"not known to be neighbours": (
        "make one axis of the block step through memory by one element: pass a contiguous array, or a stride of 1. "
        "If it does already, say so with `tl.max_contiguous`."
    ),
    r"elements for \d+ threads": "use a larger block or fewer warps, if this access matters.",
    r"under 64 rows": "a tile of 64 rows or more.",
    r"under 8 columns": "a tile of 8 columns or more.",
    r"under 4 warps|no room for more warps|so many warps": "`num_warps=4` or `num_warps=8`.",
    r"it is batched": "give each program one matrix of the batch.",
    r"K is under": "a deeper tile: 16 elements of 16 bits, or 32 of 8.",
    r"ieee precision": '`input_precision="tf32"`, if 10 bits of mantissa are enough, or `"tf32x3"`.',
    r"num_stages is 1": "`num_stages=3`.",
    r"shared memory": "smaller tiles, or a lower `num_stages`.",
    r"under 4 bytes at a time": "widen the load first; its own entry says how.",
    r"depends on (a|another) ": "compute the addresses from the loop's counter, or load the indices before the loop.",
    r"`maxnreg`": "leave out `maxnreg` and `launch_cooperative_grid`.",
    r"switched off": "leave the switch out of `disable=` and MINITRI_DISABLE.",
}


def advice_for(reason: str) -> str:
    return next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, reason)), "")
