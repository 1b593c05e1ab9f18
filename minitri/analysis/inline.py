"""What the user's inline PTX does, as far as the passes must know, read from its text.

The text of a call shows nothing of the external function, which may be machine code. So any call may tell how it was
launched, and one that is not pure may do anything: read, write, fence and wait.
"""

from __future__ import annotations

import re

from minitri.ir import Kernel, Op
from minitri.ir.ops import LOOPS, is_pure

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_THREAD = r"%(tid|laneid|warpid|lanemask_\w+)\b|\belect\."
_BLOCK = r"%(ntid|n?ctaid|n?cluster\w*|is_explicit_cluster|\w*smem\w*)\b|\.shared\b"
_COLLECTIVE = r"\b(bar|barrier|mbarrier|shfl|vote|match|redux|activemask|wgmma|setmaxnreg)\.|\b(exit|ret|call)\b"
_WRITE = r"\b(st|atom|red|cp|discard)\."
_FAULT_OR_JUMP = r"\[|\b(bra|call|trap)\b"
_ORDER = r"\b(membar|fence)\b|\.(acquire|release|acq_rel)\b"


def _has(op: Op, pattern: str) -> bool:
    return op.name == "asm" and re.search(pattern, COMMENT.sub(" ", op.attrs["text"])) is not None


def _may_do_anything(op: Op) -> bool:
    return "calls" in op.attrs and not op.attrs["pure"]


def names_its_thread(op: Op) -> bool:
    """Whether the author means the result to differ from thread to thread."""
    return _has(op, _THREAD)


def names_its_multiprocessor(op: Op) -> bool:
    return _has(op, r"%smid\b")


def reads_the_clock(op: Op) -> bool:
    return _has(op, r"%(clock|globaltimer)")


def awaits_the_last_kernel(op: Op) -> bool:
    """Whether it is `gdc_wait`, and nothing more."""
    return op.name == "asm" and op.attrs["text"] == "griddepcontrol.wait;" and not op.results


def accesses_memory(op: Op) -> bool:
    """Pure asm is promised to depend on its operands alone, whatever it loads."""
    return op.attrs.get("pure") is False and (_has(op, r"\[") or orders_memory(op))


def writes_memory(op: Op) -> bool:
    return _has(op, _WRITE) or orders_memory(op)


def orders_memory(op: Op) -> bool:
    return _may_do_anything(op) or _has(op, _ORDER)


def spins(op: Op) -> bool:
    """Whether the text may have a loop of its own round an access to memory."""
    return _may_do_anything(op) or (_has(op, r"\bbra\b") and _has(op, r"\["))


def minds_made_up_elements(op: Op) -> bool:
    """Whether an op runs the user's code for each element, and a made-up element could have an effect or take long.

    Even text that is called pure may fault, or loop.
    """
    if op.name not in ("asm", "map", "reduce", "scan"):
        return False
    return not is_pure(op) or any(inner.name in LOOPS or _has(inner, _FAULT_OR_JUMP) for inner in op.walk())


def sees_the_launch(kernel: Kernel) -> bool:
    """Whether some asm could tell how many threads or blocks there are, or which of them runs it."""
    return any(_has(op, f"{_THREAD}|{_BLOCK}|{_COLLECTIVE}") for op in kernel.body.find("asm"))
