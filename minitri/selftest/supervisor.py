"""Starts the worker, holds it to a time limit, prints the report, and keeps the record.

This process never opens the GPU, so nothing that happens there can hang it, and a GPU that admits one process will do.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from pathlib import Path

import minitri
from minitri import settings
from minitri.runtime import trust
from minitri.selftest.messages import Outcome, Plan, decode

SECONDS_A_CHECK = 120.0
_SECONDS_TO_DIE = 10.0  # a process that is stuck in the driver may never do so
# The other settings could change the code, and the record is to speak for the defaults.
_KEPT = "MINITRI_BACKEND", "MINITRI_ARCH", "MINITRI_PTXAS", "MINITRI_VERIFY", "MINITRI_ASSEMBLE", "MINITRI_SIM_"
_DROPPED = "MINITRI_", "TRITON_", "PTXAS_OPTIONS", "CUDA_LAUNCH_BLOCKING"


def _environment() -> dict[str, str]:
    names = [name for name in os.environ if name.startswith(_KEPT) or not name.startswith(_DROPPED)]
    paths = filter(None, [str(Path(minitri.__file__).parent.parent), os.environ.get("PYTHONPATH")])
    own = {settings.cache_megabytes.variable: "0", settings.tuning.variable: "none"}
    return {name: os.environ[name] for name in names} | own | {"PYTHONPATH": os.pathsep.join(paths)}


class _Worker:
    def __init__(self, first: int, seconds: float) -> None:
        self.seconds = seconds
        self.has_hung = False
        self._messages: queue.Queue[Plan | Outcome | None] = queue.Queue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "minitri.selftest.worker", str(first)],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # it would name the user's folders
            errors="replace",
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for message in filter(None, map(decode, lines)):
                self._messages.put(message)
        self._messages.put(None)

    def receive(self) -> Plan | Outcome:
        """Its next message, or the outcome of its hanging or dying."""
        try:
            message = self._messages.get(timeout=self.seconds)
            if message is not None:
                return message
            status = self._process.wait(_SECONDS_TO_DIE)
        except (queue.Empty, subprocess.TimeoutExpired):
            self.has_hung = True
            return Outcome(f"it hung, and was stopped after {self.seconds:g} s", is_last=True)
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Outcome(f"the process died ({cause})", is_last=True)

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_DIE)


def _messages(seconds: float) -> Generator[Plan | Outcome, None, None]:
    """The plan, and then each check's outcome. After a crash a new worker goes on. After a hang none does."""
    done = 0
    while True:
        with contextlib.closing(_Worker(done, seconds)) as worker:
            plan = worker.receive()
            if isinstance(plan, Outcome) or not done:
                yield plan
            if isinstance(plan, Outcome):
                return
            while done < len(plan.checks):
                outcome = worker.receive()
                assert isinstance(outcome, Outcome)
                yield outcome
                done += 1
                if outcome.is_last:
                    break
            if worker.has_hung or done == len(plan.checks):
                return


def _row(name: str, outcome: Outcome) -> str:
    if outcome.fault:
        return f"{name:40}FAILED: {outcome.fault}"
    times = (outcome.microseconds, outcome.plain_microseconds)
    return f"{name:40}passed" + "".join(f"{each:10.1f} us" for each in times if each is not None)


def self_test(seconds: float = SECONDS_A_CHECK) -> bool:
    """Whether every check passed."""
    with contextlib.closing(_messages(seconds)) as messages:
        plan = next(messages)
        if isinstance(plan, Outcome):
            print(f"The self-test could not start: {plan.fault}. Run `minitri doctor`.")
            return False
        is_recorded = not plan.is_simulated and not plan.is_proven
        try:
            if is_recorded:
                trust.withdraw(plan.identity)  # first, so that a test that is broken off counts as failed
        except OSError as error:
            print(f"The last test's record cannot be removed ({error.strerror}). Set MINITRI_CACHE_DIR.")
            return False
        for name, value in plan.identity.items():
            print(f"{name:9}{value}")
        print(f"{'target':9}{plan.target}, against NumPy and {plan.plain}, {plan.repeats} times each\n")
        if not plan.is_simulated:
            print(f"{'':42}{plan.target:>13}{plan.plain:>13}")
        passed = 0
        for name in plan.checks:
            outcome = next(messages, None)
            assert not isinstance(outcome, Plan)
            print(_row(name, outcome) if outcome else f"{name:40}not run", flush=True)
            passed += bool(outcome and not outcome.fault)

    has_passed = passed == len(plan.checks)
    print(f"\n{passed} of {len(plan.checks)} checks passed. {_consequence(plan, has_passed and is_recorded)}")
    if not plan.is_simulated:
        print("Please send us this report. It names no user, machine or folder.")
    return has_passed


def _consequence(plan: Plan, is_trusted: bool) -> str:
    if plan.is_simulated:
        return "They ran on the simulator, at small sizes, so nothing is recorded."
    if plan.is_proven:
        return f"{plan.target} is this GPU's default in any case."
    if not is_trusted:
        return f"minitri keeps to {plan.plain} on this GPU."
    try:
        trust.record(plan.identity, plan.target)
    except OSError as error:
        return f"The record cannot be written ({error.strerror}). Set MINITRI_CACHE_DIR, or MINITRI_ARCH={plan.target}."
    return f"{plan.target} is now the default on this GPU, until the driver, ptxas or minitri changes."
