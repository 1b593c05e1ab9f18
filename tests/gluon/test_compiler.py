"""What the compiler refuses, what it leaves as it is written, and what the tools make of a Gluon kernel."""

import linecache
import subprocess
import sys

import numpy as np
import pytest
from minitri.experimental.gluon.language.amd import cdna3
from support.findings import ramp

import minitri
import minitri.language as tl
from minitri import ir, knobs, settings
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import blackwell, hopper
from minitri.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from minitri.experimental.gluon.nvidia.hopper import TensorDescriptor
from minitri.export import ExportError
from minitri.ir.verifier import verify
from tests.export.toolchain import ptx_only

pytestmark = pytest.mark.simulator
ONE = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
FOUR = gl.constexpr(gl.BlockedLayout([4], [32], [4], [0]))
SUMS = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))


@gluon.jit
def idle(x):
    pass


@gluon.jit
def mistaken(x_ptr, CASE: gl.constexpr):
    at = gl.arange(0, 512, ONE)
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(128, 16))
    zeros = gl.zeros([64, 64], gl.float32, SUMS)
    if CASE == 0:
        gl.store(x_ptr + at, gl.arange(0, 512, FOUR))  # the layouts of the operands differ
    elif CASE == 1:
        gl.arange(0, 64, gl.BlockedLayout([1], [32], [2], [0]))  # is for 2 warps, and this code runs in 4
    elif CASE == 2:
        gl.convert_layout(at, FOUR, assert_trivial=True)  # is not trivial
    elif CASE == 3:
        tile.slice(48, 32)  # reaches outside
    elif CASE == 4:
        tile.store(zeros)  # cannot hold
    elif CASE == 5:
        gl.sum(hopper.warpgroup_mma(tile, tile, zeros, is_async=True), 0)  # `warpgroup_mma_wait` first
    elif CASE == 6:
        mbarrier.init(tile, 1)  # an mbarrier is one int64
    elif CASE == 7:
        gl.warp_specialize([(idle, (0,)), (idle, (at,))], [1])  # cannot be given the block
    elif CASE == 8:
        blackwell.allocate_tensor_memory(gl.int32, [8, 8], None)  # needs tcgen05 and tensor memory, which sm_90a lacks
    elif CASE == 9:
        cdna3.buffer_load(x_ptr, at)  # is for AMD's GPUs
    elif CASE == 10:
        gl.arange(0, 512, gl.BlockedLayout([1], [32], [4], [0], [[1]]))  # is for 2 blocks, and `num_ctas` is 1
    elif CASE == 11:
        tl.dot(zeros, zeros)  # Gluon has no `dot`
    elif CASE == 12:
        for _ in range(gl.num_programs(0)):  # the layouts that one variable is given differ
            at = gl.convert_layout(at, FOUR)
    else:
        rows = gl.load(x_ptr).to(gl.int32)
        source = tma.make_tensor_descriptor(x_ptr, [rows, 64], [64, 1], [64, 64], tile.layout)  # maps on the host
        tma.async_store(source, [0, 0], tile)


@pytest.mark.parametrize("case", range(14))
def test_a_mistake_is_refused_at_its_line_in_the_words_of_the_comment_there(case):
    with pytest.raises(minitri.CompilationError) as refusal:
        mistaken[(1,)](np.zeros(512, np.float16), case)
    location = refusal.value.location
    words = linecache.getline(location.file, location.line).partition("  # ")[2].strip()
    assert words and words in refusal.value.error_message


@gluon.jit
def copy(x_ptr, out_ptr, first: gl.constexpr, second: gl.constexpr, FENCES: gl.constexpr = False):
    staged = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    staged.store(gl.load(x_ptr + gl.arange(0, 512, first)))
    if FENCES:
        hopper.fence_async_shared()
    mbarrier.arrive(landed)
    mbarrier.wait(landed, 0)
    gl.store(out_ptr + gl.arange(0, 512, second), staged.load(second))


def test_the_authors_layout_sets_the_width_of_an_access():
    ptx = copy[(1,)](ramp(512), ramp(512), ONE, FOUR).asm["ptx"]
    assert (ptx.count("ld.global"), ptx.count("st.global")) == (4, 1)


