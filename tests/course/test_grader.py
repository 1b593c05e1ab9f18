"""Each solution passes, each exercise as handed out does not, and the usual mistakes fail for the right reason."""

import re
import sys

import grade as command
import pytest
from grader import cases, grading
from grader.cost import Cost
from grader.running import measure
from grader.tasks import TASKS

from minitri import knobs


def first_failure(lesson, path):
    return next((each for each in grading.grade(TASKS[lesson], path) if each.outcome != "ok"), None)


@pytest.mark.parametrize("lesson", TASKS)
def test_the_solution_passes(lesson, capsys):
    status = command.main([str(lesson), str(TASKS[lesson].solution)])
    printed = capsys.readouterr().out
    assert status == 0 and "Passed" in printed and "the limit is" in printed, printed


@pytest.mark.parametrize("lesson", TASKS)
def test_the_exercise_is_not_done_for_the_student(lesson):
    assert first_failure(lesson, TASKS[lesson].exercise).outcome == ("wrong" if lesson == 1 else "slow")


# Each is a lesson, a piece of its solution, what a student might write instead, and the verdict.
MISTAKES = {
    "no mask": (1, "x_ptr + at, mask=inside", "x_ptr + at", r"(?s)wrong.*bounds.*answer.py\", line \d+"),
    "too few programs": (1, "minitri.cdiv(n, BLOCK.value)", "max(n // 1024, 1)", "wrong n = 5001.*nothing stored"),
    "programs race": (1, "    inside =", "    tl.store(out_ptr, tl.program_id(0))\n    inside =", "wrong.*race"),
    "an input is spoilt": (1, "    tl.store(", "    tl.store(y_ptr + at, x, mask=inside)\n    tl.store(", "`y_ptr`"),
    "no decorator": (1, "@minitri.jit", "", "wrong.*`axpy` must be a kernel"),
    "a grid of floats": (1, "minitri.cdiv(n, BLOCK.value)", "n / 1024", r"wrong.*`grid\(4096\)` must give"),
    "a program's elements lie apart": (1, "tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)",
                                       "tl.program_id(0) + tl.arange(0, BLOCK) * tl.num_programs(0)", "slow.*µs"),
    "tiny blocks": (1, "tl.constexpr(1024)", "tl.constexpr(32)", "slow.*µs"),
    "half sectors": (2, "COLUMNS = tl.constexpr(32)", "COLUMNS = tl.constexpr(4)", "slow.*µs"),
    "no mask on the rows": (2, "(row[:, None] < rows) & ", "", "wrong 133 x 37 bounds"),
    "a load is hoisted": (3, "is_pure(op)", 'op.name not in ("store", "yield")', "wrong settle.*elements"),
    "inputs are ignored": (3, " and changing.isdisjoint(op.inputs())", "", "(?s)wrong.*`licm`.*not defined here"),
    "chains stay behind": (3, "changing.difference_update(op.results)", "pass", "slow.*µs"),
    "only for long rows": (4, "row // side_by_side", "row", "slow matmul, rows of 4 chunks"),
    "outside the row": (4, "(row // side_by_side % chunks)", "row", "wrong.*a place of its own"),
    "a rotation": (4, "chunk ^ (row // side_by_side % chunks)", "(chunk + row) % chunks", "wrong.*not linear"),
    "ones past the end": (5, "other=0.0", "other=1.0", "wrong 70 x 24.*elements"),
    "no tensor cores": (5, "(a, b, total)", '(a.to(tl.float32), b.to(tl.float32), total, "ieee")', "slow"),
    "a load past the end": (6, '"lt", iteration, count', '"le", iteration, count', "wrong.*bounds"),
    "a load overtakes a store": (6, ' or loop.body.find("store")', "", "wrong powers"),
    "the loads come last": (6, "ops[:0] = top.ops", "ops[-1:-1] = top.ops", "slow.*exposed loads"),
    "loops are forgotten": (7, "max(last[allocation], end)", "last[allocation]", "wrong attention"),
    "no bytes are asked for": (7, "shared=max(", "shared=0 * max(", "(?s)wrong.*`allocate`.*ends past"),
    "nothing is shared": (7, " if overlap(lives[op], lives[other])", "", "slow.*shared bytes"),
    "one visit of a loop": (8, "visit(op.body, after_one, chosen)", "after_one", "wrong.*race"),
    "every loop runs": (8, "pending | after_one | after_two", "after_two", "wrong sum_of_products.*race"),
    "only reads after writes": (8, "(old.writes or new.writes)", "old.writes", "wrong.*race"),
    "bytes are not compared": (8, " and old.start < new.stop and new.start < old.stop", "", "slow.*barriers"),
    "a slip in a pass": (8, "op.name == ", "op.nam == ", r"(?s)wrong.*answer.py\", line \d+, in .*AttributeError"),
    "a slip of syntax": (8, "def barriers(", "def barriers((", r"(?s)wrong.*line \d+.*SyntaxError"),
    "another name": (8, "def barriers(", "def mine(", "wrong.*must define `barriers`"),
    "an early exit": (8, "class Access", "raise SystemExit(0)\nclass Access", "(?s)wrong.*SystemExit"),
}  # fmt: skip


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_fails(name, tmp_path):
    lesson, right, mistaken, expected = MISTAKES[name]
    text = TASKS[lesson].solution.read_text(encoding="utf-8")
    assert right in text
    path = tmp_path / "answer.py"
    path.write_text(text.replace(right, mistaken), encoding="utf-8")
    verdict = first_failure(lesson, path)
    assert verdict and re.search(expected, " ".join(verdict)), verdict


