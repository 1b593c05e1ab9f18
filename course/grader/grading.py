"""Gives a verdict on each case of an exercise: first whether it is right, and then whether it is cheap enough."""

from __future__ import annotations

import bdb
import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple

from grader.cases import Case
from grader.cost import Cost, counted, estimated
from grader.running import WrongResult, check, debug
from grader.tasks import Task
from minitri import knobs
from minitri.check import Finding
from minitri.errors import TritonError
from minitri.sim import SimulationError


class Verdict(NamedTuple):
    outcome: Literal["ok", "slow", "wrong"]
    title: str
    detail: str = ""


def is_debugged(task: Task) -> bool:
    """Under `minitri debug` a student's kernel runs line by line. A pass is plain Python, and needs no such help."""
    return bool(knobs.runtime.interpret) and not task.install


def grade(task: Task, path: Path) -> Iterator[Verdict]:
    """It stops at the first case that is wrong, since the others would most likely say the same."""
    path = path.resolve()
    solution = None if task.install else load(task.solution)
    try:
        work = load(path)
        if missing := [name for name in task.defines if not hasattr(work, name)]:
            raise NameError(f"{path.name} must define `{missing[0]}`")
        graded = task.graded(work)
        edges = task.edges(work)
    except (Exception, SystemExit) as error:
        yield Verdict("wrong", path.name, _describe(error, path))
        return

    references: list[Case | None] = [*task.graded(solution or work), *[None] * len(edges)]
    if is_debugged(task):  # a kernel with a breakpoint cannot be compiled, and so has no speed
        references = [None] * len(references)
    for case, reference in zip([*graded, *edges], references, strict=True):
        try:
            with task.install(work) if task.install else contextlib.nullcontext():
                (debug if is_debugged(task) else check)(case)
                own = _costs(task, case) if reference else []
        except bdb.BdbQuit:  # leaving the debugger is no mistake
            raise SystemExit(1) from None
        except (Exception, SystemExit) as error:  # whatever the student's code raises is a verdict on it
            yield Verdict("wrong", case.title, _describe(error, path))
            return
        limits = _limits(task, reference) if reference else []
        pairs = list(zip(own, limits, strict=True))
        detail = ". ".join(f"{cost}; the limit is {limit}" for cost, limit in pairs)
        yield Verdict("ok" if all(cost <= limit for cost, limit in pairs) else "slow", case.title, detail)


def _costs(task: Task, case: Case) -> list[Cost]:
    return [estimated(case), *(counted(case, count) for count in task.counts)]


def _limits(task: Task, reference: Case) -> list[Cost]:
    allowances = task.allowance, *task.counts.values()
    pairs = zip(_costs(task, reference), allowances, strict=True)
    return [Cost(type(cost.amount)(cost.amount * allowance), cost.unit) for cost, allowance in pairs]


def load(path: Path) -> ModuleType:
    """Run a file as it is now. An import might use bytecode that was compiled before the last edit."""
    module = ModuleType(f"{path.parent.name}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look for their module there
    linecache.checkcache(str(path))
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _describe(error: BaseException, path: Path) -> str:
    """The error, after those lines of its traceback that are the student's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path]
    is_worded = isinstance(error, Finding | SimulationError | TritonError | WrongResult)
    message = str(error) if is_worded else "".join(traceback.format_exception_only(error))
    return ("".join(traceback.format_list(frames)) + message).rstrip()
