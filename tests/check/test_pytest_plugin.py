"""`pytest --minitri-check`, as a user runs it."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
KERNELS = """\
import numpy as np
import triton
import triton.language as tl

@triton.jit
def root(x_ptr, out_ptr, n):
    at = tl.arange(0, 8)
    tl.store(out_ptr + at, tl.sqrt(tl.load(x_ptr + at)), mask=at < n)

def launch(size=8, value=1, n=8):
    root[(1,)](np.full(size, value, np.float32), np.empty(8, np.float32), n)
"""
TESTS = """\
import contextlib, subprocess, sys
import pytest
from kernels import launch

def test_right():
    launch()

def test_raises():
    launch(size=7)

def test_catches():
    with contextlib.suppress(Exception):
        launch(size=6)

def test_child():
    subprocess.run([sys.executable, "-c", "import kernels; kernels.launch(size=5)"], capture_output=True)

@pytest.mark.minitri_ignore("nan")
def test_marked():
    launch(value=-1)

def test_unmarked():
    launch(value=-1)

@pytest.mark.xfail
def test_known():
    launch(size=4)

def test_warns():
    launch(n=3)

def test_no_kernel():
    pass
"""


@pytest.fixture
def run(tmp_path):
    """It loads the plugin by the name in pyproject.toml, and so works whether or not minitri is installed."""
    (plugin,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(tests, *options):
        (tmp_path / "test_it.py").write_text(tests)
        command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-Werror", "-p", plugin, *options]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_only_the_guilty_tests_fail(run, tmp_path, workers):
    done = run(TESTS, "--minitri-check", "--junitxml=out.xml", *workers)
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    failures = {case.get("name"): failure.text for case in cases for failure in case.iter("failure")}
    expected = {
        "test_raises": "x_ptr + 7",
        "test_catches": "x_ptr + 6",
        "test_child": "x_ptr + 5",
        "test_unmarked": "NaN",
    }
    assert done.returncode == 1 and failures.keys() == expected.keys()
    assert all(words in failures[name] for name, words in expected.items())
    assert "launch(size=7)" in failures["test_raises"] and "checker.py" not in failures["test_raises"]
    assert "`out_ptr[3:8]`" in done.stdout and "minitri check: 5 faults and 1 warning in 8 launches" in done.stdout


def test_a_warning_fails_its_test_on_request(run):
    done = run(TESTS, "--minitri-check", "--minitri-strict", "-k", "warns or right")
    assert "FAILED test_it.py::test_warns" in done.stdout and "1 failed, 1 passed" in done.stdout


def test_it_fails_if_nothing_was_checked(run):
    done = run(TESTS, "--minitri-check", "-k", "no_kernel")
    assert done.returncode == 1 and "nothing was checked" in done.stdout and "1 passed" in done.stdout


def test_an_unknown_kind_is_refused(run):
    done = run(TESTS, "--minitri-check", "--minitri-ignore", "bounds")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "'bounds' cannot be ignored" in done.stderr


def test_a_run_that_does_not_ask_for_it_imports_nothing(run):
    tests = """\
import sys
import pytest

@pytest.mark.minitri_ignore("nan")
def test_modules():
    assert {x for x in sys.modules if x.startswith(("minitri", "numpy"))} == {"minitri", "minitri.pytest_plugin"}
"""
    done = run(tests)
    assert done.returncode == 0 and "minitri check" not in done.stdout
