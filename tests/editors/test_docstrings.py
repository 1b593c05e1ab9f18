"""What editors are told is what the functions are, and each docstring's example compiles."""

import ast
import importlib
import inspect
import pydoc
import re
import sys

import pytest
from editors.surface import EXPLAINED, FUNCTIONS, SIGNATURE, as_kernel, example_of, title
from lang.building import build, define

import minitri
import minitri.language as tl
from minitri.lang.semantics.tiles import block_pointer
from scripts import update_stubs


def test_every_function_has_a_summary_and_a_signature_of_its_own():
    assert len(FUNCTIONS) > 300
    for function in FUNCTIONS:
        assert inspect.getdoc(function).partition("\n")[0].endswith("."), title(function)
        assert "arguments" not in inspect.signature(function).parameters, title(function)


@pytest.mark.parametrize("function", EXPLAINED, ids=title)
def test_a_docstring_gives_the_parameters_and_an_example_that_compiles(function):
    parameters = [name for name in inspect.signature(function).parameters if name != "self" and name[0] != "_"]
    described = inspect.getdoc(function).partition("Example::")[0]
    assert re.findall(r"(?m)^    \**(\w+): \S", described) == parameters
    assert f"{function.__name__}(" in example_of(function)
    build(define(as_kernel(function, "kernel"))["kernel"], SIGNATURE)


def test_help_shows_the_signature_of_a_function_that_is_written_in_the_language():
    assert "exp(x: Operand) -> tensor" in pydoc.render_doc(tl.exp, renderer=pydoc.plaintext).replace("'", "")
    assert list(inspect.signature(tl.extra.libdevice.atan2).parameters) == ["x", "y"]


def for_checkers(scope):
    """The statements under `if TYPE_CHECKING:` in a module's or a class's body."""
    blocks = [each for each in scope.body if isinstance(each, ast.If) and ast.unparse(each.test) == "TYPE_CHECKING"]
    return [statement for block in blocks for statement in block.body]


def imported_for_checkers(module):
    names = {}
    for statement in for_checkers(ast.parse(inspect.getsource(module))):
        if isinstance(statement, ast.ImportFrom):
            exec(ast.unparse(statement), names)
    del names["__builtins__"]
    return names


@pytest.mark.parametrize(("home", "kind"), [("tensor", tl.tensor), ("tiles", block_pointer)])
def test_the_declared_methods_are_the_real_ones(home, kind):
    module = importlib.import_module(f"minitri.lang.semantics.{home}")
    (definition,) = [
        each for each in ast.parse(inspect.getsource(module)).body if vars(each).get("name") == kind.__name__
    ]
    imports = imported_for_checkers(module)
    statements = for_checkers(definition)
    declared = {
        each.targets[0].id: eval(ast.unparse(each.value), imports)
        for each in statements
        if isinstance(each, ast.Assign)
    }
    instance = object.__new__(kind)
    assert {name: getattr(instance, name).__func__ for name in declared} == declared

    written = {each.name for each in [*definition.body, *statements] if isinstance(each, ast.FunctionDef)}
    fields = {*vars(kind).get("__slots__", ()), *inspect.get_annotations(kind)}
    assert {name for name in vars(kind) if name[0] != "_"} <= {*declared, *written, *fields}
    for each in statements:
        if isinstance(each, ast.FunctionDef) and each.name[0] != "_" and not each.decorator_list:
            real = inspect.signature(getattr(instance, each.name))
            assert [parameter.arg for parameter in each.args.args] == ["self", *real.parameters]
    assert written - set(dir(kind)) <= {"__setitem__", "__abs__", "__index__"}


def test_the_names_that_minitri_imports_lazily_are_declared():
    assert imported_for_checkers(sys.modules["minitri"]) == {name: getattr(minitri, name) for name in minitri.__all__}


def test_the_stub_of_libdevice_is_fresh():
    assert update_stubs.STUB.read_text(encoding="utf-8") == update_stubs.stub(), "run `python -m scripts.update_stubs`"
