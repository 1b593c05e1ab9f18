"""Each pass on its cases in `ir/`: one where it applies, and one where it declines."""

import re

import pytest
from passes.cases import BY_NAME, FILES, FOLDER, UNCHANGED, Case

from minitri import ir
from minitri.cli import main
from minitri.ir.ops import DEFINITIONS
from minitri.passes import run_passes
from minitri.passes.table import passes_left
from minitri.ptxgen import emit

each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
each_pass = pytest.mark.parametrize("name", BY_NAME)


@each_file
def test_the_pass_gives_what_is_expected(path):
    case = Case(path)
    assert case.outcome() == case.expected, "if the change is meant, run `python -m tests.passes.cases`"


@each_pass
def test_one_case_applies_and_one_declines(name):
    applies, declines = (Case(FOLDER / name / f"{kind}.ir") for kind in ("applies", "declines"))
    assert ir.to_text(applies.run().kernel) != ir.to_text(ir.parse(applies.given))
    assert all(remark.applied for remark in applies.run().remarks)
    assert UNCHANGED in declines.expected or not all(remark.applied for remark in declines.run().remarks)


@each_pass
def test_the_example_in_the_explanation_is_the_case_that_applies(name):
    """The example is abridged. Each op and each attribute that it shows must be on the same side of the case."""
    (example,) = (part for part in BY_NAME[name].explanation.split("\n\n") if "=>" in part)
    lines = example.splitlines()
    middle = next(line.index("=>") for line in lines if "=>" in line)
    case = Case(FOLDER / name / "applies.ir")
    before = "\n".join(line[:middle] for line in lines)
    after = "\n".join(line[middle:] for line in lines)
    for shown, whole in ((before, case.given), (after, "\n".join(case.expected))):
        whole = re.sub(r"(?m)^(//|[+!]) .*|%[\w.]+", "", whole)
        ops = DEFINITIONS.keys() & re.findall(r"(?<![%#\w])\w+", shown)
        assert ops <= set(re.findall(r"\w+", whole))
        for attributes in re.findall(r"\{(\w+=[^{}]*)\}", shown):
            assert all(each.partition("...")[0] in whole for each in attributes.split(", ")), attributes


def test_a_case_runs_from_the_command_line(capsys):
    assert main(["opt", str(FOLDER / "cse" / "applies.ir"), "--pass", "cse"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == Case(FOLDER / "cse" / "applies.ir").expected


@each_file
def test_what_comes_out_goes_on_to_ptx(path):
    context = Case(path).run()
    left = passes_left(context.kernel)
    names = [each.name for each in left]
    if context.kernel.stage > ir.Stage.TILE and names.count(path.parent.name) == 1:
        left = left[names.index(path.parent.name) + 1 :]
    run_passes(context, left, verify=True)
    assert f".entry {context.kernel.name}(" in emit(context.kernel)
