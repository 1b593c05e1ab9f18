"""Spoils valid kernels as slips do. Each mutant must compile, or be refused with the place of its mistake."""

import ast
import random

import attrs

import minitri.language as tl
from minitri.errors import CompilationError, OutOfResources

from .case import FILE, defined
from .generate import generate
from .reference import DTYPES

_VALUES = (
    "0", "1", "-1", "3", "4096", "2 ** 31", "2 ** 70", "0.5", "None", "True", "'text'", "()", "(4,)", "[2, 2]",
    "tl.int32", "float('nan')", "tl", "unknown", "tl.arange(0, 2)", "tl.program_id(1)", "tl.zeros((2, 4), tl.float16)",
)  # fmt: skip
_OPERATORS = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.LShift, ast.BitAnd, ast.MatMult
_FUNCTIONS = sorted(name for name in dir(tl) if name[0] != "_" and not name.endswith("print"))


def _spoilt(node, names, choices):
    """An expression in place of this one."""
    kind = choices.randrange(3)
    if kind and isinstance(node, ast.BinOp):
        return ast.BinOp(node.left, choices.choice(_OPERATORS)(), node.right) if kind == 1 else node.left
    if kind and isinstance(node, ast.Attribute):
        return ast.Attribute(node.value, choices.choice(list(DTYPES) if node.attr in DTYPES else _FUNCTIONS))
    if kind and isinstance(node, ast.Call | ast.Tuple):
        items = node.args if isinstance(node, ast.Call) else node.elts
        items[:] = choices.choice([items[:-1], items[::-1], items + items[-1:]])
        return node
    return ast.parse(choices.choice(names if kind else _VALUES), mode="eval").body


def mutate(case, choices):
    tree = ast.parse("\n".join(case.lines))
    read = [node for node in ast.walk(tree) if isinstance(node, ast.expr) and not _is_assigned(node)]
    victim, names = choices.choice(read), sorted({node.id for node in read if isinstance(node, ast.Name)})

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return _spoilt(node, names, choices) if node is victim else self.generic_visit(node)

    return attrs.evolve(case, lines=tuple(ast.unparse(Replace().visit(tree)).splitlines()))


def _is_assigned(node):
    return isinstance(getattr(node, "ctx", None), ast.Store)


def mutants(seed, count):
    """Yields cases, each with the arguments that its original takes."""
    (case, memories), choices = generate(seed), random.Random(seed)
    arrays = case.inputs(memories)
    for _ in range(count):
        yield mutate(case, choices), [arrays.get(each, each) for each in case.arguments.values()]


def check_mutant(case, arguments):
    """Gives whether it compiles. Raises whatever is not a proper refusal."""
    with defined(case.source) as kernel:
        try:
            kernel.warmup(*arguments, grid=case.grid, **case.options)
        except OutOfResources:
            return False
        except CompilationError as error:
            assert error.location and any(frame.file == FILE for frame in error.location.chain()), error
            return False
    return True
