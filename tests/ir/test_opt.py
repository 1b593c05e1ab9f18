"""`minitri opt` and `minitri passes`: the commands. `tests/passes/ir/` has the cases for each pass."""

import io
import re
from pathlib import Path

import pytest

from minitri import ir
from minitri.cli import main
from minitri.ir.ops import DEFINITIONS
from minitri.passes import PASSES

SOFTMAX = str(Path(__file__).parent / "version1" / "softmax.tile.ir")


def test_passes_run_on_the_standard_input(monkeypatch, capsys):
    body = "%one = constant {value=1} : i32\n%same = mul %n, %one : i32\nprint %same {prefix='', hex=False}\nyield"
    monkeypatch.setattr("sys.stdin", io.StringIO(f"minitri-ir 2\nkernel k(%n: i32) {{\n{body}\n}}"))
    assert main(["opt", "-", "--pass", "simplify,dce"]) == 0
    kernel = ir.parse(capsys.readouterr().out)
    assert [(op.name, op.operands) for op in kernel.body.ops] == [("print", kernel.parameters), ("yield", [])]


def test_the_pipeline_can_be_run_in_parts(tmp_path, capsys):
    late = tmp_path / "late.ir"
    assert main(["opt", SOFTMAX, "--until", "layouts", "--remarks", "-o", str(late)]) == 0
    assert "[coalesce] `x_ptr` is loaded" in capsys.readouterr().err
    assert ir.parse(late.read_text()).after == "layouts"
    assert main(["opt", str(late), "--pass", "induction", "-o", str(late)]) == 0  # an early pass does not turn it back
    assert main(["opt", str(late), "--ptx"]) == 0
    in_parts = capsys.readouterr().out
    assert main(["opt", SOFTMAX, "--ptx"]) == 0
    assert capsys.readouterr().out == in_parts and "shfl.sync" in in_parts


def test_required_passes_lead_to_the_stage_that_a_pass_needs(capsys):
    assert main(["opt", SOFTMAX.replace("softmax", "matmul"), "-p", "coalesce,dots,pipeline"]) == 0
    assert ir.parse(capsys.readouterr().out).body.find("cp_async")


def test_a_pass_can_be_switched_off(capsys):
    assert main(["opt", SOFTMAX, "--until", "layouts", "--disable", "coalesce", "--no-locations"]) == 0
    assert not re.search("vector=|@", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["opt", SOFTMAX, "-p", "magic"], "there is no pass 'magic'"),
        (["opt", SOFTMAX, "--disable", "layouts"], "cannot be switched off"),
        (["opt", SOFTMAX.replace("tile", "gpu"), "--until", "dots"], "already past `dots`"),
        (["opt", SOFTMAX + ".missing"], "cannot read"),
        (["opt", __file__], "test_opt.py: line 1: expected `kernel`"),
        (["ops", "lod"], "there is no op 'lod'; did you mean 'load'?"),
        (["passes", "magic"], "there is no pass 'magic'"),
    ],
)
def test_mistakes(words, complaint, capsys):
    assert main(words) == 1
    assert complaint in capsys.readouterr().err


def test_the_passes_are_listed_in_order_and_explained(capsys):
    assert main(["passes"]) == 0
    listed = re.findall(r"^  [ *] (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert listed[: len(PASSES)] == [each.name for each in PASSES] and "tma" in listed
    assert main(["passes", "coalesce"]) == 0
    assert "32-byte sectors" in capsys.readouterr().out


def test_the_ops_are_listed_and_each_can_be_shown(capsys):
    assert main(["ops"]) == 0
    assert re.findall(r"(?m)^\w+", capsys.readouterr().out) == list(DEFINITIONS)
    for name, definition in DEFINITIONS.items():
        assert main(["ops", name]) == 0
        operands = re.findall(r"op\.(\w+)", capsys.readouterr().out)
        assert operands == list(definition.operands) and set(operands) <= vars(ir.Op).keys()
