"""Device arrays against NumPy: views, assignment, casts and text, on the simulator and down the CUDA path."""

import doctest
import gc
import math
import pickle
from pathlib import Path

import hypothesis
import hypothesis.extra.numpy as hnp
import hypothesis.strategies as st
import numpy as np
import pytest
from support.arrays import BF16, E4M3, E5M2
from support.kernels import put, scale

import minitri
import minitri.language as tl
from minitri import settings
from minitri.arrays import kernels
from minitri.check import checking
from minitri.driver import backend, dlpack
from minitri.explain.recording import recording
from minitri.sim import Memory

SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=6) | st.sampled_from([(0,), (3, 0, 2)])
TYPES = [bool, np.int8, np.uint8, np.int16, np.uint32, np.int64, np.float16, np.float32, np.float64, BF16, E4M3, E5M2]


def examples(count):
    """The same examples in every run. They share the test's device."""
    checks = list(hypothesis.HealthCheck)
    return hypothesis.settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=checks
    )


@pytest.fixture(autouse=True)
def _without_ptxas(monkeypatch):
    """These tests compile many variants of two kernels. One test below has ptxas read them."""
    monkeypatch.setenv("MINITRI_ASSEMBLE", "0")


def both(shape, dtype=np.int32):
    host = np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    return host, minitri.to_device(host)


def assert_same(array, expected):
    actual = array.numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.flags.c_contiguous and actual.tobytes() == expected.tobytes(), (actual, expected)


def keys(shape):
    """Basic indices that give an array, rather than a number."""
    tuples = hnp.basic_indices(shape, allow_newaxis=True).map(lambda key: key if isinstance(key, tuple) else (key,))
    return tuples.map(lambda key: key if ... in key else (*key, ...))


@st.composite
def shapes_of(draw, size):
    extents = []
    for _ in range(draw(st.integers(0, 3))):
        extents.append(draw(st.sampled_from([n for n in range(1, max(size, 3) + 1) if size % n == 0])))
        size //= extents[-1]
    return draw(st.permutations([*extents, draw(st.sampled_from([size, -1]))]))


def steps(shape):
    """A method's name and its argument."""
    return st.one_of(
        st.tuples(st.just("__getitem__"), keys(shape)),
        st.tuples(st.just("transpose"), st.permutations(range(len(shape)))),
        st.tuples(st.just("reshape"), shapes_of(math.prod(shape))),
    )


def placement(array, address, base_address):
    """All that says which bytes an array has. An axis of extent 1 may have any stride."""
    strides = [stride for stride, extent in zip(array.strides, array.shape) if extent > 1]
    return address - base_address, strides


@examples(100)
@hypothesis.given(SHAPES, st.data())
def test_a_chain_of_views_is_numpys(each_device, shape, data):
    host, array = host_base, base = both(shape)
    for _ in range(3):
        method, argument = data.draw(steps(host.shape))
        host = getattr(host, method)(argument)
        if host.size and not np.shares_memory(host, host_base):
            assert array.geometry.reshaped(argument) is None  # what the copy holds is tested below
            return
        array = getattr(array, method)(argument)
        assert_same(array, host)
        assert array.base is base and array.is_contiguous() == host.flags.c_contiguous
        if host.size:
            expected = placement(host, host.ctypes.data, host_base.ctypes.data)
            assert placement(array, array.data_ptr(), base.data_ptr()) == expected


@st.composite
def placed_in(draw, whole, shape):
    """A function that takes a view of this shape from an array of the shape `whole`, whose sides are equal."""
    key = []
    for extent in shape:
        step = draw(st.sampled_from([step for step in (1, 2) if (extent - 1) * step < whole[0]]))
        start = draw(st.integers(0, whole[0] - 1 - max(extent - 1, 0) * step))
        key.append(slice(start, start + extent * step, step))
    key += [draw(st.integers(0, whole[0] - 1)) for _ in whole[len(shape) :]]
    order = draw(st.permutations(range(len(whole))))
    flips = [slice(None, None, draw(st.sampled_from([1, -1]))) for _ in whole]
    return lambda array: array.transpose(order)[(*flips,)][(*key, ...)]