def test_the_limit_is_the_references_estimate_with_an_allowance(monkeypatch):
    monkeypatch.setattr(grading, "estimated", lambda case: Cost(case.grid[0] * 5.0, "fifths"))
    assert first_failure(2, TASKS[2].exercise).detail == "320.0 fifths; the limit is 11.0 fifths"


def test_the_estimate_is_for_a_launch_of_full_size():
    """Three arrays of 2**24 floats cannot cross an A100's memory in less than 104 µs."""
    assert 104 < grading.estimated(cases.axpy(grading.load(TASKS[1].solution), 4096)).amount < 150


def test_the_counts_are_those_worked_out_by_hand():
    run = measure(cases.copy_every(1))
    written = sum(bool(re.match(r" +[@a-z].*;$", line)) for line in run.kernel.program.ptx.splitlines())
    assert run.counts.instructions == 4 * written  # four warps, and no branch
    assert (run.counts.sectors, run.counts.loads) == (2 * 4096 // 32, 4096 // (32 * 16))

    # An iteration loads two tiles of 4,096 bytes, and a warp's load moves 512.
    plain = measure(cases.matmul(K=128)).counts
    assert (plain.loads, plain.exposed_loads, plain.shared_bytes) == (4 * 16, 4 * 16, 2 * 4096)
    assert plain.tensor_instructions == 64 * 64 * 128 // (16 * 8 * 16)
    assert plain.barriers == 4 * (4 * 2 + 2)  # two in each iteration, and two for the result
    pipelined = measure(cases.matmul(K=128, stages=3)).counts
    assert (pipelined.loads, pipelined.exposed_loads) == (4 * 16, 16)


def test_the_command_fails_for_unfinished_work_and_for_a_missing_file(capsys):
    assert command.main(["1"]) == 1
    assert "Not yet right" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        command.main(["1", "nowhere.py"])
    assert "there is no file nowhere.py" in capsys.readouterr().err


@pytest.mark.parametrize(("formula", "ending"), [("{}", "Right in the debugger"), ("{} + 1", "Not yet right")])
def test_the_debugger_stops_in_a_students_kernel_and_gives_no_grade(formula, ending, tmp_path, monkeypatch, capsys):
    text = TASKS[1].solution.read_text(encoding="utf-8").replace("a * x + y,", formula.format("a * x + y") + ",")
    path = tmp_path / "answer.py"
    path.write_text(text.replace("    inside =", "    breakpoint()\n    inside ="), encoding="utf-8")
    firsts = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: firsts.append(int(sys._getframe(1).f_locals["at"][0])))
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        assert command.main(["1", str(path)]) == 1
    assert firsts[:4] == [0, 1024, 2048, 3072] and ending in capsys.readouterr().out


def test_leaving_the_debugger_gets_no_verdict(tmp_path, capsys):
    path = tmp_path / "answer.py"
    path.write_text("import bdb\n\ndef licm(context):\n    raise bdb.BdbQuit\n")
    with pytest.raises(SystemExit, match="1"):
        command.main(["3", str(path)])
    assert "wrong" not in capsys.readouterr().out
