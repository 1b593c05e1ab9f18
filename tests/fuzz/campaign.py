"""Runs many seeds in worker processes, and outlives those that crash or hang."""

import contextlib
import functools
import itertools
import math
import multiprocessing
import multiprocessing.connection
import random
import time
import traceback
import warnings

import attrs
import psutil

from minitri import settings
from minitri.driver import backend
from minitri.errors import DriverError, OutOfResources
from minitri.passes import PASSES
from minitri.runtime.options import find_target
from minitri.target import TARGETS as ALL_TARGETS
from minitri.target import target_for

from .generate import TARGETS, generate
from .mutants import check_mutant, mutants
from .soak import Effort, Soak

_MUTANTS = 10  # of each kernel
# What shows that a pass or a choice was applied, where it is not a remark under its own name: a remark's origin,
# code and instruction.
_SIGNS = {
    "ragged": ("coalesce", "ragged", None),
    "tensor-cores": ("dots", "applied", "mma.sync"),
    "wgmma": ("dots", "applied", "wgmma"),
    "tma": ("specialize", "produced", "TMA"),
    "producer's cp.async": ("specialize", "produced", "cp.async"),
    "role synchronisation": ("specialize", "producer-waits", None),
    "multiply-adds": ("dots", "ieee", "plain multiply-adds"),
}
_SILENT = "cse", "dce", "interface", "uniformity", "number-loops"  # they remark on nothing that they do
REMARKING = (*dict.fromkeys(each.name for each in PASSES if each.name not in _SILENT), *_SIGNS, "fallback")


@attrs.frozen
class Outcome:
    seed: int
    verdict: str  # 'right', 'too big' or 'failed'
    reached: frozenset[str] = frozenset()
    summary: str = ""  # one line on what went wrong
    report: str = ""  # the kernel and the traceback
    programs: int = 0  # in one launch
    is_fatal: bool = False  # a GPU's context does not survive a fault


def runnable_targets():
    """The one that MINITRI_ARCH names, or else all that the device can run, with its own last."""
    if settings.arch():
        return (find_target(settings.arch()).name,)
    best = target_for(backend.current_device().properties.capability)
    older = (name for name in TARGETS if ALL_TARGETS[name].capability < min(best.capability, 90))
    return *older, best.name


def reached(case, compiled):
    applied = [remark for remark in compiled.remarks if remark.applied]
    found = {remark.origin for remark in applied}
    said = {(remark.origin, remark.code, remark.facts.get("instruction")) for remark in compiled.remarks}
    found |= {name for name, sign in _SIGNS.items() if sign in said}
    return frozenset(found | ({"fallback"} if compiled.request.options.disabled != case.options["disable"] else set()))


def _failure(seed, case, error):
    summary = " ".join(f"{type(error).__name__}: {error}".removeprefix("AssertionError: ").split())[:240]
    report = f"{case}\n{traceback.format_exc(limit=-4)}"
    return Outcome(seed, "failed", summary=summary, report=report, is_fatal=isinstance(error, DriverError))


def _as_generated(seed):
    case, memories = generate(seed, runnable_targets())
    return case, functools.partial(case.check, memories)


def as_compiled(seed):
    """Gives the case, and what compiles and assembles it without running it."""
    case, memories = generate(seed, runnable_targets())
    return case, functools.partial(case.assemble, memories)


def as_soak(seed, launches=None, warps=None):
    """Gives the case that fills the device, and what runs it."""
    case, memories = generate(seed, runnable_targets())
    soak = Soak(case, memories, Effort.for_device(launches, warps), varies=random.Random(f"{seed}").random() < 0.5)
    return soak.case, soak.run


def run_seed(seed, prepare=_as_generated):
    case = None
    try:
        case, run = prepare(seed)
        return Outcome(seed, "right", reached(case, run()), programs=math.prod(case.grid))
    except OutOfResources:
        return Outcome(seed, "too big")
    except Exception as error:
        return _failure(seed, case, error)


def run_mutants(seed):
    mutant = None
    warnings.simplefilter("ignore", SyntaxWarning)
    try:
        for mutant, arguments in mutants(seed, _MUTANTS):
            check_mutant(mutant, arguments)
    except Exception as error:
        return _failure(seed, mutant, error)
    return Outcome(seed, "right")


def _serve(connection, task):
    while True:
        connection.send(task(connection.recv()))


class _Worker:
    def __init__(self, task):
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(other_end, task), daemon=True)
        self.process.start()
        other_end.close()

    def start(self, seed, timeout):
        self.seed, self.deadline = seed, time.monotonic() + timeout
        self.connection.send(seed)

    def outcome(self):
        """None while it is still at work."""
        try:
            if self.connection.poll():
                return self.connection.recv()
            why = "it ran out of time" if time.monotonic() > self.deadline else None
        except (EOFError, OSError):
            why = "its process died"
        return why and Outcome(self.seed, "failed", summary=why, is_fatal=True)

    def stop(self):
        # A ptxas that outlived its worker would hold a core and gigabytes for minutes.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                child.kill()
        self.process.kill()
        self.process.join(10)


def run_seeds(seeds, jobs, timeout, task=run_seed):
    """Yields each seed's outcome, as they come."""
    waiting = iter(seeds)
    idle = []
    busy = []
    try:
        while True:
            for seed in itertools.islice(waiting, jobs - len(busy)):
                busy.append(idle.pop() if idle else _Worker(task))
                busy[-1].start(seed, timeout)
            if not busy:
                return
            multiprocessing.connection.wait([worker.connection for worker in busy], min(timeout, 1))
            for worker in list(busy):
                if outcome := worker.outcome():
                    busy.remove(worker)
                    worker.stop() if outcome.is_fatal else idle.append(worker)
                    yield outcome
    finally:
        for worker in idle + busy:
            worker.stop()
