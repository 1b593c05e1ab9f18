"""The one table of passes, in the order in which they run, and the reasons for that order.

A pass has one name: that of its file, its function and its switch.
"""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import attrs

from minitri.context import Context
from minitri.errors import IRError
from minitri.ir import Kernel, Stage
from minitri.ir.former_names import FORMER_NAMES
from minitri.ir.launch import FEW_PROGRAMS, FULL_GRID, INT32_OFFSETS, LONG_LOOPS, NOALIAS, TMA
from minitri.ir.ops import ACCESSES, COLLECTIVES, LOOPS
from minitri.passes.clusters.cluster_barriers import cluster_barriers
from minitri.passes.clusters.distribute import distribute
from minitri.passes.clusters.lower_cluster_barriers import lower_cluster_barriers
from minitri.passes.clusters.mailboxes import mailboxes
from minitri.passes.clusters.rematerialize import rematerialize
from minitri.passes.clusters.remote_hazards import remote_hazards
from minitri.passes.clusters.split import split
from minitri.passes.clusters.spread import spread
from minitri.passes.layout.layouts import layouts
from minitri.passes.layout.lower_conversions import lower_conversions
from minitri.passes.layout.lower_reductions import lower_reductions
from minitri.passes.layout.merge_conversions import merge_conversions
from minitri.passes.layout.reduce_scatter import reduce_scatter
from minitri.passes.layout.sink_conversions import sink_conversions
from minitri.passes.layout.sink_reductions import sink_reductions
from minitri.passes.layout.warps import warps
from minitri.passes.memory.allocate import allocate
from minitri.passes.memory.batch_loads import batch_loads
from minitri.passes.memory.coalesce import coalesce
from minitri.passes.memory.coarsen import coarsen
from minitri.passes.memory.columns import columns
from minitri.passes.memory.fit_copies import fit_copies
from minitri.passes.memory.instructions import instructions
from minitri.passes.memory.interface import interface
from minitri.passes.memory.lower_gathers import lower_gathers
from minitri.passes.memory.narrow_loads import narrow_loads
from minitri.passes.memory.sink_stores import sink_stores
from minitri.passes.memory.speculate_alignment import speculate_alignment
from minitri.passes.pipelining.mma_role import mma_role
from minitri.passes.pipelining.multicast import multicast
from minitri.passes.pipelining.number_loops import number_loops
from minitri.passes.pipelining.pair_dots import pair_dots
from minitri.passes.pipelining.persist import persist
from minitri.passes.pipelining.ping_pong import ping_pong
from minitri.passes.pipelining.pipeline import pipeline
from minitri.passes.pipelining.prefetch import prefetch
from minitri.passes.pipelining.rotate import rotate
from minitri.passes.pipelining.specialize import specialize
from minitri.passes.pipelining.tma_stores import tma_stores
from minitri.passes.pipelining.trim_boxes import trim_boxes
from minitri.passes.scalar.asserted import asserted
from minitri.passes.scalar.cse import cse
from minitri.passes.scalar.dce import dce
from minitri.passes.scalar.if_convert import if_convert
from minitri.passes.scalar.induction import induction
from minitri.passes.scalar.keep_signs import keep_signs
from minitri.passes.scalar.licm import licm
from minitri.passes.scalar.merge_loads import merge_loads
from minitri.passes.scalar.modulo_to_mask import modulo_to_mask
from minitri.passes.scalar.offsets import offsets
from minitri.passes.scalar.peel import peel
from minitri.passes.scalar.ranges import ranges
from minitri.passes.scalar.share_elements import share_elements
from minitri.passes.scalar.signs import signs
from minitri.passes.scalar.simplify import simplify
from minitri.passes.scalar.skip_arms import skip_arms
from minitri.passes.scalar.steps import RISING_STEPS, steps
from minitri.passes.scalar.unroll import unroll
from minitri.passes.shapes.legalize import legalize
from minitri.passes.sync.barriers import barriers
from minitri.passes.sync.fences import fences
from minitri.passes.sync.lower_rings import lower_rings
from minitri.passes.sync.merge_barriers import merge_barriers
from minitri.passes.sync.missing_fences import missing_fences
from minitri.passes.sync.polling import polling
from minitri.passes.sync.uniformity import uniformity
from minitri.passes.tensor_cores.cut_dots import cut_dots
from minitri.passes.tensor_cores.dots import dots
from minitri.passes.tensor_cores.hoist_transpose import hoist_transpose
from minitri.passes.tensor_cores.scaled_dots import scaled_dots
from minitri.passes.tensor_cores.sink_waits import sink_waits
from minitri.passes.tensor_cores.swap_operands import swap_operands
from minitri.passes.tensor_cores.tensor_memory import tensor_memory
from minitri.schedule.choices import HINTS, REPLAN, SEVERAL_ITERATIONS
from minitri.schedule.clusters import is_spread, plan_spread
from minitri.schedule.coarsening import plan_coarsening
from minitri.schedule.fitting import is_short_of_shared_memory, plan_late_stores
from minitri.schedule.memory import plan_memory
from minitri.schedule.mma_role import plan_mma_role
from minitri.schedule.overlap import plan_ping_pong, plan_rotations
from minitri.schedule.pairs import plan_pairs
from minitri.schedule.persistence import plan_multicast, plan_persistence
from minitri.schedule.pipelining import plan_pipelines, plan_prefetches
from minitri.schedule.producer import plan_producer
from minitri.schedule.recomputation import plan_recomputation
from minitri.schedule.splitting import plan_split
from minitri.schedule.stores import TMA_SUMS, plan_stores
from minitri.schedule.warps import choose_warps
from minitri.target import Feature


