"""The duties that a kernel leaves to its launcher, on each device."""

import numpy as np
import pytest
from support.programs import mark

import minitri
from minitri.driver.launcher import make_launcher, three_axes

N = ("parameter", 2)


@pytest.fixture
def launch(each_device):
    def run(program, blocks, out, n, other=None, record=None):
        start = each_device.load(program, lambda gpu: None).start
        launcher = make_launcher(each_device, program, record or start)
        values = True, out.data_ptr(), n, other.data_ptr() if other else 0
        return launcher(three_axes(blocks), 0, values, (None, out, None, other))

    return run


def test_parameters_arrive_at_their_natural_alignment(launch):
    out = minitri.zeros(4, np.int32)
    assert launch(mark(), (3,), out, 7) is None
    assert out.numpy().tolist() == [37, 37, 37, 0]


def test_an_empty_grid_launches_nothing(launch):
    out = minitri.zeros(1, np.int32)
    for program in (mark(), mark(requires=(("guard", N, 0, 9),))):
        assert launch(program, (1, 0), out, -1) is None
    assert out.numpy().tolist() == [0]


def test_a_broken_requirement_names_its_pass_and_launches_nothing(launch):
    program = mark(requires=(("signs", N, 0, 99), ("wrap", ("mul", N, ("grid", 0)), 0, 10)))
    out = minitri.zeros(3, np.int32)
    assert launch(program, (2,), out, -1) == "signs"
    assert launch(program, (3,), out, 4) == "wrap"
    assert out.numpy().tolist() == [0, 0, 0]
    assert launch(program, (2,), out, 4) is None
    assert out.numpy().tolist() == [24, 24, 0]


def test_arguments_taken_to_be_disjoint_are_checked(launch):
    program, out = mark(disjoint=(("hoist", (1,), (3,)),)), minitri.zeros(1, np.int32)
    assert launch(program, (1,), out, 0, other=out) == "hoist"
    assert launch(program, (1,), out, 0, other=None) == "hoist", "an unknown extent may overlap anything"
    assert launch(program, (1,), out, 0, other=minitri.zeros(1, np.int32)) is None


@pytest.mark.parametrize("grid", [(1, 1, 1), (1000, 3, 2)])
def test_a_persistent_kernel_gets_few_blocks_and_the_grid(launch, each_device, grid):
    program = mark(", .param .u32 x, .param .u32 y, .param .u32 z", resident=2)
    seen, blocks = [], min(np.prod(grid), 2 * each_device.properties.multiprocessors)
    out = minitri.zeros(blocks, np.int32)
    launch(program, grid, out, 1, record=lambda *call: seen.append(call))
    assert [(call[0], call[2][4:]) for call in seen] == [((blocks, 1, 1), grid)]
    launch(program, grid, out, 1)
    assert out.numpy().tolist() == [10 * blocks + 1] * blocks


@pytest.mark.parametrize(("shape", "strides", "box"), [((N, 4), (("mul", N, 4),), (8, 2)), ((N,), (), (8,))])
def test_tensor_maps_follow_the_arguments(launch, each_device, shape, strides, box):
    if each_device.properties.capability < 90:
        pytest.skip("needs TMA")
    entry = {"base": 1, "element": 4, "shape": shape, "strides": strides, "box": box, "swizzle": 32}
    program = mark(", .param .align 64 .b8 map[128]", tensor_maps=(entry,))
    first, second, maps = minitri.zeros(256, np.int32), minitri.zeros(256, np.int32), []
    for out, n in ((first, 16), (first, 32), (second, 16)):
        launch(program, (1,), out, n, record=lambda grid, stream, values, _: maps.append(values[4]))
    assert len(set(maps)) == 3 and {len(each) for each in maps} == {128}
    assert program.parameter_block()[1] == [0, 8, 16, 24, 64]
    launch(program, (1,), first, 16)
    assert first.numpy()[0] == 26


def test_no_tensor_map_starts_at_a_null_pointer(each_device):
    entry = {"base": 1, "element": 4, "shape": (8,), "strides": (), "box": (8,), "swizzle": 0}
    started = []
    launcher = make_launcher(each_device, mark(", .param .align 64 .b8 map[128]", tensor_maps=(entry,)), started.append)
    assert launcher((1, 1, 1), 0, (256, 0, 1, 0), [None] * 4) == "tma" and not started


@pytest.mark.parametrize(
    ("grid", "error", "words"),
    [
        ((-1,), ValueError, "axis 0 of the grid is -1"),
        ((1, 65536), ValueError, "axis 1 of the grid is 65536"),
        ((2**31,), ValueError, "axis 0"),
        ((1, 1, 2.5), TypeError, "axis 2 of the grid must be an integer"),
        ((), TypeError, "one to three"),
        ((1, 1, 1, 2), TypeError, "one to three"),
        (4, TypeError, "a tuple"),
    ],
)
def test_a_bad_grid_is_refused(grid, error, words):
    with pytest.raises(error, match=words):
        three_axes(grid)


def test_a_grid_may_have_further_axes_of_one():
    assert three_axes((4, 2, 3, 1, 1)) == (4, 2, 3)


def test_a_grid_may_be_any_sequence_of_integers():
    assert three_axes([np.int64(2), 3]) == (2, 3, 1)
