"""Dead ops sway no pass: with some before every op, all the way down, the remarks and the PTX are the same."""

import random
import re

import pytest
from fuzz.case import defined
from fuzz.generate import generate
from support.explained import CASES, LAUNCHES

from bench import kernels
from minitri import ir
from minitri.ir import Builder, Type
from minitri.ir.core import carry
from minitri.ir.ops import is_pure
from minitri.ir.types import I32
from minitri.passes import PASSES, Context, Pass, run_passes
from minitri.ptxgen import emit


def litter(context):
    """Adds constants, second uses of values, repeated loads, and a variable that nothing reads."""
    chance = random.Random(0).random

    def before(op, builder):
        dead = builder.constant(7, Type(I32))
        if (is_pure(op) or op.name in ("load", "shared_load")) and not op.regions and chance() < 0.5:
            if not op.attrs.get("volatile") and op.attrs.get("cache") != "cv":
                builder.clone(op, {})
        if op.name == "for":
            variable, _ = carry(op, dead)
            inside = Builder()
            op.body.yielded.append(inside.value("add", variable, dead))
            op.body.ops[-1:-1] = inside.ops
        if op.name == "yield" and any(each.name == "roles" for each in builder.ops):
            builder.ops.remove(dead.op)  # nothing may follow the roles

    ir.rewrite(context.kernel.body, before)


LITTERED = [each for own in PASSES for each in (Pass(litter, required=True), own)]


def outcome(request, table):
    context = Context(request.build(), frozenset(request.options.disabled) - {"dce"})
    run_passes(context, table)
    return context.remarks, context.kernel.schedule, context.kernel.launch, emit(context.kernel)


@pytest.mark.parametrize(("name", "arch"), CASES)
def test_the_benchmark(name, arch):
    request, _, _ = getattr(kernels, name).specialise(*LAUNCHES[name], arch=arch)
    assert outcome(request, LITTERED) == outcome(request, PASSES)


@pytest.mark.parametrize("seed", range(42))
def test_a_generated_kernel(seed):
    case, memories = generate(seed)
    inputs = case.inputs(memories)
    with defined(case.source) as kernel:
        request, _, _ = kernel.specialise(*(inputs.get(x, x) for x in case.arguments.values()), **case.options)
        assert outcome(request, LITTERED) == outcome(request, PASSES)


def test_a_dead_constant_before_a_wait_does_not_stop_the_rotation():
    explanation = kernels.attention.explain(*LAUNCHES["attention"], arch="sm_90a")
    text = ir.to_text(explanation.trace.before("rotate"))
    numbers = iter(range(100))
    text = re.sub(r"(?m)^(?=.*= wgmma_wait)", lambda _: f"%dead.{next(numbers)} = constant {{value=0}} : i32\n", text)
    context = Context(ir.parse(text), frozenset({"dce"}))
    run_passes(context, [each for each in PASSES if each.name == "rotate"], verify=True)
    assert context.remarks and context.remarks == list(explanation["rotate"].remarks)
    assert any(remark.applied for remark in context.remarks)