@attrs.frozen
class Pass:
    run: Callable[..., None]  # takes the context, and the plan if it has a planner
    needs: Stage = Stage.SOURCE  # the stage that the kernel must have reached
    gives: Stage | None = None  # the stage that it takes the kernel to
    required: bool = False  # it cannot be switched off
    plan: Callable[[Context], Any] | None = None  # it runs even if the pass is off, so that the schedule says so
    acts_on: Collection[str] = ()  # the pass is skipped for a kernel that has none of these ops
    only_if: Callable[[Context], bool] | None = None  # and for one of which this is not true
    name: str = attrs.Factory(lambda self: self.run.__name__.replace("_", "-"), takes_self=True)
    level: str = "gpu"  # "tile" for those whose result is a kernel's `asm["ttir"]`
    tidy: Pass | None = None  # a user's `dce`, which removes dead code after this pass in place of minitri's

    def has_work(self, context: Context) -> bool:
        if self.only_if and not self.only_if(context):
            return False
        return not self.acts_on or not context.analyses.names.isdisjoint(self.acts_on)

    @property
    def schedules(self) -> bool:
        """Whether it decides when or where work is done, which in a kernel that is scheduled by hand no pass may."""
        return (self.plan is not None and not self.required) or self.run in _ALSO_SCHEDULE

    @property
    def explanation(self) -> str:
        """What problem it solves, from the top of its file. A user's pass may say so in its function."""
        run = getattr(self.run, "func", self.run)
        home = sys.modules.get(run.__module__)
        module = (inspect.getdoc(home) if home else None) or ""
        return module if run.__module__.startswith(__package__) else inspect.getdoc(run) or module

    @property
    def title(self) -> str:
        """Its name in a textbook."""
        return self.explanation.partition("\n")[0].partition(": ")[0]


def _has_tensor_memory(context: Context) -> bool:
    return context.target.has(Feature.TCGEN05)


def _is_by_hand(context: Context) -> bool:
    return context.kernel.options.by_hand


def _is_spread_by_hand(context: Context) -> bool:
    return is_spread(context) and context.kernel.options.by_hand


