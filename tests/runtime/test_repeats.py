"""`kernel.run` skips the check of its arrays only for a launch that is sure to reach the bytes of one that passed."""

import numpy as np
import pytest
from support import tensors
from support.kernels import afresh

import minitri
import minitri.language as tl
from minitri import ir
from minitri.analysis.oblivious import is_oblivious
from minitri.driver import backend
from minitri.runtime import repeats
from minitri.runtime.kernel import CompiledKernel

N = 1024


class Tensor(tensors.Tensor):
    """It is its own storage, and counts who asks for that."""

    asked = 0

    def untyped_storage(self):
        self.asked += 1
        return self

    def nbytes(self):
        return self.array.nbytes


@pytest.fixture
def gpu(request):
    if backend.uses_simulator():
        request.getfixturevalue("mock_gpu")


@pytest.fixture
def given_up(monkeypatch):
    """The assumptions that launches have broken."""
    switches = []
    without = CompiledKernel.without
    monkeypatch.setattr(CompiledKernel, "without", lambda self, name: switches.append(name) or without(self, name))
    return switches


def run(kernel, *arguments, programs=1):
    kernel.run(programs, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, *arguments)


@minitri.jit
def chain(x_ptr, out_ptr, start_ptr, steps, addend, IS_LOADED: tl.constexpr):
    """Where `out` is a row after `x`, each step loads what the one before stored."""
    at = tl.arange(0, 1024) + (tl.load(start_ptr) if IS_LOADED else 0)
    for step in range(steps):
        tl.store(out_ptr + step * 1024 + at, tl.load(x_ptr + step * 1024 + at) + addend)


def compiled_chain(is_loaded):
    return afresh(chain).warmup(
        np.float32, np.float32, np.int32, 3, 0.5, is_loaded, grid=(1,), disable="long-loops,few-programs"
    )


def test_a_repeated_launch_does_not_ask_where_its_arrays_lie(gpu):
    kernel = compiled_chain(False)
    x, out, start = Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(1, np.int32))
    for _ in range(2):
        run(kernel, x, out, start, 3, 0.5)
    before = out.asked
    run(kernel, x, out, start, 3, 2.0)
    assert out.asked == before
    assert out.array.numpy().tolist() == [2] * 3 * N + [0] * N
    run(kernel, x, out, start, 4, 2.0)
    run(kernel, x, out, start, 3, 2.0, programs=2)
    assert out.asked == before + 2


@pytest.mark.parametrize("what_changes", ["an integer", "a loaded offset"])
def test_the_same_addresses_may_come_to_overlap(gpu, given_up, what_changes):
    """Two arrays are freed, and two that overlap take their places."""
    is_loaded = what_changes == "a loaded offset"
    kernel = compiled_chain(is_loaded)
    memory = minitri.zeros(12 * N)
    start = Tensor(minitri.zeros(1, np.int32))
    for _ in range(3):
        given_up.clear()  # The first launch goes the slow way, where only torch's own tensors have a storage.
        run(kernel, Tensor(memory[: 2 * N]), Tensor(memory[2 * N : 4 * N]), start, 2, 1.0)
    assert not given_up
    steps = 2 if is_loaded else 9
    expected = memory.numpy().copy()
    for step in range(steps):
        expected[(step + 2) * N : (step + 3) * N] = expected[step * N : (step + 1) * N] + 1
    for launches in 1, 2:
        run(kernel, Tensor(memory), Tensor(memory[2 * N :]), start, steps, 1.0)
        assert given_up == ["noalias:0+1"] * launches
        assert (memory.numpy() == expected).all()


def test_an_integer_of_another_class_is_not_remembered(gpu, given_up):
    """It might change in place. So it goes the slow way, where these tensors have no known extents."""
    kernel = compiled_chain(False)
    x, out, start = Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(1, np.int32))
    for _ in range(3):
        run(kernel, x, out, start, 3, 0.5)
    given_up.clear()
    run(kernel, x, out, start, np.int32(3), 1.0)
    assert given_up == ["noalias:0+1"]
    assert out.array.numpy().tolist() == [1] * 3 * N + [0] * N


def test_launches_that_go_the_slow_way_read_the_ir_only_once(gpu, monkeypatch):
    kernel = compiled_chain(False)
    x, out, start = Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(4 * N)), Tensor(minitri.zeros(1, np.int32))
    analysed = []
    monkeypatch.setattr(repeats, "is_oblivious", analysed.append)
    for _ in range(3):
        run(kernel, x, out, start, np.int32(3), 0.5)
    assert len(analysed) == 1


@minitri.jit
def _fetch(pointer, index):
    return tl.load(pointer + index)


@minitri.jit
def reach(x_ptr, out_ptr, n, scale, BY: tl.constexpr):
    at = tl.arange(0, 64)
    first = tl.load(x_ptr)
    if BY == "values":
        total = tl.zeros((64,), tl.int32)
        for step in range(n):
            total += tl.load(x_ptr + step * 64 + at, mask=at < n, other=first)
        if first > 0:
            total *= 2
        tl.store(out_ptr + at, tl.where(total * scale > 0, total, 1), mask=tl.program_id(0) < n)
        tl.atomic_add(out_ptr + 64, tl.sum(total))
    if BY == "an index":
        tl.store(out_ptr + first, 1)
    if BY == "a mask":
        tl.store(out_ptr + at, 1, mask=at < first)
    if BY == "a branch":
        if first > 0:
            tl.debug_barrier()
            tl.store(out_ptr, 1)
    if BY == "a return":
        if first > 0:
            return
        tl.store(out_ptr, 1)
    if BY == "a bound":
        for step in range(first):
            tl.store(out_ptr + step, 1)
    if BY == "a condition":
        step = 0
        while tl.load(x_ptr + step) > 0:
            step += 1
        tl.store(out_ptr, step)
    if BY == "a carried pointer":
        for _ in range(n):
            tl.store(out_ptr, 1)
            out_ptr += first
    if BY == "a count of steps":
        for _ in range(first):
            n *= 3
        tl.store(out_ptr + n, 1)
    if BY == "a reduction":
        tl.store(out_ptr + tl.argmax(tl.load(x_ptr + at), 0), 1)
    if BY == "an atomic":
        tl.store(out_ptr + tl.atomic_add(x_ptr, 1), 1)
    if BY == "a float":
        tl.store(out_ptr + scale.to(tl.int32), 1)
    if BY == "inline PTX":
        tl.store(out_ptr + tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1), 1)
    if BY == "a function of elements":
        tl.store(out_ptr + at, tl.map_elementwise(_fetch, x_ptr + at, tl.load(x_ptr + at)))


@pytest.mark.parametrize(
    "by",
    [
        "values", "an index", "a mask", "a branch", "a return", "a bound", "a condition", "a carried pointer",
        "a count of steps", "a reduction", "an atomic", "a float", "inline PTX", "a function of elements",
    ],
)  # fmt: skip
def test_a_kernel_is_oblivious_if_the_data_decides_only_its_values(by):
    kernel = reach.warmup(np.int32, np.int32, 3, 0.5, by, grid=(1,))
    assert is_oblivious(ir.parse(kernel.asm["ttir"])) == (by == "values")