def test_ampere_has_mbarriers_and_is_told_what_it_lacks():
    out = np.zeros(512, np.float32)
    with settings.override(arch="sm_80"):
        copy[(1,)](ramp(512), out, ONE, FOUR)
        with pytest.raises(minitri.CompilationError, match="which sm_80 lacks"):
            copy[(1,)](ramp(512), out, ONE, FOUR, True)
    np.testing.assert_array_equal(out, ramp(512))


@gluon.jit
def fill(target, value):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    block = gl.full([16, 32], value, gl.float32, layout)
    tile = gl.allocate_shared_memory(gl.float32, [16, 32], target.layout, block)
    hopper.fence_async_shared()
    tma.async_store(target, [0, 0], tile)
    tma.store_wait(0)


def test_a_descriptors_layout_is_part_of_the_specialisation():
    out = np.zeros((16, 32), np.float32)
    kernels = []
    for width in (32, 128, 32):
        target = TensorDescriptor.from_tensor(out, [16, 32], gl.NVMMASharedLayout(width, 32))
        kernels.append(fill[(1,)](target, float(width)))
        assert (out == width).all()
    assert kernels[0] is kernels[2] is not kernels[1]
    kernels[1][1, 1, 1](TensorDescriptor.from_tensor(out, [16, 32], gl.NVMMASharedLayout(128, 32)), 5.0)
    assert (out == 5).all()
    assert minitri.compile(kernels[0].src).asm["ptx"] == kernels[0].asm["ptx"]


@pytest.mark.parametrize(("dtype", "padding"), [(np.float16, "nan"), (np.int32, "zero")])
def test_the_driver_is_told_a_tensors_type_and_its_padding(dtype, padding, mock_gpu):
    @gluon.jit
    def kernel(source, target, store: gl.constexpr):
        tile = gl.allocate_shared_memory(source.dtype, [32], source.layout)
        landed = mbarrier.allocate_mbarrier()
        mbarrier.init(landed, 1)
        mbarrier.expect(landed, source.block_type.nbytes)
        tma.async_load(source, [0], landed, tile)
        mbarrier.wait(landed, 0)
        store(target, [0], tile)
        tma.store_wait(0)

    x = -ramp(16, dtype=dtype)
    out = np.ones(32, dtype)
    layout = gl.NVMMASharedLayout(0, 8 * x.itemsize, rank=1)
    store = tma.async_store if padding == "nan" else tma.async_atomic_min
    kernel[(1,)](*(TensorDescriptor.from_tensor(each, [32], layout, padding) for each in (x, out)), store)
    np.testing.assert_array_equal(out, np.pad(x, (0, 16), constant_values=np.nan if padding == "nan" else 0))
    assert mock_gpu.calls("cuTensorMapEncodeTiled")


@pytest.mark.parametrize("way", ["compiled", "debugger", "driver"])
def test_a_descriptor_may_round_what_it_loads_and_stores_exactly(way, request):
    @gluon.jit
    def kernel(both, out_ptr):
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
        tile = gl.allocate_shared_memory(gl.float32, [64], both.layout)
        landed = mbarrier.allocate_mbarrier()
        mbarrier.init(landed, 1)
        mbarrier.expect(landed, both.block_type.nbytes)
        tma.async_load(both, [0], landed, tile)
        mbarrier.wait(landed, 0)
        gl.store(out_ptr + gl.arange(0, 64, layout), tile.load(layout))
        tile.store(gl.full([64], 1 / 3, gl.float32, layout))
        hopper.fence_async_shared()
        tma.async_store(both, [0], tile)
        tma.store_wait(0)

    if way == "driver":
        request.getfixturevalue("mock_gpu")
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, -1 - 2.0**-11 - 2.0**-23, 2 - 2.0**-12, np.inf, np.nan]
    values = np.concatenate([ties, np.random.default_rng(0).uniform(1, 999, 58)], dtype=np.float32)
    for rounds in False, True:
        x = values.copy()
        out = np.zeros_like(x)
        both = TensorDescriptor.from_tensor(x, [64], gl.NVMMASharedLayout(0, 32, rank=1), round_f32_to_tf32=rounds)
        with knobs.runtime.scope():
            knobs.runtime.interpret = way == "debugger"
            kernel[(1,)](both, out)
        # In this range fp16 has the same ten bits.
        np.testing.assert_array_equal(out, np.float16(values) if rounds else values)
        assert (x == np.float32(1 / 3)).all()