def _is_spread_by_a_pass(context: Context) -> bool:
    return is_spread(context) and not context.kernel.options.by_hand


# These have no planner.
_ALSO_SCHEDULE = (
    batch_loads, if_convert, mailboxes, merge_barriers, merge_conversions, reduce_scatter, sink_conversions, sink_waits,
    skip_arms,
)  # fmt: skip
_READING_BY_PROXY = "wgmma", "tma_store", "tcgen05_mma", "tcgen05_copy"
_DIVISIONS = "div", "rem"
_TILE_PASSES = (
    Pass(dce),
    Pass(scaled_dots, required=True, acts_on=["scaled_dot"]),
    Pass(legalize, gives=Stage.LEGAL, required=True),
    Pass(offsets, required=True),
    Pass(simplify),
    Pass(steps, required=True, acts_on=["for"]),
    Pass(merge_loads, acts_on=["if"]),
    Pass(licm, acts_on=LOOPS),
    Pass(cse),
    Pass(polling, gives=Stage.TILE, required=True, acts_on=["while"]),
    Pass(if_convert, acts_on=["if"]),
    Pass(induction, acts_on=["for"]),
    Pass(keep_signs, acts_on=_DIVISIONS),
    Pass(peel, acts_on=["if"]),
    Pass(unroll, acts_on=["for"]),
    Pass(simplify),
    Pass(cse, acts_on=LOOPS),
    Pass(asserted, acts_on=["assert"]),
    Pass(modulo_to_mask),
    Pass(signs, acts_on=_DIVISIONS),
    Pass(ranges),
    Pass(licm, acts_on=LOOPS),
)
_GPU_PASSES = (
    Pass(coarsen, plan=plan_coarsening),
    Pass(interface, required=True),
    Pass(uniformity, required=True),
    Pass(number_loops, required=True),
    Pass(narrow_loads, acts_on=["dot"]),
    Pass(coalesce, acts_on=ACCESSES),
    Pass(speculate_alignment, acts_on=ACCESSES),
    Pass(fit_copies, required=True, acts_on=["cp_async"]),
    Pass(lower_gathers, gives=Stage.BUFFERED, required=True, acts_on=["gather", "histogram"]),
    Pass(spread, plan=plan_spread),
    Pass(split, Stage.BUFFERED, plan=plan_split, acts_on=["for"]),
    Pass(warps, plan=choose_warps),
    Pass(swap_operands, acts_on=["dot"]),
    Pass(hoist_transpose, acts_on=["dot"]),
    Pass(cut_dots, acts_on=["dot"], only_if=is_short_of_shared_memory),
    Pass(dots, Stage.BUFFERED, gives=Stage.SELECTED, required=True, acts_on=["dot"]),
    Pass(sink_stores, Stage.SELECTED, plan=plan_late_stores, acts_on=["mma"], only_if=is_short_of_shared_memory),
    Pass(specialize, Stage.SELECTED, plan=plan_producer, acts_on=["wgmma", "mma"]),
    Pass(tma_stores, Stage.SELECTED, plan=plan_stores, acts_on=["roles"]),
    Pass(persist, Stage.SELECTED, plan=plan_persistence, acts_on=["roles"]),
    Pass(pipeline, Stage.SELECTED, plan=plan_pipelines, acts_on=["for"]),
    Pass(simplify),
    Pass(multicast, Stage.SELECTED, plan=plan_multicast, acts_on=["roles"]),
    Pass(share_elements),
    Pass(reduce_scatter, acts_on=["reduce"]),
    Pass(layouts, Stage.SELECTED, gives=Stage.LAID_OUT, required=True),
    Pass(merge_conversions, Stage.LAID_OUT, acts_on=["convert"]),
    Pass(sink_conversions, Stage.LAID_OUT, acts_on=["if"]),
    Pass(sink_reductions, Stage.LAID_OUT, acts_on=["reduce"]),
    Pass(prefetch, Stage.LAID_OUT, plan=plan_prefetches, acts_on=["for"]),
    Pass(batch_loads, Stage.LAID_OUT, acts_on=["for", "reduce"]),
    Pass(lower_reductions, Stage.LAID_OUT, required=True, acts_on=COLLECTIVES),
    Pass(lower_conversions, Stage.LAID_OUT, gives=Stage.LOWERED, required=True),
    Pass(cse),
    Pass(merge_barriers, Stage.LOWERED, acts_on=["shared_load"]),
    Pass(mma_role, Stage.LOWERED, plan=plan_mma_role, acts_on=["roles"]),
    Pass(pair_dots, Stage.LOWERED, plan=plan_pairs, acts_on=["tcgen05_mma"]),
    Pass(rotate, Stage.LOWERED, plan=plan_rotations, acts_on=["roles"]),
    Pass(sink_waits, Stage.LOWERED, acts_on=["wgmma"]),
    Pass(tensor_memory, Stage.LOWERED, required=True, acts_on=["wgmma"], only_if=_has_tensor_memory),
    Pass(columns, Stage.LOWERED, required=True, acts_on=["tensor_load", "tensor_store", "tcgen05_mma", "tcgen05_copy"]),
    Pass(distribute, Stage.LOWERED, required=True, only_if=is_spread),
    Pass(rematerialize, Stage.LOWERED, plan=plan_recomputation, acts_on=["cluster_store"]),
    Pass(mailboxes, Stage.LOWERED, acts_on=["cluster_store"]),
    Pass(allocate, Stage.LOWERED, gives=Stage.ALLOCATED, required=True, plan=plan_memory),
    Pass(remote_hazards, Stage.ALLOCATED, required=True, only_if=_is_spread_by_hand),
    Pass(missing_fences, Stage.ALLOCATED, acts_on=_READING_BY_PROXY, only_if=_is_by_hand),
    Pass(barriers, Stage.ALLOCATED, required=True),
    Pass(cluster_barriers, Stage.ALLOCATED, required=True, only_if=_is_spread_by_a_pass),
    Pass(lower_cluster_barriers, Stage.ALLOCATED, required=True, acts_on=["roles"], only_if=is_spread),
    Pass(fences, Stage.LAID_OUT, acts_on=["atomic"]),
    Pass(ping_pong, Stage.ALLOCATED, plan=plan_ping_pong, acts_on=["roles"]),
    Pass(trim_boxes, Stage.ALLOCATED, acts_on=["producer_acquire"]),
    Pass(lower_rings, Stage.ALLOCATED, required=True, acts_on=["ring"]),
    Pass(skip_arms, Stage.ALLOCATED, acts_on=["select"]),
    Pass(instructions, Stage.ALLOCATED, gives=Stage.FINAL, required=True),
)
PASSES = (*(attrs.evolve(each, level="tile") for each in _TILE_PASSES), *_GPU_PASSES)

