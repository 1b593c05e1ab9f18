"""The elements of an output that nothing wrote are named, once nothing more can write them."""

import numpy as np
import pytest
from support.findings import passed, ramp, where

import minitri
import minitri.language as tl
from minitri.check import checking

pytestmark = pytest.mark.simulator


@minitri.jit
def fill(out_ptr, wanted_ptr, stride):
    at = tl.arange(0, 4)[:, None] * stride + tl.arange(0, 6)
    wanted = tl.load(wanted_ptr + tl.arange(0, 24).reshape(4, 6))
    tl.store(out_ptr + at, 1.0, mask=wanted != 0)  # store


def all_but(index):
    wanted = np.ones((4, 6), np.int32)
    wanted[index] = 0
    return wanted


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[:, 4:], "8 of the 24 elements of `out_ptr`, which has shape [4, 6]: `out_ptr[:, 4:6]`"),
        (np.s_[2, 1::2], "`out_ptr[2, 1:6:2]`"),
        (np.s_[[0, 1], [2, 3]], "[0, 2], [1, 3], within `out_ptr[0:2, 2:4]`"),
        (np.s_[:], "the whole array"),
    ],
)
def test_the_elements_are_named(index, words):
    (warning,) = passed(lambda: fill[(1,)](np.empty((4, 6), np.float32), all_but(index), 6))
    assert (warning.kind, where(warning.step)[0]) == ("output", "store") and warning.reason.endswith(words)


def test_a_later_launch_or_the_host_may_finish_it():
    def launch():
        out = np.empty((4, 6), np.float32)
        fill[(1,)](out, all_but(np.s_[2:]), 6)
        fill[(1,)](out, all_but(np.s_[3]), 6)
        out[3] = 0

    assert not passed(launch)


def test_only_a_views_own_elements_count():
    assert not passed(lambda: fill[(1,)](np.empty((4, 8), np.float32)[:, :6], ramp(24, dtype=np.int32), 8))


def test_it_is_a_fault_only_on_request():
    with checking(strict=True) as checker:
        fill[(1,)](minitri.empty((4, 6)), all_but(0), 6)
    assert [finding.kind for finding in checker.findings] == ["output"]
    assert not passed(lambda: fill[(1,)](minitri.empty((4, 6)), all_but(0), 6), ignore=["output"])


def test_a_device_arrays_own_copies_are_like_the_hosts():
    with checking(strict=True) as checker:
        out = minitri.empty((4, 6))
        out[:, ::2].copy_(minitri.empty((4, 6))[:, 1::2])
        out = minitri.empty((4, 6))
        out[:, ::2] = 0
        fill[(1,)](out, all_but(np.s_[:, :3]), 6)
    assert checker.launches == 1 and [x.reason.rpartition(": ")[2] for x in checker.findings] == ["`out_ptr[:, 1]`"]
