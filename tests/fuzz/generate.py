"""From a seed to a well-defined kernel and its options, and from a failing kernel to a small one."""

import itertools
import random
import re

import attrs

from minitri import Schedule
from minitri.errors import OutOfResources
from minitri.passes import SWITCHES

from .aliases import Aliases, TileAliases
from .barriers import Barriers, TileBarriers
from .blocks import Blocks
from .dots import Dots
from .edges import Edges, OddEdges
from .integers import DisguisedBlocks, DisguisedDots, DisguisedRows, Integers
from .large import LargeTiles
from .launches import LargeLaunches, MatmulLaunches, StreamLaunches, TileStreamLaunches
from .locks import Locks, SplitK
from .operands import Operands
from .phases import Phases
from .queues import Queues, TileQueues
from .reference import Undefined
from .rows import Rows
from .scalars import Scalars, TileScalars
from .scaled import Scaled
from .scans import Scans
from .schedules import random_schedule
from .shapes import OddBlocks, OddDots
from .streams import Streams, TileStreams
from .tables import Tables
from .wide import WideRows

TARGETS = "sm_80", "sm_89", "sm_90a"
COARSENED = 0.4  # how often one with no dot is asked to run several programs in a block
SCHEDULED = 0.35  # how often a kernel is given a schedule
SPREAD = 0.2  # how often one with no dot is asked to run on a cluster, which needs the newest target
SPLIT = 0.1  # and how often any other is asked to split a loop over one


@attrs.frozen
class Kind:
    name: str
    families: tuple[type, ...]  # which take turns
    share: int = 1  # its seeds in each round
    for_newest: float = 0.8  # how often it is compiled for the newest target, rather than for any
    needs: frozenset[str] = frozenset()  # switches that change its answers, and so stay on


KINDS = (
    Kind("blocks", (Blocks,), 3, 0.2),
    Kind("dots", (Dots,), 2, 0.7),
    Kind("large", (LargeTiles,), 1, 0.95),
    Kind("rows", (Rows,), 1, 0.2),
    Kind("phases", (Phases,), 1, 0.9),
    Kind("operands", (Operands,), 2, 0.9),
    Kind("streams", (Streams, TileStreams)),
    Kind("scans", (Scans,)),
    Kind("locks", (Locks, SplitK)),
    Kind("queues", (Queues, TileQueues)),
    Kind("barriers", (Barriers, TileBarriers, Barriers)),
    Kind("scalars", (Scalars, TileScalars, Scalars)),
    Kind("aliases", (Aliases, TileAliases, Aliases)),
    Kind("launches", (MatmulLaunches, StreamLaunches, MatmulLaunches, LargeLaunches, TileStreamLaunches)),
    Kind(
        "integers",
        (Integers, DisguisedDots, Integers, DisguisedBlocks, DisguisedDots, DisguisedRows),
        2,
        needs=frozenset({"int32-offsets"}),
    ),
    Kind("shapes", (OddBlocks,), 3, 0.3),
    Kind("tables", (Tables,), 1, 0.95),
    Kind("odd-dots", (OddDots,), 2, 0.75),
    Kind("edges", (Edges, OddEdges), 1, 0.95),
    Kind("scaled", (Scaled,)),
    Kind("wide", (WideRows,), 1, 1),
)
ROUND = tuple(kind for kind in KINDS for _ in range(kind.share))


def kind_of(seed):
    return ROUND[seed % len(ROUND)]


def seeds_of(names, first=0):
    """The seeds of these kinds. A seed means the same kernel whichever kinds are asked for."""
    return (seed for seed in itertools.count(first) if kind_of(seed).name in names)


def generate(seed, targets=TARGETS, schedules=True):
    """Gives a case, and the memory that it should leave. With no `schedules`, the planner makes every choice."""
    kind = kind_of(seed)
    rounds, place = divmod(seed, len(ROUND))
    family = kind.families[(rounds * kind.share + place) % len(kind.families)]
    for attempt in itertools.count():
        case = family(f"{seed} {attempt}").kernel()
        try:
            memories = case.reference()
        except Undefined:
            continue
        choices = random.Random(seed)
        arch = targets[-1] if choices.random() < kind.for_newest else choices.choice(targets)
        disable = tuple(sorted(choices.sample(sorted(SWITCHES - kind.needs), choices.choice([0, 0, 0, 0, 1, 1, 2, 5]))))
        options = {**case.options, "arch": arch, "disable": disable}
        if schedules and choices.random() < SCHEDULED:
            options["schedule"] = random_schedule(choices, options.get("num_warps", 4))
        clusters = random.Random(f"{seed} clusters")
        if clusters.random() < SPREAD and "tl.dot" not in case.source:
            options |= {"arch": targets[-1], "num_ctas": clusters.choice([2, 2, 4, 8])}
        elif schedules and clusters.random() < SPLIT and "for " in case.source:
            schedule = attrs.evolve(options.get("schedule", Schedule()), split=clusters.choice([2, 2, 4, 8]))
            options |= {"arch": targets[-1], "schedule": schedule}
        elif schedules and clusters.random() < COARSENED and "tl.dot" not in case.source:
            programs = clusters.choice([2, 4, 8])
            options["schedule"] = attrs.evolve(options.get("schedule", Schedule()), programs=programs)
        return attrs.evolve(case, options=options, sim_seed=seed + 1), memories


def fault_of(case):
    """The kind of exception that a case raises, if it is well defined."""
    try:
        memories = case.reference()
    except Exception:
        return None
    try:
        case.check(memories)
    except OutOfResources:
        return None
    except Exception as error:
        return type(error)
    return None


def shrink(case):
    """Drop lines, with what they govern, for as long as the same kind of fault stays."""
    fault, at = fault_of(case), len(case.lines)
    while fault and at:
        at -= 1
        lines = case.lines
        depth = len(lines[at]) - len(lines[at].lstrip())
        end = next(
            (end for end in range(at + 1, len(lines)) if not lines[end].startswith(" " * (depth + 1))), len(lines)
        )
        for kept in dict.fromkeys([(), tuple(line[4:] for line in lines[at + 1 : end])]):
            smaller = attrs.evolve(case, lines=(*lines[:at], *kept, *lines[end:]))
            if fault_of(smaller) is fault:
                case = smaller
                break
    words = set(re.findall(r"\w+", " ".join(case.lines)))
    return attrs.evolve(case, arguments={name: value for name, value in case.arguments.items() if name in words})