# What the order must keep, besides the stages: the first run of the one pass comes before the last run of the other.
CONSTRAINTS = (
    ("scaled-dots", "legalize", "only the software form can be cut into tiles"),
    ("legalize", "offsets", "every analysis of a block takes its extents to be powers of two"),
    ("offsets", "simplify", "a constant that is folded has wrapped, and could no longer be widened"),
    ("steps", "induction", "every later pass takes a loop's direction as known"),
    ("licm", "induction", "a variable is an induction only once its increment has left the loop"),
    ("peel", "simplify", "it leaves branches whose conditions are constant"),
    ("cse", "simplify", "`a - a / b * b` is seen to be a remainder only once each `b` is the same value"),
    ("induction", "simplify", "a closed form starts as `first + iterations * step`, whatever those are"),
    ("modulo-to-mask", "signs", "a `%` that becomes a mask needs no check of its sign"),
    ("asserted", "ranges", "it only puts the bounds where the range analysis can see them"),
    ("ranges", "coarsen", "the launcher bounds a program's number by the grid, and not a block of them"),
    ("coarsen", "interface", "a scalar access becomes a block, whose arguments' divisors matter"),
    ("interface", "uniformity", "which arguments overlap decides which loads may be changing"),
    ("uniformity", "warps", "programs that wait for each other keep their warps"),
    ("spread", "split", "a cluster serves for one or the other"),
    ("split", "pipeline", "each block loads ahead within its own share"),
    ("spread", "warps", "it chooses the warps of a program that it spreads"),
    ("merge-barriers", "mailboxes", "all that can be sent goes before the first wait"),
    ("cse", "rematerialize", "it would take two `opaque` copies of one row for the same"),
    ("distribute", "mailboxes", "it finds the stores that reach other blocks"),
    ("barriers", "cluster-barriers", "it widens the barriers that are there"),
    ("remote-hazards", "barriers", "a barrier of the cluster serves each block too"),
    ("missing-fences", "barriers", "a thread must fence its writes before it meets the others"),
    ("barriers", "lower-cluster-barriers", "it would put a barrier before each of the arrivals"),
    ("number-loops", "specialize", "the schedule knows a loop by its number"),
    ("coalesce", "fit-copies", "a copy is no wider than its addresses allow"),
    ("coalesce", "dots", "an operand lies in shared memory as it does in global memory"),
    ("warps", "dots", "a dot is shared out among the warps"),
    ("coalesce", "cut-dots", "the parts of a load keep the vectors of the whole"),
    ("sink-stores", "pipeline", "loads start together only if their buffers fit together"),
    ("specialize", "pipeline", "a kernel with a producer needs no other pipeline"),
    ("tma-stores", "persist", "one program's stores drain while the next one runs"),
    ("persist", "multicast", "the blocks of a cluster go round their rings together"),
    ("pipeline", "layouts", "a copy's addresses get a layout of their own"),
    ("reduce-scatter", "layouts", "it only marks reductions, and layout inference deals their results out"),
    ("sink-reductions", "prefetch", "it knows a running total only before the loop is unrolled"),
    ("prefetch", "batch-loads", "a loop that loads ahead needs no batch"),
    ("batch-loads", "lower-reductions", "no load passes an exchange through shared memory"),
    ("lower-reductions", "lower-conversions", "it leaves conversions"),
    ("mma-role", "sink-waits", "it takes each wgmma to have a wait of its own"),
    ("mma-role", "pair-dots", "only a role of its own can multiply for another block"),
    ("rotate", "sink-waits", "it takes each wgmma to have a wait of its own"),
    ("sink-waits", "tensor-memory", "a sum is in tensor memory for as long as it is pending"),
    ("tensor-memory", "columns", "it makes the buffers"),
    ("columns", "allocate", "the columns' address comes through shared memory"),
    ("barriers", "fences", "a barrier is placed by an atomic's `sem`, which sharing its fences takes away"),
    ("barriers", "ping-pong", "a warpgroup that met a barrier during its turn would wait for ever"),
    ("multicast", "trim-boxes", "it may halve the boxes"),
    ("trim-boxes", "lower-rings", "it lowers the count of bytes that a slot's barrier expects"),
    ("barriers", "skip-arms", "warps take its branches apart, which needs no barrier on either side"),
    ("ping-pong", "lower-rings", "a turn is placed by the waits for slots"),
)

