"""`minitri check`, as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """\
import sys

import numpy as np
import triton
import triton.language as tl

@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at <= n)
    tl.store(out_ptr + at, 2 * x, mask=at < n)

def launch(x, n):
    out = np.empty(n, np.float32)
    double[(triton.cdiv(n, 128),)](x, out, n, 128)
    print("sum", out.sum())

"""


@pytest.fixture
def check(tmp_path):
    def run(ending, *options, arguments=()):
        (tmp_path / "script.py").write_text(SCRIPT + ending + "\n")
        command = [sys.executable, "-m", "minitri", "check", *options, "script.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_script_with_no_fault(check):
    done = check("launch(np.ones(256, np.float32), int(sys.argv[1]))", arguments=["256"])
    assert (done.returncode, done.stdout) == (0, "sum 512.0\n")
    assert done.stderr == "\nminitri check: no faults in 1 launch\n"


def test_the_report_is_the_one_in_the_documentation(check, tmp_path):
    done = check("launch(np.ones(200, np.float32), 200)")
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 10, in double" in done.stderr
    page = (Path(__file__).parents[2] / "docs" / "check.md").read_text()
    assert done.stderr.strip().replace(f"{tmp_path}/", "") in page


def test_a_fault_that_the_script_catches_still_fails(check):
    done = check("try:\n    launch(np.ones(200, np.float32), 200)\nexcept Exception:\n    sys.exit(0)")
    assert done.returncode == 1 and "bounds: this load" in done.stderr


def test_the_scripts_own_error_is_shown(check):
    done = check("1 / 0")
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr


def test_with_its_fault_ignored_a_script_keeps_its_own_status(check):
    done = check("launch(np.empty(256, np.float32), 256)\nsys.exit(3)", "--ignore", "unwritten")
    assert done.returncode == 3 and "no faults in 1 launch" in done.stderr


def test_torch_is_watched_from_its_import_on(check):
    pytest.importorskip("torch")
    done = check("import torch\nx = torch.empty(256)\nx[:131] = 1\nlaunch(x, 256)")
    assert done.returncode == 1 and "unwritten: this load reads `x_ptr + 131`" in done.stderr


def test_a_profile_follows_the_output(check):
    done = check("launch(triton.to_device(np.ones(256, np.float32)), 256)", "--profile")
    output, _, title, _, load, *_ = done.stdout.splitlines()
    assert (done.returncode, output, title) == (0, "sum 512.0", "double, 1 launch")
    assert load.split()[:3] == ["script.py:10", "1,024", "-"] and load.endswith("mask=at <= n)")


def test_it_fails_if_nothing_was_checked(check):
    done = check("double[(0,)](np.ones(1, np.float32), np.ones(1, np.float32), 0, 128)")
    assert done.returncode == 1 and "nothing was checked" in done.stderr


CHILDREN = """
import multiprocessing, os, subprocess

def child(n):
    try:
        launch(np.ones(n, np.float32), n)
    finally:
        os._exit(0)

if sys.argv[1:]:
    child(int(sys.argv[1]))
subprocess.run([sys.executable, "script.py", "200"], check=True)
if "fork" in multiprocessing.get_all_start_methods():
    forked = multiprocessing.get_context("fork").Process(target=child, args=[100])
    forked.start()
    forked.join()
"""


def test_child_processes_are_checked_though_they_hide_their_faults(check):
    done = check(CHILDREN)
    sizes = [200, 100] if hasattr(os, "fork") else [200]
    assert done.returncode == 1 and f"in {len(sizes)} launch" in done.stderr
    assert re.findall(r"bounds: this load of `x_ptr \+ (\d+)`", done.stderr) == list(map(str, sizes))
