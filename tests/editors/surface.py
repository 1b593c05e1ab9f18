"""The functions that a kernel's author sees, and the examples in their docstrings as modules."""

import inspect
import re
import textwrap

import minitri.language as tl
from minitri.lang.library import libdevice

_DESCRIPTORS = [each for name, each in vars(tl.tensor_descriptor).items() if tl.core.is_builtin(each)]
_METHODS = [tl.core.item, tl.tensor.logical_and, tl.tensor.logical_or, *_DESCRIPTORS]
_CLASSES = [tl.range, tl.static_range, tl.condition]
_NAMED = [
    getattr(module, name)
    for module in (tl.core, tl.math, tl.random, tl.standard, tl.extra.cuda, libdevice)
    for name in module.__all__
]
FUNCTIONS = list(dict.fromkeys([*filter(inspect.isroutine, _NAMED), *_METHODS, *_CLASSES]))
# These have a summary and no more. `docs/language.md` gives their parameters.
SUMMARISED = [tl.static_print, tl.static_assert, tl.device_print, tl.device_assert, tl.expect_zero]
EXPLAINED = [each for each in FUNCTIONS if each not in SUMMARISED]

HEADER = "import minitri\nimport minitri.language as tl\n"
SIGNATURE = "*fp32 *fp32 *i32 i32 i32"
_KERNEL = """
@minitri.jit
def {name}(x_ptr: tl.tensor, out_ptr: tl.tensor, count_ptr: tl.tensor, n: tl.tensor, seed: tl.tensor):
    at = tl.arange(0, 64)
    x = tl.load(x_ptr + tl.arange(0, 16)[:, None] * 64 + at)
    y = x + 1
    desc = tl.make_tensor_descriptor(x_ptr, [n, 256], [256, 1], [16, 64])
"""


def title(function):
    return f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"


def example_of(function):
    return textwrap.dedent(inspect.getdoc(function).partition("Example::\n")[2]).strip()


def as_kernel(function, name):
    """An example in a kernel, after what it defines. A comment that gives a variable's type becomes an assertion."""
    definitions, _, statements = example_of(function).rpartition("\n\n")
    asserted = r'\1\ntl.static_assert(str(\2.dtype) == "\3" and \2.shape == tuple([\4]), "the comment is wrong")'
    statements = re.sub(r"(?m)^((\w+) = .*)  # (\w+)(?:\[(.*)\])?$", asserted, statements)
    return f"\n{definitions}\n{_KERNEL.format(name=name)}{textwrap.indent(statements, '    ')}\n"
