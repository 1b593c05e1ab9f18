"""Any pass can be replaced by a user's, and a bad replacement is named."""

import contextlib
import functools

import attrs
import numpy as np
import pytest
from support.kernels import afresh, scale

import minitri
from examples.matmul import main as check_matmul
from examples.matmul import matmul
from minitri.errors import IRError
from minitri.explain import render_page
from minitri.ir.storage import alignment, footprint
from minitri.passes import PASSES, run_builtin
from minitri.sim import SimulationError

pytestmark = pytest.mark.simulator
NAMES = list(dict.fromkeys(each.name for each in PASSES))


def nothing(context):
    """Nothing: leave the kernel as it is."""


def compiled(**options):
    half = np.zeros((256, 256), np.float16)
    return matmul.warmup(half, half, half, 256, 256, 256, BM=128, BN=128, BK=64, grid=(2, 2), **options)


def scaled(kernel=scale, **options):
    out = np.zeros(128, np.float32)
    kernel[(1,)](np.full(128, 5, np.float32), out, 128, 3.0, **options)
    return out[0]


def add_instead(context):
    for op in context.kernel.body.find("mul"):
        if op.result.type.element.is_float:
            op.name = "add"


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_every_pass_can_be_replaced_by_one_that_calls_it(arch):
    called = []

    def through(name, context):
        called.append(name)
        run_builtin(name, context)

    expected = compiled(arch=arch).program.ptx
    with contextlib.ExitStack() as stack:
        for name in NAMES:
            stack.enter_context(minitri.replace_pass(name, functools.partial(through, name)))
        assert compiled(arch=arch).program.ptx == expected
    assert set(called) == set(NAMES)


@pytest.mark.parametrize("name", [each.name for each in PASSES if each.plan and not each.required])
def test_later_passes_do_without_the_planner_of_one_that_is_replaced(name, capsys):
    with minitri.replace_pass(name, nothing), minitri.settings.override(assemble=0):
        check_matmul(128, 128, 192)
    assert "matches" in capsys.readouterr().out


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_an_allocator_of_ones_own(arch, capsys):
    def from_a_kilobyte_on(context):
        end = 1024
        for op in context.kernel.body.find("allocate", "ring"):
            op.attrs["offset"] = minitri.cdiv(end, alignment(op)) * alignment(op)
            end = op.attrs["offset"] + footprint(op)
        context.kernel.plan_launch(shared=end)

    usual = compiled(arch=arch).metadata.shared
    with minitri.replace_pass("allocate", from_a_kilobyte_on), minitri.settings.override(arch=arch, assemble=0):
        assert compiled().metadata.shared > usual
        check_matmul(128, 128, 192)
    assert "matches" in capsys.readouterr().out


def test_the_latest_replacement_counts_and_warm_launches_see_it():
    kernel = afresh(scale)
    assert scaled(kernel) == scaled(kernel) == 15
    with minitri.replace_pass("cse", add_instead):
        assert scaled(kernel) == scaled(kernel) == 8
        assert scaled(kernel, disable="cse") == 15
        with minitri.replace_pass("cse", nothing):
            assert scaled(kernel) == 15
        assert scaled(kernel) == 8
    assert scaled(kernel) == 15


def test_a_replacement_of_dce_also_does_the_sweeps_between_passes():
    def leave_dead_code(context):
        body = context.kernel.body
        builder = minitri.ir.Builder()
        builder.constant(12345, minitri.ir.Type(minitri.ir.types.I32))
        body.ops[:0] = builder.ops

    with minitri.insert_pass(leave_dead_code, after="cse"):
        assert "12345" not in compiled().asm["ttir"]
        with minitri.replace_pass("dce", nothing), minitri.replace_pass("simplify", nothing):
            assert "12345" in compiled().asm["ttir"]


def test_it_has_its_place_and_its_own_words_in_an_explanation():
    x = np.zeros(128, np.float32)
    with minitri.replace_pass("coalesce", nothing), minitri.insert_pass(add_instead, after="coalesce"):
        explanation = scale.explain(x, x.copy(), 128, 3.0)
    names = [step.name for step in explanation.passes]
    assert names[names.index("coalesce") + 1] == "add_instead"
    assert explanation["coalesce"].title == "Nothing"
    assert "because your own `coalesce` left it so" in str(explanation.findings[0])


@pytest.mark.parametrize("is_silent", [True, False])
def test_the_page_does_not_count_on_the_remarks_of_a_replacement(is_silent):
    def in_other_words(name, context):
        before = len(context.remarks)
        run_builtin(name, context)
        said = context.remarks[before:]
        context.remarks[before:] = [] if is_silent else [attrs.evolve(each, facts={}) for each in said]

    half = np.zeros((128, 128), np.float16)
    with contextlib.ExitStack() as stack:
        for name in NAMES:
            stack.enter_context(minitri.replace_pass(name, functools.partial(in_other_words, name)))
        explanation = matmul.explain(half, half, half.copy(), 128, 128, 128, BM=64, BN=64, BK=32, arch="sm_80")
    assert explanation.error is None
    assert "bytes of shared memory" in render_page([explanation])
    assert not any("not pipelined" in finding.message for finding in explanation.findings)


@pytest.mark.parametrize(("name", "fault"), [("allocate", "needs the attribute `offset`"), ("dots", "`dot`")])
def test_a_required_pass_that_leaves_its_work_undone_is_named(name, fault):
    with minitri.settings.override(verify=0), minitri.replace_pass(name, nothing):
        with pytest.raises(IRError, match=f"(?s)the pass `{name}` left the IR malformed.*{fault}.*matmul.py"):
            compiled()


def test_a_required_pass_cannot_assume_what_the_launch_may_break():
    def for_short_arrays(context):
        context.require(context.running, context.analyses.ranges.expression(context.kernel.parameters[2]), 0, 100)

    with minitri.replace_pass("barriers", for_short_arrays), pytest.raises(IRError, match="cannot have a guard"):
        scaled()


def test_missing_barriers_are_for_the_simulator_to_find():
    with minitri.settings.override(arch="sm_80", assemble=0), minitri.replace_pass("barriers", nothing):
        with pytest.raises(SimulationError, match="race|async"):
            check_matmul(128, 128, 192)


def test_mistakes():
    with pytest.raises(ValueError, match="no pass 'alocate'; did you mean 'allocate'"):
        minitri.replace_pass("alocate", nothing)
    with pytest.raises(ValueError, match="disable='swizzle'"):
        minitri.replace_pass("swizzle", nothing)
    with pytest.raises(TypeError, match="the first argument is the name"):
        minitri.replace_pass(nothing, "cse")
    with pytest.raises(TypeError, match="a function of a context"):
        minitri.replace_pass("cse", None)
    with minitri.replace_pass("barriers", nothing), pytest.raises(ValueError, match="it is a required pass"):
        scaled(disable="barriers")
