"""Writes can be taken back."""

import numpy as np

from minitri.sim.journal import Journal


def test_only_the_pages_that_are_written_are_saved():
    journal = Journal()
    data = np.zeros(5 << 20, np.uint8)
    starts = np.array([(1 << 20) - 2, 4 << 20])
    with journal.recording() as pages:
        journal.keep_each(data, starts, 4)
        data[starts[:, None] + np.arange(4)] = 1
    assert len(pages) == 3
    journal.rewind(pages)
    assert not data.any()


def test_a_rewind_is_itself_undone_and_the_earlier_of_two_views_wins():
    journal = Journal()
    data = np.zeros(8, np.uint8)
    with journal.recording() as start:
        for view in (data[:6], data[2:]):
            journal.keep(view, 0, 6)
            view += 1
    with journal.undoing():
        journal.rewind(start)
        assert not data.any()
    assert data.tolist() == [1, 1, 2, 2, 2, 2, 1, 1]
