"""How many blocks of a cluster run one program.

The choice changes the order of a reduction's sums, so it goes by the kernel's text alone, and never by the grid.
"""

from __future__ import annotations

from minitri.analysis import inline
from minitri.context import Context
from minitri.ir import Op, Stage, Value
from minitri.ir.ops import DEFINITIONS, DOTS, is_formula
from minitri.ir.remarks import Reason, switched_off
from minitri.schedule import policy
from minitri.schedule.choices import PROGRAMS_WAIT, choices_for, decide, decide_for_loops
from minitri.target import MOST_THREADS, PORTABLE_CLUSTER, Feature

_WIDEST_ELEMENT = 8  # bytes


def is_spread(context: Context) -> bool:
    return context.kernel.launch.spread > 1


def plan_spread(context: Context) -> Value | None:
    """Gives the largest block of data, if it is for its sake that the program is spread."""
    kernel = context.kernel
    forced = kernel.schedule.spread
    largest = None if forced == 1 else _largest_data(context)
    size = _bytes_of(largest) if largest else 0
    blocks = forced or (min(size // policy.SPREAD_BYTES_A_BLOCK, PORTABLE_CLUSTER) if size >= policy.SPREAD_FROM else 1)
    if blocks == 1:
        return None
    if why := _obstacle_to_spreading(context):
        context.declined(largest.op if largest else None, "the program stays in one block", why)
        decide(context, spread=1)
        return None
    decide(context, spread=blocks, warps=_warps(context, blocks, size, is_asked=bool(forced)))
    # cp.async reaches only its own block's shared memory, and a staged tile may be read in any layout.
    loops = [loop for loop in context.analyses.find("for") if choices_for(context, loop).loads != "registers"]
    decide_for_loops(context, {loop: {"loads": "plain"} for loop in loops})
    return None if forced else largest


def _bytes_of(value: Value) -> int:
    """Computed integers count as 32 bits, since the variant for a large array widens offsets, and must choose alike."""
    element = value.type.element
    is_widened = element.is_integer and element.bytes > 4 and not value.made_by("load")
    return value.type.size * (4 if is_widened else element.bytes)


def _largest_data(context: Context) -> Value | None:
    """Of the blocks that threads must keep. Masks, addresses and what is made of broadcasts are computed anew.

    Those that are too small to bear on any choice are passed over, and most kernels have no other.
    """
    least = (policy.MOST_BYTES_A_THREAD if context.kernel.schedule.spread else policy.SPREAD_FROM) // _WIDEST_ELEMENT
    kept: dict[Value, None] = {}
    for op in context.analyses.ops:
        if op.results and max(result.type.size for result in op.results) >= least and _gives_data(op, kept):
            kept.update(dict.fromkeys(op.results))
    numbers = (value for value in kept if value.type.element.is_float or value.type.element.is_integer)
    return max(numbers, key=_bytes_of, default=None)


def _gives_data(op: Op, kept: dict[Value, None]) -> bool:
    if op.name == "broadcast" or op.name in DOTS:
        return False
    return not is_formula(op) or any(operand in kept for operand in op.operands)


def _obstacle_to_spreading(context: Context) -> Reason | None:
    if why := obstacle_to_a_cluster(context, "spread"):
        return why
    if context.analyses.find(*DOTS):
        return Reason("has-dots", "a dot's operands must lie in one block's shared memory")
    if any(DEFINITIONS[name].since is not Stage.SOURCE for name in context.analyses.names):
        return Reason("has-buffers", "a gather or a histogram needs all its elements in one block's shared memory")
    if any("number" in op.attrs for op in context.analyses.find("barrier")):
        return Reason("named-barrier", "it has a named barrier, which belongs to one block")
    return None


def obstacle_to_a_cluster(context: Context, switch: str) -> Reason | None:
    """Why a program cannot have more blocks than one, or why they would show."""
    if not context.enabled(switch):
        return switched_off(switch)
    if not context.target.has(Feature.CLUSTERS):
        return Reason("no-clusters", f"{context.target.name} has no clusters")
    if context.kernel.launch.programs > 1:
        return Reason("coarsened", "each block runs several programs")
    if inline.sees_the_launch(context.kernel) or any(map(_depends_on_its_place, context.analyses.find("asm"))):
        return Reason("asm-sees-launch", "its inline PTX could tell that it runs in several blocks")
    if "assert" in context.analyses.names:
        return Reason("asserts", "a failed assertion would name its block, and not its program")
    return PROGRAMS_WAIT if context.kernel.launch.waits else None


def _depends_on_its_place(asm: Op) -> bool:
    """A write is made by each thread that holds an element, and a fence may reach no further than a block."""
    return inline.names_its_multiprocessor(asm) or (inline.accesses_memory(asm) and inline.writes_memory(asm))


def _warps(context: Context, blocks: int, size: int, is_asked: bool) -> int:
    """For each of the blocks, which share the `size` bytes of the largest data."""
    kernel = context.kernel
    if not context.enabled("warps") or kernel.options.maxnreg:
        return kernel.options.num_warps
    if kernel.schedule.warps:
        return kernel.schedule.warps
    if is_asked and size // blocks <= policy.MOST_BYTES_A_THREAD * 32 * kernel.options.num_warps:
        return kernel.options.num_warps
    loaded = max((_bytes_of(op.result) for op in context.analyses.find("load")), default=0)
    threads = max(size // policy.SPREAD_BYTES_A_THREAD, min(loaded, size) // policy.SPREAD_LOAD_A_THREAD) // blocks
    return min(threads, MOST_THREADS) // 32
