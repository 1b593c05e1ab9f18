"""The one table of passes, in the order in which they run."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence

import attrs

from minitri.errors import CompilationError, IRError, OutOfResources
from minitri.ir import Kernel
from minitri.ir import verify as verify_kernel
from minitri.ir.launch import INT32_OFFSETS, NOALIAS
from minitri.passes.allocate import allocate_shared_memory
from minitri.passes.barriers import insert_barriers
from minitri.passes.batch import batch_exchanges
from minitri.passes.box_stores import store_boxes
from minitri.passes.bunch import bunch_loads
from minitri.passes.coalesce import coalesce
from minitri.passes.collectives import split_collectives
from minitri.passes.context import Context
from minitri.passes.cse import merge_common_values
from minitri.passes.dce import remove_dead_code
from minitri.passes.defer import defer_reductions
from minitri.passes.distinct import load_distinct
from minitri.passes.exchange import exchange_through_shared
from minitri.passes.fences import share_fences
from minitri.passes.flip import flip_dots
from minitri.passes.induction import close_inductions
from minitri.passes.interface import describe_interface
from minitri.passes.layouts import infer_layouts
from minitri.passes.licm import hoist_invariants
from minitri.passes.lookups import expand_lookups
from minitri.passes.masks import share_results
from minitri.passes.multicast import share_tiles
from minitri.passes.offsets import widen_offsets
from minitri.passes.overlap import overlap_dots
from minitri.passes.pairs import pair_along_depth
from minitri.passes.persist import make_persistent
from minitri.passes.pipeline import pipeline_loops
from minitri.passes.polling import mark_polls
from minitri.passes.ranges import use_ranges
from minitri.passes.rotate import rotate_loops
from minitri.passes.scatter import scatter_reductions
from minitri.passes.signs import guard_signs
from minitri.passes.simplify import simplify
from minitri.passes.specialize import specialize_warps
from minitri.passes.steps import RISING_STEPS, settle_steps
from minitri.passes.tensor_cores import select_tensor_cores
from minitri.passes.turns import take_turns
from minitri.passes.uniformity import mark_uniformity
from minitri.passes.unroll import unroll_loops
from minitri.passes.unwrap import unwrap_indices
from minitri.passes.widen import widen_blocks


@attrs.frozen
class Pass:
    name: str
    run: Callable[[Context], None]
    optional: bool = True
    level: str = "gpu"

    @property
    def explanation(self) -> str:
        """What problem it solves, from the top of its file."""
        return inspect.getdoc(self.run) or inspect.getdoc(sys.modules[self.run.__module__]) or ""


PASSES = (
    # Tile IR. Offsets are widened before any constant is folded, and so wrapped.
    Pass("offsets", widen_offsets, optional=False, level="tile"),
    Pass("simplify", simplify, level="tile"),
    Pass("steps", settle_steps, optional=False, level="tile"),
    Pass("licm", hoist_invariants, level="tile"),
    Pass("cse", merge_common_values, level="tile"),
    Pass("polling", mark_polls, optional=False, level="tile"),
    # Inductions are closed once their increments have left the loop, and then leave debris of their own.
    Pass("induction", close_inductions, level="tile"),
    Pass("unroll", unroll_loops, level="tile"),
    Pass("simplify", simplify, level="tile"),
    Pass("cse", merge_common_values, level="tile"),
    Pass("dce", remove_dead_code, level="tile"),
    # A `%` that becomes a mask needs no check of its sign.
    Pass("unwrap", unwrap_indices, level="tile"),
    Pass("signs", guard_signs, level="tile"),
    Pass("ranges", use_ranges, level="tile"),
    Pass("licm", hoist_invariants, level="tile"),
    # GPU IR. A dot's operand lies in shared memory as it does in global memory, so coalescing comes first.
    Pass("interface", describe_interface, optional=False),
    Pass("uniformity", mark_uniformity, optional=False),
    Pass("distinct", load_distinct),
    Pass("coalesce", coalesce),
    Pass("lookups", expand_lookups, optional=False),
    Pass("widen", widen_blocks),
    Pass("flip", flip_dots),
    Pass("pairs", pair_along_depth),
    Pass("dots", select_tensor_cores, optional=False),
    # Loads are moved before layouts are inferred, so that a copy's addresses get a layout of their own.
    Pass("specialize", specialize_warps),
    Pass("box-stores", store_boxes),
    Pass("persist", make_persistent),
    Pass("pipeline", pipeline_loops),
    Pass("simplify", simplify),
    Pass("dce", remove_dead_code),
    Pass("multicast", share_tiles),
    Pass("masks", share_results),
    Pass("scatter", scatter_reductions),
    Pass("layouts", infer_layouts, optional=False),
    Pass("defer", defer_reductions),
    Pass("bunch", bunch_loads),
    Pass("collectives", split_collectives, optional=False),
    Pass("exchange", exchange_through_shared, optional=False),
    Pass("cse", merge_common_values),
    Pass("dce", remove_dead_code),
    Pass("batch", batch_exchanges),
    Pass("rotate", rotate_loops),
    Pass("overlap", overlap_dots),
    # Which accesses conflict depends on which buffers share their bytes.
    Pass("allocate", allocate_shared_memory, optional=False),
    Pass("barriers", insert_barriers, optional=False),
    Pass("fences", share_fences),
    # A warpgroup that met a barrier during its turn would wait for ever, so turns come once all barriers are known.
    Pass("turns", take_turns),
)

# Choices within a pass that can be switched off like a pass.
CHOICES = {
    INT32_OFFSETS: "offsets in 32 bits, for arrays that they can span; without it, all offsets are exact",
    NOALIAS: "taking arguments not to overlap, where the launcher finds that they do not",
    "ragged": "whole vectors under a mask whose edge is not aligned",
    RISING_STEPS: "taking a step that is known only at launch to count up, where the launcher finds that it does",
    "tensor-cores": "mma.sync and wgmma; without them dots are multiply-adds",
    "tma": "the copy engine; without it a producer uses cp.async, and results leave by ordinary stores",
    "wgmma": "Hopper's asynchronous dots; without them, mma.sync",
}
_SPEND_SHARED_MEMORY = ("box-stores", "persist", "specialize", "pipeline")
SWITCHES = frozenset(each.name for each in PASSES if each.optional) | frozenset(CHOICES)


def run_passes(
    context: Context,
    level: str,
    observer: Callable[[Pass, Kernel], None] | None = None,
    verify: bool = False,
    table: Sequence[Pass] = PASSES,
) -> None:
    """Run one level's passes on `context.kernel`, in place. `observer` sees the kernel after each."""
    kernel, said = context.kernel, len(context.remarks)
    may_overflow = level == "gpu" and bool(kernel.body.find("for"))
    body, attributes = kernel.body.clone({}) if may_overflow else kernel.body, dict(kernel.attrs)
    try:
        for each in table:
            if each.level == level and (not each.optional or context.enabled(each.name)):
                run_pass(context, each, verify)
                if observer is not None:
                    observer(each, kernel)
    except OutOfResources:
        # What is staged is chosen before the conversions' buffers are known. If all does not fit, give some up.
        applied = {remark.origin for remark in context.remarks[said:] if remark.applied}
        culprit = next((name for name in _SPEND_SHARED_MEMORY if name in applied), None)
        if culprit is None or not may_overflow or context.running != "allocate":
            raise
        kernel.body, kernel.attrs, context.running = body, attributes, culprit
        context.disabled |= {culprit}
        del context.remarks[said:]
        context.declined(None, "switched off, because with it the kernel needs too much shared memory")
        run_passes(context, level, observer, verify, table)


def run_pass(context: Context, each: Pass, verify: bool = False) -> None:
    context.running = each.name
    try:
        each.run(context)
    except RecursionError:
        raise CompilationError(f"an expression is nested too deeply for the pass `{each.name}`") from None
    if verify:
        try:
            verify_kernel(context.kernel)
        except IRError as error:
            raise IRError(f"after the pass `{each.name}`:", *error.args) from None
