"""Decides what each launch takes: its schedules, its autotuner's other configurations, and any second look."""

from __future__ import annotations

import contextlib
import functools
import io
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import attrs

from minitri import settings
from minitri.check.configurations import TunedLaunch
from minitri.check.findings import Finding, Step
from minitri.check.inspector import Inspector
from minitri.check.mailbox import Mailbox
from minitri.check.nans import NaNs
from minitri.check.options import Options
from minitri.check.outputs import Output, Outputs
from minitri.check.profile import Profile, Profiler
from minitri.check.promises import FalsePromises
from minitri.check.report import Report
from minitri.check.runs import Launch, Order, Runner
from minitri.check.unwritten import Unwritten
from minitri.check.variant import Tracer
from minitri.driver.backend import uses_simulator
from minitri.driver.device import Grid
from minitri.driver.launcher import Launcher, make_launcher
from minitri.driver.simulated import SimulatedDevice, Watched
from minitri.errors import OutOfResources, TritonError
from minitri.runtime.config import Config
from minitri.runtime.kernel import CompiledKernel
from minitri.sim.journal import Pages
from minitri.sim.types import Array

_CHECKED_ALREADY = frozenset(("overflow", "race", "unwritten", "view"))


@attrs.define
class _Trial:
    """A run of one of an autotuner's configurations, which is undone."""

    config: Config
    gaps: list[tuple[Output, Array]] = attrs.Factory(list)  # the elements that it leaves unwritten


