"""The cases in `ir/`: IR in, one pass, and IR out. `python -m tests.passes.cases` rewrites what each expects.

A case is a file that `minitri opt FILE --pass NAME` takes as it stands, in the folder named for the pass. A line
`// disable: NAMES` turns switches off. The lines that begin with `//>` are the remarks and the IR that must come out.
"""

import re
from pathlib import Path

from minitri import ir
from minitri.passes import PASSES, Context, run_passes
from minitri.passes.table import nearest
from minitri.runtime.files import read_kernel

FOLDER = Path(__file__).parent / "ir"
FILES = sorted(FOLDER.glob("*/*.ir"))
BY_NAME = {each.name: each for each in PASSES}
UNCHANGED = "(the ops are unchanged)"
_MARK = "//> "


class Case:
    def __init__(self, path):
        lines = path.read_text(encoding="utf-8").splitlines()
        self.path = path
        self.given = "\n".join(line for line in lines if not line.startswith(_MARK)).strip()
        self.expected = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]

    def run(self):
        disabled = frozenset(" ".join(re.findall(r"(?m)^// disable: (.*)", self.given)).split())
        name = self.path.parent.name
        assert name in BY_NAME, f"the folder {name!r} is not named for a pass{nearest(name, BY_NAME)}"
        context = Context(read_kernel(self.given, self.path), disabled)
        run_passes(context, [BY_NAME[name]], verify=True)
        return context

    def outcome(self):
        context = self.run()
        remarks = [f"{'+' if each.applied else '!'} {each.code}: {each.message}" for each in context.remarks]
        header, ops = _parts(context.kernel)
        return [*remarks, *header, *([UNCHANGED] if ops == _parts(ir.parse(self.given))[1] else ops)]


def _parts(kernel):
    lines = [line for line in ir.to_text(kernel, locations=False).splitlines()[1:] if not line.startswith("progress")]
    start = next(at for at, line in enumerate(lines) if line.startswith("kernel "))
    return lines[:start], lines[start:]


if __name__ == "__main__":
    for case in map(Case, FILES):
        expected = "".join(f"{_MARK}{line}\n" for line in case.outcome())
        case.path.write_text(f"{case.given}\n\n{expected}", encoding="utf-8")
