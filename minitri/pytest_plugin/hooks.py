"""What `--minitri-check` does: a check that lasts for the session, whose faults fail the test in which they are found.

Each of xdist's workers has a check of its own. At its end it sends its totals to the controller's, as any child does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from types import TracebackType

import attrs
import pytest

from minitri import settings
from minitri.check import Finding, checking
from minitri.check.findings import LIBRARY
from minitri.check.mailbox import Mailbox
from minitri.check.report import Report
from minitri.compat.triton.alias import alias_triton

_RUNS_NO_TESTS = "collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow"


def stand_in_for_triton() -> None:
    try:
        alias_triton()
    except RuntimeError:
        raise pytest.UsageError(
            "--minitri-check: a plugin has already imported Triton, whose kernels cannot be checked. "
            "Start pytest as `minitri run -m pytest --minitri-check`."
        ) from None


def _end_at_the_launch(traceback: TracebackType) -> None:
    """A finding names the kernel's line. The launcher's frames would bury it."""
    while (following := traceback.tb_next) is not None:
        if following.tb_frame.f_code.co_filename.startswith((LIBRARY, "<launch of ")):
            traceback.tb_next = None
            return
        traceback = following


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        stand_in_for_triton()
        self._config = config
        self._outer_folder = settings.check_folder()  # of the controller, or of `minitri check -m pytest`
        self._total = Report()
        given = {name: config.getoption(f"minitri_{name}") for name in ("ignore", "strict", "schedules", "configs")}
        stack = contextlib.ExitStack()
        try:
            self._checker = stack.enter_context(checking(**{name: x for name, x in given.items() if x is not None}))
        except ValueError as error:
            raise pytest.UsageError(f"--minitri-check: {error}") from None
        self._options = self._checker.options
        config.add_cleanup(stack.close)

    # Tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        kinds = [kind for marker in item.iter_markers("minitri_ignore") for kind in marker.args]
        try:
            options = attrs.evolve(self._options, ignore=[*self._options.ignore, *kinds])
        except ValueError as error:
            raise pytest.fail.Exception(f"@pytest.mark.minitri_ignore: {error}", pytrace=False) from None
        if options != self._checker.options:
            self._checker.set_options(options)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised = call.excinfo.value if call.excinfo else None
        if call.excinfo and isinstance(raised, Finding) and not self._config.getoption("fulltrace"):
            _end_at_the_launch(call.excinfo.tb)
        report = yield
        if call.when != "setup":  # a fixture may leave an output for its test to finish
            self._checker.settle()
        self._charge(report, raised)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._charge(report, None)
        return report

    def _charge(self, report: pytest.TestReport | pytest.CollectReport, raised: BaseException | None) -> None:
        """Fail a report for the faults found since the last, though the test caught them or a child met them."""
        found = self._checker.take_report()
        self._total.add(attrs.evolve(found, settled=found.settled + len(found.findings), findings=[]))
        unseen = attrs.evolve(found, findings=[each for each in found.findings if each is not raised])
        text = "\n\n".join(unseen.paragraphs())
        is_expected_to_fail = report.skipped and hasattr(report, "wasxfail")
        if found.findings and not report.failed and not is_expected_to_fail:
            report.outcome = "failed"
            report.longrepr = "\n\n".join(found.paragraphs())
            vars(report).pop("wasxfail", None)
        elif text:
            report.sections.append(("minitri check", text))

    # The session

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        self._checker.settle()
        self._total.add(self._checker.take_report())
        if self._outer_folder:
            Mailbox(self._outer_folder).send(self._total)
        is_worker = hasattr(self._config, "workerinput")
        if not is_worker and session.exitstatus == pytest.ExitCode.OK and self._fails_the_session():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @property
    def _runs_tests(self) -> bool:
        return not any(self._config.getoption(name, False) for name in _RUNS_NO_TESTS)

    def _fails_the_session(self) -> bool:
        return bool(self._total.findings) or (self._total.is_empty and self._runs_tests)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._runs_tests:
            return
        terminalreporter.section("minitri check")
        for paragraph in self._total.paragraphs():
            terminalreporter.line(f"{paragraph}\n")
        is_bad = bool(self._total.findings or self._total.settled) or self._total.is_empty
        terminalreporter.line(f"minitri check: {self._total.summary()}", red=is_bad, green=not is_bad)
