"""Kernels that are in no file: given to `python -c`, or typed at the prompt."""

import os
import subprocess
import sys

import pytest

PROGRAM = """import numpy as np, minitri, minitri.language as tl
@minitri.jit
def twice(x):
    return 2 * x

def make():
    @minitri.jit
    def kernel(out, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), twice(tl.arange(0, N)))
    return kernel

out = np.zeros(4, np.int32)
compiled = make()[(1,)](out, 4)
print(out.tolist())
"""


def python(*arguments, typed=""):
    environment = os.environ | {"PYTHONSTARTUP": ""}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, env=environment, timeout=120)
    return done.stdout + done.stderr


@pytest.mark.parametrize("arguments", [("-c", PROGRAM, "-c", "more"), (f"-uc{PROGRAM}",)], ids=["apart", "joined"])
def test_a_command(arguments):
    assert "[0, 2, 4, 6]" in python(*arguments)


def test_an_error_shows_the_line_of_the_command():
    output = python("-c", "from __future__ import annotations\n" + PROGRAM.replace("2 * x", "2 * y"))
    assert 'File "<string>", line 5, in twice\n    return 2 * y\n               ^' in output


def test_what_exec_defines_is_not_taken_for_the_commands_function_of_that_name():
    other = "\n@minitri.jit\ndef twice(x):\n    return 3 * x"
    output = python("-c", PROGRAM.replace("out = ", f"exec({other!r})\nout = "))
    assert "kept no source for `twice`" in output


def test_the_prompt():
    expected = "[0, 2, 4, 6]" if sys.version_info >= (3, 13) else "The plain prompt keeps source from Python 3.13"
    assert expected in python("-i", typed="from __future__ import annotations\n" + PROGRAM)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="earlier versions have only the basic prompt")
def test_a_program_that_is_pasted_at_the_new_prompt():
    """That prompt compiles each statement of one input apart from the others."""
    paste = "from _pyrepl.console import InteractiveColoredConsole as Console; import sys\n"
    paste += "Console({'__name__': '__main__'}).runsource(sys.stdin.read(), '<python-input-0>')"
    assert "[0, 2, 4, 6]" in python("-c", paste, typed=PROGRAM)
