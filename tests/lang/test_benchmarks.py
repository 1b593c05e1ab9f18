"""The benchmark kernels build to IR that verifies, and that IR has the form which the passes count on."""

import pytest
from lang.building import build, count

import minitri.language as tl
from bench import kernels
from minitri.lang.python.kernel import Constant, Descriptor, Parameter


def descriptor(*box):
    extent, stride = Parameter(tl.int32, 16), Parameter(tl.int64, 16)
    return Descriptor(Parameter(tl.pointer_type(tl.float16), 16), (extent, extent), (stride, Constant(1)), box)


TILES = {"BM": 128, "BN": 128, "BK": 64}
CASES = {
    "add": ("*fp32 *fp32 *fp32 i32", {"BLOCK": 1024}),
    "geglu": ("*bf16 *bf16 *bf16 i32", {"BLOCK": 1024}),
    "dropout": ("*fp16 *fp16 i32 fp32 i32", {"BLOCK": 1024}),
    "softmax": ("*fp16 *fp16 i32 i32", {"BLOCK": 1024}),
    "layer_norm": ("*fp16 *fp16 *fp16 *fp16 i32 fp32", {"BLOCK": 1024}),
    "rms_norm_backward": ("*bf16 *bf16 *bf16 *bf16 *fp32 i32 i32 fp32", {"BLOCK": 1024}),
    "cross_entropy": ("*bf16 *i64 *fp32 i32", {"BLOCK": 1024}),
    "cumsum": ("*fp32 *fp32", {"BLOCK": 1024}),
    "transpose": ("*fp16 *fp16 i32 i32", {"TILE": 64}),
    "matmul": ("*fp8e4nv *fp8e4nv *fp16 i32 i32 i32 i32", {"stride_bk": 1, **TILES}),
    "matmul_block_pointers": ("*fp16 *fp16 *fp16 i32 i32 i32", TILES),
    "matmul_descriptors": (
        "i32 i32 i32", {"a": descriptor(128, 64), "b": descriptor(128, 64), "c": descriptor(128, 128), **TILES},
    ),
    "matmul_int4": ("*fp16 *u8 *fp16 *fp16 i32 i32 i32", TILES),
    "attention": ("*fp16 *fp16 *fp16 *fp16 *fp32 i32 fp32", {"D": 64, "CAUSAL": True, "BM": 128, "BN": 64}),
    "attention_backward": ("*fp16 " * 4 + "*fp32 " * 2 + "*fp16 " * 3 + "i32 fp32", {"D": 64, "BM": 64, "BN": 128}),
    "linear_attention": ("*bf16 *bf16 *bf16 *bf16 i32", {"D": 128, "CHUNK": 64, "BV": 64}),
}  # fmt: skip


def built(name):
    signature, constants = CASES[name]
    return build(getattr(kernels, name), signature, **constants)


@pytest.mark.parametrize("name", CASES)
def test_every_op_has_a_place_in_the_kernel(name):
    kernel = built(name)
    assert count(kernel, "store") >= 1
    for op in kernel.body.walk():
        assert [place.function for place in op.location.chain()][-1] == name
        assert op.location.file == kernels.__file__


def test_a_loop_carries_only_the_offsets_that_move():
    (loop,) = built("matmul_block_pointers").body.find("for")
    assert sorted((result.name, repr(result.type)) for result in loop.results) == [
        ("a_at", "i32"), ("acc", "f32[128, 128]"), ("b_at", "i32"),
    ]  # fmt: skip


def test_descriptors_flatten_to_parameters_and_hints_reach_the_loop():
    kernel = built("matmul_descriptors")
    assert [each.name for each in kernel.parameters[:5]] == ["a", "a_shape_0", "a_shape_1", "a_stride_0", "b"]
    assert kernel.options.divisors == (16,) * 12 + (1,) * 3
    assert [loop.attrs for loop in kernel.body.find("for")] == [{"flatten": True}, {}]


def test_an_inlined_op_knows_its_caller():
    place = built("attention").body.find("dot")[0].location
    assert place.source_line()[place.column : place.end_column].startswith("tl.dot(q, ")
    assert (place.function, place.caller.function) == ("attend", "attention")