@examples(40)
@hypothesis.given(hnp.array_shapes(min_dims=0, max_dims=3, min_side=1, max_side=5), st.data())
def test_assignment_is_numpys(each_device, shape, data):
    whole = 6, 6, 6
    host, array = both(whole)
    other_host, other = both(whole)
    narrower = tuple(data.draw(st.sampled_from([n, n, 1])) for n in shape[data.draw(st.integers(0, 1)) :])
    target = data.draw(placed_in(whole, shape))
    source = data.draw(placed_in(whole, narrower))
    origin = data.draw(st.sampled_from(["itself", "itself", "device", "host"]))
    target(array)[...] = source({"itself": array, "device": other, "host": other_host}[origin])
    target(host)[...] = source(other_host)
    assert_same(array, host)


@examples(15)
@hypothesis.given(SHAPES, st.integers(-5, 5), st.data())
def test_a_fill_is_numpys(each_device, shape, value, data):
    host, array = both(shape, np.int16)
    key = data.draw(keys(shape))
    host[key] = value
    array[key] = value
    assert_same(array, host)


@examples(100)
@hypothesis.given(SHAPES, st.sampled_from([np.uint8, np.int16, np.float32, np.int64]), st.data())
def test_a_view_as_another_type_is_numpys(each_device, shape, dtype, data):
    key = data.draw(keys(shape))
    host_base, base = both(shape, np.int16)
    try:
        expected = host_base[key].view(dtype)
    except ValueError:
        expected = None
    if expected is None or not expected.flags.aligned:
        with pytest.raises(ValueError, match="cannot view"):
            base[key].view(dtype)
    else:
        assert_same(base[key].view(dtype), expected)


@examples(60)
@hypothesis.given(hnp.array_shapes(min_dims=0, min_side=0, max_side=9), st.integers(1, 3), st.integers(0, 9), st.data())
def test_the_text_is_numpys(each_device, shape, edge, threshold, data):
    key = data.draw(keys(shape))
    host, array = both(shape, data.draw(st.sampled_from([np.int16, np.float32, bool])))
    with np.printoptions(edgeitems=edge, threshold=threshold):
        assert str(array[key]) == str(host[key])
        values = np.array2string(host[key], separator=", ", prefix="DeviceArray(", suffix=",")
        assert repr(array[key]).startswith(f"DeviceArray({values},")


def test_a_repr_says_what_the_values_do_not(each_device):
    end = f"dtype=float32, device={each_device})"
    assert repr(minitri.arange(3.0)) == f"DeviceArray([0., 1., 2.], {end}"
    assert repr(minitri.zeros((0, 3))) == f"DeviceArray([], shape=(0, 3), {end}"
    assert f"{minitri.full((), 2.5):.2f} {minitri.arange(2)}" == "2.50 [0 1]"


def test_printing_a_large_array_downloads_only_its_corners(mock_gpu):
    host, array = both((1000, 1000))
    assert str(array) == str(host) and "shape=(1000, 1000)" in repr(array)
    assert {nbytes for _, _, nbytes, _ in mock_gpu.calls("cuMemcpyDtoHAsync")} == {6 * 6 * 4}


@pytest.mark.parametrize(
    ("shape", "take"),
    [
        ((2500,), lambda x: x[::-1]),
        ((70, 45), lambda x: x.T),
        ((3, 1100), lambda x: x[:, 1:]),
        ((20, 150), lambda x: x[::-1, 3:140]),
        ((600, 4), lambda x: x[:, :3]),
        ((3, 2, 34, 2, 35), lambda x: x.transpose(4, 1, 0, 3, 2)),
    ],
)
def test_copies_of_many_tiles(each_device, shape, take):
    host, array = both(shape)
    with settings.override(assemble=True):
        assert_same(take(array).reshape(-1), take(host).reshape(-1))
        take(array)[...] = -1
    take(host)[...] = -1
    assert_same(array, host)


@pytest.mark.parametrize(("to", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1])])
def test_overlapping_assignment_reads_before_it_writes(each_device, to, source):
    host, array = both((2500,))
    host[to] = host[source].copy()
    array[to] = array[source]
    assert_same(array, host)


@pytest.mark.parametrize("at", range(len(TYPES)), ids=lambda at: np.dtype(TYPES[at]).name)
def test_casts_are_numpys(each_device, at):
    host = np.array([0, 1, 2.5, 3.75, 0.1, 17.3, 96, 100.9]).astype(TYPES[at])
    if host.dtype.kind != "u":
        host = np.concatenate([host, host if host.dtype == bool else -host])
    array = minitri.to_device(host)
    for dtype in (TYPES[at - 1], TYPES[at - 5]):
        count = 8 if np.dtype(dtype).kind == "u" else None  # NumPy does not define a negative float as unsigned
        assert_same(array[:count].astype(dtype), host[:count].astype(np.float64).astype(dtype))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float64, BF16, E5M2])
