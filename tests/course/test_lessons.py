"""Each lesson runs, and prints what its text goes on to discuss."""

import re
import runpy

import pytest
from grader.tasks import COURSE, TASKS

SHOWS = {
    1: [r"@%p0 ld\.global", "%ctaid.x", r"bounds: this load of `x_ptr \+ 300`"],
    2: [r"1 +256 +8\n +2 +512 +32\n +4 +1024 +32\n +8 +2048 +32\n +16 +2048", "loaded 16 bytes", "loaded 4 bytes"],
    3: ["broadcast.*instruction.*offset.*yield", r"(?s)Without licm.*for \.\.\..*div.*With it.*div.*for \.\.\."],
    4: [r"(?s)every row: 8.*every row: 1", r"no swizzle +[\d,]+ +[1-9]", r"with the swizzle +[\d,]+ +0"],
    5: [r"multiply-adds +[\d,]+ +0", r"tensor cores +[\d,]+ +256", r"(?s)shared_store.*= mma"],
    6: [r"1 +128 +128 .*\n +2 +128 +16 .*\n +3 +128 +16", r"cp_async_wait .*\{pending=1\}\n +if"],
    7: [r"(?s)bytes at 0: .*`a`.*bytes at 0: f16", r"(?s)room for 4 .*room for 6 ", "offset 0: .* are wrong"],
    8: [r"(?s)for \.\.\..*barrier.*barrier\n.*= mma.*allocate \{offset=0\}\n +barrier", "race: a store"],
}


@pytest.mark.parametrize("lesson", TASKS)
def test_a_lesson(lesson, capsys):
    name = TASKS[lesson].name
    runpy.run_path(str(COURSE / f"lesson{lesson}_{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for pattern in [*SHOWS[lesson], f"exercises/{name}.py, and run `python grade.py {lesson}`"]:
        assert re.search(pattern, printed), printed


def test_the_links_of_the_readme():
    paths = re.findall(r"\]\((.*?)\)", (COURSE / "README.md").read_text(encoding="utf-8"))
    assert len(paths) > 2 * len(TASKS)
    assert [path for path in paths if not (COURSE / path).exists()] == []
