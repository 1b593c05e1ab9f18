"""Small kernels for the runtime's tests, and a way to load new ones from text."""

import importlib.util
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import minitri
import minitri.language as tl

ROOT = Path(minitri.__file__).parent.parent
_numbers = itertools.count()


@minitri.jit
def scale(x_ptr, out_ptr, n, factor, BLOCK: tl.constexpr = 128):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) * factor, mask=at < n)


@minitri.jit
def put(out_ptr, value):
    tl.store(out_ptr, value)


def afresh(kernel, **keywords):
    """The same kernel, with nothing in its memory cache."""
    return minitri.jit(kernel.fn, **keywords)


def write_module(folder, text, name=None):
    path = folder / f"{name or f'module{next(_numbers)}'}.py"
    path.write_text("import minitri\nimport minitri.language as tl\n" + textwrap.dedent(text))
    return path


def load_module(path):
    """Runs the text as it is now, whatever bytecode Python has kept for it."""
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


def start_python(*arguments, cwd=None, **variables):
    paths = [str(ROOT / "tests"), os.environ["PYTHONPATH"]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, cwd=cwd, text=True, stdout=-1, stderr=-1)


def run_python(*arguments, status=0, **keywords):
    """Gives the output and the errors."""
    process = start_python(*arguments, **keywords)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return output, errors


def run_aliased(folder, text):
    """The lines that a script prints on the simulator when `import triton` gives minitri."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    return run_python("-m", "minitri", "run", folder / "script.py", MINITRI_BACKEND="sim")[0].splitlines()