def test_a_fill_has_every_bit_of_its_value(each_device, dtype):
    for value in {"u": [2**64 - 1, 1], "i": [-128], "b": [True]}.get(np.dtype(dtype).kind, [0.1, -0.0, np.nan]):
        assert_same(minitri.full(5, value, dtype), np.full(5, value, dtype))


def test_a_strided_copy_keeps_the_bits_of_a_nan(each_device):
    bits = np.array([0x7C01, 0xFDAB, 0x8000, 1], np.uint16)
    assert_same(minitri.to_device(bits).view(np.float16)[::-1].copy().view(np.uint16), bits[::-1])


def test_the_manuals_examples_are_true(each_device):
    failed, tried = doctest.testfile(str(Path(__file__).parents[2] / "docs" / "arrays.md"), module_relative=False)
    assert tried and not failed


def test_new_arrays(each_device):
    assert_same(minitri.ones((2, 3)), np.ones((2, 3), np.float32))
    assert_same(minitri.full(3, 7), np.full(3, 7, np.int64))
    assert_same(minitri.full((), 0.5), np.array(0.5, np.float32))
    assert_same(minitri.full((2, 2), np.array([0.1, 2])), np.full((2, 2), [0.1, 2]))
    assert_same(minitri.ones_like(np.zeros((0, 2), bool)), np.ones((0, 2), bool))
    assert_same(minitri.full_like(minitri.arange(3), 2.9), np.full(3, 2, np.int64))
    assert_same(minitri.arange(9, 0, -2), np.arange(9, 0, -2, np.int64))
    assert_same(minitri.arange(0, 1, 0.1), np.arange(0, 1, 0.1, np.float32))
    assert_same(minitri.arange(4, dtype=tl.bfloat16), np.arange(4).astype(BF16))
    assert_same(minitri.arange(3, 1), np.zeros(0, np.int64))


def test_elements_are_numbers(each_device):
    host, array = both((2, 3), np.float32)
    array[0, 0], array[1, -1] = array[1, -1], array[0, 0]
    array[0, 1] += 0.5
    assert array.tolist() == [[5, 1.5, 2], [3, 4, 0]] == [list(row) for row in array]
    assert type(array[np.int8(1), np.array(0)]) is np.float32 and array[1, 0, ...].shape == ()
    assert (float(array[0, 1:2]), int(array[0, 1, ...]), array[:1, :1].item()) == (1.5, 1, 5)
    assert not minitri.zeros(1) and minitri.ones(()) and {array: 1}[array] and array != array[:]
    assert np.array_equal(array + host, array.numpy() + host)


def test_copies_are_made_only_where_numpy_makes_them(each_device):
    host, array = both((4, 6))
    assert array.astype(np.int32, copy=False) is array is array.contiguous() and array.ravel().base is array
    for made in (array.astype(np.int32), array.copy(), array.T.contiguous(), array.T.ravel(), array.T.reshape(-1)):
        made.zero_()
    assert_same(array, host)
    assert_same(pickle.loads(pickle.dumps(array[::-1, 1])), host[::-1, 1])


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[[0, 1]], IndexError, "not a list. To gather"),
        (lambda x: x[np.array([True, False])], IndexError, "not a ndarray"),
        (lambda x: x[True], IndexError, "not a bool"),
        (lambda x: x[1.0], IndexError, "not a float"),
        (lambda x: x[::0], ValueError, "step cannot be zero"),
        (lambda x: x.reshape(4, -1), ValueError, "cannot reshape array of size 6"),
        (lambda x: x.transpose(0, 0), ValueError, "repeated axis"),
        (lambda x: x.view((3, 2)), TypeError, r"use `reshape\(\(3, 2\)\)`"),
        (lambda x: x.astype(np.complex64), TypeError, "cannot hold complex64"),
        (lambda x: x.__setitem__(0, [1, 2]), ValueError, r"shape \(2,\) into the shape \(3,\)"),
        (lambda x: x.__setitem__(0, x), ValueError, r"shape \(2, 3\) into the shape \(3,\)"),
        (lambda x: x.__setitem__(0, 300), OverflowError, "300 out of bounds for uint8"),
        (lambda x: x.fill_([1, 2, 3]), ValueError, "takes one number"),
        (lambda x: float(x), ValueError, r"one element.*shape \(2, 3\)"),
        (lambda x: bool(x), ValueError, "ambiguous"),
        (lambda x: list(x[0, 0, ...]), TypeError, "no axes"),
        (lambda x: 2 * x, TypeError, "no arithmetic.*cupy"),
        (lambda x: x == 0, TypeError, "no arithmetic or comparisons"),
        (lambda x: minitri.arange(0, 5, 0), ValueError, "cannot be zero"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, error, words):
    host, array = both((2, 3), np.uint8)
    with pytest.raises(error, match=words):
        mistake(array)
    assert_same(array, host)