def test_a_kernel_that_uses_tma_is_not_exported():
    @gluon.jit
    def kernel(x_ptr):
        fill(tma.make_tensor_descriptor(x_ptr, [16, 32], [32, 1], [16, 32], gl.NVMMASharedLayout(128, 32)), 1.0)

    with pytest.raises(ExportError, match="calls for TMA itself"):
        ptx_only(kernel, "*fp32:16", grid="1", targets=90)


class Null:
    """An empty array on a GPU has no address."""

    dtype = np.dtype(np.float32)

    def data_ptr(self):
        return 0


def test_an_empty_tensor_is_refused_in_words():
    @gluon.jit
    def kernel(x_ptr, rows):
        fill(tma.make_tensor_descriptor(x_ptr, [rows, 32], [32, 1], [16, 32], gl.NVMMASharedLayout(128, 32)), 1.0)

    with pytest.raises(ValueError, match="each extent must be 1"):
        kernel[(1,)](np.zeros((4, 32), np.float32), 0)
    with pytest.raises(ValueError, match="of an empty array"):
        kernel[(1,)](Null(), 4)


def test_the_ir_can_be_read_back():
    compiled = copy[(1,)](ramp(512), ramp(512), ONE, FOUR)
    for stage in ("ttir", "ttgir"):
        kernel = ir.parse(compiled.asm[stage])
        verify(kernel)
        assert kernel.options.by_hand and kernel.body.find("mbarrier_wait")


@pytest.mark.parametrize("schedule", [{"warps": 1}, {"programs": 4}])
def test_a_schedule_is_refused(schedule):
    with pytest.raises(minitri.TritonError, match="copy is scheduled by hand"):
        copy[(1,)](ramp(512), ramp(512), ONE, FOUR, schedule=schedule)


@pytest.mark.parametrize("schedule", [None, {"register_bound": 64}])
def test_saved_ir_is_still_scheduled_by_hand(tmp_path, schedule):
    path = tmp_path / "copy.ttir"
    path.write_text(copy[(1,)](ramp(512), ramp(512), ONE, FOUR).asm["ttir"])
    compiled = minitri.compile(path, options={"schedule": schedule})
    out = np.zeros_like(ramp(512))
    compiled[1, 1, 1](ramp(512), out)
    np.testing.assert_array_equal(out, ramp(512))
    assert compiled.program.threads == 128 and "by_hand=True" in compiled.asm["ttgir"]


def test_explain_tells_of_bank_conflicts_and_of_the_barriers_that_are_added():
    strided = gl.BlockedLayout([16], [32], [4], [0])
    explanation = copy.explain(ramp(512), ramp(512), FOUR, strided, grid=(1,))
    messages = {finding.message: finding.is_good for finding in explanation.findings}
    assert messages["shared memory is written 16 bytes at a time"]
    assert not messages["shared memory is read 16 bytes at a time, with 4-way bank conflicts"]
    assert any(message.startswith("a barrier before `mbarrier_arrive`") for message in messages)


def test_a_buffer_can_be_read_at_the_debuggers_prompt(monkeypatch):
    @gluon.jit
    def kernel(x_ptr):
        tile = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        tile.store(gl.load(x_ptr + gl.arange(0, 512, ONE)))
        gl.warp_specialize([(idle, (0,)), (stopping, (tile.slice(4, 4),))], [1])

    seen = []

    def look():
        part = sys._getframe(1).f_locals["part"]
        seen.append((part.shape, part.load(gl.AutoLayout()).tolist(), "SwizzledSharedLayout" in repr(part)))

    monkeypatch.setattr(sys, "breakpointhook", look)
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        kernel[(1,)](ramp(512))
    assert seen == [((4,), [5, 6, 7, 8], True)]


@gluon.jit
def stopping(part):
    breakpoint()


def test_importing_minitri_does_not_import_gluon():
    text = "import sys, minitri, minitri.language; print([name for name in sys.modules if 'gluon' in name])"
    assert subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, check=True).stdout == "[]\n"
