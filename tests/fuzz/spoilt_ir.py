"""Spoils IR at every stage, to check the verifier's promise: what it accepts, the remaining passes can compile.

`python -m tests.fuzz.spoilt_ir [FIRST [COUNT]]` is the long run.
"""

import collections
import functools
import random
import sys
import traceback

import attrs

from minitri import ir
from minitri.driver import ptxas
from minitri.errors import CompilationError, IRError, OutOfResources
from minitri.ir.ops import DEFINITIONS
from minitri.ir.types import DTYPES
from minitri.passes import Context, run_passes
from minitri.passes.table import is_landmark, passes_left
from minitri.ptxgen import emit
from minitri.runtime.compiler import assemble
from tests.passes.cases import FILES, Case

_LITERALS = 0, 1, 2, 3, 4, 8, 16, 128, 1000, -1, True, False, 0.5, "q", (), (0,), (1, 0), (4, 4), None


@functools.cache
def _stages(path):
    """A case's kernel as each pass from its own on leaves it."""
    context = Case(path).run()
    kernel = context.kernel
    if is_landmark(path.parent.name) and kernel.stage > ir.Stage.TILE:
        kernel.after = path.parent.name
    stages = [kernel.clone()]

    def keep(each):
        if is_landmark(each.name):
            kernel.after = each.name
            stages.append(kernel.clone())

    run_passes(context, passes_left(kernel), keep)
    return list({ir.to_text(attrs.evolve(each, after=None)): each for each in stages}.values())


class _Spoiler(random.Random):
    """Each method spoils one op in one way."""

    def spoil(self, kernel):
        self.kernel = kernel
        self.ops = kernel.body.walk()
        self.regions = [kernel.body, *(region for op in self.ops for region in op.regions)]
        self.values = [x for op in self.ops for x in op.results] + [x for each in self.regions for x in each.arguments]
        if not self.ops or not self.values:
            return
        name = self.choice(sorted({op.name for op in self.ops}))  # so that the rare ops get their turn
        op = self.choice([op for op in self.ops if op.name == name])
        ways = [self.operand, self.operand, self.attribute, self.attribute, self.attribute, self.move, self.move]
        self.choice([*ways, self.rename, self.retype, self.remove, self.repeat, self.header])(op)

    def _region(self, op):
        return next(region for region in self.regions if op in region.ops)

    def operand(self, op):
        if op.operands:
            at = self.randrange(len(op.operands))
            alike = [value for value in self.values if value.type == op.operands[at].type]
            op.operands[at] = self.choice(alike if alike and self.random() < 0.8 else self.values)

    def attribute(self, op):
        definition = DEFINITIONS[op.name]
        kinds = {**definition.required, **definition.optional}
        if not kinds:
            return
        if not self.ops or not self.values:
            return
        name = self.choice(sorted(kinds))
        known = [other.attrs[name] for other in self.ops if name in other.attrs]
        words = kinds[name].description.split("'")[1::2]
        fitting = [each for each in (*_LITERALS, *known, *words) if kinds[name].admits(each)]
        if name in ("ptx", "text", "constraints"):  # these are PTX, which only ptxas can judge
            return
        if name in op.attrs and self.random() < 0.25:
            del op.attrs[name]
        else:
            op.attrs[name] = self.choice(fitting if fitting and self.random() < 0.9 else _LITERALS)

    def move(self, op):
        self.remove(op)
        ops = self.choice(self.regions).ops
        ops.insert(self.randrange(max(len(ops), 1)), op)

    def rename(self, op):
        count = len(DEFINITIONS[op.name].operands)
        op.name = self.choice([name for name, each in DEFINITIONS.items() if len(each.operands) == count])

    def retype(self, op):
        """Every value of one type changes, so that most ops still agree."""
        old = self.choice(op.results + op.operands or self.values).type
        new = self.choice(self.values).type
        if self.random() < 0.5:
            element = self.choice(list(DTYPES.values()))
            for value in self.values:
                if value.type.element == old.element:
                    value.type = attrs.evolve(value.type, element=element)
        for value in self.values:
            if value.type == old:
                value.type = new

    def remove(self, op):
        self._region(op).ops.remove(op)

    def repeat(self, op):
        ops = self._region(op).ops
        ops.insert(ops.index(op), op.clone({}))

    def header(self, op):
        record = self.choice(["options", "schedule", "launch"])
        present = getattr(self.kernel, record)
        field = self.choice(attrs.fields(type(present)))
        # Only ptxas knows how few registers are too few.
        literals = (64, 128) if field.name == "maxnreg" else (*_LITERALS, "sm_80", "sm_100")
        if fitting := [each for each in literals if field.metadata["kind"].admits(each)]:
            setattr(self.kernel, record, attrs.evolve(present, **{field.name: self.choice(fitting)}))


def spoilt(seed):
    spoiler = _Spoiler(seed)
    kernel = spoiler.choice(_stages(spoiler.choice(FILES))).clone()
    for _ in range(spoiler.choice([1, 1, 2])):
        spoiler.spoil(kernel)
    return ir.to_text(kernel)


def verdict(text, assembles=False):
    """Says "refused", "compiled", or "declined" for a clear error about a limit. Any other end is an exception."""
    try:
        kernel = ir.parse(text)
        left = passes_left(kernel)
    except IRError:
        return "refused"
    try:
        run_passes(Context(kernel), left, verify=True)
        ptx = emit(kernel)
    except (CompilationError, OutOfResources):
        return "declined"
    if assembles and ptxas.find():
        assemble(ptx, kernel.target.name, ())
    return "compiled"


def main(first=0, count=5000):
    verdicts = collections.Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            verdicts[verdict(spoilt(seed), assembles=seed % 5 == 0)] += 1
        except Exception as error:
            verdicts["failed"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(seed, f"{place.name}:{place.lineno}", " ".join(f"{type(error).__name__}: {error}".split())[:200])
    print(dict(verdicts))
    return bool(verdicts["failed"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
