"""The soak, at a size that the simulator can run. `python -m tests.fuzz --soak` is the real one."""

import itertools

import attrs
import numpy as np
import pytest

from minitri.driver import backend

from . import arena
from .campaign import as_soak, runnable_targets
from .case import Array, Case, Descriptor, Sharing, View
from .generate import KINDS, generate, seeds_of
from .replicas import replicate
from .soak import Effort, Soak

_LINE = "at = tl.program_id(0) * 64 + tl.arange(0, 64)"
_COPY = Case(
    (_LINE, "tl.store(out + at, tl.load(source + at))"),
    {"source": Array("int16", 1, 99), "out": Array("int16", skew=3)},
    (2,),
    {"num_warps": 1},
)


def first_seed(name):
    return next(seeds_of({name}, 1000))


@pytest.mark.parametrize("name", [kind.name for kind in KINDS])
def test_each_kind_passes_a_soak(name):
    case, run = as_soak(first_seed(name))
    print(case)
    run()


@pytest.mark.parametrize("name", ["operands", "scans", "barriers", "aliases"])
def test_the_soak_runs_through_the_cuda_driver_with_three_copies(mock_gpu, name):
    _, run = as_soak(first_seed(name), launches=3, warps=4)
    run()
    assert len(mock_gpu.calls("cuMemcpyHtoDAsync")) == 1
    assert len(mock_gpu.calls("cuMemcpyDtoHAsync")) == 2


def soak_of(case):
    return Soak(case, case.reference(), Effort(launches=3, warps=8))


def spoilt(soak, line):
    soak.case = attrs.evolve(soak.case, lines=(*soak.case.lines, line))
    return soak


def test_a_soak_has_the_warps_that_are_asked_for():
    soak = soak_of(_COPY)
    assert np.prod(soak.case.grid) == 8 * backend.current_device().properties.multiprocessors
    soak.run()


def test_a_grid_barrier_gets_exactly_the_programs_that_can_be_resident():
    for seed in itertools.islice(seeds_of({"barriers"}), 6):
        case, _ = as_soak(seed)
        assert np.prod(case.grid) == case.resident * backend.current_device().properties.multiprocessors


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("tl.store(out + at, 0, at == 70)", r"`out` is wrong in 1 places: at \[70\] it holds \[0\]"),
        ("tl.store(out + at, 0, (at == 70) & (replica == 1))", r"`out` is wrong in 1 places: at \[70\]"),
        ("tl.store(out + at, -5, (at == 70) & (replica == 6))", r"`out`\[70\] is -5, not \d+, in replica 6 of"),
        ("tl.store(out + 128 + at, 77, (at == 3) & (replica == 2))", r"`out`\[131\] is 77"),
        ("tl.store(source + 128 + at, 0, (at == 3) & (replica == 0))", "`source` is only read, but has changed"),
    ],
)
def test_one_wrong_element_in_one_replica_is_found(line, complaint):
    with pytest.raises(AssertionError, match=complaint):
        spoilt(soak_of(_COPY), line).run()


def test_a_launch_that_differs_from_the_first_is_found(monkeypatch):
    soak = soak_of(_COPY)
    launches = itertools.count()
    compare = arena.compare

    class Spoiling:
        def __getitem__(self, grid):
            if next(launches) == 2:  # as if the kernel had done nothing
                arena.spread[grid](soak.parts["words"], soak.parts["table"], soak.parts["initial"])
            return compare[grid]

    monkeypatch.setattr(arena, "compare", Spoiling())
    with pytest.raises(AssertionError, match=r"words differ in launch 2$"):
        soak.run()


def test_the_sign_of_a_zero_must_be_steady_but_need_not_be_numpys():
    case = Case((_LINE, "tl.store(out + at, 0.0)"), {"out": Array("float32")}, (1,), {"num_warps": 1})
    negative = "tl.full((64,), -(2**31), tl.int32).to(tl.float32, bitcast=True)"
    spoilt(soak_of(case), f"tl.store(out + at, {negative})").run()
    with pytest.raises(AssertionError, match=r"is -0.0, not 0.0, in replica 3"):
        spoilt(soak_of(case), f"tl.store(out + at, {negative}, replica == 3)").run()


def test_an_undetermined_array_is_reset_and_not_compared():
    lines = "tl.store(out, tl.atomic_add(clock, 1))", "tl.store(clock + 1, tl.program_id(2))"
    arguments = {"clock": Array("int32", sharing=Sharing.UNDETERMINED), "out": Array("int32")}
    spoilt(soak_of(Case(lines, arguments, (1,), {"num_warps": 1})), "tl.store(clock + 1, replica)").run()


def test_replicas_have_their_own_copies_through_views_and_descriptors():
    data = Array("int32", 0, 0)
    tiles = Array("int32", 0, 0)
    lines = "tl.store(view + tl.program_id(2), 7)", "out.store([tl.program_id(2), 0], tl.full((1, 4), 8, tl.int32))"
    case = Case(lines, {"view": View(data, 1), "out": Descriptor(tiles, 0, (2, 4), (4, 1), (1, 4))}, (1, 1, 2))
    memories = replicate(case, 3, {data: 4, tiles: 12}, {data, tiles}).reference()
    assert memories[data].values[:13].tolist() == [0, 7, 7, 0] * 3 + [0]
    assert memories[tiles].values[:37].tolist() == ([8] * 8 + [0] * 4) * 3 + [0]


@pytest.mark.parametrize("name", ["scans", "locks", "queues", "barriers"])
def test_the_programs_of_the_reference_wait_for_each_other_and_never_give_up(name):
    for seed in itertools.islice(seeds_of({name}), 4):
        case, memories = generate(seed, runnable_targets())
        assert not memories[case.arguments["gave_up0"]].values.any()
