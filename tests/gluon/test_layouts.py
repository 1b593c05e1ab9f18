"""Each layout means what it does in Triton, whose own answers are asked for where it is installed."""

import importlib.metadata
import importlib.util
import itertools
import subprocess
import sys

import numpy as np
import pytest

from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from tests.gluon.test_hopper import small, tile

BLOCKED = "gl.BlockedLayout([2, 4], [8, 4], [2, 2], [1, 0])"
MMA = "gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])"
WGMMA = "gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16])"
BATCHED = "gl.NVMMADistributedLayout([2, 0], [2, 1, 2], [1, 16, 8])"
MATRICES = [
    BLOCKED,
    "gl.BlockedLayout([1, 1], [1, 32], [4, 1], [0, 1])",
    MMA,
    WGMMA,
    *(f"gl.DotOperandLayout({side}, {MMA}, {width})" for side in (0, 1) for width in (1, 2, 8)),
    *(f"gl.DotOperandLayout({side}, {BLOCKED}, 0)" for side in (0, 1)),
    f"gl.DotOperandLayout(0, {WGMMA}, 4)",
    f"gl.SliceLayout(1, {BATCHED})",
    "gl.DistributedLinearLayout([[2, 0]], [[0, 1], [1, 0], [0, 0], [0, 4], [0, 2]], [[4, 0], [0, 8]], [], [8, 16])",
]
SHARED = [
    "gl.SwizzledSharedLayout(4, 2, 4, [1, 0])",
    "gl.SwizzledSharedLayout(8, 1, 8, [0, 1])",
    *(
        f"gl.NVMMASharedLayout({width}, {bits}, transposed={transposed})"
        for width, bits, transposed in itertools.product((0, 32, 64, 128), (8, 32), (False, True))
    ),
]
CASES = [
    *itertools.product(MATRICES, [(1, 1), (8, 4), (16, 128), (128, 32)]),
    *itertools.product([f"gl.SliceLayout({axis}, {each})" for axis in (0, 1) for each in MATRICES[:5]], [(2,), (256,)]),
    *itertools.product([BATCHED, f"gl.DotOperandLayout(0, {BATCHED}, 2)"], [(1, 16, 16), (8, 32, 64)]),
]
SHARED_CASES = [*itertools.product(SHARED, [(128, 128), (512, 256)]), ("gl.NVMMASharedLayout(64, 16, 3)", (2, 8, 64))]
PIECES = [[[1, 0], [0, 1]], [[0, 0], [0, 1]], [[2, 0], [1, 0]]]
OVER_FOUR = [f"{layout[:-1]}, {pieces})" for layout in (BLOCKED, MMA, WGMMA) for pieces in PIECES]
CLUSTER_CASES = [
    *itertools.product(OVER_FOUR, [(2, 1), (16, 16), (256, 128)]),
    *itertools.product([f"gl.SliceLayout(0, {each})" for each in OVER_FOUR[:3]], [(64,)]),
    *itertools.product(
        [f"gl.DotOperandLayout({at}, {each}, 2)" for at in (0, 1) for each in OVER_FOUR[3:6]], [(64, 64)]
    ),
]
SHARED_CLUSTER_CASES = [(f"{x[:-1]}, cga_layout={pieces})", (512, 512)) for x in SHARED[::3] for pieces in PIECES]
SCRIPT = """
from {package}.experimental import gluon
from {package}.experimental.gluon import language as gl

@gluon.jit
def kernel():
{lines}
"""
UNDER_TRITON = """
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.experimental.gluon._runtime import GluonASTSource

target = GPUTarget("cuda", 90, 32)
backend = make_backend(target)
options = backend.parse_options({"num_ctas": BLOCKS})
context = ir.context()
ir.load_dialects(context)
backend.load_dialects(context)
functions = backend.get_codegen_implementation(options)
GluonASTSource(kernel, {}).make_ir(target, options, functions, backend.get_module_map(), context)
"""


def printed_by(package, ending, cases, folder):
    lines = "\n".join(f"    gl.static_print(gl.to_linear_layout({layout}, {list(shape)}))" for layout, shape in cases)
    path = folder / f"with_{package}.py"
    path.write_text(SCRIPT.format(package=package, lines=lines) + ending)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return [eval(line, vars(gl)) for line in done.stdout.splitlines()]


