"""The pytest plugin of each worker that `triton_tests.py` starts.

Every worker collects all the tests, and runs those that it is the first to claim. So a worker that dies takes only one
case with it, and its replacement needs no instructions.
"""

from __future__ import annotations

import collections
import faulthandler
import gc
import hashlib
import json
import os
import random
import time
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import torch
import triton_tests_causes as causes
import triton_tests_support as support

LOST_CONTEXT = 70
MOST_RESERVED_BYTES = 1 << 30


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--journal", type=Path, help="this worker's file, in the folder that the workers share")
    parser.addoption("--case-limit", type=float)
    parser.addoption("--sample", type=int)


def pytest_configure(config: pytest.Config) -> None:
    support.install(simulated=config.getoption("device") == "cpu")
    config.pluginmanager.register(Runner(config))


def context_fault() -> RuntimeError | None:
    """A kernel's fault is sticky: every later call in the same CUDA context fails with it."""
    try:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() > MOST_RESERVED_BYTES:
                torch.cuda.empty_cache()
    except RuntimeError as error:
        return error
    return None


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.scratch: Path = config.getoption("journal").parent
        self.journal = config.getoption("journal").open("a", buffering=1)
        self.log = os.dup(2)  # pytest redirects the standard error while a test runs.
        self.record: dict[str, Any] = {}
        self.asserts_on_device = False
        faulthandler.enable(self.log)

    def write(self, record: dict[str, Any]) -> None:
        self.journal.write(json.dumps(record) + "\n")

    def describe(self, error: BaseException, outcome: str = "") -> dict[str, Any]:
        statement = causes.statement_of(error, self.config.rootpath)
        outcome = outcome or causes.cause_of(error, statement, self.asserts_on_device)
        message = f"{type(error).__name__}: {getattr(error, 'error_message', error)}"
        if why := causes.known_difference(self.record["test"], statement):
            outcome = causes.ON_PURPOSE
            message = f"{why} {message}"
        details = {"outcome": outcome, "message": message[:600], "statement": statement}
        if outcome != causes.WORDING:
            details["traceback"] = "".join(traceback.format_exception(error, limit=-5))[-2000:]
        return details

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that cannot be imported hides all its cases, so it must not pass for a harmless failure."""
        if report.failed:
            text = str(report.longrepr).strip()
            message = text.splitlines()[-1]
            self.write({"test": report.nodeid, "outcome": causes.NOT_RUN, "message": message, "traceback": text})

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Take the test functions in turn, so that a run that is cut short has tried some cases of each."""
        functions = collections.defaultdict(list)
        for item in sorted(items, key=lambda item: item.nodeid):
            functions[causes.function_of(item.nodeid)].append(item)
        turns = {}
        for function, cases in functions.items():
            random.Random(function).shuffle(cases)
            for turn, item in enumerate(cases[: self.config.getoption("sample") or None]):
                turns[item] = turn
        items[:] = sorted(turns, key=turns.__getitem__)
        listing = self.scratch / f"collected.{os.getpid()}"
        listing.write_text(json.dumps([item.nodeid for item in items]))
        listing.replace(self.scratch / "collected.json")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, Any]:
        report = yield
        if self.record["outcome"] == causes.PASSED and call.excinfo is not None:
            self.record |= {"outcome": causes.SKIPPED} if report.skipped else self.describe(call.excinfo.value)
        return report

    def claim(self, test: str) -> bool:
        try:
            (self.scratch / "claims" / hashlib.sha256(test.encode()).hexdigest()).touch(exist_ok=False)
        except FileExistsError:
            return False
        return causes.function_of(test) not in (self.scratch / "abandoned").read_text().splitlines()

    def run(self, item: pytest.Item) -> None:
        self.write({"test": item.nodeid, "outcome": causes.STARTED})
        self.record = {"test": item.nodeid, "outcome": causes.PASSED}
        # Triton marks as `forked` the tests that may trip a device-side assertion on purpose.
        self.asserts_on_device = item.get_closest_marker("forked") is not None
        causes.noted.clear()
        began = time.monotonic()
        faulthandler.dump_traceback_later(self.config.getoption("case_limit"), exit=True, file=self.log)
        with support.fresh_state():
            self.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        fault = context_fault()
        faulthandler.cancel_dump_traceback_later()
        if causes.noted and self.record["outcome"] == causes.PASSED:
            self.record |= self.describe(causes.noted[0], causes.WORDING)
        if fault and not self.asserts_on_device and self.record["outcome"] != causes.CRASHED:
            self.record |= self.describe(fault, causes.CRASHED)
        self.write(self.record | {"seconds": round(time.monotonic() - began, 2)})
        if fault:
            os._exit(LOST_CONTEXT)

    def pytest_runtestloop(self, session: pytest.Session) -> None:
        gc.freeze()  # The collector need not walk the thousands of cases again and again.
        for item in session.items:
            if self.claim(item.nodeid):
                self.run(item)
        os._exit(0)  # The journal says everything, and a thread that a test left running must not delay the end.
