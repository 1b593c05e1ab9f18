"""From a seed to a well-defined kernel and its options, and from a failing kernel to a small one."""

import itertools
import random
import re

import attrs

from minitri.errors import OutOfResources
from minitri.passes import SWITCHES

from .blocks import Blocks
from .dots import Dots
from .large import LargeTiles
from .phases import Phases
from .reference import Undefined
from .rows import Rows

FAMILIES = Blocks, Dots, Blocks, Dots, Blocks, LargeTiles, Rows, Phases
_FOR_NEWEST = {Blocks: 0.2, Dots: 0.7, LargeTiles: 0.95, Rows: 0.2, Phases: 0.9}
TARGETS = "sm_80", "sm_89", "sm_90a"


def generate(seed, targets=TARGETS):
    """Gives a case, and the memory that it should leave."""
    family = FAMILIES[seed % len(FAMILIES)]
    for attempt in itertools.count():
        case = family(f"{seed} {attempt}").kernel()
        try:
            memories = case.reference()
        except Undefined:
            continue
        choices = random.Random(seed)
        arch = targets[-1] if choices.random() < _FOR_NEWEST[family] else choices.choice(targets)
        disable = tuple(sorted(choices.sample(sorted(SWITCHES), choices.choice([0, 0, 0, 0, 1, 1, 2, 5]))))
        options = {**case.options, "arch": arch, "disable": disable}
        slow_warps = choices.choice([0, 0, 0b1, ~0b1, 0b1010_1010, 0b1111, 0b1111_0000, ~0b1111])
        return attrs.evolve(case, options=options, slow_warps=slow_warps), memories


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
