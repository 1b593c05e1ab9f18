"""Layouts, swizzles and transfers, against tables of where each element is."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from minitri.ir.layout import Layout, axis_mask, bits_of, blocked, span, swizzle_width, swizzled
from minitri.ir.transfers import conversion_buffer_layout, plan

thorough = settings(max_examples=100, deadline=None, derandomize=True, database=None)
randoms = st.randoms(use_true_random=True)
shapes = st.lists(st.sampled_from([1, 2, 4, 8, 16]), min_size=1, max_size=3).map(tuple)
sizes = st.sampled_from([1, 2, 4, 8])


def any_layout(random, size):
    bits = bits_of(size - 1) + [0] * max(7 - size.bit_length() + 1, random.choice((0, 0, 2)))
    random.shuffle(bits)
    return Layout(bits[7:], tuple(bits[:5]), tuple(bits[5:7]))


def table(layout):
    """The index of the element in each thread's each register."""
    return np.bitwise_xor.outer(span(layout.threads), layout.held)


def by_thread(elements):
    return [set(row) for row in elements]


@thorough
@given(shapes, randoms)
def test_permuting_moves_no_element_to_another_thread(shape, random):
    names, order = np.arange(np.prod(shape)).reshape(shape), random.sample(range(len(shape)), len(shape))
    layout = any_layout(random, names.size)
    assert by_thread(names.transpose(order).ravel()[table(layout.permuted(shape, order))]) == by_thread(table(layout))


@thorough
@given(shapes, randoms)
def test_a_thread_holds_the_sums_that_it_held_terms_of(shape, random):
    axis, layout = random.randrange(len(shape)), any_layout(random, int(np.prod(shape)))
    kept = (*shape[:axis], 1, *shape[axis + 1 :])
    sums = np.broadcast_to(np.arange(np.prod(kept)).reshape(kept), shape).ravel()
    reduced = layout.without(axis_mask(shape, axis))
    assert by_thread(table(reduced)) == by_thread(sums[table(layout)])
    assert reduced.with_registers(axis_mask(shape, axis)).without(axis_mask(shape, axis)) == reduced


@thorough
@given(shapes, randoms)
def test_the_first_copies_hold_each_element_once(shape, random):
    axis, size = random.randrange(len(shape)), int(np.prod(shape))
    vector = min(shape[axis], random.choice((1, 4, 8)))
    for layout in any_layout(random, size), blocked(shape, axis, vector, 4):
        assert sorted(table(layout)[np.arange(128) & layout.copies == 0].ravel()) == list(range(size))
    assert layout.run(shape, axis) >= vector


@thorough
@given(st.sampled_from([8, 16, 64]), st.sampled_from([32, 64, 128, 512]), sizes, st.sampled_from([0, 1]))
def test_the_swizzle_is_the_hardware_s(rows, row_bytes, size, axis):
    shape = (rows, row_bytes // size)[:: 1 if axis else -1]
    width, indices = swizzle_width(shape, axis, size), np.indices(shape)
    panel, byte = divmod(indices[axis] * size, width)
    plain = (panel * rows + indices[1 - axis]) * width + byte
    expected = plain ^ (plain // 128 % (width // 16)) * 16
    assert span(swizzled(shape, axis, size).offsets) == tuple(expected.ravel())


@thorough
@given(st.sampled_from([2, 64, 512, 4096]), sizes, st.booleans(), randoms)
def test_a_derived_arrangement_and_its_transfers(elements, size, stmatrix, random):
    layouts = any_layout(random, elements), any_layout(random, elements)
    arrangement = conversion_buffer_layout(*layouts, size, stmatrix)
    offsets = np.array(span(arrangement.offsets))
    assert sorted(offsets) == list(range(0, elements * size, size))
    for layout in layouts:
        way = plan(layout, arrangement, size, False)
        assert sorted((*way.together, *way.apart)) == list(layout.registers)
        firsts = np.bitwise_xor.outer(span(way.addressed), span(way.apart))
        assert not (offsets[firsts] % way.width).any()
        for position, index in enumerate(span(way.together)):
            np.testing.assert_array_equal(offsets[firsts | index], offsets[firsts] + position * size)
        phase = offsets[firsts[: min(32, 128 // way.width), 0]]
        words = np.unique((phase[:, None] + np.arange(way.width)) // 4)
        assert way.conflicts(arrangement) == np.bincount(words % 32).max()
