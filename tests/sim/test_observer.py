"""What an observer is told."""

import collections

import pytest

from minitri.sim import Kernel, Memory, Observer

TWO_BARRIERS = """
.version 8.4
.target sm_90a
.address_size 64
.visible .entry meet() { bar.sync 0; bar.sync 1, 128; ret; }
"""


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_each_thread_is_seen_once_at_each_barrier(seed):
    visits = collections.Counter()

    class Counting(Observer):
        def barrier(self, threads):
            visits.update(threads.tolist())

    Kernel(TWO_BARRIERS).launch(Memory(), (3, 1, 1), 128, observer=Counting(), seed=seed)
    assert visits == dict.fromkeys(range(384), 2)
