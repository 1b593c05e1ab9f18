"""A real pdb and a real coverage, in processes of their own."""

import json
import os
import re
import subprocess
import sys

import pytest

SCRIPT = """\
import numpy as np
import triton
import triton.language as tl


@triton.jit
def square(x):
    return x * x


@triton.jit
def kernel(x_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < n)
    if n < 0:
        x = -x
    STOP
    y = square(x)
    tl.store(x_ptr + at, y, at < n + EXCESS)


x = np.arange(10, dtype=np.float32)
kernel[(3,)](x, 10, 4)
print("sum", x.sum())
"""


@pytest.fixture
def run(tmp_path):
    def run(words, commands="", stop="pass", excess=0, prelude="", **variables):
        """Gives the status, the output, and the places where pdb stopped."""
        text = SCRIPT.replace("STOP", stop).replace("EXCESS", str(excess)).replace("as tl\n", f"as tl\n{prelude}")
        if "minitri" not in words:
            text = text.replace("import triton\n", "import minitri as triton\n").replace("t triton.", "t minitri.")
        (tmp_path / "script.py").write_text(text)
        environment = os.environ | {"HOME": str(tmp_path), **variables}
        environment.pop("PYTHONBREAKPOINT", None)
        done = subprocess.run(
            [sys.executable, *words], input=commands.replace("; ", "\n") + "\n", cwd=tmp_path, env=environment,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120,
        )  # fmt: skip
        return done.returncode, done.stdout, re.findall(r"> \S*?(\w+\.py\(\d+\)[\w<>]+)", done.stdout)

    return run


def test_stepping_in_a_chosen_program(run):
    reach = "until 18; " if sys.version_info >= (3, 13) else ""  # from then on pdb stops before the next line
    commands = reach + "p at, x_ptr + at; args; s; n; up; up; c"
    status, output, places = run(["-m", "minitri", "debug", "--program", "2", "script.py"], commands, "breakpoint()")
    assert status == 0 and "sum 285.0" in output
    assert "(int32[4]: [ 8  9 10 11], pointer<fp32>[4]: x_ptr + [  8   9 10! 11!])" in output
    assert "n = int32: 10" in output and "BLOCK = 4" in output
    names = "(18)kernel", "(6)square", "(8)square", "(18)kernel", "(23)<module>"
    assert places[bool(reach) :] == [f"script.py{name}" for name in names]


def test_the_variable_alone_and_a_conditional_breakpoint(run):
    commands = "b 19, y.max() > 50; c; p y; n; n; c"
    stop = "if tl.program_id(0) == 0: breakpoint()"
    status, output, places = run(["script.py"], commands, stop, TRITON_INTERPRET="1")
    assert status == 0 and "fp32[4]: [64. 81.  0.  0.]" in output
    assert places[1:] == ["script.py(19)kernel", "script.py(19)kernel", "script.py(24)<module>"]


def test_stop_needs_no_change_to_the_source_and_quit_is_quiet(run):
    status, output, places = run(["-m", "minitri", "debug", "--stop", "kernel", "script.py"], "until 14; p at; q; y")
    assert places[-1] == "script.py(14)kernel" and "int32[4]: [0 1 2 3]" in output
    assert "Traceback" not in output and "sum" not in output


def test_a_fault_leaves_pdb_at_its_line(run):
    status, output, places = run(["-m", "minitri", "debug", "script.py"], "p at; p tl.load(x_ptr + 9); q", excess=1)
    assert status == 1 and places == ["script.py(19)kernel"]
    assert "runpy" not in output and "dispatch.py" not in output
    assert "in program (2, 0, 0), element [2] of the store is out of bounds" in output
    assert "int32[4]: [ 8  9 10 11]" in output and "fp32: 9.0" in output


def test_a_kernel_that_does_not_compile_leaves_pdb_at_its_launch(run):
    status, output, places = run(["-m", "minitri", "debug", "script.py"], "p x[3]; q", "tl.arange(4, 0)")
    assert status == 1 and places == ["script.py(23)<module>"]
    assert "line 17, in kernel" in output and "np.float32(3.0)" in output


def test_pdb_stops_in_python_that_the_compiler_calls_and_a_wrong_name_is_reported(run, tmp_path):
    (tmp_path / "hook.py").write_text("def size(n):\n    breakpoint()\n    return n\n")
    text = "import hook\nsize = triton.constexpr_function(hook.size)\n"
    words = ["-m", "minitri", "debug", "--stop", "kernal", "script.py"]
    status, output, places = run(words, "p n * 111" + "; c" * 4, "size(BLOCK)", prelude=text)
    assert status == 0 and places[0].startswith("hook.py") and "444" in output
    assert "no kernel named kernal was launched. Those that were: kernel" in output


def test_coverage_sees_the_lines_and_the_branches_that_ran(run, tmp_path):
    measure = ["-m", "coverage", "run", "--branch", "--include=script.py", "script.py"]
    assert run(measure, TRITON_INTERPRET="1", COVERAGE_CORE="ctrace")[0] == 0
    assert run(["-m", "coverage", "json"])[0] == 0
    report = json.loads((tmp_path / "coverage.json").read_text())["files"]["script.py"]
    assert report["missing_lines"] == [16]
    assert (report["missing_branches"], report["executed_branches"]) == ([[15, 16]], [[15, 17]])