class Checker:
    """What has been found so far, here and in child processes. A `Finding` that the program catches stays listed."""

    def __init__(self, device: SimulatedDevice, options: Options, mailbox: Mailbox, is_child: bool = False) -> None:
        self.options = options
        self.unwritten = Unwritten(device.memory.journal)
        self._device = device
        self._journal = device.memory.journal
        self._mailbox = mailbox
        self._is_child = is_child
        self._report = Report()
        self._runner = Runner(device, self.unwritten)
        self._outputs = Outputs(self.unwritten)
        self._profilers: dict[CompiledKernel, Launcher] = {}
        self._profile = Profile("")  # of the launch that is under way
        self._trial: _Trial | None = None
        self._lock = threading.RLock()

    # What there is to read

    def collect(self) -> None:
        """Take in what child processes have sent."""
        with self._lock:
            for report in () if self._is_child else self._mailbox.receive():
                self._report.add(report)

    @property
    def report(self) -> Report:
        self.collect()
        return self._report

    @property
    def launches(self) -> int:
        return self.report.launches

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings

    @property
    def warnings(self) -> list[Finding]:
        return self.report.warnings

    @property
    def profiles(self) -> dict[Hashable, Profile]:
        return self.report.profiles

    def take_report(self) -> Report:
        """Gives what has been found, and starts afresh."""
        with self._lock:
            report = self.report
            self._report = Report()
            return report

    def settle(self) -> None:
        """Report the outputs that are still not whole."""
        with self._lock:
            for finding in self._outputs.settle():
                self._warn(finding)

    def set_options(self, options: Options) -> None:
        """For this process, and for the children that start from now on."""
        self.options = options
        self._mailbox.announce(options)

    def after_fork(self) -> None:
        self._is_child = True
        self._report = Report()
        self._lock = threading.RLock()
        self._outputs = Outputs(self.unwritten)

    def _record(self, report: Report) -> None:
        self._report.add(report)
        if self._is_child:
            self._mailbox.send(report)

    def _warn(self, finding: Finding) -> None:
        if self._trial is not None:
            finding.notes.append(_naming(self._trial.config))
        if not self.options.strict:
            self._record(Report(warnings=[finding]))
        elif not any(finding.has_place_of(known) for known in self._report.findings):
            self._record(Report(findings=[finding]))

    # Launches

    def launcher(self, kernel: CompiledKernel) -> Launcher:
        return functools.partial(self._launch, kernel)

    def _launch(
        self, kernel: CompiledKernel, grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]
    ) -> None:
        if 0 in grid:
            return
        if not uses_simulator():
            raise TritonError(f"`{kernel.name}` cannot be checked, since the backend was changed from the simulator")
        launch = Launch(grid, stream, values, arrays)
        with self._lock:
            report = Report()
            try:
                if _serves_an_array(kernel):
                    self._runner.run(kernel, launch, Order(), self.options.ignore | {"unwritten"})
                    return
                report = Report(launches=1) if self._trial is None else Report(configurations=1)
                with self._journal.recording() as start:
                    inspector = self._check(kernel, launch)
                if self.options.profile and self._trial is None:
                    with self._again(start):
                        report.profiles = self._count(kernel, launch)
                self._note_outputs(inspector)
            except Finding as finding:
                if self._trial is not None:
                    finding.notes.append(_naming(self._trial.config))
                report.findings.append(finding)
                raise finding.with_traceback(None) from None  # the simulator's frames say nothing to the user
            finally:
                self._record(report)

    def _check(self, kernel: CompiledKernel, launch: Launch) -> Inspector:
        """The program gets the results of the last schedule, so that its own tests see an unusual order too."""
        run = functools.partial(self._check_in_order, kernel, launch)
        first = settings.sim_seed() + 1
        seeds = range(first, first + self.options.schedules)
        if not seeds or not self._runner.sees_the_order(kernel, self.options.ignore):
            return run(Order())
        for order in [Order(), *map(Order, seeds[:-1])]:
            with self._journal.undoing(), _quietly():
                run(order)
        return run(Order(seeds[-1], backwards=True))

    def _check_in_order(self, kernel: CompiledKernel, launch: Launch, order: Order) -> Inspector:
        ignored = self.options.ignore
        with self._journal.recording() as start:
            inspector = self._runner.run(kernel, launch, order, ignored)

        def trace(tracer: Tracer, kind: str, doubt: str) -> None:
            try:
                with self._again(start):
                    self._runner.run(kernel, launch, order, ignored | _CHECKED_ALREADY, tracer)
            except OutOfResources:
                self._warn(_too_large(kernel, kind, doubt))

        if inspector.variant.skips_promises:
            self._warn(_too_large(kernel, "promise", "whether its promises hold"))
        if promises := inspector.false_promises:
            trace(FalsePromises, "promise", "what depends on its false promise")
            for promise in promises:
                promise.notes.append("Nothing that this launch wrote was seen to depend on it.")
                self._warn(promise)
        if inspector.stores_nan and "nan" not in ignored:
            trace(NaNs, "nan", "where the NaN that it stores comes from")
        return inspector

    @contextlib.contextmanager
    def _again(self, start: Pages) -> Iterator[None]:
        """The block runs from an earlier state of memory, and leaves no trace."""
        with self._journal.undoing(), contextlib.redirect_stdout(io.StringIO()):
            self._journal.rewind(start)
            yield

    def _count(self, kernel: CompiledKernel, launch: Launch) -> dict[Hashable, Profile]:
        """A profile is of the kernel as it is really compiled."""

        def watch(grid: Grid, values: Sequence[Any], arrays: Sequence[Any]) -> Watched:
            return Watched(Profiler(self._profile, arrays))

        if kernel not in self._profilers:
            start = self._device.starter(kernel.program, watch, block_races=False, grid_races=False)
            self._profilers[kernel] = make_launcher(self._device, kernel.program, start)
        self._profile = Profile(kernel.name)
        broken = self._profilers[kernel](*launch)
        return self._count(kernel.without(broken), launch) if broken else {kernel.hash: self._profile}

    def _note_outputs(self, inspector: Inspector) -> None:
        for output in inspector.outputs() if self.options.ignore.isdisjoint(("output", "unwritten")) else ():
            if self._trial is None:
                self._outputs.add(output)
            elif (gaps := output.gaps(self.unwritten)) is not None:
                self._trial.gaps.append((output, gaps))

    # Autotuners

    @contextlib.contextmanager
    def around_tuned(self, launch: TunedLaunch) -> Iterator[None]:
        """Tries each configuration before the block launches the tuner's own choice."""
        configs = launch.configs()[: self.options.configs]
        trials = list(map(_Trial, configs))
        for trial in trials:
            launch.rehearse(trial.config, self._trying(trial))
        yield
        with self._lock:
            for trial in trials:
                for output, gaps in trial.gaps:
                    if (shared := output.gaps(self.unwritten)) is not None:
                        gaps &= ~shared
                    if gaps.any():
                        finding = output.finding(gaps)
                        finding.notes.append(f"{_naming(trial.config)}\nThe one that the tuner took does write them.")
                        self._warn(finding)

    @contextlib.contextmanager
    def _trying(self, trial: _Trial) -> Iterator[None]:
        with self._lock, self._journal.undoing(), _quietly():
            outer = self._trial
            self._trial = trial
            try:
                yield
            finally:
                self._trial = outer


def _serves_an_array(kernel: CompiledKernel) -> bool:
    """A device array copies and fills with kernels. These count as the host's writes, and not as launches."""
    return str(getattr(kernel.request.function, "module", "")).startswith("minitri.arrays.")


def _naming(config: Config) -> str:
    chosen = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return f"The autotuner's configuration was {', '.join(f'{name}={value!r}' for name, value in chosen.items())}."


def _too_large(kernel: CompiledKernel, kind: str, doubt: str) -> Finding:
    reason = f"the blocks of `{kernel.name}` are too large for the checker to find out {doubt}. Try smaller ones"
    return Finding(kind, reason, Step(kernel.request.build().body.ops[-1].location))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What kernels print in here is dropped, unless one of them faults."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            yield
    except Finding:
        print(printed.getvalue(), end="")
        raise
