"""`minitri opt` and `minitri passes`: IR text in, one pass, and the expected text out."""

import io
import re
import textwrap
from pathlib import Path

import pytest

from minitri import ir
from minitri.cli import main
from minitri.passes import PASSES

SOFTMAX = str(Path(__file__).parent / "version1" / "softmax.tile.ir")
HEAD = "kernel k(%x: *f32, %n: i32) {divisors=(16, 1)} {\n"
CASES = {
    "cse": """
        %a = add %n, %n : i32
        %b = add %n, %n : i32
        print %a, %b {prefix='', hex=False}
        =>
        %a = add %n, %n : i32
        print %a, %a {prefix='', hex=False}
    """,
    "dce": """
        %used = add %n, %n : i32
        %unused = mul %used, %n : i32
        print %used {prefix='', hex=False}
        =>
        %used = add %n, %n : i32
        print %used {prefix='', hex=False}
    """,
    "simplify,dce": """
        %one = constant {value=1} : i32
        %same = mul %n, %one : i32
        print %same {prefix='', hex=False}
        =>
        print %n {prefix='', hex=False}
    """,
    "licm": """
        for %n, %n, %n do(%i: i32, %trip: i32) {
          %square = mul %n, %n : i32
          print %square, %i {prefix='', hex=False}
          yield
        }
        =>
        %square = mul %n, %n : i32
        for %n, %n, %n do(%i: i32, %trip: i32) {
          print %square, %i {prefix='', hex=False}
          yield
        }
    """,
    "coalesce": """
        %at = arange {start=0} : i32[512]
        %base = broadcast %x : *f32[512]
        %p = offset %base, %at : *f32[512]
        %all = constant {value=1} : i1[512]
        %zero = constant {value=0.0} : f32[512]
        store %p, %all, %zero
        =>
        %at = arange {start=0} : i32[512]
        %base = broadcast %x : *f32[512]
        %p = offset %base, %at : *f32[512]
        %all = constant {value=1} : i1[512]
        %zero = constant {value=0.0} : f32[512]
        store %p, %all, %zero {axis=0, run=512, vector=4}
    """,
}


@pytest.mark.parametrize("names", CASES)
def test_one_pass(names, monkeypatch, capsys):
    before, after = textwrap.dedent(CASES[names]).split("=>\n")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{HEAD}{before}yield\n}}"))
    assert main(["opt", "-", "--pass", names]) == 0
    body = textwrap.dedent("".join(capsys.readouterr().out.splitlines(keepends=True)[2:-2]))
    assert re.sub(r"(%\w+)\.\d+", r"\1", body) == after


def test_the_pipeline_can_be_run_in_parts(tmp_path, capsys):
    late = tmp_path / "late.ir"
    assert main(["opt", SOFTMAX, "--until", "layouts", "--remarks", "-o", str(late)]) == 0
    assert "[coalesce] `x_ptr` is loaded" in capsys.readouterr().err
    assert ir.parse(late.read_text()).attrs["after"] == "layouts"
    assert main(["opt", str(late), "--pass", "induction", "-o", str(late)]) == 0  # an early pass does not turn it back
    assert main(["opt", str(late), "--ptx"]) == 0
    in_parts = capsys.readouterr().out
    assert main(["opt", SOFTMAX, "--ptx"]) == 0
    assert capsys.readouterr().out == in_parts and "shfl.sync" in in_parts


def test_a_pass_can_be_switched_off(capsys):
    assert main(["opt", SOFTMAX, "--until", "layouts", "--disable", "coalesce", "--no-locations"]) == 0
    assert not re.search("vector=|@", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["opt", SOFTMAX, "-p", "magic"], "there is no pass 'magic'"),
        (["opt", SOFTMAX, "--disable", "layouts"], "cannot be switched off"),
        (["opt", SOFTMAX.replace("softmax", "matmul"), "-p", "dots,barriers"], "`barriers` cannot work on this IR"),
        (["opt", SOFTMAX.replace("tile", "gpu"), "--until", "dots"], "already past `dots`"),
        (["opt", SOFTMAX + ".missing"], "cannot read"),
        (["opt", __file__], "test_opt.py: line 1: expected `kernel`"),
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
