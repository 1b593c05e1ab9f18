"""The table of passes: their names, their order, and what they say."""

import sys

import pytest
from support.explained import CASES, explained

from minitri.ir.former_names import FORMER_NAMES
from minitri.passes import PASSES, SWITCHES
from minitri.passes.table import check_order, check_switches


@pytest.mark.parametrize("each", PASSES, ids=lambda each: each.name)
def test_a_pass_has_one_name_and_a_title(each):
    assert sys.modules[each.run.__module__].__name__.rpartition(".")[2] == each.name.replace("-", "_")
    assert each.title[0].isupper() and len(each.title.split()) <= 5, (
        "the docstring begins with a short title and a colon"
    )


def test_an_order_that_breaks_a_constraint_is_refused():
    table = sorted(PASSES, key=lambda each: each.name == "rotate")
    with pytest.raises(AssertionError, match="`rotate` must come before `sink-waits`: it takes each wgmma"):
        check_order(table)


@pytest.mark.parametrize(
    ("wrong", "meant"), [("pipline", "pipeline"), *((old, new) for old, new in FORMER_NAMES.items() if new in SWITCHES)]
)
def test_the_error_for_an_unknown_switch_suggests_the_nearest(wrong, meant):
    with pytest.raises(ValueError, match=f"did you mean {meant!r}"):
        check_switches([wrong])


@pytest.mark.parametrize(("name", "arch"), CASES)
def test_a_remark_has_a_code_and_a_refusal_a_reason(name, arch):
    for remark in explained(name, arch).remarks:
        assert remark.code and (remark.applied or remark.reason in remark.message != remark.reason), remark