def test_a_view_keeps_its_base_alive_and_no_longer(mock_gpu):
    array = minitri.arange(8)
    address = array.data_ptr()
    view = array[2:].reshape(2, 3).T
    del array
    gc.collect()
    assert view.tolist() == [[2, 5], [3, 6], [4, 7]]
    capsule = view.__dlpack__()
    del view
    assert address in mock_gpu.allocations
    del capsule
    assert address not in mock_gpu.allocations


def test_runs_of_bytes_need_no_kernel(mock_gpu):
    array = minitri.zeros((4, 4))
    array[0] = [1, 2, 3, 4]
    array[1] = array[0]
    array[3, 3] = 5
    assert array[::-1, 3].tolist() == [5, 0, 4, 4]
    assert not array.T.zero_().numpy().any() and not mock_gpu.calls("cuLaunchKernel")


def test_an_array_is_worked_on_where_it_lies(mock_gpu):
    there = minitri.DeviceArray((2, 3), np.int32, backend.device_number(1))
    host, here = both((3, 2))
    there[...] = here.T
    there[:, 1] = 9
    assert there.astype(np.float32).tolist() == [[0, 9, 4], [1, 9, 5]]
    assert there.T.copy().device.ordinal == 1 and backend.current_device().ordinal == 0


# Views as arguments


def test_a_kernel_writes_through_views_of_any_alignment(each_device):
    host, array = both((4, 129), np.float32)
    for row in range(4):  # the later launches are warm, but for the alignment
        scale[(1,)](array[row], array[row], 128, 2.0)
    put[(1,)](array[2, 128, ...], -1.0)
    put[(1,)](minitri.reinterpret(array[3, 128:].view(np.int32), tl.float32), -2.0)
    host[:, :128] *= 2
    host[2:, 128] = -1, -2
    assert_same(array, host)


@minitri.jit
def overwrite_between_loads(x_ptr, y_ptr, out_ptr, step):
    before = tl.load(x_ptr + step)
    tl.store(y_ptr, before + 1)
    tl.store(out_ptr, tl.load(x_ptr + step))


def test_views_of_one_base_may_overlap_even_past_their_ends(each_device):
    out = minitri.zeros(1, np.int32)
    for _ in range(2):
        array = minitri.full(12, 5, np.int32)
        apart = overwrite_between_loads[(1,)](array[:4], array.copy()[8:], out, 8)
        assert out.item() == 5
        shared = overwrite_between_loads[(1,)](array[:4], array[8:], out, 8)
        assert out.item() == 6 and shared is not apart


def test_tuning_leaves_no_trace_in_a_view(each_device):
    def twice(run, **_):
        run()
        run()
        return [1.0] * 3

    tuned = minitri.autotune([minitri.Config({"BLOCK": n}) for n in (8, 16)], [], do_bench=twice, cache_results=False)
    array = minitri.arange(8.0)
    tuned(scale)[(1,)](array[4:], array[4:], 4, 2.0)
    assert array.tolist() == [0, 1, 2, 3, 8, 10, 12, 14]


@pytest.mark.simulator
def test_the_checker_finds_no_fault_in_the_arrays_kernels():
    with checking() as checker:
        host, array = both((5, 5))
        array[::-1] = array.T
        array[:, 0] = 3
    host[::-1] = host.T.copy()
    host[:, 0] = 3
    assert_same(array, host)
    assert checker.launches == 0 and not checker.findings  # they are checked, but are not the program's launches


def test_only_the_programs_own_kernels_are_explained():
    with recording() as explanations:
        put[(1,)](minitri.ones(2), 2.0)
    assert [explanation.name for explanation in explanations] == ["put"]


# Views in other libraries