def is_triton_3_6():
    return importlib.metadata.version("triton").startswith("3.6")


def bases_of(layout):
    """Triton 3.6 lists more of the registers that only repeat others. They matter to `inline_asm`, which it lacks."""
    if isinstance(layout, gl.SharedLinearLayout):
        return layout.offset_bases, layout.block_bases
    registers = [basis for basis in layout.reg_bases if any(basis) or not is_triton_3_6()]
    return registers, layout.lane_bases, layout.warp_bases, layout.block_bases


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize(
    ("cases", "blocks"),
    [(CASES, 1), (SHARED_CASES, 1), (CLUSTER_CASES, 4), (SHARED_CLUSTER_CASES, 4)],
    ids=["distributed", "shared", "distributed over a cluster", "shared over a cluster"],
)
def test_the_bases_are_tritons(cases, blocks, tmp_path):
    if cases in (SHARED_CASES, SHARED_CLUSTER_CASES) and is_triton_3_6():
        pytest.skip("Triton 3.6 cannot give the bases of a shared layout")
    theirs = printed_by("triton", f"BLOCKS = {blocks}{UNDER_TRITON}", cases, tmp_path)
    ours = printed_by("minitri", "kernel.warmup(grid=(1,))", cases, tmp_path)
    for case, their, our in zip(cases, theirs, ours, strict=True):
        assert bases_of(our) == bases_of(their), case


def test_a_blocked_layout_repeats_over_a_large_block_and_is_copied_over_a_small_one():
    layout = gl.BlockedLayout([2], [32], [4], [0])
    assert layout.on((1024,)) == ((1, 256, 512), (2, 4, 8, 16, 32), (64, 128), ())
    assert layout.on((16,)) == ((1,), (2, 4, 8, 0, 0), (0, 0), ())


def test_layouts_that_are_equal_are_one_key():
    made = [gl.SliceLayout(0, gl.BlockedLayout(sizes, [4, 8], [4, 1], [1, 0])) for sizes in ([1, 4], (1, 4), [4, 1])]
    assert len(set(made)) == 2


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gl.BlockedLayout([3], [32], [4], [0]), "`size_per_thread` must be in powers of two"),
        (lambda: gl.BlockedLayout([1, 1], [32], [4], [0]), "equally long"),
        (lambda: gl.SwizzledSharedLayout(1, 1, 1, [1, 1]), "each axis once"),
        (lambda: gl.NVMMASharedLayout(48, 16), "0, 32, 64 or 128"),
    ],
)
def test_fields_that_describe_no_layout_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()


SWIZZLED = {
    "two axes": [[16, 8], [0, 8]],
    "two bits": [[24, 0], [1, 8]],
    "a copy": [[16, 8], [20, 10]],
    "a lane's": [[8, 0], [0, 8]],
}


@pytest.mark.parametrize("warps", SWIZZLED.values(), ids=SWIZZLED)
def test_a_swizzled_layout_holds_each_element_once_or_as_a_copy(warps):
    @gluon.jit
    def kernel(x_ptr, out_ptr, sums_ptr, layout: gl.constexpr):
        x = gl.load(tile(x_ptr, 32, 16, layout))
        buffer = gl.allocate_shared_memory(gl.int32, [32, 16], gl.SwizzledSharedLayout(1, 1, 4, [1, 0]), x)
        gl.atomic_add(tile(out_ptr, 32, 16, layout), buffer.load(layout) - gl.max(x, 1)[:, None])
        gl.store(sums_ptr + gl.arange(0, 16, gl.SliceLayout(0, layout)), gl.sum(x, 0))

    layout = gl.DistributedLinearLayout([[1, 0], [0, 1]], [[2, 0], [4, 0], [8, 0], [0, 2], [0, 4]], warps, [], [32, 16])
    x = small(32, 16, dtype=np.int32)
    out = np.ones_like(x)
    sums = np.zeros(16, np.int32)
    kernel[(1,)](x, out, sums, layout)
    np.testing.assert_array_equal(out, 1 + x - x.max(1, keepdims=True))
    np.testing.assert_array_equal(sums, x.sum(0))
