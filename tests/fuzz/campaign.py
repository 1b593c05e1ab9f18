"""Runs many seeds in worker processes, and outlives those that crash or hang."""

import collections
import multiprocessing
import multiprocessing.connection
import time
import traceback
import warnings

import attrs

from minitri.driver import backend
from minitri.errors import DriverError, OutOfResources
from minitri.ir.targets import TARGETS as ALL_TARGETS
from minitri.ir.targets import target_for
from minitri.passes import PASSES

from .generate import TARGETS, generate
from .mutants import check_mutant, mutants

_MUTANTS = 10  # of each kernel
# What shows that a pass or a choice was applied, where it is not a remark under its own name.
_SIGNS = {
    "ragged": "except at the mask's edge",
    "tensor-cores": "uses mma.sync",
    "wgmma": "uses wgmma",
    "tma": "loads it with TMA",
    "producer's cp.async": "loads it with cp.async",
    "meetings": "the producer waits",
    "multiply-adds": "uses plain multiply-adds",
}
_SILENT = "cse", "dce", "interface"  # they work on every kernel, and remark on none
REMARKING = (*dict.fromkeys(each.name for each in PASSES if each.name not in _SILENT), *_SIGNS, "fallback")


@attrs.frozen
class Outcome:
    seed: int
    verdict: str  # 'right', 'too big' or 'failed'
    reached: frozenset[str] = frozenset()
    report: str = ""
    is_fatal: bool = False  # a GPU's context does not survive a fault


def runnable_targets():
    best = target_for(backend.current_device().properties.capability)
    return tuple(
        name for name in TARGETS if name == best.name or ALL_TARGETS[name].capability < min(best.capability + 1, 90)
    )


def reached(case, compiled):
    applied = [remark for remark in compiled.remarks if remark.applied]
    found = {remark.origin for remark in applied}
    found |= {name for name, sign in _SIGNS.items() if any(sign in remark.message for remark in applied)}
    return frozenset(found | ({"fallback"} if compiled.request.options.disabled != case.options["disable"] else set()))


def run_seed(seed):
    case = None
    try:
        case, memories = generate(seed, runnable_targets())
        return Outcome(seed, "right", reached(case, case.check(memories)))
    except OutOfResources:
        return Outcome(seed, "too big")
    except Exception as error:
        report = f"{case}\n{traceback.format_exc(limit=-4)}"
        return Outcome(seed, "failed", report=report, is_fatal=isinstance(error, DriverError))


def run_mutants(seed):
    mutant = None
    warnings.simplefilter("ignore", SyntaxWarning)
    try:
        for mutant, arguments in mutants(seed, _MUTANTS):
            check_mutant(mutant, arguments)
    except Exception:
        return Outcome(seed, "failed", report=f"{mutant}\n{traceback.format_exc(limit=-4)}")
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
        return why and Outcome(
            self.seed, "failed", report=f"{why}; `--seed {self.seed} --show` prints it", is_fatal=True
        )

    def stop(self):
        self.process.kill()
        self.process.join(10)


def run_seeds(seeds, jobs, timeout, task=run_seed):
    """Yields each seed's outcome, as they come."""
    waiting, idle, busy = collections.deque(seeds), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(task))
                busy[-1].start(waiting.popleft(), timeout)
            multiprocessing.connection.wait([worker.connection for worker in busy], min(timeout, 1))
            for worker in list(busy):
                if outcome := worker.outcome():
                    busy.remove(worker)
                    worker.stop() if outcome.is_fatal else idle.append(worker)
                    yield outcome
    finally:
        for worker in idle + busy:
            worker.stop()