# Choices within a pass that can be switched off like a pass.
CHOICES = {
    HINTS: "taking `num_warps` and `num_stages` as hints; without it the planner adds to neither, and does not replan",
    FEW_PROGRAMS: "taking the programs to be too few to be worth coarsening, where the launcher finds that they are",
    FULL_GRID: "counting on other blocks to hide a loop's waits, where the launcher finds that the grid has enough",
    INT32_OFFSETS: "offsets in 32 bits, for arrays that they can span; without it, all offsets are exact",
    LONG_LOOPS: "taking a loop with no dot to be long enough to load ahead in, where the launcher finds that it is",
    NOALIAS: "taking arguments not to overlap, where the launcher finds that they do not",
    "ragged": "whole vectors under a mask whose edge is not aligned",
    REPLAN: "compiling again under nearby schedules where the cost model expects a gain, and taking the best",
    RISING_STEPS: "taking a step that is known only at launch to count up, where the launcher finds that it does",
    SEVERAL_ITERATIONS: "taking a loop to go round often enough for a producer, where the launcher finds that it does",
    "swizzle": "shuffling each row of a buffer, against bank conflicts; without it Hopper's dots use mma.sync",
    "tensor-cores": "mma.sync and wgmma; without them dots are multiply-adds",
    TMA: "the copy engine; without it a producer uses cp.async, and results leave by ordinary stores",
    TMA_SUMS: "the copy engine for relaxed atomic sums of a specialised kernel's results",
    "wgmma": "the asynchronous dots, Hopper's wgmma and Blackwell's tcgen05; without them, mma.sync",
}
SWITCHES = frozenset(each.name for each in PASSES if not each.required) | frozenset(CHOICES)


