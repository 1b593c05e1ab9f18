"""Puts a checker in charge of a process's launches, and of those of the processes that it starts."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator

from minitri import settings
from minitri.check.checker import Checker
from minitri.check.configurations import watching_autotuners
from minitri.check.mailbox import Mailbox
from minitri.check.options import SCHEDULES, Options
from minitri.driver.backend import simulator
from minitri.driver.simulated import SimulatedDevice
from minitri.runtime.kernel import standing_in

_active: list[Checker] = []
_for_good = contextlib.ExitStack()  # never closed


def _simulator() -> SimulatedDevice:
    device = simulator()
    assert isinstance(device, SimulatedDevice)
    return device


@contextlib.contextmanager
def _in_charge(checker: Checker) -> Iterator[None]:
    device = _simulator()
    before = device.on_allocate
    with contextlib.ExitStack() as stack:
        stack.enter_context(settings.override(backend="sim"))
        stack.enter_context(watching_autotuners(checker.around_tuned))
        stack.enter_context(standing_in(checker.launcher))
        device.on_allocate = None
        if "unwritten" not in checker.options.ignore:
            device.on_allocate = checker.unwritten.add_array
            stack.enter_context(checker.unwritten.watching_numpy())
            stack.enter_context(checker.unwritten.watching_torch())
        _active.append(checker)
        try:
            yield
        finally:
            _active.remove(checker)
            device.on_allocate = before
            checker.settle()


@contextlib.contextmanager
def checking(
    profile: bool = False,
    ignore: Collection[str] = (),
    strict: bool = False,
    schedules: int = SCHEDULES,
    configs: int | None = None,
) -> Iterator[Checker]:
    """Check every launch of the `with` block and of its child processes. One that faults raises a `Finding`."""
    options = Options(profile, ignore, strict, schedules, configs)
    folder = tempfile.mkdtemp(prefix="minitri-check-")
    owner = os.getpid()
    checker = Checker(_simulator(), options, Mailbox(folder))
    try:
        checker.set_options(options)
        with settings.override(check_folder=folder), _in_charge(checker):
            yield checker
    finally:
        if os.getpid() == owner:  # a forked child may leave the block too
            checker.collect()
            shutil.rmtree(folder, ignore_errors=True)


def join_check() -> None:
    """Check this process until it ends, and report to the one that started the check."""
    mailbox = Mailbox(settings.check_folder())
    if (options := mailbox.options()) is not None:
        checker = Checker(_simulator(), options, mailbox, is_child=True)
        _for_good.enter_context(_in_charge(checker))
        atexit.register(checker.settle)


def _after_fork() -> None:
    for checker in _active:
        checker.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
