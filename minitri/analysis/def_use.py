"""Where each op stands, what each value is computed from, and who uses it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

from minitri.ir import Kernel, Op, Region, Value
from minitri.ir.core import flows
from minitri.ir.ops import CONTROL, LOOPS

Users = defaultdict[Value, list[Op]]


def users_among(ops: Iterable[Op]) -> Users:
    """The use lists: the ops that take each value as an operand, in order."""
    users: Users = defaultdict(list)
    for op in ops:
        for operand in op.operands:
            users[operand].append(op)
    return users


class Ancestry:
    """The wanted values among all that a value comes from. Answers are kept, so that a long chain is walked once."""

    def __init__(self, sources: Callable[[Value], list[Value]], wanted: Callable[[Value], bool]) -> None:
        self.sources = sources
        self.wanted = wanted
        self._known: dict[Value, frozenset[Value]] = {}

    def __call__(self, start: Value) -> frozenset[Value]:
        found = set[Value]()
        seen = {start}
        pending = [start]
        for value in pending:
            if value in self._known:
                found |= self._known[value]
                continue
            if self.wanted(value):
                found.add(value)
            fresh = set(self.sources(value)) - seen
            seen |= fresh
            pending += fresh
        return self._known.setdefault(start, frozenset(found))


class DefUse:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.parameters = {parameter: position for position, parameter in enumerate(kernel.parameters)}
        self.parent: dict[Op, Op | None] = {}
        self.region: dict[Op | Value, Region] = {}  # where an op stands, or a value is defined
        self.owner: dict[Value, Op] = {}  # for a region's argument, the op that has the region
        self.position: dict[Op, int] = {}  # in the text
        self.assigned: dict[Value, list[Value]] = {}  # for a variable of a loop or a branch, what it may be set to
        self._outermost_loop: dict[Op | None, Op | None] = {None: None}
        self._visit(kernel.body, None)
        self.parameters_behind = Ancestry(self.inputs, self.parameters.__contains__)

    @functools.cached_property
    def users(self) -> Users:
        return users_among(self.position)

    def _visit(self, region: Region, parent: Op | None) -> None:
        for argument in region.arguments:
            self.region[argument] = region
            if parent is not None:
                self.owner[argument] = parent
        loop = self._outermost_loop[parent] or (parent if parent and parent.name in LOOPS else None)
        for op in region.ops:
            self._outermost_loop[op] = loop
            self.parent[op] = parent
            self.region[op] = region
            self.position[op] = len(self.position)
            for result in op.results:
                self.region[result] = region
            for inner in op.regions:
                self._visit(inner, op)
            if op.name in CONTROL:
                for writers, readers in flows(op):
                    self.assigned.update(dict.fromkeys(readers, [writer.operands[at] for writer, at in writers]))

    def ancestors(self, op: Op) -> Iterator[Op]:
        """The ops round this one, innermost first."""
        parent = self.parent[op]
        while parent is not None:
            yield parent
            parent = self.parent[parent]

    def loops(self, op: Op) -> list[Op]:
        return [ancestor for ancestor in self.ancestors(op) if ancestor.name in LOOPS]

    def lifted(self, op: Op, region: Region) -> Op:
        """The op of `region` that is, or contains, `op`."""
        return next(each for each in (op, *self.ancestors(op)) if self.region[each] is region)

    def is_inside(self, value: Value, outer: Op) -> bool:
        definer = value.op or self.owner.get(value)
        return definer is not None and (outer in self.ancestors(definer) or (value.op is None and definer is outer))

    def may_precede(self, first: Op, second: Op) -> bool:
        """Whether some run of `first` can come before some run of `second`."""
        loop = self._outermost_loop[first]
        return self.position[first] < self.position[second] or (
            loop is not None and loop is self._outermost_loop[second]
        )

    def dominates(self, first: Op, second: Op) -> bool:
        """Whether `first` has always run when `second` does."""
        is_around = any(self.region[each] is self.region[first] for each in (second, *self.ancestors(second)))
        return is_around and self.position[first] < self.position[second]

    def inputs(self, value: Value) -> list[Value]:
        """What a value directly depends on, the conditions and bounds that select it included."""
        definer = value.op or self.owner.get(value)
        if definer is None:
            return []
        if definer.name not in CONTROL:
            return definer.inputs() if value.op else []
        return self.assigned.get(value, []) + controls(definer)

    def slice(self, values: Iterable[Value], until: Callable[[Value], bool] | None = None) -> list[Value]:
        """These values and all that they depend on, not looking past those for which `until` holds."""
        found = dict.fromkeys(values)
        pending = list(found)
        while pending:
            value = pending.pop()
            if until is None or not until(value):
                fresh = [source for source in self.inputs(value) if source not in found]
                found.update(dict.fromkeys(fresh))
                pending += fresh
        return list(found)


def operands_first(start: Value, through: Container[str], known: Container[Value]) -> Iterator[Value]:
    """The values that an analysis must work out for `start`, each after its operands, with no recursion.

    It looks through the ops that are named. The caller adds each value to `known` before it takes the next.
    """
    pending = [start]
    while pending:
        value = pending[-1]
        operands = value.op.operands if value.op and value.op.name in through and value not in known else ()
        if missing := [operand for operand in operands if operand not in known]:
            pending += missing
        elif pending.pop() not in known:
            yield value


def controls(op: Op) -> list[Value]:
    """The values that decide whether, or how often, a loop's or a branch's regions run."""
    if op.name == "while":
        return list(op.regions[0].yielded)
    return op.bounds if op.name == "for" else [op.condition] if op.name == "if" else []


def is_innermost(loop: Op) -> bool:
    return not any(op.name in LOOPS for region in loop.regions for op in region.walk())


def loops_of_dots(region: Region) -> list[Op]:
    return [loop for loop in region.find("for") if is_innermost(loop) and loop.body.find("dot")]


def needed_for(def_use: DefUse, loop: Op, values: Iterable[Value]) -> list[Op | Value]:
    """The ops of a loop's body, and its variables, that it takes to compute these values on every iteration."""
    following = dict(zip(loop.variables, loop.body.yielded, strict=True))
    found: dict[Op | Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        item = value.op or value
        if item not in found and def_use.region[value] is loop.body and (value.op or value in following):
            found[item] = None
            pending += value.op.inputs() if value.op else [following[value]]
    return list(found)


def wait_for(def_use: DefUse, wgmma: Op) -> Op:
    """The wait that takes a wgmma's token. Until waits are sunk, each has one of its own."""
    return next(user for user in def_use.users[wgmma.result] if user.name == "wgmma_wait")
