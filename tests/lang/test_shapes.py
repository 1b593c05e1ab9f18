"""Making and rearranging blocks."""

import numpy as np
import pytest
from lang.building import assert_same, compute, sample

X = np.arange(4 * 8 * 16, dtype=np.int32).reshape(4, 8, 16)
V = np.arange(16, dtype=np.int32) * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tl.arange(-4, 4)", np.arange(-4, 4, dtype=np.int32)),
        ("tl.full((2, 4), 1.5, tl.float16)", np.full((2, 4), 1.5, np.float16)),
        ("tl.full([2], tl.sum(v), tl.float32)", np.full(2, V.sum(), np.float32)),
        ("tl.zeros([1], dtype=tl.int8), tl.zeros_like(v), tl.zeros((), tl.int1)", [np.int8([0]), 0 * V, False]),
        ("v[:, None] + v[None, :]", V[:, None] + V),
        ("x + v, x[..., None], v[None]", [X + V, X[..., None], V[None]]),
        ("tl.expand_dims(v, (0, -1))", V[None, :, None]),
        ("v[None, :].broadcast_to(4, 16)", np.broadcast_to(V, (4, 16))),
        ("tl.broadcast(v[:, None], v)", np.broadcast_arrays(V[:, None], V)),
        ("x.reshape(32, 16), tl.view(x, [16, 32]), tl.ravel(x)", [X.reshape(32, 16), X.reshape(16, 32), X.ravel()]),
        ("tl.reshape(x, x.shape[:1] + [2, 64])", X.reshape(4, 2, 64)),
        ("tl.sum(v, keep_dims=True).item()", V.sum(dtype=np.int32)),
        ("x.T, tl.permute(x, 2, 0, 1), x.trans((1, 0, 2))", [X.mT, X.transpose(2, 0, 1), X.transpose(1, 0, 2)]),
        ("tl.join(x, -x)", np.stack([X, -X], -1)),
        ("tl.join(tl.max(v), 7)", np.int32([45, 7])),
        ("tl.split(x.reshape(256, 2))", [X.ravel()[::2], X.ravel()[1::2]]),
        ("tl.arange(5, 7).split()", [np.int32(5), np.int32(6)]),
        ("tl.interleave(x, -x)", np.stack([X, -X], -1).reshape(4, 8, 32)),
        ("tl.cat(v, -v, can_reorder=True), tl.cat(x, -x, dim=1)", [np.r_[V, -V], np.concatenate([X, -X], 1)]),
        ("tl.flip(x, 0), tl.flip(x, 1), x.flip()", [X[::-1], X[:, ::-1], X[..., ::-1]]),
        ("tl.flip(v[None, :], 0)", V[None]),
    ],
)
def test_rearranging(text, expected):
    assert_same(compute(text, x=X, v=V), expected)


@pytest.mark.parametrize(("axis", "shape"), [(0, (2, 8, 16)), (1, (4, 16, 16)), (-1, (4, 8, 4))])
def test_gather(axis, shape):
    index = sample(shape, np.int64, 0, X.shape[axis])
    assert_same(compute(f"tl.gather(x, index, {axis})", x=X, index=index), np.take_along_axis(X, index, axis))


def test_shapes_and_types_are_constants():
    text = """
        rank: tl.constexpr = len(x.shape)
        bits: tl.constexpr = x.dtype.primitive_bitwidth
        tl.static_assert(x.type.scalar == tl.int32 and x.dtype.is_int_signed() and x_ptr.dtype.element_ty is tl.int32)
        tl.arange(0, x.numel // x.shape[-1].value // bits * 4) + rank
    """.rstrip()
    assert_same(compute(text, x=X), np.int32([3, 4, 5, 6]))