def check_order(table: Sequence[Pass]) -> None:
    names = [each.name for each in table]
    for first, second, reason in CONSTRAINTS:
        for name in (first, second):
            assert name in names, f"{name!r} is not a pass{nearest(name, names)}"
        assert second in names[names.index(first) :], f"`{first}` must come before `{second}`: {reason}"
    stage = Stage.SOURCE
    for each in table:
        assert each.needs <= stage, f"`{each.name}` needs the stage `{each.needs}`"
        stage = each.gives or stage


def nearest(name: str, names: Collection[str]) -> str:
    """The end of an error about a name that is not known."""
    found = [each for each in names if each == FORMER_NAMES.get(name)] or [x for x in names if name in x.split("-")]
    found = found or difflib.get_close_matches(name, names, 1, cutoff=0.5)
    return f"; did you mean {found[0]!r}?" if found else ""


check_order(PASSES)


def check_switches(names: Collection[str], inserted: Collection[str] = ()) -> None:
    required = {each.name for each in PASSES if each.required}
    for name in sorted(set(names) - SWITCHES - (set(inserted) - required)):
        hint = "; it is a required pass." if name in required else nearest(name, sorted(SWITCHES)) or "."
        raise ValueError(f"{name!r} cannot be switched off{hint} The switches are {', '.join(sorted(SWITCHES))}")


# Kernels that are saved part of the way


def passes_left(kernel: Kernel, table: Sequence[Pass] = PASSES) -> tuple[Pass, ...]:
    """Those after the pass that the kernel names, or else after the one that gave it its stage.

    Tile IR that names none goes through them all, which does no harm and lets a launch take back an assumption.
    """
    names = [each.name for each in table]
    if kernel.after is None:
        start = 0 if kernel.stage <= Stage.TILE else [each.gives for each in table].index(kernel.stage) + 1
        return tuple(table[start:])
    if kernel.after not in names:
        raise IRError(f"the kernel's `after` is {kernel.after!r}, which is not a pass{nearest(kernel.after, names)}")
    start = names.index(kernel.after) + 1
    reached = max((each.gives for each in table[:start] if each.gives), default=Stage.SOURCE)
    if reached != kernel.stage and (max(reached, kernel.stage) > Stage.TILE or kernel.stage is Stage.SOURCE):
        raise IRError(f"after `{kernel.after}` a kernel is at the stage `{reached}`, not `{kernel.stage}`")
    return tuple(table[start:])


def is_landmark(name: str) -> bool:
    """Whether a pass tells how far a kernel has come. One that runs in several places does not."""
    return sum(each.name == name for each in PASSES) == 1
