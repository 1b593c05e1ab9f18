"""A user's pass: where it runs, and that no cache hides a change to it."""

import functools

import numpy as np
import pytest
from support.arrays import normal, unwritten
from support.kernels import afresh, load_module, scale, write_module

import minitri
from minitri.analysis.aliasing import may_alias
from minitri.errors import IRError
from minitri.runtime import parallel
from minitri.runtime.lowering import Lowered


def swap(context, name="add"):
    for op in context.kernel.body.find("mul"):
        if op.result.type.element.is_float:
            op.name = name


def result(kernel):
    x, out = minitri.to_device(np.full(128, 5, np.float32)), minitri.zeros(128, np.float32)
    kernel[(1,)](x, out, 128, 3.0)
    return out.numpy()[0]


def test_even_warm_launches_see_a_pass_come_and_go():
    kernel = afresh(scale)
    assert result(kernel) == result(kernel) == 15
    with minitri.insert_pass(swap):
        assert result(kernel) == result(kernel) == 8
    assert result(kernel) == 15


def test_the_values_that_a_pass_holds_are_in_the_key():
    def closing_over(name):
        return lambda context: swap(context, name)

    for make in (closing_over, lambda name: functools.partial(swap, name=name)):
        for name, expected in (("sub", 2), ("max", 5)):
            with minitri.insert_pass(make(name), name="mine"):
                assert result(scale) == expected


def test_a_helper_is_in_the_key_and_the_same_text_is_cached(tmp_path, fresh_cache):
    text = """
        def helper(op):
            op.name = "NAME"

        def mine(context):
            for op in context.kernel.body.find("mul"):
                if op.result.type.element.is_float:
                    helper(op)
    """
    for name, expected, entries in (("add", 8, 1), ("sub", 2, 2), ("add", 8, 2)):
        with minitri.insert_pass(load_module(write_module(tmp_path, text.replace("NAME", name), "own")).mine):
            assert result(afresh(scale)) == expected
        assert len(list(fresh_cache.rglob("*.kernel"))) == entries


def test_passes_go_where_they_are_put():
    with (
        minitri.insert_pass(swap, after="layouts", name="first"),
        minitri.insert_pass(swap, after="layouts", name="second"),
        minitri.insert_pass(swap, name="early"),
    ):
        names = [step.name for step in scale.explain(normal(128), unwritten(128), 128, 3.0).passes]
    assert names[1] == "early" and names[names.index("layouts") :][:3] == ["layouts", "first", "second"]


def test_the_autotuners_workers_do_not_lose_it():
    with minitri.insert_pass(swap):
        request = scale.specialise(normal(128), unwritten(128), 128, 3.0)[0]
    assert "add.f32" in Lowered.from_bytes(parallel.lower_elsewhere(request)).program.ptx


def test_a_pass_that_breaks_the_ir_is_named():
    with minitri.settings.override(verify=0), minitri.insert_pass(functools.partial(swap, name="abs")):
        with pytest.raises(IRError, match="the pass `swap` left the IR malformed"):
            result(scale)


def test_mistakes():
    with pytest.raises(ValueError, match="no pass 'lunch' to go after"):
        minitri.insert_pass(swap, after="lunch")
    with pytest.raises(ValueError, match="already a pass named 'cse'"):
        minitri.insert_pass(swap, name="cse")
    with pytest.raises(TypeError, match="a function of a context"):
        minitri.insert_pass("cse")


def test_a_pass_can_be_switched_off_and_so_can_have_a_guard():
    def for_short_arrays(context):
        length = context.kernel.parameters[2]
        context.require(context.running, context.analyses.ranges.expression(length), 0, 100)
        swap(context)

    x, out = np.full(128, 2, np.float32), np.zeros(128, np.float32)
    with minitri.insert_pass(for_short_arrays, after="cse"):
        for length, options, expected in ((96, {}, 5), (128, {}, 6), (96, {"disable": "for_short_arrays"}, 6)):
            scale[(1,)](x, out, length, 3.0, **options)
            assert out[0] == expected


def test_any_two_arguments_may_alias_until_the_launcher_has_been_asked_to_check():
    answers = []

    def ask(context):
        load, store = context.analyses.find("load", "store")
        answers.append(may_alias(context.analyses.aliasing.accessed(load), context.analyses.aliasing.accessed(store)))

    with minitri.insert_pass(ask, after="cse"), minitri.insert_pass(ask, after="interface", name="again"):
        scale.explain(np.zeros(128, np.float32), np.zeros(128, np.float32), 128, 3.0)
    assert answers[-2:] == [True, False]
