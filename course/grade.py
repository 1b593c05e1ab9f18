"""Grades exercises on the simulator. The exit status is 0 only if all that were asked for pass.

python grade.py 3                            exercises/first_pass.py, which is lesson 3's
python grade.py 3 solutions/first_pass.py    another file, as an answer to lesson 3
python grade.py                              all the exercises
"""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from grader.grading import grade, is_debugged
from grader.tasks import TASKS


def report(lesson: int, path: Path) -> bool:
    """Print each verdict as it comes. Gives whether the work passes."""
    print(f"Lesson {lesson}: {os.path.relpath(path)}", flush=True)
    outcomes = set()
    for outcome, title, detail in grade(TASKS[lesson], path):
        outcomes.add(outcome)
        if outcome == "wrong":
            print(f"  wrong  {title}\n{textwrap.indent(detail, ' ' * 9)}", flush=True)
        else:
            print(f"  {outcome:5}  {title:28}  {detail}".rstrip(), flush=True)
    if "wrong" in outcomes:
        print("Not yet right.\n")
    elif is_debugged(TASKS[lesson]):
        print(f"Right in the debugger. For a grade, take out any `breakpoint()` and run `python grade.py {lesson}`.\n")
        return False
    elif "slow" in outcomes:
        print("Right, but over the limit.\n")
    else:
        print("Passed.\n")
    return outcomes == {"ok"}


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lesson", nargs="?", type=int, choices=list(TASKS), help="its number")
    parser.add_argument("file", nargs="?", type=Path, help="by default the lesson's file in exercises/")
    arguments = parser.parse_args(words)
    lessons = [arguments.lesson] if arguments.lesson else list(TASKS)
    paths = {lesson: arguments.file or TASKS[lesson].exercise for lesson in lessons}
    for lesson, path in paths.items():
        if not path.is_file():
            parser.error(f"there is no file {path}")
        if not TASKS[lesson].install and not TASKS[lesson].solution.is_file():
            parser.error(f"lesson {lesson} takes its limit from {TASKS[lesson].solution}, which is missing")
    passed = [report(lesson, path) for lesson, path in paths.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