@examples(40)
@hypothesis.given(SHAPES, st.data())
def test_both_protocols_describe_a_view(mock_gpu, shape, data):
    key = data.draw(keys(shape))
    host, array = both(shape)
    view = array[key].T
    interface = view.__cuda_array_interface__
    capsule = view.__dlpack__()
    lent = dlpack.read(capsule)
    assert interface["shape"] == lent.shape == host[key].T.shape
    for address, strides in ((interface["data"][0], interface["strides"]), (lent.address, lent.strides)):
        if view.size:
            found = np.ndarray(view.shape, np.int32, host, address - array.data_ptr(), strides)
            assert np.array_equal(found, host[key].T)


@pytest.mark.simulator
def test_numpy_and_torch_borrow_views():
    class Copying:
        def __dlpack__(self, **_):
            return array.T.__dlpack__(copy=True)

    host, array = both((4, 6))
    borrowed = np.from_dlpack(array[::-1, 1::2])
    copied = np.from_dlpack(Copying())
    array[3] = -1
    assert np.array_equal(copied, host.T)
    host[3] = -1
    assert np.array_equal(borrowed, host[::-1, 1::2])
    pytest.importorskip("torch").from_dlpack(array.T[2:, 1]).fill_(7)
    host.T[2:, 1] = 7
    assert_same(array, host)


@pytest.mark.gpu
@pytest.mark.parametrize("borrow", ["asarray", "from_dlpack"])
def test_cupy_borrows_views(borrow):
    host, array = both((4, 6))
    getattr(pytest.importorskip("cupy"), borrow)(array[::-1, 1::2].T)[0] *= 2
    host[::-1, 1::2].T[0] *= 2
    assert_same(array, host)


# Past 2**31 elements


@pytest.fixture
def huge(each_device, request, monkeypatch):
    """4.3 GB of zeros. The simulator is given pages that take no memory until they are touched."""
    size = 2**32 + 2**20
    if "mock_gpu" in request.fixturenames:
        request.getfixturevalue("mock_gpu").free_bytes = size
    elif not each_device.is_simulated:
        return minitri.zeros(size, np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(Memory, "allocate", lambda memory, nbytes: memory.map(np.zeros(nbytes, np.uint8)))
        return minitri.empty(size, np.uint8)


def test_strides_past_two_to_the_31(huge):
    rows = huge.reshape(-1, 2**20)
    rows[::1024, 5] = [1, 2, 3, 4, 5]
    huge[6 :: 2**31 + 1] = 9
    assert [huge[at * 2**30 + 5] for at in range(5)] == [1, 2, 3, 4, 5]
    assert [huge[6], huge[2**31 + 6], huge[2**31 + 7], huge[2**32 + 8]] == [9, 0, 9, 9]
    assert rows[::-2048, 5:7].astype(np.float32).tolist() == [[5, 0], [3, 0], [1, 9]]
    assert str(huge) == "[0 0 0 ... 0 0 0]"


def test_a_small_view_of_a_huge_array_gets_wide_offsets(huge):
    @minitri.jit
    def far(out_ptr, row, pitch):
        tl.store(out_ptr + row * pitch, 7)

    far[(1,)](minitri.zeros(2**13, np.uint8)[16:32], 2, 2048)
    far[(1,)](huge[16:32], 4096, 2**20)
    assert (huge[2**32 + 16], huge[16]) == (7, 0)


@pytest.mark.parametrize("shape", [(1, 2**33 + 5), (70_000, 300, 1030)])
def test_the_last_tile_of_more_than_two_to_the_32_elements(shape):
    @minitri.jit
    def last_tile(out_ptr, program, shape, strides):
        indices, live = kernels.tile(program, shape, 1, 1024)
        tl.store(out_ptr + tl.arange(0, 1024)[None, :], kernels.offsets(indices, strides), mask=live)

    out = minitri.zeros(1024, np.int64)
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    last_tile[(1,)](out, math.prod(shape[:-1]) * minitri.cdiv(shape[-1], 1024) - 1, shape, strides)
    size, count = math.prod(shape), shape[-1] % 1024
    assert out.tolist() == [*range(size - count, size), *[0] * (1024 - count)]


@pytest.mark.gpu
def test_a_fill_and_a_cast_of_more_than_two_to_the_31_elements():
    array = minitri.full(2**31 + 1029, 3, np.int8)
    array[-1] = 4
    result = array[::-1].astype(np.uint8).numpy()
    assert result[0] == 4 and result[1:].min() == result[1:].max() == 3
